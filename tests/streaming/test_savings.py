"""The benchmark's comparison of tiled and untiled streams, on viewers whose view is known."""

import numpy as np
import pytest

import fovjax
from experiments.benchmarks import streams
from fovjax.streaming.stream import Stream
from tests.arrays import assert_allclose
from tests.streaming import clip

pytestmark = pytest.mark.slow


def test_the_true_view_has_the_frustums_solid_angle_and_tiles_save_bits_on_it(site, monkeypatch):
    stream, time = Stream.load(site / clip.NAME / "dash"), np.arange(130) / 10
    traces = {k: fovjax.Trace(time, 72 + np.sin(time + k), 0 * time, k) for k in range(3)}
    view = streams._true_view(stream, traces[0], 9)
    solid_angle = 4 * np.arcsin(np.prod(np.sin(np.deg2rad(streams.FOV) / 2)))
    assert_allclose(view @ stream.layout.area, solid_angle / (4 * np.pi), rtol=0.01)
    assert set(np.argsort(view)[-2:]) == {4, 9}
    monkeypatch.setattr(streams, "RATES", (30,))
    monkeypatch.setattr(streams, "LEADS", (4,))
    saved = streams.curves(stream, traces).groupby("forecast").saved.mean()
    assert saved["untiled"] == 0 < saved["crowd"] < saved["oracle"] < 1
