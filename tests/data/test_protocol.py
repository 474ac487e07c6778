import jax
import pytest

from fovjax._runtime import memory
from fovjax.data.protocol import (
    TEST,
    TRAIN,
    Cut,
    WindowRule,
    addresses_of,
    split_videos,
    window_set,
)
from fovjax.data.windows import gather_truth, gather_window
from fovjax.errors import InputError
from tests.helpers import still, wandering


@pytest.mark.parametrize(
    ("cut", "expected"),
    [
        (Cut.NONE, [300, 300, 600, 600, 900, 900, 1200]),
        (Cut.SHORTEST, [300, 300, 600, 600]),
        (Cut.SHORTEST_FROM_END, [350, 350, 650, 650]),
    ],
)
def test_cuts(cut, expected):
    viewings = [still("a", 0, frames=950), still("b", 0, frames=1300)]
    assert addresses_of(viewings, TEST._replace(cut=cut)).now.tolist() == expected


def test_training_keeps_every_second_that_has_a_valid_future():
    addresses = addresses_of([still("a", 0, frames=375), still("b", 0, frames=374)], TRAIN)
    assert addresses.now.tolist() == [300, 300, 330, 330, 360]


def test_too_short_for_any_window():
    with pytest.raises(InputError, match="long enough"):
        window_set([still("a", 0, frames=200)], TRAIN)


def test_every_tenth_training_video_validates():
    splits = split_videos([f"{k:02}" for k in range(25, 0, -1)], test={"03"})
    assert splits["validation"] == ["11", "21"]
    assert splits["test"] == ["03"]
    assert len(splits["train"]) == 22


@pytest.mark.parametrize(("videos", "validation"), [("a", []), ("ab", ["b"]), ("abcdefghi", ["i"])])
def test_a_small_set_still_validates(videos, validation):
    assert split_videos(videos, test=())["validation"] == validation


def test_a_shorter_protocol_begins_earlier_and_shows_and_counts_less():
    me = wandering("me", 0, frames=300)
    windows = window_set([me], WindowRule(1, Cut.SHORTEST, history=1, ahead=5))
    assert windows.addresses.now.tolist() == [30, 60, 90, 120, 150]
    address = jax.tree.map(lambda x: x[3], jax.device_get(windows.addresses))
    gather = jax.jit(lambda *x: (gather_window(*x, ()).past, gather_truth(*x)))
    past, truth = jax.device_get(gather(windows.corpus, address))
    assert past.valid.sum(axis=1).tolist() == [0] * 9 + [30]
    assert (past.directions[:9] == me.track.directions[None, None, 90]).all()
    assert truth.valid.sum(axis=1).tolist() == [30] * 5 + [0] * 5


def test_a_corpus_that_does_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "of_device", lambda: 10**7)
    window_set([still("a", 0, frames=30_000)], TEST)
    with pytest.raises(InputError, match="add up to 3 hours"):
        window_set([still("a", 0, frames=300_000)], TEST)
