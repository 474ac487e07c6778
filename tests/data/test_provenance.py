import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fovjax import exports
from fovjax.data import protocol, provenance, signatures, simulation
from fovjax.data.signatures import TraceChecksums
from fovjax.data.viewing import Track, resample
from fovjax.errors import InputError
from tests.data.copies import EVERY_CHANGE, ROTATION, copied
from tests.helpers import direction, still, viewing, wandering

TRAINED = [wandering(f"p{k}", k, video="a") for k in range(8)]
SEEN = {"set": provenance.DataRecord().including(TRAINED, [still("p", 0)._replace(video="b")])}

# Each viewer of these has a signature, and moves as smoothly as a head.
HEADS = [
    [one for one in video if TraceChecksums(one.track).signature]
    for video in simulation.simulate_many(0, range(12), 8, 20)
]
SEEN_HEADS = {"set": provenance.DataRecord().including(HEADS[0] + HEADS[1], HEADS[2])}


def unseen(data_set, viewings, seen=SEEN):
    return not provenance.seen_videos(seen, data_set, provenance.trace_checksums(viewings))


def recognised(videos, seen):
    """The indices of the videos, each a list of viewings, that count as seen in another set."""
    viewings = (x._replace(video=str(k)) for k, video in enumerate(videos) for x in video)
    found = provenance.seen_videos(seen, "another", provenance.trace_checksums(viewings))
    return [int(video) for video in found]


def test_a_video_is_known_by_its_id_within_its_data_set_only():
    new = [wandering("q", 50, video="b")]
    assert [unseen("set", new), unseen("another", new)] == [False, True]


def test_some_of_its_viewings_give_it_away_renamed_and_rounded():
    assert not unseen("another", map(copied, TRAINED[:3]))
    assert unseen("another", [still(f"p{k}", 0)._replace(video="x") for k in range(5)])


