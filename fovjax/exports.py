"""A trained model on disk: `export.json` describes it, and `arrays/` is its Orbax checkpoint."""

import dataclasses
import importlib.metadata
import json
import re
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from jaxtyping import Float

from fovjax import models
from fovjax._runtime import arrays, files
from fovjax.data.model_input import Window
from fovjax.data.protocol import PAPER, WindowRule
from fovjax.data.provenance import DataRecord
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.series import InputSpec
from fovjax.errors import InputError, OptionError
from fovjax.forecasts.base import Forecast
from fovjax.forecasts.response import Response
from fovjax.forecasts.spread import FLAT, UNINFORMED, PartWeights, Spread
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.models.base import Model, Params, forecast, with_specs
from fovjax.models.identity import code_digest, same_code
from fovjax.models.tracing import param_shapes

FORMAT_VERSION = 6
VERSION = importlib.metadata.version("fovjax")
SHIPPED = Path(__file__).with_name("pretrained")
PRETRAINED = "pretrained"  # Stands for the shipped `crowd`.


class Description(pydantic.BaseModel, frozen=True):
    """The content of `export.json`. A field can also be read by its key: `description["horizon"]`.

    Attributes:
        fovjax_version: The release that wrote it.
        model: The model's name in `models.MODELS`, or `package.module:Name` for one from elsewhere.
        label: Its name in figures.
        settings: The arguments of its Flax module.
        inputs: The shape and the rate of each input that it reads, except for saliency maps in
            their usual form.
        seed: The seed of the member that validated best. A baseline has none.
        learning_rate: That member's learning rate.
        horizon: How many seconds ahead it was trained to forecast.
        history: How many seconds of the viewer's past it reads.
        audience_lead: For how many seconds past now it reads the other viewers, or None for all 10.
        config: The `recipe`, `sweep`, `data` and `init_from` that it was trained with.
        data: The data sets that it has seen, including before fine-tuning, by name. Each record has
            the set's digest, citation and terms, and what is needed to recognise its videos.
        validation_loss: The loss of its parameters on the validation videos.
        protocol: The protocol under which it was last scored.
        contaminated: The test sets of that scoring which had videos that it has seen.
        scores: Its overall scores in that scoring, as rows of `results.csv`.
        computes: For a model from another package, a digest of the program that makes its
            forecasts. `load` warns if the class that it is given has a different digest.
        has_response: Whether its arrays include a `response`. `save` fills it in.
        digest: The digest of its arrays. `save` fills it in, and `load` checks it.
    """

    fovjax_version: str = VERSION
    model: str
    label: str = ""
    settings: dict[str, Any]
    inputs: tuple[InputSpec, ...] = ()
    seed: int | None = None
    learning_rate: float | None = None
    horizon: int = pydantic.Field(default=FUTURE, ge=1, le=FUTURE)
    history: int | float = pydantic.Field(default=PAST, ge=1, le=PAST)
    audience_lead: int | float | None = pydantic.Field(default=None, ge=0, lt=FUTURE)
    config: dict[str, Any] = {}
    data: dict[str, DataRecord] = {}
    validation_loss: float | None = None
    protocol: str = PAPER
    contaminated: list[str] = []
    scores: list[dict[str, Any]] = []
    computes: str | None = None
    has_response: bool = False
    digest: str | None = None

    @classmethod
    def of(cls, module: Model, **fields: Any) -> "Description":
        """Return the description with what a module says of itself, and any other fields."""
        own = {"model": models.name_of(module), "label": module.label, "inputs": module.input_specs}
        return cls.model_validate(own | {"settings": models.settings_of(module)} | fields)

    @property
    def max_others(self) -> int:
        """The most other viewers that a window had in training."""
        return self.config.get("data", {}).get("max_others", MAX_OTHERS)

    def __getitem__(self, key: str) -> Any:
        return self.model_dump(include={key})[key]

    def __contains__(self, key: str) -> bool:
        return key in type(self).model_fields


