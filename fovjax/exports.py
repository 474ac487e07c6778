"""A trained model on disk: `export.json` describes it, and `arrays/` is its Orbax checkpoint."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from fovjax import models
from fovjax._runtime import arrays, files
from fovjax.data.windows import Window
from fovjax.errors import InputError
from fovjax.forecasts.base import Forecast
from fovjax.forecasts.spread import QUANTILES
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.models.base import Model, Params, forecast, param_shapes

FORMAT_VERSION = 2
SHIPPED = Path(__file__).with_name("pretrained")
PRETRAINED = "pretrained"  # Stands for the shipped `crowd`.


@dataclasses.dataclass(frozen=True)
class Export:
    """A model with its parameters.

    Attributes:
        description: The content of `export.json`.
        model: The Flax module.
        params: The parameters that validated best.
        spread: For each lead time, quantiles of the angle to the truth on validation videos.
    """

    description: Mapping[str, Any]
    model: Model
    params: Params
    spread: Float[np.ndarray, "..."]

    def is_same(self, other: "Export") -> bool:
        """Whether saving both would give the same content."""
        return _stamped(self) == _stamped(other)

    def __call__(self, window: Window) -> Forecast:
        """The forecast for one window. It is trained for `description["horizon"]` seconds."""
        return forecast(self.model, self.params, window)


def save(export: Export, directory: Path) -> None:
    """Write an export, in place of any that is there."""
    with files.replacing(directory) as folder:
        files.write_text(folder / "export.json", _stamped(export))
        arrays.save(folder / "arrays", {"params": export.params, "spread": export.spread})


def _stamped(export: Export) -> str:
    digest = arrays.digest({"params": export.params, "spread": export.spread})
    fields = {"format_version": FORMAT_VERSION, **export.description, "digest": digest}
    return json.dumps(fields, indent=1)


def locate(source: str | Path) -> Path:
    """The folder of a shipped model, by its name, or of an export, by its path."""
    if isinstance(source, str) and source in (PRETRAINED, *models.MODELS):
        shipped = SHIPPED / ("crowd" if source == PRETRAINED else source)
        if shipped.exists():
            return shipped
        if not Path(source).exists():
            raise InputError(f"No weights are shipped for {source}. Train it, and give its export.")
    return files.local_path(source)


def describe(source: str | Path) -> dict[str, Any]:
    """An export's description, brought up to today's format."""
    path = locate(source) / "export.json"
    if not path.is_file():
        names = ", ".join(sorted(folder.name for folder in SHIPPED.glob("*/")))
        raise InputError(f"{source} is not an export: it has no export.json. Shipped are {names}.")
    description = files.read_versioned(path, FORMAT_VERSION)
    if missing := {"model", "settings", "horizon", "config", "data"} - set(description):
        raise InputError(f"{path} is damaged: it has no {min(missing)!r}.")
    for key, value in {"history": PAST, "digest": None}.items():  # Version 1 had neither.
        description.setdefault(key, value)
    return description


def load(source: str | Path, model: Model | type[Model] | None = None) -> Export:
    """Read an export. No code is run from it: its model is looked up by name, or is passed in."""
    folder, description = locate(source), describe(source)
    name = description["model"]
    if model is None and ":" in name:
        raise InputError(
            f"{source} holds a model from another package, which loading never imports. "
            f"Import {name} yourself, and pass it: fovjax.load(path, model={name.split(':')[-1]})."
        )
    try:
        built = models.build(
            type(model) if isinstance(model, Model) else model or name, description["settings"]
        )
        like = {
            "params": param_shapes(built),
            "spread": np.empty((FUTURE, len(QUANTILES)), np.float32),
        }
    except TypeError as error:
        cause = "is damaged" if model is None else f"holds {name}, and not this model"
        raise InputError(f"{folder / 'export.json'} {cause}: {error!r}.") from error
    if type(built).__name__ != (
        name.split(":")[-1] if ":" in name else models.model_class(name).__name__
    ):
        raise InputError(f"{source} holds {name}, and not {type(built).__name__}.")
    tree = arrays.restore(folder / "arrays", like, description["digest"])
    return Export(description, built, tree["params"], tree["spread"])
