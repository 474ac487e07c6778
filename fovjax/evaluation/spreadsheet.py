"""Keeps a spreadsheet from running a name or an id in a CSV file as a formula."""

import re
from typing import Any

# An apostrophe is among these, so that taking one off the front always gives the text back.
_RISKY = re.compile(r"['\t\r\n]|\s*[=+\-@＝＋－＠]")


def as_text(cell: Any) -> Any:
    """Prefix an apostrophe to text that looks like a formula. Return other values unchanged."""
    return f"'{cell}" if isinstance(cell, str) and _RISKY.match(cell) else cell
