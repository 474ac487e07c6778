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

from experiments.benchmarks.measure import NotMeasuredError, log_output

ROOT = Path(__file__).parents[2]
TOTAL, BESIDE_TRAINING = "total", "all but the training steps"

_FOVJAX = ("-c", "from fovjax.cli import main; main()")
_LAUNCH = ("-m", "experiments.launch", "--workdir", "OUT")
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


QUICKSTART = Job("quickstart", (*_LAUNCH, "--config=quickstart"))


def preparation(name: str, raw_dir: Path | None, data_dir: str | None = None) -> Job:
    """Return a command that prepares a data set, in `data_dir` or else in the default cache."""
    recorded = name != "simulated"
    folder = f"raw_dir={str(Path(raw_dir or '', name))!r}, " * recorded
    builder = f"b.{name.title()}({folder}data_dir={data_dir!r})"
    code = f"import tfds_builders as b; {builder}.viewings('train')"
    return Job(f"preparing {name}", ("-c", code), recorded)


def table1_job(raw_dir: Path | None, seeds: int, *flags: str) -> Job:
    """Return the command that reproduces Table I with so many seeds, and any further flags."""
    config = ("--config=table1", f"--config.data.raw_dir={raw_dir}")
    every = f"--config.sweep.seeds={','.join(map(str, range(seeds)))}"
    return Job(f"table1, {seeds} seeds", (*_LAUNCH, *config, every, *flags), needs_traces=True)


def jobs(inputs: Path, raw_dir: Path | None) -> Iterator[Job]:
    """Yield every command to time.

    Args:
        inputs: The folder that `job_inputs.write` fills before the commands run.
        raw_dir: The folder with the public data sets, if there is one.
    """
    yield QUICKSTART
    yield table1_job(raw_dir, 3)
    scoring = table1_job(raw_dir, 16, "--config.models=ame_location", "--config.train.steps=2")
    yield scoring._replace(name="table1, ame_location, 16 seeds, 2 steps")
    for name in ("simulated", "shanghai", "tsinghua", "nasrabadi"):
        yield preparation(name, raw_dir)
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
    path = os.pathsep.join(filter(None, [str(checkout), os.getenv("PYTHONPATH")]))
    env |= {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, *(str(out) if x == "OUT" else x for x in job.arguments)]
    seconds, stage, printed = collections.defaultdict[str, float](float), "starting", ""
    began = last = time.monotonic()
    stdout, pipe = out.with_name(f"{out.name}.stdout"), subprocess.PIPE
    with (
        stdout.open("wb") as file,
        subprocess.Popen(command, cwd=checkout, env=env, stdout=file, stderr=pipe) as process,
    ):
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
    log_output(command, printed, stdout.read_text(errors="replace"))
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
            axes = [*sweep.pop("grid", {}).values(), *sweep.values()]
            windows = recipe["steps"] * recipe["batch"] * math.prod(map(len, axes))
            total += windows / statistics.median(int(x.replace(",", "")) for x in rates.values())
    return total
