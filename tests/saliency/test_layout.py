import av
import numpy as np
import pytest

from fovjax.cli import main
from fovjax.errors import InputError
from fovjax.saliency import video
from fovjax.saliency.options import VideoOptions
from tests.arrays import assert_array_equal
from tests.saliency.clips import box, encode, inject, remux, scene, st3d, sv3d, uuid, xml

LEFT, OTHER = scene(0), scene(1)
RIGHT = np.roll(LEFT, 1, axis=1)  # With a parallax of 3°.
PACKED = {
    "mono": LEFT,
    "top-bottom": np.vstack([LEFT, RIGHT]),
    "bottom-top": np.vstack([RIGHT, LEFT]),
    "left-right": np.hstack([LEFT, RIGHT]),
    "right-left": np.hstack([RIGHT, LEFT]),
}


@pytest.fixture
def clip(tmp_path):
    """Writes a video of one picture, with MP4 tags that FFmpeg translates for other suffixes."""

    def clip(picture=LEFT, boxes=b"", matrix=None, suffix=".mp4", **settings):
        if "metadata" in settings:
            return encode(tmp_path / "clip.mkv", [picture] * 2, **settings)
        path = tmp_path / ("clip.mov" if suffix == ".mov" else "clip.mp4")
        inject(encode(path, [picture] * 2, **settings), boxes, matrix)
        return path if suffix == path.suffix else remux(path, suffix)

    return clip


def assert_shows_left_eye(path, **options):
    (_, picture), _ = video.frames(path, VideoOptions(**options))
    # The right eye differs by 13 grey levels on average, and a turned picture by more.
    assert np.abs(picture.reshape(64, 2, 128, 2).mean(axis=(1, 3)) - LEFT).mean() < 7


@pytest.mark.parametrize(
    ("layout", "tags"),
    [
        ("mono", {"boxes": st3d(0) + sv3d()}),
        ("mono", {"boxes": uuid(InitialViewHeadingDegrees=0, FullPanoWidthPixels=128)}),
        ("top-bottom", {"boxes": st3d(1) + sv3d()}),
        ("left-right", {"boxes": st3d(2), "suffix": ".mov"}),
        ("right-left", {"boxes": st3d(4)}),
        (
            "top-bottom",
            {"boxes": st3d(1) + box(b"vexu", box(b"eyes", box(b"stri", b"\0\0\0\0\3")))},
        ),
        ("top-bottom", {"boxes": uuid(StereoMode="top-bottom", FullPanoHeightPixels=64)}),
        ("left-right", {"boxes": uuid(StereoMode="left-right")}),
        ("top-bottom", {"metadata": {"spherical-video": xml(StereoMode="top-bottom")}}),
        *((x, {"metadata": {"stereo_mode": x.replace("-", "_")}}) for x in PACKED),
        ("left-right", {"x264": "frame-packing=3"}),
        ("top-bottom", {"x264": "frame-packing=4", "suffix": ".ts"}),
    ],
)
def test_a_stereo_tag_gives_the_left_eye(clip, layout, tags):
    assert_shows_left_eye(clip(PACKED[layout], **tags))


def test_a_trimmed_video_keeps_the_tag_of_its_hidden_key_frame(tmp_path):
    pictures = [PACKED["top-bottom"]] * 4
    assert_shows_left_eye(encode(tmp_path / "a.mp4", pictures, range(-2, 2), "frame-packing=4"))


@pytest.mark.parametrize("layout", ["mono", "top-bottom"])
@pytest.mark.parametrize(
    ("matrix", "store"),
    [
        ((0, 1, -1, 0), np.rot90),  # A phone's tag for "turn clockwise" undoes a turn to the left.
        ((-1, 0, 0, -1), np.flip),
        ((0, -1, 1, 0), lambda picture: np.rot90(picture, -1)),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), np.transpose),
        ((0, -1, -1, 0), lambda picture: np.flip(picture.T)),
    ],
)
def test_the_display_matrix_is_applied_to_the_stored_left_eye(clip, layout, matrix, store):
    if layout == "mono":
        assert_shows_left_eye(clip(store(LEFT), matrix=matrix))
    else:
        assert_shows_left_eye(clip(np.vstack([store(LEFT), store(RIGHT)]), st3d(1), matrix))


def test_matroska_turns_a_flat_picture_by_its_roll(clip):
    assert_shows_left_eye(clip(np.rot90(LEFT), matrix=(0, 1, -1, 0), suffix=".mkv"))


HALF = (0, 0, 1 << 30, 1 << 30)


