"""A simulated audience, so that everything runs with nothing downloaded.

A scene has a few objects that move about, each more appealing at some times than at others. A
viewer follows one, switches to another or wanders, and their head trails its goal like a damped
spring. Scores on these traces show that the code works. They say nothing about real viewers.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fovjax import sphere
from fovjax.data.frames import FPS
from fovjax.data.viewing import Track, Viewing

OBJECTS = 3
_MAX_SPEED = 180.0  # Of a head, in degrees a second.


class Scene(NamedTuple):
    """Objects over time. Longitudes are not wrapped, so paths are smooth across the seam."""

    lonlat: Float[np.ndarray, "frames objects 2"]
    appeal: Float[np.ndarray, "frames objects"]  # Each frame sums to 1.


def simulate(seed: int, video: int, viewers: int, seconds: int) -> list[Viewing]:
    """The viewings of one scene. The same arguments give the same traces."""
    scene = make_scene(seed, video, seconds)
    lonlat = _watch(scene, viewers, np.random.default_rng([seed, video, 1]))
    directions = sphere.from_lonlat(lonlat[..., 0], lonlat[..., 1])
    return [
        Viewing(video_name(video), f"viewer{index:02}", 0, Track.from_frames(directions[:, index]))
        for index in range(viewers)
    ]


def video_name(video: int) -> str:
    """The id of a simulated video."""
    return f"scene{video:03}"


def make_scene(seed: int, video: int, seconds: int) -> Scene:
    """Objects that drift around the horizon and swing about their course."""
    rng = np.random.default_rng([seed, video, 0])
    time = np.arange(seconds * FPS)[:, None] / FPS

    def swing(amplitude: float) -> Float[np.ndarray, "frames objects"]:
        period, phase = rng.uniform(12, 40, (2, 1, OBJECTS)), rng.uniform(size=(2, 1, OBJECTS))
        return amplitude * np.sin(2 * np.pi * (time / period + phase)).mean(axis=0)

    lon = rng.uniform(-180, 180, OBJECTS) + rng.normal(0, 6, OBJECTS) * time + swing(60.0)
    appeal = np.exp(swing(3.0))
    return Scene(np.stack([lon, swing(30.0)], axis=-1), appeal / appeal.sum(axis=1, keepdims=True))


def _watch(
    scene: Scene, viewers: int, rng: np.random.Generator
) -> Float[np.ndarray, "frames viewers 2"]:
    patience = rng.uniform(3, 9, viewers)  # Mean seconds until the next choice.
    curiosity = rng.uniform(0.05, 0.35, viewers)  # The share of choices that are to wander.
    stiffness = rng.uniform(2, 4, (viewers, 1))  # The spring's frequency, in radians a second.

    head, velocity, jitter, spot = np.zeros((4, viewers, 2))
    following = np.full(viewers, -1)  # An object, or -1 for `spot`.
    path = np.empty((len(scene.appeal), viewers, 2))
    for frame, (objects, appeal) in enumerate(zip(*scene, strict=True)):
        chooses = rng.uniform(size=viewers) < 1 / (patience * FPS)
        wanders = rng.uniform(size=viewers) < curiosity
        choice = np.where(wanders, -1, rng.choice(OBJECTS, viewers, p=appeal))
        following = np.where(chooses, choice, following)
        elsewhere = head * [1, 0] + rng.normal(0, [70, 15], (viewers, 2))
        spot = np.where(chooses[:, None], elsewhere, spot)
        jitter += -jitter / FPS + rng.normal(0, [2, 1], (viewers, 2))

        gap = np.where(following[:, None] < 0, spot, objects[following]) + jitter - head
        gap[:, 0] = sphere.wrap(gap[:, 0])
        velocity += (stiffness**2 * gap - 2 * stiffness * velocity) / FPS
        velocity = velocity.clip(-_MAX_SPEED, _MAX_SPEED)
        head = path[frame] = head + velocity / FPS
    return path
