"""Finds the tables in a user's input: paths, patterns, archives, open files or DataFrames."""

import bz2
import contextlib
import functools
import gzip
import io
import itertools
import lzma
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, TypeAlias

import pandas as pd

from fovjax._runtime.files import local_path
from fovjax.errors import InputError
from fovjax.tables.patterns import Pattern

Origin: TypeAlias = str | os.PathLike[str] | IO[Any] | io.IOBase | pd.DataFrame
Opener = Callable[[], contextlib.AbstractContextManager[Any]]  # Opens a file to read its bytes.

TEXT = (".csv", ".tsv", ".txt")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_LINES = (".jsonl", ".ndjson")
PARQUET = (".parquet", ".pq")
COMPRESSIONS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_TABLES = (*TEXT, *PARQUET, *JSON_LINES, *WORKBOOKS)


class Source(NamedTuple):
    """One table to read, with the ids that its path or file name implies.

    Attributes:
        name: What messages call it. Its ending says what format it has.
        content: The table, or the function that opens its file.
        size: The bytes that its file has, or 0 if there is no file.
        ids: The ids that a pattern took from the path. A column of the same name overrides one.
        sole_video: The video's id if neither a column nor `ids` gives one. It is empty for one of
            several tables, as those may be of one video or of several.
        sole_viewer: The viewer's id if neither a column nor `ids` gives one.
        optional: Whether to skip it if it has no traces. It may be a list of participants.
        is_utf8: Whether it is known to be uncompressed UTF-8, whatever its name or the options say.
    """

    name: str
    content: Opener | pd.DataFrame
    size: int = 0
    ids: dict[str, str] = {}  # noqa: RUF012
    sole_video: str = ""
    sole_viewer: str = ""
    optional: bool = False
    is_utf8: bool = False

    @property
    def compression(self) -> str:
        """The last ending of the name if it is a key of `COMPRESSIONS`, and otherwise empty."""
        return next((x for x in COMPRESSIONS if self.name.lower().endswith(x)), "")

    @property
    def ending(self) -> str:
        """The ending that tells the format, such as ".csv" for `logs.CSV.gz`."""
        return PurePosixPath(self.name.lower().removesuffix(self.compression)).suffix

    def stem_of(self, path: str) -> str:
        """Return a path to this file without its endings, such as "a/b" for "a/b.csv.gz"."""
        return path[: len(path) - len(self.ending + self.compression)]


def find_sources(origin: Origin | Iterable[Origin], files: contextlib.ExitStack) -> list[Source]:
    """Return the tables that a user means. Those of a folder or a pattern are sorted by path.

    A single table that names no video counts as one video, and so do all the files of a pattern. A
    table that names no viewer counts as one person's.

    Args:
        origin: What `fovjax.read_traces` was given.
        files: Takes care of closing the archives that the sources are read from.

    Raises:
        InputError: If a path is a URL, no table is found, or a pattern is wrong or ambiguous.
    """
    if isinstance(origin, pd.DataFrame):
        return [Source("The DataFrame", origin, sole_video="video", sole_viewer="viewer")]
    if isinstance(origin, str | os.PathLike):
        try:
            return _at_path(local_path(origin), files)
        except OSError as error:
            raise InputError(f"{str(origin)[:200]!r} cannot be read: {error.strerror}.") from None
    if hasattr(origin, "read"):
        return _in_file(_copied(origin, files), files)
    if isinstance(origin, bytes | dict) or not isinstance(origin, Iterable):
        raise InputError(
            "Traces are read from a path, an open file, a pandas DataFrame or a list of those, and "
            f"not from a {type(origin).__name__}. For other data, make a DataFrame."
        )
    groups = [find_sources(one, files) for one in origin]
    if not groups:
        raise InputError("The list of tables is empty.")
    if len(groups) == 1:
        return groups[0]
    sources = [source._replace(sole_video="") for group in groups for source in group]
    return _with_own_viewers(sources)


def _with_own_viewers(sources: list[Source]) -> list[Source]:
    """Set each `sole_viewer` to the path below the common folder, or to a number if two clash."""
    paths = [Path(source.stem_of(source.name)).parts for source in sources]
    folders = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, folders)))
    names = ["/".join(parts[shared:]) for parts in paths]
    if len(set(names)) < len(names):
        names = [str(number) for number in range(1, len(names) + 1)]
    return [source._replace(sole_viewer=name) for source, name in zip(sources, names, strict=True)]


