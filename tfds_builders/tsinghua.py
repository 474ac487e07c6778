"""Reads the data set of Wu et al. 2017, which is reference [12] of Li et al. 2019."""

import re
from pathlib import Path

import numpy as np

from fovjax import sphere
from fovjax.data.protocol import TEST, Cut
from fovjax.data.viewing import Track, resample
from tfds_builders.base import RecordedBuilder
from tfds_builders.raw_table import read_table

_QUATERNION = tuple(f"UnitQuaternion.{axis}" for axis in "xyzw")
_COLUMNS = ("Timestamp", "PlaybackTime", *_QUATERNION, *(f"HmdPosition.{axis}" for axis in "xyz"))


class Tsinghua(RecordedBuilder):
    """Head directions of 48 people in 18 videos, from Wu et al. 2017, resampled to 30 Hz."""

    LABEL = "Tsinghua"
    HOMEPAGE = "https://wuchlei-thu.github.io"
    CITATION = """@inproceedings{wu2017dataset,
      title={A Dataset for Exploring User Behaviors in VR Spherical Video Streaming},
      author={Wu, Chenglei and Tan, Zhihao and Wang, Zhi and Yang, Shiqiang},
      booktitle={MMSys}, year={2017}}"""
    TERMS = "Its makers ask for a citation."
    TEST_PROTOCOL = TEST._replace(cut=Cut.SHORTEST, frames_are_samples=True)
    LAYOUT = "Formated_Data/Experiment_1/1/video_0.csv"
    PATTERN = r"(?P<experiment>Experiment_\d)/(?P<viewer>\d+)/(?P<video>video_\d+)\.csv"

    test_videos = (
        "Experiment_1/video_5",
        "Experiment_1/video_7",
        "Experiment_2/video_0",
        "Experiment_2/video_6",
    )

    def video_id(self, match: re.Match[str]) -> str:
        """Return an id such as `Experiment_1/video_0`.

        The data set has two parts, which its makers call experiments, and each numbers its videos
        from 0.
        """
        return f"{match['experiment']}/{match['video']}"

    def read_track(self, path: Path) -> Track:
        """Read a file's quaternions and resample their view directions to 30 frames a second.

        The quaternions use the axes of the Unity game engine, and the makers' player has the
        picture's centre at -x. The result is turned so that this centre is at longitude 0.
        """
        numeric = ("PlaybackTime", *_QUATERNION)
        table = read_table(path, _COLUMNS, numeric, header=True, unused={*_COLUMNS} - {*numeric})
        time, quaternions = table.playback("PlaybackTime", table.unit_vectors(*_QUATERNION))
        forward = sphere.rotated(np.array([0.0, 0, 1]), quaternions)
        return resample(time, sphere.turn(sphere.from_unity(forward), 90.0))
