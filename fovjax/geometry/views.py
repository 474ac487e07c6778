"""Defines each field of view that fovjax assumes, in degrees."""

from fovjax.errors import InputError

VIEWPORT_FOV = 120.0  # The width and height of the view in the paper's hit rate (section V-A).
HEATMAP_FOV = (120.0, 90.0)  # The width and height of the box that a heatmap marks (section IV-A).
HEADSET_FOV = (120.0, 90.0)  # The default width and height of the view that tiles are chosen for.

ALPHA = 1.25  # The usual spanning factor. A viewport is α times as wide as `VIEWPORT_FOV`.
MAX_ALPHA = 360 / VIEWPORT_FOV


def check_alpha(alpha: float) -> None:
    """Raise an `InputError` unless a viewport `alpha` times as wide as the view fits in 360°."""
    if not 0 < alpha <= MAX_ALPHA:
        raise InputError(f"alpha must be above 0 and at most {MAX_ALPHA:g}, not {alpha}.")
