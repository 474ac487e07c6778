"""Times whole commands as a user runs them, each in a new process.

A command is timed from outside, by the lines that it prints. The same code can therefore time
another checkout of fovjax, such as an earlier release.
"""

import collections
import json
import math
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from experiments.benchmarks.measure import NotMeasuredError

ROOT = Path(__file__).parents[2]
TOTAL, BESIDE_TRAINING = "total", "all but the training steps"

_FOVJAX = ("-c", "from fovjax.cli import main; main()")
# What a command prints as each stage begins.
_STAGES = {
    "preparing data": re.compile(r": preparing "),
    "waiting for a compilation": re.compile(r": compiling a sweep"),
    "training": re.compile(r"step/s|s/step"),
    "scoring and export": re.compile(r": scoring"),
    "report": re.compile(r"Writing the report"),
}


class Job(NamedTuple):
    """A command to time.

    Attributes:
        name: Its name in the benchmark's results.
        arguments: Its arguments to Python. `OUT` is replaced by a path that does not exist yet.
        needs_traces: Whether it reads the public data sets.
    """

    name: str
    arguments: Sequence[str]
    needs_traces: bool = False


def jobs(inputs: Path, raw_dir: Path | None) -> Iterator[Job]:
    """Yield every command to time.

    Args:
        inputs: The folder that `job_inputs.write` fills before the commands run.
        raw_dir: The folder with the public data sets, if there is one.
    """
    launch = ("-m", "experiments.launch", "--workdir", "OUT")
    table1 = (*launch, "--config=table1", f"--config.data.raw_dir={raw_dir}")
    seeds = f"--config.sweep.seeds={','.join(map(str, range(16)))}"
    yield Job("quickstart", (*launch, "--config=quickstart"))
    yield Job("table1, 3 seeds", table1, needs_traces=True)
    scoring = ("--config.models=ame_location", "--config.train.steps=2", seeds)
    yield Job("table1, ame_location, 16 seeds, 2 steps", (*table1, *scoring), needs_traces=True)
    for name in ("simulated", "shanghai", "tsinghua", "nasrabadi"):
        recorded = name != "simulated"
        folder = f"raw_dir={str(Path(raw_dir or '', name))!r}" if recorded else ""
        code = f"import tfds_builders as b; b.{name.title()}({folder}).viewings('train')"
        yield Job(f"preparing {name}", ("-c", code), recorded)
    for size in ("small", "large"):
        table, video = (str(inputs / f"{size}.{ending}") for ending in ("csv", "mp4"))
        request = ("--video=scene000", "--viewer=viewer1", "--now=20", "--tiles=6x12")
        yield Job(f"fovjax evaluate, {size}", (*_FOVJAX, "evaluate", table, "--out", "OUT"))
        yield Job(f"fovjax predict, {size}", (*_FOVJAX, "predict", table, *request))
        yield Job(f"fovjax inspect, {size}", (*_FOVJAX, "inspect", table))
        yield Job(f"fovjax saliency, {size}", (*_FOVJAX, "saliency", video, "--out", "OUT"))


def seconds_by_stage(
    job: Job, checkout: Path, caches: Path, out: Path, limit: float
) -> dict[str, float]:
    """Run a command on a checkout's code, and return how many seconds each of its stages took.

    A stage, such as "preparing data" or "training", begins when the command prints a line that
    announces it.

    Args:
        job: The command.
        checkout: The folder with the code to run.
        caches: The folder for prepared data and compiled programs.
        out: The path that replaces `OUT` in the command.
        limit: The seconds after which the command is killed.

    Returns:
        The seconds in all under `TOTAL`, and of each stage under its name if there are several.
        For a command that trains, `BESIDE_TRAINING` holds the total less `training_seconds`.

    Raises:
        NotMeasuredError: If the command fails, or takes over `limit` seconds.
    """
    env = {name: x for name, x in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    env |= {"XDG_CACHE_HOME": str(caches), "TFDS_DATA_DIR": str(caches / "tfds")}
    env |= {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, *(str(out) if x == "OUT" else x for x in job.arguments)]
    seconds, stage, printed = collections.defaultdict[str, float](float), "starting", ""
    began = last = time.monotonic()
    with subprocess.Popen(
        command, cwd=checkout, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        assert process.stderr is not None
        (watchdog := threading.Timer(limit, process.kill)).start()
        # Read chunks and not lines, because a progress bar does not end its line.
        while text := os.read(process.stderr.fileno(), 2**16).decode(errors="replace"):
            seconds[stage] += (now := time.monotonic()) - last
            last, printed = now, printed + text
            begun = [(x.start(), name) for name in _STAGES for x in _STAGES[name].finditer(text)]
            stage = max(begun)[1] if begun else stage
    watchdog.cancel()
    ended = time.monotonic()
    if process.returncode:
        why = "out of time" if ended - began >= limit else f"failed: {printed.strip()[-200:]}"
        raise NotMeasuredError(why)
    seconds[stage] += ended - last
    stages = {TOTAL: ended - began} | (seconds if len(seconds) > 1 else {})
    if steps := training_seconds(out, printed):
        stages[BESIDE_TRAINING] = stages[TOTAL] - steps
    return stages


def training_seconds(workdir: Path, printed: str) -> float:
    """Estimate the seconds that a finished launcher command spent on training and validation.

    Each model's number of training windows is divided by the median of the windows a second that
    its progress bar showed. The median leaves out most of the slowdown while the next model
    compiles on the same cores.

    Args:
        workdir: The command's workdir, which records each model's steps, batch size and sweep.
        printed: All that the command wrote to standard error, including its progress bars.

    Returns:
        The sum over all models, or 0 if the command trained none.
    """
    total = 0.0
    for path in workdir.glob("checkpoints/*/fingerprint.json"):
        fields, shown = json.loads(path.read_bytes()), rf"\b{path.parent.name}: [^\r\n]*"
        rates = dict(re.findall(rf"{shown}\| (\d+)/[^\r\n]* ([\d,]+) windows/s", printed))
        if rates:
            recipe, sweep = fields["recipe"], fields["sweep"]
            windows = recipe["steps"] * recipe["batch"] * math.prod(map(len, sweep.values()))
            total += windows / statistics.median(int(x.replace(",", "")) for x in rates.values())
    return total
