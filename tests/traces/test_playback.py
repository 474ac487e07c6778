"""Pauses, seeks, stale rows and rows out of order, put into clean traces."""

import functools

import numpy as np
import pytest

import fovjax
from fovjax import InputError, Trace, sphere
from fovjax.traces import passes
from fovjax.traces.playback import Cause
from tests.arrays import assert_allclose, assert_array_equal
from tests.helpers import direction

pytestmark = pytest.mark.filterwarnings("ignore:Dropped samples")

predictor = functools.cache(fovjax.load)


def clean(seed=0, rate=10, seconds=30):
    """Rows of time, lon and lat for a head that wanders at least 50° from the picture's centre."""
    rng, time = np.random.default_rng(seed), np.arange(seconds * rate) / rate
    waves = np.sin(time[:, None] * rng.uniform(0.2, 1.5, 4) + rng.uniform(0, 6, 4))
    return np.c_[time, 110 + 25 * waves[:, :2].sum(axis=1), 10 * waves[:, 2:].sum(axis=1)]


def rows_of(trace):
    return np.c_[trace.time, trace.lon, trace.lat]


def pause(row, count, turn=-120):
    """Rows at one time, during which the head turns away from where `row` has it."""
    return row + np.linspace(0, 1, count)[:, None] * [0, turn, 0]


@pytest.mark.parametrize("seed", range(40))
def test_faults_leave_the_directions_outside_them_unchanged(seed):
    rng = np.random.default_rng(seed)
    rate = rng.choice([5, 10, 30, 90])
    truth = clean(seed, rate, 60)
    log, expected, breaks = [truth[: 5 * rate]], [truth[: 5 * rate]], []
    for start in range(5, 55, 10):
        part, at = truth[start * rate :][: 10 * rate], rng.integers(3 * rate, 5 * rate)
        size = rng.integers(rate + 1, 2 * rate)
        before, after = part[:at], part[at + size :]
        fault = rng.choice(["pause", "back", "forward", "lost"])
        if fault == "pause":  # The head comes back to where it goes on from.
            log += [before, pause(part[at], size)[::-1], part[at + 1 :]]
        elif fault == "back":
            log += [before, part[at : at + size] + np.array([0, rng.uniform(0, 90), 0]), part[at:]]
        elif fault == "forward":
            log += [before, after]
        else:
            code = rng.choice([0, -1, -999, np.nan])
            log += [before, np.c_[part[at : at + size, 0], np.full((size, 2), code)], after]
        expected += [part] if fault in ("pause", "back") else [before, after]
        breaks.append((part[at] if fault in ("pause", "back") else after[0])[0])
    lead_in = np.tile([rng.uniform(1, 300), 170, 0], (rng.integers(30), 1))
    log = np.concatenate([lead_in, *log, truth[55 * rate :]])
    trace = Trace(*log.T)
    assert_allclose(rows_of(trace), np.concatenate([*expected, truth[55 * rate :]]), atol=1e-9)
    assert_array_equal(trace.time[trace.breaks], breaks)
    assert len(trace) + sum(trace.dropped.values()) == len(log)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["crowd", "persistence", "linear", "truncated_linear"])
def test_a_forecast_during_a_pause_is_near_the_newest_direction(model):
    predict = predictor(model).predict
    audience = fovjax.Audience([Trace(*clean(100 + k).T) for k in range(20)])
    for seed in range(12):
        rng = np.random.default_rng(seed)
        rate = rng.choice([5, 10, 30, 90])
        played = clean(seed, rate)[: rng.integers(1, 30 * rate)]
        paused = pause(played[-1], rng.integers(rate, 5 * rate), rng.uniform(-170, 170))
        trace, newest = Trace(*np.r_[played, paused].T), direction(*paused[-1:, 1:].T)
        assert trace.pauses.tolist() == [paused[-1, 0]]
        for forecast in (predict(trace), predict(trace, audience)):
            assert forecast.times[0] == paused[-1, 0]
            assert sphere.great_circle(direction(*forecast.centers()[:1].T), newest) < 5


