"""Reads a video's pictures at a steady rate and in one format, and its sound in step with them."""

import contextlib
import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from fovjax.data.viewing import MAX_SECONDS
from fovjax.errors import InputError
from fovjax.saliency import decoding, layout, tags, video
from fovjax.saliency.options import VideoOptions
from fovjax.streaming.options import MOST_WIDTH

SAMPLE_RATE = 48_000

_MOST_RATE = 120  # A file that claims more frames a second has a variable rate.
_UNTAGGED = 2  # FFmpeg's number for a colour matrix that is not specified.

Picture = list[np.ndarray]  # The planes Y, U and V of 8-bit 4:2:0 video, in BT.709.


class Source:
    """An equirectangular video that is being read. It is refused as `fovjax saliency` refuses it.

    Args:
        path: The file.
        options: How to read it, if its tags are missing or wrong.
        width: The width of the pictures, or None for the video's own.

    Attributes:
        width: The width of the pictures, which is twice their height.
        rate: The pictures in a second.
        seconds: The length that the file declares, which may be wrong or 0.
        has_sound: Whether it has a sound track that can be decoded.
    """

    def __init__(self, path: Path, options: VideoOptions, width: int | None) -> None:
        with decoding.opened(path) as container:
            _, first = next(decoding.timed_frames(container))
            self._eyes = layout.Layout(path, tags.read(path, container, first), options)
            stream = container.streams.video[0]
            rates = [x for x in (stream.guessed_rate, stream.average_rate) if x and x <= _MOST_RATE]
            self.seconds = (container.duration or 0) / av.time_base
            has_track = any(x.codec_context for x in container.streams.audio[:1])
        if self.seconds > MAX_SECONDS:
            raise InputError(f"{path} lasts over 24 hours, where fovjax's video times end.")
        own = self._eyes.eye(self._eyes.upright(np.empty((first.height, first.width), bool)))
        self.width = width or min(own.shape[1], MOST_WIDTH) // 16 * 16
        self.rate = [*rates, Fraction(60)][0].limit_denominator(1001)
        self._path, self._origin = path, first.time or 0.0
        self.has_sound = has_track and next(self.sound(), None) is not None

    def pictures(self) -> Iterator[Picture]:
        """Yield the left eye's upright picture for each tick of `rate`.

        Raises:
            InputError: If the video turns out to be damaged, or its halves contradict its tags.
        """
        count, shown = 0, None
        with decoding.opened(self._path) as container:
            for time, frame in decoding.timed_frames(container):
                self._eyes.left_eye(frame, video.WIDTH, video.HEIGHT)  # This compares the halves.
                due = round(time * self.rate)
                yield from [shown] * (due - count) if shown else ()
                count, shown = max(count, due), self._converted(frame)
        self._eyes.check_halves()
        yield from [shown] if shown else ()

    def sound(self) -> Iterator[av.AudioFrame]:
        """Yield the sound in stereo from the time of the first picture, and then silence."""
        count = 0
        with decoding.opened(self._path) as container:
            for _, run in itertools.groupby(container.decode(audio=0), _form):
                for frame in self._in_stereo(run, count):
                    count += frame.samples
                    yield frame
        while count:
            frame = av.AudioFrame.from_ndarray(np.zeros((2, 1024), np.float32), "fltp", "stereo")
            frame.sample_rate, frame.time_base, frame.pts = (
                SAMPLE_RATE,
                Fraction(1, SAMPLE_RATE),
                count,
            )
            count += frame.samples
            yield frame

    def _in_stereo(self, frames: Iterator[av.AudioFrame], start: int) -> Iterator[av.AudioFrame]:
        """Convert frames of one format, and fill in silence from the sample `start` up to them."""
        first, graph = next(frames), av.filter.Graph()
        # FFmpeg cannot mix ambisonics down. Their first channel is the sound from all around.
        is_ambisonic = "ambisonic" in first.layout.name
        graph.link_nodes(
            graph.add_abuffer(None, *_form(first), time_base=first.time_base),
            *([graph.add("pan", "stereo|c0=c0|c1=c0")] if is_ambisonic else []),
            graph.add("asetpts", f"PTS-({self._origin}+{start}/{SAMPLE_RATE})/TB"),
            graph.add("aresample", f"{SAMPLE_RATE}:async=1:first_pts=0:ochl=stereo:osf=fltp"),
            graph.add("asetpts", f"PTS+{start}"),
            graph.add("abuffersink"),
        ).configure()
        for frame in itertools.chain([first], frames, [None]):
            graph.push(frame)
            with contextlib.suppress(av.BlockingIOError, av.EOFError):
                while True:
                    yield graph.pull()  # type: ignore[misc]

    def _converted(self, frame: av.VideoFrame) -> Picture:
        # Without one matrix for all, a player would guess another for a small tile than for 4K.
        scaled = frame.reformat(
            *self._eyes.stored_size(self.width, self.width // 2),
            "yuv420p",
            src_colorspace=Colorspace.ITU709 if frame.colorspace == _UNTAGGED else None,
            dst_colorspace=Colorspace.ITU709,
            interpolation="BICUBIC",
            src_color_range=ColorRange(frame.color_range),
            dst_color_range=ColorRange.MPEG,
        )
        return [self._eyes.eye(self._eyes.upright(plane)) for plane in planes_of(scaled)]


def _form(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.format.name, frame.layout.name


def planes_of(frame: av.VideoFrame) -> Picture:
    """Return the planes of an 8-bit frame as arrays, without a copy."""
    planes: Any = frame.planes
    rows = (np.frombuffer(x, np.uint8).reshape(x.height, -1) for x in planes)
    return [array[:, : plane.width] for array, plane in zip(rows, planes, strict=True)]
