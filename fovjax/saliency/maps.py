"""Writes, reads and resizes a video's saliency maps.

A `<video>.npz` file holds `format_version`, `time` (in seconds, increasing) and `maps` (uint8,
[frames, 36, 72]). A `<video>.npy` file holds only a [frames, rows, columns] array, from another
tool.
"""

import array
import functools
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8

from fovjax._runtime import files
from fovjax.errors import InputError
from fovjax.sphere import Arr

FORMAT_VERSION = 1
GRID = (36, 72)

TimedMap = tuple[float, Float[np.ndarray, "rows columns"]]  # Seconds, and values from 0 to 1.


def write(path: Path, stream: Iterable[TimedMap]) -> tuple[int, float]:
    """Write a video's maps to a `.npz` file as they come, without keeping them in memory.

    Args:
        path: The file. It is only replaced once the stream has ended without an error.
        stream: Pairs of a time in seconds and a map of any size with values from 0 to 1.

    Returns:
        The number of maps and the time of the last one.
    """
    times = array.array("d")
    with (
        files.replacing(path) as partial,
        tempfile.TemporaryFile(dir=partial.parent) as maps,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for time, saliency in stream:
            times.append(time)
            maps.write(np.rint(255 * regrid(saliency, *GRID)).astype(np.uint8).tobytes())
        for name, values in ("format_version", FORMAT_VERSION), ("time", times):
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, values)
        # An array's header holds its length, which is only known now.
        with archive.open("maps.npy", "w", force_zip64=True) as member:
            header = {"descr": "|u1", "fortran_order": False, "shape": (len(times), *GRID)}
            np.lib.format.write_array_header_1_0(member, header)
            maps.seek(0)
            shutil.copyfileobj(maps, member)
    return len(times), max(times, default=0.0)


def read(
    path: Path,
) -> tuple[Float[np.ndarray, " frames"], UInt8[np.ndarray, "frames rows columns"]]:
    """Read the times in seconds and the maps of a `.npz` file.

    Raises:
        InputError: If the file is damaged, is from a later release, or does not hold two or more
            uint8 maps at increasing times.
    """
    try:
        with zipfile.ZipFile(path), np.load(path) as archive:
            files.migrated(path, {"format_version": archive["format_version"]}, FORMAT_VERSION, {})
            time, maps = archive["time"], archive["maps"]
    except InputError:
        raise
    except Exception as error:  # The errors of zipfile, zlib and NumPy share no other base.
        raise InputError(f"{path} is not a whole file of saliency maps: {error}") from error
    shaped = maps.dtype == np.uint8 and maps.ndim == 3 and time.shape == maps.shape[:1]
    if not (shaped and len(time) > 1 and (np.diff(time) > 0).all()):
        raise InputError(f"{path} must hold rising `time` and as many uint8 `maps`, two or more.")
    return time.astype(float), maps


def read_npy(path: Path, fps: float) -> Iterator[TimedMap]:
    """Yield the times and the maps of a `.npy` file, scaled so that the file's highest value is 1.

    Axes of length 1 are ignored, because networks often leave one for their single channel.

    Args:
        path: An array of shape [frames, rows, columns].
        fps: The number of maps a second, which gives each its time.

    Raises:
        InputError: If the file is damaged or empty, has another shape, or holds a value that is
            negative or not finite.
    """
    try:
        maps = np.lib.format.open_memmap(path, "r").squeeze()
    except ValueError as error:
        raise InputError(f"{path} is not a whole .npy array: {error}") from error
    if maps.ndim != 3 or maps.dtype.kind not in "buif" or not 0 < maps.shape[1] <= maps.shape[2]:
        raise InputError(
            f"{path} must hold numbers as [frames, rows, columns], no taller than wide, "
            f"but has {maps.dtype} {list(maps.shape)}."
        )
    if not maps.size or not 0 <= maps.min() <= (highest := float(maps.max())) < np.inf:
        raise InputError(f"{path} must hold finite values of 0 or more, and at least one map.")
    return ((index / fps, x.astype(np.float32) / (highest or 1)) for index, x in enumerate(maps))


def regrid(
    maps: Float[Arr, "*batch height width"], rows: int, columns: int
) -> Float[Arr, "*batch rows columns"]:
    """Resize maps so that each new bin is the mean of the part of the picture that it covers."""
    return _overlaps(rows, maps.shape[-2]) @ maps @ _overlaps(columns, maps.shape[-1]).T


@functools.cache
def _overlaps(new: int, old: int) -> Float[np.ndarray, "new old"]:
    """Return the share of each new bin that each old bin covers, along one axis."""
    edges = np.linspace(0, old, new + 1)[:, None]
    covered = np.diff(np.clip(edges - np.arange(old), 0, 1), axis=0)
    return (covered * new / old).astype(np.float32)
