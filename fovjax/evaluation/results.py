"""A model's outcome over a sweep, the choices made on its validation loss, and `results.csv`."""

import csv
import dataclasses
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fovjax.data.frames import FUTURE
from fovjax.evaluation.scoring import Example, Scores
from fovjax.models.base import Model
from fovjax.settings import BASELINE, Member

SWAPPED = "_swapped_maps"  # Ends the name of a test set whose videos have each other's saliency.
_HEADER = "model,test_set,seed,learning_rate,horizon,audience,second,metric,alpha,value,windows"


class Curves(NamedTuple):
    """Losses at each validation."""

    steps: Int[np.ndarray, " rounds"]
    train: Float[np.ndarray, "members rounds"]
    validation: Float[np.ndarray, "members rounds"]


@dataclasses.dataclass(frozen=True)
class Result:
    """One model's members and their scores. A baseline has the one member `BASELINE`.

    Members that diverged are listed in `diverged`, and are in nothing else.
    """

    name: str
    model: Model
    scores: Mapping[str, Scores] = dataclasses.field(default_factory=dict)  # By test set.
    members: Sequence[Member] = (BASELINE,)
    curves: Curves | None = None
    diverged: Sequence[Member] = ()
    example: Example | None = None

    @property
    def horizons(self) -> list[int]:
        """The horizons trained, rising. A baseline counts as 10."""
        return sorted({member.horizon or FUTURE for member in self.members})

    @property
    def validation_loss(self) -> Float[np.ndarray, " members"]:
        """The loss of the parameters that each member kept."""
        return np.zeros(1) if self.curves is None else np.nanmin(self.curves.validation, axis=1)

    def chosen(self, horizon: int | None = None) -> list[int]:
        """The members at a horizon, by default the longest, with its best learning rate.

        That is the one with the lowest mean validation loss over seeds, among those that lost the
        fewest seeds to divergence.
        """
        by_rate: dict[float | None, list[int]] = {}
        for index, member in enumerate(self.members):
            if (member.horizon or FUTURE) == (horizon or self.horizons[-1]):
                by_rate.setdefault(member.learning_rate, []).append(index)
        return min(
            by_rate.values(), key=lambda kept: (-len(kept), self.validation_loss[kept].mean())
        )

    def best(self) -> int:
        """Of the chosen members, the one that validated best."""
        return min(self.chosen(), key=lambda index: self.validation_loss[index])

    def rows(self, index: int) -> Iterator[dict[str, Any]]:
        """One member's rows of `results.csv`. An empty `second` is the mean up to its horizon."""
        member = self.members[index]
        horizon = member.horizon or FUTURE
        for test_set, scores in self.scores.items():
            counts = scores.counts.sum(axis=0)
            for column in scores.columns:
                means = scores.by_second(column)[index]
                cells: list[tuple[int | None, float, int]] = [
                    (None, scores.overall(column, horizon)[index], scores.windows),
                    *((k + 1, means[k], counts[k]) for k in range(horizon) if counts[k]),
                ]
                for second, value, windows in cells:
                    yield {
                        "model": self.name,
                        "test_set": test_set,
                        **member._asdict(),
                        "audience": "all",
                        "second": second,
                        **column._asdict(),
                        "value": float(f"{value:.8g}"),
                        "windows": int(windows),
                    }


def to_csv(results: Sequence[Result]) -> str:
    """Every member's scores as a tidy table."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _HEADER.split(","), lineterminator="\n")
    writer.writeheader()
    for result in results:
        for index in range(len(result.members)):
            writer.writerows(result.rows(index))
    return text.getvalue()
