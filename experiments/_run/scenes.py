"""Computes the saliency maps of data sets that have their videos, in the cache of their traces."""

import concurrent.futures
import os
from pathlib import Path

import filelock
from tqdm import tqdm

from fovjax.data import simulation
from fovjax.errors import InputError, OptionError, require_extra
from fovjax.geometry.frames import FPS
from tfds_builders import RecordedBuilder, Simulated, TraceBuilder

_EVERY = 2  # Frames of a scene for each frame of its video.


def saliency_dir(builder: TraceBuilder) -> Path:
    """Compute the missing maps, and return their folder. Simulated scenes are rendered first.

    Raises:
        InputError: If a video's file is not among the raw files, or cannot be decoded.
    """
    require_extra("saliency", "av", "cv2")
    from fovjax.saliency import extract, maps, render

    root = Path(builder.data_dir).parent

    def video_of(name: str) -> Path:
        if isinstance(builder, Simulated):
            scene = simulation.make_scene(builder.seed, builder.numbers[name], builder.seconds)
            render.render(root / "videos" / f"{name}.mp4", scene.lonlat[::_EVERY], FPS / _EVERY)
            return root / "videos" / f"{name}.mp4"
        if isinstance(builder, RecordedBuilder) and (found := builder.video_file(name)):
            return found
        raise InputError(
            f"The raw files of {builder.LABEL} have no video file of {name}. Add it, or give the "
            "maps as --config.data.saliency_dir=DIR."
        )

    def make(name: str) -> None:
        try:
            maps.write(root / "saliency" / f"{name}.npz", extract.extract(video_of(name)))
        except OptionError as error:  # A config has no key for the options of the command.
            raise InputError(
                f"{error} That is an option of `fovjax saliency`: make the maps with it, and give "
                "them as --config.data.saliency_dir=DIR."
            ) from None

    root.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(root / "videos.lock"):
        missing = [n for n in builder.videos() if not (root / "saliency" / f"{n}.npz").exists()]
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            made = pool.map(make, missing)
            list(tqdm(made, f"Videos and maps in {root}", len(missing), disable=not missing))
    return root / "saliency"
