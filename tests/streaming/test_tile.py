"""What `fovjax tile` writes, as FFmpeg reads it back."""

import io
import shutil
import subprocess
import types
from xml.etree import ElementTree

import av
import numpy as np
import pytest

from fovjax.cli import main
from fovjax.streaming.source import planes_of
from fovjax.streaming.stream import Stream, Wish, bits_for, segment_name
from tests.arrays import assert_allclose, assert_array_equal
from tests.saliency import clips
from tests.streaming import clip

pytestmark = pytest.mark.slow

SMALL = ["--tiles=1x2", "--crf", "1", "--segment=0.5"]


@pytest.fixture
def media(site):
    return site / clip.NAME / "dash"


def opened(media, representation, segments):
    names = [f"{representation}/init.mp4", *(segment_name(representation, x) for x in segments)]
    return av.open(io.BytesIO(b"".join((media / name).read_bytes() for name in names)), "r")


def lumas(container):
    return np.array([planes_of(x)[0] for x in container.decode(video=0)], float)


def tiled(video, *flags):
    main(["tile", str(video), f"--out={video.parent / 'out'}", *SMALL, *flags])
    return video.parent / "out/dash"


def untiled_lumas(media):
    return lumas(opened(media, 1, range(len(Stream.load(media).bits))))


def test_the_manifest_places_every_tile_and_names_files_that_exist(media):
    stream = Stream.load(media)
    *sets, sound = ElementTree.parse(media / "manifest.mpd").findall(".//{*}AdaptationSet")
    assert 'PresentationDuration="PT12.500000S"' in (media / "manifest.mpd").read_text()
    assert sound.get("contentType") == "audio"
    covered = np.zeros((192, 384))
    for tile, element in zip([None, *range(12)], sets, strict=True):
        (place,) = element.findall(
            "{*}SupplementalProperty" if tile is None else "{*}EssentialProperty"
        )
        _, x, y, width, height, *whole = map(int, place.get("value").split(","))
        assert (place.get("schemeIdUri"), whole) == ("urn:mpeg:dash:srd:2014", [384, 192])
        assert [x, y, width, height] == ([0, 0, 384, 192] if tile is None else stream.tiles[tile])
        covered[y : y + height, x : x + width] += 1
        bits = stream.untiled_bits if tile is None else stream.bits[:, tile]
        for level, representation in enumerate(element.findall("{*}Representation")):
            index = int(representation.get("id"))
            assert index == stream.representation(tile, level)
            sizes = [(media / segment_name(index, x)).stat().st_size for x in range(13)]
            assert_array_equal(8 * np.array(sizes), bits[:, level])
    assert (covered == 2).all()


def test_each_frame_is_one_unit_with_its_length_as_mp4_demands(media):
    for packet in list(opened(media, 9, [0, 1]).demux())[:-1]:
        assert int.from_bytes(bytes(packet)[:4]) == packet.size - 4


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg: PyAV cannot read DASH")
def test_ffmpeg_plays_a_tile_from_the_manifest(media, tmp_path):
    copy, stream = shutil.copytree(media, tmp_path / "dash"), Stream.load(media)
    flags = f"-map 0:{stream.representation(3, 2)} -f rawvideo -pix_fmt rgb24 -".split()
    command = ["ffmpeg", "-v", "error", "-i", copy / "manifest.mpd", *flags]
    x, y, width, height = stream.tiles[3]
    frames = np.frombuffer(subprocess.check_output(command), np.uint8).reshape(-1, height, width, 3)
    expected = [clip.picture(k)[y : y + height, x : x + width] for k in range(clip.FRAMES)]
    assert clip.psnr(frames, expected) > 36


@pytest.mark.parametrize(("segment", "tile", "level"), [(0, 0, 0), (5, 3, 1), (12, 11, 2)])
def test_the_errors_are_those_of_the_files(source, media, segment, tile, level):
    stream = Stream.load(media)
    x, y, width, height = stream.tiles[tile]
    own = np.s_[:, y : y + height, x : x + width]
    true = lumas(av.open(str(source)))[10 * segment : 10 * segment + 10][own]
    area = np.cos(np.pi * ((np.arange(y, y + height) + 0.5) / 192 - 0.5))
    alone = lumas(opened(media, stream.representation(tile, level), [segment]))
    behind = lumas(opened(media, level + 1, [segment]))[own]
    errors = [
        np.average(((z - true) ** 2).mean(axis=(0, 2)), weights=area) for z in (alone, behind)
    ]
    stored = stream.errors[segment, tile, level], stream.untiled_errors[segment, level + 1, tile]
    assert_allclose(stored, errors, atol=1e-3)


