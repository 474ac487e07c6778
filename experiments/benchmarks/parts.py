"""What the benchmark compares. Each part yields rows of `bench.csv`."""

import dataclasses
import functools
import importlib.util
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from experiments.benchmarks.measure import Figures, NotMeasuredError, in_own_process

Row = dict[str, Any]


class Peer(NamedTuple):
    """One way to run the PyTorch model, and the ratio that fovjax aims for over it."""

    name: str
    model: str
    compiled: bool
    target: float
    fused_target: float | None = None


@dataclasses.dataclass(frozen=True)
class Bench:
    """The machine, and the time by which all parts must end."""

    platform: str
    device: str
    deadline: float
    raw_dir: Path | None = None
    against: Path | None = None  # Another checkout, for `job` to time beside this one.
    only: str = ""  # A regular expression for the works of `job`, `h100` and `kernels`.

    def call(self, function: str, env: dict[str, str] | None = None, **arguments: Any) -> Figures:
        """The figures or, if there are none, a `note` that says why."""
        try:
            return in_own_process(function, self.deadline - time.monotonic(), env, **arguments)
        except NotMeasuredError as error:
            return {"note": f"not measured: {error}"}

    def row(self, work: str, figures: Figures, unit: str = "windows/s") -> Row:
        """Our own figures."""
        return {"work": work, "device": self.device, "unit": unit} | figures

    def compare(self, work: str, peers: list[Peer], gpu: bool, **training: Any) -> Iterator[Row]:
        """Ours, and then each peer from the same weights and batches. Their losses must agree.

        A peer that has a `fused_target` gets a second row, beside the fused kernels.
        """
        wrong_device = self.platform != ("gpu" if gpu else "cpu")
        skipped = {"note": f"not measured: needs {'a GPU' if gpu else 'JAX_PLATFORMS=cpu'}"}
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "workload.npz"))

            @functools.cache
            def ours(fused: bool) -> Figures:
                for_peer = None if fused else path
                return self.call("training:train", for_peer=for_peer, fused=fused, **training)

            for peer in peers:
                theirs: Figures = {}
                for fused, target in ((False, peer.target), (True, peer.fused_target)):
                    if target is None:
                        continue
                    row = self.row(work + ", fused" * fused, {"peer": peer.name, "target": target})
                    if wrong_device:
                        yield row | {"device": "GPU" if gpu else "CPU"} | skipped
                        continue
                    row |= ours(fused)
                    theirs = theirs or self._peer(peer, path, training["steps"], gpu)
                    row |= {f"peer_{key}": value for key, value in theirs.items()}
                    fault = row.get("note") or theirs.get("note") or disagreement(row, theirs, gpu)
                    yield row | (
                        {"note": fault} if fault else {"ratio": row["median"] / theirs["median"]}
                    )

    def _peer(self, peer: Peer, path: str, steps: int, gpu: bool) -> Figures:
        if importlib.util.find_spec("torch") is None:
            return {"note": "peer not measured: needs PyTorch, which `make bench` installs"}
        how = {"model": peer.model, "compiled": peer.compiled, "device": "cuda" if gpu else "cpu"}
        return self.call("peer:train", None, path=path, steps=steps, **how)


def disagreement(ours: Figures, theirs: Figures, rounded: bool) -> str | None:
    """The first loss checks the model, and the first round's mean checks the optimiser too."""
    tolerances = (
        {"first_loss": 2e-2, "round_loss": 5e-2}
        if rounded
        else {"first_loss": 1e-4, "round_loss": 1e-3}
    )
    for key, tolerance in tolerances.items():
        for a, b in zip(ours[key], theirs[key], strict=False):
            if not math.isclose(a, b, rel_tol=tolerance):
                return f"not measured: failed: the {key} is {a:g} here, but {b:g} in PyTorch"
    return None


def sweep(bench: Bench) -> Iterator[Row]:
    """`ame_location` with 256 members and with one, on a GPU, through XLA and fused."""
    one = Peer("one run at a time, cuDNN LSTM under CUDA graphs", "one", False, 30, 100)
    batched = Peer("all members batched, torch.compile under CUDA graphs", "batched", True, 1.5, 4)
    eager = Peer("all members batched, under CUDA graphs", "batched", False, 1.5, 4)
    size: dict[str, Any] = {"gpu": True, "model": "ame_location", "steps": 100}
    yield from bench.compare(
        "ame_location, 256 members", [one, eager, batched], members=256, **size
    )
    yield from bench.compare(
        "ame_location, 1 member", [one._replace(target=1.5, fused_target=1.5)], members=1, **size
    )