@dataclasses.dataclass(frozen=True)
class Export:
    """A model with its parameters.

    Attributes:
        description: What the model is, and how it was trained.
        model: The Flax module.
        params: The parameters that validated best, with any statistics under `_statistics`.
        spread: For each lead time, quantiles of the angle to the truth on validation videos.
        response: The fitted weights that widen or narrow the spread by how much the viewer and the
            audience move, or None.
    """

    description: Description
    model: Model
    params: Params
    spread: Float[np.ndarray, "..."]
    response: Response | None = None

    @property
    def part_weights(self) -> PartWeights:
        """The error distributions that turn this model's point forecasts into probabilities."""
        return Spread(self.spread, self.response).part_weights()

    @property
    def needs_others_from(self) -> int | None:
        """The first of a window's 20 seconds in which the model looks for some other viewer.

        It cannot forecast if nobody is known from then on. None means that it needs nobody.
        """
        if not self.model.reads_audience or "audience" in self.model.can_lack:
            return None
        is_live = self.description.audience_lead is not None or "lead" in self.model.can_lack
        return 0 if is_live else PAST

    def check_protocol(self, name: str, rule: WindowRule) -> None:
        """Raise an `OptionError` if a rule shows the model called `name` more than training did."""
        history, lead = self.description.history, self.description.audience_lead
        if history < rule.history:
            raise OptionError(
                f"{name} was trained on {history} s of history: give", "history", history
            )
        shown = FUTURE if rule.audience_lead is None else rule.audience_lead
        if self.model.reads_audience and lead is not None and lead < shown:
            cause = f"{name} was trained on an audience that is {lead} s ahead: give"
            raise OptionError(cause, "audience_lead", lead)

    def with_compass(self, compass: bool | None) -> "Export":
        """Return the export with its model told, or not told, where the picture's centre is.

        None leaves the model as it is.

        Raises:
            InputError: If the model was not trained that way.
        """
        settings, name = self.description.settings, self.description.model
        if compass in (None, settings.get("compass")):
            return self
        if not settings.get("compass_dropout"):
            raise InputError(
                f"{name} cannot forecast with compass={compass}. Only a `crowd` that was trained "
                "with `compass_dropout`, as the shipped one was, can forecast both ways."
            )
        described = self.description.model_copy(
            update={"settings": settings | {"compass": compass}}
        )
        model = self.model.clone(compass=compass)
        return dataclasses.replace(self, description=described, model=model)

    def is_same(self, other: "Export") -> bool:
        """Return whether saving both exports would write the same content."""
        return _as_json(self) == _as_json(other)

    def __call__(self, window: Window) -> Forecast:
        """Return the forecast for one window. Seconds past `description.horizon` are untrained."""
        return forecast(self.model, self.params, window)


def save(export: Export, directory: Path) -> None:
    """Write an export to a folder, in place of any export that is there.

    Raises:
        InputError: If the path is a file, or a folder with other files, which would be lost.
    """
    directory = files.recovered(directory)
    markers = "export.json", "arrays/_CHECKPOINT_METADATA"
    files.check_overwrite(directory, ("export.json", "arrays"), markers, whole=True)
    with files.replacing(directory) as folder:
        files.write_text(folder / "export.json", _as_json(export))
        arrays.save(folder / "arrays", _arrays(export))


def locate(source: str | Path) -> Path:
    """Return the folder of a shipped model, given its name, or of an export, given its path.

    Raises:
        InputError: If the name is that of a model for which no weights are shipped.
    """
    if isinstance(source, str) and source in (PRETRAINED, *models.MODELS):
        shipped = SHIPPED / ("crowd" if source == PRETRAINED else source)
        if shipped.exists():
            return shipped
        if not Path(source).exists():
            raise InputError(f"No weights are shipped for {source}. Train it, and give its export.")
    return files.recovered(files.local_path(source))


