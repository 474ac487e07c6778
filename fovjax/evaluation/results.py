"""Defines a model's result: its sweep's scores, its best member and its rows of `results.csv`."""

import csv
import dataclasses
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fovjax import models
from fovjax.data.protocol import lead_suffix
from fovjax.evaluation import spreadsheet
from fovjax.evaluation.scores import Example, Scores
from fovjax.geometry.frames import FUTURE
from fovjax.models.base import Model
from fovjax.training.recipe import BASELINE, Member

Kind = Literal["seconds", "tiles", "plans", "instants"]  # In the order of `results.csv`.

COLUMNS = (
    *("model", "test_set", "seed", "learning_rate", "horizon", "audience", "second"),
    *("metric", "alpha", "value", "windows", "protocol", "contaminated", "settings"),
)


class TestSet(NamedTuple):
    """The videos that scores are taken on.

    Attributes:
        data_set: The name of the data set.
        split: Which of its videos are meant: "test", "validation" or "train".
        swapped_maps: Whether each video is given another one's inputs, such as its saliency maps,
            as a control.
        audience_lead: If the windows are scored again as a live event, the seconds past now up to
            which they show the other viewers.
    """

    data_set: str
    split: str = "test"
    swapped_maps: bool = False
    audience_lead: int | float | None = None

    @property
    def name(self) -> str:
        """The set's name in `results.csv` and in file names, such as "shanghai_validation"."""
        split = "" if self.split == "test" else f"_{self.split}"
        swapped = "_swapped_maps" * self.swapped_maps
        return self.data_set + split + swapped + lead_suffix(self.audience_lead)

    def at_lead(self, seconds: int | float | None) -> "TestSet":
        """Return the set that has the same windows, and this `audience_lead`."""
        return self._replace(audience_lead=seconds)


TestSet.__test__ = False  # type: ignore[attr-defined]  # Keep pytest from collecting it.


class ModelInfo(NamedTuple):
    """What a report says of a model.

    Attributes:
        label: Its name in figures.
        kind: Its name in `models.MODELS`. It is empty for a model or predictions from elsewhere.
        settings: Its settings, as text.
        trained_on: The data sets that it was trained on, joined by +.
        reads_audience: Whether its forecasts depend on the other viewers.
    """

    label: str
    kind: str = ""
    settings: str = ""
    trained_on: str = ""
    reads_audience: bool = True

    @classmethod
    def of(cls, model: Model, label: str = "", trained_on: Iterable[str] = ()) -> "ModelInfo":
        """Describe a model. A `label` that is given takes the place of the model's own."""
        name = models.name_of(model)
        return cls(
            label or model.label or type(model).__name__,
            name if name in models.MODELS else "",
            " ".join(f"{key}={value}" for key, value in models.settings_of(model).items()),
            "+".join(trained_on) if model.learned else "",
            model.reads_audience,
        )


class ScoreKey(NamedTuple):
    """Names one part of a model's scores, as a key of `Result.parts`.

    Attributes:
        test_set: The videos that they were taken on.
        audience: How many other viewers the model was given, or None for all of them.
        kind: Whether they are the metrics of each second, the errors at each instant, or the scores
            of fetched tiles or of bitrate plans.
    """

    test_set: TestSet
    audience: int | None = None
    kind: Kind = "seconds"

    @property
    def is_of_best(self) -> bool:
        """Whether only the best member has these scores."""
        return self.kind in ("tiles", "plans")


class Curves(NamedTuple):
    """A sweep's learning curves.

    Attributes:
        steps: The training step of each validation. A member's curves are NaN at any step at which
            it was not validated.
        train: Each member's mean training loss since the validation before.
        validation: Each member's validation loss.
        kept: The validation loss of each member's best parameters, which are the ones scored.
    """

    steps: Int[np.ndarray, " rounds"]
    train: Float[np.ndarray, "members rounds"]
    validation: Float[np.ndarray, "members rounds"]
    kept: Float[np.ndarray, " members"]

    @classmethod
    def of_losses(cls, kept: Float[np.ndarray, " members"]) -> "Curves":
        """Return the curves of members that have a validation loss, but no rounds of training."""
        return cls(np.zeros(0, int), np.zeros((len(kept), 0)), np.zeros((len(kept), 0)), kept)

    def validated(self, member: int) -> Bool[np.ndarray, " rounds"]:
        """Return at which of `steps` the member at an index was validated."""
        return ~np.isnan(self.validation[member])


