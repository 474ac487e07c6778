from pathlib import Path

import pytest

import fovjax
import tfds_builders
from experiments._config.flags import load_config
from fovjax._runtime import files
from fovjax.cli import main


def test_a_failed_write_leaves_the_old_folder(tmp_path):
    files.write_text(tmp_path / "out/a.txt", "old")

    def write():
        with files.replacing(tmp_path / "out") as folder:
            files.write_text(folder / "a.txt", "new")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write()
    assert (tmp_path / "out/a.txt").read_text() == "old"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    files.write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_text() == "new"


@pytest.mark.parametrize("url", ["gs://bucket/run", "s3://bucket/run", "https://example.org/run"])
def test_no_url_is_taken_for_a_path(url, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    keys = ("data.raw_dir", "data.cache_dir", "data.saliency_dir", "compare", "init_from")
    for use in (
        fovjax.load,
        fovjax.read_traces,
        load_config,
        lambda url: fovjax.load(Path(url)),
        lambda url: fovjax.Audience(saliency=url),
        lambda url: tfds_builders.Shanghai(raw_dir=url),
        lambda url: tfds_builders.Simulated(data_dir=url),
        *(lambda url, key=key: load_config("table1", [f"--config.{key}={url}"]) for key in keys),
    ):
        with pytest.raises(fovjax.InputError, match=f"{url} is a URL.*mount the bucket"):
            use(url)
    for words in ("sample --out", "export crowd --out", "inspect", "saliency v.mp4 --out"):
        with pytest.raises(SystemExit):
            main([*words.split(), url])
        assert f"{url} is a URL" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", ["C:/runs", "runs/12:30/a", "table2:small", "/data/gs:/bucket"])
def test_a_colon_alone_makes_no_url(path):
    assert files.local_path(path) == Path(path)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert files.local_path("~/maps") == tmp_path / "maps"
