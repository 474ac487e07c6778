"""Records the videos that a model has seen, and finds them again in a test set.

Within a data set, a video is known by its id. Elsewhere it is known by its traces: by their
`signatures`, which survive cutting, rotating, mirroring and resampling, or else by their marks,
which survive only renaming and rounding.
"""

import collections
import dataclasses
import functools
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Annotated, Any

import numpy as np
import pydantic

from fovjax import sphere
from fovjax.data import signatures
from fovjax.data.origins import USERS_OWN, Origins, by_set
from fovjax.data.viewing import Track, Viewing
from fovjax.geometry.frames import FPS

_FRAMES = FPS * np.arange(2, 12, 2)  # The frames of a trace that its mark is made from.
_CELL_DEGREES = 3  # Angles are rounded down to cells of this size.
_CELL_OFFSET = 0.377  # An odd offset keeps round angles off the edges of the cells.

# Among thousands of viewings one may match by chance. A data set may also file one trace under two
# videos, as Nasrabadi's does. So this many viewings of a video must match, if it has so many.
_MATCHES_NEEDED = 2
_ROUGH_TOLERANCES = 1.75  # Resampling changes a jerky trace, such as a mouse's, more than a head's.
# A clip with so few viewings may hold only one signed passage, which must then match this exactly.
_FEW_VIEWINGS, _EXACT_TOLERANCES = 5, 0.6

_Signatures = Annotated[
    str, pydantic.Field(pattern=f"^{signatures.PATTERN}( {signatures.PATTERN})*$")
]


@dataclasses.dataclass(frozen=True, eq=False)
class TraceChecksums:
    """What one viewing is recognised by. Each part is computed when it is first needed."""

    track: Track

    @functools.cached_property
    def signature(self) -> str | None:
        """The viewing's `signatures.signature`."""
        return signatures.signature(self.track)

    @functools.cached_property
    def openings(self) -> signatures.Candidates:
        """The viewing's `signatures.opening_candidates`."""
        return signatures.opening_candidates(self.track)

    @functools.cached_property
    def passages(self) -> signatures.Candidates:
        """The viewing's `signatures.passage_candidates`."""
        return signatures.passage_candidates(self.track)

    @functools.cached_property
    def mark(self) -> str | None:
        """A checksum of roughly where the viewer looks at five instants, two seconds apart.

        A viewing that is too short, or that hardly moves, has none.
        """
        frames = signatures.first_second(self.track) + _FRAMES
        if frames[-1] >= len(self.track.valid):
            return None
        angles = np.stack(sphere.to_lonlat(self.track.directions[frames]))
        cells = np.floor(angles / _CELL_DEGREES + _CELL_OFFSET)
        moves = len(set(cells[0])) > 2
        return f"{zlib.crc32(cells.astype('<i2').tobytes()):08x}" if moves else None


Checksums = Mapping[str, Collection[TraceChecksums]]  # Those of each video's viewings.


class DataRecord(pydantic.BaseModel, frozen=True):
    """What an export keeps of one data set that its model has seen.

    Attributes:
        digest: The digest of the data set's files.
        citation: How its makers ask to be cited.
        terms: Their terms of use.
        train_videos: The ids of the videos that were trained on.
        validation_videos: The ids of those that were validated on.
        marks: The marks of those videos' viewings that have no signature here, joined by spaces, or
            None if unknown.
        signatures: For each of those videos, those of its viewings' openings, joined by spaces.
        passages: Likewise the signatures of passages from all through it, to recognise a clip.
    """

    digest: str = ""
    citation: str = ""
    terms: str = ""
    train_videos: list[str] = []
    validation_videos: list[str] = []
    marks: str | None = None
    signatures: dict[str, _Signatures] = {}
    passages: dict[str, _Signatures] = {}

    def including(self, train: Iterable[Viewing], validation: Iterable[Viewing]) -> "DataRecord":
        """Return the record with the videos and checksums of these viewings added."""
        splits = trace_checksums(train), trace_checksums(validation)
        record = DataRecord(train_videos=list(splits[0]), validation_videos=list(splits[1]))
        both = {v: [*splits[0].get(v, ()), *splits[1].get(v, ())] for v in (*splits[0], *splits[1])}
        marks = (x.mark for own in both.values() for x in own if not x.signature)
        openings = {v: _union(*(x.signature for x in own)) for v, own in both.items()}
        passages = {
            v: _union(*signatures.passages(x.track for x in own)) for v, own in both.items()
        }
        added = {"marks": _union(*marks), "signatures": openings, "passages": passages}
        return self.joined(record.model_copy(update=added))

    def joined(self, other: "DataRecord") -> "DataRecord":
        """Return the record with another one's videos and checksums added."""
        both: dict[str, Any] = {"marks": _union(self.marks, other.marks)}
        for key in ("train_videos", "validation_videos"):
            both[key] = sorted({*getattr(self, key), *getattr(other, key)})
        for key in ("signatures", "passages"):
            ours, theirs = getattr(self, key), getattr(other, key)
            texts = ((v, _union(ours.get(v), theirs.get(v))) for v in sorted({*ours, *theirs}))
            both[key] = {video: text for video, text in texts if text}
        return self.model_copy(update=both)

    @property
    def videos(self) -> set[str]:
        """The ids of the videos that were trained or validated on."""
        return {*self.train_videos, *self.validation_videos}

    def without_checksums(self) -> "DataRecord":
        """Return the record without its marks and signatures, which are most of its size."""
        return self.model_copy(update={"marks": "", "signatures": {}, "passages": {}})


