"""Brings a video's stored saliency maps onto the frames of its traces and the heatmap grid."""

import collections
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from fovjax.data.corpus import Maps
from fovjax.data.viewing import MAX_SECONDS, Viewing
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS
from fovjax.geometry.heatmaps import COLUMNS, ROWS
from fovjax.saliency import maps as stored

# Maps may differ in length from their traces by the larger of these.
_SLACK_SECONDS, _SLACK_SHARE = 1.0, 0.05

HOW_TO_MAKE = "Make them with `fovjax saliency VIDEO... --out DIR`, naming each file by its id."


def find(directory: Path, video: str) -> Path:
    """Return the file that holds a video's maps: `<video>.npz`, or else `<video>.npy`.

    Raises:
        InputError: If neither exists, or the id would lead out of `directory`.
    """
    if Path(video).is_absolute() or ".." in Path(video).parts:
        raise InputError(f"The video id {video!r} cannot name a file of maps in {directory}.")
    paths = [directory / f"{video}{ending}" for ending in (".npz", ".npy")]
    for path in paths:
        if path.is_file():
            return path
    raise InputError(f"Video {video} has no saliency maps: {paths[0]} is missing. {HOW_TO_MAKE}")


def for_videos(directory: Path, viewings: Iterable[Viewing], has_clock: bool) -> dict[str, Maps]:
    """Read the saliency maps of each video that has a viewing, keyed by the video's id.

    Each value is a uint8 array of [frames, 18, 36]. `has_clock` is False if the traces have one row
    for each video frame in place of times, so that map i goes with row i.

    Raises:
        InputError: If a video's maps are missing or damaged, or do not fit the median length of its
            viewings.
    """
    lengths = collections.defaultdict(list)
    for viewing in viewings:
        lengths[viewing.video].append(len(viewing.track.valid))
    typical = {video: int(np.median(own)) for video, own in sorted(lengths.items())}
    return {v: for_traces(find(directory, v), frames, has_clock) for v, frames in typical.items()}


def for_traces(path: Path, frames: int | None, has_clock: bool) -> Maps:
    """Read the map that is on screen at each frame of a video's traces, on the heatmap grid.

    Args:
        path: A `.npz` file, or a `.npy` file with 30 maps a second.
        frames: The typical length of the video's traces. With None, the length is not checked.
        has_clock: False for traces with a row for each video frame. Map i then goes with row i.

    Raises:
        InputError: If the file is damaged or has too few maps. A `.npy` file is also refused for
            too many, which means that it has another rate. In a `.npz` file, which has times, extra
            maps only mean that the viewers left early.
    """
    longest = MAX_SECONDS * FPS if frames is None else 2 * frames + FPS
    bare = path.suffix == ".npy"
    if bare:
        maps = np.stack([_on_grid(255 * x) for _, x in stored.read_bare(path, float(FPS))])
    else:
        time, fine = stored.read(path)
        if has_clock:
            end = time[-1] + np.median(np.diff(time))
            wanted = np.arange(round(min(end * FPS, longest))) / FPS
            # Containers round their times to a millisecond.
            fine = fine[np.maximum(np.searchsorted(time, wanted + 1e-3) - 1, 0)]
        maps = np.stack([_on_grid(x.astype(np.float32)) for x in fine])
    if frames is None:
        return maps

    slack = max(_SLACK_SECONDS * FPS, _SLACK_SHARE * frames)
    if len(maps) < frames - slack or (bare and len(maps) > frames + slack):
        cause = "Is its video cut off, or another one?"
        if bare and has_clock:
            cause = "If it has not 30 maps a second, convert it: fovjax saliency FILE --fps RATE."
        raise InputError(f"{path} covers {len(maps)} frames, but its traces have {frames}. {cause}")
    return maps


def _on_grid(saliency: np.ndarray) -> np.ndarray:
    return np.rint(stored.regrid(saliency, ROWS, COLUMNS)).astype(np.uint8)
