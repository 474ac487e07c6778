import dataclasses

import numpy as np
from matplotlib import cbook

from fovjax import Trace
from fovjax.evaluation.results import Curves, ModelInfo, Result
from fovjax.evaluation.scores import Column
from fovjax.models import MODELS
from fovjax.report import drawing, figures, pictures
from fovjax.report.comparison import Comparison
from fovjax.report.figures import accuracy, differences, training
from fovjax.report.styles import styles_of
from tests.arrays import assert_allclose
from tests.made_up import SET, full


def drawn(draw, results):
    with drawing.paper_style():
        (plot,) = draw(results, styles_of(results))
        return plot.finish()


def test_each_entry_of_a_legend_names_its_own_curve():
    labels = {"a": "Net", "b": "Net", "c": "a", "d": "_hidden", "e": "$x^$", "f": "中"}
    every = [full(name, label) for name, label in labels.items()]
    figure = drawn(accuracy.angle_error_by_second, every)
    (legend,) = figure.legends
    texts = [text.get_text() for text in legend.get_texts()]
    assert texts == ["a", "b", "c", "_hidden", r"\$x^\$", "[U+4E2D]"]
    assert not any(map(cbook.is_math_text, texts))
    curves = {line.get_color(): line.get_ydata() for line in figure.axes[0].lines}
    for result, key in zip(every, legend.legend_handles, strict=True):
        expected = result.scores[SET].by_second(Column("angle_error"))[0]
        assert_allclose(curves[key.get_color()], expected)


def test_any_number_of_models_look_different_and_fovjaxs_keep_their_looks():
    every = [Result(name, ModelInfo(name)) for name in (*map(str, range(7)), *MODELS)]
    styles = styles_of([*every, *(Result(f"more{k}", ModelInfo("Net")) for k in range(100))])
    for key in "label", "color":
        assert len({style[key] for style in styles.values()}) == len(styles)
    assert len({(styles[x.name]["marker"], styles[x.name]["fillstyle"]) for x in every}) == 26
    assert styles_of([Result("knn", ModelInfo("knn"))])["knn"] == styles["knn"]


def test_long_labels_stay_inside_the_figure():
    every = [full(f"{k} " + "Wide model " * 9) for k in range(3)]
    figure = drawn(accuracy.angle_error_by_second, every)
    with drawing.paper_style():
        legend, panel = (x.get_tightbbox() for x in (figure.legends[0], figure.axes[0]))
    assert 0 <= legend.x0 < legend.x1 <= figure.bbox.x1
    assert 0 <= legend.y0 < legend.y1 <= panel.y0


def test_no_figure_is_a_single_column_of_dots():
    every = [full(x, alphas=(1.25,), seconds=1, horizons=(1,)) for x in ("seq2seq", "convlstm")]
    once = (
        Curves(c.steps[:1], c.train[:, :1], c.validation[:, :1], c.kept)
        for c in (x.curves for x in every)
    )
    every = [dataclasses.replace(x, curves=curves) for x, curves in zip(every, once, strict=True)]
    plots = {plot.name: plot for job in figures.jobs(every, []) for plot in job if plot.figure.axes}
    by_second = {f"{x}_by_second" for x in ("hit_rate", "heatmap_models", "angle_error")}
    assert plots.keys() == {*by_second, "heatmaps"}
    (axes,) = plots["angle_error_by_second"].finish().axes
    means = [x.scores[SET].overall(Column("angle_error"), 1).mean() for x in every]
    assert_allclose([bar.get_width() for bar in axes.patches], means)
    assert [label.get_text() for label in axes.get_yticklabels()] == ["Seq2seq", "ConvLSTM"]


def test_a_lead_time_is_drawn_against_horizons_only_if_two_reach_it():
    figure = drawn(training.hit_rate_by_horizon, [full("seq2seq", horizons=(3, 5, 10))])
    horizons = [list(axes.lines[0].get_xdata()) for axes in figure.axes]
    assert horizons == [[3, 5, 10], [3, 5, 10], [5, 10]]


def test_the_figure_of_differences_has_the_tables_intervals():
    every = [full(name, own=["own"]) for name in ("knn", "mine")]
    comparison = Comparison(every, SET, "knn")
    figure = drawn(lambda _, styles: differences.from_reference(comparison, styles), every)
    table = comparison.table()
    assert [axes.get_title() for axes in figure.axes] == table.header[1:]
    for axes, cell in zip(figure.axes, table.rows[0][1:], strict=True):
        _, interval, mean = (line.get_xdata() for line in axes.lines)
        numbers = [float(x.strip("[],")) for x in cell.split()]
        assert_allclose([*mean, *interval], numbers, atol=5e-5)
    hints = [axes.get_xlabel() for axes in figure.axes]
    assert hints == ["better →", "better →", "← better", "better →", ""]


def test_an_axis_label_that_all_panels_share_stands_only_at_the_edge():
    plot = drawing.Plot(per_row=2)
    for ylabel in "abc":
        plot.panel("", "shared", ylabel)
    labels = [(axes.get_xlabel(), axes.get_ylabel()) for axes in plot.finish().axes]
    assert labels == [("", "a"), ("shared", "b"), ("shared", "c")]


def test_a_line_is_broken_where_it_crosses_the_seam():
    trace = Trace(range(5), [160, 170, -170, -160, -150], [5] * 5)
    time, lon, _ = pictures.line_of(trace, 1.0, 3.0)
    assert np.isnan([time[1], lon[1]]).all()
    assert_allclose(np.delete(lon, 1), [170, -170, -160], atol=1e-3)


def test_a_commands_pdf_has_truetype_fonts(tmp_path):
    figure = pictures.draw_viewing_time({"coaster": {"007": Trace([0, 1], [10, 20], [0, 5])}})
    drawing.save(figure, tmp_path / "plot.pdf", dpi=50)
    assert b"/FontFile2" in (pdf := (tmp_path / "plot.pdf").read_bytes())
    assert b"/Type3" not in pdf
