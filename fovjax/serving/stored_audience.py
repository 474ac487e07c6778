"""Writes and reads an audience as a NumPy archive of numbers, which holds no ids and no code."""

import io
import secrets
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fovjax._runtime import files
from fovjax.data.saliency import Maps
from fovjax.errors import InputError
from fovjax.serving.viewers import Viewer, salted
from fovjax.traces.trace import Trace

FORMAT_VERSION = 2
SALT_BYTES = 16

_NO_HASH = bytes(32)
# A rank is this many bytes of a viewer's unsalted sampling key. That is enough to sort in viewers
# who are added later, and too little to confirm a guessed id: one guess in 65,536 matches.
_RANK_BYTES = 2


def write(
    file: io.BufferedIOBase, viewers: Sequence[Viewer], salt: bytes, maps: Maps | None
) -> None:
    """Write viewers sorted by `Viewer.order`, so that the file hides the order of their arrival."""
    viewers = sorted(viewers, key=lambda viewer: viewer.order)
    traces = [viewer.trace for viewer in viewers]
    samples = [np.zeros((3, 0)), *(np.stack([x.time, x.lon, x.lat]) for x in traces)]
    resumes = [np.zeros(0, bool), *(np.isin(np.arange(len(x)), x.breaks) for x in traces)]
    hashes = b"".join(name or _NO_HASH for x in viewers for name in (x.person, x.alias))
    ranks = b"".join(x.order[0][:_RANK_BYTES] for x in viewers)
    arrays = {
        "format_version": np.array(FORMAT_VERSION),
        "lengths": np.array([len(trace) for trace in traces], np.int64),
        "hashes": np.frombuffer(hashes, np.uint8).reshape(-1, 2, len(_NO_HASH)),
        "salt": np.frombuffer(salt, np.uint8),
        "ranks": np.frombuffer(ranks, np.uint8).reshape(-1, _RANK_BYTES),
        "samples": np.concatenate(samples, axis=1),
        "resumes": np.concatenate(resumes),
    }
    np.savez(file, allow_pickle=False, **arrays, **({} if maps is None else {"maps": maps}))


def read(content: bytes, path: Path) -> tuple[list[Viewer], bytes, Maps | None]:
    """Read the viewers, the salt and any saliency maps. `path` names the file in messages.

    Raises:
        InputError: If the file is not an audience, is damaged, or is from a later release.
    """
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            arrays = files.migrated(path, dict(archive), FORMAT_VERSION, {1: _with_salt})
        salt, maps = arrays.pop("salt").tobytes(), arrays.pop("maps", None)
        return _viewers(**arrays), salt, maps
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The parsers of the archive and of its headers raise many kinds.
        raise InputError(f"{path} is damaged, or was not written by `Audience.save`.") from error


def _with_salt(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Migrate version 1: salt its hashes, and keep the unsalted ones as sort keys in `ranks`."""
    salt, plain = secrets.token_bytes(SALT_BYTES), arrays["hashes"]
    hashes = [salted(x.tobytes(), salt) if x.any() else _NO_HASH for pair in plain for x in pair]
    return arrays | {
        "hashes": np.frombuffer(b"".join(hashes), np.uint8).reshape(plain.shape),
        "salt": np.frombuffer(salt, np.uint8),
        "ranks": plain[:, 0],
    }


def _viewers(
    lengths: np.ndarray,
    hashes: np.ndarray,
    ranks: np.ndarray,
    samples: np.ndarray,
    resumes: np.ndarray,
) -> list[Viewer]:
    if samples.shape != (3, lengths.sum()) or (lengths < 1).any():
        raise ValueError("The lengths do not match the samples.")
    viewers, ends = [], lengths.cumsum()
    for position, (start, end, names) in enumerate(zip(ends - lengths, ends, hashes, strict=True)):
        time, lon, lat = samples[:, start:end]
        trace = Trace.of_plain(time, lon, lat, None)
        trace.breaks = np.flatnonzero(resumes[start:end])
        person, alias = (name.tobytes() if name.any() else None for name in names)
        rank = ranks[position].tobytes() if person else None
        viewers.append(Viewer(trace, position, None, person, alias, rank))
    return viewers
