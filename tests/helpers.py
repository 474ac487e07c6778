"""Generated viewings, and windows made from them by the product's own code."""

import jax
import jax.numpy as jnp
import numpy as np

from fovjax import models, sphere
from fovjax.data import saliency
from fovjax.data.corpus import in_corpus_order, pack
from fovjax.data.viewing import Track, Viewing
from fovjax.data.windows import Address, gather_truth, gather_window
from fovjax.forecasts.points import Moments
from fovjax.geometry.frames import Frames
from fovjax.models.tracing import param_shapes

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
    maps = saliency.as_input({}).packed([v.video for v in ordered])
    return pack(ordered, max_others)._replace(inputs={"saliency": maps}), Address(
        *map(jnp.int32, (video, now, index))
    )


def window_of(viewings, now=300, max_others=64, erase=True):
    return _gather(
        *locate(viewings, now, max_others), ("others", "others_heatmap", "saliency"), erase=erase
    )


def truth_of(viewings, now=300):
    return gather_truth(*locate(viewings, now))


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