@pytest.mark.slow
@pytest.mark.parametrize("to", [0, 8.03, 17, 19.5, 25])
@pytest.mark.parametrize("turn", [0, 70])
@pytest.mark.parametrize("count", [1, 3, 15])
def test_after_a_seek_the_history_starts_anew(to, turn, count):
    before, predict = clean()[:201], predictor("crowd").predict
    after = np.c_[to + np.arange(count) / 10, before[-1, 1] + turn + np.arange(count), [5] * count]
    both, alone = predict(Trace(*np.r_[before, after].T)), predict(Trace(*after.T))
    assert both.times[0] == after[-1, 0]
    assert_array_equal(both.mean, alone.mean)


def test_a_still_head_may_seek_back_too():
    time = np.r_[0:200, 120:123] / 10
    trace = Trace(time, np.full(203, 40), np.full(203, 5))
    assert (trace.now, trace.time[-1], trace.breaks.tolist()) == (12.2, 19.9, [120, 123])


@pytest.mark.parametrize(("rate", "ticks"), [(90, 47), (90, 4), (30, 24), (10, 4), (60, 1)])
def test_a_slow_clock_is_no_pause_but_can_pause(rate, ticks):
    rows = clean(rate=rate)
    rows[:, 0] = np.floor(rows[:, 0] * ticks + 1e-9) / ticks
    trace = Trace(*rows.T)
    assert (len(trace), len(trace.breaks), trace.dropped) == (30 * ticks, 0, {})
    tick = rows[rows[:, 0] == trace.time[5], 1]
    assert trace.lon[5] == pytest.approx(tick[0] if ticks < 10 else tick.mean(), abs=0.05)
    paused = pause(rows[-1], 3 * rate)
    assert_allclose(rows_of(Trace(*np.r_[rows, paused].T))[-1], paused[-1])


@pytest.mark.parametrize("clock", ["uneven ticks", "after a pause", "newest first", "rounded"])
def test_a_slow_clock_puts_no_direction_ahead_of_its_time(clock):
    frame = np.arange(600)
    ticks = np.cumsum(np.r_[0, np.random.default_rng(0).choice([15, 30], 40)])
    time = ticks[ticks.searchsorted(frame, "right") - 1] / 60
    time = np.floor(frame / 60 + 0.501) if clock == "rounded" else time
    rows = np.c_[time, frame / 6 - 50, np.full(600, 5)]
    rows = np.r_[rows[[0] * 300], rows] if clock == "after a pause" else rows
    trace = Trace(*rows[:: -1 if clock == "newest first" else 1].T)
    assert len(trace) == len(np.unique(time))
    assert_allclose(trace.lon[1:-1], 10 * trace.time[1:-1] - 50, atol=0.1)


def test_a_shuffled_log_is_refused_only_if_the_rows_of_a_slow_tick_differ():
    shuffled, rows = np.random.default_rng(0).permutation, clean(rate=5)
    assert_allclose(rows_of(Trace(*shuffled(np.r_[rows, rows]).T)), rows)
    rows = clean(rate=60)
    rows[:, 0] = np.floor(rows[:, 0] * 4 + 1e-9) / 4
    with pytest.raises(InputError, match="ticks slowly and the rows are shuffled"):
        Trace(*shuffled(rows).T)


def test_a_clock_that_catches_up_or_a_rate_that_changes_is_no_pause():
    rows = clean(rate=30)
    rows[100:115, 0] = rows[100, 0]
    faster = np.repeat(rows[:90], 4, axis=0)
    assert not Trace(*np.r_[faster, rows[90:]].T).dropped


@pytest.mark.parametrize("creep", [0, 1e-6, 1e-3])
@pytest.mark.parametrize("played", [0, 1, 200])
def test_a_pause_may_creep_and_may_be_most_of_the_log(creep, played):
    paused = pause(clean()[200], 500)
    paused[:, 0] += creep * (np.arange(500) % 2)
    trace = Trace(*np.r_[clean()[200 - played : 200], paused].T)
    assert_allclose(rows_of(trace)[played:], paused[-1:])


def test_the_order_of_a_pause_is_read_backward_too_but_not_guessed():
    rows = np.r_[clean()[:200], pause(clean()[200], 30)]
    assert_array_equal(rows_of(Trace(*rows[::-1].T)), rows_of(Trace(*rows.T)))
    with pytest.raises(InputError, match="shuffled"):
        Trace(*np.random.default_rng(0).permutation(rows).T)