@pytest.mark.parametrize(
    ("tags", "cause", "option"),
    [
        ({"boxes": sv3d(b"cbmp")}, "a cube map", "equirectangular"),
        ({"boxes": sv3d(b"cbmp"), "suffix": ".mkv"}, "a cube map", "equirectangular"),
        ({"boxes": sv3d(b"mshp")}, "a mesh", "equirectangular"),
        ({"boxes": sv3d(bounds=HALF)}, "cropped part", "equirectangular"),
        ({"boxes": sv3d(bounds=HALF), "suffix": ".mkv"}, "cropped part", "equirectangular"),
        ({"boxes": uuid(ProjectionType="fisheye")}, "fisheye", "equirectangular"),
        ({"boxes": uuid(Stitched="false")}, "not stitched", "equirectangular"),
        ({"boxes": uuid(FullPanoWidthPixels=256)}, "cropped part", "equirectangular"),
        ({"boxes": uuid(CroppedAreaImageHeightPixels=40)}, "cropped part", "equirectangular"),
        ({"boxes": sv3d(pose=(90, 0, 0))}, "yaw 90°, pitch 0°", "ignore_pose"),
        ({"boxes": sv3d(pose=(0, -5, 7)), "suffix": ".mkv"}, "-5° and roll 7°", "ignore_pose"),
        ({"boxes": uuid(InitialViewHeadingDegrees=180)}, "yaw 180°", "ignore_pose"),
        ({"metadata": {"spherical-video": xml(PoseRollDegrees=2.5)}}, "roll 2.5°", "ignore_pose"),
    ],
)
def test_another_projection_or_a_pose_is_refused_until_overridden(clip, tags, cause, option):
    path = clip(**tags)
    with pytest.raises(InputError, match=f"is tagged .*{cause}.* {option}=True"):
        next(video.frames(path))
    assert_shows_left_eye(path, **{option: True})


def test_a_matroska_mesh_is_refused(clip):
    path = clip(boxes=sv3d(), suffix=".mkv")
    path.write_bytes(path.read_bytes().replace(b"\x76\x71\x81\x01", b"\x76\x71\x81\x03"))
    with pytest.raises(InputError, match="a mesh"):
        next(video.frames(path))


@pytest.mark.parametrize(
    ("picture", "tags", "cause"),
    [
        (LEFT, {"x264": "frame-packing=5"}, "alternating frames"),
        (LEFT, {"metadata": {"stereo_mode": "row_interleaved_lr"}}, "alternating rows"),
        (LEFT, {"boxes": st3d(3)}, "a custom layout"),
        (LEFT, {"matrix": (0.8, 0.6, -0.6, 0.8)}, "turned by 36.9°"),
        (LEFT, {"matrix": (0, 1, -1, 0)}, "lies on its side"),
        (LEFT[:, :96], {}, "a cube map"),
        (PACKED["left-right"][:, ::2], {"boxes": st3d(2)}, "VR180"),
    ],
)
def test_what_cannot_be_made_into_one_upright_eye_is_refused(clip, picture, tags, cause):
    with pytest.raises(InputError, match=cause):
        next(video.frames(clip(picture, **tags)))


@pytest.mark.parametrize("layout", ["top-bottom", "left-right"])
def test_an_untagged_video_in_the_shape_of_two_eyes_needs_its_layout(clip, layout):
    path = clip(PACKED[layout])
    with pytest.raises(InputError, match=f"shape .* stereo={layout}"):
        next(video.frames(path))
    assert_shows_left_eye(path, stereo=layout)


@pytest.mark.parametrize(
    ("layout", "squeezed", "mode"),
    [("top-bottom", np.s_[::2], 1), ("left-right", np.s_[:, ::2], 2)],
)
def test_two_eyes_in_the_shape_of_one_are_told_by_their_pictures(clip, layout, squeezed, mode):
    both, tags = PACKED[layout][squeezed], st3d(mode) + sv3d()
    with pytest.raises(InputError, match=f"halves look alike.* stereo={layout}"):
        list(video.frames(clip(both)))
    assert len(list(video.frames(clip(both, tags)))) == 2
    cropped = clip(LEFT, tags)
    with pytest.raises(InputError, match=r"already cropped .* stereo=mono"):
        list(video.frames(cropped))
    assert_shows_left_eye(cropped, stereo="mono")


@pytest.mark.parametrize(
    "picture",
    [
        np.vstack([LEFT, OTHER[:8]]),
        np.vstack([LEFT, OTHER[:32]]),
        np.tile(LEFT[:8, :8], (8, 16)),
        np.tile(LEFT[:, :1], (1, 128)),
    ],
    ids=["16:9", "4:3", "tiled", "bands"],
)
def test_an_untagged_mono_video_is_only_reduced(clip, picture):
    path = clip(picture)
    with av.open(str(path)) as container:
        plain = [x.reformat(256, 128, "gray", interpolation="AREA") for x in container.decode()]
    assert_array_equal([x for _, x in video.frames(path)], [x.to_ndarray() for x in plain])


def test_an_unknown_layout_is_refused():
    with pytest.raises(InputError, match="nearest is 'top-bottom'"):
        VideoOptions(stereo="top_bottom")


def test_the_command_says_what_it_did_and_names_its_flags(clip, tmp_path, capsys):
    path = clip(np.flip(PACKED["top-bottom"]), sv3d(b"cbmp", pose=(9, 0, 0)), (-1, 0, 0, -1))
    command = ["saliency", str(path), f"--out={tmp_path}"]
    (tmp_path / "clip.npz").write_text("from an earlier release")
    for flag in ("--equirectangular", "--ignore-pose", "--stereo top-bottom"):
        with pytest.raises(SystemExit):
            main(command)
        assert f"pass {flag}.\n{tmp_path}/clip.npz is left from" in capsys.readouterr().err
        command += flag.split()
    main(command)
    said = capsys.readouterr().err
    assert all(x in said for x in ("as equirectangular", "ignored", "turned 180°", "left eye"))
    assert len(np.load(tmp_path / "clip.npz")["maps"]) == 2
