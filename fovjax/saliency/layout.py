"""Decides how to turn a video's frames and which half is the left eye, or refuses the video."""

import logging
import math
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
_COMPARE_EVERY = 30  # One in this many frames has its halves compared.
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


class Layout:
    """Cuts the upright picture of the left eye out of each frame of one video.

    Args:
        path: The file, to name in messages. Any turn or split of its frames is logged.
        tags: The file's metadata.
        options: What the user says about the file, which overrides its tags.

    Raises:
        InputError: If the frames are not a whole equirectangular picture, or if their shape
            suggests stereo and neither a tag nor an option gives its layout.
    """

    def __init__(self, path: Path, tags: Tags, options: VideoOptions) -> None:
        _check_sphere(path, tags, options)
        matrix = _right_angled(path, tags.matrix)
        stereo = options.stereo or _upright_stereo(path, tags.stereo, matrix)
        is_mono = stereo in (None, "mono")
        # Files disagree on whether a stereo pixel's shape is per eye, so only a mono one's counts.
        aspect = tags.frame_aspect * (tags.pixel_aspect if is_mono else 1)
        aspect = aspect if matrix[0] else 1 / aspect
        _check_shape(path, aspect, stereo, tags.projection, options)
        if _TURNS[matrix]:
            _log.info("%s is %s, as its tags ask.", path, _TURNS[matrix])
        if not is_mono:
            _log.info("%s is read as %s stereo, and its left eye is used.", path, stereo)
        self._path, self._matrix, self._stereo = path, matrix, stereo or "mono"
        self._needs_check = not options.stereo and _MONO_ASPECTS[0] < aspect < _MONO_ASPECTS[1]
        self._frames, self._correlations = 0, list[dict[str, float]]()

    def left_eye(
        self, frame: av.VideoFrame, width: int, height: int
    ) -> UInt8[np.ndarray, "height width"]:
        """Return the left eye's half of the next frame, or all of a mono frame, in grey."""
        small = frame.reformat(*self.stored_size(width, height), "gray", interpolation="AREA")
        upright = self.upright(small.to_ndarray())
        if self._needs_check and self._frames % _COMPARE_EVERY == 0:
            self._correlations.append(_correlate_halves(upright))
        self._frames += 1
        return self.eye(upright)

    def stored_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the size to which a frame must be scaled, for its left eye to have this size."""
        right, down = LEFT_EYE[self._stereo]
        size = width * (1 + abs(right)), height * (1 + abs(down))
        return size if self._matrix[0] else size[::-1]

    def upright(self, plane: np.ndarray) -> np.ndarray:
        """Turn one plane of a frame as the video's tags ask."""
        a, b, c, d = self._matrix
        return np.ascontiguousarray(plane[::d, ::a] if a else plane.T[::b, ::c])

    def eye(self, upright: np.ndarray) -> np.ndarray:
        """Return the left eye's part of an upright plane."""
        right, down = LEFT_EYE[self._stereo]
        height, width = np.floor_divide(upright.shape, (1 + abs(down), 1 + abs(right)))
        return upright[-height:, -width:] if right + down > 0 else upright[:height, :width]

    def check_halves(self) -> None:
        """Refuse a video if most of its frames so far contradict its stereo tag, or lack of one.

        Stereo frames may be squeezed to a mono aspect ratio, and FFmpeg keeps the stereo tag when
        it crops a video to one eye. Only comparing each frame's halves reveals either case.
        """
        path, stereo, frames = self._path, self._stereo, len(self._correlations)
        for name, axis in _HALVES.items():
            scores = [found[name] for found in self._correlations if name in found]
            if stereo == "mono" and 2 * sum(x > _ALIKE for x in scores) > frames:
                cause = f"{path} is not tagged as stereo, but its halves look alike."
                raise _may_be_stereo(cause, name)
            if LEFT_EYE[stereo][1 - axis] and 2 * sum(x < _UNLIKE for x in scores) > len(scores):
                raise OptionError(
                    f"{path} is tagged as {stereo} stereo, but its halves show different things. "
                    f"If the tag is right, give {stereo} as the layout. If the video was already "
                    "cropped to one eye, pass",
                    "stereo",
                    "mono",
                )


