"""Each maker's conventions and oddities, and files that are broken or saved again."""

import functools
import re

import numpy as np
import pytest

from fovjax import Trace, sphere
from fovjax.errors import InputError
from tests.arrays import assert_allclose, assert_array_equal
from tests.builders import raw
from tests.helpers import direction
from tfds_builders import RECORDED, David, Jin2022, Nasrabadi, Rcqoea, Shanghai, Tsinghua

every_format = pytest.mark.parametrize("cls", RECORDED.values())


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    """Gives a builder of the smallest download, and the path and the text of one of its files."""

    @functools.cache
    def download(cls, **options):
        root = tmp_path_factory.mktemp("raw")
        path = raw.smallest(cls, root)
        return cls(raw_dir=root, data_dir=root / "cache", **options), path, path.read_text()

    return download


@pytest.fixture
def read(download):
    def read(cls, text, **options):
        builder, path, _ = download(cls, **options)
        raw.write(path, text)
        return next(builder.read_tracks(path)) if cls is David else builder.read_track(path)

    return read


def test_shanghai_reads_the_head_one_row_a_frame(read):
    track = read(
        Shanghai,
        "frame,1,forward,0.75,0.75,eye,0.1,0.1\n"
        "frame,7,forward,1.25E-05,0.5,eye,0.1,0.1\n"  # Frame numbers skip.
        "frame,8,forward,1.000001,-0.000002,eye,0.1,0.1",  # A hair outside; no last newline.
    )
    assert_allclose(track.directions, direction([90, -179.9955, 180], [45, 0, -90]), atol=1e-6)
    assert track.valid.all()


def test_shanghai_keeps_nested_repeated_and_short_viewings(tmp_path):
    root = tmp_path / "Gaze_txt_files"
    raw.smallest(Shanghai, root)
    for stamp, frames in [("2017-10-13-19-28", 20), ("2017-10-13-19-15", 50)]:
        raw.write(raw.shanghai_path(root, "p033", "001", stamp), raw.shanghai_rows([0.5] * frames))
    raw.write(root / "__MACOSX/p001/._001._2017-10-03-18-55_ori_0.txt", "\0")
    viewings = Shanghai(raw_dir=tmp_path, data_dir=tmp_path / "cache").read("001")
    found = [(v.viewer, v.viewing, len(v.track.valid)) for v in viewings]
    assert found == [("p001", 0, 31), ("p033", 0, 50), ("p033", 1, 20)]


@pytest.mark.parametrize(
    ("yaw", "pitch", "lon", "lat"), [(-90, 0, 0, 0), (0, 0, 90, 0), (-60, -30, 30, 30)]
)
def test_tsinghua_has_the_centre_at_minus_x(read, yaw, pitch, lon, lat):
    track = read(Tsinghua, raw.tsinghua_rows([0, 0.1], yaw, pitch))
    assert_allclose(track.directions[0], direction(lon, lat), atol=1e-4)


def test_tsinghua_drops_stale_rows_and_repeats_and_bridges_gaps(read):
    rows = [(1.2, 70), (1.3, 70), (0, 0), (0, 70), (0.1, 1), (0.9, 70), (0.2, 2), (1.2, 12)]
    time, lon = np.array(rows).T
    track = read(Tsinghua, raw.tsinghua_rows(time, lon - 90))
    assert track.valid.all()
    assert_allclose(sphere.to_lonlat(track.directions)[0], np.arange(37) / 3, atol=0.02)


def test_a_late_reset_does_not_drop_the_viewing(read):
    track = read(Tsinghua, raw.tsinghua_rows([*np.arange(100) / 10, 0]))
    assert track.valid[3:].sum() == 295


def test_a_builder_follows_a_pause_and_a_seek_as_a_trace_does(read, caplog):
    time = np.r_[0:20, [20] * 10, 21:50, 40:60] / 10
    lon = np.r_[[0] * 20, np.linspace(0, 90, 10), [90] * 29, [120] * 20]
    track, expected = read(Tsinghua, raw.tsinghua_rows(time, lon - 90)), Trace(time, lon, 0 * lon)
    assert_array_equal(track.valid, expected.track().valid)
    assert np.flatnonzero(~track.valid).tolist() == [58, 59, 118, 119]
    assert_allclose(track.directions, expected.track().directions, atol=1e-3)
    assert "Dropped 9 of 79 rows of a pause" in caplog.text


def test_tsinghua_skips_the_tables_that_are_not_traces(tmp_path):
    raw.smallest(Tsinghua, tmp_path)
    for name in ("videoMeta.csv", "userDemo.csv"):
        raw.write(tmp_path / "Formated_Data/Experiment_1" / name, "a,b\n")
    builder = Tsinghua(raw_dir=tmp_path, data_dir=tmp_path / "cache")
    assert tuple(builder.videos()) == Tsinghua.test_videos


def test_nasrabadi_uses_the_vector_and_not_the_quaternion(read):
    track = read(Nasrabadi, "0,0.38268,0,0,0.92388,0.5,0.70711,0.5\n")
    assert_allclose(track.directions, direction([45], [45]), atol=1e-5)


def test_nasrabadi_skips_the_intro_and_finds_a_name_with_a_space(tmp_path):
    raw.smallest(Nasrabadi, tmp_path)
    for name in ("AB12_Intro.csv", "AB12_26 .csv"):
        raw.write(tmp_path / "Traces/AB12" / name, raw.nasrabadi_rows([0]))
    builder = Nasrabadi(raw_dir=tmp_path, data_dir=tmp_path / "cache")
    assert set(builder.videos()) == {*Nasrabadi.test_videos, "26"}