def test_no_frame_lies_between_the_two_sides_of_a_break():
    for rate in (5, 30, 90):
        rows = np.c_[np.arange(4 * rate) / rate, np.repeat([20, 140], 2 * rate), [5] * 4 * rate]
        track = Trace(
            *np.insert(rows, 2 * rate, pause(rows[2 * rate], rate)[::-1], axis=0).T
        ).track()
        lon = sphere.to_lonlat(track.directions[track.valid])[0]
        assert set(lon.round()) == {20, 140}
        assert not track.valid[59]


LEAD_INS = {
    "frozen within the video": [12.05] * 30,
    "frozen at the end of the previous video": [180] * 30,
    "one row": [1.247],
    "running on from the previous video": np.arange(1700, 1800) / 10,
    "running on just past this video's end": np.arange(300, 306) / 10,
    "running while the video loads": np.arange(35) / 10,
    "three rows": [0, 0.1, 0.2],
    "two resets": [180, 180, 0, 0.1, 0.2, 0.3, 0.4],
    "not begun": [-1] * 5,
}


@pytest.mark.parametrize("name", LEAD_INS)
def test_rows_from_before_playback_are_dropped(name):
    stale = [[time, -60, 20] for time in LEAD_INS[name]]
    with pytest.warns(UserWarning, match="stale"):
        trace = Trace(*np.r_[stale, clean()].T)
    assert_allclose(rows_of(trace), clean())
    assert (trace.now, len(trace.breaks), trace.dropped) == (29.9, 0, {Cause.STALE: len(stale)})


@pytest.mark.parametrize(("at", "row"), [(99, [500, 9, 9]), (99, [0, 0, 0]), (300, [0, 0, 0])])
def test_a_glitch_of_the_clock_is_no_seek(at, row):
    trace = Trace(*np.insert(clean(), at, [row] * 3, axis=0).T)
    assert_allclose(rows_of(trace), clean())
    assert (trace.now, len(trace.breaks)) == (29.9, 0)


def late(rows, at, count, by):
    return np.r_[rows[:at], rows[at + count :][:by], rows[at:][:count], rows[at + count + by :]]


DISORDERS = {
    "a ring buffer": lambda rows: np.roll(rows, 17, axis=0),
    "a late row": lambda rows: late(rows, 50, 1, 8),
    "a late packet": lambda rows: late(rows, 50, 20, 30),
    "the last packet is late": lambda rows: late(rows, 270, 10, 20),
    "packets in any order": lambda rows: rows.reshape(10, 30, 3)[[3, 0, 9, 1, 2, 7, 8, 4, 6, 5]],
    "packets that overlap": lambda rows: np.r_[rows[:120], rows[100:220], rows[200:]],
    "swapped pairs": lambda rows: rows.reshape(-1, 2, 3)[:, ::-1],
}


@pytest.mark.parametrize("name", DISORDERS)
def test_rows_that_are_merely_out_of_order_are_no_seek(name):
    for seed in range(5):
        trace = Trace(*DISORDERS[name](clean(seed)).reshape(-1, 3).T)
        assert_allclose(rows_of(trace), clean(seed))
        assert (trace.now, len(trace.breaks), trace.dropped) == (29.9, 0, {})


@pytest.mark.parametrize(("count", "by"), [(1, 4), (5, 3), (8, 20)])
@pytest.mark.parametrize("then", [0, 30])
def test_a_late_or_repeated_packet_in_a_second_pass_is_no_further_seek(count, by, then):
    first, second = clean(0), clean(1)[100 : 150 + count + by + then]
    repeated = np.insert(second, 50 + count + by, second[50:][:count], axis=0)
    logs = second, late(second, 50, count, by), repeated
    expected, *traces = (Trace(*np.r_[first, x].T) for x in logs)
    for trace in traces:
        assert_allclose(rows_of(trace), rows_of(expected))
        assert (trace.now, trace.breaks.tolist()) == (expected.now, expected.breaks.tolist())


