"""Holds the viewings of one split with their protocol, and matches named inputs to them.

`fovjax.fit`, `fovjax.evaluate` and the launcher all cut their windows from a `SplitViewings`.
"""

import collections
import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from fovjax._runtime import files
from fovjax.data import inputs, protocol, saliency
from fovjax.data.inputs import GivenInput, Owner
from fovjax.data.origins import Origins
from fovjax.data.protocol import WindowRule, WindowSet
from fovjax.data.provenance import DataRecord
from fovjax.data.series import SLACK_SECONDS, InputSpec, Series, as_series
from fovjax.data.viewing import Viewing, ViewingId
from fovjax.errors import InputError, unknown
from fovjax.geometry.frames import FPS

Values = Mapping[Any, Any]  # An input's series or arrays, by video or by (video, viewer).

_LONGEST = 1.5  # If every series outlasts its traces by this factor, its rate is probably wrong.
_CLOCKLESS_SLACK = 1.05  # Without a clock, a series may outlast the viewings by this factor.


@dataclasses.dataclass(frozen=True)
class SplitViewings:
    """The viewings of one split, and all that decides which windows are taken from them.

    Attributes:
        viewings: The viewings, in any order.
        rule: How windows are placed in them.
        origins: The data set of each video.
        held_out: The video and the viewer of the viewings that are in nobody's audience. In a video
            that has any, they alone are targets.
        targets: If it is not None, only these of the held-out viewings are targets.
        keys: The viewer's key of each viewing in the user's mapping of traces. By default it is
            the one that `default_keys` gives.
        offered: The inputs that the data set has itself, by name. Each reads those of some videos.
        record: The data set's digest, citation and terms, if they are known.
    """

    viewings: Sequence[Viewing]
    rule: WindowRule
    origins: Origins
    held_out: Collection[tuple[str, str]] = frozenset()
    targets: Collection[tuple[str, str]] | None = None
    keys: Mapping[ViewingId, str] | None = None
    offered: Mapping[str, Callable[[Collection[str]], Values]] = dataclasses.field(
        default_factory=dict
    )
    record: DataRecord = dataclasses.field(default_factory=DataRecord)

    @functools.cached_property
    def target_viewings(self) -> list[Viewing]:
        """The viewings that windows are taken from. The rest are only their audience."""
        chosen = self.held_out if self.targets is None else self.targets
        divided = {video for video, _ in self.held_out}
        return [x for x in self.viewings if x[:2] in chosen or x.video not in divided]

    def with_rule(self, **seconds: Any) -> "SplitViewings":
        """Return the split with these seconds in its rule. Any that is None stays as it is.

        Raises:
            InputError: If one is out of range.
        """
        rule = self.rule._replace(**{key: x for key, x in seconds.items() if x is not None})
        return dataclasses.replace(self, rule=rule.checked())

    def with_targets(self, viewers: Collection[str]) -> "SplitViewings":
        """Return the split with only these people as targets, and only the videos that they saw.

        They join any people who were held out already, so they are in nobody's audience.

        Raises:
            InputError: If there is no id, or one is not that of a target of this split.
        """
        known = {x.viewer for x in self.target_viewings}
        if missing := sorted(set(viewers) - known):
            raise unknown("target", missing[0], known)
        if not (targets := {x[:2] for x in self.target_viewings if x.viewer in viewers}):
            raise InputError("`targets` needs the id of at least one viewer.")
        videos = {video for video, _ in targets}
        return dataclasses.replace(
            self,
            viewings=[x for x in self.viewings if x.video in videos],
            origins={video: x for video, x in self.origins.items() if video in videos},
            held_out={*self.held_out, *targets},
            targets=targets,
        )

    def windows(self, max_others: int) -> WindowSet:
        """Pack the viewings onto the device, and place the windows. They have no inputs yet.

        Raises:
            InputError: If no target is long enough for a window, or the viewings do not fit.
        """
        found = protocol.window_set(
            self.viewings, self.rule, max_others, self.held_out, self.targets
        )
        return found._replace(origins=self.origins)

    def digest(self) -> str:
        """Return a digest of the viewings, and of all that decides which windows they give."""
        rule = {key: x for key, x in self.rule._asdict().items() if x is not None}
        facts = {
            "rule": rule | {"cut": self.rule.cut.value},
            "held_out": sorted(self.held_out),
            "targets": sorted(x[:3] for x in self.target_viewings),
        }
        ordered = sorted(self.viewings, key=lambda x: x[:3])
        tracks = (array.tobytes() for x in ordered for array in x.track)
        ids = json.dumps([facts, [(*x[:3], len(x.track.valid)) for x in ordered]])
        return files.digest(itertools.chain([ids.encode()], tracks))

    def input(self, name: str, values: Any, advice: str = "") -> GivenInput:
        """Find and check each target's values of an input, without reading them.

        A viewing's values are under the key `(video, viewer)`, with the viewer's key in the mapping
        of traces. A plain array under a person's id also serves their later viewings.

        Args:
            name: The input's name.
            values: Its series or arrays, by video or by (video, viewer).
            advice: A sentence to add to the message about a missing one.

        Raises:
            InputError: If one is missing, is too short, or has another form than the rest.
        """
        by_key = _by_text_keys(name, values)
        of_viewing = any(isinstance(key, tuple) for key in by_key)
        keys, groups = self.keys or default_keys(self.viewings), collections.defaultdict(list)
        for viewing in self.target_viewings:
            groups[viewing[:3] if of_viewing else viewing.video].append(viewing)
        found: dict[Owner, Series] = {}
        spec, example = None, ""
        for owner, viewings in sorted(groups.items()):
            video, viewer = viewings[0][:2]
            key = (video, keys[viewings[0][:3]]) if of_viewing else video
            what, of_person = inputs.title(name, key), by_key.get((video, viewer))
            if (
                value := by_key.get(key, None if isinstance(of_person, Series) else of_person)
            ) is None:
                raise InputError(f"{what} is missing. {advice}".strip())
            series = found[owner] = as_series(value, what)
            own = InputSpec.of(name, series, of_viewing)
            spec, example = spec or own, example or f"that of {key!r} is"
            spec.check_same(own, what, example)
            if own.kind != spec.kind:
                raise InputError(f"{what} has the kind {own.kind!r}, but {example} {spec.kind!r}.")
            _check_span(series, what, viewings, self.origins[video].has_clock)
        if spec is None:
            raise InputError(f"There is no viewing to read the input {name!r} for.")
        if name == saliency.NAME:
            if of_viewing or spec.rate is None or len(spec.shape) != 2:
                raise InputError(
                    f"The input {name!r} must be a video's series of [steps, rows, columns], "
                    f"but it is {spec}."
                )
            spec = dataclasses.replace(spec, kind="maps")
        return GivenInput(spec, found)

    def is_outlasted_by(self, given: GivenInput) -> bool:
        """Return whether every series of an input lasts far longer than its video's traces."""
        seconds = collections.defaultdict[str, float](float)
        for x in self.viewings:
            seconds[x.video] = max(seconds[x.video], len(x.track.valid) / FPS)
        videos = ((x if isinstance(x, str) else x[0], own) for x, own in given.series.items())
        rate = given.spec.rate
        return rate is not None and all(x.end > _LONGEST * seconds[v] + 1 / rate for v, x in videos)


