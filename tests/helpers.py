"""Generated viewings, and windows made from them by the product's own code."""

import jax
import jax.numpy as jnp
import numpy as np

from fovjax import models, sphere
from fovjax.data.corpus import in_corpus_order, pack
from fovjax.data.viewing import Track, Viewing
from fovjax.data.windows import Address, gather_truth, gather_window
from fovjax.evaluation import at_instants, scorers
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.forecasting import Forecaster
from fovjax.evaluation.results import ModelInfo, Result, TestSet
from fovjax.forecasts.points import Moments
from fovjax.forecasts.spread import Spread
from fovjax.geometry.frames import Frames
from fovjax.models.base import forecast_shapes, param_shapes

SET = TestSet("test")

_gather = jax.jit(gather_window, static_argnames=("reads", "erase"))


def direction(lon, lat=0.0):
    return sphere.from_lonlat(*np.broadcast_arrays(np.asarray(lon, float), np.asarray(lat, float)))


def viewing(viewer, directions, video="v", number=0):
    return Viewing(video, viewer, number, Track.from_frames(directions))


def still(viewer, lon, lat=0.0, frames=600):
    return viewing(viewer, direction(np.full(frames, lon), lat))


def wandering(viewer, seed, frames=600, **kwargs):
    rng = np.random.default_rng(seed)
    lon, lat = rng.uniform(-90, 90) + rng.normal(0, 3, frames).cumsum(), rng.normal(size=frames)
    return viewing(viewer, direction(lon, lat.cumsum().clip(-80, 80)), **kwargs)


def locate(viewings, now=300, max_others=64):
    """A corpus, and the address in it of the first viewing given."""
    ordered = in_corpus_order(viewings)
    index = [v[:3] for v in ordered].index(viewings[0][:3])
    video = sorted({v.video for v in ordered}).index(viewings[0].video)
    return pack(ordered, max_others), Address(*map(jnp.int32, (video, now, index)))


def window_of(viewings, now=300, max_others=64, erase=True):
    return _gather(
        *locate(viewings, now, max_others), ("others", "others_heatmap", "saliency"), erase=erase
    )


def truth_of(viewings, now=300):
    return gather_truth(*locate(viewings, now))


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


def looking(lon, lat=0.0):
    """A true future that rests at one place."""
    directions = np.broadcast_to(direction(lon, lat), (10, 30, 3))
    return Frames(jnp.asarray(directions, jnp.float32), jnp.ones((10, 30), bool))


def pointing(lon, lat=0.0):
    """A forecast that rests at one place."""
    return Moments(looking(lon, lat).seconds().moments)


def tiny(name):
    """A model at a size that is quick to run."""
    known = {field.name for field in models.arguments(name)}
    small = {"width": 8, "channels": (3, 2), "kernel": 3, "fcn": 4, "dtype": "float32"}
    return models.build(name, {key: value for key, value in small.items() if key in known})


def random_params(model):
    """All random, so that no symmetry of a model's start hides a fault."""
    rng = np.random.default_rng(0)

    def draw(x):
        return jnp.float32(rng.normal(0.5 if x.ndim == 1 else 0, 0.2, x.shape))  # No dead ReLU.

    return jax.tree.map(draw, param_shapes(model))


def peak(maps):
    """The direction of each map's highest bin."""
    lon, lat = sphere.bin_centres(*maps.shape[1:])
    row, column = np.divmod(maps.reshape(len(maps), -1).argmax(axis=1), len(lon))
    return direction(lon[column], lat[row])
