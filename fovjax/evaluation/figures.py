"""The report's figures. Lines are means over seeds, and bands span the lowest and highest seed."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fovjax.data.frames import FUTURE
from fovjax.evaluation import tables
from fovjax.evaluation.results import Result
from fovjax.evaluation.scoring import Column
from fovjax.models import MODELS

_MARKERS = "osD^v<>PXh"


class Plot(NamedTuple):
    """A figure, its file name without an ending, and what it shows."""

    name: str
    caption: str
    figure: Figure


def plots(results: Sequence[Result], trained_on: str) -> Iterator[Plot]:
    """Every figure that these results have the data for."""
    columns = next(iter(results[0].scores.values())).columns
    hit_rates = [column for column in columns if column.metric == "hit_rate"]
    hit_rate = min(hit_rates, key=lambda column: abs((column.alpha or 0) - 1.25))
    learned = [result for result in results if result.curves is not None]

    if points := [result for result in results if result.example is None]:
        caption = "Hit rate against lead time, as in the paper's Figure 4."
        yield Plot("hit_rate_by_second", caption, against_lead_time(points, [hit_rate]))
    if maps := [result for result in results if result.example is not None]:
        caption = "Heatmap models against lead time, as in the paper's Figure 5."
        figure = against_lead_time(maps, [Column("tile_overlap"), hit_rate])
        yield Plot("heatmap_models_by_second", caption, figure)
        caption = (
            "True and predicted heatmaps over 10 seconds, as in the paper's Figure 6, for the "
            "middle window of the test set. Dark is 0 and yellow is 1."
        )
        yield Plot("heatmaps", caption, example_heatmaps(maps))
    caption = "Hit rate against the viewport's spanning factor α."
    yield Plot("hit_rate_by_alpha", caption, against_alpha(results, hit_rates))
    if learned:
        caption = (
            "Hit rate against the trained horizon, with one line for each lead time. No model is "
            "scored past its horizon."
        )
        if all(len(result.horizons) == 1 for result in learned):
            caption += " This run trained one horizon: give sweep.horizons several to compare them."
        yield Plot("hit_rate_by_horizon", caption, against_horizon(learned, hit_rate))
        caption = "Learning curves, for the longest horizon and its chosen learning rate."
        yield Plot("learning_curves", caption, learning_curves(learned, trained_on))


def against_lead_time(results: Sequence[Result], columns: Sequence[Column]) -> Figure:
    """One panel for each test set and column, one line for each model."""
    panels = list(itertools.product(results[0].scores, columns))
    figure, grid = _panels(len(panels), per_row=2 if len(columns) > 1 else 3)
    for axes, (test_set, column) in zip(grid, panels, strict=True):
        for result in results:
            seconds = np.arange(1, result.horizons[-1] + 1)
            values = result.scores[test_set].by_second(column)[result.chosen(), : len(seconds)]
            _band(axes, seconds, values, **_style(result))
        axes.set(title=tables.set_title(test_set), ylabel=tables.title(column))
        axes.set(xlabel="Lead time (s)", xticks=range(1, max(r.horizons[-1] for r in results) + 1))
    return _with_legend(figure)


def against_alpha(results: Sequence[Result], columns: Sequence[Column]) -> Figure:
    """Means over the lead times that all models share."""
    seconds, alphas = tables.common_seconds(results), np.array([c.alpha for c in columns])
    figure, grid = _panels(len(results[0].scores))
    for axes, test_set in zip(grid, results[0].scores, strict=True):
        for result in results:
            values = [result.scores[test_set].overall(column, seconds) for column in columns]
            _band(axes, alphas, np.stack(values, axis=1)[result.chosen()], **_style(result))
        axes.set(title=tables.set_title(test_set), ylabel=f"Hit rate, up to {seconds} s ahead")
        axes.set(xlabel="Spanning factor α", xticks=alphas)
    return _with_legend(figure)


def against_horizon(learned: Sequence[Result], column: Column) -> Figure:
    """Whether training further ahead costs accuracy nearby. Colours are lead times."""
    horizons = sorted({horizon for result in learned for horizon in result.horizons})
    figure, grid = _panels(len(learned[0].scores))
    for axes, test_set in zip(grid, learned[0].scores, strict=True):
        for result, (colour, lead) in itertools.product(learned, enumerate(sorted({1, *horizons}))):
            means = result.scores[test_set].by_second(column)[:, lead - 1]
            if trained := [horizon for horizon in result.horizons if horizon >= lead]:
                seeds = [means[result.chosen(horizon)] for horizon in trained]
                mean, low, high = np.array([(x.mean(), x.min(), x.max()) for x in seeds]).T
                style = _style(result)
                style.update(color=f"C{colour}", label=f"{result.model.label}, {lead} s ahead")
                axes.errorbar(trained, mean, np.abs([mean - low, high - mean]), **style)
        axes.set(title=tables.set_title(test_set), ylabel=tables.title(column))
        axes.set(xlabel="Trained horizon (s)", xticks=horizons)
    return _with_legend(figure)


def example_heatmaps(results: Sequence[Result]) -> Figure:
    """A row for the truth and one for each model, which ends at the model's horizon."""
    examples = [(result, result.example) for result in results if result.example is not None]
    rows = {"Truth": examples[0][1].true}
    rows |= {r.model.label: example.predicted[: r.horizons[-1]] for r, example in examples}
    figure = Figure(figsize=(12, 0.56 * len(rows) + 0.6), layout="constrained")
    figure.suptitle(tables.set_title(next(iter(results[0].scores))))
    for row, (label, maps) in enumerate(rows.items()):
        for second, heatmap in enumerate(maps):
            axes = figure.add_subplot(len(rows), FUTURE, row * FUTURE + second + 1)
            axes.imshow(heatmap, vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[])
            axes.set_title("" if row else f"{second + 1} s", size="medium")
            axes.set_ylabel("" if second else label, rotation=0, ha="right", va="center")
    return figure


def learning_curves(learned: Sequence[Result], trained_on: str) -> Figure:
    """One panel for each model, as their losses need not be of one kind."""
    figure, panels = _panels(len(learned), width=3.2, height=2.7)
    for axes, result in zip(panels, learned, strict=True):
        assert result.curves is not None
        steps, train, validation = result.curves
        _band(axes, steps, train[result.chosen()], label="Training", marker=".")
        _band(axes, steps, validation[result.chosen()], label="Validation", marker=".")
        axes.set(title=result.model.label, xlabel="Step", ylabel="Loss")
    figure.suptitle(f"Trained on: {tables.set_title(trained_on)}")
    return _with_legend(figure)


def _panels(
    count: int, width: float = 4.6, height: float = 3.9, per_row: int = 3
) -> tuple[Figure, list[Axes]]:
    columns, rows = min(count, per_row), -(-count // per_row)
    figure = Figure(figsize=(width * columns + 2.4, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in panels:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _with_legend(figure: Figure) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center", frameon=False, fontsize="small")
    return figure


def _style(result: Result) -> dict[str, Any]:
    """A model looks the same in every figure of every report."""
    lap, index = divmod(list(MODELS).index(result.name), len(_MARKERS))
    return {
        "label": result.model.label,
        "color": f"C{index}",
        "marker": _MARKERS[index],
        "fillstyle": "none" if lap else "full",
        "markersize": 4,
        "linestyle": "--" if result.curves is None else "-",
    }


def _band(
    axes: Axes, x: np.ndarray, values: Float[np.ndarray, "seeds points"], **style: Any
) -> None:
    (line,) = axes.plot(x, values.mean(axis=0), linewidth=1.3, **style)
    low, high = values.min(axis=0), values.max(axis=0)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
