"""That the benchmark compares like with like. Nothing here depends on a time."""

import csv
import json
import math
import time

import pytest

from experiments.benchmarks import __main__ as command
from experiments.benchmarks import census, h100_part, job, job_part, kernels_part, parts
from experiments.benchmarks.measure import NotMeasuredError
from fovjax._runtime import files

pytestmark = pytest.mark.slow

BENCH = parts.Bench("cpu", "a CPU", deadline=math.inf)
NARROW = {"channels": [3, 2], "kernel": 3, "fcn": 4, "dtype": "float32"}
NO_DROPOUT = {"members": 2, "settings": {"dropout": 0.0}}


def test_without_a_gpu_its_rows_have_no_figure(tmp_path):
    for _ in range(2):
        every = parts.sweep, parts.convlstm, job_part.table1, job_part.gpu
        for row in (row for part in every for row in part(BENCH)):
            command.store(tmp_path / "bench.csv", row)
    rows = list(csv.DictReader((tmp_path / "bench.csv").read_text().splitlines()))
    assert len(rows) == 12
    assert all(row["note"].startswith("not measured") for row in rows)
    assert not any(row["ratio"] or row["median"] for row in rows)


def test_a_part_that_hangs_leaves_time_for_the_later_ones(monkeypatch, tmp_path):
    clock, asked = [0.0], []

    def hang(bench, what):
        asked.append((what, bench.deadline - clock[0]))
        clock[0] = bench.deadline

    def timed(bench, one, *_):
        if one.name.startswith("preparing"):
            return {}
        hang(bench, one.name)
        raise NotMeasuredError("out of time")

    def call(bench, function, env=None, **arguments):
        hang(bench, arguments.get("model"))
        return {"note": "not measured: out of time"}

    monkeypatch.setattr(job_part.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(job_part, "_timed", timed)
    monkeypatch.setattr(parts.Bench, "call", call)
    list(job_part.gpu(parts.Bench("gpu", "a GPU", deadline=570, raw_dir=tmp_path)))
    given_time = [what for what, seconds in asked if seconds > 45]
    assert given_time == [
        "table1, 32 seeds", "quickstart", "ame_location", "transformer", "convlstm"
    ]  # fmt: skip
    assert clock[0] <= 570


def test_a_measured_row_outlives_a_later_failure(tmp_path):
    command.store(tmp_path / "bench.csv", {"work": "w", "median": 250.0})
    command.store(tmp_path / "bench.csv", {"work": "w", "note": "not measured: out of time"})
    (row,) = csv.DictReader((tmp_path / "bench.csv").read_text().splitlines())
    assert (row["median"], row["note"]) == ("250", "")


def test_a_peer_with_another_loss_gets_no_ratio():
    ours = {"first_loss": [1.0, 2.0], "round_loss": [0.5, 0.6]}
    assert parts.disagreement(ours, ours, rounded=False) is None
    assert "round_loss" in parts.disagreement(
        ours, ours | {"round_loss": [0.5, 0.61]}, rounded=False
    )


@pytest.mark.parametrize(
    ("model", "kinds", "size"),
    [
        ("ame_location", ["one", "batched"], {"members": 2}),
        ("transformer", ["one_transformer", "batched_transformer"], NO_DROPOUT),
        ("convlstm", ["convlstm"], {"members": 1, "settings": NARROW, "recipe": {"batch": 2}}),
    ],
)
@pytest.mark.skipif(not parts.has_pytorch(), reason="needs PyTorch, which `make peer` installs")
def test_the_peers_have_our_losses(model, kinds, size):
    bench = parts.Bench("cpu", "a CPU", deadline=time.monotonic() + 600)
    peers = [parts.Peer(kind, kind, compiled=False, target=1) for kind in kinds]
    for row in bench.compare(
        "work", peers, gpu=False, model=model, steps=3, videos=2, viewers=4, **size
    ):
        assert "ratio" in row, row["note"]


def test_a_tpu_does_not_run_the_cpu_rows():
    rows = list(parts.cpu(parts.Bench("tpu", "TPU v5", deadline=math.inf)))
    assert {row["note"] for row in rows} == {"not measured: needs JAX_PLATFORMS=cpu"}


HLO = """
%update (p0: f32[10,8], p1: bf16[10,8], p2: s32[]) -> f32[10,8] {
  %p0 = f32[10,8]{1,0} parameter(0)
  %p1 = bf16[10,8]{1,0} parameter(1)
  %p2 = s32[] parameter(2)
  %row = bf16[1,8]{1,0} dynamic-slice(%p1, %p2, %p2)
  %wide = f32[1,8]{1,0} convert(%row)
  ROOT %put = f32[10,8]{1,0} dynamic-update-slice(%p0, %wide, %p2, %p2)
}
%body (state: (f32[10,8], bf16[10,8], s32[])) -> f32[10,8] {
  %fused = f32[10,8]{1,0} fusion(%a, %b, /*index=2*/%i), kind=kLoop, calls=%update
}
ENTRY %main (x: f32[10,8]) -> f32[10,10] {
  %x = f32[10,8]{1,0} parameter(0)
  %loop = f32[10,8]{1,0} while(%x), body=%body, backend_config={"known_trip_count":{"n":"10"}}
  ROOT %product = (f32[10,10]{1,0}, s8[4096]{0}) custom-call(%x, %loop)
}
"""


def test_the_census_multiplies_loops_out_and_counts_slices_and_no_scratch():
    assert census.kernels(HLO) == [("fused", 10, 16 + 4 + 32), ("product", 1, 400 + 2 * 320)]
    with pytest.raises(ValueError, match="not known"):
        census.kernels(HLO.replace("known_trip_count", "other"))


@pytest.mark.skipif(not h100_part.CROSS_COMPILER.exists(), reason=h100_part.MISSING)
@pytest.mark.parametrize(
    ("work", "kind"),
    [
        (h100_part.Work("mlp_mixing", 4, {"batch": 8}, {}), "training"),
        (h100_part.Work("convlstm", 2, {"batch": 2}, {"channels": [8], "kernel": 3}), "training"),
    ],
)
def test_it_compiles_for_an_h100(work, kind, monkeypatch):
    bench = parts.Bench("cpu", "a CPU", deadline=time.monotonic() + 600)
    rows = h100_part.rows(bench, work, kind)
    assert [row.get("note") for row in rows] == [None] * 3
    assert min(row["median"] for row in rows) > 100


@pytest.mark.skipif(not h100_part.CROSS_COMPILER.exists(), reason=h100_part.MISSING)
def test_a_fused_sweep_stays_within_its_launches_and_bytes():
    bench = parts.Bench("cpu", "a CPU", deadline=time.monotonic() + 600)
    work = next(work for work in h100_part.WORKS if work.fused)
    launches, moved, _ = h100_part.rows(bench, work, "training")
    scoring, *_ = h100_part.rows(bench, work, "scoring")
    assert (launches.get("note"), scoring.get("note")) == (None, None)
    assert 4 < launches["median"] <= 45
    assert moved["median"] <= 1.3e9
    assert 4 < scoring["median"] <= 1000


@pytest.mark.skipif(not h100_part.CROSS_COMPILER.exists(), reason=h100_part.MISSING)
def test_the_largest_kernels_fit_the_smallest_card_without_spilling():
    bench = parts.Bench("cpu", "a CPU", deadline=time.monotonic() + 600)
    rows = kernels_part.rows(bench, kernels_part.Build(64, 34, "float32", 86, ("ame_hidden",)))
    assert [row.get("note") for row in rows] == [None] * 3 * 9
    assert {row["median"] for row in rows if "spilled" in row["unit"]} == {0}


def test_a_job_is_split_into_the_stages_that_it_announces(tmp_path, caplog):
    caplog.set_level("INFO")

    def stages(code):
        one = job.Job("job", ("-c", f"import os, sys; print({code}, file=sys.stderr)"))
        return job.seconds_by_stage(one, tmp_path, tmp_path, tmp_path / "out", limit=60)

    seconds = stages("'knn: scoring'")
    assert list(seconds) == ["total", "starting", "scoring and export"]
    assert sum(seconds.values()) == pytest.approx(2 * seconds["total"])
    with pytest.raises(NotMeasuredError, match="ZeroDivisionError"):
        stages("1 / 0")
    assert "knn: scoring\n" in caplog.text
    assert "Traceback" in caplog.text


def test_training_is_counted_at_its_median_rate(tmp_path):
    sweep = {"seeds": [0, 1], "horizons": [10], "grid": {}}
    fields = {"recipe": {"steps": 30, "batch": 100}, "sweep": sweep}
    files.write_text(tmp_path / "checkpoints/seq2seq/fingerprint.json", json.dumps(fields))
    rounds = [("seq2seq", 10, "100"), ("seq2seq", 20, "2,000"), ("other", 30, "7")]
    rounds += [("seq2seq", 30, "3,000")] * 3  # The last bar is drawn more than once.
    bars = (f"\r{name}: 5%|#| {step}/30 [9step/s, {rate} windows/s]" for name, step, rate in rounds)
    assert job.training_seconds(tmp_path, "".join(bars)) == 30 * 100 * 2 / 2000
