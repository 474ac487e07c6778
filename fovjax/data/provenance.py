"""Records the videos that a model was trained or validated on, and finds them in a test set.

Within a data set, a video is known by its id. Across data sets it is known by its viewers' head
movements, through the signatures and marks of `fovjax.data.signatures`.
"""

import collections
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Annotated

import pydantic

from fovjax.data import roster, signatures
from fovjax.data.origins import USERS_OWN, Origins, by_set
from fovjax.data.signatures import Levels, Match, TraceChecksums
from fovjax.data.viewing import Viewing, ViewingId

# Among thousands of viewings one may match by chance. A data set may also file one trace under two
# videos, as Nasrabadi's does. So this many viewings of a video must match, unless it has fewer.
_MATCHES_NEEDED = 2
_FEW_VIEWINGS = 5  # A clip with no more viewings may have only one of the recorded passages.
# The largest distances of three grades of match, as multiples of a signature's tolerance.
# Resampling changes a jerky trace, such as a mouse's, so much that it matches only roughly.
_EXACT, _CLOSE, _ROUGH = 0.6, 1.0, 1.75

_Signatures = Annotated[
    str, pydantic.Field(pattern=f"^{signatures.PATTERN}( {signatures.PATTERN})*$")
]
Checksums = Mapping[str, Collection[TraceChecksums]]  # Those of each video's viewings, by its id.


class DataRecord(pydantic.BaseModel, frozen=True):
    """What an export keeps of one data set that its model was trained or validated on.

    Attributes:
        digest: The digest of the data set's files.
        citation: How its makers ask to be cited.
        terms: Their terms of use.
        train_videos: The ids of the videos that were trained on.
        validation_videos: The ids of those that were validated on.
        marks: The `TraceChecksums.mark` of each viewing that has no signature, joined by spaces. It
            is None in the oldest exports, which know their videos only by id.
        signatures: For each video, the signatures of its viewings' openings, joined by spaces.
        passages: For each video, the signatures of passages throughout it, to recognise a clip.
        people: The first two bytes of a hash of each viewer's id, joined by spaces. That is too
            little to confirm a guessed id. It is None in exports before format 5.
    """

    digest: str = ""
    citation: str = ""
    terms: str = ""
    train_videos: list[str] = []
    validation_videos: list[str] = []
    marks: str | None = None
    signatures: dict[str, _Signatures] = {}
    passages: dict[str, _Signatures] = {}
    people: str | None = None

    @property
    def videos(self) -> set[str]:
        """The ids of the videos that were trained or validated on."""
        return {*self.train_videos, *self.validation_videos}

    def including(
        self, train: Collection[Viewing], validation: Collection[Viewing]
    ) -> "DataRecord":
        """Return the record with the ids, signatures and marks of these viewings' videos added."""
        videos = trace_checksums([*train, *validation])
        added = DataRecord.model_construct(
            train_videos=[x.video for x in train],
            validation_videos=[x.video for x in validation],
            people=_union(*(_hashed(x.viewer) for x in (*train, *validation))),
            marks=_union(*(x.mark for own in videos.values() for x in own if not x.signature)),
            signatures={v: _union(*(x.signature for x in own)) for v, own in videos.items()},
            passages={
                v: _union(*signatures.of_passages(x.track for x in own))
                for v, own in videos.items()
            },
        )
        return self.joined(added)

    def joined(self, other: "DataRecord") -> "DataRecord":
        """Return the record with another one's ids, signatures and marks added."""

        def by_video(ours: Mapping[str, str], theirs: Mapping[str, str]) -> dict[str, str]:
            texts = ((v, _union(ours.get(v), theirs.get(v))) for v in sorted({*ours, *theirs}))
            return {video: text for video, text in texts if text}

        is_known = all(x.people is not None or not x.videos for x in (self, other))
        both = {
            "people": _union(self.people, other.people) if is_known else None,
            "train_videos": sorted({*self.train_videos, *other.train_videos}),
            "validation_videos": sorted({*self.validation_videos, *other.validation_videos}),
            "marks": _union(self.marks, other.marks),
            "signatures": by_video(self.signatures, other.signatures),
            "passages": by_video(self.passages, other.passages),
        }
        return self.model_copy(update=both)

    def without_checksums(self) -> "DataRecord":
        """Return the record without its marks and signatures, which are most of its size."""
        return self.model_copy(
            update={"people": None, "marks": "", "signatures": {}, "passages": {}}
        )


Seen = Mapping[str, DataRecord]  # What a model has seen, keyed by the name of the data set.


def trace_checksums(viewings: Iterable[Viewing]) -> Checksums:
    """Return each viewing's `TraceChecksums`, by video id. They are computed on first use."""
    found = collections.defaultdict(list)
    for viewing in viewings:
        found[viewing.video].append(TraceChecksums(viewing.track))
    return dict(found)


def recorded(
    credits: Mapping[str, DataRecord], *splits: tuple[Collection[Viewing], Origins]
) -> Seen:
    """Return the record of each data set that a model is trained or validated on.

    `credits` has the digest, citation and terms of the data sets for which they are known. `splits`
    are two pairs: the training viewings with their videos' origins, and the same for validation.
    """
    records = {}
    for name in sorted(by_set(*(origins for _, origins in splits))):
        own = ([x for x in every if origins[x.video].name == name] for every, origins in splits)
        records[name] = credits.get(name, DataRecord()).including(*own)
    return records


