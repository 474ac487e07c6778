"""Stored files: a write completes or leaves what was there, and a read checks the version."""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fovjax.errors import InputError


def local_path(path: str | os.PathLike[str]) -> Path:
    """Return a path that a user gave, with `~` expanded.

    Raises:
        InputError: If it is a URL. `Path` would take `gs://bucket` for a local folder `gs:`.
    """
    if url := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/+(.*)", os.fspath(path)):
        raise InputError(
            f"{url[1]}://{url[2]} is a URL, and fovjax reads and writes local paths only. Use a "
            "persistent disk, or mount the bucket (as with gcsfuse) and give the mounted folder."
        )
    return Path(path).expanduser()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder to, which then takes the place of `path`."""
    name, path = path.name, path.resolve()  # Through a link, and not over it.
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{name} is a device or a pipe. Name a file.")
    scratch = path.with_name(f".{path.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)  # From a killed run.
    scratch.mkdir(parents=True)
    old = scratch / f"old.{path.name}"
    try:
        yield scratch / path.name
        if path.is_dir():  # No rename replaces a folder.
            path.rename(old)
        (scratch / path.name).replace(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    """Replace a text file."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def digest(parts: Iterable[bytes]) -> str:
    """A short name for some content."""
    sha = hashlib.sha256()
    for part in parts:
        sha.update(part)
    return sha.hexdigest()[:16]


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """The fields of a JSON file, but for its `format_version`, which may be `newest` at most."""
    try:
        fields = json.loads(path.read_bytes())
        version = int(fields.pop("format_version"))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from error
    check_version(path, version, newest)
    return fields


def check_version(path: Path, version: int, newest: int) -> None:
    """Refuse a file from a later release."""
    if version > newest:
        raise InputError(f"{path} has format version {version}, which needs a newer fovjax.")
