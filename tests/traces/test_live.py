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
    end = int(trace.time.searchsorted(trace.now, "right"))
    start = max(trace.time.searchsorted(trace.now - 10) - 16, trace.since_break(end - 1))
    samples = (column[start:end] for column in (trace.time, trace.lon, trace.lat))
    return [trace.now, trace.time[end - 1] in trace.pauses, *np.concatenate(list(samples))]


def assert_same_throughout(rows, every):
    log = live.LiveLog(Convention(), "me")
    with warnings.catch_warnings(action="ignore"):
        for count in range(1, rows.shape[1] + 1):
            log.add("lonlat", rows[:, count - 1 : count])
            if count % every == 0:
                assert_array_equal(
                    history(log.trace()), history(Trace(*rows[:, :count])), str(count)
                )


@pytest.mark.parametrize("seed", [0, 6, 11, 13])
def test_through_any_events(seed):
    events = np.random.default_rng(seed).permutation(EVENTS)
    assert_same_throughout(eventful(seed, events, rate=(5, 30, 60)[seed % 3]), 5 + 30 * (seed % 3))


@pytest.mark.parametrize("event", ["pause", "zeros"])
def test_through_an_event_that_is_longer_than_what_is_kept(event):
    assert_same_throughout(eventful(0, [event], lasting=90), 53)


@pytest.mark.parametrize("kind", ["playing", "paused", "lost", "looping", "resting"])
def test_a_day_of_samples_is_not_kept(kind):
    log, kept = live.LiveLog(Convention(), None), []
    for start in range(0, 86_000, 2000):
        clock = start + np.arange(10_000) / 5
        time = {"paused": clock.clip(0, 50), "looping": clock % 700}.get(kind, clock)
        shown = {"lost": clock < 50, "resting": 0}.get(kind, 1)
        log.add("lonlat", np.array([time, shown * (90 + 9 * np.sin(clock)), shown * np.cos(clock)]))
        kept.append(log._rows.shape[1] + log._count)
    assert max(kept) < 800


def test_mixed_movements_are_refused_once_and_then_forgotten():
    log, time = live.LiveLog(Convention(), None), np.arange(200) / 30
    log.add("lonlat", np.array([time, 90.0 * (np.arange(200) % 2) + time, time]))
    with pytest.raises(InputError, match="leaps to and fro"):
        log.trace()
    assert not len(log.trace())
    log.add("lonlat", np.array([time + 7, time, time]))
    assert len(log.trace()) == 200