def convlstm(bench: Bench) -> Iterator[Row]:
    """The paper's size in bfloat16, on a GPU, beside the peer and the rate of a large product."""
    peer, work = (
        Peer("channels-last, autocast, torch.compile", "convlstm", True, 1.2),
        "convlstm, full size",
    )
    (row,) = bench.compare(work, [peer], gpu=True, model="convlstm", members=1, steps=5)
    yield row
    share = {
        "work": work,
        "device": row["device"],
        "peer": "a large bfloat16 product",
        "target": 0.5,
    }
    product = bench.call("training:matrix_rate") if "median" in row else row
    if "median" not in product:
        yield share | {"note": product["note"]}
        return
    ours = row["median"] * row["flops"]
    yield share | {
        "unit": "FLOP/s",
        "median": ours,
        "peer_median": product["median"],
        "ratio": ours / product["median"],
    }


def cpu(bench: Bench) -> Iterator[Row]:
    """`ame_location` with 8 members, on a CPU."""
    peers = [
        Peer("one run at a time, eager", "one", False, 2),
        Peer("all members batched, eager", "batched", False, 2),
        Peer("all members batched, torch.compile", "batched", True, 2),
    ]
    return bench.compare(
        "ame_location, 8 members", peers, gpu=False, model="ame_location", members=8, steps=50
    )


def table1(bench: Bench) -> Iterator[Row]:
    """All of Table I with 32 seeds, on a GPU. It needs --raw_dir."""
    row = {"work": "table1, 32 seeds", "device": "GPU", "unit": "s", "target": 120}
    if bench.platform != "gpu" or bench.raw_dir is None:
        yield row | {"note": "not measured: needs a GPU and --raw_dir"}
        return
    yield (
        row
        | {"device": bench.device}
        | bench.call("scale:table1", seeds=32, raw_dir=str(bench.raw_dir))
    )


def predictor(bench: Bench) -> Iterator[Row]:
    """The shipped model on one CPU core, with 50 others."""
    for length, seconds in (("1 minute", 60), ("2 hours", 7200)):
        figures = bench.call("serving:predict", {"JAX_PLATFORMS": "cpu"}, seconds=seconds)
        shared = figures | {"device": "1 CPU core"}
        latency = shared | figures.get("latency", {}) | {"target": 5}
        yield bench.row(f"predict + tiles(6, 12), video of {length}", latency, "ms")
        yield bench.row(
            f"predict_batch, video of {length}", shared | figures.get("batched", {}), "forecasts/s"
        )


def growth(bench: Bench) -> Iterator[Row]:
    """How the rate of `ame_location` on the XLA path changes with members, audience and horizon."""
    members = (1, 32, 256) if bench.platform != "cpu" else (1, 2, 32)
    for key, value in (
        *(("members", n) for n in members),
        ("viewers", 6),
        ("viewers", 65),
        ("horizon", 1),
    ):
        figures = bench.call(
            "training:train", None, model="ame_location", steps=25, **{"members": 8, key: value}
        )
        yield bench.row(f"ame_location, {key}={value}", figures)


def models(bench: Bench) -> Iterator[Row]:
    """The other learned models on the XLA path, with two members, at their configs' sizes."""
    narrow = {"channels": (16, 8, 8), "kernel": 3, "fcn": 16, "dtype": "float32"}
    for model, steps, settings, recipe in (
        ("seq2seq", 25, {}, {"batch": 128}),
        ("mlp_mixing", 25, {}, {"batch": 128}),
        ("ame_hidden", 15, {"width": 32}, {"batch": 128, "targets_per_moment": 8}),
        ("crowd", 15, {}, {"batch": 64}),
        ("convlstm_others", 2, narrow, {"batch": 4}),
    ):
        figures = bench.call(
            "training:train", model=model, members=2, steps=steps, settings=settings, recipe=recipe
        )
        yield bench.row(f"{model}{', narrow' * (settings is narrow)}, 2 members", figures)


def scale(bench: Bench) -> Iterator[Row]:
    """Preparing, training and scoring: at Shanghai's size, ten times it, and 5,000 viewers."""
    for videos, viewers in ((208, 32), (2080, 32), (1, 5000)):
        figures = bench.call("scale:stages", videos=videos, viewers=viewers, seconds=35)
        for stage in ("prepare", "train", "evaluate"):
            median = {"median": figures[stage]} if stage in figures else {}
            yield bench.row(f"{stage}, {videos:,} x {viewers:,} viewings", figures | median, "s")