def test_the_sound_keeps_its_place_in_the_video(media):
    frames = list(
        opened(media, Stream.load(media).representation(12, 0), range(13)).decode(audio=0)
    )
    assert_allclose(
        next(x.time for x in frames if x.to_ndarray().max() > 0.1), clip.BEEP, atol=0.05
    )
    assert_allclose(frames[-1].time, clip.FRAMES / clip.RATE, atol=0.1)


def test_a_plan_keeps_its_budget_and_is_never_worse_than_the_untiled_stream(media):
    stream, rng = Stream.load(media), np.random.default_rng(0)
    in_view = rng.uniform(size=(200, 12)) ** rng.choice([0, 12], (200, 1)) + np.eye(12)[3][None] / 9
    wishes = [Wish(k % 13, 10 ** rng.uniform(3.5, 6)) for k in range(200)]
    plans = stream.plans(in_view, wishes)
    for shares, (segment, budget, *_), (untiled, plan) in zip(in_view, wishes, plans, strict=True):
        sizes, tiles = stream.untiled_bits[segment], plan.order
        assert (
            plan.bits
            == [*sizes, 0][untiled] + stream.bits[segment, tiles, plan.levels[tiles]].sum()
        )
        assert untiled >= 0 or len(tiles) == 12
        assert plan.bits <= (allowed := max(budget, sizes.min()))
        assert (
            -0.98 * plan.quality
            <= stream.untiled_in_view(segment, shares)[sizes <= allowed].min() + 1e-6
        )
    kinds = {(untiled >= 0, len(plan.order) > 0) for untiled, plan in plans}
    assert kinds == {(True, True), (True, False), (False, True)}


