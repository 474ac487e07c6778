"""A trained model on disk: `export.json` describes it, and `arrays/` is its Orbax checkpoint."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import Float

from fovjax import files, models
from fovjax.data.frames import FUTURE
from fovjax.data.windows import Window
from fovjax.errors import InputError
from fovjax.evaluation.scoring import SPREAD_QUANTILES
from fovjax.forecasts import Forecast
from fovjax.models.base import Model, Params, forecast, param_shapes
from fovjax.training.checkpoints import restore_checked

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Export:
    """A model with its parameters.

    Attributes:
        description: The content of `export.json`. Its `model` and `settings` rebuild the model.
        params: The parameters that validated best.
        spread: For each lead time, quantiles of the angle to the truth on validation videos.
    """

    description: Mapping[str, Any]
    params: Params
    spread: Float[np.ndarray, "..."]

    @property
    def model(self) -> Model:
        """The Flax module."""
        return models.build(self.description["model"], self.description["settings"])

    def __call__(self, window: Window) -> Forecast:
        """The forecast for one window. It is trained for `description["horizon"]` seconds."""
        return forecast(self.model, self.params, window)


def save(export: Export, directory: Path) -> None:
    """Write an export, in place of any that is there."""
    arrays = jax.device_get({"params": export.params, "spread": export.spread})
    description = {"format_version": FORMAT_VERSION, **export.description}
    with (
        files.replacing(directory.absolute()) as folder,
        ocp.StandardCheckpointer() as checkpointer,
    ):
        files.write_text(folder / "export.json", json.dumps(description, indent=1))
        checkpointer.save(folder / "arrays", arrays)


def load(directory: str | Path) -> Export:
    """Read an export. No code is run from it: its model is looked up by name."""
    path = Path(directory, "export.json")
    if not path.is_file():
        raise InputError(f"{directory} is not an export: it has no export.json.")
    description = files.read_versioned(path, FORMAT_VERSION)
    try:
        model = models.build(description["model"], description["settings"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from error
    spread = np.empty((FUTURE, len(SPREAD_QUANTILES)), np.float32)
    arrays = restore_checked(
        path.parent / "arrays", {"params": param_shapes(model), "spread": spread}
    )
    return Export(description, arrays["params"], np.asarray(arrays["spread"]))
