"""Chooses the windows that are trained on and scored, and lays them out in batches.

A `WindowRule` turns viewings into a list of addresses. Each names a video, a target viewer, and the
window's time, which is the frame at which its future begins.
"""

import enum
import itertools
import math
import numbers
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from fovjax._runtime import files
from fovjax.data.corpus import Corpus, in_corpus_order, pack
from fovjax.data.inputs import GivenInput
from fovjax.data.origins import Origins
from fovjax.data.provenance import Checksums, trace_checksums
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.viewing import Track, Viewing, ViewingId
from fovjax.data.windows import Address
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS, FUTURE, MIN_VALID_FRAMES, PAST


class Cut(enum.Enum):
    """Says where a video's windows begin and end, given that its viewings differ in length.

    Attributes:
        NONE: They go on to the end of the longest viewing, and missing frames are masked.
        SHORTEST: Only those that lie wholly within the shortest viewing are taken.
        SHORTEST_FROM_END: As `SHORTEST`, but all are shifted so that the last one ends with the
            shortest viewing.
    """

    NONE = "none"
    SHORTEST = "shortest"
    SHORTEST_FROM_END = "shortest_from_end"


class WindowRule(NamedTuple):
    """Says how windows are taken from a set of videos.

    Attributes:
        stride: The seconds between two windows of a viewing.
        cut: Whether windows are taken beyond the end of a video's shortest viewing.
        frames_are_samples: Whether a window shows its last past frames even if they were
            interpolated towards a later sample of the log. This leaks a little of the future. It is
            set only for the Tsinghua test set, to keep the scores comparable with Li et al. 2019.
        history: The seconds of the target's past that a window shows. No window is taken before
            this much of the video has played.
        ahead: The seconds of future that are trained on and scored.
        start: If it is above 0, no window's past ends before this many seconds of video.
        margin: The fewest frames that a viewing must have after a window's past.
        audience_lead: In a live event, the seconds past now up to which a window shows the other
            viewers. None shows their whole future, as for a recorded video.
    """

    stride: int | float
    cut: Cut = Cut.NONE
    frames_are_samples: bool = False
    history: int | float = PAST
    ahead: int = FUTURE
    start: float = 0.0
    margin: int = 0
    audience_lead: int | float | None = None

    @property
    def on_samples(self) -> bool:
        """Whether each window is placed one frame later, so that its past ends on a sample.

        Usually a window's first future frame is at a round time. With a `start` or a fractional
        stride, its last past frame is at a round time instead, where a 5 Hz log has a sample.
        """
        return self.start > 0 or self.stride % 1 > 0

    def checked(self) -> "WindowRule":
        """Return the rule after checking a user's `history`, `ahead`, `stride` and lead in it.

        Raises:
            InputError: If one of them is out of range.
        """
        history, ahead, stride = self.history, self.ahead, self.stride
        if not (1 <= history <= PAST and ahead in range(1, FUTURE + 1) and stride >= MIN_STRIDE):
            raise InputError(
                f"Windows need a `history` of 1 to {PAST} s, an `ahead` of 1 to {FUTURE} whole "
                f"seconds and a `stride` of at least {MIN_STRIDE} s."
            )
        return self._replace(
            stride=in_tenths(stride),
            history=in_tenths(history),
            ahead=int(ahead),
            audience_lead=checked_lead(self.audience_lead),
        )


class Holdout(NamedTuple):
    """Says what a data set holds out, where that differs from its builder's own choice.

    Attributes:
        test_videos: The ids of the test videos.
        test_viewers: The ids of the test viewers.
        validation_viewers: The ids of the validation viewers.
        split_by: With "viewer", every split has all videos, and only people are held out.
    """

    test_videos: tuple[str, ...] = ()
    test_viewers: tuple[str, ...] = ()
    validation_viewers: tuple[str, ...] = ()
    split_by: Literal["video", "viewer"] = "video"


TRAIN, VALIDATION, TEST = WindowRule(stride=1), WindowRule(stride=3), WindowRule(stride=10)

PAPER = "paper"  # The name of the protocol of Li et al. 2019.
KNOWN_VIDEOS = "_known_videos"  # It ends the name of a protocol that tests only on new people.
HELD_OUT = ("test_videos", "test_viewers", "validation_viewers")  # The ids that a `Holdout` has.
MIN_STRIDE = 0.1
_SHARING_TARGETS = 8  # The most targets in one row of a batch.


