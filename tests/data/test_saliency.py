import jax
import numpy as np
import pytest

from fovjax.data import saliency
from fovjax.data.origins import Origin
from fovjax.data.windows import gather_window
from fovjax.errors import InputError
from fovjax.saliency import maps
from tests.arrays import assert_allclose, assert_array_equal
from tests.data.padded import locate
from tests.helpers import direction, still, viewing


def numbered(path, fps, count):
    """Map k has the value k everywhere. Times are rounded as containers round them."""
    maps.write(path, ((round(k / fps, 3), np.full((9, 18), k / 255)) for k in range(count)))
    return path


@pytest.mark.parametrize("fps", [24, 30, 60])
def test_each_frame_gets_the_map_that_is_on_screen(tmp_path, fps):
    loaded = saliency.for_traces(numbered(tmp_path / "v.npz", fps, 4 * fps), [120], has_clock=True)
    assert loaded.shape == (120, 18, 36)
    assert_array_equal(loaded[:, 3, 5], np.arange(120) * fps // 30)


@pytest.mark.parametrize("fps", [24, 60])
def test_without_a_clock_map_i_goes_with_row_i(tmp_path, fps):
    loaded = saliency.for_traces(numbered(tmp_path / "v.npz", fps, 120), [120], has_clock=False)
    assert_array_equal(loaded[:, 3, 5], np.arange(120))


def test_a_video_much_shorter_than_its_traces_is_named(tmp_path):
    path = numbered(tmp_path / "v.npz", 30, 120)
    assert len(saliency.for_traces(path, [140], has_clock=True)) == 120
    with pytest.raises(InputError, match=r"v\.npz covers 120 frames, but its traces have 200"):
        saliency.for_traces(path, [200], has_clock=True)


@pytest.mark.parametrize("has_clock", [True, False])
@pytest.mark.parametrize("lengths", [[80, 80, 80], [78, 80, 9], [20, 10, 5], [20]])
def test_maps_that_are_far_too_long_are_refused(tmp_path, lengths, has_clock):
    with pytest.raises(InputError, match=r"covers 240 frames, but its longest .* another video"):
        saliency.for_traces(numbered(tmp_path / "v.npz", 30, 240), lengths, has_clock)


@pytest.mark.parametrize("lengths", [[120, 120], [20, 30, 240], [20, 40, 80], [60]])
def test_viewers_may_leave_early_and_the_last_of_them_still_has_maps(tmp_path, lengths):
    loaded = saliency.for_traces(numbered(tmp_path / "v.npz", 30, 240), lengths, has_clock=True)
    assert_array_equal(loaded[: max(lengths), 0, 0], np.arange(max(lengths)))


def test_a_bare_array_is_as_long_as_the_longest_viewing(tmp_path):
    np.save(tmp_path / "v.npy", np.ones((240, 2, 4)))
    assert len(saliency.for_traces(tmp_path / "v.npy", [20, 30, 240], has_clock=True)) == 240


def test_each_video_gets_the_maps_and_the_clock_of_its_own_data_set(tmp_path):
    origins = {"v": Origin("rows", has_clock=False), "w": Origin()}
    for name in ("rows/v", "v", "w"):
        numbered(tmp_path / f"{name}.npz", 15, 60 if "/" in name else 30)
    viewings = [viewing("p", direction(np.zeros(60)), video) for video in origins]
    loaded = saliency.for_origins(tmp_path, viewings, origins)
    assert [loaded[video][-1, 0, 0] for video in origins] == [59, 29]


def test_a_bare_array_of_any_size_keeps_its_place_and_must_fit_the_traces(tmp_path):
    bare = np.zeros((120, 90, 180))
    bare[:, 10:15, 175:] = 7
    np.save(tmp_path / "v.npy", bare)
    path = saliency.find(tmp_path, "v")
    loaded = saliency.for_traces(path, [120], has_clock=True)[0]
    assert loaded[2, 35] == loaded.sum() == 255
    with pytest.raises(InputError, match="--fps"):
        saliency.for_traces(path, [60], has_clock=True)


@pytest.mark.parametrize(
    "array", [np.ones((9, 9)), np.ones((4, 36, 18)), *(np.full((4, 2, 4), x) for x in (-1, np.nan))]
)
def test_an_unfit_array_is_refused(tmp_path, array):
    np.save(tmp_path / "v.npy", array)
    with pytest.raises(InputError, match=r"v\.npy must hold"):
        saliency.for_traces(tmp_path / "v.npy", [4], has_clock=True)


def test_missing_cut_off_and_newer_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="fovjax saliency VIDEO"):
        saliency.find(tmp_path, "v")
    path = numbered(tmp_path / "v.npz", 30, 30)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="not a whole file"):
        maps.read(path)
    np.savez(path, format_version=2)
    with pytest.raises(InputError, match="needs a newer fovjax"):
        maps.read(path)


def test_regridding_keeps_the_mean():
    picture = np.random.default_rng(0).uniform(size=(32, 64))
    assert_allclose([maps.regrid(picture, n, 2 * n).mean() for n in (18, 36)], picture.mean(), 1e-5)


def test_a_window_gets_its_own_videos_future_maps():
    corpus, address = locate(
        [still("me", 0), *(still("x", 0)._replace(video=v) for v in "aw")], 310
    )
    values = (np.full(600, 255), np.arange(400) // 2, np.full(600, 255))
    videos = [np.tile(np.uint8(x)[:, None, None], (1, 18, 36)) for x in values]
    gather = jax.jit(lambda *x: gather_window(*x, ("saliency",)))
    packed = saliency.as_input(dict(zip("avw", videos, strict=True))).packed("avw")
    window = gather(corpus._replace(inputs={"saliency": packed}), address)
    expected = np.r_[np.arange(310, 400) // 2, np.zeros(210)]
    assert_allclose(255 * window.saliency.maps[:, :, 0, 0].ravel(), expected, atol=1e-3)
    assert_array_equal(window.saliency.valid.ravel(), expected > 0)
