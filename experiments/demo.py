"""Generate a video and a simulated audience, tile the video, and serve it.

    python -m experiments.demo [--port 8000] [other flags of `fovjax serve`]

The site is kept in runs/demo. Its viewers are simulated, and follow the balls in the picture.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np
from jaxtyping import UInt8

import fovjax
from fovjax import cli, sphere
from fovjax.data import simulation
from fovjax.geometry.frames import FPS
from fovjax.streaming.site import AUDIENCE

SITE = Path("runs/demo")
SECONDS, WIDTH, VIEWERS = 20, 1600, 40

_SEED = 361  # No shipped config trains on this scene.
_BALLS = (235, 70, 60), (250, 200, 40), (150, 90, 230)  # A colour for each object of the scene.
_BALL_DEGREES, _WALK = 9, 12  # A ball's radius, and the pixels of ground that pass in a second.


def main() -> None:
    """Make the site unless it is there, and serve it."""
    home = SITE / "balls"
    if not (home / AUDIENCE).exists():
        print(f"Generating a video of {SECONDS} s, and tiling it into {home}.", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            _write(video := Path(folder, "balls.mp4"))
            cli.main(
                ["tile", str(video), "--out", str(home), "--crf", "42", "36", "30", "24", "18"]
            )
        time = np.arange(SECONDS * FPS) / FPS
        fovjax.Audience(
            fovjax.Trace(time, *sphere.to_lonlat(x.track.directions), x.viewer)
            for x in simulation.simulate(_SEED, 0, VIEWERS, SECONDS)
        ).save(home / AUDIENCE)
    cli.main(["serve", str(SITE), *sys.argv[1:]])


def _write(path: Path) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, {"crf": "10", "preset": "ultrafast"})
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height = WIDTH, WIDTH // 2
        for picture in _pictures():
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            container.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        container.mux(stream.encode())


def _pictures() -> Iterator[UInt8[np.ndarray, "rows columns 3"]]:
    """Yield a walk over a paved plain under clouds, among the objects of a simulated scene."""
    rng, scene = np.random.default_rng(_SEED), simulation.make_scene(_SEED, 0, SECONDS)
    lon, lat = np.meshgrid(*sphere.bin_centres(WIDTH // 2, WIDTH))
    rays = sphere.from_lonlat(lon, lat).astype(np.float32)
    noise = sum(cv2.resize(rng.normal(0, n**-0.5, (n, n)), (512, 512)) for n in (8, 24, 64, 256))
    paving = np.add.outer(*[np.arange(512) // 32] * 2) % 2
    ground = ([70, 120, 70] + (45 * paving + 25 * noise)[..., None]).clip(0, 255).astype(np.uint8)
    sky = [60, 120, 210] + np.clip(1.4 * noise, 0, 1)[..., None] * [190, 130, 45]
    # Each ray meets the plane of the ground or of the clouds, and fades into haze on its way.
    x, y = (80 * rays[..., k] / (abs(rays[..., 2]) + 0.02) for k in (0, 1))
    haze, half = np.exp(-abs(lat) / 5).astype(np.float32), WIDTH // 4
    mist = np.full(rays.shape, (200, 220, 235), np.uint8)
    layers = (sky.astype(np.uint8), slice(half)), (ground, slice(half, None))
    for frame, objects in enumerate(scene.lonlat):
        ahead, look = x + _WALK * frame / FPS, (cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        picture = np.concatenate(
            [cv2.remap(z, ahead[k] % 1024, y[k] % 1024, *look) for z, k in layers]
        )
        picture = cv2.blendLinear(picture, mist, 1 - haze, haze)
        for colour, centre in zip(_BALLS, sphere.from_lonlat(*objects.T), strict=True):
            nearness = rays @ centre.astype(np.float32) - np.cos(np.deg2rad(_BALL_DEGREES))
            inside = nearness > 0
            picture[inside] = np.outer(0.55 + 0.45 * nearness[inside] / nearness.max(), colour)
        yield picture


if __name__ == "__main__":
    main()
