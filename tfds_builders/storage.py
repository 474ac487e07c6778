"""Chooses the file format of a prepared copy, and writes and reads its files.

TFDS slices ArrayRecord files correctly, so they are the default. Their library exists only for
Linux, and Parquet takes their place where it is missing. TFDS 4.9.10 ignores the part of a slice
that falls within a Parquet file, and loses examples when it writes more than 100 to one. Each
Parquet file therefore holds one example. Nothing in TFDS is patched, so the files are also read
correctly by a program that never imports this package.
"""

import dataclasses
import importlib.util
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow
import tensorflow_datasets as tfds
from tensorflow_datasets.core import writer
from tensorflow_datasets.core.download import DownloadConfig
from tensorflow_datasets.core.utils import shard_utils
from tensorflow_datasets.core.utils.lazy_imports_utils import array_record_module, parquet

from fovjax.errors import InputError
from tfds_builders import prepared

ARRAY_RECORD, PARQUET = "array_record", "parquet"

Format: TypeAlias = str | tfds.core.FileFormat


def has_array_record() -> bool:
    """Return whether the library that reads and writes ArrayRecord files is installed."""
    return importlib.util.find_spec("array_record") is not None


def choose_format(wanted: Format | None, folder: Path) -> str:
    """Return the format in which to read or write some prepared data.

    Args:
        wanted: The format that the user asked for, if any.
        folder: Where the data is prepared, or will be.

    Raises:
        InputError: If the format cannot be read on this machine, or if the copy in `folder` is
            damaged or has another format.
    """
    stored = None
    if folder.exists():
        try:
            stored = json.loads((folder / "dataset_info.json").read_bytes())["fileFormat"]
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise prepared.damaged(folder) from error
    asked = wanted.value if isinstance(wanted, tfds.core.FileFormat) else wanted
    chosen = asked or stored or (ARRAY_RECORD if has_array_record() else PARQUET)
    if chosen not in (ARRAY_RECORD, PARQUET):
        raise InputError(
            f"The file format must be {ARRAY_RECORD!r} or {PARQUET!r}, which are the two that TFDS "
            f"reads without TensorFlow, and not {chosen!r}."
        )
    if chosen == ARRAY_RECORD and not has_array_record():
        remedy = (
            f"delete {folder} and prepare the data again from its raw files"
            if stored == ARRAY_RECORD
            else "give file_format='parquet', which `tfds.data_source` takes in `builder_kwargs`"
        )
        raise InputError(
            "The format 'array_record' needs the package array-record, which exists only for "
            f"Linux. Install it, or {remedy}."
        )
    if stored not in (None, chosen):
        raise InputError(
            f"{folder} is already prepared as {stored!r}, and not as {chosen!r}. Give "
            f"file_format={stored!r} or another data_dir, or delete that folder."
        )
    return chosen


def download_config(given: DownloadConfig | None, file_format: str) -> DownloadConfig:
    """Return a caller's settings for TFDS, with downloads off and one example to a Parquet file.

    Raises:
        InputError: If the settings would leave examples out.
    """
    config = given or DownloadConfig()
    if config.max_examples_per_split is not None:
        raise InputError(
            "max_examples_per_split would store a part of the data under the name of the whole. "
            "Prepare all of it, and read a slice such as 'train[:10]'."
        )
    kind = _FileForEachExample if file_format == PARQUET else DownloadConfig
    fields = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    return kind(**fields | {"try_download_gcs": False})


def read_split(
    builder: tfds.core.DatasetBuilder, split: str, keys: Iterable[str]
) -> list[dict[str, Any]]:
    """Return all examples of one of a builder's prepared splits, with only the features `keys`.

    Raises:
        InputError: If a file is missing or damaged.
    """
    info = builder.info
    features = tfds.features.FeaturesDict({key: info.features[key] for key in keys})
    try:
        if info.file_format.value == PARQUET:  # TFDS's reader is slow to open so many files.
            tables = map(_read_parquet, info.splits[split].filepaths)
            records = (record for table in tables for record in table.column(0).to_pylist())
        else:
            raw = tfds.decode.DeserializeMethod.RAW_BYTES
            source = builder.as_data_source(split, deserialize_method=raw)
            records = source.__getitems__(range(len(source)))  # Far faster than one at a time.
        examples = list(map(features.deserialize_example_np, records))
    except (OSError, RuntimeError, IndexError, pyarrow.ArrowException) as error:
        raise prepared.damaged(builder.data_dir) from error
    if len(examples) != info.splits[split].num_examples:
        raise prepared.damaged(builder.data_dir)
    return examples


def _read_parquet(path: Any) -> pyarrow.Table:
    content = pyarrow.BufferReader(path.read_bytes())
    return parquet.ParquetFile(content, pre_buffer=False).read(use_threads=False)


class ExampleWriter(writer.ExampleWriter):
    """Writes one file of examples with Snappy compression. ArrayRecord's default is far slower."""

    def write(self, path: Any, examples: Iterable[tuple[Any, bytes]]) -> None:
        """Write serialised examples, which come paired with their keys, to the file at `path`."""
        if self.file_format.value == PARQUET:
            table = pyarrow.table({"data": [record for _, record in examples]})
            plain = {"compression": "snappy", "use_dictionary": False, "write_statistics": False}
            parquet.write_table(table, os.fspath(path), store_schema=False, **plain)
            return
        file = array_record_module.ArrayRecordWriter(os.fspath(path), "group_size:1,snappy")
        for _, record in examples:
            file.write(record)
        file.close()


class _OneExampleEach(shard_utils.ShardConfig):
    def get_number_shards(self, total_size: int, num_examples: int, *_: Any, **__: Any) -> int:
        return num_examples


class _FileForEachExample(DownloadConfig):
    def get_shard_config(self) -> shard_utils.ShardConfig:
        return _OneExampleEach()
