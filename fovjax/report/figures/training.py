"""Draws how the models learned, and what their sweeps found."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from fovjax.evaluation.results import Result, common_seconds, on, test_sets_of
from fovjax.report import names
from fovjax.report.drawing import Plot, Sheet
from fovjax.report.figures.accuracy import hit_rates
from fovjax.report.styles import Styles

_TRAINING = {"label": "Training", "linestyle": ":"}
_VALIDATION = {"label": "Validation", "linestyle": "-"}


def learning_curves(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield training and validation loss, in a panel for each model because their losses differ.

    A model that was validated only once has no curve.
    """
    learned = [(x, x.curves) for x in results if x.curves is not None and len(x.curves.steps) > 1]
    if not learned:
        return
    sets = dict.fromkeys(names.data_title(result.info.trained_on) for result, _ in learned)
    sheet = Sheet(len(learned), per_row=4, height=1.7, title=f"Trained on: {'; '.join(sets)}")
    for axes, (result, curves) in zip(sheet.panels, learned, strict=True):
        colour = {"color": styles[result.name]["color"]}
        sheet.line(axes, curves.steps, curves.train[result.chosen()], _TRAINING | colour)
        sheet.line(axes, curves.steps, curves.validation[result.chosen()], _VALIDATION | colour)
        axes.set_title(sheet.fitted(styles[result.name]["label"]))
        axes.locator_params(axis="x", nbins=3, integer=True)
        axes.locator_params(axis="y", nbins=4)
    sheet.legend = {style["label"]: style | {"color": "0.2"} for style in (_TRAINING, _VALIDATION)}
    sheet.label_edges("Step", "Loss")
    caption = "Learning curves, for the longest horizon and its chosen learning rate."
    yield Plot("learning_curves", "training", caption, sheet.finish())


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
