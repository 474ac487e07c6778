"""`fovjax saliency` makes saliency maps from video files."""

import argparse
import collections
import math
import sys
import time

from tqdm import tqdm

from fovjax.cli.arguments import error_line
from fovjax.errors import InputError, require_extra
from fovjax.saliency import maps
from fovjax.saliency.options import VideoOptions


def run(arguments: argparse.Namespace) -> None:
    """Write each file's maps. Bad files are named and skipped, and then the exit status is 1."""
    _check_arguments(arguments)
    require_extra("saliency", "av", "cv2")
    from fovjax.saliency import detectors
    from fovjax.saliency.extract import extract

    detector: detectors.Detector = detectors.spectral_residual
    if arguments.model:
        require_extra("saliency", "onnxruntime")
        detector = detectors.Network(arguments.model)

    options = VideoOptions(arguments.stereo, arguments.equirectangular, arguments.ignore_pose)
    failed = 0
    for path in arguments.videos:
        out, began = arguments.out / f"{path.stem}.npz", time.monotonic()
        try:
            if path.suffix == ".npy":
                stream = maps.read_npy(path, arguments.fps)
            else:
                stream = extract(path, detector, options)
            with tqdm(stream, desc=path.name, unit="frame", leave=False, disable=None) as progress:
                count, seconds = maps.write(out, iter(progress))
        except InputError as error:
            print(error_line(error), file=sys.stderr)
            if out.exists():
                doubt = "Training would read it, so delete it unless you know that it is right."
                print(f"{out} is left from an earlier run. {doubt}", file=sys.stderr)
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
    if bare and (arguments.stereo or arguments.equirectangular or arguments.ignore_pose):
        flags = "--stereo, --equirectangular and --ignore-pose"
        raise InputError(f"{flags} are for videos. Convert {bare[0]} in a command of its own.")
