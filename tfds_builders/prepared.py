"""Names the prepared copies of a data set in the cache, and finds them without the raw files.

A copy is in `<cache>/<data set>/<config>/<version>`. Its TFDS metadata holds a `Preparation`.
"""

import datetime
import json
import os
from pathlib import Path
from typing import NamedTuple

import tensorflow_datasets as tfds

from fovjax._runtime import files
from fovjax.errors import InputError

StrPath = str | os.PathLike[str]


class Preparation(NamedTuple):
    """Identifies the data that a builder prepares.

    Attributes:
        digest: The digest of the raw data and of the builder's version. If the builder has a
            variant, that follows after an underscore.
        splits: The ids of the videos in each split.
    """

    digest: str
    splits: dict[str, list[str]]

    @property
    def variant(self) -> str:
        """The builder's variant, which is empty by default."""
        return self.digest.partition("_")[2]

    @property
    def videos(self) -> list[str]:
        """The ids of the videos in all splits."""
        return sorted(video for own in self.splits.values() for video in own)

    @property
    def config(self) -> str:
        """The name of the TFDS config, which is the folder that the data is prepared in."""
        return files.digest([json.dumps(self._asdict(), sort_keys=True).encode()])


def cache_root(data_dir: StrPath | None) -> Path:
    """Return the TFDS cache, which is `data_dir`, or else `$TFDS_DATA_DIR`, or else TFDS's own.

    Raises:
        InputError: If it is a URL.
    """
    return files.local_path(data_dir or os.getenv("TFDS_DATA_DIR") or tfds.core.constants.DATA_DIR)


def find(data_set: Path, version: str) -> dict[Path, Preparation]:
    """Return the finished copies of one version of a data set, by their folders.

    Raises:
        InputError: If the metadata of one is damaged.
    """
    found = {}
    for path in sorted(data_set.glob(f"*/{version}/metadata.json")):
        try:
            found[path.parent] = Preparation(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise damaged(path.parent) from error
    return found


def stored_format(folder: Path) -> str | None:
    """Return the file format of the copy in a folder, or None if there is no such folder.

    Raises:
        InputError: If the copy is damaged.
    """
    if not folder.exists():
        return None
    try:
        return json.loads((folder / "dataset_info.json").read_bytes())["fileFormat"]
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise damaged(folder) from error


def listing(copies: dict[Path, Preparation]) -> str:
    """Describe some copies on a line each, so that a user can tell them apart."""
    return "".join(
        f"\n  {folder.parent}: {len(copy.videos)} videos, prepared "
        f"{datetime.datetime.fromtimestamp(folder.stat().st_mtime):%Y-%m-%d %H:%M}"
        for folder, copy in copies.items()
    )


def damaged(folder: StrPath) -> InputError:
    """Return the error for a copy that cannot be read."""
    return InputError(f"The cache {folder} is damaged. Delete it to rebuild it from the raw files.")
