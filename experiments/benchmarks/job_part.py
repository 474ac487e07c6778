"""Defines the parts `job` and `table1`, which turn the timings of `job.py` into rows."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from experiments.benchmarks.job import (
    BESIDE_TRAINING,
    ROOT,
    TOTAL,
    Job,
    jobs,
    seconds_by_stage,
    table1_job,
)
from experiments.benchmarks.measure import NotMeasuredError, in_own_process
from experiments.benchmarks.parts import Bench, Row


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
            try:
                if one.name.startswith("fovjax") and not (inputs / "large.mp4").exists():
                    in_own_process("job_inputs:write", 600, folder=folder)
                yield from _rows(bench, one, "warm" in states)
            except NotMeasuredError as error:
                yield bench.row(one.name, {"note": f"not measured: {error}"}, "s")


def table1(bench: Bench) -> Iterator[Row]:
    """Time Table I with 32 seeds on a GPU by stage, compiling everything. It needs --raw_dir."""
    prepared = os.getenv("TFDS_DATA_DIR") or Path.home() / "tensorflow_datasets"
    one = table1_job(bench.raw_dir, 32, f"--config.data.cache_dir={prepared}")
    whole = bench.row(f"{one.name}: {TOTAL}", {"target": 120}, "s")
    if bench.platform != "gpu" or bench.raw_dir is None:
        yield whole | {"device": "GPU", "note": "not measured: needs a GPU and --raw_dir"}
        return
    try:
        with tempfile.TemporaryDirectory() as caches:
            stages = _timed(bench, one, ROOT, Path(caches))
    except NotMeasuredError as error:
        yield whole | {"note": f"not measured: {error}"}
        return
    yield whole | {"median": stages.pop(TOTAL)}
    for stage, seconds in stages.items():
        yield bench.row(f"{one.name}: {stage}", {"median": seconds}, "s")


def _rows(bench: Bench, one: Job, warm: bool) -> Iterator[Row]:
    theirs = {}
    if bench.against:
        with tempfile.TemporaryDirectory() as caches:
            theirs = _timed(bench, one, bench.against, Path(caches))
    with tempfile.TemporaryDirectory() as caches:
        for state in ("empty", "warm")[: 1 + warm]:
            for stage, seconds in _timed(bench, one, ROOT, Path(caches)).items():
                row = bench.row(f"{_work(one, state)}: {stage}", {"median": seconds}, "s")
                if state == "empty" and stage in (TOTAL, BESIDE_TRAINING) and stage in theirs:
                    peer = {"peer": "--against", "peer_median": theirs[stage]}
                    row |= peer | {"ratio": theirs[stage] / seconds}
                yield row


def _work(one: Job, state: str) -> str:
    return f"{one.name}, {state} caches"


def _timed(bench: Bench, one: Job, checkout: Path, caches: Path) -> dict[str, float]:
    print(f"{one.name}: running in {checkout}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        limit = bench.deadline - time.monotonic()
        return seconds_by_stage(one, checkout, caches, Path(folder, "out"), limit)
