"""Computes the difference between two models' scores, and its confidence interval.

Windows of one video are far from independent, and so are those of one viewer. So the interval comes
from a jackknife that leaves out whole videos and whole viewers in turn.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fovjax.errors import InputError, unknown
from fovjax.evaluation import at_instants
from fovjax.evaluation.results import Result, ScoreKey, TestSet, common_seconds, on
from fovjax.evaluation.scores import Column, Leads

COLUMNS = (
    *("model", "reference", "test_set", "metric", "alpha", "difference", "low", "high"),
    *("videos", "seconds", "contaminated", "viewers", "covers"),
)


class Difference(NamedTuple):
    """One score minus another on the same windows, summed for each pair of a video and a viewer.

    Attributes:
        video: A number for each pair's video.
        viewer: A number for its viewer. For scores that were stored by video alone, it is 0.
        sums: The sum of the differences over the pair's windows and lead times.
        counts: The number of values in each sum.
        mean: The mean difference over all of them.
    """

    video: Int[np.ndarray, " pairs"]
    viewer: Int[np.ndarray, " pairs"]
    sums: Float[np.ndarray, " pairs"]
    counts: Int[np.ndarray, " pairs"]
    mean: float

    @classmethod
    def of(
        cls,
        a: tuple[Result, ScoreKey],
        b: tuple[Result, ScoreKey],
        column: Column,
        leads: Bool[np.ndarray, " times"],
    ) -> "Difference":
        """Return `a` minus `b` in the metric `column`, over the lead times in the mask `leads`.

        Each model's score is the mean over the seeds of its best learning rate and settings.
        """
        both = [result.parts[key] for result, key in (a, b)]
        places = [(slice(None), x.columns.index(column), leads) for x in both]
        totals = (x.sums[r.chosen()].mean(axis=0) for x, (r, _) in zip(both, (a, b), strict=True))
        first, second = (x[place].sum(axis=1) for x, place in zip(totals, places, strict=True))
        sums, counts = first - second, both[0].counts[:, leads].sum(axis=1)
        mean = float(sums.sum() / (counts.sum() or np.nan))
        video, viewer = np.arange(len(sums)), np.zeros(len(sums), int)
        if (ours := both[0].by_viewer) and (theirs := both[1].by_viewer):
            video, viewer = ours.video, np.unique(ours.viewer, return_inverse=True)[1]
            sums = (ours.sums[places[0]] - theirs.sums[places[1]]).sum(axis=1, dtype=float)
            counts = ours.counts[:, leads].sum(axis=1)
        kept = counts > 0
        return cls(video[kept], viewer[kept], sums[kept], counts[kept], mean)

    @property
    def sizes(self) -> dict[str, int]:
        """The numbers of "videos" and of "viewers", but only those that are above one."""
        counts = {"videos": len(set(self.video)), "viewers": len(set(self.viewer))}
        return {name: count for name, count in counts.items() if count > 1}

    @property
    def covers(self) -> str:
        """What the interval allows for, such as "new videos and new viewers"."""
        return " and ".join(f"new {name}" for name in self.sizes)

    def interval(self) -> Float[np.ndarray, " 2"]:
        """Return the ends of the mean difference's 95% confidence interval, or NaN if it has none.

            mean ± t sqrt(V),  V = V[videos] + V[viewers] - V[pairs]

        Each V[units] is the jackknife's variance when one such unit is left out at a time. The
        first two both include the noise of single pairs, which the third takes out again (Cameron,
        Gelbach and Miller 2011). t is Student's quantile, for Satterthwaite's degrees of freedom.
        With one video or one viewer, V is the other kind's variance alone.
        """
        from scipy.special import stdtrit  # It is slow to import.

        units = [x for x in (self.video, self.viewer) if len(set(x)) > 1]
        if not units:
            return np.full(2, np.nan)
        each, freedom = np.array([self._jackknife(x) for x in units]).T
        shared = self._jackknife(np.arange(len(self.sums)))[0] * (len(units) - 1)
        variance = np.maximum(each.sum() - shared, each.min())
        degrees = np.fmax(variance**2 / (np.sum(each**2 / freedom) or np.nan), freedom.min())
        return self.mean + stdtrit(degrees, 0.975) * np.sqrt(variance) * np.array([-1, 1])

    def _jackknife(self, units: Int[np.ndarray, " pairs"]) -> tuple[Any, int]:
        """Return the mean's variance over some units, and its degrees of freedom."""
        index = np.unique(units, return_inverse=True)[1]
        sums, counts = (x.sum() - np.bincount(index, x) for x in (self.sums, self.counts))
        return (len(sums) - 1) * np.var(sums / counts), len(sums) - 1


def check_reference(reference: str | None, names: Sequence[str], audience: Any = None) -> None:
    """Check that the differences from a reference model can be taken, if one is given.

    Raises:
        InputError: If it is none of the models in `names`, or `audience` is neither None nor 0.
    """
    if reference is not None and reference not in names:
        raise unknown("reference model", str(reference), names)
    if reference is not None and audience not in (None, 0):
        raise InputError("Differences are kept for the whole audience, and for `audience=0`.")


def key_of(
    result: Result, test_set: TestSet, column: Column, audience: int | None = None
) -> ScoreKey:
    """Return the key of a model's scores in a metric, with `audience` other viewers or with all."""
    size = audience if result.info.reads_audience else None
    return ScoreKey(
        test_set, size, "instants" if at_instants.trajectories_in(column.metric) else "seconds"
    )


def between(
    a: tuple[Result, ScoreKey], b: tuple[Result, ScoreKey], column: Column, leads: Leads
) -> Difference | None:
    """Return `a` minus `b` over some lead times, or None if one of them lacks the metric."""
    if all(key in x.parts and column in x.parts[key].columns for x, key in (a, b)):
        return Difference.of(a, b, column, a[0].parts[a[1]].at(leads))
    return None


def against(
    results: Sequence[Result], reference: str, audience: Any = None
) -> Iterator[tuple[Any, ...]]:
    """Yield each other model's difference from the model `reference`, in each metric and test set.

    Each row has the values of `COLUMNS`. `audience` is None for all other viewers, or 0 for none.

    Raises:
        InputError: If no result has that name, or `audience` is another number.
    """
    check_reference(str(reference), [result.name for result in results], audience)
    base = next(result for result in results if result.name == reference)
    for key, scores in base.with_everyone.items():
        test_set, seconds = key.test_set, common_seconds(on(results, key.test_set))
        for result, column in ((r, c) for r in results if r is not base for c in scores.columns):
            first, second = ((x, key_of(x, test_set, column, audience)) for x in (result, base))
            if gap := between(first, second, column, (0, seconds)):
                names = result.name, reference, test_set.name, *column
                seen = *result.contaminated, *base.contaminated
                contaminated = "yes" * (test_set.at_lead(None) in seen)
                videos, viewers = len(set(gap.video)), len(set(gap.viewer))
                yield (
                    *names,
                    gap.mean,
                    *gap.interval(),
                    videos,
                    seconds,
                    contaminated,
                    viewers,
                    gap.covers,
                )
