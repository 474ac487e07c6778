"""A `Result` on disk, so that a report can be written again without scoring anything."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from flax import serialization

from fovjax._runtime import files
from fovjax.errors import InputError
from fovjax.evaluation.results import Curves, ModelInfo, Result, ScoreKey
from fovjax.evaluation.scores import Column, Example, Scores
from fovjax.training.recipe import Member

FORMAT_VERSION = 1


class Stored(NamedTuple):
    """A result, and digests of what it depends on: the parameters, and each test set's scoring."""

    result: Result
    origin: str
    conditions: Mapping[str, str]

    def under(self, name: str, conditions: Mapping[str, str]) -> Result:
        """The result under a name, with only the scores that hold under these conditions."""
        parts = {
            part: scores
            for part, scores in self.result.parts.items()
            if self.conditions[part.test_set] == conditions.get(part.test_set)
        }
        return dataclasses.replace(self.result, name=name, parts=parts)


def save(path: Path, stored: Stored) -> None:
    """As MessagePack, which holds arrays and no code."""
    result = stored.result
    fields = vars(result) | {"parts": list(result.parts.items())}
    content = {"format_version": FORMAT_VERSION, **stored._asdict(), "result": fields}
    with files.replacing(path) as partial:
        partial.write_bytes(serialization.msgpack_serialize(_as_lists(content)))


def load(path: Path) -> Stored:
    """What `save` wrote."""
    try:
        content = serialization.msgpack_restore(path.read_bytes())
        files.check_version(path, content["format_version"], FORMAT_VERSION)
        fields = content["result"]
        result = Result(
            fields["name"],
            ModelInfo(*fields["about"]),
            {
                ScoreKey(*part): Scores(tuple(videos), tuple(Column(*c) for c in columns), *rest)
                for part, (videos, columns, *rest) in fields["parts"]
            },
            [Member(*member) for member in fields["members"]],
            fields["curves"] and Curves(*fields["curves"]),
            [Member(*member) for member in fields["diverged"]],
            fields["example"] and Example(*fields["example"]),
            fields["seen"],
        )
        return Stored(result, content["origin"], content["conditions"])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Delete it, and score that model again.") from error


def _as_lists(value: object) -> object:
    """MessagePack has no tuples."""
    if isinstance(value, Mapping):
        return {key: _as_lists(item) for key, item in value.items()}
    return [_as_lists(item) for item in value] if isinstance(value, list | tuple) else value