def _at_path(path: Path, files: contextlib.ExitStack) -> list[Source]:
    """Return the tables in a file or a folder, or those that match a pattern."""
    if path.is_file():
        return _in_file(_on_disk(path), files)
    if path.is_dir():
        return _tables_among(str(path), _below(path, "**/*"), files)
    fixed = next((k for k, part in enumerate(path.parts) if re.search(r"[{*]", part)), None)
    if fixed is None:
        raise InputError(f"{path} does not exist.")
    root, pattern = Path(*path.parts[:fixed]), Pattern("/".join(path.parts[fixed:]))
    archive = next((x for x in (root, *root.parents) if x.is_file()), None)
    if archive is None:
        found = _below(root, "/".join("*" * len(path.parts[fixed:])))
    else:
        members = {Path(x.name): x for x in _members(_on_disk(archive), files).values()}
        inside = (x for x in members if x.is_relative_to(root))
        found = {x.relative_to(root).as_posix(): members[x] for x in inside}
    video = root.stem if root == archive else root.resolve().name
    sources = [
        found[name]._replace(ids=ids, sole_video=video, sole_viewer=found[name].stem_of(name))
        for name, ids in pattern.ids_in(found).items()
    ]
    if not sources:
        raise InputError(f"No file matches {path}.")
    return sources


def _in_file(source: Source, files: contextlib.ExitStack) -> list[Source]:
    """Return the table in a file, or the tables in an archive."""
    if source.ending == ".zip":
        return _tables_among(source.name, _members(source, files), files)
    stem = source.stem_of(Path(source.name).name)
    return [source._replace(sole_video=stem, sole_viewer=stem)]


def _tables_among(
    place: str, found: dict[str, Source], files: contextlib.ExitStack
) -> list[Source]:
    """Return the tables among `found`, which has a folder's or an archive's files by path."""
    tables = {name: x for name, x in found.items() if x.ending in _TABLES and _is_log(name, found)}
    if not tables:  # An archive beside the tables is most likely the one that they came in.
        archives = [x for x in found.values() if x.ending == ".zip" and Path(x.name).is_file()]
        if archives:
            return find_sources([x.name for x in archives], files)
        raise InputError(f"{place} has no files that end in {', '.join(_TABLES)}.")
    if len(tables) == 1:
        return _in_file(tables.popitem()[1], files)
    return [
        source._replace(sole_viewer=source.stem_of(name), optional=source.ending not in TEXT)
        for name, source in tables.items()
    ]


def _on_disk(path: Path) -> Source:
    return Source(str(path), functools.partial(path.open, "rb"), path.stat().st_size)


def _below(root: Path, pattern: str) -> dict[str, Source]:
    """Return the files that match a glob pattern, by their path below a folder."""
    paths = {x.relative_to(root).as_posix(): x for x in sorted(root.glob(pattern)) if x.is_file()}
    return {name: _on_disk(path) for name, path in paths.items() if _is_visible(name)}


def _members(source: Source, files: contextlib.ExitStack) -> dict[str, Source]:
    """Return the files in a zip archive, by their path within it. Nothing is unpacked to disk."""
    try:
        archive = files.enter_context(zipfile.ZipFile(files.enter_context(source.content())))
    except (zipfile.BadZipFile, OSError) as error:
        raise InputError(f"{source.name}: It is not a whole zip archive: {error}.") from None
    return {
        x.filename: Source(
            f"{source.name}/{x.filename}", functools.partial(archive.open, x), x.file_size
        )
        for x in sorted(archive.infolist(), key=lambda x: x.filename)
        if not x.is_dir() and _is_visible(x.filename)
    }


def _copied(file: Any, files: contextlib.ExitStack) -> Source:
    """Copy the rest of an open file to a temporary one, which can be read more than once."""
    copy = Path(files.enter_context(tempfile.TemporaryDirectory()), "copy")
    name = getattr(file, "name", None)
    name = name if isinstance(name, str) and name else "table"
    try:
        is_text = isinstance(file.read(0), str)
        with copy.open("w", encoding="utf-8", newline="") if is_text else copy.open("wb") as out:
            shutil.copyfileobj(file, out)
    except (ValueError, OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{name}: It cannot be read: {error}.") from None
    source = _on_disk(copy)._replace(name=name, is_utf8=is_text)
    if isinstance(file, gzip.GzipFile | bz2.BZ2File | lzma.LZMAFile):  # It has been unpacked.
        return source._replace(name=name[: len(name) - len(source.compression)])
    return source


def _is_visible(path: str) -> bool:
    """Return False for hidden files, Office's lock files and the `__MACOSX` folder of a zip."""
    return not any(part.startswith((".", "~$", "__MACOSX")) for part in path.split("/"))


def _is_log(path: str, beside: Iterable[str]) -> bool:
    """Return False for a README, a licence, and a `results*.csv` beside fovjax's report."""
    file = PurePosixPath(path)
    scores = file.match("results*.csv") and str(file.with_name("report.html")) in beside
    return not scores and file.stem.lower() not in ("readme", "license", "licence")
