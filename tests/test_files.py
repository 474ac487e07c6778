import pytest

from fovjax import files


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