Seen = Mapping[str, DataRecord]  # What a model has seen, keyed by the name of the data set.


def trace_checksums(viewings: Iterable[Viewing]) -> Checksums:
    """Return, for each video, what its viewings are recognised by."""
    found = collections.defaultdict(list)
    for viewing in viewings:
        found[viewing.video].append(TraceChecksums(viewing.track))
    return dict(found)


def recorded(*splits: tuple[Collection[Viewing], Origins]) -> Seen:
    """Return the record of each data set, given the training and then the validation viewings."""
    return {
        name: DataRecord().including(
            *(
                [x for x in viewings if origins[x.video].name == name]
                for viewings, origins in splits
            )
        )
        for name in sorted(by_set(*(origins for _, origins in splits)))
    }


def merged(earlier: Seen, later: Seen) -> dict[str, DataRecord]:
    """Return what a fine-tuned model has seen: `earlier` before fine-tuning, and `later` in it.

    Both, and the result, map a data set's name to the record of its videos that were seen.
    """
    both = {name: x.joined(earlier[name]) if name in earlier else x for name, x in later.items()}
    return {**earlier, **both}


def seen_videos(seen: Seen, data_set: str, test: Checksums) -> list[str]:
    """Return the videos of a test set that a model was trained or validated on.

    A video matches by id within a data set of the same name. A user's own tables also match by id
    against any record without checksums, since its ids are all there is to go by.

    A video also matches if two of its viewings closely match the signatures of one video that was
    seen, or two match any marks. One is enough if the video has no second viewing with a signature,
    or with a mark. Rough matches happen by chance in a large audience, so they count only if at
    least half of the video's viewings with a signature, and at least two, match the same video.

    A clip matches if two of its viewings closely match passages of one video that was seen. If it
    has at most five viewings, one almost exact match is enough.

    Args:
        seen: What the model has seen.
        data_set: The name of the data set that the test videos are from.
        test: The `trace_checksums` of the test videos.
    """
    own = data_set == USERS_OWN
    by_id = [x for name, x in seen.items() if name == data_set or (own and x.marks is None)]
    ids = {video for x in by_id for video in x.videos}
    by_traces = _by_openings(seen, test) | _by_passages(seen, test) | _by_marks(seen, test)
    return sorted((ids & set(test)) | by_traces)


def _by_openings(seen: Seen, test: Checksums) -> set[str]:
    known = (own for record in seen.values() for own in record.signatures.values())
    found = set()
    for video, matches in _matches(known, test, lambda x: x.openings, _ROUGH_TOLERANCES):
        signed = len({x.signature for x in test[video]} - {None})
        close = _count([match for match in matches if match.distance <= 1])
        if _enough(close, signed) or _count(matches) >= max(signed / 2, _MATCHES_NEEDED):
            found.add(video)
    return found


def _by_passages(seen: Seen, test: Checksums) -> set[str]:
    known = (own for record in seen.values() for own in record.passages.values())
    return {
        video
        for video, matches in _matches(known, test, lambda x: x.passages)
        if _count(matches) >= _MATCHES_NEEDED
        or (
            len(test[video]) <= _FEW_VIEWINGS
            and min(x.distance for x in matches) <= _EXACT_TOLERANCES
        )
    }


def _matches(
    known: Iterable[str],
    test: Checksums,
    candidates: Callable[[TraceChecksums], signatures.Candidates],
    tolerances: float = 1.0,
) -> list[tuple[str, list[signatures.Match]]]:
    """Return a test video and its matches, once for each known video that it has any with.

    `known` has the signatures of each known video, joined by spaces.
    """
    signed = [(index, one) for index, own in enumerate(known) for one in own.split()]
    tested = [(video, candidates(x)) for video, own in test.items() for x in own if signed]
    pairs = collections.defaultdict(list)
    for match in signatures.matches([x for _, x in signed], [x for _, x in tested], tolerances):
        pairs[signed[match.signature][0], tested[match.viewing][0]].append(match)
    return [(video, matches) for (_, video), matches in pairs.items()]


def _count(matches: Collection[signatures.Match]) -> int:
    """Count matches, taking those that share a signature or a viewing as one."""
    return min(len({x.signature for x in matches}), len({x.viewing for x in matches}))


def _by_marks(seen: Seen, test: Checksums) -> set[str]:
    known = {mark for record in seen.values() for mark in (record.marks or "").split()}
    if not known:
        return set()
    marks = {video: {x.mark for x in own if x.mark} for video, own in test.items()}
    return {video for video, own in marks.items() if _enough(len(own & known), len(own))}


def _enough(matched: int, possible: int) -> bool:
    return matched >= max(min(possible, _MATCHES_NEEDED), 1)


def _union(*texts: str | None) -> str:
    """Return the distinct words of some texts, sorted and joined by spaces."""
    return " ".join(sorted({word for text in texts for word in (text or "").split()}))
