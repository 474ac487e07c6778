"""Times training in fovjax beside a peer, which is the same model written in PyTorch."""

import functools
import math
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from experiments.benchmarks import pytorch, training
from experiments.benchmarks.bench import Bench, Row, not_measured
from experiments.benchmarks.process import importing_from
from experiments.benchmarks.workload import Workload


class Peer(NamedTuple):
    """One way to run a model in PyTorch.

    Attributes:
        name: Its description in the table.
        network: The name of its class, which is a key of `pytorch.training.NETWORKS`.
        compiled: Whether to use `torch.compile`.
        target: The least ratio of fovjax's speed to PyTorch's that is aimed for.
        fused_target: The same ratio for fovjax's fused kernels, or None not to time them.
    """

    name: str
    network: str
    compiled: bool = False
    target: float = 2
    fused_target: float | None = None


def cpu(bench: Bench) -> Iterator[Row]:
    """Time `ame_location` with 8 members on a CPU, against PyTorch."""
    peers = [
        Peer("one run at a time, eager", "OneAME"),
        Peer("all members batched, eager", "BatchedAME"),
        Peer("all members batched, torch.compile", "BatchedAME", True),
    ]
    return compare(bench, "ame_location, 8 members", Workload("ame_location", 8), 50, peers, "cpu")


def sweep(bench: Bench) -> Iterator[Row]:
    """Time `ame_location` on a GPU with 256 members and one, with and without fused kernels."""
    one = Peer("one run at a time, cuDNN LSTM under CUDA graphs", "OneAME", False, 30, 100)
    eager = Peer("all members batched, under CUDA graphs", "BatchedAME", False, 1.5, 4.5)
    compiled = eager._replace(
        name="all members batched, torch.compile under CUDA graphs", compiled=True
    )
    for work, members, peers in (
        ("ame_location, 256 members", 256, [compiled, eager, one]),
        ("ame_location, 1 member", 1, [one._replace(target=1.5, fused_target=1.5)]),
    ):
        yield from compare(bench, work, Workload("ame_location", members), 100, peers, "gpu")


def transformer(bench: Bench) -> Iterator[Row]:
    """Time the tutorial's transformer against PyTorch, with 8 members, or with 64 on a GPU."""
    platform, members = ("gpu", 64) if bench.platform == "gpu" else ("cpu", 8)
    peers = [
        Peer("a vmapped ensemble, torch.compile", "BatchedTransformer", True),
        Peer("a vmapped ensemble, eager", "BatchedTransformer"),
        Peer("one run at a time, eager", "OneTransformer"),
    ]
    if platform == "cpu":  # On a GPU, a single run is too small for compiling it to matter.
        peers.append(Peer("one run at a time, torch.compile", "OneTransformer", True))
    workload = Workload("transformer", members, {"batch": 64}, {"dropout": 0.1})
    return compare(bench, f"transformer, {members} members", workload, 50, peers, platform)


def convlstm(bench: Bench) -> Iterator[Row]:
    """Time the full-size `convlstm` on a GPU, against PyTorch and a large matrix product."""
    work, workload = "convlstm, full size", Workload("convlstm", 1)
    peer = Peer("channels-last, autocast, torch.compile", "OneConvLSTM", True, 1.5)
    (ours,) = compare(bench, work, workload, 5, [peer], "gpu")
    yield ours
    if "median" in ours:
        flops = {"median": ours["median"] * workload.built().training_flops(), "unit": "FLOP/s"}
        (theirs,) = bench.measure(work, training.matrix_product)
        cells = {"work": work, "peer": "a large bfloat16 product", "target": 0.5}
        yield cells | _side_by_side(flops, theirs)


def compare(
    bench: Bench, work: str, workload: Workload, steps: int, peers: Sequence[Peer], platform: str
) -> Iterator[Row]:
    """Time training in fovjax and then in PyTorch, from the same weights and batches.

    Args:
        bench: The machine.
        work: The name of the rows.
        workload: The sweep to train.
        steps: The number of steps in each timed round.
        peers: The ways to run the model in PyTorch.
        platform: What the comparison needs, which is "cpu" or "gpu".

    Yields:
        A row for each peer, and another for the fused kernels if it has a `fused_target`. A row has
        the `ratio` of fovjax's speed to the peer's only if their losses agree.
    """
    if bench.platform != platform:
        needs = "needs a GPU" if platform == "gpu" else "needs JAX_PLATFORMS=cpu"
        yield {"work": work, "device": platform.upper()} | not_measured(needs)
        return
    # A GPU rounds the matrix products, and PyTorch draws other masks for dropout.
    exact = platform == "cpu" and not workload.settings.get("dropout")

    @functools.cache
    def ours(path: Path, fused: bool) -> Row:
        measurement = partial(training.train, workload._replace(fused=fused), steps, path)
        return bench.measure(work + ", fused" * fused, measurement)[0]

    @functools.cache
    def theirs(path: Path, peer: Peer) -> Row:
        if not pytorch.is_installed():
            return not_measured(f"the peer {pytorch.MISSING}")
        measurement = partial(pytorch.train, path, peer.network, steps, platform, peer.compiled)
        return bench.measure(work, measurement, importing_from(pytorch.FOLDER))[0]

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "workload.npz")
        for peer in peers:
            for fused, target in ((True, peer.fused_target), (False, peer.target)):
                if target is None:
                    continue
                row = ours(path, fused) | {"peer": peer.name, "target": target}
                if "note" not in row:
                    row = _side_by_side(row, theirs(path, peer))
                if "ratio" in row and (fault := disagreement(row, theirs(path, peer), exact)):
                    del row["ratio"]
                    row |= not_measured(f"failed: {fault}")
                yield row


def disagreement(ours: Row, theirs: Row, exact: bool) -> str | None:
    """Say how fovjax's training losses differ from PyTorch's, or return None if they agree.

    The first step's loss checks the model, and the first round's mean loss checks the optimiser
    too. The tolerances are wide unless both sides are expected to do the `exact` same arithmetic.
    """
    tolerances = (1e-4, 1e-3) if exact else (2e-2, 5e-2)
    for key, tolerance in zip(("first_loss", "round_loss"), tolerances, strict=True):
        for a, b in zip(ours[key], theirs[key], strict=False):  # A peer may train only one member.
            if not math.isclose(a, b, rel_tol=tolerance):
                return f"the {key} is {a:g} here, but {b:g} in PyTorch"
    return None


def _side_by_side(ours: Row, theirs: Row) -> Row:
    """Return our row with a peer's figures and the ratio of the rates, or with the peer's note."""
    if "note" in theirs:
        return ours | {"note": theirs["note"]}
    figures = {f"peer_{key}": value for key, value in theirs.items()}
    return ours | figures | {"ratio": ours["median"] / theirs["median"]}
