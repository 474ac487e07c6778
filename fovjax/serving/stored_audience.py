"""The stored form of an audience: a NumPy archive of numbers, which holds no ids and no code."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fovjax._runtime import files
from fovjax.data.corpus import Maps
from fovjax.errors import InputError
from fovjax.serving.viewers import Viewer
from fovjax.traces.conventions import Directions
from fovjax.traces.playback import Playback
from fovjax.traces.trace import Trace

FORMAT_VERSION = 1

_NO_HASH = bytes(32)


def write(file: io.BufferedIOBase, viewers: Sequence[Viewer], maps: Maps | None) -> None:
    """Write viewers in their sampling order, which tells nothing of when each of them came."""
    viewers = sorted(viewers, key=lambda viewer: viewer.order)
    traces = [viewer.trace for viewer in viewers]
    samples = [np.zeros((3, 0)), *(np.stack([x.time, x.lon, x.lat]) for x in traces)]
    resumes = [np.zeros(0, bool), *(np.isin(np.arange(len(x)), x.breaks) for x in traces)]
    hashes = b"".join(name or _NO_HASH for x in viewers for name in (x.person, x.alias))
    arrays = {
        "format_version": np.array(FORMAT_VERSION),
        "lengths": np.array([len(trace) for trace in traces], np.int64),
        "hashes": np.frombuffer(hashes, np.uint8).reshape(-1, 2, len(_NO_HASH)),
        "samples": np.concatenate(samples, axis=1),
        "resumes": np.concatenate(resumes),
    }
    np.savez(file, allow_pickle=False, **arrays, **({} if maps is None else {"maps": maps}))


def read(content: bytes, path: Path) -> tuple[list[Viewer], Maps | None]:
    """Read the viewers and any saliency maps from a file's content. `path` names it in messages.

    Raises:
        InputError: If the file is not an audience, is damaged, or is from a later release.
    """
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            arrays = files.migrated(path, dict(archive), FORMAT_VERSION, {})
        maps = arrays.pop("maps", None)
        return _viewers(**arrays), maps
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The parsers of the archive and of its headers raise many kinds.
        raise InputError(f"{path} is damaged, or was not written by `Audience.save`.") from error


def _viewers(
    lengths: np.ndarray, hashes: np.ndarray, samples: np.ndarray, resumes: np.ndarray
) -> list[Viewer]:
    if samples.shape != (3, lengths.sum()) or (lengths < 1).any():
        raise ValueError("The lengths do not match the samples.")
    viewers, ends = [], lengths.cumsum()
    for position, (start, end, names) in enumerate(zip(ends - lengths, ends, hashes, strict=True)):
        (time, lon, lat), breaks = samples[:, start:end], np.flatnonzero(resumes[start:end])
        played = Playback(np.arange(len(time)), breaks, breaks[:0], float(time[-1]), {})
        trace = Trace.of(time, Directions(lon, lat, np.zeros(len(time), bool)), played, None)
        person, alias = (name.tobytes() if name.any() else None for name in names)
        viewers.append(Viewer(trace, position, None, person, alias))
    return viewers
