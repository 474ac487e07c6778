"""Makes videos of the simulated scenes and their saliency maps, in the cache of the traces."""

import concurrent.futures
import os
from pathlib import Path

import filelock
from tqdm import tqdm

from fovjax.data import simulation
from fovjax.errors import require_extra
from fovjax.geometry.frames import FPS
from tfds_builders import Simulated

_EVERY = 2  # Frames of a scene for each frame of its video.


def saliency_dir(builder: Simulated) -> Path:
    """Render the missing videos, compute their maps, and return the folder of the maps."""
    require_extra("saliency", "av", "cv2")
    from fovjax.saliency import extract, maps, render

    root = Path(builder.data_dir).parent

    def make(name: str) -> None:
        video = root / "videos" / f"{name}.mp4"
        scene = simulation.make_scene(builder.seed, builder.numbers[name], builder.seconds)
        render.render(video, scene.lonlat[::_EVERY], FPS / _EVERY)
        maps.write(root / "saliency" / f"{name}.npz", extract.extract(video))

    root.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(root / "videos.lock"):
        missing = [n for n in builder.videos() if not (root / "saliency" / f"{n}.npz").exists()]
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            made = pool.map(make, missing)
            list(tqdm(made, f"Videos and maps in {root}", len(missing), disable=not missing))
    return root / "saliency"
