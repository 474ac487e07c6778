"""Results with made-up scores, for tests that need no model to run."""

import numpy as np

from fovjax.evaluation import bitrates, fetching, results
from fovjax.evaluation.results import Curves, ModelInfo, Result, ScoreKey
from fovjax.evaluation.scores import Column, Example, Scores, columns_for
from fovjax.models import MODELS, TABLE_2, build
from fovjax.training.recipe import BASELINE, Sweep

SHANGHAI, SET = results.TestSet("shanghai"), results.TestSet("set")
COLUMNS = (Column("mse"), Column("hit_rate", 1.0), Column("hit_rate", 1.25))


def about(name):
    return ModelInfo.of(build(name), trained_on=["shanghai"])


def scores(values):
    """Member k scores `values[k]` times the lead time, on every metric."""
    sums = np.einsum("m,s,vc->mvcs", values, np.arange(1, 11), np.ones((1, len(COLUMNS))))
    return {ScoreKey(SHANGHAI): Scores(("v",), COLUMNS, sums, np.ones((1, 10), int), 1)}


def swept(horizons=(3, 10)):
    members = Sweep(seeds=(0, 1), learning_rates=(0.1, 0.2), horizons=horizons).members
    # At the longer horizon, the best run has rate 0.1 but the best mean has rate 0.2.
    losses = np.array([[1, 1, 2, 4, 1, 9, 2, 3]], float).T
    curves = Curves(np.array([5]), losses, losses, losses[:, 0])
    return Result("seq2seq", about("seq2seq"), scores(np.arange(8.0)), members, curves)


def by_video(name, values):
    sums = np.einsum("v,cs->vcs", values, np.ones((len(COLUMNS), 10)))[None]
    videos = tuple(f"v{k}" for k in range(len(values)))
    counts = np.ones((len(values), 10), int)
    return Result(
        name, about(name), {ScoreKey(SET): Scores(videos, COLUMNS, sums, counts, len(values))}
    )


def full(name, label="", sets=(SET,), alphas=(1.0, 1.25), own=(), seconds=10, videos=12, **more):
    """A random result. `more` may ask for `horizons`, and for audiences and tiles with `parts`."""
    rng, horizons = np.random.default_rng(list(name.encode())), more.get("horizons")
    members = Sweep(seeds=(0, 1), horizons=horizons).members if horizons else [BASELINE]
    ids = tuple(f"v{k}" for k in range(videos)) if isinstance(videos, int) else videos
    counts = np.tile(np.arange(10) < seconds, (len(ids), 1)).astype(int)

    def random(columns, count):
        trend = rng.uniform(0.2, 0.6) + 0.03 * np.arange(10)
        sums = trend + rng.normal(0, 0.05, (count, len(ids), len(columns), 10))
        return Scores(ids, columns, sums * counts[:, None], counts, len(ids))

    columns = (*columns_for(alphas), *map(Column, own))
    parts = {ScoreKey(test_set): random(columns, len(members)) for test_set in sets}
    for test_set in sets if more.get("parts") else ():
        parts[ScoreKey(test_set, 0)] = random(columns, len(members))
        parts[ScoreKey(test_set, kind="tiles")] = random((*fetching.HELD, *fetching.FETCHED), 1)
        plans = random((*bitrates.PLANNED, *bitrates.ORACLE), 1)
        parts[ScoreKey(test_set, kind="plans")] = plans
    losses = rng.uniform(1, 2, (len(members), 3))
    curves = Curves(np.array([5, 10, 15]), losses, losses + 1, losses[:, 0]) if horizons else None
    example = Example(*rng.random((2, 10, 18, 36))) if name in TABLE_2 else None
    info = about(name) if name in MODELS else ModelInfo(label or name, trained_on="shanghai")
    return Result(name, info, parts, members, curves, example=example)
