"""Takes the ids of videos and viewers from paths, by a pattern such as `{video}/{viewer}.csv`."""

import re
from collections.abc import Iterable

from fovjax.errors import InputError, unknown
from fovjax.tables.options import IDS

_FIELD = re.compile(r"\{(\w*)(?::(longest|shortest))?\}")


class Pattern:
    """A path in which `{video}`, `{viewer}` and `{viewing}` stand for ids, and `*` for any text.

    Where a name can be split in several ways, `{video:longest}` or `{video:shortest}` settles it.

    Raises:
        InputError: If the pattern names an unknown id.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._shortest, self._longest = (self._expression(x) for x in ("shortest", "longest"))

    def ids_in(self, paths: Iterable[str]) -> dict[str, dict[str, str]]:
        """Return the ids in each of the paths that match.

        Raises:
            InputError: If a path can be split into ids in several ways.
        """
        matches = {path: found for path in paths if (found := self._shortest.fullmatch(path))}
        ids = {path: match.groupdict() for path, match in matches.items()}
        others = {x: match.groupdict() for x in ids if (match := self._longest.fullmatch(x))}
        differing = {x: [key for key in ids[x] if ids[x][key] != others[x][key]] for x in ids}
        for path, keys in differing.items():
            # A `*` that has the same kind of text in every path, such as a date, takes all of it.
            if len(keys) > 1 or (keys and not all(differing.values())):
                key = keys[0]
                raise InputError(
                    f"The pattern {self._text} is ambiguous: in {path}, the {key} may be "
                    f"{ids[path][key]!r} or {others[path][key]!r}. Write {{{key}:shortest}} or "
                    f"{{{key}:longest}} to choose."
                )
        return ids

    def _expression(self, length: str) -> re.Pattern[str]:
        """Compile the pattern. Ids match lazily if `length` is "shortest", and else greedily."""
        pieces, seen = _FIELD.split(self._text), set()
        parts = [re.escape(piece).replace(r"\*", "[^/]*") for piece in pieces[::3]]
        if any(pieces[2::3]):  # If one id states its length, the others take the opposite.
            length = "shortest" if "longest" in pieces[2::3] else "longest"
        for index, (name, own) in enumerate(zip(pieces[1::3], pieces[2::3], strict=True)):
            if name not in IDS:
                raise unknown("id in a path", name, IDS)
            repeat = "+?" if (own or length) == "shortest" else "+"
            parts[index] += f"(?P={name})" if name in seen else f"(?P<{name}>[^/]{repeat})"
            seen.add(name)
        return re.compile("".join(parts), re.IGNORECASE)
