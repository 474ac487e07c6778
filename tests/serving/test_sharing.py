"""Sessions that share give the forecasts of an audience that holds their samples so far."""

import copy
import gc
import pickle
import threading

import numpy as np
import pytest

from fovjax import Audience, InputError, Trace
from fovjax.serving import sharing
from fovjax.serving.live_rosters import LiveRoster
from fovjax.traces import live
from tests.arrays import assert_allclose, assert_array_equal
from tests.serving.common import load, part, trace

NOBODY = Trace([], [], [])


def joined(audience, viewer=None, **options):
    return load().session(audience, viewer, share=True, **options)


def feed(session, whole, start, end):
    kept = (whole.time > start) & (whole.time <= end)
    session.add(whole.time[kept], whole.lon[kept], whole.lat[kept])
    return session


def swaying(k, time):
    return Trace(time, 70 * np.sin(time + k) + 40 * k, 20 * np.cos(time / 2 - k), f"p{k}")


def until(whole, end):
    return part(whole, whole.time <= end, whole.viewer)


def chosen(audience, now, me=NOBODY, most=64):
    return audience.others(me, slice(0, 0), round(30 * now), most)


def shown(audience, now, me=NOBODY):
    """What a model is shown of the others, in the order of their ids."""
    others = chosen(audience, now, me)
    return others.seconds(round(30 * now))[np.argsort([x.label for x in others.viewers])]


def names(audience, now, me=NOBODY, most=64):
    return sorted(str(x.label) for x in chosen(audience, now, me, most).viewers)


