"""Finds the models that a config names, and builds the type of each one's settings.

An entry is one string of the config's `models`. It names one of fovjax's models, all models of one
of the paper's tables (`table1` or `table2`), or a class from another package as
`package.module:Name`. Only what the user lists in this way is ever imported.
"""

import ast
import dataclasses
import inspect
import pkgutil
import runpy
import sys
import typing
from collections.abc import Iterable
from typing import Any

import pydantic

from fovjax import models
from fovjax._runtime import files
from fovjax._runtime.settings import Settings
from fovjax.errors import InputError, unknown
from fovjax.models.base import Model
from fovjax.models.checks import check_class
from fovjax.training.recipe import Recipe

_TABLES = {"table1": models.TABLE_1, "table2": models.TABLE_2}


def listed(entries: Any) -> tuple[str, ...]:
    """Check that the value given for a config's `models` holds strings, and return it as a tuple.

    Raises:
        InputError: If it is not a list or a tuple of strings.
    """
    if not isinstance(entries, list | tuple) or not all(isinstance(x, str) for x in entries):
        raise InputError(f"Config key models = {entries!r}: must be a tuple of names.")
    return tuple(entries)


def is_outside(entry: str) -> bool:
    """Return whether an entry names a class from another package."""
    return ":" in entry


def name_of(entry: str) -> str:
    """Return the name that an entry's model has in results, folders and `per_model`."""
    return entry.rpartition(":")[2]


def expanded(entries: Iterable[str]) -> dict[str, str]:
    """Map each model's name to its entry, with `table1` and `table2` replaced by their models.

    Raises:
        InputError: If a class from another package has the same name as another model.
    """
    found: dict[str, str] = {}
    for entry in (each for given in entries for each in _TABLES.get(given, [given])):
        name = name_of(entry)
        if found.setdefault(name, entry) != entry or (name != entry and name in models.MODELS):
            raise InputError(f"{entry} has the name of another model. Rename the class.")
    return found


def class_of(entry: str) -> type[Model]:
    """Return the class of one of fovjax's models, or import one from another package.

    Raises:
        InputError: If the name is unknown, the import fails, or it does not give a subclass of
            `Model` that has that name.
    """
    if not is_outside(entry):
        if entry not in models.MODELS:
            raise unknown("model", entry, [*models.MODELS, *_TABLES])
        return models.MODELS[entry]
    try:
        found = pkgutil.resolve_name(entry)
    except Exception as error:  # The user's own code may raise anything.
        raise InputError(f"The model {entry} cannot be imported: {error!r}.") from error
    if isinstance(found, type):
        check_class(found)
    if not isinstance(found, type) or name_of(entry) != found.__name__:
        raise InputError(f"{entry} must be a subclass of fovjax.Model, under its own name.")
    return found


def code_of(entry: str) -> str | None:
    """Return a digest of the source of a model's module, without its comments and formatting.

    It is None if the model is defined in a notebook, and so has no source file.
    """
    if class_of(entry).__module__ == "__main__":
        return None
    source = ast.unparse(ast.parse(inspect.getsource(sys.modules[class_of(entry).__module__])))
    return files.digest([source.encode()])


def as_on_disk(entry: str) -> type[Model]:
    """Return a model's class as its file defines it now, which may not be as it was imported."""
    module = class_of(entry).__module__
    defined = runpy.run_path(inspect.getfile(sys.modules[module]), run_name=module)
    return defined.get(name_of(entry), class_of(entry))


def per_model(entries: Iterable[str]) -> type[Settings]:
    """Return the type of `config.per_model`, which holds each model's settings under its name.

    It covers all of fovjax's models, and those that `entries` name.

    Raises:
        InputError: If an entry cannot be resolved, or if a model's argument has no default, has a
            reserved name, or cannot be stored as JSON.
    """
    every = expanded([*models.MODELS, *entries])
    kinds = {name: _settings(name, class_of(entry)) for name, entry in every.items()}
    fields: dict[str, Any] = {name: (kind, kind()) for name, kind in kinds.items()}
    return pydantic.create_model("PerModel", __base__=Settings, **fields)


def _settings(name: str, kind: type[Model]) -> type[Settings]:
    """Return a type with a model's own arguments, its label and, if it is learned, its recipe."""
    hints, recipe = typing.get_type_hints(kind, include_extras=True), Recipe.model_fields
    fields: dict[str, Any] = {"label": (str, kind.label or name)}
    for field in models.arguments(kind):
        if field.default is dataclasses.MISSING or field.name in (*recipe, "label"):
            raise InputError(
                f"The argument {field.name} of {name} needs a default, and a name that is not "
                f"label or one of a recipe's: {', '.join(recipe)}."
            )
        fields[field.name] = (hints[field.name], field.default)
    if kind.learned:
        own = Recipe(**kind.recipe)
        fields |= {k: (recipe[k].rebuild_annotation(), getattr(own, k)) for k in kind.recipe}
    base = Recipe if kind.learned else Settings
    try:
        settings = pydantic.create_model(name, __base__=base, **fields)
        settings().model_dump_json()
    except (pydantic.PydanticUserError, ValueError) as error:
        raise InputError(
            f"The arguments of {name} must be numbers, text or tuples of them."
        ) from error
    return settings
