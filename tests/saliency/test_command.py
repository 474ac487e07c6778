from pathlib import Path

import numpy as np
import pytest

from fovjax.cli import main
from fovjax.saliency import maps
from tests.arrays import assert_allclose


def test_damaged_videos_are_named_and_leave_nothing_while_others_go_on(film, tmp_path, capfd):
    whole = film("my clip.v2.mp4")
    (tmp_path / "text.mp4").write_text("not a video")
    for name in ("cut.mp4", "cut2.avi", "cut3.mkv"):
        path = film(name, fps=5.0, seconds=4)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    bad = [tmp_path / name for name in ("text.mp4", "cut.mp4", "cut2.avi", "cut3.mkv")]
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["saliency", *map(str, bad), str(whole), f"--out={tmp_path / 'maps'}"])
    lines = capfd.readouterr().err.splitlines()
    assert all(f"{path} is corrupt" in line for path, line in zip(bad, lines, strict=True))
    assert [path.name for path in (tmp_path / "maps").iterdir()] == ["my clip.v2.npz"]
    time, stored = maps.read(tmp_path / "maps/my clip.v2.npz")
    assert stored.shape == (15, 36, 72)
    assert_allclose(time, np.arange(15) / 30, atol=1e-3)


def test_maps_from_elsewhere_get_their_rate(tmp_path):
    np.save(tmp_path / "v.npy", np.arange(5.0)[:, None, None, None] * np.ones((1, 50, 100, 1)))
    main(["saliency", str(tmp_path / "v.npy"), "--fps=25", f"--out={tmp_path}"])
    time, stored = maps.read(tmp_path / "v.npz")
    assert_allclose(time, np.arange(5) / 25)
    assert_allclose(stored.mean(axis=(1, 2)), np.linspace(0, 255, 5), atol=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.npy"], "Give its rate"),
        (["a.mp4", "--fps=25"], "is for .npy"),
        (["a.npy", "--fps=25", "--stereo=top-bottom"], "are for videos"),
        (["a.mp4", "a.npy"], "2 files are named a"),
        (["b.mp4"], "is not a file"),
    ],
)
def test_what_is_refused_before_any_work(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.npy", "a.mp4"):
        Path(name).touch()
    with pytest.raises(SystemExit, match=message):
        main(["saliency", *arguments, "--out=maps"])
    assert not Path("maps").exists()


def test_real_footage(raw_dir, tmp_path):
    footage = raw_dir / "extras/video/pano.webm"
    if not footage.exists():
        pytest.skip("needs real footage in extras/video/pano.webm")
    main(["saliency", str(footage), f"--out={tmp_path}"])
    time, stored = maps.read(tmp_path / "pano.npz")
    assert time[-1] == pytest.approx(7.6, abs=0.1)
    assert np.median(stored.max(axis=(1, 2))) > 5 * stored.mean() > 0
