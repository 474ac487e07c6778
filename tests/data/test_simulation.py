import functools

import numpy as np

from fovjax import sphere
from fovjax.data import simulation


@functools.cache
def directions(seed, video=0):
    return np.stack([v.track.directions for v in simulation.simulate(seed, video, 10, 30)])


def test_it_is_seeded():
    assert np.array_equal(directions(0), directions.__wrapped__(0))
    assert not np.allclose(directions(0), directions(1))
    assert not np.allclose(directions(0), directions(0, video=1))


def test_heads_have_inertia():
    heads = directions(0)
    speed = 30 * sphere.great_circle(heads[:, 1:], heads[:, :-1])
    assert 10 < speed.mean() < speed.max() < 260
    assert 30 * np.abs(np.diff(speed)).max() < 3600


def test_viewers_mostly_follow_objects():
    lonlat = simulation.make_scene(0, 0, 30).lonlat
    objects = sphere.from_lonlat(lonlat[..., 0], lonlat[..., 1])
    nearest = sphere.great_circle(np.float64(directions(0))[:, :, None], objects[None]).min(axis=-1)
    assert 0.5 < (nearest[:, 450:] < 25).mean() < 0.95


def test_videos_are_the_same_alone_and_together():
    together = simulation.simulate_many(0, [3, 1], viewers=2, seconds=5)
    for video, viewings in zip([3, 1], together, strict=True):
        for a, b in zip(viewings, simulation.simulate(0, video, 2, 5), strict=True):
            assert a[:3] == b[:3]
            assert (a.track.directions == b.track.directions).all()
