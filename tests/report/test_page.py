import base64
import re
import subprocess
import sys

import matplotlib
import pytest

import fovjax
from fovjax.evaluation import results
from fovjax.evaluation.results import Result
from fovjax.evaluation.table import ResultTable
from fovjax.report import figures
from fovjax.report.page import Context, write_report
from fovjax.training.recipe import Member
from tests import docs
from tests.made_up import about, full, swept


@pytest.fixture(autouse=True)
def small_pngs(monkeypatch):
    monkeypatch.setattr("fovjax.report.page._DPI", 30)


@pytest.fixture
def one_figure(monkeypatch):
    monkeypatch.setattr(figures, "PLOTTERS", figures.PLOTTERS[:1])


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def test_the_report_stands_alone_and_keeps_text_as_text(tmp_path):
    (tmp_path / "figures").mkdir()
    for name in ("calibration.png", "calibration.pdf", "my_copy.png"):
        (tmp_path / "figures" / name).write_text("from before")
    (tmp_path / "figures/fetching_mine.png").write_text("mine")
    (tmp_path / "report.html").write_bytes(
        b'<figure id="figure-calibration">' + base64.b64encode(b"from before")
    )
    lost = Result("ame_hidden", about("ame_hidden"), members=[], diverged=[Member(4, 9.0, 10)])
    text = write_report(
        tmp_path, [swept(), lost], Context("paper", {}, "<script>alert(1)</script>")
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert page.count("src=") == page.count('src="data:image/png') == 4
    assert len(list(tmp_path.glob("figures/*"))) == 8 + 2  # The two that are stale are gone.
    assert (tmp_path / "figures/fetching_mine.png").read_text() == "mine"
    for output in (text, page):
        assert "ame_hidden diverged with seed 4" in output


def test_the_page_opens_with_one_figure_and_one_table_whatever_the_rc_params(tmp_path, one_figure):
    every = [full("knn"), full("<b>mine</b>", horizons=(10,))]
    with matplotlib.rc_context({"savefig.bbox": "tight", "text.usetex": True, "pdf.fonttype": 3}):
        before = dict(matplotlib.rcParams.copy())
        write_report(tmp_path, every, Context("paper", {}, "{}"))
        assert dict(matplotlib.rcParams.copy()) == before
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    unfolded = re.sub(r"<details.*?</details>", "", page, flags=re.S)
    order = re.findall(r"<nav|<table|<h2|figure-\w+", unfolded)
    opening = ["<nav", "figure-hit_rate_by_second", "<table", "<h2", "figure-differences_set"]
    assert order == [*opening, "<h2", "<h2", "<h2"]
    assert unfolded.count('class="best"') == 3
    assert "<b>" not in page
    assert re.findall(r'href="#(\w+)', page) == re.findall(r'<section id="(\w+)', page)
    links = re.findall(r'href="([^#"]+)', page)
    assert len(links) == page.count("<table") + page.count("<figure") == 7
    assert all((tmp_path / link).is_file() for link in links)

    for name, inches in ("hit_rate_by_second", 3.4), ("differences_set", 7):
        pdf = (tmp_path / f"figures/{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf
        assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == pytest.approx(72 * inches)


def test_only_what_the_last_report_wrote_is_deleted(tmp_path, one_figure):
    odd, context = [results.TestSet("../a b")], Context("mine", {}, "")
    write_report(tmp_path, [full("knn", sets=odd), full("average", sets=odd)], context)
    (stale,) = tmp_path.glob("figures/differences_*.png")
    assert re.fullmatch(r"\w+", stale.stem)
    (tmp_path / "figures/fetching_copy.png").write_bytes(stale.read_bytes())
    write_report(tmp_path, [full("knn")], context)
    drawn = {"hit_rate_by_second.png", "hit_rate_by_second.pdf"}
    assert names_in(tmp_path / "figures") == {*drawn, "fetching_copy.png"}
    assert names_in(tmp_path / "tables") == {"scores_set.tex", "all_metrics_set.tex"}


def test_a_reference_without_scores_is_announced(tmp_path, monkeypatch):
    monkeypatch.setattr("fovjax.report.page._save", lambda *_: [])
    every, notice = [full("knn"), full("average")], "The reference mine has no scores on Set"
    assert notice in write_report(tmp_path, every, Context("paper", reference="mine"))
    assert "The reference" not in write_report(tmp_path, every, Context("paper", reference="knn"))


def test_the_docs_write_a_report_from_a_notebook(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("fovjax.report.page._save", lambda *_: [])
    monkeypatch.chdir(tmp_path)
    scores = ResultTable.of([full("knn"), full("mine", own=["within_30"])], "mine")
    for _ in range(2):  # Its own report may be replaced.
        exec(docs.blocks("docs/outputs.md")[0], {"fovjax": fovjax, "scores": scores})
    latex = fovjax.report.latex(scores)
    assert r"& within\_30 \\" in latex
    chosen = fovjax.report.latex(scores, ["mse"], seconds=[1, 5], reference="knn")
    assert capsys.readouterr().out == 2 * f"{latex}\n{chosen}\n"
    assert (tmp_path / "report/tables/scores_set.tex").read_text().endswith(latex)
    assert "minus knn" in (tmp_path / "report/report.html").read_text(encoding="utf-8")


def test_a_notebook_is_told_what_is_wrong_before_anything_is_written(tmp_path):
    scores = ResultTable.of([full("knn"), full("mine")], "paper")
    with pytest.raises(fovjax.InputError, match="selection of its rows"):
        fovjax.report.latex(scores[scores["model"] == "knn"])
    with pytest.raises(fovjax.InputError, match="Unknown reference model 'knm'"):
        fovjax.report.write(scores, tmp_path, reference="knm")
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(fovjax.InputError, match=r"results\.csv would be overwritten"):
        fovjax.report.write(scores, tmp_path)
    assert names_in(tmp_path) == {"results.csv"}


def test_naming_the_report_package_loads_no_library():
    code = (
        "import fovjax, sys; assert 'write' in dir(fovjax.report); "
        "assert not {'jax', 'matplotlib', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
