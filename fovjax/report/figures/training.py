"""Draws how the models learned, and what their sweeps found."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fovjax.evaluation.results import Result, common_seconds, on, test_sets_of
from fovjax.report import names
from fovjax.report.drawing import Plot, Sheet
from fovjax.report.figures.accuracy import hit_rates
from fovjax.report.styles import Styles
from fovjax.training.recipe import as_text

_TRAINING = {"label": "Training", "linestyle": ":"}
_VALIDATION = {"label": "Validation", "linestyle": "-"}


def learning_curves(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield training and validation loss, in a panel for each model because their losses differ.

    A model that was validated only once has no curve.
    """
    learned = [
        (x, x.curves) for x in results if x.curves and x.curves.validated(x.best()).sum() > 1
    ]
    if not learned:
        return
    sets = dict.fromkeys(names.data_title(result.info.trained_on) for result, _ in learned)
    sheet = Sheet(len(learned), per_row=4, height=1.7, title=f"Trained on: {'; '.join(sets)}")
    for axes, (result, curves) in zip(sheet.panels, learned, strict=True):
        colour = {"color": styles[result.name]["color"]}
        own = curves.validated(result.best())
        for losses, style in ((curves.train, _TRAINING), (curves.validation, _VALIDATION)):
            sheet.line(axes, curves.steps[own], losses[result.chosen()][:, own], style | colour)
        axes.set_title(sheet.fitted(styles[result.name]["label"]))
        axes.locator_params(axis="x", nbins=3, integer=True)
        axes.locator_params(axis="y", nbins=4)
    sheet.legend = {style["label"]: style | {"color": "0.2"} for style in (_TRAINING, _VALIDATION)}
    sheet.label_edges("Step", "Loss")
    caption = "Learning curves, for the longest horizon and its chosen learning rate and settings."
    yield Plot("learning_curves", "training", caption, sheet.finish())


def validation_loss_by_setting(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield validation loss against each swept setting, in a panel for each model and setting.

    The learning rate counts as a setting. The line takes the best of the other settings at each
    value, and dots show the rest.
    """
    panels = [(x, key, losses) for x in results for key, losses in _by_setting(x).items()]
    if not panels:
        return
    sheet = Sheet(len(panels), per_row=4, height=1.9)
    for axes, (result, key, by_value) in zip(sheet.panels, panels, strict=True):
        style, places = styles[result.name], np.arange(len(by_value))
        best = [min(seeds, key=lambda x: (-len(x), np.mean(x))) for seeds in by_value.values()]
        mean, low, high = np.array([(np.mean(x), min(x), max(x)) for x in best]).T
        sheet.line(axes, places, mean[None], style)
        axes.vlines(places, low, high, color=style["color"], linewidth=0.8)
        for place, every, own in zip(places, by_value.values(), best, strict=True):
            rest = [np.mean(seeds) for seeds in every if seeds is not own]
            axes.plot([place] * len(rest), rest, ".", color="0.65", zorder=1)
        labels = [sheet.fitted(as_text(value)) for value in by_value]
        axes.set_xticks(places, labels, rotation=45 if len("".join(labels)) > 20 else 0)
        axes.set(xlabel=sheet.fitted(key), xlim=(-0.4, places[-1] + 0.4))
        axes.set_title(sheet.fitted(style["label"]))
        axes.locator_params(axis="y", nbins=4)
        if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            axes.set_ylabel("Validation loss")
    sheet.legend = {}  # Each panel's title names its model.
    caption = (
        "Validation loss against each swept setting, at the longest horizon. The line has the best "
        "of the other settings, with the range of its seeds. Grey dots are the remaining ones."
    )
    yield Plot("validation_loss_by_setting", "training", caption, sheet.finish())


def _by_setting(result: Result) -> dict[str, dict[Any, list[list[float]]]]:
    """Return, for each swept setting and each of its values, the seeds' losses at each point."""
    points = collections.defaultdict(list)
    for member, loss in zip(result.members, result.validation_loss.tolist(), strict=False):
        if result.curves is not None and member.horizon in (None, result.horizons[-1]):
            points[("learning rate", member.learning_rate), *member.settings.items()].append(loss)
    found: dict[str, dict[Any, list[list[float]]]] = collections.defaultdict(dict)
    for point, seeds in points.items():
        for key, value in point:
            found[key].setdefault(value, []).append(seeds)
    return {key: _in_order(by_value) for key, by_value in found.items() if len(by_value) > 1}


def _in_order(by_value: dict[Any, Any]) -> dict[Any, Any]:
    """Sort a dictionary by its keys, if they are numbers."""
    numbers = all(isinstance(value, int | float) for value in by_value)
    return dict(sorted(by_value.items())) if numbers else by_value


def hit_rate_by_horizon(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield hit rate against the trained horizon, in a panel for each test set and lead time.

    The figure shows whether training further ahead costs accuracy at short lead times. It has the
    models that were trained for several horizons, and the lead times that two of those reach.
    """
    swept = [result for result in results if len(result.horizons) > 1]
    if not swept:
        return
    horizons, column = sorted({h for x in swept for h in x.horizons}), hit_rates(results)[0]
    last = max(min(result.horizons[-2], common_seconds([result])) for result in swept)
    leads = [lead for lead in sorted({1, *horizons}) if lead <= last]
    pairs = list(itertools.product(test_sets_of(swept), leads))
    sheet = Sheet(len(pairs), per_row=min(len(leads), 4) if len(leads) > 1 else 3, height=1.9)
    for axes, (test_set, lead) in zip(sheet.panels, pairs, strict=True):
        for result in on(swept, test_set):
            means = result.scores[test_set].by_second(column)[:, lead - 1]
            if trained := [horizon for horizon in result.horizons if horizon >= lead]:
                seeds = [means[result.chosen(horizon)] for horizon in trained]
                mean, low, high = np.array([(x.mean(), x.min(), x.max()) for x in seeds]).T
                sheet.line(axes, np.array(trained), mean[None], styles[result.name])
                axes.vlines(trained, low, high, color=styles[result.name]["color"], linewidth=0.8)
        axes.set_title(f"{sheet.fitted(names.set_title(test_set))}\n{lead} s ahead")
        axes.set_xticks([horizon for horizon in horizons if horizon >= lead])
    sheet.label_edges("Trained horizon (s)", names.title(column))
    caption = (
        "Hit rate against the trained horizon, with a panel for each lead time. No model is scored "
        "past its horizon."
    )
    yield Plot("hit_rate_by_horizon", "training", caption, sheet.finish())
