"""Every model, by the name that configs, results and exports use, in the order of the tables."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from fovjax.errors import unknown
from fovjax.models import baselines, mixing, seq2seq
from fovjax.models.base import Model

MODELS: dict[str, type[Model]] = {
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


def model_class(name: str) -> type[Model]:
    """The class behind a name."""
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]


def arguments(name: str) -> list[dataclasses.Field[Any]]:
    """A model's settings, without those that Flax adds to every module."""
    return [f for f in dataclasses.fields(model_class(name)) if f.name not in ("parent", "name")]


def build(name: str, settings: Mapping[str, Any] | None = None) -> Model:
    """A model by its name."""
    return model_class(name)(**(settings or {}))