@dataclasses.dataclass(frozen=True)
class Result:
    """The scores of one model, for each member (training run) of its sweep.

    Attributes:
        name: What tables and `results.csv` call the model.
        info: What a report says of it.
        parts: Its scores on each test set, for each size of audience, for tiles and for instants.
        members: The runs that were scored. A baseline has `BASELINE`, once for each grid point.
        curves: Their learning curves, if they were trained here.
        diverged: The runs that diverged. They appear in no other field.
        example: One window's heatmaps, if the model forecasts heatmaps.
        contaminated: The test sets that have a video which it was trained or validated on.
    """

    name: str
    info: ModelInfo
    parts: Mapping[ScoreKey, Scores] = dataclasses.field(default_factory=dict)
    members: Sequence[Member] = (BASELINE,)
    curves: Curves | None = None
    diverged: Sequence[Member] = ()
    example: Example | None = None
    contaminated: Sequence[TestSet] = ()

    @property
    def scores(self) -> dict[TestSet, Scores]:
        """The metrics of each second with the whole audience, by test set."""
        return {p.test_set: scores for p, scores in self.parts.items() if p == ScoreKey(p.test_set)}

    @property
    def with_everyone(self) -> dict[ScoreKey, Scores]:
        """The scores by second and by instant with the whole audience, which every member has."""
        return {p: x for p, x in self.parts.items() if p.audience is None and not p.is_of_best}

    @property
    def member_horizons(self) -> list[int]:
        """The number of future seconds that each member was trained for, or 10 for a baseline."""
        return [member.horizon or FUTURE for member in self.members]

    @property
    def horizons(self) -> list[int]:
        """The distinct `member_horizons`, in rising order."""
        return sorted(set(self.member_horizons))

    @property
    def validation_loss(self) -> Float[np.ndarray, " members"]:
        """Each member's lowest validation loss, or a single 0 if there are no learning curves."""
        return np.zeros(1) if self.curves is None else self.curves.kept

    def chosen(self, horizon: int | None = None) -> list[int]:
        """Return the indices of all seeds of the best learning rate and settings at a horizon.

        The best choice is the one of which the fewest seeds diverged, and then the one with the
        lowest mean validation loss over its seeds. By default the horizon is the longest.
        """
        horizon = horizon or self.horizons[-1]
        seeds: dict[Member, list[int]] = {}
        for index, member in enumerate(self.members):
            if (member.horizon or FUTURE) == horizon:
                seeds.setdefault(member._replace(seed=None), []).append(index)
        lost, losses = Counter(x._replace(seed=None) for x in self.diverged), self.validation_loss
        return seeds[min(seeds, key=lambda point: (lost[point], losses[seeds[point]].mean()))]

    def best(self) -> int:
        """Return the index of the member with the lowest validation loss among those `chosen`."""
        return min(self.chosen(), key=lambda index: self.validation_loss[index])

    def rows(self, index: int) -> Iterator[dict[str, Any]]:
        """Yield the `results.csv` rows of the member at `index`, as dicts that lack `protocol`.

        A row whose `second` is None holds the mean up to the member's horizon.
        """
        member, horizon = self.members[index].cells(), self.member_horizons[index]
        for key, every in self.parts.items():
            if key.is_of_best and index != self.best():
                continue
            scores = every if key.is_of_best else every._replace(sums=every.sums[index, None])
            counts = scores.counts.sum(axis=0)
            reached = np.flatnonzero((counts > 0) & (scores.leads <= horizon))
            for column in scores.columns:
                means = scores.by_second(column)[0]
                if key.kind == "instants" and np.isnan(means).all():
                    continue  # Only other members have this column.
                cells: list[Any] = [(None, scores.overall(column, horizon)[0], scores.windows)]
                cells += [(scores.leads[k].item(), means[k], counts[k]) for k in reached]
                for second, value, windows in cells:
                    yield {
                        "model": self.name,
                        "test_set": key.test_set.name,
                        **member,
                        "audience": "all" if key.audience is None else key.audience,
                        "second": second,
                        **column._asdict(),
                        "value": float(f"{value:.8g}"),
                        "windows": int(windows),
                        "contaminated": "yes" * (key.test_set.at_lead(None) in self.contaminated),
                    }


def on(results: Sequence[Result], test_set: TestSet) -> list[Result]:
    """Return the results that have scores on a test set. A predictions file may skip a set."""
    return [result for result in results if test_set in result.scores]


def test_sets_of(results: Sequence[Result]) -> list[TestSet]:
    """Return every test set on which a result was scored, without its copies at other leads."""
    return list(dict.fromkeys(name.at_lead(None) for result in results for name in result.scores))


def common_seconds(results: Sequence[Result]) -> int:
    """Return the longest lead time that every model was trained for and scored at."""
    reach = max(scores.reach for result in results for scores in result.scores.values())
    return min(reach, *(result.horizons[-1] for result in results))


def all_rows(results: Sequence[Result], protocol: str) -> list[dict[str, Any]]:
    """Return every member's rows of `results.csv`, with the protocol's name, as dicts."""
    members = ((result, index) for result in results for index in range(len(result.members)))
    return [row | {"protocol": protocol} for result, index in members for row in result.rows(index)]


def to_csv(results: Sequence[Result], protocol: str) -> str:
    """Return the text of `results.csv` for results that were scored under the named protocol."""
    results = [dataclasses.replace(x, name=spreadsheet.as_text(x.name)) for x in results]
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(all_rows(results, protocol))
    return text.getvalue()
