"""Finds the `.npy` files of a config's named inputs, and reads each only when it is packed."""

from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from experiments._config.schema import Data
from fovjax.data import saliency
from fovjax.data.inputs import GivenInput
from fovjax.data.series import Series
from fovjax.data.splits import SplitViewings, default_keys
from fovjax.errors import InputError


class _ArrayFile:
    """An array on disk that keeps no file open, as there may be one for each of many viewings."""

    def __init__(self, path: Path) -> None:
        self._path = path
        mapped = self._mapped()
        self.shape, self.dtype = mapped.shape, mapped.dtype

    def __getitem__(self, steps: Any) -> np.ndarray:
        return self._mapped()[steps]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self._mapped(), dtype)

    def _mapped(self) -> np.ndarray:
        try:
            return np.lib.format.open_memmap(self._path, mode="r")
        except (ValueError, EOFError, SyntaxError, OverflowError, TokenError) as error:
            raise InputError(
                f"{self._path} is damaged, or is not an array of numbers from numpy.save."
            ) from error


def read(name: str, data: Data, data_set: str, split: SplitViewings) -> GivenInput:
    """Find and check a split's files of the input `name`, without reading their values.

    A video's file is `<video>.npy`, and a viewing's is `<video>/<viewer>.npy`. They lie in the
    folder `data.inputs[name]`, or in its subfolder with the name of the data set.

    Raises:
        InputError: If the input has no rate, or a file is missing, damaged or does not fit.
    """
    folder = saliency.folder_of(data.inputs[name], data_set)
    if not folder.is_dir():
        raise InputError(f"The config key data.inputs.{name} names {folder}, which is no folder.")
    if (rate := data.input_rates.get(name)) is None:
        raise InputError(
            f"Say how many steps the input {name!r} has in a second, as in "
            f"--config.data.input_rates.{name}=5. Give 0 for an array that is shown whole."
        )
    paths = {x.relative_to(folder).as_posix()[:-4]: x for x in folder.rglob("*.npy")}
    stems: dict[Any, str] = {video: video for video in split.origins}
    if not stems.keys() & paths.keys():
        stems = {(x[0], key): f"{x[0]}/{key}" for x, key in default_keys(split.viewings).items()}

    def value(path: Path) -> Any:
        array = _ArrayFile(path)
        try:
            return Series(array, rate, kind=data.input_kinds.get(name, "values")) if rate else array
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    values = {key: value(paths[stem]) for key, stem in stems.items() if stem in paths}
    advice = f"Its file in {folder} must be <video>.npy, or <video>/<viewer>.npy for a viewing."
    if split.is_outlasted_by(found := split.input(name, values, advice)):
        raise InputError(
            f"At {rate:g} steps a second, every file in {folder} lasts far longer than its traces. "
            f"Correct --config.data.input_rates.{name}, or cut the files to what was watched."
        )
    return found
