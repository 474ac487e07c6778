"""Finds the upright picture of one eye in a video's frames, or says why there is none."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import av
import cv2
import numpy as np
from jaxtyping import UInt8

from fovjax.errors import InputError, OptionError
from fovjax.saliency.options import LEFT_EYE, VideoOptions
from fovjax.saliency.tags import EQUIRECTANGULAR, Tags

_log = logging.getLogger(__name__)

_MONO_ASPECTS = (1.25, 3.0)  # Width over height. One eye is about 2, and two are about 1 or 4.
_PORTRAIT_ASPECT = 0.75  # Even an eye that is squeezed to half of 16:9 is wider.
_CUBE_MAP_ASPECT = 3 / 2
_ALIKE, _UNLIKE = 0.5, 0.2  # Correlations above which halves are two eyes, and below which not.
_COMPARED_SIZE = (64, 64)  # At this size the parallax between the eyes is about a pixel or less.
_LEAST_DETAIL = 0.5  # Grey levels between neighbouring rows. A half with less is blank.

# What each display matrix does to the stored frame.
_TURNS: dict[tuple[int, ...], str | None] = {
    (1, 0, 0, 1): None,
    (0, 1, -1, 0): "turned 90° clockwise",
    (-1, 0, 0, -1): "turned 180°",
    (0, -1, 1, 0): "turned 90° anticlockwise",
    (-1, 0, 0, 1): "mirrored left to right",
    (1, 0, 0, -1): "mirrored top to bottom",
    (0, 1, 1, 0): "turned 90° clockwise and mirrored left to right",
    (0, -1, -1, 0): "turned 90° anticlockwise and mirrored left to right",
}
_HALVES = {"top-bottom": 0, "left-right": 1}  # The axis along which each layout stacks the eyes.

Picture = UInt8[np.ndarray, "rows columns"]
Likeness = dict[str, float]  # How well a frame's halves correlate, for each way to split it.


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where the picture is in a video's frames.

    Attributes:
        matrix: The display matrix of `Tags`, with entries of -1, 0 and 1.
        stereo: The layout of the eyes in the upright frame, which is a key of `LEFT_EYE`.
        in_doubt: Whether the frame's shape leaves `stereo` open, so that `check_halves` is needed.
    """

    matrix: tuple[int, ...]
    stereo: str
    in_doubt: bool

    def upright(self, frame: av.VideoFrame, width: int, height: int) -> Picture:
        """Return a whole frame in grey as a player shows it, with each eye at the given size."""
        (a, b, c, d), (right, down) = self.matrix, LEFT_EYE[self.stereo]
        size = (width * (1 + abs(right)), height * (1 + abs(down)))
        small = frame.reformat(*(size if a else size[::-1]), "gray", interpolation="AREA")
        grey = small.to_ndarray()
        return (grey[::d, ::a] if a else grey.T[::b, ::c]).astype(np.uint8, order="C")

    def left_eye(self, upright: Picture) -> UInt8[np.ndarray, "height width"]:
        """Return the left eye's half of an upright frame, or all of a mono frame."""
        right, down = LEFT_EYE[self.stereo]
        if not (right or down):
            return upright
        return np.split(upright, 2, axis=abs(right))[right + down > 0]


def choose(path: Path, tags: Tags, aspect: float, pixel: float, options: VideoOptions) -> Layout:
    """Decide how to read a video, and log whatever differs from taking its frames as they are.

    Args:
        path: The file, to name in messages.
        tags: What the file says about itself.
        aspect: The stored frame's width over its height, in pixels.
        pixel: A pixel's width over its height.
        options: What the user says about the file.

    Raises:
        InputError: If the frames are not a whole equirectangular picture, or the tags and the
            shape leave open how to read them.
    """
    _check_sphere(path, tags, options)
    matrix = _right_angled(path, tags.matrix)
    stereo = options.stereo or _upright_stereo(path, tags.stereo, matrix)
    if stereo in (None, "mono"):  # Files disagree on whether a stereo pixel's shape is per eye.
        aspect *= pixel
    aspect = aspect if matrix[0] else 1 / aspect
    spherical = options.equirectangular or tags.projection == EQUIRECTANGULAR
    _check_shape(path, aspect, stereo, spherical, options)

    if _TURNS[matrix]:
        _log.info("%s is %s, as its tags ask.", path, _TURNS[matrix])
    if stereo not in (None, "mono"):
        _log.info("%s is read as %s stereo, and its left eye is used.", path, stereo)
    in_doubt = not options.stereo and _MONO_ASPECTS[0] < aspect < _MONO_ASPECTS[1]
    return Layout(matrix, stereo or "mono", in_doubt)


def _check_sphere(path: Path, tags: Tags, options: VideoOptions) -> None:
    """Refuse another projection and a pose, unless an option overrides them."""
    if tags.projection not in (None, EQUIRECTANGULAR):
        cause = f"{path} is tagged as {tags.projection}"
        if not options.equirectangular:
            advice = "Convert it with FFmpeg's v360 filter. If the tag is wrong or left over, pass"
            need = "but maps need a whole equirectangular picture"
            raise OptionError(f"{cause}, {need}. {advice}", "equirectangular", True)
        _log.info("%s, but is read as equirectangular.", cause)
    if any(angle % 360 for angle in tags.pose):
        angles = "yaw {:g}°, pitch {:g}° and roll {:g}°".format(*tags.pose)
        cause = f"{path} is tagged with a pose of {angles}"
        if not options.ignore_pose:
            raise OptionError(
                f"{cause}, which only some players apply. If the traces' player did, turn the "
                "video to match with FFmpeg's v360 filter first. To make maps of the picture as "
                "it is stored, pass",
                "ignore_pose",
                True,
            )
        _log.info("%s, which is ignored.", cause)


