"""Saves and restores a sweep's state with Orbax.

Each checkpoint is a folder that is named after its round. It holds the state of every member,
without padding, so it can be resumed on any number of devices.
"""

import logging
import shutil
from pathlib import Path

from fovjax._runtime import arrays, files
from fovjax.errors import InputError
from fovjax.training.run import RunState

KEPT = 2  # The older checkpoint is a fallback, in case the newest is damaged.

_log = logging.getLogger(__name__)


def newest_first(directory: Path) -> list[Path]:
    """Return the checkpoint folders in a directory, the latest round first."""
    found = [path for path in directory.glob("*") if path.name.isdecimal()]
    return sorted(found, key=lambda path: -int(path.name))


def save(directory: Path, state: RunState) -> None:
    """Write a sweep's state to `directory/<round>`, and then delete all but the two newest.

    The state must be on the host.
    """
    with files.replacing(directory / str(state.round[0])) as folder:
        files.write_text(folder / "digest", arrays.digest(state))
        arrays.save(folder / "default", state)
    for old in newest_first(directory)[KEPT:]:
        shutil.rmtree(old)


def read(folder: Path, like: RunState) -> RunState:
    """Read one checkpoint onto the host, into arrays with the shapes of `like`.

    Raises:
        InputError: If the checkpoint is damaged, or its digest file is missing.
    """
    digest = folder / "digest"
    if not (digest.exists() or _is_version_1(folder)):
        raise InputError(f"{folder} is damaged: its digest is missing.")
    expected = digest.read_text(encoding="latin-1") if digest.exists() else None
    return arrays.restore(folder / "default", like, expected)


def restore(directory: Path, like: RunState) -> RunState | None:
    """Return the newest undamaged state, with the shapes of `like`, or None if there is none.

    A damaged checkpoint is renamed to `damaged_<round>`, and a warning is logged.
    """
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
    """Recognise format version 1, which had no digest, by a file that Orbax's manager left."""
    return (folder / "_CHECKPOINT_METADATA").exists()
