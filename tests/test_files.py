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