def _right_angled(path: Path, matrix: tuple[float, ...]) -> tuple[int, ...]:
    """Return a display matrix without its scale, if it only turns by right angles and mirrors."""
    noise = 1e-3 * max(map(abs, matrix))
    signs = tuple((x > noise) - (x < -noise) for x in matrix) if noise else (1, 0, 0, 1)
    if signs not in _TURNS:
        angle = math.degrees(math.atan2(matrix[1], matrix[0]))
        raise InputError(
            f"{path} is tagged to be turned by {angle:.1f}° or skewed, which no equirectangular "
            "picture can be. Remove the tag: ffmpeg -display_rotation 0 -i IN -c copy OUT"
        )
    return signs


def _upright_stereo(path: Path, stored: str | None, matrix: tuple[int, ...]) -> str | None:
    """Return the layout that a stored frame's eyes have after the display matrix."""
    if stored is None:
        return None
    if stored not in LEFT_EYE:
        raise OptionError(
            f"{path} is tagged as stereo with its eyes in {stored}, which fovjax cannot separate. "
            "Keep one eye, for example with FFmpeg's stereo3d filter, and then pass",
            "stereo",
            "mono",
        )
    (a, b, c, d), (x, y) = matrix, LEFT_EYE[stored]
    return next(name for name, side in LEFT_EYE.items() if side == (a * x + c * y, b * x + d * y))


def _check_shape(
    path: Path, aspect: float, stereo: str | None, spherical: bool, options: VideoOptions
) -> None:
    """Refuse an upright frame whose shape suggests something that nobody has ruled out."""
    right, down = LEFT_EYE[stereo or "mono"]
    eye, (narrow, wide) = aspect * (1 + abs(down)) / (1 + abs(right)), _MONO_ASPECTS
    if stereo is None and aspect >= _PORTRAIT_ASPECT and not narrow < aspect < wide:
        likely = "top-bottom" if aspect <= narrow else "left-right"
        raise OptionError(
            f"{path} has no stereo tag, but its shape of {aspect:.3g}:1 suggests two eyes. "
            f"If it holds one picture, the layout is mono. If it is {likely} stereo, pass",
            "stereo",
            likely,
        )
    if eye < _PORTRAIT_ASPECT and not options.equirectangular:
        suspicion = "it lies on its side or is not 360° video"
    elif right and eye <= narrow and not spherical:
        suspicion = "it covers half the sphere (VR180) or its stereo tag is left over"
    elif math.isclose(eye, _CUBE_MAP_ASPECT, rel_tol=0.01) and not spherical:
        suspicion = "it is a cube map"
    else:
        return
    raise OptionError(
        f"{path} has a picture of {eye:.3g}:1{' for each eye' * bool(right or down)}, which "
        f"suggests that {suspicion}. If it is a whole, upright equirectangular picture, pass",
        "equirectangular",
        True,
    )


def likeness(upright: Picture) -> Likeness:
    """Correlate a frame's halves, leaving out any split for which the frame is no evidence."""
    small = cv2.resize(upright.astype(np.float32), _COMPARED_SIZE, interpolation=cv2.INTER_AREA)
    found = {}
    for name, axis in _HALVES.items():
        # A pattern that also repeats after a quarter of the frame says nothing about eyes.
        halves, quarters = (np.split(small, parts, axis)[:2] for parts in (2, 4))
        score = _correlation(*halves)
        if score is not None and abs(_correlation(*quarters) or 0) < _ALIKE:
            found[name] = score
    return found


def _correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    """Return the correlation of two pictures' detail, or None if either is blank."""
    # Differences between rows change least with parallax, which is horizontal. Each row's mean is
    # taken out, because the horizon runs through both halves of a mono picture too.
    detail = np.diff([first, second], axis=1)
    detail = (detail - detail.mean(axis=2, keepdims=True)).reshape(2, -1)
    return float(np.corrcoef(detail)[0, 1]) if detail.std(axis=1).min() > _LEAST_DETAIL else None


def check_halves(path: Path, layout: Layout, samples: Sequence[Likeness]) -> None:
    """Check a layout against the `likeness` of frames from all through the video.

    Two eyes may be squeezed into the shape of one, and FFmpeg keeps a stereo tag when it crops a
    video to one eye. Only the pictures tell these apart.

    Raises:
        InputError: If most frames contradict the layout.
    """
    for name, axis in _HALVES.items():
        scores = [sample[name] for sample in samples if name in sample]
        if layout.stereo == "mono" and 2 * sum(x > _ALIKE for x in scores) > len(samples):
            raise OptionError(
                f"{path} is not tagged as stereo, but its halves look alike. If it holds one "
                f"picture, the layout is mono. If it is {name} stereo, pass",
                "stereo",
                name,
            )
        split = LEFT_EYE[layout.stereo][1 - axis]
        if split and 2 * sum(x < _UNLIKE for x in scores) > len(scores):
            raise OptionError(
                f"{path} is tagged as {layout.stereo} stereo, but its halves show different "
                f"things. If the tag is right, give {layout.stereo} as the layout. If the video "
                "was already cropped to one eye, pass",
                "stereo",
                "mono",
            )
