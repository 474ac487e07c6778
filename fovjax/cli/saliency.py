"""`fovjax saliency`: saliency maps from video files."""

import argparse
import collections
import math
import sys
import time
from typing import Any

from fovjax.cli.arguments import path_argument
from fovjax.errors import InputError, require_extra


def add_to(commands: Any) -> None:
    """Declare the subcommand."""
    parser = commands.add_parser(
        "saliency",
        help="make saliency maps from equirectangular videos",
        description="Write DIR/<name>.npz for each video: one saliency map for each frame, from "
        "its optical flow. Training reads them through --config.data.saliency_dir=DIR.",
        epilog="Example: fovjax saliency videos/*.mp4 --out maps",
    )
    add = parser.add_argument
    add("videos", nargs="+", type=path_argument, metavar="VIDEO", help="a video, or .npy maps")
    add("--out", required=True, type=path_argument, metavar="DIR", help="the folder for the maps")
    add(
        "--model",
        type=path_argument,
        metavar="FILE.onnx",
        help="a network to replace spectral residual",
    )
    add("--fps", type=float, metavar="RATE", help="maps a second in the .npy files")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Convert every file. A bad one is named, and the others go on."""
    _check(arguments)
    require_extra("saliency", "av", "cv2")
    from tqdm import tqdm

    from fovjax.saliency import detectors, maps
    from fovjax.saliency.extract import extract

    detector: detectors.Detector = detectors.spectral_residual
    if arguments.model:
        require_extra("saliency", "onnxruntime")
        detector = detectors.Network(arguments.model)

    failed = 0
    for path in arguments.videos:
        out, began = arguments.out / f"{path.stem}.npz", time.monotonic()
        try:
            bare = path.suffix == ".npy"
            stream = maps.read_bare(path, arguments.fps) if bare else extract(path, detector)
            with tqdm(stream, desc=path.name, unit="frame", leave=False, disable=None) as progress:
                count, seconds = maps.write(out, iter(progress))
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
            failed += 1
        else:
            took = time.monotonic() - began
            print(f"{out}: {count} maps over {seconds:.1f} s, made in {took:.1f} s")
    if failed:
        sys.exit(1)


def _check(arguments: argparse.Namespace) -> None:
    """What can be refused before any work is done."""
    for path in arguments.videos:
        if not path.is_file():
            raise InputError(f"{path} is not a file.")
    name, count = collections.Counter(p.stem for p in arguments.videos).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} files are named {name}. Give each its own --out.")
    bare = [path for path in arguments.videos if path.suffix == ".npy"]
    if bare and not 0 < (arguments.fps or 0) < math.inf:
        raise InputError(f"{bare[0]} has no times. Give its rate, as in --fps 25.")
    if arguments.fps and not bare:
        raise InputError("--fps is for .npy files. A video's frames keep their own times.")
