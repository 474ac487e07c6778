"""Says what tables, figures and files call the metrics, the test sets and the models."""

import re

from fovjax import models
from fovjax._runtime import files
from fovjax.evaluation.at_instants import trajectories_in
from fovjax.evaluation.results import Result, TestSet
from fovjax.evaluation.scores import Column

LOWER, UNKNOWN, HIGHER = -1, 0, 1  # Which values of a metric are better.
EVEN_PLAN = "(equal levels)"  # The plan that ignores forecasts, and gives all tiles the same level.

_METRICS = {
    "mse": ("MSE", LOWER),
    "hit_rate": ("Hit rate", HIGHER),
    "tile_overlap": ("Tile overlap", HIGHER),
    "angle_error": ("Angle error (°)", LOWER),
    "coverage": ("Coverage", HIGHER),
    "std_error": ("STD error", LOWER),
}
_DATA_SETS = {"simulated": "Simulated audience", "jin2022": "Jin 2022", "rcqoea": "RCQoEA"}
_LONGEST_FILE_NAME = 80


def title(column: Column) -> str:
    """Return the heading of a metric, such as "Hit rate α=1.25". A user's own keeps its name."""
    name = _about(column)[0]
    return name + ("" if column.alpha is None else f" α={column.alpha:g}")


def is_custom(column: Column) -> bool:
    """Return whether a metric is a user's own, and not one of fovjax's."""
    return better(column) == UNKNOWN


def better(column: Column) -> int:
    """Return `HIGHER` or `LOWER` for the better values of a metric, or `UNKNOWN` for a user's."""
    return _about(column)[1]


def _about(column: Column) -> tuple[str, int]:
    if count := trajectories_in(column.metric):
        return f"Best of {count} (°)" if count > 1 else "Instant error (°)", LOWER
    return _METRICS.get(column.metric, (column.metric, UNKNOWN))


def data_title(data_sets: str) -> str:
    """Turn names of data sets that are joined by + into a title, such as "Shanghai + Tsinghua"."""
    return " + ".join(_DATA_SETS.get(name, name.capitalize()) for name in data_sets.split("+"))


def set_title(test_set: TestSet) -> str:
    """Return what captions call a test set, such as "Shanghai, validation videos"."""
    split = {"validation": ", validation videos", "train": ", training videos"}.get(
        test_set.split, ""
    )
    return data_title(test_set.data_set) + split + ", another video's maps" * test_set.swapped_maps


def row_title(result: Result, test_set: TestSet) -> str:
    """Return the first cell of a model's row in a table, such as "crowd (ours)".

    "(ours)" marks a model that fovjax adds to the paper's. "[saw these videos]" marks one that was
    trained or validated on a video of the test set.
    """
    ours = " (ours)" if result.info.kind in models.OURS else ""
    return result.name + ours + (" [saw these videos]" if test_set in result.contaminated else "")


def ahead(seconds: int) -> str:
    """Return the words for all lead times up to `seconds`, such as "1 to 10 s ahead"."""
    return f"1 to {seconds} s ahead" if seconds > 1 else "1 s ahead"


def file_name(kind: str, subject: str) -> str:
    """Return a name such as "fetching_shanghai", which any file system and LaTeX accept.

    `subject` may be any text. If it has to be changed, a hash is added to keep the name unique.
    """
    name = f"{kind}_{subject}"
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:_LONGEST_FILE_NAME]
    return name if safe == name else f"{safe}_{files.digest([ascii(name).encode()])[:8]}"


def code_point(character: str) -> str:
    """Return what stands in for a character that a font cannot show, such as "[U+4E2D]"."""
    return f"[U+{ord(character):04X}]"
