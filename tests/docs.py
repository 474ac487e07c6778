"""The code in the docs, so that tests run what readers copy."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page, language="python"):
    found = re.findall(
        r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S
    )
    return [code for kind, code in found if kind == language]


def commands(page, program):
    """The arguments of each shell line that starts with a program."""
    lines = "".join(blocks(page, "")).replace("\\\n", " ").splitlines()
    return [
        shlex.split(x.removeprefix(program), comments=True)
        for x in lines
        if x.startswith(f"{program} ")
    ]
