"""Reads files of saliency maps as the named input "saliency", with a map for each frame."""

import collections
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from fovjax.data.inputs import GivenInput
from fovjax.data.origins import Origins, shared_ids
from fovjax.data.series import InputSpec, Series
from fovjax.data.viewing import MAX_SECONDS, Viewing
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS
from fovjax.geometry.heatmaps import COLUMNS, ROWS
from fovjax.saliency import maps as stored

NAME = "saliency"
SPEC = InputSpec(NAME, (ROWS, COLUMNS), float(FPS), kind="maps")  # The form of maps from files.

Maps = UInt8[np.ndarray, "_ 18 36"]  # A video's saliency, 30 maps a second.

# Maps may differ in length from their traces by the larger of these.
_SLACK_SECONDS, _SLACK_SHARE = 1.0, 0.05
# Maps may outlast the longest viewing by these factors. Viewings that end together show where the
# video ended, or at least the session. Others may all have been left early.
_LONGEST_IF_TOGETHER, _LONGEST_OTHERWISE = 2, 10

HOW_TO_MAKE = "Make them with `fovjax saliency VIDEO... --out DIR`, naming each file by its id."


def as_series(maps: Maps) -> Series:
    """Return a video's maps as a series, whose values a model receives as 0 to 1."""
    return Series(maps, FPS, kind="maps", divisor=255)


def as_input(maps: Mapping[str, Maps]) -> GivenInput:
    """Return maps by video id, whose lengths have been checked, as the input "saliency"."""
    return GivenInput(SPEC, {video: as_series(own) for video, own in maps.items()})


def folder_of(directory: Path, data_set: str) -> Path:
    """Return the folder of a data set's files: the subfolder with its name, or else `directory`."""
    return directory / data_set if (directory / data_set).is_dir() else directory


def check_apart(directory: Path, videos: Mapping[str, set[str]], contents: str = "maps") -> None:
    """Check that no two data sets would read the same file of `contents`, given their video ids.

    Raises:
        InputError: If two sets share an id, and neither has a subfolder of its own.
    """
    for a, b, video in shared_ids(videos):
        if folder_of(directory, a) == folder_of(directory, b):
            raise InputError(
                f"Both {a} and {b} have a video {video!r}, so they cannot share one folder of "
                f"{contents}. Put each set's in its own, as in {directory / a} and {directory / b}."
            )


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
        InputError: If a video's maps are missing or damaged, or do not fit its viewings' lengths.
    """
    lengths = collections.defaultdict(list)
    for viewing in viewings:
        lengths[viewing.video].append(len(viewing.track.valid))
    return {v: for_traces(find(directory, v), lengths[v], has_clock) for v in sorted(lengths)}


def for_origins(
    directory: Path, viewings: Collection[Viewing], origins: Origins
) -> dict[str, Maps]:
    """Read each video's maps as `for_videos` does, but from the folder of its own data set."""
    maps: dict[str, Maps] = {}
    for origin in sorted(set(origins.values())):
        own = (viewing for viewing in viewings if origins[viewing.video] == origin)
        maps |= for_videos(folder_of(directory, origin.name), own, origin.has_clock)
    return maps


def for_traces(path: Path, lengths: Sequence[int] | None, has_clock: bool) -> Maps:
    """Read the map that is on screen at each frame of a video's traces, scaled to 18 x 36 bins.

    Args:
        path: A `.npz` file, or a `.npy` file with 30 maps a second.
        lengths: The frames in each of the video's traces. With None, any number of maps is taken.
        has_clock: False for traces with a row for each video frame. Map i then goes with row i.

    Raises:
        InputError: If the file is damaged, or has too few or far too many maps for the traces.
    """
    if path.suffix == ".npy":
        maps = np.stack([_on_grid(255 * x) for _, x in stored.read_npy(path, float(FPS))])
        _check_length(path, len(maps), lengths, has_clock)
        return maps
    time, fine = stored.read(path)
    count = round((time[-1] + np.median(np.diff(time))) * FPS) if has_clock else len(fine)
    _check_length(path, count, lengths, has_clock)
    if has_clock:
        needed = MAX_SECONDS * FPS if lengths is None else 2 * max(lengths) + FPS
        wanted = np.arange(min(count, needed)) / FPS
        # Containers round their times to a millisecond.
        fine = fine[np.maximum(np.searchsorted(time, wanted + 1e-3) - 1, 0)]
    return np.stack([_on_grid(x.astype(np.float32)) for x in fine])


def _check_length(path: Path, count: int, lengths: Sequence[int] | None, has_clock: bool) -> None:
    """Refuse a file whose maps cover `count` frames, if the traces' lengths do not fit that."""
    if lengths is None:
        return
    typical, longest, bare = int(np.median(lengths)), max(lengths), path.suffix == ".npy"
    slack = max(_SLACK_SECONDS * FPS, _SLACK_SHARE * typical)
    together = len(lengths) > 1 and longest - typical <= slack
    # A `.npy` file has no times, so only its length can show that it has another rate.
    factor = 1 if bare else _LONGEST_IF_TOGETHER if together else _LONGEST_OTHERWISE
    if count < typical - slack:
        fault, cause = f"its traces have {typical}", "Is its video cut off, or another one?"
    elif count > factor * longest + slack:
        fault = f"its longest trace has {longest}"
        cause = (
            "Is it of another video, such as one with this id in another data set? If viewers saw "
            "only a part of the video, make the maps from that part."
        )
    else:
        return
    if bare and has_clock:
        cause = "If it has not 30 maps a second, convert it: fovjax saliency FILE --fps RATE."
        cause += " Do so too if every viewer left early." * (count > longest)
    raise InputError(f"{path} covers {count} frames, but {fault}. {cause}")


def _on_grid(saliency: np.ndarray) -> np.ndarray:
    return np.rint(stored.regrid(saliency, ROWS, COLUMNS)).astype(np.uint8)
