"""An audience that grows, is stored and is summarised gives what a freshly built one would."""

import copy
import hashlib
import pickle
import threading

import numpy as np
import pytest

from fovjax import Audience, InputError, Trace, sphere
from fovjax.geometry.frames import summarise
from fovjax.saliency import maps
from fovjax.serving.rosters import frames_of
from fovjax.serving.slices import NO_DATA, UNIT
from tests.arrays import assert_allclose, assert_array_equal
from tests.serving.common import part, paused, trace

ME = trace("anna@example.org", 0, end=40)


def crowd(count):
    """Viewers of different parts of a video. Some have no id, and one watched three times."""
    rng = np.random.default_rng(0)
    names = [None if k % 7 == 0 else f"viewer-{k}" for k in range(count)]
    spans = np.sort(rng.uniform(0, 45, (count, 2))) + np.array([0, 3])
    traces = [trace(name, k + 1, *spans[k]) for k, name in enumerate(names)]
    return [paused(ME, 40), *traces, *(trace(ME.viewer, k, 5 * k) for k in (2, 3))]


def shown(audience, me=ME, most=8):
    """What a model is shown of the others, all through the video and after its end."""
    frames = range(0, 2000, 97)
    return np.concatenate([audience.others(me, slice(0, 9), x, most).seconds(x) for x in frames])


def test_adding_viewers_between_forecasts_gives_the_audience_that_had_them_all():
    traces, growing = crowd(40), Audience()
    for count, viewer in enumerate(traces, 1):
        growing.add(viewer)
        growing.add(Trace([], [], []))
        if count % 3 == 1:
            assert_array_equal(shown(growing), shown(Audience(traces[:count])))
    assert len(growing) == len(traces)


def test_threads_may_add_while_others_forecast():
    traces, audience = crowd(90)[:-2], Audience()
    adding = [
        threading.Thread(target=list, args=[map(audience.add, traces[k::3])]) for k in range(3)
    ]
    for thread in adding:
        thread.start()
        shown(audience)
    for thread in adding:
        thread.join()
    assert_array_equal(shown(audience), shown(Audience(traces)))


@pytest.mark.parametrize("frame", [0, 1, 29, 299, 300, 301, 617, 1400])
def test_the_summary_is_that_of_the_frames(frame):
    still = Trace(np.arange(40), np.full(40, 33.3), np.full(40, 11.1))
    others = Audience([*crowd(5), still]).others(None, slice(0, 0), frame, 64)
    directions, valid = frames_of(others.viewers, frame - 300, 600)
    moments, enough = summarise(directions.reshape(9, 20, 30, 3), valid.reshape(9, 20, 30))
    assert_allclose(others.seconds(frame), np.dstack([moments, enough]), atol=2e-6)


@pytest.mark.parametrize("way", ["file", "pickle", "copy"])
def test_a_stored_audience_is_the_same_and_holds_no_ids(way, tmp_path):
    traces = {f"key-{k}": viewer for k, viewer in enumerate(crowd(20))}
    maps.write(tmp_path / "maps.npz", ((k / 3, np.eye(18, 36, k, np.float32)) for k in range(9)))
    audience, path = Audience(traces, saliency=tmp_path / "maps.npz"), tmp_path / "new/a.audience"
    audience.save(path)
    stored = {"file": path.read_bytes(), "pickle": pickle.dumps(audience), "copy": b""}[way]
    for name in ("anna", "viewer-", "key-"):
        assert not any(name.encode(x) in stored for x in ("utf-8", "utf-16-le", "utf-32-le"))
    again = Audience.load(path) if way == "file" else copy.deepcopy(audience)
    again = pickle.loads(stored) if way == "pickle" else again

    assert_array_equal(again.saliency.values, audience.saliency.values)
    targets = ME, part(traces["key-2"], slice(None)), trace("key-1", 77), trace("viewer-3", 77)
    for late in (Trace([], [], []), trace("late", 99)):
        audience.add(late)
        again.add(late)
        for me, most in zip(targets, (8, 64, 64, 64), strict=True):
            assert_array_equal(shown(again, me, most), shown(audience, me, most))
    assert [len(again.others(me, slice(0, 9), 0, 64).indices) for me in targets] == [21, 23, 23, 23]


def test_an_empty_audience_is_stored_too(tmp_path):
    Audience().save(tmp_path / "a")
    assert len(Audience.load(tmp_path / "a")) == len(pickle.loads(pickle.dumps(Audience()))) == 0


