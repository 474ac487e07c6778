"""Reads the 5 Hz copy of the data set of Jin et al. 2022, with NetLLM's protocol."""

from pathlib import Path

import numpy as np

from fovjax.data.protocol import WindowRule
from fovjax.data.viewing import Track, resample
from fovjax.geometry.instants import STEP_FRAMES
from tfds_builders.base import RecordedBuilder
from tfds_builders.raw_table import read_table

_ANGLES, _STEP = ("z", "x", "y"), 0.2
_TEST_VIEWERS = "3 4 7 15 21 22 23 26 30 35 44 45 47 48 49 53 55 59 60 83 84"
_VALIDATION_VIEWERS = "5 9 11 14 16 17 20 24 25 29 31 36 38 51 58 68 70 73 74 76 77"


class Jin2022(RecordedBuilder):
    """Head directions of 84 people in each of 27 videos, from Jin et al. 2022.

    This reads the copy at 5 Hz that comes with NetLLM (Wu et al. 2024), and uses NetLLM's videos,
    viewers and windows for testing and validation. Where the picture's centre lies is not known.
    """

    LABEL = "Jin 2022"
    HOMEPAGE = "https://github.com/duowuyms/NetLLM"
    CITATION = """@inproceedings{jin2022where,
      title={Where Are You Looking? A Large-Scale Dataset of Head and Gaze Behavior for 360-Degree
        Videos and a Pilot Study},
      author={Jin, Yili and Liu, Junhua and Wang, Fangxin and Cui, Shuguang},
      booktitle={ACM Multimedia}, year={2022}}"""
    TERMS = "NetLLM's copy is under the MIT licence."
    TRAIN_PROTOCOL = WindowRule(_STEP, history=1.8, ahead=4)  # That is 10 samples and 20.
    # The newest sample of a window is number 29 or later, and 61 more follow it.
    TEST_PROTOCOL = VALIDATION_PROTOCOL = TRAIN_PROTOCOL._replace(
        stride=3, start=5.8, margin=61 * STEP_FRAMES
    )
    LAYOUT = "Jin2022/video1/5Hz/simple_5Hz_user1.csv"
    PATTERN = r"Jin2022/video(?P<video>\d+)/5Hz/simple_5Hz_user(?P<viewer>\d+)\.csv"
    ID_DIGITS = 2

    test_videos = ("04", "08", "14", "18", "24", "25")
    test_viewers = tuple(_TEST_VIEWERS.split())
    validation_videos = ("03", "07", "10", "12", "20", "27")
    validation_viewers = tuple(_VALIDATION_VIEWERS.split())

    def read_track(self, path: Path) -> Track:
        """Read a file's intrinsic ZXY Euler angles, which are in degrees and in Unity's frame.

        The first column is a wall clock. As in NetLLM, it is ignored, and the rows are taken
        to be 0.2 s apart from the start of the video.
        """
        table = read_table(path, ("time", *_ANGLES), numeric=("time", *_ANGLES))
        directions = table.euler_directions("ZXY", *_ANGLES)
        return resample(_STEP * np.arange(len(directions)), directions)
