"""Writes tables as LaTeX that plain pdflatex compiles with no package but booktabs.

Every command here is in LaTeX itself and needs only Computer Modern, so that no bitmap font enters
a paper. pylatexenc would write commands that need other font encodings, as for ą and Cyrillic.
"""

import logging
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from fovjax._runtime import files
from fovjax.report import names
from fovjax.report.tables import Table

_log = logging.getLogger(__name__)

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma "
    "sigma tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi "
    "Omega"
)
_SYMBOLS = "$ pm times div cdot leq geq neq approx infty leftarrow rightarrow"
_MATHS = zip(
    "αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩ$±×÷·≤≥≠≈∞←→", f"{_GREEK} {_SYMBOLS}".split(), strict=True
)
_WORDS = "textbackslash textasciitilde textasciicircum textless textgreater textbar ldots"
_LETTERS = zip("\\~^<>|…ßæÆœŒøØłŁı", f"{_WORDS} ss ae AE oe OE o O l L i".split(), strict=True)
_CHARACTERS = {
    **{character: rf"\{character}" for character in "_&%#{}"},
    **{character: rf"$\{command}$" for character, command in _MATHS},
    **{character: rf"\{command}{{}}" for character, command in _LETTERS},
    **{"°": r"$^\circ$", "−": "$-$", "–": "--{}", "—": "---{}", "`": r"\`{}"},
    **{'"': r"\texttt{\char34}", "‘": "{`}", "’": "{'}", "“": "{``}", "”": "{''}"},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),  # Greek that looks Latin.
}
_ACCENTS_ABOVE = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c"
_ACCENTS = dict(zip(_ACCENTS_ABOVE + "\u0323\u0327\u0331", "`'^~=u.\"rHvdcb", strict=True))
_LONGEST_CELL = 40  # A column of words, except the first, is wrapped if a cell is longer.


def escape(text: str) -> str:
    """Return LaTeX that prints any text as it is.

    A character that LaTeX's own fonts lack is printed as its code point, such as "[U+4E2D]".
    """
    composed = unicodedata.normalize("NFC", text)
    apart = re.findall(r"([-',])(?=\1)|(.)", composed, re.DOTALL)  # TeX would merge --, '' or ,,
    escaped = "".join(f"{doubled}{{}}" if doubled else _character(c) for doubled, c in apart)
    # After the end of a row, a bracket or a star would be read as an option of that command.
    return "{}" + escaped if escaped.lstrip().startswith(("[", "*")) else escaped


def tabular(table: Table) -> str:
    """Return a table as a `tabular` with booktabs' rules, under a comment with its caption.

    The best cells are bold, and the paper's values are in italics.
    """

    def cell(row: int, column: int) -> str:
        text = table.rows[row][column]
        if column in table.words:
            return escape(text)
        text = escape(text.replace("-", "−"))
        if (row, column) in table.best:
            return rf"\textbf{{{text}}}"
        return rf"\textit{{{text}}}" if text and column in table.published else text

    def alignment(column: int) -> str:
        cells = [row[column] for row in table.rows]
        if column not in table.words:  # Means line up on the left if only some have an STD.
            return "l" if any("±" in text for text in cells) else "r"
        return "p{5cm}" if column and max(map(len, cells)) > _LONGEST_CELL else "l"

    columns = range(len(table.header))
    body = [[cell(row, column) for column in columns] for row in range(len(table.rows))]
    header, *rows = (" & ".join(cells) + r" \\" for cells in (map(escape, table.header), *body))
    begin = rf"\begin{{tabular}}{{{''.join(map(alignment, columns))}}}"
    lines = [begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([f"% {escape(table.title)}", *lines, ""])


def save(tables: Iterable[Table], folder: Path) -> set[str]:
    """Write each table to a `.tex` file, and delete those that only an earlier report had.

    A file that a user wrote, renamed or edited is neither replaced nor deleted.

    Returns:
        The names of the tables that were written.
    """
    ours, written = {path for path in folder.glob("*.tex") if _is_as_written(path)}, set()
    for table in tables:
        path, body = folder / f"{table.name}.tex", tabular(table)
        if path.exists() and path not in ours:
            _log.warning(
                f"{path} is kept as it is, because it was edited or is not from fovjax. Delete it "
                "to have the current scores written there."
            )
            continue
        files.write_text(path, f"{_signature(path, body)}\n{body}")
        written.add(table.name)
    for path in (path for path in ours if path.stem not in written):
        path.unlink()
    return written


def _character(character: str) -> str:
    """Return LaTeX for one character, with any accents that it has."""
    if character in _CHARACTERS:
        return _CHARACTERS[character]
    if " " <= character <= "~":
        return character
    decomposed = unicodedata.normalize("NFD", character)
    base, marks = decomposed[0], decomposed[1:]
    if base.isascii() and base.isalpha() and all(mark in _ACCENTS for mark in marks):
        letter = rf"\{base}" if base in "ij" and set(marks) & set(_ACCENTS_ABOVE) else base
        for mark in marks:
            letter = rf"\{_ACCENTS[mark]}{{{letter}}}"
        return letter
    if (simpler := unicodedata.normalize("NFKC", character)) != character:  # Such as µ or ².
        return "".join(map(_character, simpler))
    return names.code_point(character)


def _signature(path: Path, body: str) -> str:
    """Return a file's first line, whose hash shows a later report that nobody has edited it."""
    digest = files.digest([path.name.encode(errors="replace"), body.encode()])
    return rf"% Written by fovjax ({digest}). It needs \usepackage{{booktabs}}."


def _is_as_written(path: Path) -> bool:
    if not path.is_file():
        return False
    first, _, body = path.read_text(encoding="utf-8", errors="replace").partition("\n")
    return first == _signature(path, body)
