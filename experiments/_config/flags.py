"""Turns `--config=NAME` and `--config.KEY=VALUE` into a checked `Config`.

`ml_collections.config_flags` is not used, because it takes only paths, leaves the elements of
tuples unchecked, and answers a mistyped key with a traceback. Here values stay text until `Config`
gives them their types.
"""

import copy
import inspect
import os
import pkgutil
import re
import runpy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from experiments import configs
from experiments._config import catalogue
from experiments._config.schema import Config
from fovjax import exports
from fovjax._runtime.files import local_path
from fovjax._runtime.settings import flatten
from fovjax.errors import InputError, unknown
from fovjax.training.recipe import several

SHIPPED = tuple(module.name for module in pkgutil.iter_modules(configs.__path__))
_GRID = "sweep.grid."
_BY_INPUT = ("inputs", "input_rates", "input_kinds")  # The keys of `data` that take any name.


def load_config(
    source: str | os.PathLike[str] | ConfigDict, overrides: Sequence[str] | Mapping[str, Any] = ()
) -> Config:
    """Load a config, apply the command line's changes, and validate the result.

    Args:
        source: The name of a config in `experiments/configs`, or the path of a Python file. A
            suffix, as in `table2:small`, is passed to its `get_config` to choose a variant. From
            Python, it may also be what a `get_config` returns.
        overrides: Command-line words, as `--config.KEY=VALUE` or `--config.KEY VALUE`. From
            Python, they may also be values by their key.

    Raises:
        InputError: If the config cannot be found or run, a flag or key is unknown, a value is
            invalid, or `init_from` is not an export.
    """
    config = configs.defaults()
    given = dict(overrides if isinstance(overrides, Mapping) else _parse_overrides(overrides))
    is_file = isinstance(source, str | os.PathLike)
    config.update(_run_config_file(str(source)) if is_file else copy.deepcopy(source))
    listed = catalogue.listed(_elements(given["models"]) if "models" in given else config.models)
    defaults = Config.defaults(listed)
    for entry in catalogue.listed(config.models):
        if ":" in entry and entry not in listed and catalogue.name_of(entry) in config.per_model:
            del config.per_model[catalogue.name_of(entry)]
    for name, settings in defaults["per_model"].items():
        config.per_model[name] = settings | dict(config.per_model.get(name, {}))

    start = given.get("init_from", config.init_from)
    if start not in (None, "None"):  # Fine-tuning keeps the shape of the model that it starts from.
        description = exports.describe(str(start))
        config.per_model.get(catalogue.name_of(description.model), {}).update(description.settings)

    known = flatten(defaults)
    for key, text in given.items():
        if re.fullmatch(rf"{_GRID}\w+", key):  # It is checked once the models are built.
            config.sweep.grid[key.removeprefix(_GRID)] = _grid_values(text)
            continue
        if named := re.fullmatch(rf"data\.({'|'.join(_BY_INPUT)})\.([\w-]+)", key):
            config.data[named[1]][named[2]] = text
            continue
        if key not in known:
            open_keys = [f"{_GRID}KEY", *(f"data.{group}.NAME" for group in _BY_INPUT)]
            raise unknown("config key", key, [*known, *open_keys])
        value = _elements(text) if isinstance(known[key], tuple) else text
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        config.update_from_flattened_dict({key: None if value in ("None", ("None",)) else value})
    return Config.checked(config.to_dict())


def _parse_overrides(overrides: Sequence[str]) -> Iterator[tuple[str, str]]:
    words = iter(overrides)
    for word in words:
        flag, equals, text = word.partition("=")
        if not flag.startswith("--config."):
            keys = (f"--config.{key}" for key in flatten(Config.defaults()))
            raise unknown("argument", flag, ["--config", "--workdir", *keys])
        text = text if equals else next(words, "")
        if not text or text.startswith("--"):
            raise InputError(f"{flag} needs a value, as in {flag}=VALUE.")
        yield flag.removeprefix("--config."), text


def _elements(text: Any) -> tuple[Any, ...]:
    """Split `("a", "b")`, `[a,b]` or `a,b` alike, as shells differ in the quotes they pass on."""
    if not isinstance(text, str):
        return several(text)
    elements = (element.strip(" '\"") for element in text.strip(" ()[]").split(","))
    return tuple(element for element in elements if element)


def _grid_values(text: Any) -> tuple[Any, ...]:
    """Split the values of one setting. Those may be tuples themselves, as in `(8,8),(16,16)`."""
    if not isinstance(text, str):
        return several(text)
    inner = r"[(\[][^()\[\]]*[)\]]"
    if whole := re.fullmatch(rf"\s*[(\[]((?:{inner}|[^()\[\]])*)[)\]]\s*", text):
        text = whole[1]
    words = (word.strip(" '\"") for word in re.findall(rf"{inner}|[^,()\[\]]+", text))
    return tuple(_elements(x) if x[0] in "([" else None if x == "None" else x for x in words if x)


def _run_config_file(source: str) -> ConfigDict:
    local_path(source)  # A URL is refused before its colon can be taken for a variant's.
    name, *variant = [source] if source.endswith(".py") else source.rsplit(":", 1)
    path = Path(configs.__path__[0], f"{name}.py") if name in SHIPPED else local_path(name)
    if not path.is_file():
        if path.suffix:
            raise InputError(f"The config file {path} does not exist.")
        raise unknown("config", name, SHIPPED)
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        if variant and not inspect.signature(get_config).parameters:
            raise InputError(f"The config {name} has no variants, so drop ':{variant[0]}'.")
        return ConfigDict(get_config(*variant), type_safe=False)
    except InputError:
        raise
    except Exception as error:  # The user's own code may raise anything.
        raise InputError(f"get_config() of {path} failed: {error!r}.") from error
