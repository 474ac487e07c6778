"""Trace tables as people save them: the same result as the clean file, or a message that helps."""

import random
import re

import numpy as np
import pytest

import fovjax
from fovjax import InputError
from fovjax.cli import main
from fovjax.tables import collection, formats
from fovjax.traces.playback import Cause
from fovjax.traces.trace import as_viewings
from tests.arrays import assert_allclose

HEADER = ["video", "viewer", "time", "lon", "lat"]
ROWS = [
    [video, viewer, f"{k / 10:.1f}", f"{40 * np.sin(k / 9 + shift) - 20:.2f}", f"{k / 4 - 5:.2f}"]
    for video in ("01", "Zoë's")
    for shift, viewer in enumerate(("007", "7", "NA"))
    for k in range(60)
]


def text(rows=ROWS, header=HEADER, separator=","):
    return "".join(separator.join(row) + "\n" for row in ([header] if header else []) + list(rows))


def changed(column, change):
    return [[change(cell) if k == column else cell for k, cell in enumerate(row)] for row in ROWS]


def with_cell(line, column, value):
    rows = [list(row) for row in ROWS]
    rows[line - 2][column] = value
    return text(rows)


def commas(separator):
    return text(separator=separator).replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "traces.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return fovjax.read_traces(path, **options)

    return read


def assert_clean(traces, videos=("01", "Zoë's")):
    assert {video: sorted(x) for video, x in traces.items()} == {
        video: ["007", "7", "NA"] for video in videos
    }
    for video in videos:
        for viewer, trace in traces[video].items():
            expected = [row[2:] for row in ROWS if row[:2] == ["01", viewer]]
            assert_allclose(
                np.c_[trace.time, trace.lon, trace.lat], np.array(expected, float), atol=1e-6
            )
            assert trace.viewer == viewer


