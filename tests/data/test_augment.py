import functools

import jax
import numpy as np
import pytest

from fovjax import sphere
from fovjax.data.augment import augmented
from fovjax.data.viewing import Viewing, resample
from tests import helpers
from tests.arrays import assert_allclose
from tests.data.padded import locate
from tests.helpers import direction, still, viewing, wandering

DRAWS = 400
# Each group is one compiled program, and no change in it hides another from its test.
MOVED = "mirror", "retime", "reverse", "recent"
THINNED = "history", "audience"
SAMPLED = "sampling", "alone"


@functools.partial(jax.jit, static_argnums=2)
def _drawn(corpus, address, changes):
    one = jax.vmap(lambda key: augmented(corpus, address, ["others"], changes, key))
    return one(jax.random.split(jax.random.key(0), DRAWS))


def draw(viewings, now, changes):
    return jax.device_get(_drawn(*locate(viewings, now), changes))


def test_past_truth_and_audience_change_together():
    path = direction(np.arange(1200) * 0.2 - 120, 20)
    window, truth = draw([viewing("me", path), viewing("twin", path)], 600, MOVED)
    whole = window.past.valid.all(axis=(1, 2))
    window, truth = jax.tree.map(lambda x: x[whole], (window, truth))
    frames = np.concatenate([window.past.directions, truth.directions], axis=1)
    twin = window.others.moments.sum(axis=1)  # The target's own slot is erased.
    assert_allclose(twin[..., :3], frames.mean(axis=2), atol=3e-3)
    assert_allclose(twin[..., 3:], frames.std(axis=2), atol=1e-3)

    lon, lat = sphere.to_lonlat(frames.reshape(-1, 600, 3))
    speed = np.diff(lon) / 0.2
    assert np.ptp(speed, axis=1).max() < 0.01  # No jump at `now`.
    assert 0.74 < np.abs(speed).min() < 0.8 < 1.3 < np.abs(speed).max() < 1.36
    assert 0.4 < np.mean(lat[:, 0] < 0) < 0.6


def test_the_last_past_frame_is_a_real_one_at_any_speed():
    path = direction(np.arange(1200) * 0.2 - 120)
    window, _ = draw([viewing("me", path)], 600, MOVED)
    frame = (sphere.to_lonlat(window.past.directions[:, -1, -1])[0] + 120) / 0.2
    assert_allclose(frame, np.round(frame), atol=1e-3)


@pytest.mark.parametrize("now", [0, 570])
def test_nothing_comes_from_a_neighbouring_viewing(now):
    viewings = [still("me", 0), still("a", 0, frames=400)]
    viewings += [still("x", 180)._replace(video=video) for video in "aw"]
    window, truth = draw(viewings, now, MOVED)
    assert truth.valid.any()
    for x in (window.past.directions, truth.directions, window.others.moments):
        assert x[..., 0].min() >= 0


def test_history_and_audience_go_down_to_none():
    crowd = [still(f"p{k}", k) for k in range(31)]
    window, _ = jax.device_get(_drawn(*helpers.locate(crowd), THINNED))
    history, others = window.past.valid.sum(axis=(1, 2)), window.others.present.sum(axis=1)
    assert {0, 300} < set(history)
    assert {0, 1, 2, 5, 30} < set(others)
    assert np.median(history) == 300
    assert np.median(others) == 30
    assert (window.others.recorded[..., 0] != window.others.recorded[..., 15]).any()


def test_sampling_gives_what_a_slower_log_would_have_been_resampled_to():
    me = wandering("me", 0, frames=1200)
    window, truth = draw([me], 600, SAMPLED)
    steps = set()
    for past, future in zip(window.past.directions[:60], truth.directions, strict=False):
        now = np.abs(me.track.directions - future[0, 0]).sum(axis=-1).argmin()
        for step in range(1, 7):
            frames = np.arange(now - 1, 0, -step)[::-1]
            log = resample(frames / 30, me.track.directions[frames].astype(float), int(now) - 300)
            if np.allclose(log.directions[6:], past.reshape(300, 3)[6:], atol=1e-5):
                steps.add(step)
                break
        else:
            pytest.fail(f"The past of the window at frame {now} is no log of its viewing.")
    assert {1, 3, 6} < steps


def test_sampling_ends_the_past_of_a_slow_log_on_a_sample():
    lon = np.random.default_rng(0).uniform(-20, 20, 200).round()
    me = Viewing("v", "me", 0, resample(np.arange(200) / 5, direction(lon)))
    last = sphere.to_lonlat(draw([me], 600, SAMPLED)[0].past.directions[:, -1, -1])[0]
    assert_allclose(last, last.round(), atol=1e-3)


def test_alone_takes_the_whole_audience_from_about_half_of_the_windows():
    window, _ = draw([still(f"p{k}", k) for k in range(3)], 300, SAMPLED)
    others = window.others.recorded.any(axis=2).sum(axis=1)
    assert set(others) == {0, 2}
    assert 0.35 < np.mean(others == 0) < 0.55


def test_a_recent_history_lacks_only_its_oldest_part():
    valid = draw([still("me", 0, frames=1200)], 600, MOVED)[0].past.valid.reshape(DRAWS, 300)
    lengths = valid.sum(axis=1)
    assert (np.diff(valid.astype(int)) >= 0).all()
    assert 20 <= lengths.min() < 30
    assert 0.6 < np.mean(lengths == 300) < 0.8