def test_two_parts_in_the_wrong_order_are_sorted_although_one_has_a_gap():
    rows = np.delete(clean(), np.s_[200:230], axis=0)
    trace = Trace(*np.roll(rows, -100, axis=0).T)
    assert (trace.now, trace.breaks.tolist(), trace.dropped) == (29.9, [200], {})


def test_a_few_samples_may_come_in_any_order():
    for seed in range(200):
        rows = clean(seed, rate=[1, 2, 10][seed % 3])[: 2 + seed % 12]
        trace = Trace(*np.random.default_rng(seed).permutation(rows).T)
        assert_allclose(rows_of(trace), rows)
        assert (trace.now, len(trace.breaks)) == (rows[-1, 0], 0)


@pytest.mark.parametrize("count", [12, 40])
def test_a_shuffled_fraction_of_a_second_is_sorted(count):
    for seed in range(20):
        rows = clean(seed, rate=120)[:count]
        assert_allclose(rows_of(Trace(*np.random.default_rng(seed).permutation(rows).T)), rows)


def test_jitter_at_the_start_of_the_video_is_no_reset():
    for seed in range(30):
        rng, rows = np.random.default_rng(seed), clean(seed, rate=120, seconds=1)
        rows[:, 0] = np.cumsum(rng.exponential(1 / 120, 120)) + rng.uniform(0, 0.8 / 120, 120)
        assert not Trace(*rows.T).dropped


def test_rows_that_were_saved_twice_are_no_seek_though_they_have_gaps():
    for seed in range(30):
        rows = clean(seed, rate=2, seconds=20)
        rows[:, 0] = np.cumsum(np.random.default_rng(seed).exponential(0.5, len(rows)))
        trace = Trace(*np.r_[rows, rows].T)
        assert_allclose(rows_of(trace), rows)
        assert not trace.dropped


def test_a_few_copies_of_a_row_are_no_pause():
    trace = Trace(*np.repeat(clean(), np.tile([1, 3, 1, 1, 4, 1], 50), axis=0).T)
    assert (len(trace), len(trace.breaks), trace.dropped) == (300, 0, {})


@pytest.mark.parametrize("shift", [0, 0.5])
def test_a_second_pass_near_the_first_is_not_mixed_with_it(shift):
    first = clean(rate=1, seconds=20 if shift else 60)
    second = clean(rate=1, seconds=60) + np.array([shift, 4, 0])
    assert_allclose(rows_of(Trace(*np.r_[first, second].T))[-60:], second)


@pytest.mark.parametrize("at", [10, 25, 40])
def test_a_late_packet_does_not_undo_a_seek_back_to_what_was_not_watched(at):
    rows = clean(seconds=110)
    trace = Trace(*np.r_[rows[1000:1050], late(rows[50:110], at, 2, 6)].T)
    assert (trace.now, len(trace), trace.breaks.tolist()) == (10.9, 110, [60])


def test_garbage_takes_a_bounded_number_of_rounds(monkeypatch):
    rounds, find = [], passes.find
    monkeypatch.setattr(passes, "find", lambda *x: rounds.append(1) or find(*x))
    row = np.arange(2000)
    Trace(np.r_[row % 20 / 10, row / 2], np.r_[row // 20 % 2 * 90, [45] * 2000], [5] * 4000)
    assert len(rounds) <= 10
    row = np.arange(24_000)
    with pytest.raises(InputError, match="steps back 1,199 times"):
        Trace(4000 - row // 20 * 3 + row % 20 / 10, row // 20 % 2 * 90, [5] * len(row))


def test_a_trace_does_not_share_the_buffers_of_its_player():
    buffers = clean().T.copy()
    trace = Trace(*buffers)
    buffers[:] = 0
    assert_allclose(rows_of(trace), clean())


@pytest.mark.parametrize("offset", [-1e-9, -0.001, 0.001])
def test_a_second_pass_that_stands_beside_a_row_of_the_first_has_not_paused(offset):
    first, second = np.arange(600) / 30, np.arange(150, 301) / 30 + offset
    time = np.concatenate([first, second])
    trace = Trace(time, np.where(np.arange(len(time)) < 600, 10, 100) + time, 0 * time + 5)
    assert not len(trace.pauses)
    assert trace.time[trace.since_break(int(trace.time.searchsorted(trace.now)))] == second[0]
