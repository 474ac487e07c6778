import numpy as np
import pytest

from fovjax.data.protocol import TEST, TRAIN, Cut, split_videos, window_set
from fovjax.errors import InputError
from tests.helpers import still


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
    assert window_set(viewings, TEST._replace(cut=cut)).addresses.now.tolist() == expected


def test_training_keeps_every_second_that_has_a_valid_future():
    windows = window_set([still("a", 0, frames=375), still("b", 0, frames=374)], TRAIN)
    assert np.bincount(windows.addresses.now // 30)[10:].tolist() == [2, 2, 1]


def test_too_short_for_any_window():
    with pytest.raises(InputError, match="long enough"):
        window_set([still("a", 0, frames=200)], TRAIN)


def test_every_tenth_training_video_validates():
    splits = split_videos([f"{k:02}" for k in range(25, 0, -1)], test={"03"})
    assert splits["validation"] == ["11", "21"]
    assert splits["test"] == ["03"]
    assert len(splits["train"]) == 22
