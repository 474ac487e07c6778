"""`fovjax saliency` makes saliency maps from video files."""

import argparse
import collections
import math
import sys
import time

from fovjax.cli.arguments import add_path
from fovjax.errors import InputError, require_extra

HELP = "make saliency maps from equirectangular videos"
DESCRIPTION = """Write DIR/<name>.npz for each video: one saliency map for each frame, from its
optical flow. Training reads them through --config.data.saliency_dir=DIR."""
EXAMPLE = "fovjax saliency videos/*.mp4 --out maps"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `fovjax saliency` to its parser."""
    add_path(parser, "videos", "VIDEO", nargs="+", help="a video, or .npy maps")
    add_path(parser, "--out", "DIR", required=True, help="the folder for the maps")
    add_path(parser, "--model", "FILE.onnx", help="a network to replace spectral residual")
    parser.add_argument("--fps", type=float, metavar="RATE", help="maps a second in the .npy files")


def run(arguments: argparse.Namespace) -> None:
    """Write each file's maps. Bad files are reported and skipped, and then the exit status is 1.

    Raises:
        InputError: If a file is missing, two files share a name, `--fps` is missing or needless,
            `--model` cannot be loaded, or the `saliency` extra is not installed.
    """
    _check_arguments(arguments)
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


def _check_arguments(arguments: argparse.Namespace) -> None:
    """Raise an `InputError` for any fault that can be found before the work begins."""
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
