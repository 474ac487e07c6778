"""Divides a builder's videos and viewers among training, validation and testing."""

import functools
from collections.abc import Collection
from typing import Any

from fovjax.data import habits, protocol
from fovjax.data.protocol import Holdout
from fovjax.data.provenance import DataRecord
from fovjax.data.splits import SplitViewings
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError, unknown


class Splitter:
    """Splits one data set, for a builder's `split` and for the launcher alike.

    Args:
        builder: The data set's `TraceBuilder`.
        holdout: The held-out videos and viewers, where they differ from the builder's own.

    Attributes:
        videos: The ids of the `train`, `validation` and `test` videos.
        offered: The names of the inputs that every split has.

    Raises:
        InputError: If a test video is unknown, or a viewer is held out twice.
    """

    def __init__(self, builder: Any, holdout: Holdout) -> None:
        self._builder, self._holdout, self.offered = builder, holdout, (*builder.INPUTS, "habits")
        every, tested = set(builder.videos()), set(self._ids("test_videos"))
        if missing := sorted(tested - every):
            raise unknown(f"test video of {builder.name}", missing[0], every)
        self.videos = protocol.split_videos(every, tested, builder.validation_videos)
        if holdout.split_by == "viewer":
            if holdout.test_videos:
                raise InputError(
                    "A split by viewer has all videos in each split, so it takes no `test_videos`."
                )
            self.videos = {split: sorted(every) for split in self.videos}
        if both := set(self._ids("validation_viewers")) & set(self._ids("test_viewers")):
            raise InputError(
                f"The viewer {min(both)!r} of {builder.name} is both for validation and testing."
            )

    @functools.cached_property
    def held_out(self) -> dict[str, list[str]]:
        """The ids of each split's held-out viewers, who are its only targets if there are any."""
        test, validation = self._ids("test_viewers"), self._ids("validation_viewers")
        if self._holdout.split_by == "viewer":
            every = sorted({x.viewer for x in self._all_viewings})
            rest = [viewer for viewer in every if viewer not in validation]
            test = test or rest[4::5] or rest[-1:]
            validation = validation or protocol.split_videos(every, test)["validation"]
            if not set(every) - {*test, *validation} or not validation:
                raise InputError(
                    f"A split of {self._builder.LABEL} by viewer needs at least one viewer each "
                    "for training, validation and testing."
                )
        return {"train": [], "validation": validation, "test": test}

    def viewings(self, split: str) -> SplitViewings:
        """Read the viewings of a split, with the builder's rule for its windows.

        Test viewers are left out of the other splits, and validation viewers out of training. A
        split with held-out viewers keeps only the videos that at least one of them has watched.

        Raises:
            InputError: If the split is unknown, has no videos or lacks a listed viewer, or if a
                file is broken.
        """
        builder, holdout = self._builder, self._holdout
        if split not in self.videos:
            raise unknown("split", str(split), self.videos)
        if not self.videos[split]:
            raise InputError(
                f"{builder.LABEL} has no {split} videos. Beside its test videos it needs at least "
                "two, one to train on and one to validate on."
            )
        targets = set(self.held_out[split])
        absent = protocol.held_out_of(split, self.held_out["validation"], self.held_out["test"])
        by_viewer = holdout.split_by == "viewer"
        every = self._all_viewings if by_viewer else builder.viewings_of(self.videos[split])
        kept = [x for x in every if x.viewer not in absent]
        viewers = {x.viewer for x in kept}
        # A partial download may lack the builder's own viewers, but a user's ids must exist.
        if missing := sorted(set(getattr(holdout, f"{split}_viewers", ())) - viewers):
            raise unknown(f"viewer of the {split} videos of {builder.name}", missing[0], viewers)
        if not (watched := {x.video for x in kept if not targets or x.viewer in targets}):
            raise InputError(
                f"No {split} viewer of {builder.name} has seen one of its {split} videos."
            )
        return SplitViewings(
            [x for x in kept if x.video in watched],
            getattr(builder, f"{split.upper()}_PROTOCOL"),
            dict.fromkeys(sorted(watched), builder.origin),
            held_out={x[:2] for x in kept if x.viewer in targets},
            offered={name: getattr(builder, name) for name in builder.INPUTS}
            | {"habits": functools.partial(self._habits, kept)},
            record=DataRecord(
                digest=builder.digest, citation=builder.info.citation, terms=builder.TERMS
            ),
        )

    @functools.cached_property
    def _all_viewings(self) -> list[Viewing]:
        return self._builder.viewings_of(self.videos["train"])

    def _habits(self, viewings: list[Viewing], videos: Collection[str]) -> dict[Any, Any]:
        wanted = (x for x in viewings if x.video in videos)
        return habits.of_viewings(self.viewings("train").viewings, wanted)

    def _ids(self, key: str) -> list[str]:
        return sorted(getattr(self._holdout, key) or getattr(self._builder, key))
