import numpy as np

from fovjax import sphere
from fovjax.data import provenance
from fovjax.data.viewing import Track
from tests.helpers import direction, still, wandering

TRAINED = [wandering(f"p{k}", k, video="a") for k in range(8)]
SEEN = {"set": provenance.DataRecord().including(TRAINED, [still("p", 0)._replace(video="b")])}


def unseen(data_set, viewings):
    return not provenance.seen_videos(SEEN, data_set, provenance.trace_checksums(viewings))


def test_a_video_is_known_by_its_id_within_its_data_set_only():
    new = [wandering("q", 50, video="b")]
    assert [unseen("set", new), unseen("another", new)] == [False, True]


def test_some_of_its_viewings_give_it_away_renamed_and_rounded():
    def copied(viewing):
        track = Track.from_frames(
            direction(*np.round(sphere.to_lonlat(viewing.track.directions), 2))
        )
        return viewing._replace(video="x", viewer="y" + viewing.viewer, track=track)

    assert not unseen("another", map(copied, TRAINED[:3]))
    assert unseen("another", [still(f"p{k}", 0)._replace(video="x") for k in range(5)])


def test_fine_tuning_forgets_nothing():
    both = provenance.merged(
        SEEN, {"set": provenance.DataRecord().including([wandering("q", 50, video="c")], [])}
    )
    assert provenance.seen_videos(both, "set", {video: set() for video in "abcd"}) == [*"abc"]
    assert provenance.seen_videos(both, "another", provenance.trace_checksums(TRAINED)) == ["a"]
