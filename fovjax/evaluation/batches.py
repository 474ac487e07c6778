"""Splits a set of windows into batches for the local devices, and adds up their sums by video."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fovjax._runtime import devices
from fovjax.data.protocol import WindowSet, in_batches
from fovjax.data.windows import Address
from fovjax.evaluation.scores import Column, Scores
from fovjax.geometry.frames import FUTURE, Frames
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
    """

    coarse: Float[Array, "sums forecasts columns 10"]
    rest: Float[Array, "sums forecasts columns 10"]
    counts: Float[Array, "sums 10"]

    @classmethod
    def of(
        cls,
        values: Float[Array, "places forecasts columns 10"],
        truths: Frames,
        of_video: Bool[Array, "places sums"],
    ) -> "Sums":
        """Add up the values of each video's valid seconds.

        `values` has the metrics of each window's forecasts, and `truths` says which seconds are
        valid. `of_video` is True where a window counts toward a video's sum.
        """
        valid = truths.valid_seconds
        values = jnp.where(valid[:, None, None], values, 0)

        def by_video(terms: Array) -> Array:
            return jnp.tensordot(jnp.float32(of_video.T), jnp.float32(terms), 1, precision=EXACT)

        # In a product, a NaN would reach every video's sum, and not only its own.
        broken = ~jnp.isfinite(values)
        values = jnp.where(broken, 0, values)
        coarse = jnp.round(values * _COARSE) / _COARSE
        rest = jnp.where(by_video(broken) > 0, jnp.nan, by_video(values - coarse))
        return cls(by_video(coarse), rest, by_video(valid))


class Tally:
    """Adds up the `Sums` of a set's batches on the host, in float64."""

    def __init__(self, videos: tuple[str, ...], columns: tuple[Column, ...]) -> None:
        self._videos, self.columns, self._windows = videos, columns, 0
        self._pending: list[tuple[np.ndarray, Sums]] = []
        self._values: Any = None
        self._counts = np.zeros((len(videos), FUTURE))

    def add(self, batch: Batch, sums: Sums) -> None:
        """Add a batch's sums. Only the batch before it is waited for, so the devices stay busy."""
        if isinstance(sums.counts, jax.Array):  # And not a shape, in a warm-up.
            self._collect()
        self._pending.append((batch.videos, sums))
        self._windows += int(batch.real.sum())

    def scores(self) -> Scores:
        """Return the sums so far as `Scores`, in which each forecast of a window is one member."""
        self._collect()
        values, counts = self._values.swapaxes(0, 1), self._counts.astype(int)
        return Scores(self._videos, self.columns, values, counts, self._windows)

    def _collect(self) -> None:
        while self._pending:
            videos, (coarse, rest, counts) = jax.device_get(self._pending.pop())
            if self._values is None:
                self._values = np.zeros((len(self._videos), *coarse.shape[1:]))
            np.add.at(self._values, videos, coarse.astype(float) + rest)
            np.add.at(self._counts, videos, counts)
