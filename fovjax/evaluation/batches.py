"""Splits a set of windows into batches for the local devices, and adds up their sums by video."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fovjax._runtime import devices
from fovjax.data.protocol import WindowSet, in_batches
from fovjax.data.windows import Address
from fovjax.evaluation.scores import Column, Scores, WindowScores
from fovjax.geometry.frames import FPS
from fovjax.geometry.harmonics import EXACT

_COARSE = 64  # 1,024 angles of up to 180°, in steps of 1/64, still sum exactly in 24 bits.
_CACHED_FORECASTS = 4  # The metrics of so many fit in a CPU's cache.
_FEWEST_VIDEOS = 16  # Places for sums on a device. Most sets need fewer, and so share a program.
_WINDOWS_A_VIDEO = 32  # A larger batch has a place for every so many of its windows.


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
    windows: WindowSet, size: int = 128, share: bool = False, only: np.ndarray | None = None
) -> Iterator[Batch]:
    """Yield batches that have `size` windows for each local device.

    With `share`, windows of the same moment are put in rows where that needs little padding, so
    that they can share the work on their audience. `only` has the rising indices of the windows to
    take, if not all are wanted.
    """
    count, addresses = devices.local_count(), jax.device_get(windows.addresses)
    only = np.arange(windows.size) if only is None else only
    index, real = in_batches(Address(*(x[only] for x in addresses)), size, share)
    targets, spare = index.shape[-1], ((0, -len(index) % count), (0, 0))
    index = only[np.pad(index.reshape(-1, size), spare, "edge")]
    real = np.pad(real.reshape(-1, size), spare)
    video = addresses.video[index]
    place = np.cumsum(np.diff(video, prepend=video[:, :1]) != 0, axis=1)
    sums = max(_FEWEST_VIDEOS, size // _WINDOWS_A_VIDEO, 1 << int(place.max()).bit_length())
    videos = np.zeros((len(index), sums), int)
    np.put_along_axis(videos, place, video, axis=1)
    for start in range(0, len(index), count):
        rows = slice(start, start + count)
        own, kept, places, named = (x[rows].ravel() for x in (index, real, place, videos))
        of_video = (places[:, None] == np.arange(sums)) & kept[:, None]
        yield Batch(own, kept, Address(*(x[own] for x in addresses)), targets, of_video, named)


def of_each_forecast(metrics: Callable[..., Any], forecasts: Any, *truths: Any) -> Any:
    """Map `metrics(forecast, *truths)` over the forecasts of [places, audiences, members]."""
    # With the windows outermost, what depends on the truth alone is worked out once for all.
    axes = (0, *[None] * len(truths))
    of_window = jax.vmap(jax.vmap(metrics, axes), axes)
    at_once = max(_CACHED_FORECASTS // jax.tree.leaves(forecasts)[0].shape[2], 1)
    return devices.in_cached_groups(lambda x: of_window(*x), (forecasts, *truths), at_once)


class Sums(NamedTuple):
    """What a device returns of a batch: each metric summed over the windows of each video.

    Each value is summed in two parts. The coarse parts add up exactly in float32, and the rest is
    small. So a score does not depend on how the windows fall into batches or onto devices.

    On request, `by_window` has each window's own values, and the mask of its valid lead times.
    """

    coarse: Float[Array | np.ndarray, "sums audiences members columns times"]
    rest: Float[Array | np.ndarray, "sums audiences members columns times"]
    counts: Float[Array | np.ndarray, "sums times"]
    by_window: tuple[Any, Any] | None = None

    @classmethod
    def of(
        cls,
        values: Float[Array, "places audiences members columns times"],
        valid: Bool[Array, "places times"],
        of_video: Bool[Array, "places sums"],
        per_window: bool = False,
    ) -> "Sums":
        """Add up the values of each video's valid lead times.

        `values` has the metrics of each window's forecasts, and `valid` says at which lead times
        they count. `of_video` is True where a window counts toward a video's sum.
        """
        kept = (values, valid) if per_window else None
        values = jnp.where(valid[:, None, None, None], values, 0)

        def by_video(terms: Array) -> Array:
            return jnp.tensordot(jnp.float32(of_video.T), jnp.float32(terms), 1, precision=EXACT)

        # In a product, a NaN would reach every video's sum, and not only its own.
        broken = ~jnp.isfinite(values)
        values = jnp.where(broken, 0, values)
        coarse = jnp.round(values * _COARSE) / _COARSE
        rest = jnp.where(by_video(broken) > 0, jnp.nan, by_video(values - coarse))
        return cls(by_video(coarse), rest, by_video(valid), kept)


class Tally:
    """Adds up the `Sums` of a set's batches on the host, in float64.

    Args:
        windows: The set.
        columns: The metrics that are added up.
        members: The number of members. Any beyond them in a batch are padding.
    """

    def __init__(self, windows: WindowSet, columns: tuple[Column, ...], members: int = 1) -> None:
        self._set, self._columns, self._members, self._windows = windows, columns, members, 0
        self._sums: Any = None  # As [videos, audiences, members, columns, times].
        self._counts: Any = None
        self._values: Any = None  # The same for each window, with the whole audience.
        self._valid: Any = None

    def add(self, batch: Batch, sums: Sums, first: int = 0) -> None:
        """Add a batch's sums, which are for the members from the index `first` on."""
        (_, audiences, group, *shape), videos = sums.rest.shape, len(self._set.videos)
        if self._sums is None:
            padded = self._members + -self._members % group
            self._sums = np.zeros((videos, audiences, padded, *shape))
            self._counts = np.zeros((videos, shape[-1]), int)
            if sums.by_window:
                self._values = np.zeros((self._set.size, padded, *shape), np.float32)
                self._valid = np.zeros((self._set.size, shape[-1]), bool)
        members = slice(first, first + group)
        for place in np.flatnonzero(sums.counts.any(axis=1)):
            total = sums.coarse[place].astype(float) + sums.rest[place]
            self._sums[batch.videos[place], :, members] += total
        if first == 0:
            np.add.at(self._counts, batch.videos, sums.counts.astype(int))
            self._windows += int(batch.real.sum())
        if sums.by_window:
            own, (values, valid) = batch.windows[batch.real], sums.by_window
            self._values[own, members], self._valid[own] = values[batch.real, 0], valid[batch.real]

    def scores(self) -> list[Scores]:
        """Return the scores so far, for each size of audience."""
        by_audience, kept = np.moveaxis(self._sums[:, :, : self._members], 0, 2), self._kept()
        rest = self._counts, self._windows, None, kept
        return [Scores(self._set.videos, self._columns, x.copy(), *rest) for x in by_audience]

    def _kept(self) -> WindowScores | None:
        if self._values is None:
            return None
        video, now, own = jax.device_get(self._set.addresses)
        viewer, viewing = zip(*(self._set.viewings[index] for index in own), strict=True)
        values = self._values[:, : self._members].swapaxes(0, 1)
        return WindowScores(video, viewer, np.array(viewing), now / FPS, values, self._valid)
