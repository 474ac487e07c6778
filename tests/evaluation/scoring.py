"""Short ways to score a model, for the tests of any package."""

import jax
import numpy as np

from fovjax.evaluation import scorers
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.forecasting import Forecaster
from fovjax.evaluation.model_to_score import ModelToScore
from fovjax.evaluation.results import Curves, ModelInfo, Result, TestSet
from fovjax.evaluation.tally import Tally, joined
from fovjax.forecasts.spread import Spread
from fovjax.training.recipe import Member

SET = TestSet("test")


def _stream(model, members, windows, audiences=()):
    forecaster = Forecaster([windows], audiences)
    load = forecaster.load(model, len(members))
    return forecaster.of_model(load, dict(enumerate(members)), windows)


def _measured(stream, windows, columns, members=1):
    """Only some columns, and instants, which is quicker than all that a report has."""
    tally = Tally(SET, windows)
    scorers.run(stream, [scorers.of_metrics(tally, [10] * members, scorers.measure, columns)])
    return tuple(joined([tally], {}).values())


def forecasts_of(model, params, windows, audience=None):
    """What scoring forecasts for each window, with everyone or with so many others."""
    parts = [
        jax.tree.map(lambda x, real=y.batch.real: np.asarray(x)[real, 0, 0], y.smaller or y.whole)
        for y in _stream(model, [params], windows, () if audience is None else (audience,))
    ]
    return jax.tree.map(lambda *x: np.concatenate(x), *parts)


def scores_of(model, members, windows, columns):
    return _measured(_stream(model, members, windows), windows, columns, len(members))[0]


def scores_of_arrays(forecasts, windows, columns):
    """The scores of seconds and of instants, for one forecast of each window."""
    return _measured(Forecaster([windows]).of_arrays(forecasts, windows), windows, columns)


def sweep(model, members, spread=None, best=0):
    """A sweep with one seed for each of some members' parameters."""
    runs, none = [Member(k, 0.1, 10) for k in range(len(members))], np.zeros((len(members), 0))
    curves = Curves(np.zeros(0, int), none, none, np.float32(np.arange(len(members)) != best))
    result = Result("model", ModelInfo("model"), members=runs, curves=curves)
    spread = Spread(spread) if isinstance(spread, np.ndarray) else spread
    return ModelToScore(result, model, members, spread)


def parts_of(model, members, windows, spread, **options):
    """All scores of a model whose best member is the first, on the test set `SET`."""
    return Evaluator({SET: windows}, **options).score([sweep(model, members, spread)])[0].parts