def _check_sphere(path: Path, tags: Tags, options: VideoOptions) -> None:
    """Refuse a video that is tagged as not equirectangular or as rotated, unless overridden."""
    if tags.projection not in (None, EQUIRECTANGULAR):
        cause = f"{path} is tagged as {tags.projection}"
        if not options.equirectangular:
            advice = "Convert it with FFmpeg's v360 filter. If the tag is wrong or left over, pass"
            need = "but fovjax needs a whole equirectangular picture"
            raise OptionError(f"{cause}, {need}. {advice}", "equirectangular", True)
        _log.info("%s, but is read as equirectangular.", cause)
    if any(angle % 360 for angle in tags.pose):
        angles = "yaw {:g}°, pitch {:g}° and roll {:g}°".format(*tags.pose)
        cause = f"{path} is tagged with a pose of {angles}"
        if not options.ignore_pose:
            raise OptionError(
                f"{cause}, which only some players apply. If the traces' player did, turn the "
                "video to match with FFmpeg's v360 filter first. To use the picture as "
                "it is stored, pass",
                "ignore_pose",
                True,
            )
        _log.info("%s, which is ignored.", cause)


def _right_angled(path: Path, matrix: tuple[int, ...]) -> tuple[int, ...]:
    """Return the sign of each entry of a display matrix, refusing skews and oblique rotations."""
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
    """Return the stereo layout of a frame once the display matrix has turned it."""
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
    path: Path, aspect: float, stereo: str | None, projection: str | None, options: VideoOptions
) -> None:
    """Refuse a frame whose aspect ratio suggests untagged stereo or another projection."""
    declared = options.equirectangular or projection == EQUIRECTANGULAR
    right, down = LEFT_EYE[stereo or "mono"]
    eye, (narrow, wide) = aspect * (1 + abs(down)) / (1 + abs(right)), _MONO_ASPECTS
    if stereo is None and aspect >= _PORTRAIT_ASPECT and not narrow < aspect < wide:
        likely = "top-bottom" if aspect <= narrow else "left-right"
        cause = f"{path} has no stereo tag, but its shape of {aspect:.3g}:1 suggests two eyes."
        raise _may_be_stereo(cause, likely)
    if eye < _PORTRAIT_ASPECT and not options.equirectangular:
        suspicion = "it lies on its side or is not 360° video"
    elif right and eye <= narrow and not declared:
        suspicion = "it covers half the sphere (VR180) or its stereo tag is left over"
    elif math.isclose(eye, _CUBE_MAP_ASPECT, rel_tol=0.01) and not declared:
        suspicion = "it is a cube map"
    else:
        return
    raise OptionError(
        f"{path} has a picture of {eye:.3g}:1{' for each eye' * bool(right or down)}, which "
        f"suggests that {suspicion}. If it is a whole, upright equirectangular picture, pass",
        "equirectangular",
        True,
    )


def _correlate_halves(upright: UInt8[np.ndarray, "rows columns"]) -> dict[str, float]:
    """Correlate a frame's top with its bottom half, and its left with its right half.

    A pair is left out if it says nothing about stereo, because a half is blank or repeats itself.
    """
    small = cv2.resize(upright.astype(np.float32), _COMPARED_SIZE, interpolation=cv2.INTER_AREA)
    found = {}
    for name, axis in _HALVES.items():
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


def _may_be_stereo(cause: str, layout: str) -> OptionError:
    advice = f"If it holds one picture, the layout is mono. If it is {layout} stereo, pass"
    return OptionError(f"{cause} {advice}", "stereo", layout)