def merged(earlier: Seen, later: Seen) -> dict[str, DataRecord]:
    """Merge the records of a model's first training, `earlier`, and its fine-tuning, `later`."""
    both = {name: x.joined(earlier[name]) if name in earlier else x for name, x in later.items()}
    return {**earlier, **both}


def seen_videos(seen: Seen, data_set: str, test: Checksums) -> list[str]:
    """Return the ids of the videos in a test set that a model was trained or validated on.

    A video counts as seen in any of these cases:

    - The record of the same data set has its id. For a user's own tables, an id also counts in
      any old record that has only ids.
    - Two of its viewings closely match the openings of one seen video, or two have recorded marks.
      One is enough if only one of its viewings has a signature, or only one has a mark.
    - At least half of its viewings with a signature, and at least two, roughly match the openings
      of one seen video. Fewer may do so by chance in a large audience.
    - Two of its viewings closely match passages of one seen video. If it has at most five viewings,
      one almost exact match is enough.

    Args:
        seen: What the model has seen.
        data_set: The name of the data set that the test videos are from.
        test: The `trace_checksums` of the test videos' viewings.
    """
    records, found = seen.values(), set()
    for name, record in seen.items():
        if name == data_set or (data_set == USERS_OWN and record.marks is None):
            found |= record.videos & set(test)

    marks = {mark for record in records for mark in (record.marks or "").split()}
    for video in test if marks else ():
        own = {x.mark for x in test[video] if x.mark}
        if _enough(len(own & marks), len(own)):
            found.add(video)

    openings = (own for record in records for own in record.signatures.values())
    for video, rough in _matches(openings, test, lambda x: x.openings, _ROUGH):
        signed = len({x.signature for x in test[video]} - {None})
        close = [match for match in rough if match.distance <= _CLOSE]
        if _enough(_count(close), signed) or _count(rough) >= max(signed / 2, _MATCHES_NEEDED):
            found.add(video)

    passages = (own for record in records for own in record.passages.values())
    for video, close in _matches(passages, test, lambda x: x.passages, _CLOSE):
        is_exact = any(match.distance <= _EXACT for match in close)
        if _count(close) >= _MATCHES_NEEDED or (is_exact and len(test[video]) <= _FEW_VIEWINGS):
            found.add(video)
    return sorted(found)


def has_seen_targets(
    seen: Seen, data_set: str, test: Checksums, targets: Mapping[ViewingId, TraceChecksums]
) -> bool:
    """Return whether a model that knows some test videos may also know the people who are scored.

    It may, if a record with one of those videos does not list its people, or has the ids of more
    targets than chance explains, or has the signature or the mark of one of their viewings. It also
    may if `seen_videos` recognises a video by the targets' traces alone.

    Args:
        seen: What the model has seen.
        data_set: The name of the data set that the test videos are from.
        test: The `trace_checksums` of all viewings of the test videos.
        targets: Those of the viewings that are scored.
    """
    people, by_video = {_hashed(viewer) for _, viewer, _ in targets}, collections.defaultdict(list)
    for (video, *_), checksums in targets.items():
        by_video[video].append(checksums)
    own = {word for x in targets.values() for word in (x.signature, x.mark)}
    for name, record in seen.items():
        if len(seen) > 1 and not seen_videos({name: record}, data_set, test):
            continue
        known = set((record.people or "").split())
        by_chance = len(people) * len(known) / 2**16  # The mean number of equal hashes.
        too_many = min(len(people) / 2, 1 + by_chance + 4 * by_chance**0.5)
        if record.people is None or len(people & known) >= too_many:
            return True
        is_stored = own & set(_union(record.marks, *record.signatures.values()).split())
        if is_stored or seen_videos({name: record}, "", by_video):
            return True
    return False


def _hashed(viewer: str) -> str:
    return roster.sampling_key(viewer)[:2].hex()


def _matches(
    seen: Iterable[str], test: Checksums, levels: Callable[[TraceChecksums], Levels], limit: float
) -> list[tuple[str, list[Match]]]:
    """Return the test video's id and the matches, for each pair of videos that has any.

    `seen` has the signatures of each seen video, joined by spaces. `levels` gives what to compare
    them with in a test viewing, and `limit` is the largest distance of a match.
    """
    signed = [(index, one) for index, own in enumerate(seen) for one in own.split()]
    tested = [(video, levels(x)) for video, own in test.items() for x in own if signed]
    pairs = collections.defaultdict(list)
    for match in signatures.matches([x for _, x in signed], [x for _, x in tested], limit):
        pairs[signed[match.signature][0], tested[match.viewing][0]].append(match)
    return [(video, matches) for (_, video), matches in pairs.items()]


def _count(matches: Collection[Match]) -> int:
    """Return the number of distinct signatures or of distinct viewings, whichever is smaller."""
    return min(len({x.signature for x in matches}), len({x.viewing for x in matches}))


def _enough(matched: int, possible: int) -> bool:
    """Return whether two viewings matched, or one where no second one could have."""
    return matched >= (_MATCHES_NEEDED if possible >= _MATCHES_NEEDED else 1)


def _union(*texts: str | None) -> str:
    """Return the distinct words of some texts, sorted and joined by spaces."""
    return " ".join(sorted({word for text in texts for word in (text or "").split()}))
