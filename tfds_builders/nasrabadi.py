"""Reads the data set of Nasrabadi et al. 2019, which Li et al. 2019 do not use."""

from pathlib import Path

from fovjax import sphere
from fovjax.data.protocol import TEST, Cut
from fovjax.data.viewing import Track, resample
from tfds_builders.base import RecordedBuilder
from tfds_builders.raw_table import read_table

_VECTOR = ("Vx", "Vy", "Vz")
_COLUMNS = ("t", "qx", "qy", "qz", "qw", *_VECTOR)


class Nasrabadi(RecordedBuilder):
    """Head directions of 30 people in each of 28 videos, from Nasrabadi et al. 2019, at 30 Hz.

    Videos 10, 17, 27 and 28 were shown rotated. The builder does not undo that, so their directions
    are relative to the rotated picture, and not to the original video files. The warm-up clip,
    `Intro`, is skipped.
    """

    LABEL = "Nasrabadi"
    HOMEPAGE = "https://github.com/afshin-aero/360dataset"
    CITATION = """@inproceedings{nasrabadi2019taxonomy,
      title={A Taxonomy and Dataset for 360° Videos},
      author={Nasrabadi, Afshin Taghavi and Samiei, Aliehsan and Mahzari, Anahita and
        McMahan, Ryan P. and Prakash, Ravi and Farias, Mylène C. Q. and Carvalho, Marcelo M.},
      booktitle={MMSys}, year={2019}}"""
    TERMS = "MIT licence, from its makers."
    TEST_PROTOCOL = TEST._replace(cut=Cut.SHORTEST)
    LAYOUT = "Traces/I3T5FG/I3T5FG_1.csv"
    # One file has a space before `.csv`.
    PATTERN = r"(?P<viewer>\w+)/(?P=viewer)_(?P<video>\d+) ?\.csv"
    ID_DIGITS = 2

    test_videos = ("03", "08", "13", "20", "25", "30")

    def read_track(self, path: Path) -> Track:
        """Read a file's view vectors and resample them to 30 frames a second.

        Each row also has a quaternion. It is not used, because its y has the opposite sign.
        """
        table = read_table(path, _COLUMNS, numeric=("t", *_VECTOR))
        time, vectors = table.playback("t", table.unit_vectors(*_VECTOR))
        return resample(time, sphere.unit(sphere.from_unity(vectors)))
