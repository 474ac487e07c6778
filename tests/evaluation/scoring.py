"""Short ways to score a model, for the tests of any package."""

import jax
import numpy as np

from fovjax.evaluation import at_instants, scorers
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.forecasting import Forecaster
from fovjax.evaluation.results import ModelInfo, Result, TestSet
from fovjax.forecasts.spread import Spread
from fovjax.models.base import forecast_shapes

SET = TestSet("test")


def forecasts_of(model, params, windows, audience=None):
    """What scoring forecasts for each window, with everyone or with so many others."""
    forecaster = Forecaster([windows], () if audience is None else (audience,))
    parts = [
        jax.tree.map(lambda x, real=y.batch.real: np.asarray(x)[real, 0, 0], y.smaller or y.whole)
        for y in forecaster.of_model(model, [params], windows, forecaster.load(model, 1))
    ]
    return jax.tree.map(lambda *x: np.concatenate(x), *parts)


def measured(stream, windows, forecast, columns, members=1, audiences=()):
    """Only some columns, and instants, which is quicker than all that a report has."""
    kinds = {"seconds": columns, "instants": at_instants.columns_of(forecast)}
    scorer = scorers.MetricScorer(windows, [10] * members, scorers.measure, kinds, audiences)
    scorers.run(stream, [scorer])
    return tuple(scorer.parts().values())


def scores_of(model, members, windows, columns):
    forecaster = Forecaster([windows])
    stream = forecaster.of_model(model, members, windows, forecaster.load(model, len(members)))
    return measured(stream, windows, forecast_shapes(model), columns, len(members))[0]


def scores_of_arrays(forecasts, windows, columns):
    """The scores of seconds and of instants, for one forecast of each window."""
    stream = Forecaster([windows]).of_arrays(forecasts, windows)
    return measured(stream, windows, jax.tree.map(lambda x: x[0], forecasts), columns)


def parts_of(model, members, windows, spread, **options):
    """All scores of a model whose best member is the first, on the test set `SET`."""
    result = Result("model", ModelInfo("model"))
    spread = Spread(spread) if isinstance(spread, np.ndarray) else spread
    return Evaluator({SET: windows}, **options).scored(result, model, members, spread).parts