def describe(source: str | Path) -> Description:
    """Read the `export.json` of an export, or of a shipped model given by name, without arrays.

    Raises:
        InputError: If it is missing, damaged, or from a later release.
    """
    path = locate(source) / "export.json"
    if not path.is_file():
        names = ", ".join(sorted(folder.name for folder in SHIPPED.glob("*/")))
        raise InputError(f"{source} is not an export: it has no export.json. Shipped are {names}.")
    migrations = {1: _from_version_1, **CROWD_MIGRATIONS}
    description = files.read_record(path, Description, FORMAT_VERSION, migrations)
    if missing := {"horizon", "history", "data", "digest"} - description.model_fields_set:
        raise InputError(f"{path} is damaged: it has no {min(missing)!r}.")
    return description


def load(source: str | Path, model: Model | type[Model] | None = None) -> Export:
    """Read an export. No code is ever run from it.

    It warns if a model from another package computes something else than when it was exported.

    Args:
        source: The name of a shipped model, or the path of an export.
        model: The class of a model from another package, or an instance if it has settings that
            are not plain data. fovjax's own models are found by name.

    Raises:
        InputError: If the export is missing or damaged, or holds another model than `model`.
    """
    folder, description = locate(source), describe(source)
    name, class_name = description.model, description.model.partition(":")[2]
    if model is None and class_name:
        raise InputError(
            f"{source} holds a model from another package, which loading never imports. "
            f"Import {name} yourself, and pass it: fovjax.load(path, model={class_name})."
        )
    try:
        built = with_specs(_with_settings(model or name, description.settings), description.inputs)
        like = {"params": param_shapes(built), "spread": np.float32(UNINFORMED)}
        like |= {"response": FLAT._asdict()} if description.has_response else {}
    except TypeError as error:
        cause = "is damaged" if model is None else f"holds {name}, and not this model"
        raise InputError(f"{folder / 'export.json'} {cause}: {error!r}.") from error
    if type(built).__name__ != (class_name or models.model_class(name).__name__):
        raise InputError(f"{source} holds {name}, and not {type(built).__name__}.")
    for key, value in models.settings_of(built).items():
        if value != (stored := description.settings.get(key, value)):
            raise InputError(
                f"{source} was trained with {key} = {stored}, which an export cannot store. "
                f"Pass a model that has it: fovjax.load(path, model={class_name}({key}=...))."
            )
    found = arrays.restore(folder / "arrays", like, description.digest)
    then = description.computes
    if then and same_code(then, code_digest(built, training=False)) is False:
        warnings.warn(
            f"{source} was trained with other code than {class_name}, or something that it uses, "
            "has now. Its forecasts will not be those that it was scored on. Restore that code, or "
            "train the model again.",
            stacklevel=3,
        )
    response = Response(**found["response"]) if description.has_response else None
    return Export(description, built, found["params"], found["spread"], response)


def _with_settings(model: Model | type[Model] | str, settings: dict[str, Any]) -> Model:
    """Return a model with an export's settings.

    A setting that is not plain data, such as a function, is stored only as a description like
    "<gelu>". It keeps the value that `model` has.
    """
    plain = {key: x for key, x in settings.items() if not re.search(r'"<.*>"', json.dumps(x))}
    if not isinstance(model, Model):
        return models.build(model, plain)
    own = models.settings_of(model)
    return model.clone(**{k: models.hashable(x) for k, x in plain.items() if x != own.get(k)})


def _without(setting: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Migrate an export or a fingerprint, by turning off a setting that `crowd` gained later."""
    if fields.get("model") != "crowd" or not isinstance(fields.get("settings"), dict):
        return fields
    return fields | {"settings": fields["settings"] | {setting: False}}


CROWD_MIGRATIONS: files.Migrations = {3: partial(_without, "paths"), 5: partial(_without, "live")}


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Migrate an export of version 1, whose model reads the full history and has no digest."""
    return fields | {"history": PAST, "digest": None}


def _arrays(export: Export) -> dict[str, Any]:
    response = {"response": export.response._asdict()} if export.response else {}
    return {"params": export.params, "spread": export.spread, **response}


def _as_json(export: Export) -> str:
    digest = arrays.digest(_arrays(export))
    fields = export.description.model_dump() | {
        "has_response": bool(export.response),
        "digest": digest,
    }
    return json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=1)