CHANGES = {
    "turned": {"matrix": Rotation.from_euler("z", 90, degrees=True).as_matrix()},
    "mirrored": {"matrix": np.diag([1, -1, 1])},
    "upside down": {"matrix": np.diag([1, 1, -1])},
    "rotated": {"matrix": ROTATION},
    **{f"5 Hz from frame {k}": {"samples": slice(k, None, 6)} for k in range(7)},
    **{f"shifted by {x} s": {"shift": x} for x in (-0.3, 0.05, 0.2)},
    **{f"at {fps} frames a second": {"fps": fps} for fps in (24, 25, 60)},
    "cut after ten seconds": {"samples": slice(300)},
    "everything": EVERY_CHANGE,
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_one_changed_viewing_gives_its_video_away_and_no_other(change):
    copies = [[copied(video[0], **change)] for video in HEADS]
    assert recognised(copies, SEEN_HEADS) == [0, 1, 2]


def test_jerky_viewings_are_recognised_together_at_5_hz():
    copies = [copied(one, **EVERY_CHANGE) for one in TRAINED]
    rough = [one for one in copies if unseen("another", [one])]
    assert len(rough) >= 3
    assert not unseen("another", rough)
    assert unseen("another", rough + [wandering("q", k, video="x") for k in range(50, 70)])


def test_a_large_audience_of_strangers_raises_no_alarm_but_two_copies_among_them_do():
    strangers = [one._replace(video="x") for one in simulation.simulate(1, 0, 100, 12)]
    first, second, *_ = map(copied, HEADS[0])
    assert unseen("another", [*strangers, first, first, copied(HEADS[1][0])], SEEN_HEADS)
    assert not unseen("another", [*strangers, first, second], SEEN_HEADS)


LONG = list(simulation.simulate_many(2, range(4), 20, 80))
SEEN_LONG = {"set": provenance.DataRecord().including(LONG[0], LONG[1])}
CLIPS = {
    "without its first second": {"samples": slice(30, None), "shift": -1},
    "from 40 s to 70 s": {"samples": slice(1200, 2100)},
    "the same from time 0": {"samples": slice(1200, 2100), "shift": -40},
    "at 25 frames a second": {"samples": slice(1200, 2100), "fps": 25, "shift": -48},
    "15 s with every change": EVERY_CHANGE | {"samples": slice(707, 1157, 6), "shift": -23.4},
}


@pytest.mark.parametrize("change", CLIPS.values(), ids=CLIPS)
def test_a_clip_gives_its_video_away_and_no_other(change):
    assert recognised([[copied(x, **change) for x in video] for video in LONG], SEEN_LONG) == [0, 1]


def test_a_clip_of_a_few_viewers_is_recognised_and_so_is_the_whole_of_a_clip():
    clip = [copied(x, **CLIPS["the same from time 0"]) for x in LONG[0]]
    assert not unseen("another", clip[:2], SEEN_LONG)
    assert not unseen("another", LONG[0], {"set": provenance.DataRecord().including(clip, [])})


def test_one_trace_that_is_filed_under_two_videos_raises_no_alarm():
    misfiled = copied(LONG[0][0], **CLIPS["without its first second"])
    assert unseen("another", [misfiled, *map(copied, LONG[2])], SEEN_LONG)


def test_a_larger_audience_has_no_more_passages():
    tracks = [x.track for video in LONG for x in video]
    assert 0 < len(signatures.of_passages(tracks)) <= 16 * (80 // 9)


def test_heads_that_turn_evenly_are_not_taken_for_each_other():
    def turning(video, start):
        lon = start + np.arange(600) / 3
        return [viewing(f"p{k}", direction(lon + 20 * k), video) for k in range(3)]

    seen = {"set": provenance.DataRecord().including(turning("a", 0), [])}
    assert unseen("another", turning("b", 90), seen)
    assert not unseen("another", turning("b", 0), seen)  # They still have their marks.


def test_a_late_start_and_a_short_gap_leave_a_viewing_recognisable():
    frames = HEADS[0][0].track.directions
    kept = np.r_[100:200, 204 : len(frames)]
    late = HEADS[0][0]._replace(track=resample(kept / 30, frames[kept].astype(float)))
    assert not late.track.valid[:100].any()
    seen = {"set": provenance.DataRecord().including([late], [])}
    turned = late.track._replace(directions=late.track.directions @ ROTATION.T)
    assert not unseen("another", [late._replace(track=turned)], seen)


@pytest.mark.parametrize("valid", [[], [False] * 600, [True] * 60, [True] * 99 + [False] * 501])
def test_a_viewing_with_too_few_frames_has_no_signature_and_matches_none(valid):
    valid = np.array(valid, bool)
    frames = HEADS[0][0].track.directions[: len(valid)] * valid[:, None]
    track = Track(frames, valid, np.zeros(len(valid), int))
    assert TraceChecksums(track).signature is None
    assert unseen("another", [HEADS[0][0]._replace(track=track)], SEEN_HEADS)


def test_a_signature_does_not_tell_which_way_the_viewer_turned():
    steps = np.random.default_rng(0).uniform(0, 60, 30)
    paths = np.cumsum(steps), np.cumsum(steps * (-1) ** np.arange(30))
    onward, to_and_fro = (Track.from_frames(direction(np.repeat(x, 18)[6:])) for x in paths)
    assert TraceChecksums(onward).signature == TraceChecksums(to_and_fro).signature is not None
    assert signatures.of_passages([onward]) == signatures.of_passages([to_and_fro]) != []


def test_fine_tuning_forgets_nothing():
    added = [wandering("q", 50, video="c"), wandering("q", 51, video="a")]
    both = provenance.merged(SEEN, {"set": provenance.DataRecord().including(added, [])})
    assert provenance.seen_videos(both, "set", {video: set() for video in "abcd"}) == [*"abc"]
    assert provenance.seen_videos(both, "another", provenance.trace_checksums(TRAINED)) == ["a"]
    assert provenance.seen_videos(both, "another", provenance.trace_checksums(added)) == ["a", "c"]


def test_windows_that_are_never_checked_cost_no_checksums():
    checksums = protocol.window_set(TRAINED, protocol.TRAIN).checksums["a"]
    assert [list(vars(x)) for x in checksums] == [["track"]] * len(TRAINED)


def test_a_damaged_signature_is_refused(tmp_path):
    fields = json.loads((exports.SHIPPED / "knn/export.json").read_text())
    fields["data"]["tsinghua"]["signatures"] = {"a": "short"}
    (tmp_path / "export.json").write_text(json.dumps(fields))
    with pytest.raises(InputError, match="is damaged"):
        exports.describe(tmp_path)


def test_the_shipped_model_has_signatures_of_every_video_that_it_has_seen():
    for record in exports.describe("pretrained").data.values():
        assert set(record.signatures) == {*record.train_videos, *record.validation_videos}
        assert set(record.passages) == set(record.signatures)
