"""Renders simulated scenes as videos, so that the saliency pipeline runs with no download."""

from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from fovjax._runtime import files

_WIDTH, _HEIGHT = 512, 256
_RADIUS = 17  # An object's radius in pixels, which is 12°.


def render(path: Path, lonlat: Float[np.ndarray, "frames objects 2"], fps: float) -> None:
    """Write an MPEG-4 video of textured discs that move over a still, textured background.

    `lonlat` has each disc's longitude and latitude in degrees, for `fps` frames a second.
    """
    rng = np.random.default_rng(0)

    def texture(cells: tuple[int, int], size: tuple[int, int], low: int, high: int) -> np.ndarray:
        noise = rng.uniform(low, high, (*cells, 3)).astype(np.float32)
        return cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC).clip(0, 255)

    ground = texture((40, 80), (_WIDTH, _HEIGHT), 40, 160).astype(np.uint8)
    span = np.arange(-_RADIUS - 1, _RADIUS + 2)
    disc = np.clip(_RADIUS - np.hypot(*np.meshgrid(span, span)), 0, 1)[..., None]
    sprites = [
        np.concatenate([disc * texture((6, 6), (len(span),) * 2, 0, 320), disc], axis=-1)
        for _ in range(lonlat.shape[1])
    ]

    with files.replacing(path) as partial:
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(str(partial.absolute()), codec, fps, (_WIDTH, _HEIGHT))
        for places in (lonlat * [1, -1] + [180, 90]) * _WIDTH / 360 - 0.5:
            frame = ground.copy()
            for sprite, place in zip(sprites, places, strict=True):
                (x, y), (right, down) = np.divmod(place, 1)
                subpixel_shift = np.array([[1, 0, right], [0, 1, down]])
                moved = cv2.warpAffine(sprite, subpixel_shift, sprite.shape[:2])
                area = np.ix_((int(y) + span).clip(0, _HEIGHT - 1), (int(x) + span) % _WIDTH)
                frame[area] = frame[area] * (1 - moved[..., 3:]) + moved[..., :3]
            writer.write(frame)
        writer.release()
