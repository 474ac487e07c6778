"""Draws learning curves, and how the swept settings and horizons affect the scores."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fovjax.evaluation.results import Result, common_seconds, on, test_sets_of
from fovjax.report import names
from fovjax.report.drawing import Plot, row_label
from fovjax.report.selection import hit_rates
from fovjax.report.styles import Style, Styles
from fovjax.training.recipe import as_text

_TRAINING = {"label": "Training", "linestyle": ":"}
_VALIDATION = {"label": "Validation", "linestyle": "-"}


def learning_curves(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield training and validation loss, in a panel for each model because their losses differ.

    A model that was validated only once has no curve.
    """
    shown = [(x, x.curves) for x in results if x.curves and x.curves.validated(x.best()).sum() > 1]
    sets = dict.fromkeys(names.data_title(result.info.trained_on) for result, _ in shown)
    caption = "Learning curves, for the longest horizon and its chosen learning rate and settings."
    title = f"Trained on: {'; '.join(sets)}"
    plot = Plot("learning_curves", "training", caption, title, per_row=4, height=1.7)
    for result, curves in shown:
        axes = plot.panel(styles[result.name]["label"], "Step", "Loss")
        colour, own = {"color": styles[result.name]["color"]}, curves.validated(result.best())
        for losses, style in ((curves.train, _TRAINING), (curves.validation, _VALIDATION)):
            plot.line(curves.steps[own], losses[result.chosen()][:, own], style | colour)
        axes.locator_params(axis="x", nbins=3, integer=True)
        axes.locator_params(axis="y", nbins=4)
    plot.legend = {style["label"]: style | {"color": "0.2"} for style in (_TRAINING, _VALIDATION)}
    yield plot


def validation_loss_by_setting(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield validation loss against each swept setting, in a panel for each model and setting.

    The learning rate counts as a setting. At each value, the line shows the best combination of the
    other settings, and dots show the other combinations.
    """
    caption = (
        "Validation loss against each swept setting, at the longest horizon. The line has the best "
        "of the other settings, with the range of its seeds. Grey dots are the remaining ones."
    )
    plot = Plot("validation_loss_by_setting", "training", caption, per_row=4, height=1.9)
    for result in results:
        for setting, by_value in _losses_by_setting(result).items():
            style, places = styles[result.name], range(len(by_value))
            are_numbers = all(isinstance(value, int | float) for value in by_value)
            values = sorted(by_value) if are_numbers else list(by_value)
            # As in `Result.chosen`, a combination that lost a seed to divergence ranks lower.
            ranked = [sorted(by_value[v], key=lambda x: (-len(x), np.mean(x))) for v in values]
            axes = plot.panel(style["label"], setting, "Validation loss")
            _line_with_ranges(plot, places, [best for best, *_ in ranked], style)
            for place, (_, *rest) in enumerate(ranked):
                axes.plot([place] * len(rest), [np.mean(x) for x in rest], ".", c="0.65", zorder=1)
            labels = [row_label(as_text(value)) for value in values]
            axes.set_xticks(places, labels, rotation=45 if len("".join(labels)) > 20 else 0)
            axes.set_xlim(-0.4, places[-1] + 0.4)
            axes.locator_params(axis="y", nbins=4)
    plot.legend = {}  # Each panel's title names its model.
    yield plot


def _losses_by_setting(result: Result) -> dict[str, dict[Any, list[list[float]]]]:
    """Group a model's validation losses at its longest horizon by each setting that was swept.

    `[setting][value]` has a list of the seeds' losses for each combination of the other settings.
    """
    combinations = collections.defaultdict(list)
    for member, loss in zip(result.members, result.validation_loss.tolist(), strict=False):
        if result.curves is not None and member.horizon in (None, result.horizons[-1]):
            settings = ("learning rate", member.learning_rate), *member.settings.items()
            combinations[settings].append(loss)
    found: dict[str, dict[Any, list[list[float]]]] = collections.defaultdict(dict)
    for combination, seeds in combinations.items():
        for setting, value in combination:
            found[setting].setdefault(value, []).append(seeds)
    return {setting: by_value for setting, by_value in found.items() if len(by_value) > 1}


def hit_rate_by_horizon(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield hit rate against the trained horizon, in a panel for each test set and lead time.

    The figure shows whether training further ahead costs accuracy at short lead times. It has the
    models that were trained for several horizons, and the lead times that two of those reach.
    """
    if not (swept := [result for result in results if len(result.horizons) > 1]):
        return
    horizons, column = sorted({h for x in swept for h in x.horizons}), hit_rates(results)[0]
    last = max(min(result.horizons[-2], common_seconds([result])) for result in swept)
    leads = [lead for lead in sorted({1, *horizons}) if lead <= last]
    caption = (
        "Hit rate against the trained horizon, with a panel for each lead time. No model is scored "
        "past its horizon."
    )
    per_row = min(len(leads), 4) if len(leads) > 1 else 3
    plot = Plot("hit_rate_by_horizon", "training", caption, per_row=per_row, height=1.9)
    for test_set, lead in itertools.product(test_sets_of(swept), leads):
        title = f"{names.set_title(test_set)}\n{lead} s ahead"
        ticks = [horizon for horizon in horizons if horizon >= lead]
        plot.panel(title, "Trained horizon (s)", names.title(column), xticks=ticks)
        for result in on(swept, test_set):
            by_member = result.scores[test_set].by_second(column)[:, lead - 1]
            if trained := [horizon for horizon in result.horizons if horizon >= lead]:
                seeds = [by_member[result.chosen(horizon)] for horizon in trained]
                _line_with_ranges(plot, trained, seeds, styles[result.name])
    yield plot


def _line_with_ranges(plot: Plot, x: Sequence[int], seeds: Sequence[Any], style: Style) -> None:
    """In the newest panel, draw the mean of the seeds at each x, and their range as a stroke."""
    mean, low, high = np.array([(np.mean(own), min(own), max(own)) for own in seeds]).T
    plot.line(np.array(x), mean[None], style)
    plot.figure.axes[-1].vlines(x, low, high, color=style["color"], linewidth=0.8)
