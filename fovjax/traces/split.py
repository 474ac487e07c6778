"""Defines the `Split`, which carries its protocol, and prepares traces for `fit` and `evaluate`."""

import os
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fovjax._runtime import files
from fovjax.data import saliency as saliency_maps
from fovjax.data.habits import of_viewings
from fovjax.data.inputs import GivenInput
from fovjax.data.origins import by_set, origins_of, shared_ids
from fovjax.data.protocol import TRAIN, Holdout, WindowRule
from fovjax.data.splits import SplitViewings
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError, OptionError
from fovjax.traces.resampled import as_traces
from fovjax.traces.trace import Trace, as_viewings

Traces = Mapping[str, Mapping[str, Trace]]  # By video and then by viewer.


class Split(Mapping[str, Mapping[str, Trace]]):
    """One split of a data set, as `{video: {viewer: Trace}}`, together with its protocol.

    A builder's `split` returns one. From it, `fovjax.fit` and `fovjax.evaluate` take the same
    windows, targets and audiences as the launcher. It cannot be changed, and a dictionary that is
    made from it is plain traces again.

    Attributes:
        data_set: The name of the data set.
        name: "train", "validation" or "test".
        holdout: The choices of held-out videos and viewers that differ from the data set's own.
        viewings: The viewings, for fovjax's own use.
    """

    def __init__(self, data_set: str, name: str, holdout: Holdout, viewings: SplitViewings) -> None:
        self.data_set, self.name, self.holdout, self.viewings = data_set, name, holdout, viewings
        self._traces: dict[str, dict[str, Trace]] = {}

    @property
    def rule(self) -> WindowRule:
        """How windows are taken from it."""
        return self.viewings.rule

    @property
    def targets(self) -> list[str]:
        """The ids of the people who are forecast."""
        return sorted({x.viewer for x in self.viewings.target_viewings})

    @property
    def held_out(self) -> list[str]:
        """The ids of the people who are in nobody's audience, and are never trained on."""
        return sorted({viewer for _, viewer in self.viewings.held_out})

    def __getitem__(self, video: str) -> Mapping[str, Trace]:
        if video not in self._traces:  # Training and scoring need no traces, so they are made late.
            own = (x for x in self.viewings.viewings if x.video == video)
            self._traces |= as_traces(own, self.viewings.origins[video])
        return types.MappingProxyType(self._traces[video])

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.viewings.origins))

    def __len__(self) -> int:
        return len(self.viewings.origins)

    def __repr__(self) -> str:
        sizes = f"{len(self)} videos, {len(self.targets)} targets"
        return f"<Split {self.name!r} of {self.data_set}: {sizes}>"


def viewings_of(traces: Traces, rule: WindowRule) -> SplitViewings:
    """Return a `Split`'s viewings, or resample plain traces, whose windows then follow `rule`.

    Raises:
        InputError: If the viewings would not fit in the device's memory.
    """
    if isinstance(traces, Split):
        return traces.viewings
    viewings = as_viewings(traces)
    keys = (str(key) for own in traces.values() for key, trace in own.items() if len(trace))
    by_id = {x[:3]: key for x, key in zip(viewings, keys, strict=True)}
    return SplitViewings(viewings, rule, origins_of(traces), keys=by_id)


def habits(train: Traces, *others: Traces) -> dict[tuple[str, str], Any]:
    """Sum up how each person tends to watch, as an input for their viewings.

    The five numbers say how far the person lies above a video's other viewers in facing the front,
    looking up, turning fast, roaming widely and following the rest. Each is a mean of standard
    scores over the person's training videos, except the one that is being forecast. A model that
    `reads` "habits" gets them without this call, from a builder's `split` and in the launcher.

    Args:
        train: The training traces. Nothing is taken from any others.
        *others: Further traces to give habits to, such as those for validation and testing.

    Returns:
        An array of five numbers for each (video, viewer). It is NaN, and so counts as missing, for
            a person who has no other training video.
    """
    splits, found = [viewings_of(x, TRAIN) for x in (train, *others)], dict[Any, Any]()

    def of_set(split: SplitViewings, name: str) -> list[Viewing]:
        return [x for x in split.viewings if split.origins[x.video].name == name]

    for name in by_set(*(x.origins for x in splits)):  # Two data sets may have the same ids.
        wanted = [viewing for x in splits for viewing in of_set(x, name)]
        found |= of_viewings(of_set(splits[0], name), wanted)
    return found


def inputs_of(
    splits: Sequence[SplitViewings],
    readers: Mapping[str, str],
    given: Any,
    saliency: str | os.PathLike[str] | None,
) -> list[dict[str, GivenInput]]:
    """Find the inputs that some models read, for each split.

    Args:
        splits: The splits.
        readers: For the name of each input to find, the name of a model that reads it.
        given: The argument `inputs` of `fit` or `evaluate`.
        saliency: The folder of the videos' saliency maps, if there is one.

    Raises:
        InputError: If an input is missing, too short or misshapen.
    """
    if not isinstance(given := {} if given is None else given, Mapping):
        raise InputError("`inputs` must be a dictionary, as in inputs={'flow': {video: series}}.")
    if saliency is not None and saliency_maps.NAME in given:
        raise InputError("Give the saliency maps either as `saliency` or in `inputs`.")
    videos = by_set(*(split.origins for split in splits))
    for first, second, video in shared_ids(videos) if set(readers) & set(given) else ():
        raise InputError(
            f"Both {first} and {second} have a video {video!r}, so the keys of `inputs` are "
            "ambiguous. Give one of them another id."
        )

    def found(split: SplitViewings, name: str) -> GivenInput:
        if name in given:
            if split.is_outlasted_by(own := split.input(name, given[name])):
                warnings.warn(
                    f"At {own.spec.rate:g} steps a second, every series of the input {name!r} "
                    "lasts far longer than its traces. Check its rate.",
                    stacklevel=2,
                )
            return own
        if name in split.offered:
            return split.input(name, split.offered[name](split.origins))
        if name != saliency_maps.NAME:
            others = f" It has only {', '.join(map(repr, given))}." if given else ""
            raise InputError(f"{readers[name]} reads {name!r}, which `inputs` lacks.{others}")
        if saliency is None:
            raise OptionError(f"{readers[name]} needs saliency maps: give", "saliency", "DIR")
        saliency_maps.check_apart(folder := files.local_path(saliency), videos)
        return saliency_maps.as_input(
            saliency_maps.for_origins(folder, split.viewings, split.origins)
        )

    return [{name: found(split, name) for name in readers} for split in splits]