def test_shanghai_at_its_true_rates_follows_the_frame_numbers(read):
    rows = raw.shanghai_rows(0.5 + np.arange(51) / 360).splitlines(keepends=True)
    track = read(Shanghai, "".join(rows[:20] + rows[22:]), true_rates=True)  # 001 has 25 fps.
    assert_allclose(sphere.to_lonlat(track.directions)[0], np.arange(61) * 25 / 30, atol=1e-3)
    with pytest.raises(InputError, match="line 3: the frame numbers must rise"):
        read(Shanghai, "".join(rows[:2] + rows[1:]), true_rates=True)


def test_a_prepared_shanghai_is_opened_only_at_the_rates_that_it_was_made_for(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(
        Shanghai, "test_videos", ("001", "005", "019", "032", "079")
    )  # One of each rate.
    raw.smallest(Shanghai, tmp_path / "raw")
    Shanghai(raw_dir=tmp_path / "raw", data_dir=tmp_path, true_rates=True).download_and_prepare()
    with pytest.raises(InputError, match="no prepared copy"):
        Shanghai(data_dir=tmp_path)
    Shanghai(raw_dir=tmp_path / "raw", data_dir=tmp_path).download_and_prepare()
    for true_rates, lengths in ((False, {31}), (True, {16, 30, 31, 37, 38})):
        viewings = Shanghai(data_dir=tmp_path, true_rates=true_rates).viewings("test")
        assert {len(v.track.valid) for v in viewings} == lengths


def test_david_numbers_its_viewers_and_puts_samples_on_multiples_of_a_fifth(tmp_path):
    first = [(0, 0.5, 0.25), (210, 0.5 + 2.1 / 360, 0.25), (412, 0.5 + 4.12 / 360, 0.25)]
    raw.write(raw.smallest(David, tmp_path), raw.david_rows(first, [(0, 0.0, 0.5)]))
    raw.write(tmp_path / "HE/Scanpaths/1_Lake_fixations.csv", "These are of the eyes.")
    a, b = David(raw_dir=tmp_path, data_dir=tmp_path / "cache").read("01")
    assert (a.viewer, b.viewer) == ("0", "1")
    assert_allclose(a.track.directions, direction(np.arange(13) / 3, 45), atol=2e-4)
    assert np.flatnonzero(a.track.delay == 0).tolist() == [0, 6, 12]
    assert_allclose(b.track.directions, direction([180]), atol=1e-6)


def test_jin2022_has_intrinsic_zxy_angles_and_ignores_its_clock(read):
    track = read(Jin2022, raw.jin2022_rows([0, 90, 0], [0, 0, -30], [40, 40, 0]))
    # After a roll of 90°, the yaw tilts the head.
    assert_allclose(track.directions[::6], direction([40, 0, 0], [0, 40, 30]), atol=1e-5)


@pytest.mark.parametrize("clock", ["", 9000632996])
def test_rcqoea_has_extrinsic_xyz_angles_and_needs_no_clock(read, clock):
    track = read(Rcqoea, raw.rcqoea_rows([-30] * 118, 50, 0, clock))
    assert_allclose(track.directions, direction([50] * 897, 30), atol=1e-5)
    with pytest.raises(InputError, match="line 3:"):
        read(Rcqoea, raw.rcqoea_rows([0], 50, 0, clock) + "Total;;0;50;0;\n")


@every_format
@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", "\n\n") + ",,,\n",
        lambda text: re.sub("[,;](?=.)", r"\g<0> ", text),
        lambda text: re.sub(r"[^,;\n]+", r'"\g<0>"', text),
    ],
)
def test_a_file_saved_again_reads_the_same(cls, save, read, download):
    _, _, text = download(cls)
    assert_array_equal(read(cls, save(text)).directions, read(cls, text).directions)


@every_format
@pytest.mark.parametrize("value", ["oops", "", "nan", "inf", "700", "0.1,0.2"])
def test_a_broken_value_is_named_by_file_and_line(cls, value, read, download):
    _, path, text = download(cls)
    separator = ";" if cls is Rcqoea else ","
    rows = [line.split(separator) for line in text.splitlines()]
    rows[4][{Nasrabadi: 6, David: 1}.get(cls, 3)] = value
    with pytest.raises(InputError, match=re.escape(f"{path}, line 6:")):
        read(cls, "\n" + "\n".join(map(separator.join, rows)))


@every_format
def test_a_cut_off_or_empty_file_is_named(cls, read, download):
    _, _, text = download(cls)
    with pytest.raises(InputError, match=f"line {len(text.splitlines())}:"):
        read(cls, text[: -15 if cls is David else -9])
    with pytest.raises(InputError, match="no samples"):
        read(cls, "")


@pytest.mark.parametrize("true_rates", [False, True])
def test_shanghai_offers_its_gaze_on_the_clock_of_its_traces(tmp_path, true_rates):
    raw.smallest(Shanghai, tmp_path)
    eyes = [*np.linspace(0.5, 0.75, 26).round(2)[:-1], -3]
    text = "".join(f"frame,{k},forward,0.5,0.5,eye,{u},0.75\n" for k, u in enumerate(eyes, 1))
    raw.write(raw.shanghai_path(tmp_path, "p001", "002"), text)  # It has 25 frames a second.
    builder = Shanghai(raw_dir=tmp_path, data_dir=tmp_path / "cache", true_rates=true_rates)
    ((key, gaze),) = builder.split("train").viewings.offered["gaze"](["002"]).items()
    assert (key, gaze.rate, gaze.kind) == (("002", "p001"), 30, "directions")
    rows = np.arange(30) * 25 // 30 if true_rates else np.arange(25)
    assert_allclose(sphere.to_lonlat(gaze.values[:-1]), [3.6 * rows, 45 + 0 * rows], atol=1e-3)
    assert np.isnan(gaze.values[-1]).all()
