import numpy as np
import pytest

from fovjax.saliency.render import render


@pytest.fixture
def film(tmp_path):
    """Writes a video of one object that moves right from `lon` across the seam, at latitude 20."""

    def film(name="clip.mp4", fps=30.0, seconds=0.5, lon=172.0, speed=30.0):
        time = np.arange(round(seconds * fps)) / fps
        path = np.stack([lon + speed * time, np.full_like(time, 20)], axis=-1)
        render(tmp_path / name, path[:, None], fps)
        return tmp_path / name

    return film
