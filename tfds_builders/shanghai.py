"""Reads the data set of Xu et al. 2018, which is reference [4] of Li et al. 2019."""

import csv
import functools
from pathlib import Path
from typing import Any

import numpy as np

from fovjax import sphere
from fovjax.data.protocol import TEST, Cut
from fovjax.data.viewing import Track, resample
from fovjax.errors import InputError
from tfds_builders.base import RecordedBuilder
from tfds_builders.raw_table import MAX_SECONDS, read_table

_COLUMNS = ("frame", "number", "forward", "u", "v", "eye", "eye_u", "eye_v")
_TEST_VIDEOS = """
    001 005 019 022 024 028 031 032 043 047 058 079 083 088 091 101 103 118 121 123 124
    128 136 141 142 143 146 153 154 155 158 160 161 169 170 185 190 192 201 205 208 209
"""


class Shanghai(RecordedBuilder):
    """Head directions of 45 people in 208 videos, from Xu et al. 2018.

    The files have one row for each video frame and no clock. As in Li et al. 2019, 30 rows are read
    as one second, whatever the video's rate, and the frame numbers are ignored.

    Args:
        true_rates: Whether to time each row by its frame number and its video's true frame rate
            instead. The rates are from the reader of this data set in TRACK (Romero Rondón et al.
            2021), and range from 24 to 60 frames a second.
        **kwargs: The arguments of `RecordedBuilder`.
    """

    LABEL = "Shanghai"
    HOMEPAGE = "https://github.com/xuyanyu-shh/VR-EyeTracking"
    CITATION = """@inproceedings{xu2018gaze,
      title={Gaze Prediction in Dynamic 360° Immersive Videos},
      author={Xu, Yanyu and Dong, Yanbing and Wu, Junru and Sun, Zhengzhong and Shi, Zhiru and
        Yu, Jingyi and Gao, Shenghua},
      booktitle={CVPR}, year={2018}}"""
    TERMS = "Its makers state no licence."
    TEST_PROTOCOL = TEST._replace(cut=Cut.SHORTEST_FROM_END)
    HAS_CLOCK = False
    LAYOUT = "Gaze_txt_files/p003/001._2017-10-03-18-55_ori_0.txt"
    PATTERN = r"(?P<viewer>p\d+)/(?P<video>\d{3})\._[\d-]+_ori_\d+\.txt"

    test_videos = tuple(_TEST_VIDEOS.split())

    def __init__(self, *, true_rates: bool = False, **kwargs: Any) -> None:
        self.HAS_CLOCK, self.variant = true_rates, "timed" * true_rates
        super().__init__(**kwargs)
        self._original_state["true_rates"] = true_rates

    def read_track(self, path: Path) -> Track:
        """Read a file's head directions.

        The two fields after the word `forward` give where the head points, as fractions of the
        equirectangular picture from its bottom left. The gaze, after the word `eye`, is not used.
        """
        numeric = ("u", "v", *["number"] * self.HAS_CLOCK)
        table = read_table(path, _COLUMNS, numeric, unused={*_COLUMNS} - {*numeric, "forward"})
        table.require(table.says("forward", "forward"), "field 3 must be 'forward'")
        u, v = (table.within(column, -0.01, 1.01) for column in "uv")  # Some are a hair outside.
        directions = sphere.from_lonlat((u - 0.5) * 360, (v.clip(0, 1) - 0.5) * 180)
        if not self.HAS_CLOCK:
            return Track.from_frames(directions)
        if (rate := _true_rates().get(path.name[:3])) is None:
            raise InputError(f"{path}: the frame rate of video {path.name[:3]} is not known.")
        number = table.within("number", 1, rate * MAX_SECONDS)
        table.require(np.diff(number, prepend=0) > 0, "the frame numbers must rise")
        return resample((number - 1) / rate, directions)


@functools.cache
def _true_rates() -> dict[str, float]:
    """Return the frames a second of each video, by its id."""
    lines = Path(__file__).with_name("shanghai_fps.csv").read_text().splitlines()
    return {row["video"]: float(row["fps"]) for row in csv.DictReader(lines)}
