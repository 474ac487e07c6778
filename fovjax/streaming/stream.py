"""Holds the real sizes and errors of a tiled stream, and plans which of its files to fetch."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fovjax._runtime import files
from fovjax.geometry.layouts import Layout
from fovjax.serving.ladders import NO_LEVEL, Ladder
from fovjax.serving.planning import Upgrades
from fovjax.serving.plans import Plan, Plans

FORMAT_VERSION = 1
# A video's folder has the subfolder `MEDIA`, which holds all that is public and nothing else.
MEDIA, MANIFEST, RECORD = "dash", "manifest.mpd", "stream.json"

_SAME = 0.99  # An error must be below this share of another to be worth more bits: by 0.04 dB.
_PEAK, _LEAST_ERROR = 255, 1e-3  # The highest luma, and the error that a lossless tile counts as.


class Wish(NamedTuple):
    """What a viewer's plan depends on, besides the forecast.

    Attributes:
        segment: The index of the segment, from 0.
        budget: The most bits to fetch.
        have: The level that has been fetched for each tile, or -1. None stands for no tile.
        have_untiled: The level of the untiled stream that has been fetched, or -1.
    """

    segment: int
    budget: float
    have: Sequence[int] | None = None
    have_untiled: int = NO_LEVEL


@dataclasses.dataclass(eq=False)
class Stream:
    """A video as `fovjax tile` has encoded it. `stream.json` has these fields.

    An error is the mean squared error of luma, with each pixel weighted by its area on the sphere.

    Attributes:
        width: The picture's width in pixels.
        height: Its height.
        frame_rate: The frames in a second.
        frames: The frames in the video.
        segment_frames: The frames in each segment but the last.
        tiles: The x, y, width and height of each tile, in pixels.
        crf: x264's rate factor at each of the tiles' levels. The untiled stream has one more level
            below these, with the first rate factor and a quarter of the width.
        has_sound: Whether the last representation is sound.
        bits: The size of each tile's file in each segment, at each level.
        errors: The error of each of those files.
        untiled_bits: The size of the untiled stream's file in each segment, at each level.
        untiled_errors: The error of each of those files within each tile.
    """

    width: int
    height: int
    frame_rate: float
    frames: int
    segment_frames: int
    tiles: Sequence[Sequence[int]]
    crf: Sequence[int]
    has_sound: bool
    bits: Any  # [segments, tiles, levels]
    errors: Any
    untiled_bits: Any  # [segments, levels + 1]
    untiled_errors: Any  # [segments, levels + 1, tiles]

    def __post_init__(self) -> None:
        segments = -(-self.frames // self.segment_frames)
        tiles, levels = len(self.tiles), len(self.crf)
        self.bits = np.reshape(self.bits, (segments, tiles, levels))
        self.errors = np.reshape(self.errors, self.bits.shape)
        self.untiled_bits = np.reshape(self.untiled_bits, (segments, levels + 1))
        self.untiled_errors = np.reshape(self.untiled_errors, (segments, levels + 1, tiles))

    @classmethod
    def load(cls, media: Path) -> "Stream":
        """Read the record in a stream's folder, or raise an `InputError` if it is damaged."""
        return files.read_record(media / RECORD, cls, FORMAT_VERSION, {})

    def save(self, media: Path) -> None:
        """Write the record into a stream's folder."""
        fields = {"format_version": FORMAT_VERSION} | dataclasses.asdict(self)
        files.write_text(media / RECORD, json.dumps(fields, default=np.ndarray.tolist))

    @functools.cached_property
    def layout(self) -> Layout:
        """The tiles, as fractions of the picture."""
        return Layout(np.divide(self.tiles, [[self.width, self.height] * 2]))

    @property
    def rates(self) -> Float[np.ndarray, " levels"]:
        """The mean bits a second of each level of the untiled stream."""
        return self.untiled_bits.sum(axis=0) * self.frame_rate / self.frames

    def span(self, segment: int) -> tuple[float, float]:
        """Return the video times at which a segment begins and ends."""
        first = segment * self.segment_frames
        end = min(first + self.segment_frames, self.frames)
        return first / self.frame_rate, end / self.frame_rate

    def representation(self, tile: int | None, level: int) -> int:
        """Return the manifest's id for a level of a tile, or of the untiled stream."""
        return level if tile is None else 1 + (1 + tile) * len(self.crf) + level

    def plans(
        self, in_view: Float[np.ndarray, "wishes tiles"], wishes: Sequence[Wish]
    ) -> list[tuple[int, Plan]]:
        """Choose a level of the untiled stream and the tiles to lay over it, for each wish.

        Every untiled level that the budget allows is tried as the fallback, with the remaining bits
        for tiles, and so are tiles alone. The plan of the least expected error in view wins, or the
        smallest of those that are as good. It may have no tile at all. If the budget allows no
        plan, the smallest is returned.

        Args:
            in_view: The share of each tile that is expected in view.
            wishes: The segment and the budget of each plan.

        Returns:
            The untiled level or -1, and the tiles' plan, whose bits include that level's. Its
            quality is minus the expected error.
        """
        segment, budget, have, have_untiled = zip(*wishes, strict=True)
        segments, none = np.array(segment), [NO_LEVEL] * len(self.tiles)
        held = np.array([none if x is None else x for x in have])
        # The last column stands for no untiled picture, which leaves every tile to be fetched.
        levels, sizes = np.append(np.arange(len(self.crf) + 1), NO_LEVEL), self.bits[segments]
        is_free = (levels[None] == np.array(have_untiled)[:, None]) | (levels[None] == NO_LEVEL)
        costs = np.where(is_free, 0, self.untiled_bits[segments][:, levels])
        least = np.c_[costs[:, :-1], (sizes.min(axis=2) * (held == NO_LEVEL)).sum(axis=1)]
        allowed = np.maximum(budget, least.min(axis=1))
        wish, column = np.nonzero(least <= allowed[:, None])
        level, cost, sizes = levels[column], costs[wish, column], sizes[wish]
        errors, behind = self.errors[segments[wish]], self.untiled_errors[segments[wish], level]
        behind = np.where(level[:, None] == NO_LEVEL, np.nan, behind)
        errors = np.where(errors > _SAME * behind[..., None], np.nan, errors)
        ladder = Ladder.of(sizes, -errors, len(wish), len(self.tiles), held[wish], -behind)
        upgrades = Upgrades(in_view[wish], self.layout.area, ladder, spend_all=False)
        rungs = upgrades.plan(allowed[wish] - cost, rivals=wish)
        tried = Plans(in_view[wish], self.layout.area, ladder, rungs, held[wish])
        firsts = wish.searchsorted(np.arange(len(wishes)))
        is_worse = _SAME * tried.quality < np.maximum.reduceat(tried.quality, firsts)[wish]
        chosen = np.lexsort((cost + ladder.bits.take(rungs).sum(axis=1), is_worse, wish))[firsts]
        details = ((k, tried.detailed(k)) for k in chosen.tolist())
        return [(int(level[k]), x._replace(bits=x.bits + float(cost[k]))) for k, x in details]

    def untiled_in_view(
        self, segment: int, in_view: Float[np.ndarray, " tiles"]
    ) -> Float[np.ndarray, " levels"]:
        """Return each untiled level's error in view, given how much of each tile is in view."""
        weights = in_view * self.layout.area
        return self.untiled_errors[segment] @ weights / weights.sum()


def segment_name(representation: int, segment: int) -> str:
    """Return the path of a segment's file in a stream's folder. DASH counts segments from 1."""
    return f"{representation}/{segment + 1}.m4s"


def psnr(error: Any) -> Any:
    """Return the peak signal-to-noise ratio in decibels, 10 log₁₀(255² / error)."""
    return 10 * np.log10(_PEAK**2 / np.maximum(error, _LEAST_ERROR))


def bits_for(
    error: Any, bits: Int[np.ndarray, " levels"] | Float[np.ndarray, " levels"], errors: Any
) -> Any:
    """Return the bits with which a ladder would reach some error, given its `bits` and `errors`.

    The logarithm of the bits is interpolated over the PSNR. Past an end, it is that end's.
    """
    order = np.argsort(-errors)
    return np.exp(np.interp(psnr(error), psnr(errors[order]), np.log(bits[order])))