def test_a_file_that_is_no_audience_is_refused_and_never_run(tmp_path):
    Audience(crowd(3)).save(path := tmp_path / "a.npz")
    whole, arrays = path.read_bytes(), dict(np.load(path))
    flipped = whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:]
    for content in (
        b"",
        b"time,lon,lat\n",
        whole[:-99],
        flipped,
        whole.replace(b"}", b"|"),
        pickle.dumps(Audience()),
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"a\.npz is damaged, or was not written by"):
            Audience.load(path)
    for change, message in [
        ({"lengths": np.array([print], object)}, "damaged"),
        ({"lengths": arrays["lengths"][1:]}, "damaged"),
        ({"format_version": 3}, "needs a newer fovjax"),
    ]:
        np.savez(path, **arrays | change)
        with pytest.raises(InputError, match=message):
            Audience.load(path)
    with pytest.raises(InputError, match="is not a file"):
        Audience.load(tmp_path)


def test_a_slice_has_the_frames_around_a_stretch_without_the_viewer():
    time = np.arange(15, 28)
    other = Trace(time, 170 + 2.0 * (time - 15), np.full(13, -90 + 80.0), "other")
    found = Audience([other, ME]).slice(29.9, viewer=ME.viewer)
    assert (found.shape, found.dtype) == ((64, 902, 2), np.int16)
    assert_array_equal(np.argwhere(found[..., 1] != NO_DATA).T, [[0] * 361, range(150, 511)])
    lon, lat = found[0, 150:511:30].T * UNIT
    assert abs(sphere.wrap(lon - other.lon)).max() < 0.003
    assert abs(lat + 10).max() < 0.003
    assert found[:2, -1].tolist() == [[3, NO_DATA], [0, NO_DATA]]
    assert (Audience().slice(0)[..., 1] == NO_DATA).all()


def test_a_forecast_is_the_same_whether_or_not_its_stretch_has_been_summarised():
    time, rng = np.arange(1500) / 30, np.random.default_rng(0)
    lons = [*sphere.wrap(rng.normal(0, 1, (3, 1500)).cumsum(axis=1)), np.full(1500, 33.3)]
    logs = ((time[k * 90 :], lon[k * 90 :]) for k, lon in enumerate(lons))
    me, *others = (Trace(own, lon, lon / 4) for own, lon in logs)
    audience = Audience([*others, Trace(me.time, me.lon, me.lat)])
    for frame in (0, 317, 899, 1490):
        recent = slice(max(frame - 300, 0), frame)
        first, *later = (audience.others(me, recent, frame, 64).seconds(frame) for _ in range(6))
        assert first.shape == (3, 20, 7)  # The copy of the target is left out.
        assert first.any()
        assert all((x == first).all() for x in later)


@pytest.mark.parametrize(("guests", "named"), [(5, 0), (150, 0), (6, 4), (40, 100)])
def test_an_id_that_many_share_is_no_identity(guests, named):
    traces = [trace("guest" if k < guests else k, k + 1, end=12) for k in range(guests + named)]
    audience = Audience()
    for viewer in traces:
        audience.add(viewer)
        others = audience.others(trace("guest", 999), slice(0, 9), 0, 64)
    assert len(others.indices) == min(len(traces), 64)
    assert len(others.roster.viewers) <= 65
    assert len(audience._rosters) == 1
    own = audience.others(traces[0], slice(0, 9), 0, 200).viewers
    assert [x.trace for x in own if x.trace is traces[0]] == []
    assert len(own) == len(traces) - 1


def test_a_person_who_watched_often_is_left_out_once_they_are_no_longer_most_of_the_audience():
    traces = [trace("anna" if k < 8 else k, k + 1, end=12) for k in range(30)]
    growing, me = Audience(), trace("anna", 999)
    for count, viewer in enumerate(traces, 1):
        growing.add(viewer)
        found, fresh = (
            x.others(me, slice(0, 9), 0, 4) for x in (growing, Audience(traces[:count]))
        )
        assert [x.position for x in found.viewers] == [x.position for x in fresh.viewers]
    assert [x.label != "anna" for x in found.viewers] == [True] * 4


def test_the_hashes_of_a_saved_audience_serve_for_no_other_file(tmp_path):
    hashes = []
    for name in "ab":
        Audience({"key": ME}).save(tmp_path / name)
        hashes += [x.tobytes() for x in np.load(tmp_path / name)["hashes"][0]]
        plain = hashlib.sha256(ME.viewer.encode()).digest()
        assert plain[:6] not in (tmp_path / name).read_bytes()
    assert len(set(hashes)) == 4


def test_only_its_owner_can_read_a_saved_audience(tmp_path):
    Audience([ME]).save(tmp_path / "audience.npz")
    assert (tmp_path / "audience.npz").stat().st_mode & 0o777 == 0o600
