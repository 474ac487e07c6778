"""Splits a set of windows into batches for the local devices, and adds up their sums by video."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fovjax._runtime import devices
from fovjax.data.protocol import WindowSet, in_batches
from fovjax.data.windows import Address
from fovjax.evaluation.scores import Column, Scores, WindowScores
from fovjax.geometry.frames import FPS, Frames
from fovjax.geometry.harmonics import EXACT

WINDOWS_AT_ONCE = 128
_COARSE = 512  # 128 angles of up to 180°, in steps of 1/512, still sum exactly in 24 bits.
_FEWEST_VIDEOS = 16  # Places for sums on a device. Most sets need fewer, and so share a program.


class Batch(NamedTuple):
    """Windows for every device. Places that are left over repeat a window, and count nowhere.

    Attributes:
        windows: Each place's window in its set.
        real: The places that are no padding.
        addresses: Each place's window in the corpus.
        targets: So many places in a row have the same moment.
        of_video: For each place, which of its device's sums it is added to.
        videos: The video of each device's sums, one device after another.
    """

    windows: Int[np.ndarray, " places"]
    real: Bool[np.ndarray, " places"]
    addresses: Address
    targets: int
    of_video: Bool[np.ndarray, "places sums"]
    videos: Int[np.ndarray, " all_sums"]


def batches(
    windows: WindowSet, size: int = WINDOWS_AT_ONCE, share: bool = False
) -> Iterator[Batch]:
    """Yield batches that have `size` windows for each local device.

    With `share`, windows of the same moment are put in rows where that needs little padding, so
    that they can share the work on their audience.
    """
    count, addresses = devices.local_count(), jax.device_get(windows.addresses)
    index, real = in_batches(addresses, size, share)
    targets, spare = index.shape[-1], ((0, -len(index) % count), (0, 0))
    index = np.pad(index.reshape(-1, size), spare, "edge")
    real = np.pad(real.reshape(-1, size), spare)
    video = addresses.video[index]
    place = np.cumsum(np.diff(video, prepend=video[:, :1]) != 0, axis=1)
    sums = max(_FEWEST_VIDEOS, 1 << int(place.max()).bit_length())
    videos = np.zeros((len(index), sums), int)
    np.put_along_axis(videos, place, video, axis=1)
    for start in range(0, len(index), count):
        rows = slice(start, start + count)
        own, kept, places, named = (x[rows].ravel() for x in (index, real, place, videos))
        of_video = (places[:, None] == np.arange(sums)) & kept[:, None]
        yield Batch(own, kept, Address(*(x[own] for x in addresses)), targets, of_video, named)


class Sums(NamedTuple):
    """What a device returns of a batch: each metric summed over the windows of each video.

    Each value is summed in two parts. The coarse parts add up exactly in float32, and the rest is
    small. So a score does not depend on how the windows fall into batches or onto devices.

    On request, `by_window` has each window's own values, and the mask of its valid lead times.
    """

    coarse: Float[Array, "sums forecasts columns times"]
    rest: Float[Array, "sums forecasts columns times"]
    counts: Float[Array, "sums times"]
    by_window: (
        tuple[Float[Array, "places forecasts columns times"], Bool[Array, "places times"]] | None
    )

    @classmethod
    def measured(
        cls,
        metrics: Callable[..., Float[Array, "columns times"]],
        batch: tuple[Any, ...],
        most: int,
        per_window: bool,
        counted: Callable[[Frames], Bool[Array, " times"]] = lambda truth: truth.valid_seconds,
    ) -> "Sums":
        """Measure every forecast of a batch, and add up the values.

        Args:
            metrics: Returns the values of one forecast.
            batch: The forecasts as [windows, forecasts], the true frames, any further arguments of
                `metrics` for each window, and `Batch.of_video`.
            most: The most forecasts that a window has in any call. It decides how many windows are
                measured side by side, so that equal forecasts get equal scores to the last bit.
            per_window: Whether to fill in `by_window`.
            counted: Returns the lead times at which a window's values count.
        """
        # With the members innermost, what depends on the truth alone is worked out once for all.
        *arguments, of_video = batch
        over_members = jax.vmap(metrics, (0, *[None] * (len(arguments) - 1)))
        at_once = max(devices.forecasts_at_once() // most, 1)
        values = devices.in_groups(lambda x: over_members(*x), tuple(arguments), at_once)
        valid = jax.vmap(counted)(arguments[1])
        sums = cls.of(values, valid, of_video)
        return sums._replace(by_window=(values, valid)) if per_window else sums

    @classmethod
    def of(
        cls,
        values: Float[Array, "places forecasts columns times"],
        valid: Bool[Array, "places times"],
        of_video: Bool[Array, "places sums"],
    ) -> "Sums":
        """Add up the values of each video's valid lead times.

        `values` has the metrics of each window's forecasts, and `valid` says at which lead times
        they count. `of_video` is True where a window counts toward a video's sum.
        """
        values = jnp.where(valid[:, None, None], values, 0)

        def by_video(terms: Array) -> Array:
            return jnp.tensordot(jnp.float32(of_video.T), jnp.float32(terms), 1, precision=EXACT)

        # In a product, a NaN would reach every video's sum, and not only its own.
        broken = ~jnp.isfinite(values)
        values = jnp.where(broken, 0, values)
        coarse = jnp.round(values * _COARSE) / _COARSE
        rest = jnp.where(by_video(broken) > 0, jnp.nan, by_video(values - coarse))
        return cls(by_video(coarse), rest, by_video(valid), None)


class Tally:
    """Adds up the `Sums` of a set's batches on the host, in float64.

    Args:
        videos: The ids of the set's videos.
        columns: The metrics that are added up.
        viewings: The set's `WindowSet.viewings`. They are needed if the sums have `by_window`.
    """

    def __init__(
        self,
        videos: tuple[str, ...],
        columns: tuple[Column, ...],
        viewings: Sequence[tuple[str, int]] = (),
    ) -> None:
        self._videos, self.columns, self._viewings, self._windows = videos, columns, viewings, 0
        self._pending: list[tuple[Batch, tuple[Sums, ...]]] = []
        self._by_window: list[list[np.ndarray]] = []
        self._values: Any = None
        self._counts: Any = None

    def add(self, batch: Batch, *sums: Sums) -> None:
        """Add a batch's sums, which may come from several programs that each take some columns.

        Only the batch before it is waited for, so the devices stay busy.
        """
        if isinstance(sums[0].counts, jax.Array):  # And not a shape, in a warm-up.
            self._collect()
        self._pending.append((batch, sums))
        self._windows += int(batch.real.sum())

    def scores(self) -> Scores:
        """Return the sums so far as `Scores`, in which each forecast of a window is one member."""
        self._collect()
        values, counts = self._values.swapaxes(0, 1), self._counts.astype(int)
        return Scores(self._videos, self.columns, values, counts, self._windows, None, self._kept())

    def _collect(self) -> None:
        while self._pending:
            batch, on_device = self._pending.pop()
            parts = jax.device_get(on_device)
            sums = np.concatenate([x.coarse.astype(float) + x.rest for x in parts], axis=2)
            if self._values is None:
                self._values = np.zeros((len(self._videos), *sums.shape[1:]))
                self._counts = np.zeros((len(self._videos), sums.shape[-1]))
            np.add.at(self._values, batch.videos, sums)
            np.add.at(self._counts, batch.videos, parts[0].counts)
            if parts[0].by_window is not None:
                values, valid = zip(*(x.by_window for x in parts), strict=True)
                arrays = *batch.addresses, np.concatenate(values, axis=2), valid[0]
                self._by_window.append([np.asarray(x)[batch.real] for x in arrays])

    def _kept(self) -> WindowScores | None:
        """Return the values of single windows in the set's order, or None if there are none."""
        if not self._by_window:
            return None
        video, now, own, values, valid = map(np.concatenate, zip(*self._by_window, strict=True))
        order = np.lexsort((own, now, video))
        viewer, viewing = zip(*(self._viewings[index] for index in own[order]), strict=True)
        keys = video[order], viewer, np.array(viewing), now[order] / FPS
        return WindowScores(*keys, values[order].swapaxes(0, 1), valid[order])
