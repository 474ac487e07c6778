"""Writes a video as a tiled DASH stream, with a record of each segment's sizes and errors.

Segments are encoded one after another, each by all cores, so memory does not grow with the video.
"""

import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
import psutil

from fovjax._runtime import files, progress
from fovjax._runtime.compilation import cores
from fovjax.errors import InputError
from fovjax.saliency.options import VideoOptions
from fovjax.streaming import encoding, stream
from fovjax.streaming.encoding import Representation
from fovjax.streaming.options import Rectangle, TileOptions
from fovjax.streaming.source import SAMPLE_RATE, Picture, Source
from fovjax.streaming.stream import Stream

_SRD = '<{}Property schemeIdUri="urn:mpeg:dash:srd:2014" value="0,{},{},{},{},{},{}"/>'
_SEI = 6  # The type of an H.264 unit of supplemental information.
_CORES_FOR_A_THREAD = 8  # The untiled levels are half of the work, and so may need several threads.


def tile(path: Path, folder: Path, options: TileOptions, reading: VideoOptions) -> Stream:
    """Encode a video into a folder. An earlier stream there is replaced once the new one is whole.

    Raises:
        InputError: If the video is refused, or the folder has files that would be lost.
    """
    media = folder / stream.MEDIA
    files.check_overwrite(folder, [stream.MEDIA], [f"{stream.MEDIA}/{stream.RECORD}"], "--out")
    source = Source(path, reading, options.width)
    with files.replacing(media) as partial:
        tiles, crfs = options.rectangles(source.width), sorted(set(options.crf), reverse=True)
        whole = 0, 0, source.width, source.width // 2
        threads = math.ceil(cores() / _CORES_FOR_A_THREAD)
        untiled = [Representation(whole, crfs[0], shrink=4)]
        untiled += [Representation(whole, crf, threads=threads) for crf in crfs]
        ladders = [untiled, *([Representation(x, crf) for crf in crfs] for x in tiles)]
        length, frames, errors = max(round(options.segment * source.rate), 1), 0, []
        if (needed := 2 * length * 0.75 * source.width**2) > psutil.virtual_memory().available:
            raise InputError(
                f"Two segments' frames take {needed / 1e9:.0f} GB, which is more memory than is "
                "free. Give a smaller --width or --segment."
            )
        total = math.ceil(source.seconds * source.rate / length)
        with (
            _Muxer(partial, source, ladders, length) as muxer,
            progress.bar(path.name, total, "segment", leave=False) as bar,
        ):
            for count, results in _encoded(source, ladders, tiles, length, options.preset):
                muxer.write([file for file, _ in results], frames, count)
                errors.append(np.concatenate([error for _, error in results]))
                frames += count
                bar.update()
        kinds = range(sum(map(len, ladders)))
        paths = ([partial / stream.segment_name(k, n) for k in kinds] for n in range(len(errors)))
        bits = np.array([[8 * file.stat().st_size for file in row] for row in paths])
        # In both arrays, the untiled levels come before the tiles'. `Stream` shapes them.
        behind, own = np.split(np.round(errors, 3), [len(untiled) * len(tiles)], axis=1)
        result = Stream(
            *(source.width, source.width // 2, float(source.rate), frames, length, tiles, crfs),
            has_sound=source.has_sound,
            bits=bits[:, len(untiled) :],
            errors=own,
            untiled_bits=bits[:, : len(untiled)],
            untiled_errors=behind,
        )
        result.save(partial)
    return result


def _encoded(
    source: Source,
    ladders: Sequence[Sequence[Representation]],
    tiles: Sequence[Rectangle],
    length: int,
    preset: str,
) -> Iterator[tuple[int, list[tuple[bytes, np.ndarray]]]]:
    """Yield each segment's number of frames, and each representation's file and errors in it."""

    def encode(pictures: list[Picture], kind: Representation) -> tuple[bytes, np.ndarray]:
        file = encoding.encode(pictures, kind, source.rate, preset)
        measured = tiles if any(kind is x for x in ladders[0]) else [kind.rectangle]
        return file, encoding.errors(file, pictures, kind.rectangle, measured)

    every, pool, waiting = source.pictures(), ThreadPoolExecutor(cores()), list[Any]()
    try:
        # The next segment is decoded and handed out while the cores still work on this one.
        while pictures := list(itertools.islice(every, length)):
            jobs = [pool.submit(encode, pictures, x) for x in itertools.chain(*ladders)]
            yield from ((count, [x.result() for x in earlier]) for count, earlier in waiting)
            waiting = [(len(pictures), jobs)]
        yield from ((count, [x.result() for x in earlier]) for count, earlier in waiting)
    finally:
        pool.shutdown(cancel_futures=True)


class _Muxer:
    """Writes segments and their sound through FFmpeg's DASH muxer, which adds the manifest.

    Args:
        folder: The new folder to write to.
        source: The video.
        ladders: The representations of each adaptation set. The first set is the untiled one.
        length: The frames in a segment.
    """

    def __init__(
        self, folder: Path, source: Source, ladders: Sequence[Sequence[Representation]], length: int
    ) -> None:
        ids, sets = itertools.count(), []
        for index, ladder in enumerate(ladders):
            # A player that does not know SRD must ignore an essential property's adaptation set.
            kind = "Essential" if index else "Supplemental"
            place = _SRD.format(kind, *ladder[0].rectangle, source.width, source.width // 2)
            members = ",".join(str(next(ids)) for _ in ladder)
            sets.append(f"id={index},descriptor={place},streams={members}")
        sets += [f"id={len(sets)},streams=a"] * source.has_sound
        for index in range(next(ids) + source.has_sound):
            (folder / str(index)).mkdir(parents=True)
        options = {
            "adaptation_sets": " ".join(sets),
            "seg_duration": f"{math.floor(1e6 * length / source.rate)}us",
            "use_timeline": "0",
            "init_seg_name": "$RepresentationID$/init.mp4",
            "media_seg_name": "$RepresentationID$/$Number$.m4s",
        }
        self._manifest, self._seconds = folder.absolute() / stream.MANIFEST, Fraction(0)
        self._container = av.open(str(self._manifest), "w", "dash", container_options=options)
        self._source, self._sound = source, source.sound()
        self._streams: list[Any] = []

    def __enter__(self) -> "_Muxer":
        return self

    def __exit__(self, error: Any, *_: Any) -> None:
        if self._source.has_sound and error is None:
            self._container.mux(self._streams[-1].encode())
        self._container.close()
        if error is None:  # FFmpeg cuts the duration to tenths, which can lose the last segment.
            exact = f'PresentationDuration="PT{math.floor(1e6 * self._seconds) / 1e6:.6f}S"'
            text = re.sub('PresentationDuration="[^"]*"', exact, self._manifest.read_text("utf-8"))
            self._manifest.write_text(text, "utf-8")

    def write(self, files: Sequence[bytes], first: int, count: int) -> None:
        """Add a segment of `count` frames from the frame `first`, as an MP4 for each stream."""
        inputs: Any = [av.open(io.BytesIO(file), "r").streams.video[0] for file in files]
        if not self._streams:
            self._streams = list(map(self._container.add_stream_from_template, inputs))
            if self._source.has_sound:
                sound: Any = {"layout": "stereo", "bit_rate": 128_000}
                self._streams.append(self._container.add_stream("aac", SAMPLE_RATE, **sound))
        for given, output in zip(inputs, self._streams, strict=False):
            start = int(first / self._source.rate / given.time_base)
            with given.container as container:
                for old in itertools.islice(container.demux(), count):
                    packet = av.Packet(_without_sei(bytes(old)))
                    packet.pts, packet.dts = old.pts + start, old.dts + start
                    packet.duration, packet.is_keyframe = old.duration, old.is_keyframe
                    packet.stream, packet.time_base = output, given.time_base
                    self._container.mux(packet)
        self._seconds = (first + count) / self._source.rate
        for frame in self._sound if self._source.has_sound else ():
            self._container.mux(self._streams[-1].encode(frame))
            if (frame.time or 0) >= self._seconds:
                break


def _without_sei(frame: bytes) -> bytes:
    """Drop the text of x264's settings from a frame, as it can be a third of a small tile's size.

    FFmpeg's `filter_units` cannot do this: it turns the lengths that MP4 needs into start codes.
    """
    return frame[4 + int.from_bytes(frame[:4]) :] if frame[4] & 0x1F == _SEI else frame
