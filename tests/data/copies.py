"""Copies of viewings, changed in the ways that other groups change a data set."""

import numpy as np
from scipy.spatial.transform import Rotation

from fovjax import sphere
from fovjax.data.viewing import resample
from tests.helpers import direction

ROTATION = Rotation.from_euler("xyz", [40, -25, 110], degrees=True).as_matrix()
EVERY_CHANGE = {"matrix": -ROTATION, "samples": slice(4, None, 6), "shift": -0.1, "decimals": 1}


def copied(original, matrix=None, samples=slice(None), fps=30, shift=0.0, decimals=2):
    """A viewing as another group would publish it, under other ids."""
    frames = original.track.directions.astype(float)
    moved = frames[samples] if matrix is None else frames[samples] @ matrix.T
    rounded = direction(*np.round(sphere.to_lonlat(moved), decimals))
    track = resample(np.arange(len(frames))[samples] / fps + shift, rounded)
    return original._replace(video="x", viewer="y" + original.viewer, track=track)
