"""Decodes a video file's frames with their times, and tells lost frames from a still picture.

PyAV does the decoding, because OpenCV cannot tell a damaged file from a trimmed one.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import av

from fovjax.errors import InputError

_MISSING_SECONDS = 0.5  # A file that lacks more at its end or between two frames is damaged.
_FRAMING_BYTES = 128  # The most bytes between two packets of an undamaged Matroska or AVI file.
_AVI_REPEAT_BYTES = 8  # An AVI holds a picture for one more tick with an empty chunk of this size.


class _DamageError(Exception):
    """Says what is wrong with a video. `opened` adds the file's name."""


@contextlib.contextmanager
def opened(path: Path) -> Iterator[av.container.InputContainer]:
    """Open a video file, and report any damage that is found while it is open.

    Raises:
        InputError: If the file is corrupt, is cut off, is not a video or has fewer than two frames.
    """
    try:
        # FFmpeg could mistake a relative path for a URL or one of its own protocols.
        with av.open(str(path.absolute())) as container:
            if not container.streams.video:
                raise _DamageError("it has no picture")
            yield container
    except (av.FFmpegError, _DamageError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"{path} is corrupt, cut off or not a video: {reason}.") from error


def timed_frames(container: av.container.InputContainer) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yield the time in seconds since the first frame, and the frame, for a file from `opened`.

    A video with a variable frame rate may hold a frame for 0.5 s or more. That frame is yielded
    again just after its start and just before its end, so that the optical flow is zero in between.
    """
    step = 1 / float(container.streams.video[0].guessed_rate or 30)
    origin, time, held = None, -step, None
    for stamp, frame, none_lost in _decode(container):
        previous, time = time, time + step
        if stamp is not None:
            origin = stamp - time if origin is None else origin
            time = stamp - origin
        gap = time - previous >= _MISSING_SECONDS + step
        if frame.is_corrupt or time <= previous or (gap and not none_lost):
            raise _DamageError(f"frames are damaged or missing after {max(previous, 0):.1f} s")
        if gap and held is not None:
            margin = min(step, (time - previous) / 3)
            yield previous + margin, held
            yield time - margin, held
        yield time, frame
        held = frame
    if time <= 0:
        raise _DamageError("it has fewer than two frames")


def _decode(
    container: av.container.InputContainer,
) -> Iterator[tuple[float | None, av.VideoFrame, bool]]:
    """Yield (seconds, frame, intact), where `intact` means that no frame was lost just before."""
    video, end, lost = container.streams.video[0], 0.0, _LostFrames(container)
    tick, avi = float(video.time_base or 0), container.format.name == "avi"
    # Read all streams, because the declared length may be that of a longer sound track.
    for packet in container.demux():
        if (stamp := packet.pts or packet.dts) is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        lost.add_packet(packet, packet.dts if avi else packet.pts)  # An AVI has no display times.
        for frame in video.decode(packet) if packet.stream is video else ():
            stamp = frame.dts if avi else frame.pts
            yield None if stamp is None else stamp * tick, frame, lost.none_before(stamp)
    # FFmpeg shortens an AVI's duration to fit the size of the file.
    declared = video.frames * tick if avi else (container.duration or 0) / av.time_base
    if end < declared - _MISSING_SECONDS:
        raise _DamageError(f"it ends after {end:.1f} of {declared:.1f} s")


class _LostFrames:
    """Follows a file's packets to find where frames were lost.

    FFmpeg skips damage without an error, which leaves the same gap in time as a still picture does.
    """

    def __init__(self, container: av.container.InputContainer) -> None:
        self._video = container.streams.video[0]
        self._format = container.format.name.partition(",")[0]
        self._unseen: set[float] = set()  # Timestamps at which a frame is awaited or was lost.
        self._count = 0  # The video packets so far.
        self._latest = 0  # The highest timestamp of a video packet so far.
        self._next_tick: int | None = None  # The decoding time at which the last video packet ends.
        self._block, self._next_byte = 0, 0  # Where the last packet of any stream starts and ends.
        self._skipped = 0.0  # The longest run of bytes passed over since the last video packet.

    def add_packet(self, packet: av.Packet, stamp: int | None) -> None:
        """Check for data lost before a packet of any stream. `stamp` is its frame's timestamp."""
        if packet.pos is not None:
            if packet.pos != self._block:  # Packets of sound may share one block and its position.
                # Where bytes were cut out, a packet starts before the last one claimed to end.
                skipped = packet.pos - self._next_byte
                self._skipped = max(self._skipped, skipped if skipped >= 0 else math.inf)
                self._block = self._next_byte = packet.pos
            self._next_byte += packet.size
        if packet.stream is not self._video or stamp is None:
            return
        if self._count and not self._follows_on(packet, stamp):
            self._unseen.add(self._latest + 0.5)  # No frame will ever have this timestamp.
        self._count += 1
        self._unseen.add(stamp)
        self._latest, self._skipped = max(self._latest, stamp), 0
        self._next_tick = None if packet.dts is None else packet.dts + (packet.duration or 0)

    def none_before(self, stamp: int | None) -> bool:
        """Return whether no frame was lost between the last decoded frame and that at `stamp`."""
        if stamp is None:
            return False
        passed = {unseen for unseen in self._unseen if unseen <= stamp}
        self._unseen -= passed
        return passed == {stamp}

    def _follows_on(self, packet: av.Packet, stamp: int) -> bool:
        """Return whether the container shows that no video packet is missing before this one."""
        match self._format:
            case "mov":
                # An MP4 lists its frames in its header, or else in fragments with durations.
                return self._count < self._video.frames or packet.dts == self._next_tick
            case "matroska":
                return self._skipped <= _FRAMING_BYTES
            case "avi":
                return self._skipped <= _FRAMING_BYTES + _AVI_REPEAT_BYTES * (stamp - self._latest)
        return False  # A stream such as MPEG-TS can lose packets without a trace.