def in_tenths(seconds: int | float) -> int | float:
    """Round seconds to tenths, and to an `int` if whole, so that 5.0 and 5 give the same names.

    Raises:
        InputError: If it is not a multiple of 0.1 s.
    """
    if not math.isfinite(seconds) or abs(10 * seconds - round(10 * seconds)) > 1e-6:
        raise InputError(f"{seconds} s is not a multiple of 0.1 s.")
    rounded = round(float(seconds), 1)
    return int(rounded) if rounded.is_integer() else rounded


def checked_lead(seconds: Any) -> int | float | None:
    """Return a user's `audience_lead` in tenths of a second, or None if it hides nothing.

    Raises:
        InputError: If it is not a number, is negative, or is not a multiple of 0.1 s.
    """
    if seconds is None:
        return None
    if isinstance(seconds, bool) or not (isinstance(seconds, numbers.Real) and float(seconds) >= 0):
        raise InputError(f"An `audience_lead` must be 0 or more seconds, not {seconds!r}.")
    return in_tenths(float(seconds)) if float(seconds) < FUTURE else None


def lead_suffix(seconds: int | float | None) -> str:
    """Return what a name gains from an `audience_lead`, such as "_lead_2s"."""
    return "" if seconds is None else f"_lead_{seconds}s"


def name_of(
    rule: WindowRule, holdouts: Mapping[str, Holdout], targets: Collection[str] = ()
) -> str:
    """Return a protocol's name in results: "paper", or one like "5s_to_5s_stride_1_lead_2s".

    A digest follows for each choice of ids, so that no two protocols share a name.

    Args:
        rule: The rule of the test windows. The name is "paper" if its history, its lead time and
            its stride are all 10 s.
        holdouts: What each data set holds out, by its name.
        targets: The ids of the people who are scored, if a user has chosen them.
    """
    span = rule.history, rule.ahead, rule.stride
    is_papers = span == (TEST.history, TEST.ahead, TEST.stride)
    name = PAPER if is_papers else "{}s_to_{}s_stride_{}".format(*span)
    name += lead_suffix(rule.audience_lead)
    chosen = {
        key.removeprefix("test_"): {k: ids for k, x in holdouts.items() if (ids := getattr(x, key))}
        for key in HELD_OUT
    }
    for key, ids in (*chosen.items(), ("targets", sorted(targets))):
        name += f"_{key}_{files.digest([repr(ids).encode()])[:6]}" if ids else ""
    return name + KNOWN_VIDEOS * any(x.split_by == "viewer" for x in holdouts.values())


def name_of_folds(names: Collection[str]) -> str:
    """Return the name of the protocol that joins some folds, given the names of theirs.

    Raises:
        InputError: If they differ in their history, lead time, stride or audience's lead, or if
            only some of them are of known videos.
    """
    if len(set(names)) == 1:
        return min(names)
    windows = sorted(
        {re.split("_(?:videos|viewers|validation|targets|folds|known)", x)[0] for x in names}
    )
    if len(windows) > 1:
        raise InputError("Folds need the same windows, but have {} and {}.".format(*windows))
    if len(known := {x.endswith(KNOWN_VIDEOS) for x in names}) > 1:
        raise InputError("Folds of known videos cannot be joined with folds of new videos.")
    return f"{windows[0]}_folds" + KNOWN_VIDEOS * known.pop()


def as_ids(given: Any) -> tuple[str, ...]:
    """Return the ids that a user gave, as one or as several, sorted and as text."""
    is_many = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(sorted({str(x) for x in (given if is_many else [given])}))


