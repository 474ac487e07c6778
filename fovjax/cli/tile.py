"""`fovjax tile` encodes a video as a tiled DASH stream."""

import argparse
import time

from fovjax._runtime import stopping
from fovjax.errors import InputError, require_extra
from fovjax.saliency.options import VideoOptions
from fovjax.streaming.options import TileOptions


def run(arguments: argparse.Namespace) -> None:
    """Encode the video, and say what was written."""
    given = arguments.tiles, tuple(arguments.crf), arguments.segment, arguments.width
    options = TileOptions(*given, arguments.preset)
    if not arguments.video.is_file():
        raise InputError(f"{arguments.video} is not a file.")
    require_extra("serve", "av", "cv2")
    from fovjax.streaming import dash, stream

    stopping.on_signals()
    reading = VideoOptions(arguments.stereo, arguments.equirectangular, arguments.ignore_pose)
    began, tiled = time.monotonic(), dash.tile(arguments.video, arguments.out, options, reading)
    rates = tiled.rates / 1e6
    print(
        f"{arguments.out / stream.MEDIA / stream.MANIFEST}: {len(tiled.bits)} segments of "
        f"{len(tiled.tiles)} tiles at {tiled.width}x{tiled.height}, made in "
        f"{time.monotonic() - began:.0f} s.\n"
        f"Untiled, it takes {rates[0]:.2g} to {rates[-1]:.3g} Mbit/s."
    )
