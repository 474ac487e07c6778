"""Holds the settings with which a video is tiled and encoded."""

import dataclasses
import itertools

import numpy as np

from fovjax.errors import InputError

MOST_WIDTH = 4096  # The default width is at most this, as many H.264 decoders take no more.

_BLOCK = 16  # Tiles begin on the edges of H.264's macroblocks.
_MOST_TILES, _MOST_LEVELS = 128, 12

Rectangle = tuple[int, int, int, int]  # Its x, y, width and height in pixels.


@dataclasses.dataclass(frozen=True)
class TileOptions:
    """Says how to tile and encode a video.

    Attributes:
        tiles: The number of tiles in each row, from the top. The rows are equally tall.
        crf: x264's constant rate factor for each level, in any order. A lower one is better.
        segment: The length of a segment in seconds. It is rounded to whole frames.
        width: The picture's width in pixels, which is twice its height. The default is the
            video's own, or `MOST_WIDTH` if that is less.
        preset: x264's preset. A slower one gives smaller files.

    Raises:
        InputError: If a setting is out of range.
    """

    tiles: tuple[int, ...] = (1, 5, 5, 1)
    crf: tuple[int, ...] = (42, 38, 34, 30, 26, 22, 18)
    segment: int | float = 2
    width: int | None = None
    preset: str = "veryfast"

    def __post_init__(self) -> None:
        if min(self.tiles, default=0) < 1 or sum(self.tiles) > _MOST_TILES:
            raise InputError(f"There may be up to {_MOST_TILES} tiles, and at least one in a row.")
        if not (0 < len(self.crf) <= _MOST_LEVELS and all(1 <= x <= 51 for x in self.crf)):
            raise InputError(f"Give 1 to {_MOST_LEVELS} rate factors, each from 1 to 51.")
        if not 0.5 <= self.segment <= 10:
            raise InputError(f"A segment lasts from 0.5 to 10 s, and not {self.segment:g} s.")
        if self.width is not None and not (64 <= self.width <= 8192 and self.width % _BLOCK == 0):
            raise InputError(f"The width is a multiple of 16 from 64 to 8192, not {self.width}.")

    def rectangles(self, width: int) -> list[Rectangle]:
        """Return the tiles of a picture of some width, row by row.

        Raises:
            InputError: If the picture is too small for so many.
        """
        rows = zip(_spans(width // 2, len(self.tiles)), self.tiles, strict=True)
        return [(x, y, w, h) for (y, h), count in rows for x, w in _spans(width, count)]


def _spans(length: int, count: int) -> list[tuple[int, int]]:
    """Divide a length into nearly equal parts, and return the start and size of each."""
    edges = _BLOCK * np.linspace(0, length // _BLOCK, count + 1).round().astype(int)
    if not np.diff(edges).all():
        raise InputError(f"A tile would be under {_BLOCK} pixels wide or tall. Use fewer tiles.")
    return [(a, b - a) for a, b in itertools.pairwise([*edges[:-1].tolist(), length])]
