"""Reads RCQoEA-360VR (Vijayakumar et al. 2024), which has videos beside its traces."""

import re
from pathlib import Path

import numpy as np

from fovjax.data.viewing import Track, resample
from tfds_builders.base import RecordedBuilder
from tfds_builders.raw_table import read_table

_ANGLES = ("HMDRX", "HMDRY", "HMDRZ")
_STEP = 0.2555  # The seconds between two rows, in the files that have a clock and no stall.
_VERSIONS = 8  # The files are numbered by video, and then by the quality at which it was shown.
_VIDEOS = {0: "BrazilMusic", 3: "VSENSEluther", 4: "VSENSEVaude"}


class Rcqoea(RecordedBuilder):
    """Head directions of 32 people in three videos of 30 s, from Vijayakumar et al. 2024.

    Each person saw each video eight times, at different qualities. The files V1 to V8 are taken to
    be of `BrazilMusic`, V25 to V32 of `VSENSEluther`, and V33 to V40 of `VSENSEVaude`. The makers
    do not say so. It is inferred from their player, the durations and where people look, and is
    least sure for `BrazilMusic`. All three videos are for testing.
    """

    LABEL = "RCQoEA"
    HOMEPAGE = "https://github.com/sowmyyav/RCQoEA-360VR-Dataset"
    CITATION = """@misc{vijayakumar2024rcqoea,
      title={RCQoEA-360VR}, author={Vijayakumar, Sowmya and others}, year={2024},
      howpublished={https://github.com/sowmyyav/RCQoEA-360VR-Dataset}}"""
    TERMS = "CC BY-NC-SA 4.0, from its makers."
    LAYOUT = "HM_data/HM_P10_V1_20230810T183919.txt"
    PATTERN = r"HM_(?P<viewer>P\d+)_V(?P<video>[1-8]|2[5-9]|3\d|40)_\w+\.txt"

    test_videos = tuple(_VIDEOS.values())

    def video_id(self, match: re.Match[str]) -> str:
        """Return the video's name, with which the names of its video files begin."""
        return _VIDEOS[(int(match["video"]) - 1) // _VERSIONS]

    def video_file(self, video: str) -> Path | None:
        """Return the download's file of a video at its best quality, or None if it has none."""
        found = Path(self._raw_dir).rglob(f"{video}_*.mp4") if self._raw_dir else ()
        return max(found, key=lambda path: path.stat().st_size, default=None)

    def read_track(self, path: Path) -> Track:
        """Read a file's extrinsic xyz Euler angles, which are in degrees and in Unity's frame.

        The clock is ignored, because it is empty or frozen in some files, and runs on through a
        stall in others. All viewings of a video have nearly the same number of rows, so the rows
        are taken to be evenly spaced.
        """
        columns = "ID", "TimeStamp", *_ANGLES, ""  # Every line ends with a separator.
        table = read_table(path, columns, numeric=("ID", *_ANGLES), header=True, separator=";")
        directions = table.euler_directions("xyz", *_ANGLES)
        return resample(_STEP * np.arange(len(directions)), directions)
