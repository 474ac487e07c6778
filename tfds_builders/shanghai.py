"""Reads the data set of Xu et al. 2018, which is reference [4] of Li et al. 2019."""

import csv
import functools
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from fovjax import sphere
from fovjax.data.protocol import TEST, Cut
from fovjax.data.resampling import TOLERANCE
from fovjax.data.series import Series
from fovjax.data.splits import default_keys
from fovjax.data.viewing import Track, resample
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS
from tfds_builders.base import RecordedBuilder
from tfds_builders.raw_table import MAX_SECONDS, RawTable, read_table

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
    INPUTS = ("gaze",)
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
        equirectangular picture from its bottom left.
        """
        table = self._table(path, "forward", "u", "v")
        u, v = (table.within(column, -0.01, 1.01) for column in "uv")  # Some are a hair outside.
        if not self.HAS_CLOCK:
            return Track.from_frames(_directions(u, v))
        return resample(_times(table), _directions(u, v))

    def gaze(self, videos: Collection[str] | None = None) -> dict[tuple[str, str], Series]:
        """Read where the eyes looked in each viewing, from the raw files.

        A model that `reads` "gaze" gets it without this call, from a `split` and in the launcher.

        Args:
            videos: The ids of the videos. By default all are read.

        Returns:
            A series of unit vectors at 30 Hz for each (video, viewer), with the viewers' keys of
                `traces`. It is NaN where the logged gaze lies outside the picture.

        Raises:
            InputError: If a file is malformed, or the builder has no raw files.
        """
        self._require_source()
        wanted = (video for video in self._files if videos is None or video in videos)
        paths = {(video, *own[:2]): own[2] for video in wanted for own in self._files[video]}
        with ThreadPoolExecutor(self.READERS) as pool:
            series = dict(zip(paths, pool.map(self._read_gaze, paths.values()), strict=True))
        return {(own[0], key): series[own] for own, key in default_keys(paths).items()}

    def _read_gaze(self, path: Path) -> Series:
        """Read the two fields after the word `eye`, which have the same axes as the head's."""
        table = self._table(path, "eye", "eye_u", "eye_v")
        u, v = (table.rows[column].to_numpy() for column in ("eye_u", "eye_v"))
        is_inside = (np.abs(u - 0.5) <= 0.51) & (np.abs(v - 0.5) <= 0.51)
        gaze = _directions(*(np.where(is_inside, x, np.nan) for x in (u, v)))
        if self.HAS_CLOCK:  # A frame takes the row before it, as a later one would show the future.
            position = _times(table) * FPS - TOLERANCE
            rows = np.searchsorted(position, np.arange(position[-1] + 2 * TOLERANCE), "right")
            gaze = np.vstack([np.full(3, np.nan), gaze])[rows]
        return Series(gaze.astype(np.float32), FPS, kind="directions")

    def _table(self, path: Path, word: str, *columns: str) -> RawTable:
        """Read the two `columns` that follow a `word` in each row, and the frame numbers."""
        numeric = (*columns, *["number"] * self.HAS_CLOCK)
        table = read_table(path, _COLUMNS, numeric, unused={*_COLUMNS} - {*numeric, word})
        table.require(table.says(word, word), f"field {_COLUMNS.index(word) + 1} must be {word!r}")
        return table


def _directions(u: np.ndarray, v: np.ndarray) -> Float[np.ndarray, "rows 3"]:
    return sphere.from_lonlat((u - 0.5) * 360, (v.clip(0, 1) - 0.5) * 180)


def _times(table: RawTable) -> Float[np.ndarray, " rows"]:
    """Return each row's time in seconds, by its frame number and its video's true rate."""
    video = table.path.name[:3]
    if (rate := _true_rates().get(video)) is None:
        raise InputError(f"{table.path}: the frame rate of video {video} is not known.")
    number = table.within("number", 1, rate * MAX_SECONDS)
    table.require(np.diff(number, prepend=0) > 0, "the frame numbers must rise")
    return (number - 1) / rate


@functools.cache
def _true_rates() -> dict[str, float]:
    """Return the frames a second of each video, by its id."""
    lines = Path(__file__).with_name("shanghai_fps.csv").read_text().splitlines()
    return {row["video"]: float(row["fps"]) for row in csv.DictReader(lines)}
