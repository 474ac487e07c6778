"""Simulates an audience, so that everything runs with nothing downloaded.

A scene has a few objects that move about, each more appealing at some times than at others. A
viewer follows one, switches to another or wanders, and their head trails its goal like a damped
spring. Scores on these traces show that the code works. They say nothing about real viewers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fovjax import sphere
from fovjax.data.viewing import Track, Viewing
from fovjax.geometry.frames import FPS

_OBJECTS = 3
_MAX_SPEED = 180.0  # A head's highest speed along each axis, in degrees a second.
_LEVEL = np.array([1.0, 0.0])  # Multiplying (lon, lat) by this moves it to the horizon.


class Scene(NamedTuple):
    """The objects of a simulated video over time.

    Attributes:
        lonlat: Each object's longitude and latitude in degrees. Longitudes are not wrapped, so
            paths are smooth across the seam.
        appeal: Each object's probability of being picked by a viewer. It sums to 1 in each frame.
    """

    lonlat: Float[np.ndarray, "frames objects 2"]
    appeal: Float[np.ndarray, "frames objects"]


class _Intents(NamedTuple):
    """Holds the random draws for some viewers, none of which depends on where their heads are.

    Attributes:
        stiffness: The frequency of the spring that moves the head, in radians a second.
        chooses: Whether the viewer picks a new goal in this frame.
        wanders: Whether the viewer follows no object.
        goal: The position of the object that is followed, unless the viewer wanders.
        leap: Where to wander next, as a longitude relative to the head's and a latitude.
        tremor: The random step of the jitter that is added to the goal.
    """

    stiffness: Float[np.ndarray, "1 viewers 1"]
    chooses: Bool[np.ndarray, "frames viewers"]
    wanders: Bool[np.ndarray, "frames viewers 1"]
    goal: Float[np.ndarray, "frames viewers 2"]
    leap: Float[np.ndarray, "frames viewers 2"]
    tremor: Float[np.ndarray, "frames viewers 2"]


def simulate(seed: int, video: int, viewers: int, seconds: int) -> list[Viewing]:
    """Simulate the viewings of one scene. The same arguments give the same traces.

    Args:
        seed: The seed of the whole data set.
        video: The number of the scene.
        viewers: The number of viewers, each of whom watches once.
        seconds: The length of the video.
    """
    return simulate_many(seed, [video], viewers, seconds)[0]


def simulate_many(
    seed: int, videos: Sequence[int], viewers: int, seconds: int
) -> list[list[Viewing]]:
    """Return the simulated viewings of each scene that `videos` numbers, as one list for each.

    The result is that of calling `simulate` for each scene, but comes several times faster.
    """
    intents = (_draw_intents(seed, video, viewers, seconds) for video in videos)
    lonlat = _move_heads(_Intents(*(np.concatenate(x, axis=1) for x in zip(*intents, strict=True))))
    tracks = map(Track.from_frames, sphere.from_lonlat(*np.ascontiguousarray(lonlat.T)))
    return [
        [Viewing(video_name(video), f"viewer{k:02}", 0, next(tracks)) for k in range(viewers)]
        for video in videos
    ]


def video_name(video: int) -> str:
    """Return the id of the simulated video with a given number, such as "scene007"."""
    return f"scene{video:03}"


def make_scene(seed: int, video: int, seconds: int) -> Scene:
    """Make a scene whose objects drift around the horizon and swing about their course."""
    rng = np.random.default_rng([seed, video, 0])
    time = np.arange(seconds * FPS)[:, None] / FPS

    def swing(amplitude: float) -> Float[np.ndarray, "frames objects"]:
        period, phase = rng.uniform(12, 40, (2, 1, _OBJECTS)), rng.uniform(size=(2, 1, _OBJECTS))
        return amplitude * np.sin(2 * np.pi * (time / period + phase)).mean(axis=0)

    lon = rng.uniform(-180, 180, _OBJECTS) + rng.normal(0, 6, _OBJECTS) * time + swing(60.0)
    appeal = np.exp(swing(3.0))
    return Scene(np.stack([lon, swing(30.0)], axis=-1), appeal / appeal.sum(axis=1, keepdims=True))


def _draw_intents(seed: int, video: int, viewers: int, seconds: int) -> _Intents:
    scene, rng = make_scene(seed, video, seconds), np.random.default_rng([seed, video, 1])
    patience = rng.uniform(3, 9, viewers)  # Mean seconds until the next choice.
    curiosity = rng.uniform(0.05, 0.35, viewers)  # The share of choices that are to wander.
    stiffness = rng.uniform(2, 4, (viewers, 1))  # The spring's frequency, in radians a second.

    # The generator is asked frame by frame, as the number of bits that a normal value uses varies.
    draws = [(rng.random((3, viewers)), rng.standard_normal((2, viewers, 2))) for _ in scene.appeal]
    uniform, normal = map(np.array, zip(*draws, strict=True))
    chooses = uniform[:, 0] < 1 / (patience * FPS)
    below = scene.appeal.cumsum(axis=1)
    liked = np.sum((below / below[:, -1:])[:, None] <= uniform[:, 2, :, None], axis=-1)
    choice = np.where(uniform[:, 1] < curiosity, -1, liked)  # An object, or -1 to wander.
    latest = np.maximum.accumulate(np.where(chooses, np.arange(len(draws))[:, None], -1))
    following = np.where(latest < 0, -1, np.take_along_axis(choice, latest, axis=0))[..., None]
    goals = np.take_along_axis(scene.lonlat, following, axis=1)
    leaps, tremors = normal[:, 0] * [70, 15], normal[:, 1] * [2, 1]
    return _Intents(stiffness[None], chooses, following < 0, goals, leaps, tremors)


def _move_heads(intents: _Intents) -> Float[np.ndarray, "frames viewers 2"]:
    (stiffness,), *frames = intents
    head, velocity, jitter, spot = np.zeros((4, len(stiffness), 2))
    path, pull, drag = [], stiffness**2, 2 * stiffness
    for choosing, wandering, goal, leap, tremor in zip(*frames, strict=True):
        if choosing.any():
            spot = np.where(choosing[:, None], head * _LEVEL + leap, spot)
        jitter += tremor - jitter / FPS
        gap = np.where(wandering, spot, goal) + jitter - head
        gap[:, 0] = sphere.wrap(gap[:, 0])
        velocity += (pull * gap - drag * velocity) / FPS
        velocity = np.minimum(np.maximum(velocity, -_MAX_SPEED), _MAX_SPEED)
        head = head + velocity / FPS
        path.append(head)
    return np.array(path)
