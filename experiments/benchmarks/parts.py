"""Defines the parts of the benchmark, each a function that yields rows of `bench.csv`.

A part's docstring is its line in `--help`. A peer is the same model written in PyTorch.
"""

import dataclasses
import functools
import importlib.util
import itertools
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from experiments.benchmarks.measure import Figures, NotMeasuredError, importing_from, in_own_process
from experiments.benchmarks.reading import SHAPES

Row = dict[str, Any]

PYTORCH = Path(sys.prefix, "peer")  # Where `make peer` puts it, with the Triton that it needs.


class Peer(NamedTuple):
    """One way to run the PyTorch implementation of a model, against which fovjax is timed.

    Attributes:
        name: Its description in the table.
        model: Which implementation to run, as `peer.train` names it.
        compiled: Whether to use `torch.compile`.
        target: The least ratio of fovjax's speed to PyTorch's that is aimed for.
        fused_target: The same ratio for fovjax's fused kernels, or None not to time them.
    """

    name: str
    model: str
    compiled: bool
    target: float
    fused_target: float | None = None


@dataclasses.dataclass(frozen=True)
class Bench:
    """The machine and the options that all parts share.

    Attributes:
        platform: JAX's platform, such as "cpu" or "gpu".
        device: The device's name in the table.
        deadline: The `time.monotonic()` by which all parts must end.
        raw_dir: The folder with the public data sets, if there is one.
        against: Another checkout of fovjax, for the part `job` to time beside this one.
        only: A regular expression that selects rows of `job`, `h100` and `kernels` by name.
    """

    platform: str
    device: str
    deadline: float
    raw_dir: Path | None = None
    against: Path | None = None
    only: str = ""

    def call(self, function: str, env: dict[str, str] | None = None, **arguments: Any) -> Figures:
        """Call `module:function` of this package in a new process, and return its measurements.

        If it fails or passes the deadline, the result holds only a `note` that says why.
        """
        try:
            return in_own_process(function, self.deadline - time.monotonic(), env, **arguments)
        except NotMeasuredError as error:
            return {"note": f"not measured: {error}"}

    def row(self, work: str, figures: Figures, unit: str = "windows/s") -> Row:
        """Return a row of `bench.csv` that is named `work` and holds the measurements `figures`."""
        return {"work": work, "device": self.device, "unit": unit} | figures

    def compare(self, work: str, peers: list[Peer], gpu: bool, **training: Any) -> Iterator[Row]:
        """Time training in fovjax and then in PyTorch, from the same weights and batches.

        Args:
            work: The name of the rows.
            peers: The ways to run the PyTorch implementation.
            gpu: Whether the comparison needs a GPU. If False, it needs a CPU.
            **training: The arguments of `training.train`.

        Yields:
            A row for each peer, and another for the fused kernels if it has a `fused_target`. A row
            has the `ratio` of fovjax's speed to the peer's only if their losses agree.
        """
        # Dropout's masks are random, and PyTorch's are other ones.
        rounded = gpu or training.get("settings", {}).get("dropout", 0) > 0
        wrong_device = self.platform != ("gpu" if gpu else "cpu")
        skipped = {"note": f"not measured: needs {'a GPU' if gpu else 'JAX_PLATFORMS=cpu'}"}
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "workload.npz"))

            @functools.cache
            def ours(fused: bool) -> Figures:
                for_peer = None if Path(path).exists() else path
                return self.call("training:train", for_peer=for_peer, fused=fused, **training)

            for peer in peers:
                theirs: Figures = {}
                for fused, target in ((True, peer.fused_target), (False, peer.target)):
                    if target is None:
                        continue
                    row = self.row(work + ", fused" * fused, {"peer": peer.name, "target": target})
                    if wrong_device:
                        yield row | {"device": "GPU" if gpu else "CPU"} | skipped
                        continue
                    row |= ours(fused)
                    theirs = theirs or self._peer(peer, path, training["steps"], gpu)
                    row |= {f"peer_{key}": value for key, value in theirs.items()}
                    fault = row.get("note") or theirs.get("note")
                    fault = fault or disagreement(row, theirs, rounded)
                    row |= {"note": fault} if fault else {"ratio": row["median"] / theirs["median"]}
                    yield row

    def _peer(self, peer: Peer, path: str, steps: int, gpu: bool) -> Figures:
        if not has_pytorch():
            return {"note": "peer not measured: needs PyTorch, which `make bench` installs"}
        how = {"model": peer.model, "compiled": peer.compiled, "device": "cuda" if gpu else "cpu"}
        return self.call("peer:train", importing_from(PYTORCH), path=path, steps=steps, **how)


