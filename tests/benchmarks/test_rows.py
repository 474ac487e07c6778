"""How measurements become rows of `bench.csv`. Nothing here depends on the machine's speed."""

import csv
import math
import os
import time
from functools import partial

import pytest

from experiments.benchmarks import __main__ as command
from experiments.benchmarks import (
    commands,
    comparisons,
    process,
    pytorch,
    reading,
    results,
    transcripts,
)
from experiments.benchmarks.bench import Bench
from experiments.benchmarks.comparisons import Peer
from experiments.benchmarks.workload import Workload

OURS = {"median": 600.0, "unit": "windows/s", "first_loss": [1.0, 2.0], "round_loss": [0.5, 0.6]}


def stored(path, *rows):
    for row in rows:
        results.store(path, row)
    return list(csv.DictReader(path.read_text().splitlines()))


def bar(name, step, steps=30):
    return f"\r{name}:  5%|#   | {step}/{steps} [00:01<00:02, 9step/s, 100 windows/s]"


def test_without_a_gpu_its_rows_have_no_figure(tmp_path):
    parts = [command.PARTS[name] for name in ("sweep", "convlstm", "table1", "gpu")] * 2
    rows = stored(
        tmp_path / "bench.csv", *(row for x in parts for row in x(Bench("cpu", math.inf)))
    )
    assert len(rows) == 5
    assert all(row["note"].startswith("not measured: needs a GPU") for row in rows)
    assert not any(row["ratio"] or row["median"] for row in rows)


def test_a_tpu_does_not_run_the_cpu_rows():
    (row,) = comparisons.cpu(Bench("tpu", math.inf))
    assert row["note"] == "not measured: needs JAX_PLATFORMS=cpu"


def test_a_part_that_hangs_leaves_time_for_the_later_ones(monkeypatch, tmp_path):
    clock, limits = [0.0], []

    def hang(arguments, limit, *_):
        if "import tfds_builders;" in arguments[1]:
            return []
        limits.append(limit)
        clock[0] += limit
        raise process.NotMeasuredError("out of time")

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(process, "run", hang)
    rows = list(command.gpu(Bench("gpu", deadline=570, raw_dir=tmp_path)))
    assert {row["note"] for row in rows} == {"not measured: out of time"}
    begun = dict.fromkeys(row["work"].split(",")[0] for row in rows)
    assert list(begun) == ["table1", "quickstart", "ame_location", "transformer", "convlstm"]
    assert [round(x) for x in limits if x > 1] == [228, 103, 120, 60, 60]


def test_a_measured_row_outlives_a_later_failure(tmp_path):
    later = {"work": "w", "note": "not measured: out of time"}
    (row,) = stored(tmp_path / "bench.csv", {"work": "w", "median": 250.0}, later)
    assert (row["median"], row["note"]) == ("250", "")


@pytest.mark.parametrize(("loss", "ratio"), [(0.6, 3.0), (0.61, None)])
def test_a_peer_gets_a_ratio_only_if_it_has_our_losses(monkeypatch, loss, ratio):
    def call(function, *_):
        theirs = {"median": 200.0, "round_loss": [0.5, loss]}
        return [OURS | (theirs if function.func is pytorch.train else {})]

    monkeypatch.setattr(process, "call", call)
    monkeypatch.setattr(pytorch, "is_installed", lambda: True)
    bench, peer = Bench("cpu", math.inf), Peer("eager", "OneAME", fused_target=5)
    fused, row = comparisons.compare(bench, "w", Workload("ame_location", 2), 3, [peer], "cpu")
    assert [(x["work"], x["target"]) for x in (fused, row)] == [("w, fused", 5), ("w", 2)]
    assert (row["median"], row["peer_median"], row.get("ratio")) == (600, 200, ratio)
    shown = "3.00x" if ratio else "failed: the round_loss is 0.6 here, but 0.61 in PyTorch"
    assert shown in results.table([row | {"device": "a CPU"}])


@pytest.mark.slow
def test_a_process_gives_its_rows_or_the_reason_why_not(monkeypatch):
    monkeypatch.setattr(process.log, "info", (logged := []).append)
    bench = Bench("cpu", deadline=time.monotonic() + 600)
    rows = bench.measure("w", partial(list, [{"work": "first", "median": 1}, {}]), unit="s")
    assert rows == [{"work": "w: first", "median": 1, "unit": "s"}, {"work": "w", "unit": "s"}]
    (row,) = bench.measure("w", partial(math.sqrt, -1))
    assert row["note"].startswith("not measured: failed: ValueError")
    assert "Traceback" in logged[-1]
    with pytest.raises(process.NotMeasuredError, match="out of time"):
        process.run(["-c", "import time; time.sleep(60)"], 0.1, os.environ)


@pytest.mark.slow
def test_a_command_gets_a_row_for_each_stage_and_state_of_its_caches(tmp_path):
    code = "print('knn: scoring'); print('Writing the report')"
    bench = Bench("cpu", time.monotonic() + 600, against=tmp_path)
    rows = list(commands._rows(bench, "job", ("-c", code), {"warm": None}))
    totals = [row for row in rows if row["work"].endswith(": total")]
    assert [x["work"] for x in totals] == ["job, empty caches: total", "job, warm caches: total"]
    assert all(row["ratio"] == row["peer_median"] / row["median"] for row in totals)
    assert rows[-1]["work"] == "job, warm caches: report"


def test_a_command_is_split_into_the_stages_that_it_announces():
    transcript = [(1, "a: preparing x\n"), (3, "knn: scoring\nWriting the report\n"), (7, "")]
    seconds = transcripts.seconds_by_stage(transcript)
    assert seconds == {"total": 7, "starting": 1, "preparing data": 2, "report": 4}


def test_training_is_counted_at_its_median_pace():
    transcript = [(0, bar("seq2seq", 0)), (50, bar("seq2seq", 10)), (52, bar("seq2seq", 20))]
    transcript += [(53, bar("seq2seq", 30)), (59, bar("seq2seq", 30) + bar("other", 0)), (60, "")]
    assert transcripts.seconds_per_step(transcript) == {("seq2seq", 30): [5, 0.2, 0.1]}
    assert transcripts.seconds_by_stage(transcript)["all but the training steps"] == 60 - 30 * 0.2


@pytest.mark.parametrize("header", reading.HEADERS.values())
def test_the_generated_tables_can_be_read(header, tmp_path):
    reading.write(tmp_path / "traces.csv", 0.1, header)
    seconds, memory = reading.read(tmp_path / "traces.csv", header)
    assert memory["median"] == seconds["peak_bytes"] / (tmp_path / "traces.csv").stat().st_size
