"""Names the prepared copies of a data set in the cache, and finds them without the raw files.

A prepared copy is the data set as TFDS stores it, in `<cache>/<data set>/<config>/<version>`. Its
file `metadata.json` holds a `Preparation`.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

import tensorflow_datasets as tfds

from fovjax._runtime import files
from fovjax.errors import InputError

StrPath = str | os.PathLike[str]


class Preparation(NamedTuple):
    """Identifies the content of a prepared copy.

    Attributes:
        digest: The digest of the raw data and of the builder's version. An underscore and the
            builder's `variant` are appended, if it has one.
        splits: The ids of the videos in each split.
        revision: The builder's `revision`. Copies from release 0.3.0 have none.
    """

    digest: str
    splits: dict[str, list[str]]
    revision: str = ""

    @property
    def videos(self) -> list[str]:
        """The ids of the videos in all splits."""
        return sorted(video for own in self.splits.values() for video in own)

    @property
    def config(self) -> str:
        """The name of the copy's TFDS config, which is a digest of the fields that are set."""
        fields = {name: value for name, value in self._asdict().items() if value}
        return files.digest([json.dumps(fields, sort_keys=True).encode()])


def cache_root(data_dir: StrPath | None) -> Path:
    """Return the TFDS cache, which is `data_dir`, or else `$TFDS_DATA_DIR`, or else TFDS's own.

    Raises:
        InputError: If it is a URL.
    """
    return files.local_path(data_dir or os.getenv("TFDS_DATA_DIR") or tfds.core.constants.DATA_DIR)


def find(data_set: Path, version: str, variant: str) -> dict[Path, Preparation]:
    """Return the finished copies of one version and variant in a data set's folder, by their paths.

    Of the copies that differ only in their revision, the one that was prepared last is returned.
    One that has no revision counts as the oldest, because copying a cache may change its times.

    Raises:
        InputError: If the metadata of one is damaged.
    """
    found = {}
    for path in sorted(data_set.glob(f"*/{version}/metadata.json"), key=os.path.getmtime):
        try:
            copy = Preparation(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise damaged(path.parent) from error
        data = copy._replace(revision="").config
        if copy.digest.partition("_")[2] == variant and (copy.revision or data not in found):
            found[data] = path.parent, copy
    return dict(found.values())


def damaged(folder: StrPath) -> InputError:
    """Return the error to raise if the prepared copy in a folder cannot be read."""
    return InputError(f"The cache {folder} is damaged. Delete it to rebuild it from the raw files.")