def test_an_endless_budget_takes_no_more_than_the_best_untiled_level(media):
    stream = Stream.load(media)
    stream.errors[..., -1] = 0.999 * stream.untiled_errors[:, -1]
    ((untiled, plan),) = stream.plans(np.ones((1, 12)), [Wish(1, np.inf)])
    assert (untiled, plan.bits) == (3, stream.untiled_bits[1, 3])


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_ambisonic_sound_and_sound_that_changes_its_format_are_kept(tmp_path):
    def made(name, *flags):
        inputs = [
            "-f",
            "lavfi",
            "-i",
            "testsrc2=s=128x64:r=10:d=1",
            "-f",
            "lavfi",
            "-i",
            "sine=d=1:r=48000",
        ]
        subprocess.run(["ffmpeg", "-v", "error", *inputs, *flags, tmp_path / name], check=True)
        return tmp_path / name

    spatial = (
        "-af",
        "pan=4c|c0=c0,channelmap=channel_layout=ambisonic 1",
        "-c:a",
        "libopus",
        "-mapping_family",
        "2",
    )
    halves = (
        made("a.ts", "-c:a", "aac"),
        made("b.ts", "-c:a", "aac", "-ac", "2", "-output_ts_offset", "1.2"),
    )
    (tmp_path / "both.ts").write_bytes(b"".join(x.read_bytes() for x in halves))
    for video, last in ((made("v.mkv", *spatial), 1), (tmp_path / "both.ts", 3)):
        frames = list(opened(tiled(video), 4, [last]).decode(audio=0))
        assert frames[len(frames) // 2].to_ndarray().max() > 0.05


def test_what_has_been_fetched_is_not_fetched_again(media):
    stream, in_view = Stream.load(media), np.eye(12)[[3]] + np.eye(12)[[4]] / 2
    ((untiled, first),) = stream.plans(in_view, [Wish(1, 60_000.0)])
    ((same, second),) = stream.plans(in_view, [Wish(1, 0.0, first.levels.tolist(), untiled)])
    assert len(first.order)
    assert (same, second.levels.tolist()) == (untiled, first.levels.tolist())
    assert (second.bits, len(second.order), second.quality) == (0, 0, first.quality)


def test_bits_are_interpolated_over_the_psnr():
    assert_allclose(
        bits_for(np.array([100, 10, 0]), np.array([2, 8]), np.array([100, 1])), [2, 4, 8]
    )


def test_a_held_frame_is_repeated_and_the_left_eye_is_upright(tmp_path):
    eyes = [np.concatenate([clips.scene(k), clips.scene(k) // 2]) for k in range(4)]
    video = clips.encode(tmp_path / "v.mp4", [x[::-1, ::-1] for x in eyes], stamps=[0, 1, 2, 30])
    clips.inject(video, matrix=(-1, 0, 0, -1))
    found = untiled_lumas(tiled(video, "--stereo=top-bottom"))
    expected = [16 + clips.scene(k) * (219 / 255) for k in [0, 1, *[2] * 28, 3]]
    assert_allclose(found, expected, atol=5)


def test_a_transport_stream_with_a_short_sound_has_sound_in_every_segment(tmp_path):
    with av.open(str(tmp_path / "v.ts"), "w") as container:
        video, sound = container.add_stream("libx264", 10), container.add_stream("mp2", 48_000)
        video.width, video.height = 128, 64
        pictures = [av.VideoFrame.from_ndarray(clips.scene(k), "gray") for k in range(20)]
        beep = av.AudioFrame.from_ndarray(np.ones((1, 9000), np.int16), "s16", "stereo")
        beep.sample_rate = 48_000
        for stream, frames in ((sound, [beep]), (video, pictures)):
            for frame in [*frames, None]:
                container.mux(stream.encode(frame))
    frames = list(opened(tiled(tmp_path / "v.ts"), 4, range(4)).decode(audio=0))
    assert_allclose(frames[-1].time, 2, atol=0.1)


def test_segments_that_would_not_fit_in_memory_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: types.SimpleNamespace(available=1e9))
    with pytest.raises(SystemExit, match="take 25 GB, which is more memory than is free"):
        tiled(
            clips.encode(tmp_path / "v.mp4", [clips.scene(0)] * 3), "--width=8192", "--segment=10"
        )


def test_a_full_disk_is_not_blamed_on_the_video(tmp_path, monkeypatch):
    def full(*_):
        raise av.error.OSError(28, "No space left on device")

    monkeypatch.setattr("fovjax.streaming.dash._Muxer.write", full)
    with pytest.raises(SystemExit, match=r"^Error: \[Errno 28\] No space"):
        tiled(clips.encode(tmp_path / "v.mp4", [clips.scene(0)] * 3))
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tiles=9x1"], "under 16 pixels"),
        (["--tiles=20x20"], "up to 128 tiles"),
        (["--tiles=1,0,1"], "at least one in a row"),
        (["--crf", "60"], "each from 1 to 51"),
        (["--segment=nan"], "from 0.5 to 10 s"),
        (["--width=100"], "multiple of 16"),
    ],
)
def test_wrong_settings_are_refused(tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        tiled(clips.encode(tmp_path / "v.mp4", [clips.scene(0)] * 3), *flags)


def test_a_refused_video_leaves_the_earlier_stream_and_the_audience(tmp_path):
    video = clips.encode(tmp_path / "v.mp4", [clips.scene(k) for k in range(30)])
    before = untiled_lumas(media := tiled(video))
    (media.parent / "audience.npz").write_text("kept")
    clips.inject(video, clips.sv3d(b"cbmp"))
    with pytest.raises(SystemExit, match=r"cube map.*--equirectangular"):
        tiled(video)
    clips.encode(video, [np.concatenate([clips.scene(k)[::2]] * 2) for k in range(30)])
    with pytest.raises(SystemExit, match="its halves look alike"):  # That shows only at the end.
        tiled(video)
    video.write_text("not a video")
    with pytest.raises(SystemExit, match="corrupt, cut off or not a video"):
        tiled(video)
    assert_array_equal(untiled_lumas(media), before)
    assert len(untiled_lumas(tiled(clips.encode(video, [clips.scene(0)] * 3)))) == 3
    assert sorted(x.name for x in media.parent.iterdir()) == ["audience.npz", "dash"]


def test_a_folder_of_the_users_is_not_overwritten(tmp_path):
    (tmp_path / "out/dash").mkdir(parents=True)
    with pytest.raises(SystemExit, match="would be overwritten"):
        tiled(clips.encode(tmp_path / "v.mp4", [clips.scene(0)] * 3))
