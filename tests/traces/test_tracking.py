"""Lost tracking and views that are reset, put into clean traces."""

import warnings

import numpy as np
import pandas as pd
import pytest

import fovjax
from fovjax import Trace, sphere
from fovjax.traces.playback import Cause
from tests.arrays import assert_allclose
from tests.helpers import direction
from tests.traces.test_playback import clean, late, rows_of

pytestmark = pytest.mark.filterwarnings("ignore:Dropped samples")


@pytest.mark.parametrize("to", [12, 40])
@pytest.mark.parametrize("then", [0, 50])
def test_tracking_may_be_lost_between_seeks_or_after_the_last(to, then):
    before, after = clean()[:200], clean(seconds=90)[800:][:then]
    lost = np.c_[to + np.arange(15) / 10, np.zeros((15, 2))]
    trace = Trace(*np.r_[before, lost, after].T)
    assert_allclose(rows_of(trace), np.r_[before, after])
    assert (trace.newest, trace.dropped) == (trace.time[-1], {Cause.LOST: 15})
    assert trace.now == np.r_[lost, after][-1, 0]


@pytest.mark.parametrize("speed", [0, 1])
def test_a_view_that_stays_reset_is_real_also_in_a_pause(speed):
    rows = clean()
    for count, dropped in [(15, 15), (40, 0)]:
        reset = np.c_[30 + speed * np.arange(count) / 10, np.zeros((count, 2))]
        trace = Trace(*np.r_[rows, reset].T)
        assert (trace.dropped.get(Cause.LOST, 0), trace.now) == (dropped, reset[-1, 0])


@pytest.mark.parametrize("filler", [np.nan, 999, 0])
@pytest.mark.parametrize("turn", [0, -90])
def test_a_turn_in_a_pause_with_no_tracking_is_no_movement(filler, turn):
    rows = clean()
    rows[200:, 1] += turn
    rows = np.insert(rows, 200, [[20, filler, filler]] * 30, axis=0)
    table = pd.DataFrame(rows, columns=["time", "lon", "lat"]).assign(video="v", viewer="a")
    with warnings.catch_warnings(action="ignore"):
        for trace in (Trace(*rows.T), fovjax.read_traces(table)["v"]["a"]):
            assert trace.breaks.tolist() == [200] * (turn != 0)


def test_a_tracker_that_never_finds_the_head_gives_no_sample():
    trace = Trace(np.arange(50) / 10, [-1] * 50, [-1] * 50)
    assert (len(trace), trace.now) == (0, 4.9)


def test_a_late_packet_of_lost_rows_does_not_set_the_clock_back():
    rows = clean()
    rows[285:290, 1:] = np.nan
    assert Trace(*late(rows, 285, 5, 10).T).now == 29.9


def logged(form, lon, lat):
    """Returns the values that a log of this form has, and the call that reads them."""
    if form == "lonlat":
        return np.c_[lon, lat], lambda t, x: Trace(t, *x.T)
    if form == "fractions":
        options = {"unit": "fractions", "positive_pitch": "up"}
        values = np.c_[lon / 360, lat / 180] + 0.5
        return values, lambda t, x: Trace.from_angles(t, *x.T, **options)
    if form == "vector":
        return direction(lon, lat), lambda t, x: Trace.from_vectors(t, x, axes="x,y,z")
    (sy, sp), (cy, cp) = (f(np.deg2rad([lon, -lat]) / 2) for f in (np.sin, np.cos))
    values = np.c_[cy * sp, sy * cp, -sy * sp, cy * cp]
    return values, lambda t, x: Trace.from_quaternions(t, x, preset="unity", center=0)


PLACEHOLDERS = [
    *(("lonlat", x) for x in ([0, 0], [-1, -1], [-999, 5], [5, 999.9], [-1000, 0], [3e38, 3e38])),
    *(("fractions", x) for x in ([0, 0], [-1, -1], [0.5, 0.5], [-999, -999])),
    *(("vector", x) for x in ([0, 0, 0], [1, 0, 0], [-1, -1, -1], [np.nan] * 3)),
    *(("quaternion", x) for x in ([0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, -1], [-1] * 4)),
]


@pytest.mark.parametrize(("form", "placeholder"), PLACEHOLDERS, ids=str)
@pytest.mark.parametrize("rate", [1, 10, 90])
def test_lost_tracking_is_dropped_wherever_it_is(form, placeholder, rate):
    time, lon, lat = clean(rate=rate, seconds=60 if rate == 1 else 10).T
    lon, lat = (150 + lon / 10, lat / 10) if rate == 1 or placeholder[0] == -1000 else (lon, lat)
    for lost in (np.s_[:8], np.s_[20:21], np.s_[20:45], np.s_[-3:], np.s_[-1:], np.s_[20:50:2]):
        values, read = logged(form, lon, lat)
        values[lost] = placeholder
        with pytest.warns(UserWarning, match="lost tracking"):
            trace = read(time, values)
        assert_allclose(rows_of(trace), np.delete(np.c_[time, lon, lat], lost, axis=0), atol=1e-6)
        assert trace.dropped == {Cause.LOST: len(time[lost])}


def test_a_tracker_that_freezes_at_zero_is_noticed_close_to_the_centre():
    time, lon, lat = clean().T
    lon, lat = lon / 10, lat / 10
    lon[100:110] = lat[100:110] = 0
    assert Trace(time, lon, lat).dropped == {Cause.LOST: 10}


REAL = {
    "a mouse that never moves": [0] * 50,
    "a mouse that rests and is dragged": [0] * 50 + [30, 60, 90] + [90] * 20,
    "a mouse that rests and is flicked": [0] * 50 + [90] * 20,
    "a mouse that is brought back": [90] * 20 + [60, 30] + [0] * 30 + [12, 24],
    "a view that is reset": [120] * 20 + [0] * 30 + [2, 4, 6],
    "a quick turn through the centre": [-81.5, -80, -40, 0, 40, 80, 81.5],
    "a quick turn that ends there": [121, 120, 80, 40, 0, 0, 0],
    "a quick turn elsewhere": [20] * 20 + [170] * 20,
    "a longitude that counts on": list(range(0, 1500, 20)),
}


@pytest.mark.parametrize("name", REAL)
def test_real_movements_are_kept(name):
    lon = np.array(REAL[name], float)
    trace = Trace(np.arange(len(lon)) / 10, lon, 0 * lon)
    assert_allclose(trace.lon, sphere.wrap(lon))
    assert not len(trace.breaks)