@pytest.mark.parametrize(("rate", "step"), [(1, 2.0), (5, 0.4), (30, 0.5), (90, 7.0)])
def test_the_others_are_shown_as_their_traces_so_far_would_be(rate, step):
    audience, leads = Audience(), (-4, 0, 0.7, 2, 9, 25)
    wholes = [swaying(k, np.arange(0.013 * k, 110, 1 / rate)) for k in range(len(leads))]
    sessions = [joined(audience, x.viewer) for x in wholes]
    for session, whole, lead in zip(sessions, wholes, leads, strict=True):
        feed(session, whole, -1, 8 + lead)
    for now in np.arange(8 + step, 70, step):
        for session, whole, lead in zip(sessions, wholes, leads, strict=True):
            feed(session, whole, now - step + lead + 1e-9, now + lead + 1e-9)
        recorded = Audience(until(x, now + k + 1e-9) for x, k in zip(wholes, leads, strict=True))
        assert_allclose(shown(audience, now), shown(recorded, now), atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_pauses_seeks_and_lost_tracking_are_shown_as_in_a_trace(seed):
    rng, audience, time, rows = np.random.default_rng(seed), Audience(replay=True), 10.0, []
    session, lon = joined(audience, "p"), 0.0
    for event in rng.choice(["play", "play", "pause", "back", "forth", "lost"], 14):
        time += {"back": -5, "forth": 4}.get(event, 0)
        for stage in (event, "play"):
            for _ in range(15):
                time, lon = time + 0.1 * (stage != "pause"), lon + rng.normal(0, 2)
                rows.append((time, np.nan if stage == "lost" else lon, 5.0))
                session.add(*rows[-1])
        expected = Audience([session.trace])
        assert_allclose(shown(audience, time - 3), shown(expected, time - 3), atol=1e-6)


@pytest.mark.parametrize("viewer", [None, "guest", "me"])
def test_a_sessions_samples_never_reach_its_own_forecast(viewer):
    audience, wholes = Audience(), [trace(None, k, end=40) for k in range(9)]
    me, *others = (
        feed(joined(audience, viewer if k == 0 or viewer != "me" else k), x, -1, 20 + k)
        for k, x in enumerate(wholes)
    )
    expected = load().predict(until(wholes[0], 20), Audience(x.trace for x in others), 19).mean
    resumed = pickle.loads(pickle.dumps(me))
    for given in (me, me.trace, copy.copy(me), copy.deepcopy(me), resumed):
        own = getattr(given, "audience", audience)
        assert_allclose(load().predict(given, own, 19).mean, expected, atol=1e-4)
    forecasts = load().predict_batch([me, *others], now=[19] + [None] * 8)
    assert_allclose(forecasts[0].mean, expected, atol=1e-4)


def test_a_viewer_who_reconnects_is_not_their_own_audience():
    audience, whole = Audience([trace("old", 1)]), trace("me", 0)
    feed(joined(audience, "me"), whole, -1, 25)
    again = feed(joined(audience, "me"), whole, -1, 15)
    assert names(audience, 15, again.trace) == ["old"]
    assert names(audience, 15) == ["me", "me", "old"]


def test_a_session_shares_only_if_asked_and_a_copy_never_does():
    audience, whole = Audience(), trace("p", 0)
    feed(load().session(audience, "quiet"), whole, -1, 25)
    session = feed(joined(audience, "p"), whole, -1, 15)
    feed(copy.copy(session), whole, 15, 25)
    assert_allclose(shown(audience, 15), shown(Audience([until(whole, 15)]), 15), atol=1e-6)
    with pytest.raises(InputError, match="needs an audience"):
        joined(None)


def test_a_session_that_moves_to_another_audience_takes_its_new_samples_there():
    first, second, whole = Audience(), Audience(), trace("p", 0)
    session = feed(joined(first, "p"), whole, -1, 15)
    session.audience = second
    feed(session, whole, 15, 22)
    for audience, end in ((first, 15), (second, 22)):
        assert_allclose(shown(audience, 15), shown(Audience([until(whole, end)]), 15), atol=1e-6)


def test_the_sample_favours_those_who_are_furthest_ahead():
    audience, whole = (
        Audience([trace("left", 1, end=21), trace("done", 2, end=60)]),
        trace(0, 0, 0, 60),
    )
    sessions = [feed(joined(audience, f"{k:03}"), whole, -1, 20 + k / 5) for k in range(100)]
    assert names(audience, 20, most=8) == [f"{k:03}" for k in range(93, 100)] + ["done"]
    feed(sessions[3], whole, 20.6, 55)
    assert {"003", "099", "done"} <= set(names(audience, 20, most=8))


def test_viewers_at_other_places_in_the_video_take_no_slot():
    audience = Audience()
    kept = [feed(joined(audience, k), trace(k, k, 500, 520), 0, 999) for k in range(9)]
    kept.append(feed(joined(audience, "near"), trace("near", 0), -1, 17))
    assert names(audience, 20, most=2) == ["near"]


def test_refused_samples_are_not_shared_and_their_own_session_hears_of_it():
    audience, time = Audience(), np.arange(200) / 10
    kept = joined(audience, "milliseconds"), joined(audience, "upside down")
    kept[0].add(np.arange(20) * 1.5 + 5, time[:20], 0 * time[:20])
    kept[1].add(time, time, 170 + 0 * time)
    kept[0].add(np.arange(1, 200) * 33.0 + 40, time[1:], 0 * time[1:])
    assert names(audience, 15) == names(audience, 6600) == []
    for session in kept:
        with pytest.raises(InputError):
            session.predict()


def test_adding_samples_reads_no_log(monkeypatch):
    audience, whole = Audience(), trace("p", 0)
    session = feed(joined(audience, "p"), whole, -1, 12)
    shown(audience, 12)
    monkeypatch.setattr(live, "_catch_up", None)
    assert feed(session, whole, 12, 20).log.latest == 20


def test_threads_may_share_while_others_forecast():
    audience, wholes = Audience(), [trace(f"p{k}", k, end=25, rate=30) for k in range(4)]
    sessions = [joined(audience, x.viewer) for x in wholes]

    def watch(session, whole):
        for k, row in enumerate(zip(whole.time[:-30], whole.lon, whole.lat, strict=False)):
            session.add(*row)
            if k % 10 == 0:
                shown(audience, row[0], session.trace)
        session.add(whole.time[-30:], whole.lon[-30:], whole.lat[-30:])

    threads = [threading.Thread(target=watch, args=x) for x in zip(sessions, wholes, strict=True)]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    assert_allclose(shown(audience, 18), shown(Audience(wholes), 18), atol=1e-6)


def event(audience, seconds):
    """Six viewers watch, and one is replaced every 5 s. It yields after each of those steps."""
    sessions = []
    for now in range(0, seconds, 5):
        sessions = [*sessions[-5:], joined(audience, f"p{now}")]
        for k, session in enumerate(sessions):
            time = now + np.arange(25) / 5
            session.add(time, 9 * np.sin(time + k) + 40 * k, 0 * time + 7)
            shown(audience, now + 2, session.trace)
        yield now


def test_a_long_event_holds_no_more_than_a_short_one():
    audience, held = Audience(), {}
    for now in event(audience, 500):
        if now in (200, 490):
            gc.collect()
            kinds = live.LiveLog, LiveRoster, Trace
            held[now] = len(audience), sum(type(x) in kinds for x in gc.get_objects())
    assert held[490] == held[200]
    assert len(audience) < 20


def test_of_many_who_leave_together_only_so_many_are_kept(monkeypatch):
    monkeypatch.setattr(sharing, "_MOST_DEPARTED", 5)
    audience, whole = Audience(), trace("p", 0)
    for k in range(20):
        feed(joined(audience, k), whole, -1, 20)
    assert len(names(audience, 15)) == len(audience) == 5


@pytest.mark.parametrize("replay", [False, True])
def test_what_is_kept_is_saved_as_the_audience_of_the_replay(replay, tmp_path):
    audience, wholes = Audience(replay=replay), [trace(f"p{k}", k, end=200) for k in range(3)]
    sessions = [joined(audience, x.viewer) for x in wholes]
    for now in range(0, 200, 4):
        for session, whole in zip(sessions, wholes, strict=True):
            feed(session, whole, now - 0.1, now + 3.9).predict()
    del sessions[0]
    audience.save(tmp_path / "replay.npz")
    saved, me = Audience.load(tmp_path / "replay.npz"), wholes[1]
    assert len(saved) == 3
    for now in (20, 180):
        expected = Audience(wholes if replay or now > 160 else ())
        assert_allclose(*(load().predict(me, x, now).mean for x in (saved, expected)), atol=1e-5)


def test_a_slice_and_the_attention_have_the_sharing_viewers():
    audience, wholes = Audience(), [trace(f"p{k}", k) for k in range(2)]
    me, other = (feed(joined(audience, x.viewer), x, -1, 22) for x in wholes)
    assert_array_equal(audience.slice(21, "p0"), Audience([other.trace]).slice(21))
    assert list(load().attention(me, now=21).columns) == ["(own)", "p1"]
