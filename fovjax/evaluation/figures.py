"""The report's figures. Lines are means over seeds, and bands span the lowest and highest seed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fovjax.evaluation import tables
from fovjax.evaluation.results import Result
from fovjax.evaluation.scoring import Column

_MARKERS = "osD^v<>PXh"


class Plot(NamedTuple):
    """A figure, its file name without an ending, and what it shows."""

    name: str
    caption: str
    figure: Figure


def plots(results: Sequence[Result]) -> Iterator[Plot]:
    """Every figure that these results have the data for."""
    columns = next(iter(results[0].scores.values())).columns
    hit_rates = [column for column in columns if column.metric == "hit_rate"]
    hit_rate = min(hit_rates, key=lambda column: abs((column.alpha or 0) - 1.25))
    learned = [result for result in results if result.curves is not None]

    caption = "Hit rate against lead time, as in the paper's Figure 4."
    yield Plot("hit_rate_by_second", caption, against_lead_time(results, hit_rate))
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
        yield Plot("learning_curves", caption, learning_curves(learned))


def against_lead_time(results: Sequence[Result], column: Column) -> Figure:
    """One panel for each test set, one line for each model."""

    def draw(axes: Axes, test_set: str) -> None:
        for index, result in enumerate(results):
            seconds = np.arange(1, result.horizons[-1] + 1)
            values = result.scores[test_set].by_second(column)[result.chosen(), : len(seconds)]
            _band(axes, seconds, values, **_style(index, result))
        axes.set(xticks=range(1, max(result.horizons[-1] for result in results) + 1))

    return _by_test_set(results, draw, "Lead time (s)", tables.title(column))


def against_alpha(results: Sequence[Result], columns: Sequence[Column]) -> Figure:
    """Means over the lead times that all models share."""
    seconds, alphas = tables.common_seconds(results), np.array([c.alpha for c in columns])

    def draw(axes: Axes, test_set: str) -> None:
        for index, result in enumerate(results):
            values = [result.scores[test_set].overall(column, seconds) for column in columns]
            _band(axes, alphas, np.stack(values, axis=1)[result.chosen()], **_style(index, result))
        axes.set(xticks=alphas)

    return _by_test_set(results, draw, "Spanning factor α", f"Hit rate, up to {seconds} s ahead")


def against_horizon(learned: Sequence[Result], column: Column) -> Figure:
    """Whether training further ahead costs accuracy nearby. Colours are lead times."""
    horizons = sorted({horizon for result in learned for horizon in result.horizons})
    leads = sorted({1, *horizons})

    def draw(axes: Axes, test_set: str) -> None:
        for index, result in enumerate(learned):
            means = result.scores[test_set].by_second(column)
            for colour, lead in enumerate(leads):
                trained = [horizon for horizon in result.horizons if horizon >= lead]
                values = [means[result.chosen(horizon), lead - 1] for horizon in trained]
                if values:
                    mean, low, high = (
                        np.array([f(v) for v in values]) for f in (np.mean, np.min, np.max)
                    )
                    style: dict[str, Any] = _style(index, result) | {"color": f"C{colour}"}
                    style["label"] += f", {lead} s ahead"
                    axes.errorbar(trained, mean, np.abs([mean - low, high - mean]), **style)
        axes.set(xticks=horizons)

    return _by_test_set(learned, draw, "Trained horizon (s)", tables.title(column))


def learning_curves(learned: Sequence[Result]) -> Figure:
    """One panel for each model, as their losses need not be of one kind."""
    figure, panels = _panels(len(learned), width=3.2, height=2.7)
    for axes, result in zip(panels, learned, strict=True):
        assert result.curves is not None
        steps, train, validation = result.curves
        _band(axes, steps, train[result.chosen()], label="Training", marker=".")
        _band(axes, steps, validation[result.chosen()], label="Validation", marker=".")
        axes.set(title=result.label, xlabel="Step", ylabel="Loss")
    if "simulated" in learned[0].scores:
        figure.suptitle(f"Scored on: {', '.join(map(tables.set_title, learned[0].scores))}")
    return _with_legend(figure)


def _by_test_set(
    results: Sequence[Result], draw: Callable[[Axes, str], None], xlabel: str, ylabel: str
) -> Figure:
    figure, panels = _panels(len(results[0].scores), width=4.6, height=3.9)
    for axes, test_set in zip(panels, results[0].scores, strict=True):
        draw(axes, test_set)
        axes.set(title=tables.set_title(test_set), xlabel=xlabel, ylabel=ylabel)
    return _with_legend(figure)


def _panels(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    columns, rows = min(count, 3), -(-count // 3)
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


def _style(index: int, result: Result) -> dict[str, Any]:
    return {
        "label": result.label,
        "color": mpl.colormaps["tab10"](index % 10),
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 4,
        "linestyle": "--" if result.curves is None else "-",
    }


def _band(
    axes: Axes, x: np.ndarray, values: Float[np.ndarray, "seeds points"], **style: Any
) -> None:
    (line,) = axes.plot(x, values.mean(axis=0), linewidth=1.3, **style)
    low, high = values.min(axis=0), values.max(axis=0)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
