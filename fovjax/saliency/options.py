"""Holds what a user can say about a video whose tags are missing or wrong."""

import dataclasses

from fovjax.errors import unknown

# Each layout of the eyes, and the direction (rightward, downward) from the middle to the left eye.
LEFT_EYE = {
    "mono": (0, 0),
    "top-bottom": (0, -1),
    "bottom-top": (0, 1),
    "left-right": (-1, 0),
    "right-left": (1, 0),
}


@dataclasses.dataclass(frozen=True)
class VideoOptions:
    """Says how to read a video. Each option overrides the file's tags.

    Attributes:
        stereo: The layout of the eyes as a flat player shows it, with the left eye named first:
            "mono", "top-bottom", "bottom-top", "left-right" or "right-left".
        equirectangular: Whether each eye is known to be a whole equirectangular picture.
        ignore_pose: Whether to leave out the yaw, pitch and roll that the file is tagged with.

    Raises:
        InputError: If `stereo` is not one of those layouts.
    """

    stereo: str | None = None
    equirectangular: bool = False
    ignore_pose: bool = False

    def __post_init__(self) -> None:
        if self.stereo is not None and self.stereo not in LEFT_EYE:
            raise unknown("stereo layout", self.stereo, LEFT_EYE)
