"""Everything that a report shows of a model, measured on some test sets."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from fovjax.data.protocol import WindowSet
from fovjax.evaluation import scoring
from fovjax.evaluation.fetching import Fetching
from fovjax.evaluation.results import SWAPPED, Part, Result
from fovjax.models.base import Model, Params

ALPHAS = (1.0, 1.25)
AUDIENCES = (0, 1, 2, 5, 10)


class Evaluator:
    """Test sets by name, the spanning factors, and the sizes to cut the audience to."""

    def __init__(
        self,
        tests: Mapping[str, WindowSet],
        alphas: Sequence[float] = ALPHAS,
        audiences: Sequence[int] = AUDIENCES,
    ) -> None:
        self.tests, self._audiences = tests, audiences
        self._columns = scoring.columns_for(alphas)
        self._few_columns = scoring.columns_for(alphas, ("mse", "hit_rate"))
        self._fetching = {name: Fetching(windows) for name, windows in tests.items()}

    def scored(
        self, result: Result, model: Model, members: Sequence[Params], spread: np.ndarray
    ) -> Result:
        """A result with its scores, given each member's parameters and the best one's spread."""
        best, parts = members[result.best()], dict[Part, scoring.Scores]()
        sizes = self._audiences if model.reads_audience else ()
        for name, windows in self.tests.items():
            if name.endswith(SWAPPED) and "saliency" not in model.reads:
                parts[Part(name)] = parts[Part(name.removesuffix(SWAPPED))]
                continue
            parts[Part(name)] = scoring.score(model, members, windows, self._columns)
            if name.endswith(SWAPPED):
                continue
            for size in sizes:
                scores = scoring.score(model, members, windows, self._few_columns, size)
                parts[Part(name, size)] = scores
            for some in (None, 0) if 0 in sizes and "audience" in model.can_lack else (None,):
                parts[Part(name, some, True)] = self._fetching[name].score(
                    model, best, spread, some
                )
        example = scoring.example(model, best, next(iter(self.tests.values())))
        return dataclasses.replace(result, parts=parts, example=example)
