"""Reads the data set of David et al. 2018, with the protocol of TRACK and DVMS."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fovjax import sphere
from fovjax.data.protocol import WindowRule
from fovjax.data.viewing import Track, Viewing, resample
from fovjax.geometry.frames import FPS
from tfds_builders.base import RecordedBuilder
from tfds_builders.raw_table import MAX_SECONDS, read_table

_TIME, _STEP = "start timestamp", 0.2
_COLUMNS = ("# Idx", "longitude", "latitude", _TIME, "duration", "start frame", "end frame")
_TEST_VIEWERS = "0 3 4 5 6 7 8 11 14 16 19 21 23 24 25 26 27 28 38 39 42 46 47 50 51 52 54 55 56"


class David(RecordedBuilder):
    """Head directions of 57 people in each of 19 videos, from David et al. 2018 (Salient360!).

    A viewing has 20 s at 5 Hz. The viewers have no ids, so they are numbered from 0 in the order in
    which each video's file has them. The test videos, viewers and windows are those of TRACK
    (Romero Rondón et al. 2021) and DVMS (Guimard et al. 2022).
    """

    LABEL = "David"
    HOMEPAGE = "https://salient360.ls2n.fr"
    CITATION = """@inproceedings{david2018dataset,
      title={A Dataset of Head and Eye Movements for 360° Videos},
      author={David, Erwan J. and Gutiérrez, Jesús and Coutrot, Antoine and
        Perreira Da Silva, Matthieu and Le Callet, Patrick},
      booktitle={MMSys}, year={2018}}"""
    TERMS = "Its makers ask for a citation."
    TRAIN_PROTOCOL = WindowRule(_STEP, history=1, ahead=5)  # That is 6 samples and 25.
    # The newest sample of a window is number 30 or later, and 25 more follow it.
    TEST_PROTOCOL = VALIDATION_PROTOCOL = TRAIN_PROTOCOL._replace(start=6.0, margin=5 * FPS)
    LAYOUT = "H/Scanpaths/1_PortoRiverside_fixations.csv"
    # The folder `HE` has files of the same names, with the direction of the eyes.
    PATTERN = r"H/Scanpaths/(?P<video>\d+)_\w+_fixations\.csv(?P<viewer>)"
    ID_DIGITS = 2

    test_videos = ("01", "03", "05", "14", "16")
    test_viewers = tuple(_TEST_VIEWERS.split())
    validation_videos = ("08", "13")  # The papers name none, so this is every fifth of the rest.

    def read(self, video: str) -> Iterator[Viewing]:
        """Yield a video's viewings, all of which are in one file."""
        self._require_source()
        for _, viewing, path in self._files[video]:
            for viewer, track in enumerate(self.read_tracks(path)):
                yield Viewing(video, str(viewer), viewing, track)

    def read_tracks(self, path: Path) -> Iterator[Track]:
        """Yield each viewer's track from a video's file. The row index restarts at 0 for each.

        A row gives where the head points, as fractions of the picture from its top left. The rows
        are a few milliseconds off the multiples of 0.2 s. As in TRACK and DVMS, they are first
        interpolated to those times.
        """
        table = read_table(path, _COLUMNS, numeric=_COLUMNS[:4], header=True)
        index, time = table.within("# Idx", 0, np.inf), table.within(_TIME, 0, 1000 * MAX_SECONDS)
        follows = (np.diff(index, prepend=np.nan) == 1) & (np.diff(time, prepend=np.nan) > 0)
        table.require((index == 0) | follows, "the index and the time must rise, or start anew")
        u, v = (table.within(column, 0, 1) for column in ("longitude", "latitude"))
        directions = sphere.from_lonlat((u - 0.5) * 360, (0.5 - v) * 180)
        for rows in np.split(np.arange(len(index)), np.flatnonzero(index == 0)[1:]):
            seconds = time[rows] / 1000
            even = _STEP * np.arange(round(seconds[-1] / _STEP) + 1)
            axes = [np.interp(even, seconds, axis) for axis in directions[rows].T]
            yield resample(even, sphere.unit(np.stack(axes, axis=-1)))
