"""Orbax checkpoints of a sweep: every member's state, without padding, in a folder by round."""

import logging
import shutil
from pathlib import Path

from fovjax._runtime import arrays, files
from fovjax.errors import InputError
from fovjax.training.run import RunState

KEPT = 2

_log = logging.getLogger(__name__)


def newest_first(directory: Path) -> list[Path]:
    """The checkpoints in a folder."""
    found = [path for path in directory.glob("*") if path.name.isdecimal()]
    return sorted(found, key=lambda path: -int(path.name))


def save(directory: Path, state: RunState) -> None:
    """Store a state that is on the host, and only then delete all but the newest."""
    with files.replacing(directory / str(state.round[0])) as folder:
        files.write_text(folder / "digest", arrays.digest(state))
        arrays.save(folder / "default", state)
    for old in newest_first(directory)[KEPT:]:
        shutil.rmtree(old)


def read(folder: Path, like: RunState) -> RunState:
    """Read one checkpoint onto the host, into arrays with the shapes of `like`.

    Raises:
        InputError: If it is damaged, or has lost the digest that would show whether it is.
    """
    digest = folder / "digest"
    if not (digest.exists() or _is_version_1(folder)):
        raise InputError(f"{folder} is damaged: its digest is missing.")
    expected = digest.read_text(encoding="latin-1") if digest.exists() else None
    return arrays.restore(folder / "default", like, expected)


def restore(directory: Path, like: RunState) -> RunState | None:
    """The newest state that is whole, if there is one. Damaged ones are set aside, saying so."""
    found = newest_first(directory)
    for index, folder in enumerate(found):
        try:
            return read(folder, like)
        except InputError as error:
            aside = folder.with_name(f"damaged_{folder.name}")
            shutil.rmtree(aside, ignore_errors=True)
            folder.rename(aside)
            then = "the checkpoint before it" if found[index + 1 :] else "the start"
            _log.warning(f"{error} It is now {aside.name}. Falling back to {then}.")
    return None


def _is_version_1(folder: Path) -> bool:
    """Version 1 had no digest. Orbax's manager wrote it, and left this file beside the arrays."""
    return (folder / "_CHECKPOINT_METADATA").exists()
