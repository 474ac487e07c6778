"""Defines the parts `job`, `table1` and `gpu`, which turn the timings of `job.py` into rows."""

import dataclasses
import functools
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from experiments.benchmarks.job import (
    BESIDE_TRAINING,
    QUICKSTART,
    ROOT,
    TOTAL,
    Job,
    jobs,
    preparation,
    seconds_by_stage,
    table1_job,
)
from experiments.benchmarks.measure import NotMeasuredError
from experiments.benchmarks.parts import Bench, Row, convlstm, sweep, transformer


def job(bench: Bench) -> Iterator[Row]:
    """Time whole commands by stage, with empty and warm caches. Some need --raw_dir."""
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder)
        for checkout in filter(None, (ROOT, bench.against)):  # Compile Python's bytecode first.
            warm_up = Job("imports", ("-c", "import experiments.launch, fovjax; fovjax.load"))
            _timed(bench, warm_up, checkout, inputs)
        for one in jobs(inputs, bench.raw_dir):
            states = [x for x in ("empty", "warm") if re.search(bench.only, _work(one, x))]
            if not states:
                continue
            if one.needs_traces and bench.raw_dir is None:
                yield bench.row(one.name, {"note": "not measured: needs --raw_dir"}, "s")
                continue
            lacks_inputs = one.name.startswith("fovjax") and not (inputs / "large.mp4").exists()
            if lacks_inputs and (failure := bench.call("job_inputs:write", folder=folder)):
                yield bench.row(one.name, failure, "s")
                continue
            yield from _rows(bench, one, dict.fromkeys(states))


def table1(bench: Bench) -> Iterator[Row]:
    """Time Table I with 32 seeds on a GPU, on prepared data. It needs --raw_dir."""
    prepared = os.getenv("TFDS_DATA_DIR") or str(Path.home() / "tensorflow_datasets")
    one = table1_job(bench.raw_dir, 32, f"--config.data.cache_dir={prepared}")
    if bench.platform != "gpu" or bench.raw_dir is None:
        note = {"device": "GPU", "note": "not measured: needs a GPU and --raw_dir"}
        yield bench.row(one.name, note, "s")
        return
    first = [preparation(name, bench.raw_dir, prepared) for name in ("shanghai", "tsinghua")]
    yield from _rows(bench, one, {"empty": 60, "warm": 35}, first)


def gpu(bench: Bench) -> Iterator[Row]:
    """Run all that needs a GPU, the most important first. Table I needs --raw_dir."""
    if bench.platform != "gpu":
        yield bench.row("gpu", {"device": "GPU", "note": "not measured: needs a GPU"}, "s")
        return
    quickstart = functools.partial(_rows, one=QUICKSTART, targets={"empty": None, "warm": None})
    # Each may take up to a share of the time that is left, so that none can use up the others'.
    in_order = (table1, 0.4), (quickstart, 0.3), (sweep, 0.5), (transformer, 0.5), (convlstm, 1)
    for part, share in in_order:
        now = time.monotonic()
        yield from part(dataclasses.replace(bench, deadline=now + share * (bench.deadline - now)))


def _rows(
    bench: Bench, one: Job, targets: Mapping[str, float | None], first: Sequence[Job] = ()
) -> Iterator[Row]:
    """Time a command with empty caches, and again with warm ones if `targets` names those.

    `targets` has the seconds to stay under, and `first` any commands to run before, untimed.
    """
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        try:
            for earlier in first:
                _timed(bench, earlier, ROOT, ours)
            for state in ("empty", "warm")[: 1 + ("warm" in targets)]:
                peer = _timed(bench, one, bench.against, theirs) if bench.against else {}
                for stage, seconds in _timed(bench, one, ROOT, ours).items():
                    row = bench.row(f"{_work(one, state)}: {stage}", {"median": seconds}, "s")
                    if stage in (TOTAL, BESIDE_TRAINING) and stage in peer:
                        row |= {"peer": "--against", "peer_median": peer[stage]}
                        row |= {"ratio": peer[stage] / seconds}
                    elif stage == TOTAL and targets.get(state):
                        row |= {"target": targets[state]}
                    yield row
        except NotMeasuredError as error:
            yield bench.row(one.name, {"note": f"not measured: {error}"}, "s")


def _work(one: Job, state: str) -> str:
    return f"{one.name}, {state} caches"


def _timed(bench: Bench, one: Job, checkout: Path, caches: Path) -> dict[str, float]:
    print(f"{one.name}: running in {checkout}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        limit = bench.deadline - time.monotonic()
        return seconds_by_stage(one, checkout, caches, Path(folder, "out"), limit)
