"""Reads version 1 of stored scores, which kept values by their position and not by name."""

from typing import Any

from fovjax._runtime import files

_CUTS = {"none": 1, "shortest": 2, "shortest_from_end": 3}
_CONDITIONS = (
    "({data!r}, {videos!r}, Protocol(stride={stride}, cut=<Cut.{0}: {1}>, frames_are_samples="
    "{frames_are_samples}, history={history}, ahead={ahead}), {max_others}, {2!r})"
)


def migrate(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a file of version 1 as version 2 holds it."""

    def named(names: str, values: Any) -> Any:
        return values and dict(zip(names.split(), values, strict=True))

    def test_set(name: str) -> dict[str, Any]:
        plain = name.removesuffix("_swapped_maps")
        data_set = plain.removesuffix("_validation")
        split = "test" if data_set == plain else "validation"
        return {"data_set": data_set, "split": split, "swapped_maps": plain != name}

    def part(key: list[Any], scores: list[Any]) -> dict[str, Any]:
        columns = [named("metric alpha", column) for column in scores[1]]
        named_key = named("test_set audience tiles", key) | {"test_set": test_set(key[0])}
        named_scores = named("videos columns sums counts windows", scores) | {"columns": columns}
        return {"key": named_key, "scores": named_scores}

    old = content["result"]
    result = {
        "name": old["name"],
        "info": named("label kind settings trained_on reads_audience", old["about"]),
        "parts": [part(*pair) for pair in old["parts"]],
        "members": [named("seed learning_rate horizon", x) for x in old["members"]],
        "curves": named("steps train validation kept", old["curves"]),
        "diverged": [named("seed learning_rate horizon", x) for x in old["diverged"]],
        "example": named("true predicted", old["example"]),
        "seen": [test_set(name) for name in old["seen"]],
    }
    return content | {"result": result}


def agree(first: Any, second: Any) -> bool:
    """Return whether one argument is version 1's digest of the conditions in the other.

    Version 1 stored only that digest, so its conditions cannot be migrated to a dictionary.
    """
    digest, facts = (first, second) if isinstance(first, str) else (second, first)
    if not isinstance(facts, dict):
        return False
    cut, alphas = facts["cut"], tuple(facts["alphas"])
    text = _CONDITIONS.format(cut.upper(), _CUTS[cut], alphas, **facts)
    return digest == files.digest([text.encode()])
