"""A log that is fed sample by sample has the recent history that the whole log has."""

import warnings

import numpy as np
import pytest

from fovjax import InputError, Trace
from fovjax.traces import live
from fovjax.traces.options import Convention
from tests.arrays import assert_array_equal

EVENTS = ("pause", "stall", "back", "far back", "forward", "zeros", "nan", "restart")


def eventful(seed, events, rate=30, lasting=3.0):
    """Rows of time, lon and lat, with some seconds of plain playback around each event."""
    rng, now, times, lost = np.random.default_rng(seed), 0.0, [], []

    def play(seconds, speed=1, filler=None):
        nonlocal now
        for _ in range(round(seconds * rate)):
            times.append(now := now + speed / rate)
            lost.append(filler)

    play(16)
    for event in events:
        now = {"back": max(now - 3, 0), "far back": now / 5, "restart": 0}.get(event, now)
        now += 25 * (event == "forward")
        if event in ("pause", "stall"):
            play(lasting if event == "pause" else 0.8, speed=0)
        elif event in ("zeros", "nan"):
            play(lasting, filler=0.0 if event == "zeros" else np.nan)
        play(rng.choice([2, 6, 15]))
    wave = np.arange(len(times)) / rate + rng.uniform(0, 9)
    rows = np.array([times, 100 + 60 * np.sin(wave / 2), 20 * np.cos(wave / 1.3)])
    for index, filler in enumerate(lost):
        rows[1:, index] = rows[1:, index] if filler is None else filler
    return rows


def history(trace):
    """All that a forecast at `trace.now` reads of a trace."""
    end = int(trace.time.searchsorted(trace.newest, "right"))
    start = max(trace.time.searchsorted(trace.newest - 10) - 16, trace.since_break(end - 1))
    samples = (column[start:end] for column in (trace.time, trace.lon, trace.lat))
    return [trace.now, trace.time[end - 1] in trace.pauses, *np.concatenate(list(samples))]


def assert_same_throughout(rows, every):
    log = live.LiveLog(Convention(), "me")
    with warnings.catch_warnings(action="ignore"):
        for count in range(every, rows.shape[1] + 1, every):
            log.add("lonlat", rows[:, count - every : count - 1])
            assert log.add_one("lonlat", *rows[:, count - 1])
            assert_array_equal(history(log.trace()), history(Trace(*rows[:, :count])), str(count))


@pytest.mark.parametrize("seed", [0, 6, 11, 13])
def test_through_any_events(seed):
    events = np.random.default_rng(seed).permutation(EVENTS)
    assert_same_throughout(eventful(seed, events, rate=(5, 30, 60)[seed % 3]), 5 + 30 * (seed % 3))


@pytest.mark.parametrize("event", ["pause", "zeros"])
def test_through_an_event_that_is_longer_than_what_is_kept(event):
    assert_same_throughout(eventful(0, [event], lasting=90), 53)


@pytest.mark.parametrize("kind", ["playing", "paused", "lost", "looping", "resting"])
def test_a_day_of_samples_is_not_kept(kind):
    log, kept = live.LiveLog(Convention(time_unit="s"), None), []
    for start in range(0, 86_000, 2000):
        clock = start + np.arange(2000.0)
        time = {"paused": clock.clip(0, 50), "looping": clock % 700}.get(kind, clock)
        shown = {"lost": clock < 50, "resting": 0}.get(kind, 1)
        log.add("lonlat", np.array([time, shown * (90 + 9 * np.sin(clock)), shown * np.cos(clock)]))
        kept.append(log._rows.shape[1] + len(log._waiting))
    assert max(kept) < 800


def test_mixed_movements_are_refused_once_and_then_forgotten():
    log, time = live.LiveLog(Convention(), None), np.arange(200) / 30
    log.add("lonlat", np.array([time, 90.0 * (np.arange(200) % 2) + time, time]))
    with pytest.raises(InputError, match="leaps to and fro"):
        log.trace()
    assert not len(log.trace())
    log.add("lonlat", np.array([time + 7, time, time]))
    assert len(log.trace()) == 200


def fed(rows, form="lonlat", packet=150, **options):
    """Feed a log in packets, and return the error that it ends with, or None."""
    log, error = live.LiveLog(Convention(**options), None), None
    for start in range(0, rows.shape[1], packet):
        log.add(form, rows[:, start : start + packet])
        try:
            error = log.trace() and None
        except InputError as refusal:
            error = str(refusal)
    return error


ANGLES = {"form": "angles", "positive_yaw": "right", "positive_pitch": "up", "center": 0}


@pytest.mark.parametrize(
    ("scale", "options", "message"),
    [
        ([1, np.pi / 180, np.pi / 180], {}, "unit=radians"),
        ([1, 1 / 360, 1 / 180], {}, "unit=fractions"),
        (
            [1, np.pi / 180, np.pi / 180],
            {"form": "angles", "preset": "unity-skybox"},
            "unit=radians",
        ),
        ([1, 1, 1], ANGLES | {"unit": "radians"}, "unit=degrees"),
        ([1, 1, 1], ANGLES | {"unit": "fractions"}, "fractions are above 1"),
        ([1000, 1, 1], {}, "time_unit=ms"),
        ([1, 1, 1], {"time_unit": "ms"}, "time_unit=s"),
        ([30, 1, 1], {}, "fps=30"),
        ([1 / 600, 1, 1], {}, "unit of time is in doubt"),
    ],
)
def test_the_wrong_units_are_refused_for_as_long_as_they_come(scale, options, message):
    time = np.arange(1200) / 30
    rows = np.array([time, 100 + 40 * np.sin(time / 2), 20 * np.cos(time / 1.3)])
    for count in (900, 1200):
        assert message in fed((rows * np.c_[scale]).round(9)[:, :count], **options)


def test_the_wrong_units_show_in_a_fast_noisy_log_and_in_angles_that_wrap():
    time, noise = np.arange(20_000) / 1000, np.random.default_rng(0).normal(0, 0.05, (2, 20_000))
    degrees = np.array([100 + 40 * np.sin(time / 2), 20 * np.cos(time / 1.3)]) + noise
    assert "unit=radians" in fed(np.array([time, *np.deg2rad(degrees % 360)]), packet=5000)
    assert "time_unit=ms" in fed(np.array([1000 * time, *degrees])[:, ::2], packet=2000)


def test_a_calm_viewer_a_slow_log_and_a_named_unit_are_served():
    time, noise = np.arange(1800) / 30, np.random.default_rng(0).normal(0, 0.1, (2, 1800))
    drift = np.array([np.sin(time / 3), np.cos(time / 4) / 2])
    for directions, options in [
        (drift + noise, {}),  # As radians, this would be a violent shaking.
        (drift * (time < 12), {}),
        (drift * 2, {}),  # As radians, this would be a viewer who mostly looks up or down.
        (drift * [[4], [4]], {}),
        (drift + 90 * (time < 1) * np.array([[1], [0]]), {}),
        (np.ones_like(drift), {}),
        (drift, {"unit": "degrees"}),
    ]:
        assert fed(np.array([time, *directions]), **options) is None
    hours = np.arange(0, 12_000, 2.0)
    assert fed(np.array([hours, 90 * np.sin(hours / 9), np.cos(hours)]), packet=1000) is None
    assert fed(np.array([150 * time, *(50 * drift)]), time_unit="s") is None
