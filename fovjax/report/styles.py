"""Gives each model a label, a colour and a marker, which it keeps in every figure of a report."""

import collections
import colorsys
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib import colors

from fovjax.evaluation.results import Result
from fovjax.models import LATER_PAPERS, MODELS, OURS, TABLE_1, TABLE_2

Style = dict[str, Any]  # Keyword arguments for Matplotlib's `plot`. The label is plain text.
Styles = dict[str, Style]  # By the name of a result.

_COLOURS = (
    *map(colors.to_hex, colors.TABLEAU_COLORS),
    *("#1b2a8f", "#c2007a", "#00695c", "#e0a800", "#7f0000", "#6a00d6", "#4d6b00", "#fa8072"),
)
_MARKERS = [(shape, fill) for fill in ("full", "none") for shape in "osD^v<>PXh*dp"]
_GOLDEN_TURN = 0.381966  # Hues this far apart never repeat, and fill the circle evenly.


def styles_of(results: Sequence[Result]) -> Styles:
    """Return the label and the line style of each result, by its name.

    No two results share a label or a colour, and no two of the first 26 share a marker. Each of
    fovjax's models looks the same in every report. Baselines are dashed.
    """
    names, labels = [result.name for result in results], _labels(results)
    papers = [*TABLE_1, *TABLE_2, *LATER_PAPERS]
    colours = dict(zip(papers, _palette(), strict=False)) | dict.fromkeys(OURS, "#000000")
    markers = dict(zip([*TABLE_1, *TABLE_2, *OURS, *LATER_PAPERS], itertools.cycle(_MARKERS)))
    # A user's models get the colours and markers that no built-in model in this report has.
    taken = [x[name] for x in (colours, markers) for name in names if name in MODELS]
    free_colours = (colour for colour in _palette() if colour not in taken)
    free_markers = itertools.chain(
        (marker for marker in _MARKERS if marker not in taken), itertools.cycle(_MARKERS)
    )
    styles = {}
    for result in results:
        marker, fill = markers.get(result.name) or next(free_markers)
        styles[result.name] = {
            "label": labels[result.name],
            "color": colours.get(result.name) or next(free_colours),
            "marker": marker,
            "fillstyle": fill,
            "linewidth": 1.5 if result.info.kind in OURS else 1.0,
            "linestyle": "-" if result.info.trained_on else "--",
        }
    return styles


def _labels(results: Sequence[Result]) -> dict[str, str]:
    """Return each result's label by its name. Where labels would be equal, names replace them."""
    labels = {
        x.name: x.name if x.info.kind not in ("", x.name) else x.info.label or x.name
        for x in results
    }
    while True:  # A name may itself be equal to the label of another result.
        counts = collections.Counter(labels.values())
        if len(counts) == len(labels):
            return labels
        labels = {name: name if counts[label] > 1 else label for name, label in labels.items()}


def _palette() -> Iterator[str]:
    """Yield colours without end, beginning with those that are easiest to tell apart."""
    yield from _COLOURS
    for index in itertools.count():
        lightness = (0.55, 0.4, 0.28)[index % 3]
        yield colors.to_hex(colorsys.hls_to_rgb(index * _GOLDEN_TURN % 1, lightness, 0.7))