class WindowSet(NamedTuple):
    """A corpus and the windows to take from it.

    Attributes:
        corpus: The packed viewings.
        addresses: The windows, sorted by video and then by time.
        videos: The id of each video that `addresses.video` indexes.
        ids: The video, the viewer and the pass of each viewing that `addresses.viewing` indexes.
        checksums: The values by which a video is recognised as one that a model was trained on.
            They are computed when they are first needed.
        origins: The data set of each video, if it is known.
    """

    corpus: Corpus
    addresses: Address
    videos: tuple[str, ...]
    ids: tuple[ViewingId, ...]
    checksums: Checksums
    origins: Origins | None = None

    @property
    def size(self) -> int:
        """The number of windows."""
        return len(self.addresses.now)

    def with_inputs(self, inputs: Mapping[str, GivenInput]) -> "WindowSet":
        """Return the set with named inputs, whose values are read now.

        Raises:
            InputError: If a step of one has infinity, or NaN beside numbers.
        """
        packed = {
            name: x.packed(self.ids if x.spec.of_viewing else self.videos)
            for name, x in inputs.items()
        }
        return self._replace(corpus=self.corpus._replace(inputs=packed))

    def with_lead(self, seconds: int | float | None) -> "WindowSet":
        """Return the same windows, with the other viewers shown only up to `seconds` past now."""
        return self._replace(corpus=self.corpus.with_lead(seconds))

    def thinned(self, most: int) -> "WindowSet":
        """Return the set with no more than `most` windows, evenly spaced."""
        return self.only(evenly(self.size, most))

    def only(self, index: Int[np.ndarray, " kept"]) -> "WindowSet":
        """Return the set with only the windows at `index`, which must be increasing."""
        kept = Address(*(x[index] for x in jax.device_get(self.addresses)))
        return self._replace(addresses=jax.device_put(kept))


def split_videos(
    videos: Iterable[str], test: Collection[str], validation: Collection[str] = ()
) -> dict[str, list[str]]:
    """Split video ids into sorted lists under the keys "train", "validation" and "test".

    A video in both `test` and `validation` is a test video. If `validation` then names none of the
    rest, every tenth of them in id order is taken. Of two to nine, the last one is taken.
    """
    ordered = sorted(set(videos))
    rest = [video for video in ordered if video not in test]
    validation = [video for video in rest if video in validation] or rest[9::10] or rest[1:][-1:]
    train = [video for video in rest if video not in validation]
    return {"train": train, "validation": validation, "test": [v for v in ordered if v in test]}


def held_out_of(split: str, validation: Iterable[str], test: Iterable[str]) -> set[str]:
    """Return the viewers to leave out of a split, given the ids of validation and test viewers.

    Training leaves out both kinds, and validation leaves out the test viewers.
    """
    return {"train": {*validation, *test}, "validation": set(test)}.get(split, set())


def window_set(
    viewings: Iterable[Viewing],
    protocol: WindowRule,
    max_others: int = MAX_OTHERS,
    held_out: Collection[tuple[str, str]] = (),
    targets: Collection[tuple[str, str]] | None = None,
) -> WindowSet:
    """Pack viewings onto the device, and place windows in them by a rule.

    A viewing gets a window only where it has a valid second in both the past and the future.

    Args:
        viewings: The viewings, in any order.
        protocol: The rule that places the windows.
        max_others: The most other viewers that a window shows.
        held_out: The video and the viewer of viewings that are in nobody's audience. In a video
            that has any, they alone are targets.
        targets: If it is not None, only these of the held-out viewings are targets.

    Returns:
        The packed viewings and the addresses of their windows, without named inputs.

    Raises:
        InputError: If no viewing is long enough for a window, or they do not fit on the device.
    """
    ordered = in_corpus_order(viewings)
    addresses = addresses_of(ordered, protocol, held_out if targets is None else targets)
    shown = protocol.history + protocol.on_samples / FPS
    corpus = pack(ordered, max_others, shown, protocol.ahead, held_out)
    corpus = corpus.with_lead(protocol.audience_lead)
    if protocol.frames_are_samples:
        corpus = corpus._replace(delay=jax.device_put(np.zeros(corpus.delay.shape, np.int32)))
    videos = tuple(dict.fromkeys(viewing.video for viewing in ordered))
    return WindowSet(
        corpus, addresses, videos, tuple(v[:3] for v in ordered), trace_checksums(ordered)
    )


