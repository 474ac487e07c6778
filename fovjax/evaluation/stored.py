"""Saves and loads a `Result`, so that a report can be written again without scoring anything.

The file is MessagePack, which holds arrays and no code. Every value is stored under its name.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flax import serialization

from fovjax._runtime import files
from fovjax.data.protocol import WindowRule
from fovjax.errors import InputError
from fovjax.evaluation import stored_version_1
from fovjax.evaluation.results import Curves, ModelInfo, Result, ScoreKey, TestSet
from fovjax.evaluation.scores import Column, Example, MetricCode, Scores, ViewerScores, WindowScores
from fovjax.training.recipe import Member

FORMAT_VERSION = 6

Conditions = Mapping[str, Any]  # By the name of a test set, what `conditions_of` gave for it.


class Stored(NamedTuple):
    """A result as saved in a workdir, with the facts that show whether it is out of date.

    Attributes:
        result: The model's scores.
        origin: What was scored, such as a digest of the model's parameters.
        conditions: What `conditions_of` gave for each test set, when it was scored.
    """

    result: Result
    origin: str
    conditions: Conditions

    def under(self, name: str, conditions: Conditions) -> Result:
        """Return the result renamed to `name`, with only the scores taken under `conditions`."""
        held = {name for name, own in self.conditions.items() if agree(own, conditions.get(name))}
        parts = {key: x for key, x in self.result.parts.items() if key.test_set.name in held}
        return dataclasses.replace(self.result, name=name, parts=parts)


def conditions_of(
    digest: str,
    videos: Sequence[str],
    rule: WindowRule,
    max_others: int,
    alphas: Sequence[float],
    viewers: Sequence[str] = (),
) -> dict[str, Any]:
    """Return all that two scores on a test set must have in common to be comparable, as JSON.

    Args:
        digest: A digest of the data set.
        videos: The test videos' ids.
        rule: How the windows were taken.
        max_others: The most other viewers that a window shows.
        alphas: The spanning factors.
        viewers: The ids of the targets, if not every viewer is one.
    """
    data = {"data": digest, "videos": list(videos), "max_others": max_others}
    span = {"history": rule.history, "ahead": rule.ahead, "stride": rule.stride}
    grid = {"cut": rule.cut.value, "frames_are_samples": rule.frames_are_samples}
    rare = {"start": rule.start, "margin": rule.margin, "viewers": list(viewers)}
    span |= {} if rule.audience_lead is None else {"audience_lead": rule.audience_lead}
    return data | span | grid | {"alphas": list(alphas)} | {key: x for key, x in rare.items() if x}


def agree(first: Any, second: Any) -> bool:
    """Return whether two results of `conditions_of` are equal, whichever release stored them."""
    return first == second or stored_version_1.agree(first, second)


def save(path: Path, stored: Stored) -> None:
    """Write a stored result, in place of any that is there."""
    parts = [{"key": key, "scores": scores} for key, scores in stored.result.parts.items()]
    result = vars(stored.result) | {"parts": parts}
    result["seen"] = result.pop("contaminated")  # That is its name in the file.
    content = stored._asdict() | {"result": result}
    packed = serialization.msgpack_serialize(_by_name(content | {"format_version": FORMAT_VERSION}))
    with files.replacing(path) as partial:
        partial.write_bytes(packed)


def load(path: Path) -> Stored:
    """Read a stored result of any released format.

    Raises:
        InputError: If the file is damaged, or from a later release.
    """
    try:
        content = serialization.msgpack_restore(path.read_bytes())
        migrations = {1: stored_version_1.migrate, 2: _from_version_2, 4: _from_version_4}
        content = files.migrated(path, content, FORMAT_VERSION, migrations)
        return Stored(_result(**content["result"]), content["origin"], content["conditions"])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged. Delete it, and score that model again.") from error


def _from_version_2(content: dict[str, Any]) -> dict[str, Any]:
    """Migrate from version 2, in which members had no settings, by giving each empty ones."""
    for member in (*content["result"]["members"], *content["result"]["diverged"]):
        member["settings"] = {}
    return content


def _from_version_4(content: dict[str, Any]) -> dict[str, Any]:
    """Migrate from version 4, by replacing each score key's boolean flags with its `kind`.

    A key of plans had the flag `tiles` too, so `plans` takes precedence.
    """
    for key in (part["key"] for part in content["result"]["parts"]):
        kinds = [kind for kind in ("plans", "tiles", "instants") if key.pop(kind, False)]
        key["kind"] = kinds[0] if kinds else "seconds"
    return content


def _by_name(value: Any) -> Any:
    """Turn named tuples into dictionaries, and other tuples into lists."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, Mapping):
        return {key: _by_name(item) for key, item in value.items()}
    return [_by_name(item) for item in value] if isinstance(value, list | tuple) else value


def _result(name: str, **fields: Any) -> Result:
    """Rebuild a `Result` from the dictionaries and lists in which it was stored."""
    parts = {}
    for key, scores in ((part["key"], part["scores"]) for part in fields["parts"]):
        columns = tuple(Column(**column) for column in scores["columns"])
        scores |= {"videos": tuple(scores["videos"]), "columns": columns}
        scores["codes"] = {n: MetricCode(**code) for n, code in (scores.get("codes") or {}).items()}
        scores["by_window"] = scores.get("by_window") and WindowScores(**scores["by_window"])
        scores["by_viewer"] = scores.get("by_viewer") and ViewerScores(**scores["by_viewer"])
        parts[ScoreKey(**key | {"test_set": TestSet(**key["test_set"])})] = Scores(**scores)
    return Result(
        name,
        ModelInfo(**fields["info"]),
        parts,
        members=list(map(Member.of, fields["members"])),
        curves=fields["curves"] and Curves(**fields["curves"]),
        diverged=list(map(Member.of, fields["diverged"])),
        example=fields["example"] and Example(**fields["example"]),
        contaminated=[TestSet(**test_set) for test_set in fields["seen"]],
    )
