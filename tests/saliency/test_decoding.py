import av
import numpy as np
import pytest

from fovjax.errors import InputError
from fovjax.saliency import video
from tests.arrays import assert_allclose
from tests.saliency.clips import encode, scene

PICTURES = [np.roll(scene(0), shift, axis=1) for shift in range(8)]
STAMPS = [0, 1, 2, 3, 50, 51, 52, 53]
REORDERED = "qp=10:bframes=2:b-adapt=0"
FRAGMENTS = {"movflags": "frag_keyframe+empty_moov+default_base_moof+skip_trailer"}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.mp4", {"x264": REORDERED}),
        ("a.mp4", {"x264": "keyint=2", "muxer": FRAGMENTS}),
        ("a.mkv", {"x264": REORDERED}),
        ("a.avi", {}),
    ],
)
def test_a_still_is_no_damage_and_shows_no_motion(tmp_path, name, settings):
    path = encode(tmp_path / name, PICTURES, STAMPS, **settings)
    times, flows = map(np.array, zip(*video.flows(video.frames(path)), strict=True))
    assert_allclose(times * 25, [0, 1, 2, 3, 4, 49, 50, 51, 52, 53], atol=1e-3)
    moving = np.array([1, 1, 1, 1, 0, 0, 1, 1, 1, 1])
    assert_allclose(flows[:, 64, :, 0].mean(axis=1), moving * 25 * 360 / 128, atol=5)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_video_may_open_with_a_still(tmp_path, name):
    path = encode(tmp_path / name, PICTURES, [0, *range(50, 57)], REORDERED)
    assert max(time for time, _ in video.frames(path)) == pytest.approx(56 / 25)


def test_a_missing_fragment_is_no_still(tmp_path):
    path = encode(tmp_path / "a.mp4", PICTURES * 8, x264="keyint=16:scenecut=0", muxer=FRAGMENTS)
    data = path.read_bytes()
    starts = [at - 4 for at in range(len(data)) if data.startswith(b"moof", at)]
    path.write_bytes(data[: starts[1]] + data[starts[2] :])
    with pytest.raises(InputError, match=r"missing after 0\.6 s"):
        list(video.frames(path))


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
def test_frames_that_ffmpeg_passes_over_are_no_still(tmp_path, name):
    path = encode(tmp_path / name, PICTURES * 8, x264="keyint=8:scenecut=0")
    with av.open(str(path)) as container:
        starts = [packet.pos for packet in container.demux()]
    data = np.fromfile(path, np.uint8)
    data[starts[16] - 3 * (name == "a.mkv") : starts[40]] = 0
    data.tofile(path)
    with pytest.raises(InputError, match="damaged or missing"):
        list(video.frames(path))


def test_bytes_cut_out_of_a_matroska_file_are_no_still(tmp_path):
    clusters = {"cluster_time_limit": "100"}
    path = encode(tmp_path / "a.mkv", PICTURES * 8, x264="keyint=1", muxer=clusters)
    with av.open(str(path)) as container:
        ends = [packet.pos + packet.size for packet in container.demux() if packet.size]
    data = path.read_bytes()
    resumes = data.index(bytes.fromhex("1f43b675"), ends[40])  # The start of a later cluster.
    path.write_bytes(data[: ends[16] - 20] + data[resumes:])
    with pytest.raises(InputError, match="damaged or missing"):
        list(video.frames(path))
