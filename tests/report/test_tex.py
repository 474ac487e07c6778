import re
import sys

import pytest

from fovjax.report import names, tex
from fovjax.report.tables import Table

TABLE = Table(
    "one",
    "50% of\nthem",
    ["Model", "Hit rate α=1", "paper"],
    [["a_b-1", "-0.5 ± 0.1", "0.4"], ["[x]", "0.7", ""]],
    best=[(1, 1)],
    published=[2],
)


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("_&%#{}$", r"\_\&\%\#\{\}$\$$"),
        (r"\x~^", r"\textbackslash{}x\textasciitilde{}\textasciicircum{}"),
        ("<|>", r"\textless{}\textbar{}\textgreater{}"),
        (" [a] *", "{} [a] *"),
        ("*", "{}*"),
        ("a---b''", "a-{}-{}-b'{}'"),
        ("α°±µΩ", r"$\alpha$$^\circ$$\pm$$\mu$$\Omega$"),
        ("e\u0301ïçßệ", r"\'{e}\"{\i}\c{c}\ss{}\^{\d{e}}"),
        ("中ą\n", "{}[U+4E2D][U+0105][U+000A]"),
    ],
)
def test_text_stays_text(text, latex):
    assert tex.escape(text) == latex


def test_every_character_becomes_printable_ascii_with_paired_braces():
    for code in (*range(0x2400), *range(0x2400, sys.maxunicode, 997)):
        latex = tex.escape(chr(code))
        bare = re.sub(r"\\[^a-zA-Z]", "", latex)
        assert re.fullmatch("[ -~]+", latex)
        assert bare.count("{") == bare.count("}")
        assert bare.count("$") % 2 == 0
        assert not set(bare) & set("%&#_~")


def test_a_table_has_rules_a_bold_best_and_true_minus_signs():
    assert tex.tabular(TABLE).splitlines() == [
        r"% 50\% of[U+000A]them",
        r"\begin{tabular}{llr}",
        r"\toprule",
        r"Model & Hit rate $\alpha$=1 & paper \\",
        r"\midrule",
        r"a\_b-1 & $-$0.5 $\pm$ 0.1 & \textit{0.4} \\",
        r"{}[x] & \textbf{0.7} &  \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_a_users_file_is_neither_deleted_nor_replaced(tmp_path, caplog):
    tex.save([TABLE._replace(name=name) for name in ("stale", "edited", "renewed")], tmp_path)
    text = (tmp_path / "edited.tex").read_text()
    users = {"edited": text.replace("0.7", "0.70"), "copy": text, "one": "mine"}
    for name, content in users.items():
        (tmp_path / f"{name}.tex").write_text(content)
    assert tex.save([TABLE, TABLE._replace(name="renewed", caption="New")], tmp_path) == {"renewed"}
    found = {path.stem: path.read_text() for path in tmp_path.iterdir()}
    assert "% New" in found.pop("renewed")
    assert found == users
    assert "one.tex is kept as it is" in caplog.text


def test_file_names_are_safe_and_distinct():
    subjects = ["a b", "a/b", "a_b", "../a", "é", "è", "x" * 300, "x" * 301]
    safe = {names.file_name("scores", subject) for subject in subjects}
    assert len(safe) == len(subjects)
    assert all(re.fullmatch(r"\w{1,100}", name, re.ASCII) for name in safe)
    assert "scores_a_b" in safe
