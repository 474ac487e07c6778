"""Splits a set of windows into batches of one shape, which the local devices share."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from fovjax._runtime import sharded
from fovjax.data.protocol import WindowSet, in_batches
from fovjax.data.windows import Address

# A device returns one sum for each video in its part of a batch. There is room for more videos than
# most batches have, so that they all have one shape and share a compiled program.
_FEWEST_SUMS = 16
_WINDOWS_PER_SUM = 32


class Batch(NamedTuple):
    """Windows that are scored together. Each local device takes a consecutive share of them.

    Attributes:
        indices: The index of each window in its set.
        real: False for the repeated windows that pad the batch. They count in no score.
        addresses: Each window's place in the corpus.
        targets: How many consecutive windows share one video and time.
        of_video: A one-hot row for each window, which picks the sum that it is added to. Each
            device has its own sums, one for each video in its share.
        videos: The video index of each sum, with the devices' sums concatenated.
        members: The indices of the sweep's members whose forecasts are scored on these windows.
    """

    indices: Int[np.ndarray, " windows"]
    real: Bool[np.ndarray, " windows"]
    addresses: Address
    targets: int
    of_video: Bool[np.ndarray, "windows sums"]
    videos: Int[np.ndarray, " all_sums"]
    members: tuple[int, ...] = (0,)


def batches(
    windows: WindowSet, size: int = 128, share: bool = False, only: np.ndarray | None = None
) -> Iterator[Batch]:
    """Yield the windows of a set in batches.

    Args:
        windows: The set.
        size: The number of windows for each local device.
        share: Whether to put windows at the same time of a video side by side, where that needs
            little padding. A model can then encode their audience once for all of them.
        only: The increasing indices of the windows to take. By default all are taken.
    """
    count, addresses = sharded.local_count(), jax.device_get(windows.addresses)
    only = np.arange(windows.size) if only is None else only
    index, real = in_batches(Address(*(x[only] for x in addresses)), size, share)
    targets, padding = index.shape[-1], ((0, -len(index) % count), (0, 0))
    # From here on, each row is one device's part of one batch.
    index = only[np.pad(index.reshape(-1, size), padding, "edge")]
    real = np.pad(real.reshape(-1, size), padding)
    video = addresses.video[index]
    which_sum = np.cumsum(np.diff(video, prepend=video[:, :1]) != 0, axis=1)
    sums = max(_FEWEST_SUMS, size // _WINDOWS_PER_SUM, 1 << int(which_sum.max()).bit_length())
    videos = np.zeros((len(index), sums), int)
    np.put_along_axis(videos, which_sum, video, axis=1)
    for start in range(0, len(index), count):
        rows = slice(start, start + count)
        own, kept, summed, named = (x[rows].ravel() for x in (index, real, which_sum, videos))
        of_video = (summed[:, None] == np.arange(sums)) & kept[:, None]
        yield Batch(own, kept, Address(*(x[own] for x in addresses)), targets, of_video, named)
