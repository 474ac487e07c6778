"""That the benchmark compares like with like. Nothing here depends on a time."""

import csv
import math
import time

import pytest

from experiments.benchmarks import __main__ as command
from experiments.benchmarks import parts

BENCH = parts.Bench("cpu", "a CPU", deadline=math.inf)
NARROW = {"channels": [3, 2], "kernel": 3, "fcn": 4, "dtype": "float32"}


def test_without_a_gpu_its_rows_have_no_figure(tmp_path):
    for _ in range(2):
        for row in (*parts.sweep(BENCH), *parts.convlstm(BENCH), *parts.table1(BENCH)):
            command.store(tmp_path / "bench.csv", row)
    rows = list(csv.DictReader((tmp_path / "bench.csv").read_text().splitlines()))
    assert len(rows) == 7
    assert all(row["note"].startswith("not measured") for row in rows)
    assert not any(row["ratio"] or row["median"] for row in rows)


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
        ("convlstm", ["convlstm"], {"members": 1, "settings": NARROW, "recipe": {"batch": 2}}),
    ],
)
def test_the_peers_have_our_losses(model, kinds, size):
    pytest.importorskip("torch", reason="needs the extra `bench`")
    bench = parts.Bench("cpu", "a CPU", deadline=time.monotonic() + 600)
    peers = [parts.Peer(kind, kind, compiled=False, target=1) for kind in kinds]
    for row in bench.compare(
        "work", peers, gpu=False, model=model, steps=3, videos=2, viewers=4, **size
    ):
        assert "ratio" in row, row["note"]
