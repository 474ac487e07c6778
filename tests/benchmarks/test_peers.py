"""The PyTorch peers train as fovjax does, so that the benchmark compares like with like."""

import time
from functools import partial
from unittest import mock

import pytest

from experiments.benchmarks import comparisons, pytorch, training
from experiments.benchmarks.bench import Bench
from experiments.benchmarks.process import importing_from
from experiments.benchmarks.workload import Workload
from tests.benchmarks.in_turn import in_turn

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not pytorch.is_installed(), reason=pytorch.MISSING),
]

STEPS = 3
NARROW = {"channels": [3, 2], "kernel": 3, "fcn": 4, "dtype": "float32"}
WORKLOADS = {
    "AME": Workload("ame_location", 2),
    "Transformer": Workload("transformer", 2, settings={"dropout": 0.0}),
    "ConvLSTM": Workload("convlstm", 1, {"batch": 2}, NARROW),
}
PEERS = {f"One{model}": model for model in WORKLOADS}
PEERS |= {f"Batched{model}": model for model in ("AME", "Transformer")}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """fovjax's row under each key of `WORKLOADS`, and PyTorch's under each key of `PEERS`."""
    folder, ours = tmp_path_factory.mktemp("peers"), {}
    for model, workload in WORKLOADS.items():
        small = workload._replace(videos=2, viewers=4)
        with mock.patch.object(training, "ROUNDS", 2):  # The losses come from the first.
            (ours[model],) = training.train(small, STEPS, folder / f"{model}.npz")
    peers = {
        name: partial(pytorch.train, folder / f"{model}.npz", name, STEPS, "cpu")
        for name, model in PEERS.items()
    }
    bench = Bench("cpu", deadline=time.monotonic() + 600)
    theirs = bench.measure("peers", partial(in_turn, peers), importing_from(pytorch.FOLDER))
    assert [row["note"] for row in theirs if "note" in row] == []
    return ours | {row["of"]: row for row in theirs}


@pytest.mark.parametrize(("name", "model"), PEERS.items())
def test_a_peer_has_our_losses(rows, name, model):
    assert len(rows[name]["round_loss"]) == (1 if name.startswith("One") else 2)
    assert comparisons.disagreement(rows[model], rows[name], exact=True) is None
