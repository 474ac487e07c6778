"""Applies a sweep's grid to a model and its recipe, and groups its members into programs.

Members share a compiled program if they differ only in their seed, learning rate and horizon, and
in float settings that JAX can trace. Any other setting needs a program for each value.
"""

import contextlib
import types
import typing
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import pydantic

from fovjax import exports, models
from fovjax._runtime.settings import checked
from fovjax.errors import InputError, unknown
from fovjax.models import modes, swept
from fovjax.models.base import Model, blank_window_for, check_specs, specs_of
from fovjax.models.tracing import param_shapes
from fovjax.training.functions import Functions
from fovjax.training.recipe import AXES, Member, Recipe, Sweep
from fovjax.training.run import SHARED_RECIPE_KEYS, Run


class Program(NamedTuple):
    """Members of a sweep that train together, as one compiled program.

    Attributes:
        run: The model and the recipe that they share.
        members: The members.
        checkpoint_dir: The folder of their checkpoints, if any are kept.
    """

    run: Run
    members: Sequence[Member]
    checkpoint_dir: Path | None = None


def keys_of(kind: type[Model]) -> list[str]:
    """Return the settings that can be swept for a model: its arguments, and its recipe's."""
    return [field.name for field in models.arguments(kind)] + [*Recipe.model_fields] * kind.learned


def check_keys(keys: Iterable[str], kinds: Sequence[type[Model]]) -> None:
    """Check that each key of a grid is a setting of at least one of the model classes `kinds`.

    Raises:
        InputError: If a key is a setting of none of them.
    """
    known = {key for kind in kinds for key in keys_of(kind)}
    for key in (key for key in keys if key not in known):
        if axis := AXES.get(key.removesuffix("s")):
            raise InputError(f"{key} is not swept by the grid, but by the sweep's own `{axis}`.")
        names = " or ".join(dict.fromkeys(kind.__name__ for kind in kinds))
        raise InputError(
            f"The grid cannot sweep {key} for {names}. {unknown('setting', key, known)}"
        )


def for_model(sweep: Sweep, kind: type[Model]) -> Sweep:
    """Return a sweep whose grid has only a model's settings, with values of their declared types.

    Raises:
        InputError: If a value is not valid for its setting, or is given twice.
    """
    own, typed = [field.name for field in models.arguments(kind)], {}
    for key in sorted(set(sweep.grid) & set(keys_of(kind))):
        if key in own and key in Recipe.model_fields and kind.learned:
            raise InputError(f"{key} is a setting of both {kind.__name__} and its recipe.")
        values = [_typed(kind if key in own else Recipe, key, value) for value in sweep.grid[key]]
        if len(set(values)) < len(values):
            raise InputError(f"The grid has a value of {key} twice.")
        with contextlib.suppress(TypeError):  # Functions, for one, have no order.
            values = sorted(values)
        typed[key] = tuple(values)
    return sweep.model_copy(update={"grid": typed})


def _typed(owner: type, key: str, value: Any) -> Any:
    """Convert a value, possibly command-line text, to the type of `owner`'s field `key`."""
    try:
        hint = typing.get_type_hints(owner, include_extras=True)[key]
        is_single = isinstance(value, str | int) and "tuple" in str(hint).lower()
        kind: Any = types.GenericAlias(dict, (str, hint))
        typed = checked(kind, {key: (value,) if is_single else value}, "grid's setting")
    except (NameError, pydantic.PydanticUserError):  # A notebook's model may have any annotation.
        return value
    return models.hashable(typed[key])


def model_of(model: Model, member: Member) -> Model:
    """Return the model with those of a member's settings that are model arguments applied."""
    own = {field.name for field in models.arguments(type(model))}
    changes = {key: value for key, value in member.settings.items() if key in own}
    return model.clone(**changes) if changes else model


def recipe_of(recipe: Recipe, member: Member) -> Recipe:
    """Return the recipe with those of a member's settings that are recipe fields applied.

    Raises:
        InputError: If the resulting recipe is not valid.
    """
    changes = {key: value for key, value in member.settings.items() if key in Recipe.model_fields}
    return checked(Recipe, recipe.model_dump() | changes) if changes else recipe


def check_start(start: exports.Export, model: Model, members: Sequence[Member]) -> None:
    """Check that every member can be fine-tuned from an export.

    Raises:
        InputError: If the export holds another model, or has parameters or inputs of other shapes.
    """
    if type(start.model) is not type(model) or not model.learned:
        raise InputError(f"init_from holds {start.description.model}, and not this learned model.")
    check_specs(start.model, "init_from", specs_of(model))
    for variant in dict.fromkeys(model_of(model, member) for member in members):
        if param_shapes(variant) != param_shapes(start.model):
            raise InputError(
                f"init_from has the settings {start.description.settings}, whose parameters do "
                f"not fit {models.settings_of(variant)}."
            )


def programs(model: Model, members: Sequence[Member]) -> list[list[Member]]:
    """Divide members into as few groups as can each train as one program."""
    differing = _differing(members)
    floats = [key for key, values in differing.items() if all(type(x) is float for x in values)]
    of_model = [key for key in floats if key not in Recipe.model_fields]
    groups = []
    for group in _grouped(members, set(differing) - {*of_model, *SHARED_RECIPE_KEYS}):
        shared, first = dict[str, Any](), model_of(model, group[0])
        for key, values in _differing(group).items():
            if key in of_model and _can_share(first, shared | {key: values}):
                shared[key] = values
        groups += _grouped(group, set(of_model) - set(shared))
    return groups


def _can_share(model: Model, values: swept.Values) -> bool:
    """Return whether one program can train a model with all of these values of its settings.

    It can if the model runs with arrays in their place, and its parameters keep their shapes.
    """

    def both_modes(own: Mapping[str, Any]) -> Any:
        varied, window = swept.with_arrays(model, values, own), blank_window_for(model)
        trained, params = modes.initialise(varied, jax.random.key(0), window)
        for result in (trained, modes.infer(varied, params, window)[0]):
            result.loss(window.past)  # Any frames of that shape will do for the truth.
        return params

    try:
        shapes = jax.eval_shape(both_modes, dict.fromkeys(values, jnp.float32(0)))
    except Exception:  # The model may raise anything. A real fault recurs when it trains alone.
        return False
    return shapes == param_shapes(model)


def program(
    model: Model, recipe: Recipe, members: Sequence[Member], bfloat16: bool, given: Functions
) -> Program:
    """Return the program that trains members which `programs` has put in one group.

    `given` has the user's functions, which the recipe and the members may name.

    Raises:
        InputError: If the group's settings do not go together.
    """
    first, varied = members[0], _differing(members)
    own = model_of(model, first), recipe_of(recipe, first), bfloat16
    return Program(Run(*own, varied, given, compares_losses="loss" in first.settings), members)


def _differing(members: Sequence[Member]) -> dict[str, tuple[Any, ...]]:
    """Return the settings in which some members differ, each with its values."""
    every = {key: dict.fromkeys(x.settings[key] for x in members) for key in members[0].settings}
    return {key: tuple(values) for key, values in every.items() if len(values) > 1}


def _grouped(members: Sequence[Member], keys: Collection[str]) -> list[list[Member]]:
    """Group members by their values of some settings."""
    groups: dict[tuple[Any, ...], list[Member]] = {}
    for member in members:
        groups.setdefault(tuple(member.settings[key] for key in keys), []).append(member)
    return list(groups.values())
