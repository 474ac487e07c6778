"""Writes files so that a failure leaves what was there, and reads them in any released format."""

import contextlib
import errno
import glob
import hashlib
import json
import os
import re
import shutil
import socket
import stat
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import psutil

from fovjax.errors import InputError

Fields = dict[str, Any]
Migrations = Mapping[int, Callable[[Fields], Fields]]
Record = TypeVar("Record")

_HOST = zlib.crc32(socket.gethostname().encode())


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


def check_overwrite(
    folder: Path,
    names: Collection[str],
    markers: Iterable[str],
    option: str = "folder",
    whole: bool = False,
) -> None:
    """Check that writing some files into a folder would destroy nothing of the user's.

    Args:
        folder: The folder, which need not exist.
        names: The files and subfolders that are to be written in it.
        markers: Glob patterns for fovjax's own files. If any matches, `names` may be overwritten.
        option: What the user calls the folder, such as "--workdir", for the message.
        whole: Whether the whole folder is replaced, so that anything else in it would be lost too.

    Raises:
        InputError: If `folder` is a file, or if something that fovjax did not write would be lost.
    """
    is_ours = any(path for marker in markers for path in folder.glob(marker))
    lost = [] if is_ours else [folder / name for name in names if (folder / name).exists()]
    if whole:
        lost += [
            path for path in sorted(folder.glob("*")) if path.name not in (*names, ".DS_Store")
        ]
    if lost or folder.is_file():
        raise InputError(f"{[*lost, folder][0]} would be overwritten. Choose another {option}.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or a folder to, which then takes the place of `path`.

    If the block fails, or the process is killed, what was there before stays. Each writer works in
    a scratch folder of its own, and of several at once the last to finish wins.

    Raises:
        InputError: If `path` is a device or a pipe, or a file would take the place of a folder.
    """
    name, path = path.name, recovered(path.resolve())  # Write through a link, and not over it.
    with contextlib.suppress(FileNotFoundError):  # Look once: another writer may be moving it.
        if stat.S_IFMT(path.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            raise InputError(f"{name} is a device or a pipe. Name a file.")
    for scratch in _scratch_folders(path):  # Those of this host's killed writers are removed.
        owner = re.search(rf"\.partial-{_HOST}-(\d+)-\w+$", scratch.name)
        if owner and not psutil.pid_exists(int(owner[1])):
            shutil.rmtree(scratch, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{path.name}.partial-{_HOST}-{os.getpid()}-"
    scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=path.parent))
    try:
        yield scratch / path.name
        if path.is_dir() and not (scratch / path.name).is_dir():
            raise InputError(f"{path} is a folder. Name a file.")
        _move(scratch / path.name, path, aside=scratch / f"old.{path.name}")
    finally:
        recovered(path)
        shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def locked(folder: Path, user: str) -> Iterator[None]:
    """Create a folder, and keep other processes out of it while the block runs.

    Raises:
        InputError: If another process has it. The message calls that process `user`.
    """
    import filelock  # Forecasting does not need it.

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        # Without `flock`, a lock is a file that outlives a process killed on another host.
        raise InputError(
            f"Another {user} is using {folder}. If none is running, delete the lock that it left, "
            f"{error.lock_file}, and run the command again."
        ) from None
    with lock:
        yield


def recovered(path: Path) -> Path:
    """Return a path, after putting back a folder that a killed writer had moved aside from it."""
    for scratch in () if path.exists() else _scratch_folders(path):
        with contextlib.suppress(OSError):
            (scratch / path.name).stat()  # Once the new one has moved in, the old one is stale.
            (scratch / f"old.{path.name}").rename(path)
    return path


def write_text(path: Path, text: str) -> None:
    """Write a text file in UTF-8, in place of any that is there."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def digest(parts: Iterable[bytes]) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of some bytes."""
    sha = hashlib.sha256()
    for part in parts:
        sha.update(part)
    return sha.hexdigest()[:16]


def read_record(path: Path, kind: type[Record], newest: int, migrations: Migrations) -> Record:
    """Read a JSON file that has a `format_version` into an instance of `kind`.

    `newest` is the version that this release writes. `migrations` is as for `migrated`.

    Raises:
        InputError: If the file is damaged, or from a later release.
    """
    try:
        return kind(**migrated(path, json.loads(path.read_bytes()), newest, migrations))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = " ".join(repr(error).splitlines()[:3])
        raise InputError(f"{path} is damaged: {cause}.") from error


def migrated(path: Path, fields: Fields, newest: int, migrations: Migrations) -> Fields:
    """Return a stored file's fields in the newest format, without their `format_version`.

    Args:
        path: The file, to name in a message.
        fields: Its content.
        newest: The version that this release writes.
        migrations: Maps a version to the function that converts its fields to the next version.
            A version may be left out if the next one only added fields that have defaults.

    Raises:
        InputError: If the file is from a later release.
    """
    if (version := int(fields.pop("format_version"))) > newest:
        raise InputError(f"{path} has format version {version}, which needs a newer fovjax.")
    if version < 1:
        raise ValueError(f"there is no format version {version}")
    for older in range(version, newest):
        fields = migrations.get(older, dict)(fields)
    return fields


def _scratch_folders(path: Path) -> list[Path]:
    return list(path.parent.glob(f".{glob.escape(path.name)}.partial*"))


def _move(new: Path, path: Path, aside: Path) -> None:
    """Rename `new` to `path`. A folder at `path` would block that, so it first moves to `aside`."""
    while True:  # Another writer's folder may arrive between the two renames.
        if path.is_dir():
            shutil.rmtree(aside, ignore_errors=True)
            with contextlib.suppress(FileNotFoundError):
                path.rename(aside)
        try:
            new.replace(path)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
