"""Shows a progress bar to someone who is watching, and writes nothing to a file or a pipe."""

import sys
import warnings
from typing import Any

import tqdm


def bar(description: str, total: int, unit: str, **options: Any) -> Any:
    """Return a `tqdm` bar that is drawn in a terminal or a notebook, and is silent elsewhere.

    Args:
        description: The text before the bar.
        total: How much work there is.
        unit: What the work is counted in, such as "step".
        **options: Further arguments of `tqdm`. With `disable=False`, the bar is always drawn.
    """
    with warnings.catch_warnings():
        # In a notebook without widgets, tqdm warns before it falls back on a bar of text.
        warnings.simplefilter("ignore", tqdm.TqdmWarning)
        from tqdm.auto import tqdm as suitable
    options.setdefault("disable", not _is_watched())
    return suitable(desc=description, total=total, unit=unit, **options)


def _is_watched() -> bool:
    ipython = sys.modules.get("IPython")  # A notebook has imported it already.
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
