"""Labels a model's attention with the viewers' ids."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from fovjax.models.attention import By

OWN = "(own)"  # The brackets keep this label apart from any likely id.


def table(
    weights: Float[np.ndarray, "rows columns"], names: Sequence[str], slots: int, by: By, now: float
) -> pd.DataFrame:
    """Return the table that `Predictor.attention` describes.

    Args:
        weights: A column for each slot, and then one for the target if the model has it.
        names: The name of the viewer in each of the first slots. The other slots are empty.
        slots: The number of slots.
        by: Whether a row is a future second or an attention head.
        now: The video time at which the forecast begins, in seconds.
    """
    order = sorted(range(len(names)), key=lambda slot: _natural_order(names[slot]))
    own, rows = [OWN] * (weights.shape[1] > slots), np.arange(len(weights))
    return pd.DataFrame(
        np.hstack([weights[:, slots:], weights[:, order]]),
        index=pd.Index(now + rows, name="time") if by == "second" else pd.Index(rows, name="head"),
        columns=pd.Index([*own, *(names[slot] for slot in order)], name="viewer"),
    )


def _natural_order(name: str) -> tuple[list[Any], str]:
    """Return a sorting key that puts "p2" before "p10"."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if k % 2 else part for k, part in enumerate(parts)], name
