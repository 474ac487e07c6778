"""Builds the models that a config lists, and checks all that needs no workdir."""

import re
from collections.abc import Callable
from typing import NamedTuple

from experiments._config import catalogue
from experiments._config.schema import Config
from fovjax import exports, models
from fovjax.data import saliency
from fovjax.data.series import InputSpec
from fovjax.errors import InputError, OptionError
from fovjax.models.base import Model, input_names, with_specs
from fovjax.models.checks import check_model
from fovjax.models.kernels import choice
from fovjax.models.tracing import renew
from fovjax.training import grid, own_code
from fovjax.training.functions import Functions
from fovjax.training.recipe import Recipe, Sweep


class WantedModel(NamedTuple):
    """A model that a config asks to have trained, or resumed.

    Attributes:
        model: The Flax module.
        recipe: How it is trained. A baseline has None.
        sweep: Its members. A baseline has None, unless the grid has one of its settings.
        start: The export to fine-tune, if any.
        functions: The user's optimisers, schedules and losses, which the recipe or the grid names.
    """

    model: Model
    recipe: Recipe | None
    sweep: Sweep | None
    start: exports.Export | None
    functions: Functions

    def one_by_one(self) -> list[grid.Program]:
        """Return a program for each member that is trained, with its own model and recipe.

        Raises:
            InputError: If a member's settings do not go together.
        """
        if not (self.recipe and self.sweep):
            return []
        members = self.sweep.members
        return [grid.program(self.model, self.recipe, [x], False, self.functions) for x in members]


def wanted_models(
    config: Config, specs_of: Callable[[list[str]], list[InputSpec]]
) -> dict[str, WantedModel]:
    """Return the models to train, by their names.

    `specs_of` gives the forms of some inputs. It is called for all but the usual saliency maps.

    Raises:
        InputError: If a model, the grid or `init_from` is invalid, or the kernels cannot run.
    """
    names, _ = config.model_names()
    grid.check_keys(config.sweep.grid, [config.class_of(name) for name in names])
    try:
        choice.check(config.train.kernels)
    except InputError as error:
        raise InputError(f"train.{error}") from None
    wanted = {}
    for name in names:
        model = models.build(config.class_of(name), config.arguments(name))
        if set(input_names(model)) - ({saliency.NAME} - set(config.data.inputs)):
            model = with_specs(model, specs_of(input_names(model)))
        if catalogue.is_outside(config.source_of(name)):
            renew(type(model))
            check_model(model)
        recipe = config.recipe(name) if model.learned else None
        wanted[name] = WantedModel(
            model, recipe, config.sweep_of(name), None, config.functions_of(name)
        )
        own_code.check(
            {x.members[0]._replace(seed=0): x for x in wanted[name].one_by_one()}.values()
        )
    if config.init_from is not None:
        name = catalogue.name_of(source := exports.describe(config.init_from).model)
        if name not in wanted or not wanted[name].model.learned:
            raise InputError(f"init_from holds {source}, which is not a learned model of `models`.")
        wanted[name] = _fine_tuned(name, wanted[name], config.init_from)
    return wanted


def pretrained_exports(config: Config) -> dict[str, exports.Export]:
    """Return the exports that are scored as they are, by their names in the report.

    Raises:
        InputError: If the protocol shows one more than its training did, or two share a name.
    """
    found = {}
    for source in config.pretrained:
        export, folder = exports.load(source), exports.locate(source).resolve()
        try:
            export.check_protocol(source, config.protocol.rule)
        except OptionError as error:
            raise InputError("{} --config.protocol.{}={}.".format(*error.args)) from None
        kind = "shipped" if folder.parent == exports.SHIPPED.resolve() else "pretrained"
        if (name := plain_name(f"{kind}_{folder.name}")) in found:
            raise InputError("Two exports in `pretrained` have the same name. Rename one's folder.")
        found[name] = export
    return found


def plain_name(text: str) -> str:
    """Replace the characters that a model's name may not have, as it is also a file's name."""
    return re.sub(r"[^\w.-]", "_", text)


def _fine_tuned(name: str, wanted: WantedModel, source: str) -> WantedModel:
    """Return a model with an export as its start, after checking that their settings agree."""
    assert wanted.sweep is not None
    start = exports.load(source, type(wanted.model))
    for key, value in models.settings_of(wanted.model).items():
        stored = start.description.settings.get(key, value)
        if stored != value and key not in wanted.sweep.grid:
            raise InputError(f"init_from has per_model.{name}.{key} = {stored!r}, not {value!r}.")
    grid.check_start(start, wanted.model, wanted.sweep.members)
    return wanted._replace(start=start)