SAME = {
    "clean": (text(), {}),
    **{f"separator {s!r}": (text(separator=s), {}) for s in (";", "\t", "|", "  ", " , ")},
    "decimal commas": (commas(";"), {}),
    "quoted decimal commas": (
        text([[f'"{c.replace(".", ",")}"' for c in row] for row in ROWS]),
        {},
    ),
    "case and spaces": (text(header=["Video", " VIEWER ", "Time", "Longitude", "LAT"]), {}),
    "byte-order mark": (text().encode("utf-8-sig"), {}),
    "utf-16": (text(separator="\t").encode("utf-16"), {}),
    "windows": (text().replace("\n", "\r\n").encode("cp1252"), {"encoding": "cp1252"}),
    "old mac": (text().replace("\n", "\r"), {}),
    "blank rows": ("\n" + text().replace("\n01,7,", "\n\n,,,,\n  \n01,7,") + "\n\n", {}),
    "title": ('Heads, 5" study\ntime of export: today\n\n' + text(), {}),
    "separator at the ends": (text([[*row, ""] for row in ROWS]), {}),
    "joined files": (text(ROWS[:100]) + text(ROWS[100:]), {}),
    "extra columns": (
        text([["1", *r, "a b", "1", "2", "3"] for r in ROWS], ["", *HEADER, "note", "x", "y", "z"]),
        {},
    ),
    "unsorted": (text(random.Random(0).sample(ROWS, len(ROWS))), {}),
    "backward": (text(ROWS[::-1]), {}),
    "odd rows after even": (text(ROWS[::2] + ROWS[1::2]), {}),
    "repeated": (text(ROWS + ROWS), {}),
    "separators at the ends": (text([[*row, "", "", ""] for row in ROWS]), {}),
    "title like a header": ("Log: video viewer time lon lat\n" + text(), {}),
    "numpy's header": ("# " + text(separator=" "), {}),
    "no header but a title": ("Day 2 of 3 heads\n" + text(header=None), {"columns": HEADER}),
    "no header, spaces and commas": (commas(" ").partition("\n")[2], {"columns": HEADER}),
    "typographic minus": (text().replace("-", "−"), {}),
    "other headers": (
        text(header=["clip", "user", "t", "lon", "lat"]),
        {"columns": "video=Clip,viewer=user,time=t"},
    ),
    "no header": (text(header=None), {"columns": ",".join(HEADER)}),
    "no header, decimal commas": (commas(";").partition("\n")[2], {"columns": HEADER}),
    "milliseconds": (text(changed(2, lambda t: f"{float(t) * 1000:.0f}")), {"time_unit": "ms"}),
    "epoch": (
        text(changed(2, lambda t: f"{1.7e12 + float(t) * 1000:.0f}")),
        {"time_unit": "ms", "clock": "session"},
    ),
    "minutes": (text(changed(2, lambda t: f"0:0{t}")), {}),
    "hours": (text(changed(2, lambda t: f"00:00:0{t}00")), {}),
    "hours, no header": (text(changed(2, lambda t: f"0:00:0{t}"), None), {"columns": HEADER}),
    "time of day": (text(changed(2, lambda t: f"14:59:0{t}")), {"clock": "session"}),
    "frames": (text(changed(2, lambda t: f"{float(t) * 30:.0f}")), {"fps": 30}),
    "frames beside a wall clock": (
        text(
            [[*r[:2], "7.5", *r[3:], f"{float(r[2]) * 10:.0f}"] for r in ROWS], [*HEADER, "Frame"]
        ),
        {"fps": 10},
    ),
    "no clock": (text([r[:2] + r[3:] for r in ROWS], HEADER[:2] + HEADER[3:]), {"fps": 10}),
    "tuples": (text([[*r[:3], f"({r[3]}", f" {r[4]})"] for r in ROWS]), {"columns": HEADER}),
    "quoted tuples": (text([[*r[:3], f'"({r[3]}, {r[4]})"'] for r in ROWS]), {"columns": HEADER}),
    "tuples between semicolons": (
        text([[*r[:3], f"({r[3]}, {r[4]})"] for r in ROWS], [*HEADER[:3], "at"], ";"),
        {"columns": HEADER},
    ),
    "spaces in headers and notes": (
        text([[*r, "sat down and was told to look about"] for r in ROWS], [*HEADER, "a b c d e f"]),
        {},
    ),
    "a mark and an encoding": (text().encode("utf-8-sig"), {"encoding": "UTF8"}),
    "seconds among minutes": (text(changed(2, lambda t: t if t < "2" else f"0:0{t}")), {}),
    "pandas's durations": (text(changed(2, lambda t: f"0 days 00:00:0{t}")), {}),
    "frames under another header": (
        text(changed(2, lambda t: f"{float(t) * 30:.0f}"), [*HEADER[:2], "frame_id", *HEADER[3:]]),
        {"fps": 30},
    ),
    "dates": (text(changed(2, lambda t: f"2024-05-01 10:00:0{t}")), {"clock": "session"}),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("chunk", [formats.CHUNK, 101])
@pytest.mark.parametrize("name", SAME)
def test_reads_like_the_clean_file(read, name, chunk, monkeypatch):
    monkeypatch.setattr(formats, "CHUNK", chunk)
    assert_clean(read(SAME[name][0], **SAME[name][1]))


@pytest.mark.parametrize("separator", ",;\t| ")
@pytest.mark.parametrize("header", [True, False])
def test_titles_ids_and_notes_do_not_hide_the_separator(read, separator, header):
    notes = ["sat down and was told to look", "a,b,c,d,e,f,g", "1;2;3;4;5;6;7", "a|b|c|d|e|f|g"]
    notes = [note.replace("3", "x") for note in notes] if separator == " " else notes
    for note in (note for note in notes if separator not in note):
        rows = [["Zoë's", "O'Neil", *row[2:], note] for row in ROWS[:2]]
        content = "key: value\n" * 10 + text(rows, [*HEADER, "note"] if header else None, separator)
        traces = read(content, **({} if header else {"columns": HEADER}))
        assert traces["Zoë's"]["O'Neil"].lat.tolist() == [-5, -4.75]


def test_a_message_quotes_the_cells_of_an_unknown_header(read):
    with pytest.raises(InputError, match="Its header has 'clip', 'who', 't', 'a', 'b'"):
        read(text(header=["clip", "who", "t", "a", "b"], separator=";"))


def twice(shift=0.0):
    again = [
        [*r[:2], f"{float(r[2]) + shift:.2f}", f"{float(r[3]) + 30:.2f}", r[4]] for r in ROWS[:60]
    ]
    return ROWS + again


def woven(*rates):
    passes = [
        (t, 40 * k + 5 * t) for k, rate in enumerate(rates) for t in np.arange(0, 6, 1 / rate)
    ]
    return text([["v", "p", f"{t:.4f}", f"{lon:.2f}", "0"] for t, lon in sorted(passes)])


REFUSED = {
    "a spreadsheet's negative": (with_cell(9, 4, "(12.50)"), "Line 9 has '(12.50)' for lat, which"),
    "the same with a decimal comma": (with_cell(9, 3, '"(12,5)"'), "may mean as negative"),
    "passes of two rates": (woven(10, 90), "`viewing` column"),
    "three passes": (woven(10, 10, 10), "`viewing` column"),
    "microseconds": (text(changed(2, lambda t: f"{float(t) * 1e6:.0f}")), "Give time_unit=us"),
    "one clock for the lab": (
        text(
            [
                [*r[:2], f"{k / 10 + 2 * (k // 60) ** 3:.1f}", *r[3:]]
                for k, r in enumerate(
                    ROWS[:180]
                    + [["01", "x", *r[2:]] for r in ROWS[:60]]
                    + [["01", "y", *r[2:]] for r in ROWS[:60]]
                )
            ]
        ),
        "clock=session",
    ),
    "another name for the video": (
        text(header=["video_id", *HEADER[1:]]),
        "columns=video=video_id",
    ),
    "a quaternion without q": (
        text([[*r, "0", "1"] for r in ROWS], [*HEADER[:3], *"xyzw"]),
        "qw=w",
    ),
    "an empty column": (text(changed(4, lambda _: "")), "empty cell in lat"),
    "radians": (
        text([[*r[:3], *(f"{float(c) / 57:.4f}" for c in r[3:])] for r in ROWS]),
        "unit=radians",
    ),
    "milliseconds": (SAME["milliseconds"][0], "time_unit=ms"),
    "epoch": (SAME["epoch"][0], "clock=session and time_unit=ms"),
    "session clock": (
        text([[*r[:2], f"{500 + k / 10:.1f}", *r[3:]] for k, r in enumerate(ROWS)]),
        "clock=session",
    ),
    "dates": (SAME["dates"][0], "clock=session"),
    "colatitude": (text(changed(4, lambda x: f"{90 - float(x):.2f}")), "past the poles"),
    "missing column": (text(header=["video", "viewer", "t", "lon", "lat"]), "columns=time=HEADER"),
    "missing viewer": (
        text(header=["video", "user", "time", "lon", "lat"]),
        "columns=viewer=user",
    ),
    "no header": (text(header=None), "columns=time,lon,lat"),
    "column twice": (
        text([[*r, "0"] for r in ROWS], [*HEADER, "Lon"]),
        "Two columns are named lon",
    ),
    "yaw and pitch": (text(header=[*HEADER[:3], "yaw", "pitch"]), "positive_pitch"),
    "text": (with_cell(9, 3, "left"), "Line 9 has 'left' for lon"),
    "infinity": (with_cell(9, 3, "inf"), "Line 9"),
    "other digits": (with_cell(9, 3, "٤١"), "Line 9 has"),
    "a time that would overflow": (with_cell(9, 2, "1e308"), "Line 9"),
    "a point in an id, decimal commas and no header": (
        commas(",").partition("\n")[2].replace("Zoë's", "v1.2").replace("01,", "v1.1,"),
        "decimal commas between",
    ),
    "thousands": (with_cell(9, 2, '"1,200"'), "both points and commas"),
    "unquoted decimal commas": (commas(","), "separate cells by ';'"),
    "a long row": (with_cell(9, 4, "1,2,3"), "line 9 has more than 5 cells"),
    "stray time": (with_cell(61, 2, "1e9"), "Line 61 takes its times to 1e+09 s"),
    "two passes sorted": (text(sorted(twice(0.03), key=lambda r: float(r[2]))), "`viewing` column"),
    "many viewers as one": (woven(*[10] * 30), "`viewing` column"),
    "decimal commas and no header": (commas(",").partition("\n")[2], "decimal commas between"),
    "a tuple under one header": (
        text([[*r[:3], f"({r[3]}", f" {r[4]}", " 0)"] for r in ROWS]),
        "list all the columns",
    ),
    "timecodes": (text(changed(2, lambda t: "00:00:01:15")), "hh:mm:ss"),
    "windows": (SAME["windows"][0], "encoding=cp1252"),
    "empty": ("", "empty"),
    "header alone": (text([]), "no complete row"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_message_names_the_file_and_the_way_out(read, name):
    with pytest.raises(InputError, match=rf"traces\.csv.*{re.escape(REFUSED[name][1])}"):
        read(REFUSED[name][0], **({"columns": HEADER} if name.endswith("and no header") else {}))


@pytest.mark.parametrize("line", [2, 150, 202, 203, 361])
@pytest.mark.parametrize("cells", ["1,2", "1,2,3,4"])
def test_a_long_line_is_refused_wherever_it_falls_in_a_chunk(read, line, cells, monkeypatch):
    monkeypatch.setattr(formats, "CHUNK", 200)
    with pytest.raises(InputError, match=f"line {line} has more than 5 cells"):
        read(with_cell(line, 4, cells))


@pytest.mark.parametrize("cell", ["", " ", "NaN", "-nan", "-nan(ind)", "undefined"])
def test_dropped_rows_are_counted_aloud(read, cell):
    with pytest.warns(
        UserWarning, match="Dropped 1 of 360 rows for an empty cell in lat, from line 9"
    ):
        assert len(read(with_cell(9, 4, cell))["01"]["007"]) == 59


def test_a_wrong_unit_of_time_is_not_taken_on_trust(read):
    with pytest.raises(InputError, match="Give time_unit=s"):
        read(text(), time_unit="ms")
    with pytest.raises(InputError, match="Give time_unit=us"):
        read(REFUSED["microseconds"][0], time_unit="ms")


def test_many_loops_of_a_fast_log_are_viewings_that_may_be_other_videos(read):
    time = np.arange(432) / 72 + np.random.default_rng(0).uniform(0, 0.002, (20, 432))
    lon = 50 * np.sin(time + np.arange(20)[:, None])
    rows = [[f"{t:.4f}", f"{x:.1f}", "3"] for t, x in zip(time.flat, lon.flat, strict=True)]
    with pytest.warns(UserWarning, match="20 viewings.*may be different videos"):
        (viewings,) = read(text(rows, HEADER[2:])).values()
    assert list(map(len, viewings.values())) == [432] * 20


def test_a_cell_that_is_missing_between_spaces_shifts_nothing(read):
    rows = [[*row, "33"] for row in ROWS]
    rows[7][3] = ""
    with pytest.warns(UserWarning, match="Dropped 1 of 360"):
        assert read(text(rows, [*HEADER, "roll"], " "))["01"]["007"].lat.max() < 10


@pytest.mark.parametrize("lat", [0, 90])
def test_noise_is_not_taken_for_two_passes(read, lat):
    angles = np.random.default_rng(0).uniform(
        [-180, -lat], [180, lat], (100 if lat == 0 else 5000, 2)
    )
    rows = [["v", "p", f"{k / 30:.3f}", *map(str, pair)] for k, pair in enumerate(angles)]
    assert len(read(text(rows))["v"]["p"]) == len(rows)


def test_ids_that_differ_in_case_or_spacing_alone_are_pointed_out(read):
    with pytest.warns(UserWarning, match="'NA' and 'na' are read as two viewers"):
        read(with_cell(122, 1, "na"))
    for space in ("  ", "\t", "\xa0"):
        with pytest.warns(UserWarning, match="are read as two videos"):
            read(text().replace("Zoë's", f"a{space}b", 1).replace("Zoë's", "a b"))


def test_a_viewing_column_keeps_two_passes_apart(read):
    rows = [[*row, "10" if k >= len(ROWS) else "9"] for k, row in enumerate(twice())]
    traces = read(text(rows, [*HEADER, "viewing"]))
    first, second = traces["01"]["007"], traces["01"]["007#10"]
    assert_allclose(second.lon - first.lon, 30)
    assert [v[1:3] for v in as_viewings(traces)[:2]] == [("007", 0), ("007", 1)]


def test_folders_and_ids_in_paths(tmp_path):
    for video, viewer in {tuple(row[:2]) for row in ROWS}:
        rows = [row for row in ROWS if row[:2] == [video, viewer]]
        for folder, first in (("bare", 2), ("full", 0)):
            path = tmp_path / folder / f"video{video}" / f"user{viewer}.csv"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text([row[first:] for row in rows], HEADER[first:]), encoding="utf-8")
            path.with_name(f"._{path.name}").write_bytes(b"\x00\x05\x16")
    assert_clean(fovjax.read_traces(tmp_path / "full"))
    assert_clean(fovjax.read_traces(tmp_path / "bare/video{video}/user{viewer}.csv"))
    assert list(fovjax.read_traces(tmp_path / "bare/video01/user{viewer}.*")) == ["video01"]
    with pytest.raises(InputError, match="ids in the path"):
        fovjax.read_traces(tmp_path / "bare")


def test_one_file_with_no_video_column_is_one_video(read):
    assert list(read(text([row[1:] for row in ROWS[:180]], HEADER[1:]))) == ["traces"]


def test_a_long_gap_is_masked_and_a_slow_log_is_not(read):
    rows = [["v", "slow", str(t), "20", "0"] for t in (0, 2, 4, 6)]
    rows += [["v", "gap", str(t / 10), "20", "0"] for t in (*range(11), *range(25, 61))]
    gap, slow = (v.track.valid for v in as_viewings(read(text(rows))))
    assert slow.all()
    assert np.flatnonzero(~gap).tolist() == list(range(31, 75))


def test_a_file_past_the_limit_is_not_read(read, monkeypatch):
    monkeypatch.setattr(collection, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="over the limit"):
        read(text())


@pytest.mark.parametrize("shift", [0, 0.03])
def test_a_whole_second_pass_becomes_another_viewing(read, shift):
    with pytest.warns(UserWarning, match="2 viewings, which are split into '007', '007#2'"):
        traces = read(text(twice(shift)))["01"]
    assert_allclose(traces["007#2"].lon - traces["007"].lon, 30)
    assert traces["007#2"].viewer == "007"


@pytest.mark.parametrize("order", [1, -1])
def test_rows_with_no_direction_stay_with_their_viewing(read, order):
    rows = twice()
    for line in (30, -3, -2, -1):
        rows[line] = [*rows[line][:3], "-999", "-999"]
    with pytest.warns(UserWarning, match="Dropped 4 of 420 rows for lost|2 viewings") as caught:
        traces = read(text(rows[::order]))["01"]
    assert len(caught) == 2
    found = [(x.newest, x.now, x.dropped[Cause.LOST]) for x in (traces["007"], traces["007#2"])]
    assert found == [(5.9, 5.9, 1), (5.6, 5.9, 3)]


def test_one_viewers_rewind_leaves_the_others_alone(read):
    with pytest.warns(UserWarning, match="Dropped 10 of 370 rows of a stretch .* from line 42"):
        traces = read(text(ROWS + twice()[-20:-10]))
    turned = traces["01"]["007"].lon - traces["Zoë's"]["007"].lon
    assert_allclose(turned, [0] * 40 + [30] * 10 + [0] * 10, atol=1e-9)
    assert_clean({"Zoë's": traces["Zoë's"]}, ["Zoë's"])


def test_frame_numbers_need_fps(read):
    rows = [["v", "a", str(k), f"{20 + k / 5}", "5"] for k in range(900)]
    for header, options in [("FrameNo", {"columns": "time=FrameNo"}), ("time", {})]:
        content = text(rows, ["video", "viewer", header, "lon", "lat"])
        with pytest.raises(InputError, match="fps=30"):
            read(content, **options)
        assert read(content, fps=30, **options)["v"]["a"].now == pytest.approx(899 / 30)
        assert read(content, time_unit="s", **options)["v"]["a"].now == 899
    with pytest.raises(InputError, match="must count frames"):
        read(text(), fps=30)
    with pytest.raises(InputError, match="leave out time_unit"):
        read(text(), fps=30, time_unit="ms")


def test_without_a_clock_a_lost_row_is_still_a_frame(read):
    with pytest.warns(UserWarning, match="Dropped 2 of 4 rows"):
        trace = read("lon,lat\n20,5\nnan,nan\n\n,\n23,5\n", fps=10)["traces"]["traces"]
    assert_allclose(trace.time, [0, 0.3])


def two_videos(header, viewers=("a", "b", "a", "b"), names=("beach", "city"), last=False):
    rows = [
        [names[k // 2], viewer, row[2], f"{float(row[3]) + 40 * k}", row[4]]
        for k, viewer in enumerate(viewers)
        for row in ROWS[:60]
    ]
    table = [[*row[1:], row[0]] if last else row for row in [[header, *HEADER[1:]], *rows]]
    return text(table, None)


@pytest.mark.parametrize("chunk", [formats.CHUNK, 60])
@pytest.mark.parametrize("viewers", ["abab", "abcd"])
@pytest.mark.parametrize(
    ("header", "names", "last"),
    [
        ("Content", "12", True),
        ("stim", "12", True),
        ("show", ("dive", "ski"), True),
        ("k", "12", False),
        ("k", "12", True),
    ],
)
def test_videos_under_an_unknown_header_are_not_merged_silently(
    read, header, names, last, viewers, chunk, monkeypatch
):
    monkeypatch.setattr(formats, "CHUNK", chunk)
    content = two_videos(header, viewers, names, last)
    # If nobody watched both, only the header can tell videos from groups of people.
    is_in_doubt = viewers == "abcd" and header in ("show", "k")
    expected = pytest.warns if is_in_doubt else pytest.raises
    with expected(UserWarning if is_in_doubt else InputError, match=f"columns=video={header}"):
        read(content)
    assert list(read(content, columns=f"video={header}")) == list(names)


@pytest.mark.filterwarnings("error")
def test_columns_about_viewers_or_the_playback_leave_one_video(read):
    with pytest.warns(UserWarning, match="read as one video.*columns=_=gender"):
        assert len(read(two_videos("gender", "abcd", "fm"))["traces"]) == 4
    assert len(read(two_videos("gender", "abcd", "fm"), columns="_=gender")["traces"]) == 4
    rows = [[*row[1:], "hd" if k % 50 < 9 else "sd"] for k, row in enumerate(ROWS[:180])]
    assert len(read(text(rows, [*HEADER[1:], "level"]))["traces"]) == 3


def test_a_log_with_no_viewer_is_one_person_unless_a_column_says_otherwise(read):
    rows = [[str(k), *row[2:]] for k, row in enumerate(ROWS[:60])]
    assert len(read(text(rows, ["ID", *HEADER[2:]]))["traces"]["traces"]) == 60
    with pytest.raises(InputError, match="columns=viewer=who"):
        read(text(header=["video", "who", *HEADER[2:]]))


def test_a_pattern_that_splits_a_name_in_two_ways_is_refused(tmp_path):
    for name in ("dive_a", "roller_coaster_a", "roller_skate_b"):
        (tmp_path / f"{name}.csv").write_text(text([r[2:] for r in ROWS[:60]], HEADER[2:]))
    for pattern in ("{video}_{viewer}.csv", "{video}_*.csv"):
        with pytest.raises(InputError, match=r"ambiguous.*'roller' or 'roller_coaster'"):
            fovjax.read_traces(tmp_path / pattern)
    for pattern in ("{video:longest}_{viewer}.csv", "{video}_{viewer:shortest}.csv"):
        traces = fovjax.read_traces(tmp_path / pattern)
        assert list(traces) == ["dive", "roller_coaster", "roller_skate"]
    assert list(fovjax.read_traces(tmp_path / "{video:shortest}_{viewer}.csv")["roller"]) == [
        "coaster_a",
        "skate_b",
    ]


def test_a_sessions_clock_may_begin_with_a_stray_time_or_freeze(read):
    times = {"stray": [493, *np.arange(501, 520)], "late": [*range(500, 510), *[510] * 10]}
    times["never ran"] = [500] * 20
    rows = [["v", who, str(t), str(20 + k), "5"] for who in times for k, t in enumerate(times[who])]
    with pytest.warns(UserWarning, match="Dropped (1|29) of 60 rows") as caught:
        traces = read(text(rows), clock="session")["v"]
    assert len(caught) == 2
    assert {who: (x.time[0], x.now, x.lon[0], x.lon[-1]) for who, x in traces.items()} == {
        "late": (0, 10, 20, 30),
        "stray": (0, 18, 21, 39),
    }


def test_dates_count_on_across_the_files_of_one_viewing(tmp_path):
    for k, rows in enumerate([changed(2, lambda t: f"2024-05-01 10:00:0{t}")[:60]] * 2):
        (tmp_path / f"{k}.csv").write_text(text(rows[30 * k :][:30]))
    trace = fovjax.read_traces(tmp_path, clock="session")["01"]["007"]
    assert_allclose(trace.time, np.arange(60) / 10, atol=1e-9)


def test_many_notes_are_added_up_and_inspect_lists_each(tmp_path, capsys):
    for k in range(12):
        rows = [["v", str(k), *row[2:]] for row in ROWS[:60]]
        (tmp_path / f"{k}.csv").write_text(text([["v", str(k), "180", "9", "9"], *rows]))
    with pytest.warns(UserWarning, match="Dropped 12 of 732 rows that are stale.* 12 of 12 tables"):
        fovjax.read_traces(tmp_path)
    main(["inspect", str(tmp_path)])
    assert capsys.readouterr().out.count("Dropped 1 of 61 rows that are stale") == 12
