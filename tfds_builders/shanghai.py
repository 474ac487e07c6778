"""The builder for the data set of Xu et al. 2018, which is reference [4] of the paper."""

from pathlib import Path

from fovjax import sphere
from fovjax.data.protocol import TEST, Cut
from fovjax.data.viewing import Track
from tfds_builders.base import RecordedBuilder
from tfds_builders.raw_table import read_table

_COLUMNS = ("frame", "number", "forward", "u", "v", "eye", "eye_u", "eye_v")
_TEST_VIDEOS = """
    001 005 019 022 024 028 031 032 043 047 058 079 083 088 091 101 103 118 121 123 124
    128 136 141 142 143 146 153 154 155 158 160 161 169 170 185 190 192 201 205 208 209
"""


class Shanghai(RecordedBuilder):
    """Head directions of 45 people in 208 videos, from Xu et al. 2018.

    The files have one row for each video frame and no clock. As in Li et al. 2019, 30 rows are read
    as one second, whatever the video's rate, and the frame numbers are ignored.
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

    def read_track(self, path: Path) -> Track:
        """Read a file's head directions, one frame for each row.

        The two fields after the word `forward` give where the head points, as fractions of the
        equirectangular picture's width and height. The gaze, after the word `eye`, is not used.

        Raises:
            InputError: If the file is malformed.
        """
        table = read_table(path, _COLUMNS, numeric=("u", "v"))
        table.require(table.says("forward", "forward"), "field 3 must be 'forward'")
        u, v = (table.within(column, -0.01, 1.01) for column in "uv")  # Some are a hair outside.
        return Track.from_frames(sphere.from_lonlat((u - 0.5) * 360, (v.clip(0, 1) - 0.5) * 180))
