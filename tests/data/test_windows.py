import jax
import numpy as np
import pytest

from fovjax import sphere
from fovjax.data import saliency, windows
from fovjax.data.corpus import in_corpus_order, pack
from fovjax.data.viewing import Viewing, resample
from fovjax.geometry.frames import complete
from tests.arrays import assert_allclose, assert_array_equal
from tests.data.padded import gather_truth, gather_window, locate, truth_of, window_of
from tests.helpers import direction, still, wandering


def assert_same(a, b):
    jax.tree.map(assert_array_equal, a, b)


def assert_all_close(a, b):
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-6), a, b)


@pytest.mark.parametrize("now", [300, 317])
def test_a_window_starts_on_any_frame(now):
    me, other = wandering("me", 0, 700), wandering("other", 1, 700)
    window, truth = jax.device_get((window_of([me, other], now), truth_of([me, other], now)))
    assert_array_equal(window.past.directions.reshape(-1, 3), me.track.directions[now - 300 : now])
    assert_array_equal(truth.directions.reshape(-1, 3), me.track.directions[now : now + 300])
    seconds = other.track.directions[now - 300 : now + 300].reshape(20, 30, 3)
    expected = np.concatenate([seconds.mean(axis=1), seconds.std(axis=1)], axis=-1)
    assert_allclose(window.others.moments[window.others.present][0], expected, atol=1e-6)


@pytest.mark.parametrize("now", [0, 5, 50, 130, 390])
def test_nothing_comes_from_a_neighbouring_viewing(now):
    lengths = {"me": 400, "a": 150, "b": 700}
    viewings = [still(name, 0, frames=frames) for name, frames in lengths.items()]
    viewings += [still("x", 180)._replace(video=video) for video in "aw"]
    window, truth = window_of(viewings, now), truth_of(viewings, now)
    window, truth, valid = jax.device_get((window, truth, window.others.valid))
    assert truth.valid.sum() == min(300, 400 - now)
    assert window.past.valid.sum() == min(300, now)

    frames = (now + np.arange(-300, 300)).reshape(20, 30)
    expected = [((frames >= 0) & (frames < lengths[name])).sum(axis=1) >= 15 for name in "ab"]
    assert sorted(valid[window.others.present].tolist()) == sorted(np.array(expected).tolist())
    assert_allclose(window.others.moments[valid][:, 0], 1, atol=1e-6)


def test_the_targets_future_and_other_viewings_are_not_in_the_window():
    others = [wandering("a", 1), wandering("b", 2)]

    def window(seed):
        me = wandering("me", 0)
        me.track.directions[300:] = wandering("me", seed).track.directions[300:]
        return window_of([me, wandering("me", seed + 1, number=1), *others])

    assert_same(window(10), window(20))
    assert sum(window(10).others.present.tolist()) == 2


@pytest.mark.parametrize("offset", [0.0, 0.013, 0.11, 0.19])
def test_resampling_carries_no_later_sample_into_the_past(offset):
    time = offset + np.arange(100) / 5
    lon = 10 * time

    def past(time, lon):
        return window_of([Viewing("v", "me", 0, resample(time, direction(lon)))]).past

    whole = past(time, lon)
    assert_same(whole, past(time, np.where(time > 10, 0, lon)))
    assert_same(whole, past(time[time <= 10], lon[time <= 10]))
    # The head keeps its velocity after its newest sample.
    assert_allclose(sphere.to_lonlat(np.array(whole.directions))[0][-1, -1], 299 / 3, atol=0.02)


def test_a_history_starts_anew_after_a_gap_and_not_within_it():
    for gap, source in [
        (slice(100, 200), np.r_[[200] * 200, 200:300]),
        (slice(100, 300), np.r_[[40] * 40, 40:100]),
    ]:
        me = wandering("me", 0)
        me.track.valid[:40] = me.track.valid[gap] = False
        past = jax.device_get(window_of([me]).past)
        frames = past.directions.reshape(-1, 3)[: len(source)]
        assert_array_equal(frames, me.track.directions[source])
        assert_array_equal(past.valid.ravel()[: len(source)], source == np.arange(len(source)))


def test_a_large_audience_is_cut_to_the_same_viewers_in_any_order():
    me, *others = (still(f"p{k}", k, frames=330) for k in range(12))

    def audience(viewings):
        others = jax.device_get(window_of(viewings, max_others=4).others)
        return others.moments[others.present]

    assert len(audience([me, *others])) == 4
    assert_array_equal(audience([me, *others]), audience([me, *reversed(others)]))


def test_only_declared_fields_are_built():
    window = jax.eval_shape(
        lambda *x: windows.gather_window(*x, reads=()), *locate([still("me", 0)])
    )
    assert window.others.moments.size == window.others_heatmap.size == len(window.inputs) == 0


def test_those_who_watch_a_stretch_stand_for_a_large_audience():
    early = [still(f"early{k}", 0, frames=15) for k in range(16)]
    stayed = [still(f"stayed{k}", 90, frames=1200) for k in range(3)]
    others = window_of([still("me", 0, frames=1200), *early, *stayed], 900, max_others=4).others
    assert np.array(others.valid)[:, 10:].all(axis=1).sum() == 3


@jax.jit
def summaries(corpus, address):
    stored, frames = windows.gather_summarised_truth(corpus, address), gather_truth(corpus, address)
    masked = stored._replace(valid=stored.valid & False)
    return [(x.valid_seconds, *x.seconds()) for x in (stored, frames, masked)]


@pytest.mark.parametrize("now", [300, 317, 449, 580])
def test_the_corpus_has_the_truths_seconds_already(now):
    gapped = wandering("a", 0)
    gapped.track.valid[400:440] = False
    corpus, address = locate([gapped, wandering("b", 1)], now)
    found, expected, masked = summaries(corpus._replace(ahead=np.int32(8)), address)
    assert_all_close(found, expected)
    assert not any(map(np.any, jax.device_get(masked)))


def test_a_corpus_that_is_padded_to_the_shape_of_another_gives_the_same_windows():
    viewings = [wandering("a", 0, 400), wandering("b", 1)]
    padded, address = locate(viewings)
    other, _ = locate([wandering(f"p{k}", k, video=f"v{k % 2}") for k in range(9)])
    assert jax.tree.map(np.shape, padded) == jax.tree.map(np.shape, other)
    maps = saliency.as_input({}).packed(["v"])
    corpora = padded, pack(in_corpus_order(viewings))._replace(inputs={"saliency": maps})
    found, expected = jax.device_get([gather_window(x, address) for x in corpora])
    assert not found.others.present[2:].any()
    assert_all_close(found._replace(others=jax.tree.map(lambda x: x[:2], found.others)), expected)


@pytest.mark.parametrize("span", [(0, 0), (0, 300), (40, 297), (5, 200), (299, 300), (80, 81)])
def test_an_unbroken_past_is_filled_in_as_any_other_and_from_its_known_frames_alone(span):
    directions, known = wandering("a", 0, 300).track.directions, np.zeros(300, bool)
    known[slice(*span)] = True
    expected = complete(directions, known)
    found = complete(np.where(known[:, None], directions, np.nan), known, unbroken=True)
    assert_allclose(found.directions, expected.directions, atol=1e-6)
    assert_array_equal(found.valid, expected.valid)
