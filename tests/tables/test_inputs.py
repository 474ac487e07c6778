"""Every kind of input gives the same traces as the plain file, or a message that says why not."""

import bz2
import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import psutil
import pytest

import fovjax
from fovjax import InputError
from fovjax.tables import formats
from tests.tables.test_reader import HEADER, ROWS, assert_clean, text

FRAME = pd.DataFrame(ROWS, columns=HEADER).astype(dict.fromkeys(HEADER[2:], float))
CSV = text().encode()
JSON_LINES = FRAME.to_json(orient="records", lines=True).encode()


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(formats, "CHUNK", 200)


def saved(name, content):
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(content)
    return name


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**sheets):
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2)
    return buffer.getvalue()


BARE = {
    f"logs/{video}/{viewer}.csv": rows[HEADER[2:]].to_csv(index=False)
    for (video, viewer), rows in FRAME.groupby(["video", "viewer"])
}
INPUTS = {
    "a frame": lambda: FRAME,
    "a frame with an index": lambda: FRAME.set_index(["video", "viewer", "time"]),
    "a frame of text": lambda: pd.DataFrame(ROWS, columns=HEADER, index=[7] * len(ROWS)),
    "a frame of other types": lambda: FRAME.astype({"video": "category", "lon": "Float64"}).assign(
        time=pd.to_timedelta(FRAME["time"], unit="s")
    ),
    "a list of frames": lambda: [FRAME[:100], FRAME[100:]],
    "a list of paths": lambda: [saved("a.csv", text(ROWS[:99]).encode()), saved("b.csv", CSV)],
    "a text file": lambda: io.StringIO("\ufeff" + text()),
    "a binary file": lambda: io.BytesIO(text().encode("utf-16")),
    "an open gzip file": lambda: gzip.open(saved("t.csv.gz", gzip.compress(CSV))),  # noqa: SIM115
    "gzip": lambda: saved("t.CSV.gz", gzip.compress(text(separator=";").encode("utf-16"))),
    "bzip2": lambda: saved("t.csv.bz2", bz2.compress(CSV)),
    "zip": lambda: saved(
        "t.zip", zipped({"t.csv": CSV, "__MACOSX/._t.csv": "\0", "README.txt": ""})
    ),
    "a pattern in a zip": lambda: saved("t.zip", zipped(BARE)) + "/logs/{video}/{viewer}.csv",
    "a folder with a zip": lambda: saved("t.zip", zipped({"t.csv": CSV})) and ".",
    "parquet": lambda: saved("t.parquet", FRAME.set_index("video").to_parquet()),
    "excel": lambda: saved("t.xlsx", workbook(heads=FRAME, blank=pd.DataFrame())),
    "excel, compressed": lambda: saved("t.xlsx.gz", gzip.compress(workbook(heads=FRAME))),
    "excel in sheets": lambda: saved("t.xlsx", workbook(a=FRAME[:180], b=FRAME[180:])),
    "json lines": lambda: saved("t.jsonl", JSON_LINES),
    "json lines, compressed": lambda: saved("t.ndjson.gz", gzip.compress(JSON_LINES)),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", INPUTS)
def test_reads_like_the_plain_file(name):
    assert_clean(fovjax.read_traces(INPUTS[name]()))


NESTED = {"video": "v", "viewer": "a", "samples": [{"time": 0, "lon": 20, "lat": 5}]}
REFUSED = {
    "nested json": (lambda: saved("t.json", json.dumps([NESTED], indent=1).encode()), "DataFrame"),
    "nested json lines": (lambda: saved("t.jsonl", json.dumps(NESTED).encode()), "DataFrame"),
    "json under another name": (lambda: io.StringIO(json.dumps(NESTED)), "nested JSON.*DataFrame"),
    "json by columns": (lambda: saved("t.json", FRAME.to_json().encode()), "nested.*DataFrame"),
    "lists for ids": (lambda: FRAME.assign(viewer=[[1]] * len(FRAME)), "nested values"),
    "a closed file": (lambda: (file := io.StringIO()).close() or file, "cannot be read"),
    "a table in place of its path": (text, "cannot be read"),
    "parquet with no name": (lambda: io.BytesIO(FRAME.to_parquet()), "not (Unicode )?text"),
    "a dictionary": (lambda: NESTED, "make a DataFrame"),
    "an empty list": (lambda: [], "empty"),
    "empty json lines": (lambda: saved("t.jsonl", b"\n"), "It is empty"),
    "an empty frame": (lambda: FRAME[:0], "no complete row"),
    "text in a frame": (lambda: FRAME.replace({"lat": {-4.5: "up"}}), "Row 3 has 'up' for lat"),
    "sheets that may be videos": (
        lambda: saved("t.xlsx", workbook(a=FRAME[HEADER[1:]][:180], b=FRAME[HEADER[1:]][180:])),
        "sheet 'b'.*no column video",
    ),
    **{
        f"half a {name}": (
            lambda n=name, x=content: saved(n, x[: len(x) // 2]),
            f"{name}.*(cut|whole)",
        )
        for name, content in {
            "t.csv.gz": gzip.compress(CSV),
            "t.zip": zipped({"t.csv": CSV}),
            "t.parquet": FRAME.to_parquet(),
            "t.xlsx": workbook(a=FRAME),
            "t.jsonl": JSON_LINES + b" " * 9,
        }.items()
    },
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_message_names_the_cause(name):
    with pytest.raises(InputError, match=REFUSED[name][1]):
        fovjax.read_traces(REFUSED[name][0]())


def test_the_route_that_the_message_shows_reads_nested_json():
    frame = pd.json_normalize([NESTED], "samples", ["video", "viewer"])
    assert fovjax.read_traces(frame)["v"]["a"].lon.tolist() == [20]


def test_a_frame_is_left_as_it_was_and_its_whole_numbers_are_ids():
    frame = FRAME[:60].assign(viewer=[7] * 59 + [np.nan])
    before = frame.copy()
    with pytest.warns(UserWarning, match="empty cell in viewer, from row 60"):
        assert list(fovjax.read_traces(frame)["01"]) == ["7"]
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.filterwarnings("ignore:.*Dropped 1 of", "error::DeprecationWarning")
def test_json_lines_keep_long_ids_apart_and_may_have_lists_to_spare():
    ids = [76561198000000001, 76561198000000002]
    rows = [
        {"viewer": x, "time": 0, "lon": 20 + k, "lat": 5, "at": [1, 2]} for k, x in enumerate(ids)
    ]
    lines = "\n".join(map(json.dumps, [*rows, {"time": 1, "event": "end"}]))
    traces = fovjax.read_traces(saved("t.jsonl", lines.encode()))["t"]
    assert {int(x): trace.lon.item() for x, trace in traces.items()} == {ids[0]: 20, ids[1]: 21}


@pytest.mark.filterwarnings("error")
def test_an_open_file_is_left_open_and_nothing_else_is():
    fovjax.read_traces(file := io.StringIO(text()))
    assert not file.closed


def test_a_missing_date_is_an_empty_cell():
    frame = FRAME[:60].assign(time=pd.to_datetime(FRAME["time"][:59], unit="s"))
    with pytest.warns(UserWarning, match="empty cell in time, from row 60"):
        assert len(fovjax.read_traces(frame, clock="session")["01"]["007"]) == 59


def test_other_tables_beside_the_logs_are_skipped_aloud():
    saved("t.csv", CSV), saved("people.xlsx", workbook(a=pd.DataFrame({"name": ["Zoë"]})))
    with pytest.warns(UserWarning, match=r"people\.xlsx: Skipped"):
        assert_clean(fovjax.read_traces("."))


def test_each_file_with_no_viewer_is_one_person(tmp_path):
    for name in ("anna", "bob"):
        (tmp_path / name).mkdir()
        FRAME[:60].drop(columns="viewer").to_csv(f"{name}/log.csv", index=False)
    for origin in (".", ["anna/log.csv", tmp_path.joinpath("bob/log.csv").relative_to(tmp_path)]):
        assert list(fovjax.read_traces(origin)["01"]) == ["anna/log", "bob/log"]


@pytest.mark.parametrize("name", ["a text file", "gzip", "a frame"])
def test_what_will_not_fit_in_memory_is_refused(name, monkeypatch):
    memory = psutil.virtual_memory()._replace(available=len(CSV))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    with pytest.raises(InputError, match="will not fit"):
        fovjax.read_traces(INPUTS[name]())
