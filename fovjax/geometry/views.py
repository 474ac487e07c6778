"""The fields of view that fovjax assumes, in degrees. Each is defined here and nowhere else."""

from fovjax.errors import InputError

VIEWPORT_FOV = 120.0  # Across and up, in the paper's hit rate and viewports (section V-A).
HEATMAP_FOV = (120.0, 90.0)  # Across and up, of the box that a heatmap marks (section IV-A).
HEADSET_FOV = (120.0, 90.0)  # Across and up, of the frustum that tiles are chosen for by default.

ALPHA = 1.25  # The usual spanning factor. A viewport is α times as wide as `VIEWPORT_FOV`.
MAX_ALPHA = 360 / VIEWPORT_FOV


def check_alpha(alpha: float) -> None:
    """Raise an `InputError` for a spanning factor that no viewport can have."""
    if not 0 < alpha <= MAX_ALPHA:
        raise InputError(f"alpha must be above 0 and at most {MAX_ALPHA:g}, not {alpha}.")
