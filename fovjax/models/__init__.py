"""Lists the built-in models by name, builds them, and turns their settings into JSON.

Configs, results and exports use these names, and tables show the models in this order.
"""

import dataclasses
import functools
import inspect
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.core import FrozenDict

from fovjax.errors import unknown
from fovjax.models import baselines, convlstm, crowd, dvms, mixing, seq2seq, track
from fovjax.models.base import Model

TABLE_1: dict[str, type[Model]] = {
    "linear": baselines.LinearRegression,
    "truncated_linear": baselines.TruncatedLinear,
    "persistence": baselines.Persistence,
    "knn": baselines.NearestNeighbours,
    "average": baselines.Average,
    "single_lstm": seq2seq.SingleLSTM,
    "seq2seq": seq2seq.Seq2Seq,
    "mlp_mixing": mixing.MLPMixing,
    "ame_location": mixing.AMELocation,
    "ame_hidden": mixing.AMEHidden,
}
TABLE_2: dict[str, type[Model]] = {
    "last_heatmap": baselines.LastHeatmap,
    "others_heatmap": baselines.OthersHeatmap,
    "convlstm": convlstm.ConvLSTM,
    "convlstm_others": convlstm.ConvLSTMOthers,
    "convlstm_saliency": convlstm.ConvLSTMSaliency,
    "convlstm_others_saliency": convlstm.ConvLSTMOthersSaliency,
    "convlstm_mixing": convlstm.ConvLSTMMixing,
    "convlstm_mixing_saliency": convlstm.ConvLSTMMixingSaliency,
}
LATER_PAPERS: dict[str, type[Model]] = {
    "velocity": baselines.Velocity,
    "dvms": dvms.DVMS,
    "dvms_5": dvms.DVMS5,
    "track": track.Track,
    "track_saliency": track.TrackSaliency,
}
OURS: dict[str, type[Model]] = {"crowd": crowd.Crowd}
MODELS = TABLE_1 | TABLE_2 | LATER_PAPERS | OURS
BASELINES = ("persistence", "knn", "average")  # Any model is compared with these.


def model_class(model: str | type[Model]) -> type[Model]:
    """Return the class that a name in `MODELS` stands for. A class is returned as it is.

    Raises:
        InputError: If no model has that name.
    """
    if not isinstance(model, str):
        return model
    if model not in MODELS:
        raise unknown("model", model, MODELS)
    return MODELS[model]


def name_of(model: Model) -> str:
    """Return a model's name in `MODELS`, or `package.module:Name` for a user's own."""
    names = {kind: name for name, kind in MODELS.items()}
    return names.get(type(model), f"{type(model).__module__}:{type(model).__name__}")


def arguments(model: str | type[Model]) -> list[dataclasses.Field[Any]]:
    """Return the dataclass fields that are a model's settings.

    Flax's own fields are left out, and so are those with the metadata `setting=False`.
    """
    own = (x for x in dataclasses.fields(model_class(model)) if x.name not in ("parent", "name"))
    return [field for field in own if field.metadata.get("setting", True)]


def settings_of(model: Model) -> dict[str, Any]:
    """Return a model's settings as JSON values. `build` accepts them if all are plain data."""
    return {field.name: as_json(getattr(model, field.name)) for field in arguments(type(model))}


def as_json(value: Any) -> Any:
    """Return a setting as a JSON value. An object that JSON cannot hold becomes text: "<gelu>"."""
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    is_plain = value is None or type(value) in (bool, int, float, str)
    return value if is_plain else f"<{_describe(value)}>"


def _describe(value: Any) -> str:
    """Describe a function or another object by text that has no memory address in it."""
    if isinstance(value, functools.partial):
        named = (f"{key}={_describe(x)}" for key, x in value.keywords.items())
        return f"{_describe(value.func)}({', '.join([*map(_describe, value.args), *named])})"
    if inspect.isfunction(value) and "<" in value.__qualname__:  # It is a lambda or a closure.
        code, cells = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        numbers = [x for x in (*code.co_consts, *cells) if isinstance(x, int | float)]
        return " ".join([value.__name__.strip("<>"), *code.co_names, *map(repr, numbers)])
    return getattr(value, "__name__", None) or re.sub(r" at 0x\w+|\s+(?= )", "", str(value))


def hashable(value: Any) -> Any:
    """Return a setting with its lists and dicts frozen, because `jit` has to hash the model."""
    if isinstance(value, dict):
        return FrozenDict({key: hashable(item) for key, item in value.items()})
    return tuple(map(hashable, value)) if type(value) in (list, tuple) else value


def build(model: str | type[Model], settings: Mapping[str, Any] | None = None) -> Model:
    """Create a model from its name or its class.

    Args:
        model: A name in `MODELS`, or a subclass of `Model`.
        settings: The values that differ from the model's defaults.

    Raises:
        InputError: If no model has that name.
    """
    return model_class(model)(**{key: hashable(x) for key, x in (settings or {}).items()})
