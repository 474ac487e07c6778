import av
import numpy as np
import onnx
import pytest

from fovjax import sphere
from fovjax.errors import InputError
from fovjax.saliency import detectors, video
from fovjax.saliency.extract import extract
from tests.arrays import assert_allclose
from tests.helpers import direction, peak


@pytest.mark.parametrize("fps", [24.0, 60.0])
def test_a_moving_object_is_most_salient_also_across_the_seam(film, fps):
    times, maps = map(np.array, zip(*extract(film(fps=fps)), strict=True))
    assert_allclose(times, np.arange(fps / 2) / fps, atol=1e-3)
    assert sphere.great_circle(peak(maps), direction(172 + 30 * times, 20)).max() < 14


def test_flow_is_as_good_on_the_seam_as_elsewhere():
    rng = np.random.default_rng(0)
    frame = np.kron(rng.integers(0, 256, (32, 64)), np.ones((4, 4))).astype(np.uint8)
    (_, flow), _ = video.flows([(0.0, frame), (0.5, np.roll(frame, 3, axis=1))])
    degrees_a_second = 3 * 360 / 256 / 0.5
    assert_allclose(flow[60:68, np.r_[:4, 126:130, 252:256], 0], degrees_a_second, rtol=0.03)
    assert_allclose(flow[21, :, 0].mean(), degrees_a_second / 2, rtol=0.03)  # At latitude 60.


def test_a_still_video_has_no_salient_place(film):
    assert np.mean([x.max() for _, x in extract(film(speed=0.0, seconds=2))]) < 0.1


def test_the_colour_wheel():
    flow = np.zeros((128, 256, 2), np.float32)
    flow[0, 0], flow[0, 1] = (10, 0), (-5, 0)
    assert_allclose(detectors.colour_wheel(flow)[0, :3], [[1, 0, 0], [0.5, 1, 1], [1] * 3], 0, 0.01)


def network(path, shape, channels):
    """A network that finds colour: the highest channel minus the lowest."""
    text = f"""<ir_version: 8, opset_import: ["": 13]>
        colour (float{shape} x) => (float[a, b, c, d] y) {{
            high = ReduceMax<axes=[{channels}]>(x)
            low = ReduceMin<axes=[{channels}]>(x)
            y = Sub(high, low)
        }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.mark.parametrize(("shape", "channels"), [("[1,3,96,96]", 1), ("[n,h,w,3]", 3)])
def test_an_onnx_network_sees_the_flow(film, tmp_path, shape, channels):
    detector = detectors.Network(network(tmp_path / "net.onnx", shape, channels))
    times, maps = map(np.array, zip(*extract(film(), detector), strict=True))
    assert sphere.great_circle(peak(maps), direction(172 + 30 * times, 20)).max() < 16


def test_an_unfit_network_is_refused(film, tmp_path):
    path = tmp_path / "net.onnx"
    with pytest.raises(InputError, match="must take one image"):
        detectors.Network(network(path, "[1,1,8,8]", 1))
    with pytest.raises(InputError, match="must return one map"):
        next(extract(film(), detectors.Network(network(path, "[1,3,8,8]", 0))))
    path.write_text("not a model")
    with pytest.raises(InputError, match="cannot be loaded"):
        detectors.Network(path)


def encode(path, frames=50, sound_seconds=0, first=0):
    """H.264 with frames stored out of order, at 25 fps. Frames before time 0 are edited out."""
    with av.open(str(path), "w") as container:
        picture = container.add_stream("libx264", 25, {"x264-params": "b-adapt=0:bframes=2"})
        picture.width, picture.height = 64, 32
        if sound_seconds:
            sound = container.add_stream("pcm_s16le", 8000, layout="mono")
            silence = np.zeros((1, 8000 * sound_seconds), np.int16)
            chunk = av.AudioFrame.from_ndarray(silence, "s16", "mono")
            chunk.sample_rate, chunk.pts = 8000, 0
            container.mux(sound.encode(chunk))
        rng = np.random.default_rng(0)
        for index in range(first, frames):
            frame = av.VideoFrame.from_ndarray(rng.integers(0, 256, (32, 64), np.uint8), "gray")
            frame.pts = index
            container.mux(picture.encode(frame))
        container.mux(picture.encode())
    return path


@pytest.mark.parametrize(
    ("name", "settings"),
    [("a.avi", {}), ("a.ts", {}), ("a.mkv", {"sound_seconds": 4}), ("a.mp4", {"first": -40})],
)
def test_whole_videos_as_people_have_them(tmp_path, name, settings):
    times = [time for time, _ in video.frames(encode(tmp_path / name, **settings))]
    assert_allclose(times, np.arange(50) / 25, atol=1e-3)


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.mp4"])
def test_a_video_whose_middle_is_destroyed_is_refused(tmp_path, name):
    path = encode(tmp_path / name, frames=120)
    data = np.fromfile(path, np.uint8)
    data[len(data) // 4 : len(data) // 2] = 0
    data.tofile(path)
    with pytest.raises(InputError, match="is corrupt"):
        list(video.frames(path))