def has_pytorch() -> bool:
    """Return whether `make peer` has installed PyTorch, or this environment has its own."""
    return (PYTORCH / "installed").exists() or importlib.util.find_spec("torch") is not None


def disagreement(ours: Figures, theirs: Figures, rounded: bool) -> str | None:
    """Return a note if fovjax's training losses differ from PyTorch's, or None if they agree.

    `ours` is the result of `training.train`, and `theirs` that of `peer.train`. The first step's
    loss checks the model, and the first round's mean loss checks the optimiser too. The tolerances
    are wider if matrix products are `rounded` to a lower precision, as they are on a GPU, or
    if the model has dropout.
    """
    tolerances = (2e-2, 5e-2) if rounded else (1e-4, 1e-3)
    for key, tolerance in zip(("first_loss", "round_loss"), tolerances, strict=True):
        for a, b in zip(ours[key], theirs[key], strict=False):
            if not math.isclose(a, b, rel_tol=tolerance):
                return f"not measured: failed: the {key} is {a:g} here, but {b:g} in PyTorch"
    return None


def sweep(bench: Bench) -> Iterator[Row]:
    """Time `ame_location` on a GPU with 256 members and one, with and without fused kernels."""
    one = Peer("one run at a time, cuDNN LSTM under CUDA graphs", "one", False, 30, 100)
    batched = Peer(
        "all members batched, torch.compile under CUDA graphs", "batched", True, 1.5, 4.5
    )
    eager = Peer("all members batched, under CUDA graphs", "batched", False, 1.5, 4.5)
    single = one._replace(target=1.5, fused_target=1.5)
    compare = functools.partial(bench.compare, gpu=True, model="ame_location", steps=100)
    yield from compare("ame_location, 256 members", [batched, eager, one], members=256)
    yield from compare("ame_location, 1 member", [single], members=1)


def convlstm(bench: Bench) -> Iterator[Row]:
    """Time the full-size `convlstm` on a GPU, against PyTorch and a large matrix product."""
    work = "convlstm, full size"
    peer = Peer("channels-last, autocast, torch.compile", "convlstm", True, 1.5)
    (row,) = bench.compare(work, [peer], gpu=True, model="convlstm", members=1, steps=5)
    yield row
    share = {"work": work, "device": row["device"], "unit": "FLOP/s"}
    share |= {"peer": "a large bfloat16 product", "target": 0.5}
    product = bench.call("training:matrix_rate") if "median" in row else row
    if "median" not in product:
        yield share | {"note": product["note"]}
        return
    ours, peak = row["median"] * row["flops"], product["median"]
    yield share | {"median": ours, "peer_median": peak, "ratio": ours / peak}


def cpu(bench: Bench) -> Iterator[Row]:
    """Time `ame_location` with 8 members on a CPU, against PyTorch."""
    peers = [
        Peer("one run at a time, eager", "one", False, 2),
        Peer("all members batched, eager", "batched", False, 2),
        Peer("all members batched, torch.compile", "batched", True, 2),
    ]
    size: dict[str, Any] = {"model": "ame_location", "members": 8, "steps": 50}
    return bench.compare("ame_location, 8 members", peers, gpu=False, **size)


def transformer(bench: Bench) -> Iterator[Row]:
    """Time the tutorial's transformer against PyTorch, with 8 members, or with 64 on a GPU."""
    gpu = bench.platform == "gpu"
    peers = [
        Peer("a vmapped ensemble, torch.compile", "batched_transformer", True, 2),
        Peer("a vmapped ensemble, eager", "batched_transformer", False, 2),
        Peer("one run at a time, eager", "one_transformer", False, 2),
        Peer("one run at a time, torch.compile", "one_transformer", True, 2),
    ]
    members, model = 64 if gpu else 8, {"model": "transformer", "settings": {"dropout": 0.1}}
    size: dict[str, Any] = {"members": members, "steps": 50, "recipe": {"batch": 64}, **model}
    # On a GPU, a single run is too small for compiling it to matter.
    return bench.compare(f"transformer, {members} members", peers[: 4 - gpu], gpu=gpu, **size)