def addresses_of(
    ordered: Sequence[Viewing], protocol: WindowRule, targets: Collection[tuple[str, str]] = ()
) -> Address:
    """Return the video, frame and target of each window that a rule takes from some viewings.

    The viewings must be sorted by `in_corpus_order`, and `targets` has the video and the viewer of
    some. In a video that has any of those, they alone are targets. A rule with no history takes
    windows from the very start of each video.

    Raises:
        InputError: If no viewing is long enough for a window.
    """
    columns, first = [], 0
    for video, (_, group) in enumerate(itertools.groupby(ordered, key=lambda v: v.video)):
        viewings = list(group)
        tracks, held = [v.track for v in viewings], np.array([v[:2] in targets for v in viewings])
        times = _window_times([len(track.valid) for track in tracks], protocol)
        usable = np.stack([_usable(track, times, protocol) for track in tracks], axis=1)
        time, target = np.nonzero(usable & (held | ~held.any())[None])
        columns.append([np.full_like(time, video), times[time], first + target])
        first += len(tracks)
    if not any(len(column[0]) for column in columns):
        raise InputError(
            f"None of {len(ordered)} viewings is long enough for a window: {protocol.history} s of "
            f"history and {1 if protocol.cut is Cut.NONE else protocol.ahead} s of future."
        )
    return jax.device_put(Address(*np.concatenate(columns, axis=1)))


def evenly(count: int, most: int) -> Int[np.ndarray, " kept"]:
    """Return the indices of no more than `most` of `count` windows, evenly spaced."""
    return np.linspace(0, count, min(most, count), endpoint=False).astype(int)


def by_time(addresses: Address) -> tuple[Int[np.ndarray, " times"], np.ndarray]:
    """Group the windows of the same video and time, and return each group's first index and size.

    The addresses must be sorted by video and then by time.
    """
    video, now, _ = jax.device_get(addresses)
    first = np.flatnonzero(np.diff(video, prepend=-1) | np.diff(now, prepend=-1))
    return first, np.diff(first, append=len(now))


def in_batches(
    addresses: Address, size: int, share: bool = False
) -> tuple[Int[np.ndarray, "batches rows targets"], Bool[np.ndarray, "batches rows targets"]]:
    """Arrange windows as [batches, rows, targets], where a row has a single video and time.

    Args:
        addresses: The windows, sorted by video and then by time.
        size: The number of windows in a batch.
        share: Whether a row should have several targets, so that they can share the work on their
            audience. A row still has only one if most entries would otherwise be padding.

    Returns:
        The window index of each entry, and a mask that is False for padding, which repeats windows.
    """
    first, count = by_time(addresses)
    targets = math.gcd(size, _SHARING_TARGETS) if share else 1
    if targets * np.sum(-(-count // targets)) > 2 * count.sum():
        targets = 1
    rows = -(-count // targets)
    starts = np.repeat(first - targets * (rows.cumsum() - rows), rows)
    index = starts[:, None] + np.arange(targets * rows.sum()).reshape(-1, targets)
    last = np.repeat(first + count - 1, rows)[:, None]
    spare = (0, -len(index) % (size // targets)), (0, 0)
    index, real = np.pad(np.minimum(index, last), spare, "edge"), np.pad(index <= last, spare)
    return index.reshape(-1, size // targets, targets), real.reshape(-1, size // targets, targets)


def _window_times(lengths: Sequence[int], protocol: WindowRule) -> Int[np.ndarray, " times"]:
    """Return the frames at which a video may have windows, given the lengths of its viewings."""
    first = round(max(protocol.history, protocol.start) * FPS) + protocol.on_samples
    step = round(protocol.stride * FPS)
    if protocol.cut is Cut.NONE:
        return np.arange(first, max(lengths), step)
    last = min(lengths) - protocol.ahead * FPS
    if protocol.cut is Cut.SHORTEST_FROM_END:
        first += (last - first) % step
    return np.arange(first, last + 1, step)


def _usable(
    track: Track, times: Int[np.ndarray, " times"], protocol: WindowRule
) -> Bool[np.ndarray, " times"]:
    """Return which times have a valid past and future second, and `margin` frames after them."""
    history, before = int(protocol.history), np.concatenate([[0], np.cumsum(track.valid)])
    edges = times[:, None] + FPS * np.arange(-history, protocol.ahead + 1)
    valid = np.diff(before[np.minimum(edges, len(track.valid))]) >= MIN_VALID_FRAMES
    has_past = valid[:, :history].any(axis=1) | (history == 0)
    return has_past & valid[:, history:].any(axis=1) & (times + protocol.margin <= len(track.valid))
