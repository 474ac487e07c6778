import concurrent.futures
import contextlib
import itertools
import shutil
from pathlib import Path

import pytest

import fovjax
import tfds_builders
from experiments._config.flags import load_config
from fovjax import exports
from fovjax._runtime import files
from fovjax.cli import main
from tests.launcher.tiny import python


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


@pytest.mark.parametrize(
    ("present", "whole", "lost"),
    [
        ([], True, None),
        (["notes"], False, None),
        (["notes"], True, "notes"),
        (["table"], False, "table"),
        (["table", "marker", "notes"], False, None),
        (["table", "marker", ".DS_Store"], True, None),
        (["table", "marker", ".git"], True, ".git"),
    ],
)
def test_only_what_fovjax_wrote_may_be_overwritten(tmp_path, present, whole, lost):
    for name in present:
        (tmp_path / name).touch()
    refused = pytest.raises(fovjax.InputError, match=f"{lost} would be overwritten")
    with refused if lost else contextlib.nullcontext():
        files.check_overwrite(tmp_path, ["table", "marker"], ["mark*"], whole=whole)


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


def test_two_writers_at_once_leave_the_last_ones_folder_whole(tmp_path):
    with files.replacing(tmp_path / "out") as first:
        files.write_text(first / "a.txt", "first")
        with files.replacing(tmp_path / "out") as second:
            files.write_text(second / "b.txt", "second")
        assert [path.name for path in (tmp_path / "out").iterdir()] == ["b.txt"]
        files.write_text(first / "b.txt", "first")
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["first"] * 2
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_writers_that_race_always_leave_one_whole_folder(tmp_path):
    def write(number):
        with files.replacing(tmp_path / "out") as folder:
            folder.mkdir()
            for name in "ab":
                (folder / name).write_text(str(number))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(200)))
    assert (tmp_path / "out/a").read_text() == (tmp_path / "out/b").read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("look", range(8))
def test_another_writer_may_move_the_folder_aside_after_any_look_at_it(look, tmp_path, monkeypatch):
    out, looks, stat = tmp_path.resolve() / "out", itertools.count(), Path.stat
    files.write_text(out / "a", "old")

    def stat_and_move(path, **options):
        found = stat(path, **options)
        if path == out and next(looks) == look:
            out.rename(tmp_path / "aside")
        return found

    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", stat_and_move)
        with files.replacing(out) as folder:
            files.write_text(folder / "a", "new")
    assert "new" in [path.read_text() for path in tmp_path.glob("*/a")]


KILLED_BETWEEN_THE_RENAMES = """
import os, pathlib, sys
from fovjax._runtime import files
with files.replacing(pathlib.Path(sys.argv[1])) as folder:
    folder.mkdir()
    pathlib.Path.replace = lambda *_: os._exit(9)
"""


@pytest.mark.parametrize("then", ["write", "read"])
def test_the_only_copy_survives_a_kill_between_the_two_renames(then, tmp_path):
    out = shutil.copytree(exports.SHIPPED / "knn", tmp_path / "out")
    assert python("-c", KILLED_BETWEEN_THE_RENAMES, out).returncode == 9
    assert not out.exists()
    if then == "write":
        with pytest.raises(ZeroDivisionError), files.replacing(out):
            raise ZeroDivisionError
        assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert exports.describe(out).model == "knn"


def test_a_folder_that_was_replaced_and_then_deleted_stays_deleted(tmp_path):
    (tmp_path / ".out.partial/old.out").mkdir(parents=True)  # Its writer died before tidying up.
    assert not files.recovered(tmp_path / "out").exists()


def test_a_file_never_takes_the_place_of_a_folder(tmp_path):
    files.write_text(tmp_path / "data/mine.txt", "mine")
    with pytest.raises(fovjax.InputError, match="is a folder"):
        files.write_text(tmp_path / "data", "windows")
    assert (tmp_path / "data/mine.txt").read_text() == "mine"