def predictor(bench: Bench) -> Iterator[Row]:
    """Time the shipped model as a server on one CPU core: requests, audiences and restarts."""
    aims = {"in batches": 2000, "one at a time": 1.5, "adding a viewer": 10, "forecast, warm": 3}
    for work, function, arguments in (
        ("samples to plan, video of 1 minute", "requests", {"seconds": 60}),
        ("samples to plan, video of 2 hours", "requests", {"seconds": 7200}),
        ("video of 2 hours", "new_places", {}),
        ("audience of 10,000", "audiences", {}),
        ("new process", "restarts", {}),
    ):
        found = bench.call(f"serving:{function}", {"JAX_PLATFORMS": "cpu"}, **arguments)
        for name, figures in ({"": found} if "note" in found else found).items():
            target = next(({"target": aims[words]} for words in aims if words in name), {})
            yield bench.row(f"{work}: {name}", figures | target | {"device": "1 CPU core"})


def calibration(bench: Bench) -> Iterator[Row]:
    """Check `seen`, and segments past the horizon, on real test videos. This needs --raw_dir."""
    if bench.raw_dir is None:
        yield bench.row("calibration", {"note": "not measured: needs --raw_dir"}, "share")
        return
    for folder in sorted(bench.raw_dir.iterdir()):
        found = bench.call("calibration:check", folder=str(folder))
        for work, value in found.items():
            figures = {"note" if work == "note" else "median": value}
            yield bench.row(f"{folder.name}: {work}", figures, "share")


def fit(bench: Bench) -> Iterator[Row]:
    """Time `ame_location` with 4 members through `fovjax.fit`, and through the launcher."""
    for interface in ("fit", "launcher"):
        figures = bench.call("fitting:train", interface=interface)
        yield bench.row(f"ame_location, 4 members, through {interface}", figures)


def reading(bench: Bench) -> Iterator[Row]:
    """Time `read_traces` on tables of 20 MB and 200 MB, and measure its memory."""
    for shape, megabytes in itertools.product(SHAPES, (20, 200)):
        with tempfile.TemporaryDirectory() as folder:
            path, work = Path(folder, "traces.csv"), f"read_traces, {megabytes} MB, {shape}"
            figures = bench.call("reading:write", path=str(path), megabytes=megabytes, shape=shape)
            figures = figures or bench.call("reading:read", path=str(path))
            yield bench.row(work, figures | {"device": "CPU"}, "s")
            if "peak_bytes" in figures:
                memory = {"median": figures["peak_bytes"] / path.stat().st_size, "target": 3}
                yield bench.row(work, memory | {"device": "CPU"}, "bytes/byte")


def growth(bench: Bench) -> Iterator[Row]:
    """Time `ame_location` without fused kernels as its members, audience and horizon change."""
    members = (1, 32, 256) if bench.platform != "cpu" else (1, 2, 32)
    for key, values in {"members": members, "viewers": (6, 65), "horizon": (1,)}.items():
        for value in values:
            size = {"model": "ame_location", "steps": 25, "members": 8, key: value}
            figures = bench.call("training:train", None, **size)
            yield bench.row(f"ame_location, {key}={value}", figures)


def models(bench: Bench) -> Iterator[Row]:
    """Time the training of five other models, each with two members and no fused kernels."""
    narrow = {"channels": (16, 8, 8), "kernel": 3, "fcn": 16, "dtype": "float32"}
    for model, steps, settings, recipe in (
        ("seq2seq", 25, {}, {"batch": 128}),
        ("mlp_mixing", 25, {}, {"batch": 128}),
        ("ame_hidden", 15, {"width": 32}, {"batch": 128, "targets_per_moment": 8}),
        ("crowd", 15, {}, {"batch": 64}),
        ("convlstm_others", 2, narrow, {"batch": 4}),
    ):
        size: dict[str, Any] = {"steps": steps, "settings": settings, "recipe": recipe}
        figures = bench.call("training:train", model=model, members=2, **size)
        yield bench.row(f"{model}{', narrow' * (settings is narrow)}, 2 members", figures)


def scale(bench: Bench) -> Iterator[Row]:
    """Time preparing, training and scoring at 1x and 10x Shanghai's size, and 5,000 viewers."""
    for videos, viewers in ((208, 32), (2080, 32), (1, 5000)):
        figures = bench.call("scale:stages", videos=videos, viewers=viewers, seconds=35)
        for stage in ("prepare", "train", "evaluate"):
            median = {"median": figures[stage]} if stage in figures else {}
            yield bench.row(f"{stage}, {videos:,} x {viewers:,} viewings", figures | median, "s")
