"""Defines the JSON that `fovjax serve` takes and gives, and so its OpenAPI description."""

from typing import Annotated

import pydantic
from pydantic import Field

MOST_SAMPLES, MOST_BYTES = 2_000, 256 * 1024  # In one request.

_Level = Annotated[int, Field(ge=-1)]
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Latitude = Annotated[_Number, Field(ge=-90, le=90)]


class _Message(pydantic.BaseModel, use_attribute_docstrings=True, extra="forbid"):
    pass


class ForecastRequest(_Message):
    """A viewer's recent head movement."""

    viewer: Annotated[str, Field(max_length=200)] | pydantic.StrictInt | None = None
    """The person's id, which keeps them out of their own audience. Make it hard to guess."""
    samples: list[tuple[_Number, _Number | None, _Latitude | None]] = Field(
        max_length=MOST_SAMPLES, fail_fast=True
    )
    """About the last 10 s, in the order taken. Each is the video time in seconds, the degrees right
    of the picture's centre and the degrees above the horizon. Null angles mark lost tracking."""
    now: _Number | None = None
    """The video time at which the forecast begins, if that is not the last sample's. Give it to
    prefetch for a seek."""


class PlanRequest(ForecastRequest):
    """A viewer's recent head movement, and a segment to plan for them."""

    segment: int = Field(ge=0)
    """The index of the segment, from 0."""
    budget: _Number = Field(ge=0)
    """The most bits to fetch. If no picture is that small, the plan is the smallest one."""
    have: Annotated[list[_Level], Field(fail_fast=True)] | None = None
    """The level that has been fetched for each tile, or -1 for none."""
    have_untiled: _Level = -1
    """The level of the untiled stream that has been fetched, or -1 for none."""


class File(_Message):
    """One segment of one representation. Its paths are relative to the manifest."""

    tile: int | None
    """The index of its tile, or null for the untiled stream."""
    level: int
    init: str
    """The path of its initialisation segment."""
    media: str
    """The path of its media segment."""


class Plan(_Message):
    """What to fetch for a segment: a level of the untiled stream, and tiles to lay over it."""

    levels: list[int]
    """The level of each tile, or -1 where the untiled picture shows."""
    untiled: int
    """The level of the untiled stream, or -1 if the tiles cover the whole picture."""
    fetch: list[File]
    """The files that are still needed, with the most important first."""
    bits: int
    """The size of their media segments."""
    psnr: float
    """The PSNR of the error that is expected in view, in decibels."""
    untiled_bits: int
    """The bits with which the untiled stream alone would reach that PSNR, by interpolation."""
    in_view: list[float]
    """The share of each tile that is expected in view."""


class Forecast(_Message):
    """Where a viewer is expected to look in each of the coming seconds."""

    times: list[float]
    """The video time at which each second begins."""
    centers: list[tuple[float, float]]
    """The best guess of the longitude and the latitude in the middle of each second."""
    tiles: list[list[float]]
    """The share of each tile that is expected in view in each second."""


class Video(_Message):
    """What a player must know of a video."""

    width: int
    height: int
    frame_rate: float
    frames: int
    segment_frames: int
    """The frames in each segment but the last."""
    tiles: list[tuple[int, int, int, int]]
    """The x, y, width and height of each tile in the equirectangular picture, in pixels."""
    rates: list[float]
    """The mean bits a second of each level of the untiled stream."""
    fov: tuple[float, float]
    """The width and the height of the view that plans are made for, in degrees."""
    sound: int | None
    """The manifest's id for the representation of the sound, if there is one."""


class Refusal(_Message):
    """Why a request was not answered."""

    detail: str
