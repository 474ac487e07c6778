"""Finds the files behind a path that a user gives: one file, a folder, or a pattern with ids."""

import re
from pathlib import Path
from typing import NamedTuple

from fovjax._runtime.files import local_path
from fovjax.errors import InputError, unknown
from fovjax.traces.options import IDS

_ENDINGS = (".csv", ".tsv", ".txt")
_FIELD = re.compile(r"\{(\w*)\}")


class Source(NamedTuple):
    """One file of a trace table, and what its path says about its rows.

    Attributes:
        path: The file.
        ids: The ids that a pattern took from the path. A column of the same name overrides one.
        sole_video: The video's id if neither a column nor `ids` gives one. It is None in a folder
            of several files, where each needs a column for it.
    """

    path: Path
    ids: dict[str, str]
    sole_video: str | None = None


def find_sources(path: Path) -> list[Source]:
    """Return the files that a path stands for, sorted by path.

    A single file that names no video counts as one video, and so do all the files of a pattern.

    Raises:
        InputError: If the path is a URL, no file is found, or a pattern names an unknown id.
    """
    path = local_path(path)
    if path.is_file():
        return [Source(path, {}, path.stem)]
    if path.is_dir():
        files = [file for file in _visible_files(path, "**/*") if file.suffix.lower() in _ENDINGS]
        files = [file for file in files if not _is_no_log(file)]
        if not files:
            raise InputError(f"{path} has no files that end in {', '.join(_ENDINGS)}.")
        return [Source(file, {}, None if files[1:] else file.stem) for file in files]
    fixed = next((k for k, part in enumerate(path.parts) if re.search(r"[{*]", part)), None)
    if fixed is None:
        raise InputError(f"{path} does not exist.")
    root, pattern = Path(*path.parts[:fixed]), "/".join(path.parts[fixed:])
    expression = _pattern_regex(pattern)
    sources = [
        Source(file, match.groupdict(), root.resolve().name)
        for file in _visible_files(root, "/".join("*" * len(path.parts[fixed:])))
        if (match := expression.fullmatch(file.relative_to(root).as_posix()))
    ]
    if not sources:
        raise InputError(f"No file matches {path}.")
    return sources


def _visible_files(root: Path, pattern: str) -> list[Path]:
    """List matching files, except the hidden and lock files of archivers and spreadsheets."""
    files = {file: file.relative_to(root).parts for file in root.glob(pattern) if file.is_file()}
    hidden = (".", "~$", "__MACOSX")
    return sorted(x for x, parts in files.items() if not any(p.startswith(hidden) for p in parts))


def _is_no_log(file: Path) -> bool:
    """Return whether a file is a data set's notes, or scores that fovjax put beside it."""
    scores = file.name == "results.csv" and file.with_name("report.html").exists()
    return scores or file.stem.lower() in ("readme", "license", "licence")


def _pattern_regex(pattern: str) -> re.Pattern[str]:
    pieces, seen = _FIELD.split(pattern), set()
    parts = [re.escape(piece).replace(r"\*", "[^/]*") for piece in pieces]
    for index in range(1, len(pieces), 2):
        name = pieces[index]
        if name not in IDS:
            raise unknown("id in a path", name, IDS)
        parts[index] = f"(?P={name})" if name in seen else f"(?P<{name}>[^/]+?)"
        seen.add(name)
    return re.compile("".join(parts), re.IGNORECASE)
