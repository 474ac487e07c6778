from pathlib import Path

import pytest

from fovjax.cli import main


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict traces.csv", "There are 2 videos. Give --video"),
        ("predict traces.csv --video=coster", "nearest is 'coaster'"),
        ("predict traces.csv --video=dive --viewer=7", "Unknown viewer of this video '7'"),
        ("predict missing.csv", "does not exist"),
        ("inspect traces.csv --plot=mine/results.csv", r"ends in \.png"),
        ("evaluate traces.csv --out=mine", "would be overwritten. Choose another --out"),
        ("predict traces.csv --video=dive --model=knn --compass", "knn cannot forecast with"),
        ("export knn --out=new", "is a baseline"),
        ("export crowd --out=mine", "other files in it|would be overwritten"),
        ("sample --out=mine/results.csv", "exists"),
    ],
)
def test_a_fault_is_one_message_and_no_file_is_lost(tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    rows = (f"{video},001,{time},{time},0" for video in ("coaster", "dive") for time in range(20))
    Path("traces.csv").write_text("\n".join(["video,viewer,time,lon,lat", *rows]))
    Path("mine").mkdir()
    Path("mine/results.csv").write_text("mine")
    with pytest.raises(SystemExit, match=message):
        main(command.split())
    assert Path("mine/results.csv").read_text() == "mine"
