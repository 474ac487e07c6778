"""Named inputs in the windows that are trained on, with and without augmentation."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import InputError, Series, sphere
from fovjax._runtime import memory
from fovjax.data import habits, protocol
from fovjax.data.augment import augmented
from fovjax.data.inputs import check_room
from fovjax.data.origins import Origin
from fovjax.data.splits import SplitViewings
from fovjax.data.windows import Address, gather_window
from fovjax.geometry import heatmaps
from tests.arrays import assert_allclose, assert_array_equal
from tests.helpers import direction, peak, still, viewing, wandering

SECONDS = 60
RATES = {"slow": 0.4, "five": 5, "film": 23.976, "frames": 30, "fast": 100}
MOTION = ("mirror", "retime", "reverse")


def head(time):
    """A head whose longitude tells the time."""
    return direction(20 + 2 * time, 25)


def times(rate):
    return np.arange(round(SECONDS * rate)) / rate


def split_of(viewings, has_clock=True, **rule):
    origins = {x.video: Origin(has_clock=has_clock) for x in viewings}
    return SplitViewings(viewings, protocol.WindowRule(1, **rule), origins)


SPLIT = split_of([viewing(who, head(times(30)), video) for video in "uv" for who in "ab"])
VIEWINGS = [x[:2] for x in SPLIT.viewings]


def corpus_with(split=SPLIT, **inputs):
    given = {name: split.input(name, values) for name, values in inputs.items()}
    return split.windows(4).with_inputs(given).corpus


def clocks(keys):
    return {name: dict.fromkeys(keys, Series(times(rate), rate)) for name, rate in RATES.items()}


@functools.partial(jax.jit, static_argnums=2)
def windows_at(corpus, frames, changes=()):
    """The windows of the last viewing at some frames, and their truth if they are augmented."""

    def one(now):
        address, reads = Address(jnp.int32(1), now, jnp.int32(3)), tuple(corpus.inputs)
        if not changes:
            return gather_window(corpus, address, reads), None
        return augmented(corpus, address, reads, changes, jax.random.key(now))

    return jax.vmap(one)(frames)


FRAMES = np.random.default_rng(0).integers(450, 1300, 48, np.int32)


def test_a_videos_clock_shows_the_past_and_the_future():
    windows = jax.device_get(windows_at(corpus_with(**clocks("uv")), FRAMES)[0])
    for name, rate in RATES.items():
        past, (values, valid) = int(np.ceil(10 * rate)), windows.inputs[name]
        first = np.ceil(FRAMES / 30 * rate - 1e-9)
        assert valid.all()
        assert_allclose(values, (first[:, None] + np.arange(-past, past)) / rate, atol=1e-5)


def test_a_viewings_clock_ends_with_the_last_past_frame():
    windows = jax.device_get(windows_at(corpus_with(**clocks(VIEWINGS)), FRAMES)[0])
    for name, rate in RATES.items():
        past, newest = int(np.ceil(10 * rate)), np.floor((FRAMES - 1) / 30 * rate + 1e-9)
        expected = (newest[:, None] + np.arange(1 - past, 1)) / rate
        assert_allclose(windows.inputs[name].values, expected, atol=1e-5)


def test_a_viewings_series_is_cut_to_the_protocols_history():
    short = split_of(SPLIT.viewings, history=1)
    corpus = corpus_with(short, five=clocks(VIEWINGS)["five"])
    values, valid = windows_at(corpus, FRAMES)[0].inputs["five"]
    assert_array_equal(valid, np.tile(np.arange(50) >= 44, (len(FRAMES), 1)))
    assert not values[:, :44].any()


@pytest.mark.parametrize("keys", ["uv", VIEWINGS])
def test_an_augmented_clock_keeps_pace_with_the_head(keys):
    windows, truths = jax.device_get(windows_at(corpus_with(**clocks(keys)), FRAMES, MOTION))
    both = np.concatenate([windows.past.directions, truths.directions], axis=1)
    recorded = (np.abs(sphere.to_lonlat(both.reshape(-1, 600, 3))[0]) - 20) / 2
    speed = (recorded[:, -1] - recorded[:, 0]) / (599 / 30)
    assert speed.min() < -1.1
    assert speed.max() > 1.1
    for name, rate in RATES.items():
        # A step's place in the window, in seconds after the last past frame.
        last, past = np.round(30.0 * recorded[:, 299, None]).astype(int) / 30, np.ceil(10 * rate)
        values = windows.inputs[name].values
        first = (
            np.floor(last * rate + 1e-9) + 1
            if keys != "uv"
            else np.ceil((last + 1 / 30) * rate - 1e-9)
        )
        place = (first - past + np.arange(values.shape[1])) / rate - last
        error = np.abs(values - (last + place * speed[:, None])) * rate
        assert error[:, :-1].max() < 0.55
        assert error.max() <= 1.01  # A viewing's newest step may not be rounded into the future.


@pytest.mark.parametrize("seed", range(3))
def test_augmentation_never_shows_a_viewings_future(seed):
    frames = np.random.default_rng(seed).permutation(850)[:48].astype(np.int32) + 450
    windows, truths = jax.device_get(windows_at(corpus_with(**clocks(VIEWINGS)), frames, MOTION))
    now, later = (
        (np.abs(sphere.to_lonlat(x.directions[:, -1, -1])[0]) - 20) / 2
        for x in (windows.past, truths)
    )
    for values, _ in windows.inputs.values():
        assert ((values - now[:, None]) * np.sign(later - now)[:, None]).max() < 1e-3


def test_maps_and_directions_are_mirrored_with_the_head_and_other_values_are_not():
    looks, bins = head(times(5)), sphere.from_lonlat(*np.meshgrid(*sphere.bin_centres(18, 36)))
    corpus = corpus_with(
        maps=dict.fromkeys("uv", Series(np.einsum("tx,rcx->trc", looks, bins), 5, kind="maps")),
        eyes=dict.fromkeys(VIEWINGS, Series(looks, 5, kind="directions")),
        plain=dict.fromkeys(VIEWINGS, Series(looks, 5)),
    )
    windows = jax.device_get(windows_at(corpus, FRAMES, MOTION)[0])
    present = windows.past.directions[:, -1, -1]
    assert len({tuple(np.sign(x[1:])) for x in present}) == 4
    assert sphere.great_circle(peak(windows.inputs["maps"].values[:, 49]), present).max() < 8
    assert sphere.great_circle(windows.inputs["eyes"].values[:, -1], present).max() < 0.6
    assert (windows.inputs["plain"].values[..., 1:] > 0).all()


def test_the_others_heatmap_is_augmented_with_the_head_in_the_seconds_that_are_drawn():
    def one(corpus, now):
        address, reads = Address(jnp.int32(1), now, jnp.int32(3)), ("others_heatmap",)
        window, truth = augmented(corpus, address, reads, MOTION, jax.random.key(now), range(-1, 9))
        return window.others_heatmap, heatmaps.draw(truth)  # The other viewer moves as this one.

    drawn, expected = jax.jit(jax.vmap(one, (None, 0)))(corpus_with(), FRAMES[:8])
    assert_allclose(drawn[:, 10:19], expected[:, :9], atol=1e-5)
    assert np.any(drawn, axis=(0, 2, 3)).tolist() == [9 <= k < 19 for k in range(20)]


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.uint8, np.int64, bool])
def test_values_are_kept_and_a_step_of_nan_is_missing(dtype):
    values = np.random.default_rng(0).uniform(0, 250, (60, 2, 3)).astype(dtype)
    whole = {key: np.arange(6).reshape(3, 2) - 1e6 * k for k, key in enumerate(VIEWINGS)}
    gaps = Series(np.where(np.arange(60) == 52, np.nan, 1.0), 1)
    corpus = corpus_with(
        x={"u": Series(values[::-1], 1), "v": Series(values, 1)},
        whole=whole,
        gaps={"u": gaps, "v": gaps},
    )
    inputs = jax.tree.map(lambda x: x[0], windows_at(corpus, np.int32([55 * 30]))[0]).inputs
    assert_array_equal(inputs["x"].values, np.float32([*values[45:], *np.zeros((5, 2, 3))]))
    assert inputs["gaps"].valid.tolist() == [k != 52 and k < 60 for k in range(45, 65)]
    assert_array_equal(inputs["gaps"].values, inputs["gaps"].valid)
    assert_array_equal(
        inputs["whole"].values, whole["v", protocol.in_corpus_order(SPLIT.viewings)[3].viewer]
    )


GOOD = Series(np.zeros((300, 4)), 5)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"u": GOOD}, "'flow' of video 'v' is missing"),
        (dict.fromkeys(VIEWINGS[1:], GOOD), "'flow' of viewer 'a' in video 'u' is missing"),
        ({"u": GOOD, "v": Series(np.zeros((200, 4)), 5)}, "video 'v' runs from 0 to 40 s"),
        ({"u": GOOD, "v": Series(np.zeros((300, 4)), 5, start=9)}, "video 'v' runs from 9 to"),
        ({"u": GOOD, "v": Series(np.zeros((300, 3)), 5)}, r"video 'v' is .*\[steps, 3\].*4\]"),
        ({"u": GOOD, "v": Series(np.zeros((600, 4)), 10)}, "video 'v' is .* 10 steps a second"),
        ({"u": GOOD, "v": np.zeros((300, 4))}, "video 'v' is a plain array"),
        ({"u": GOOD, "v": Series(np.full((300, 4), np.inf), 5)}, "video 'v' has infinity"),
        ({"u": GOOD, "v": Series(np.tile([1, 2, 3, np.nan], (300, 1)), 5)}, "NaN beside numbers"),
        ({"u": GOOD, "v": "flow.npy"}, "video 'v' must be a fovjax.Series or an array"),
        ({"u": GOOD, ("v", "a"): GOOD}, "'flow' must be a dictionary whose keys are all"),
        (GOOD, "'flow' must be a dictionary"),
    ],
)
def test_a_faulty_input_is_refused_by_name(values, message):
    with pytest.raises(InputError, match=message):
        corpus_with(flow=values)


def test_a_series_in_true_seconds_is_refused_for_traces_that_count_frames():
    with pytest.raises(InputError, match="counts 30 frames of video as a second"):
        split_of(SPLIT.viewings, False).input("x", dict.fromkeys("uv", Series(np.zeros(360), 5)))


def test_what_will_not_fit_is_refused_before_it_is_read(monkeypatch):
    class Unreadable:
        shape, dtype = (300, 10**6), np.dtype("f2")

    given = SPLIT.input("flow", dict.fromkeys("uv", Series(Unreadable(), 5)))
    monkeypatch.setattr(memory, "of_host", lambda: (10**10, 13 * 10**8))
    check_room([given])
    with pytest.raises(InputError, match=r"need 2\.4 GB.*'flow'"):
        check_room([given, given])


def test_habits_come_from_the_same_persons_other_training_videos():
    def watched(video, seed):
        rest = (wandering(who, seed + k, video=video) for k, who in enumerate("bcd"))
        return [still("a", 0, 70)._replace(video=video), *rest]

    train = [*watched("u", 0), *watched("v", 10), *watched("w", 20)]
    wanted = [*train, *watched("test", 30), still("new", 0)]
    found = habits.of_viewings(train, wanted)
    height, speed = (found["test", "a"][habits.NAMES.index(x)] for x in ("height", "speed"))
    assert height > 0.5 > -0.5 > speed
    assert np.isnan(found["v", "new"]).all()
    changed = habits.of_viewings([*train[:8], *watched("w", 40)], wanted)
    assert_array_equal(changed["w", "b"], found["w", "b"])
    assert (changed["u", "b"] != found["u", "b"]).all()