def default_keys(viewings: Iterable[Viewing | ViewingId]) -> dict[ViewingId, str]:
    """Return each viewing's key among its video's traces: `viewer`, and then `viewer#1` and on."""
    keys, taken = {}, set[tuple[str, str]]()
    for video, viewer, number in sorted(x[:3] for x in viewings):
        key = f"{viewer}#{number}" if number else viewer
        while (video, key) in taken:  # One person's id may look like another's second viewing.
            key += "#"
        taken.add((video, key))
        keys[video, viewer, number] = key
    return keys


def _by_text_keys(name: str, values: Any) -> dict[Any, Any]:
    """Return an input's values with their ids as text, which is how traces have them."""
    lengths = (
        {len(x) if isinstance(x, tuple) else 0 for x in values}
        if isinstance(values, Mapping)
        else None
    )
    if lengths not in (set(), {0}, {2}):
        raise InputError(
            f"The input {name!r} must be a dictionary whose keys are all ids of videos, or all "
            "pairs of (video, viewer)."
        )
    return {tuple(map(str, k)) if isinstance(k, tuple) else str(k): x for k, x in values.items()}


def _check_span(series: Series, what: str, viewings: Sequence[Viewing], has_clock: bool) -> None:
    """Raise an `InputError` unless a series lasts from the start to the end of some viewings."""
    if series.rate is None:
        return
    begin = min(int(x.track.valid.argmax()) for x in viewings) / FPS
    end, slack = max(len(x.track.valid) for x in viewings) / FPS, SLACK_SECONDS + 1 / series.rate
    spans = (
        f"{what} runs from {series.start:g} to {series.end:g} s at {series.rate:g} steps a second, "
        f"but the traces run from {begin:g} to {end:g} s."
    )
    if series.start > begin + slack or series.end < end - slack:
        raise InputError(f"{spans} Check its rate, or fill it up with steps of NaN.")
    if not has_clock and series.end > _CLOCKLESS_SLACK * end + slack:
        raise InputError(
            f"{spans} This data set counts {FPS} frames of video as a second, whatever the video's "
            f"own rate. So give a step for every n frames, and the rate {FPS} / n."
        )
