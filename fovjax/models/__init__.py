"""Every model, by the name that configs, results and exports use, in the order of the tables."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import pydantic_core

from fovjax.errors import unknown
from fovjax.models import baselines, convlstm, crowd, mixing, seq2seq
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
OURS: dict[str, type[Model]] = {"crowd": crowd.Crowd}
MODELS = TABLE_1 | TABLE_2 | OURS
YARDSTICKS = ("persistence", "knn", "average")  # The baselines that any model is set beside.


def model_class(model: str | type[Model]) -> type[Model]:
    """The class behind one of the names above. A class from elsewhere stands for itself."""
    if not isinstance(model, str):
        return model
    if model not in MODELS:
        raise unknown("model", model, MODELS)
    return MODELS[model]


def name_of(model: Model) -> str:
    """Return a model's name in `MODELS`, or `package.module:Name` for one from elsewhere."""
    names = {kind: name for name, kind in MODELS.items()}
    return names.get(type(model), f"{type(model).__module__}:{type(model).__name__}")


def arguments(model: str | type[Model]) -> list[dataclasses.Field[Any]]:
    """A model's settings, without Flax's own fields and those that say only how it is run."""
    return [
        field
        for field in dataclasses.fields(model_class(model))
        if field.name not in ("parent", "name") and field.metadata.get("setting", True)
    ]


def settings_of(model: Model) -> dict[str, Any]:
    """What `build` takes to make the same model, as JSON would hold it."""
    return pydantic_core.to_jsonable_python(
        {field.name: getattr(model, field.name) for field in arguments(type(model))}
    )


def build(model: str | type[Model], settings: Mapping[str, Any] | None = None) -> Model:
    """A model by its name or class."""
    # JSON turns tuples into lists, but a model is a static argument of `jit` and must hash.
    hashable: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in (settings or {}).items()
    }
    return model_class(model)(**hashable)
