"""Times whole commands as a user runs them, with empty and with warm caches."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from experiments.benchmarks import command_inputs, process, transcripts
from experiments.benchmarks.bench import Bench, Row, not_measured
from experiments.benchmarks.timing import summary
from experiments.benchmarks.transcripts import BESIDE_TRAINING, TOTAL

Command = Sequence[str]  # Arguments to Python. `OUT` stands for a path that does not exist yet.

_FOVJAX = ("-c", "from fovjax.cli import main; main()")
_LAUNCH = ("-m", "experiments.launch", "--workdir", "OUT")
_QUICKSTART = (*_LAUNCH, "--config=quickstart")
_IMPORTS = ("-c", "import experiments.launch, fovjax; fovjax.load")
_FIT = """
import logging, jax, fovjax, tfds_builders
logging.getLogger("fovjax").setLevel(logging.INFO)  # Then it draws its progress bar.
jax.numpy.zeros(1)  # As in a notebook, JAX is in use already.
traces = map(tfds_builders.Simulated().traces, ("train", "validation"))
fovjax.fit("ame_location", *traces, seeds=range(4), steps=2400, batch=64, validations=12)
"""


def job(bench: Bench) -> Iterator[Row]:
    """Time whole commands by stage, with empty and warm caches. Some need --raw_dir."""
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder)
        for checkout in filter(None, (process.ROOT, bench.against)):
            _run(bench, _IMPORTS, inputs, checkout)  # This compiles Python's bytecode.
        for name, command in _commands(inputs, bench.raw_dir).items():
            states = [x for x in ("empty", "warm") if re.search(bench.only, f"{name}, {x} caches")]
            if not states:
                continue
            if command is None:
                yield {"work": name} | not_measured("needs --raw_dir")
                continue
            if name.startswith("fovjax") and not (inputs / "large.mp4").exists():
                yield from bench.measure(name, partial(command_inputs.write, inputs))
            yield from _rows(bench, name, command, dict.fromkeys(states))


def quickstart(bench: Bench) -> Iterator[Row]:
    """Time the config `quickstart`, with empty and warm caches."""
    return _rows(bench, "quickstart", _QUICKSTART, {"empty": None, "warm": None})


def table1(bench: Bench) -> Iterator[Row]:
    """Time Table I with 32 seeds on a GPU, on prepared data. It needs --raw_dir."""
    name = "table1, 32 seeds"
    if bench.platform != "gpu" or bench.raw_dir is None:
        yield {"work": name, "device": "GPU"} | not_measured("needs a GPU and --raw_dir")
        return
    cache = os.getenv("TFDS_DATA_DIR") or str(Path.home() / "tensorflow_datasets")
    folders = bench.raw_dir / "shanghai", bench.raw_dir / "tsinghua"
    first = [_preparing(x.name, raw_dir=str(x), data_dir=cache) for x in folders]
    command = _table1(bench.raw_dir, 32, f"--config.data.cache_dir={cache}")
    yield from _rows(bench, name, command, {"empty": 60, "warm": 35}, first)


def fit(bench: Bench) -> Iterator[Row]:
    """Time `ame_location` with 4 members through `fovjax.fit`, and through the launcher."""
    settings = ("steps=2400", "batch=64", "validations=12", "width=64")
    flags = ["--config.models=ame_location", "--config.sweep.seeds=0,1,2,3"]
    flags += [f"--config.per_model.ame_location.{setting}" for setting in settings]
    for interface, command in (("fit", ("-c", _FIT)), ("launcher", (*_QUICKSTART, *flags))):
        row = {"work": f"ame_location, 4 members, through {interface}", "unit": "windows/s"}
        try:
            with tempfile.TemporaryDirectory() as caches:
                (paces,) = transcripts.seconds_per_step(_run(bench, command, Path(caches))).values()
            # By the last 6 rounds, the launcher has compiled its scoring.
            yield row | summary([4 * 64 / seconds for seconds in paces[-6:]])
        except process.NotMeasuredError as error:
            yield row | not_measured(error)


def _commands(inputs: Path, raw_dir: Path | None) -> dict[str, Command | None]:
    """Return each command of `job` by its name, or None for one that lacks the public data sets.

    `inputs` is the folder for the files of `command_inputs.write`.
    """
    commands: dict[str, Command | None] = {"quickstart": _QUICKSTART}
    scoring = "--config.models=ame_location", "--config.train.steps=2"
    sweeps = ("3 seeds", 3, ()), ("ame_location, 16 seeds, 2 steps", 16, scoring)
    for name, seeds, flags in sweeps:
        commands[f"table1, {name}"] = _table1(raw_dir, seeds, *flags) if raw_dir else None
    commands["preparing simulated"] = _preparing("simulated")
    for name in ("shanghai", "tsinghua", "nasrabadi"):
        folder = str(Path(raw_dir or "", name))
        commands[f"preparing {name}"] = _preparing(name, raw_dir=folder) if raw_dir else None
    request = "--video=scene000", "--viewer=viewer1", "--now=20", "--tiles=6x12"
    for size in ("small", "large"):
        table, video = str(inputs / f"{size}.csv"), str(inputs / f"{size}.mp4")
        commands[f"fovjax evaluate, {size}"] = (*_FOVJAX, "evaluate", table, "--out", "OUT")
        commands[f"fovjax predict, {size}"] = (*_FOVJAX, "predict", table, *request)
        commands[f"fovjax inspect, {size}"] = (*_FOVJAX, "inspect", table)
        commands[f"fovjax saliency, {size}"] = (*_FOVJAX, "saliency", video, "--out", "OUT")
    return commands


def _table1(raw_dir: Path, seeds: int, *flags: str) -> Command:
    every = f"--config.sweep.seeds={','.join(map(str, range(seeds)))}"
    return *_LAUNCH, "--config=table1", f"--config.data.raw_dir={raw_dir}", every, *flags


def _preparing(name: str, **options: str) -> Command:
    builder = f"tfds_builders.{name.title()}(**{options})"
    return "-c", f"import tfds_builders; {builder}.viewings('train')"


def _rows(
    bench: Bench,
    name: str,
    command: Command,
    targets: Mapping[str, float | None],
    first: Sequence[Command] = (),
) -> Iterator[Row]:
    """Time a command by stage, here and in any checkout `bench.against`.

    Args:
        bench: The machine.
        name: The command's name in the rows.
        command: What to run.
        targets: The seconds to stay under with "empty" and with "warm" caches, or None for no
            target. Without the key "warm", the command is run only once.
        first: Commands to run before, which are not timed.
    """
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        try:
            for earlier in first:
                _run(bench, earlier, ours)
            for state in ("empty", "warm") if "warm" in targets else ("empty",):
                print(f"{name}: running with {state} caches", file=sys.stderr)
                other = bench.against and _run(bench, command, theirs, bench.against)
                peer = transcripts.seconds_by_stage(other) if other else {}
                stages = transcripts.seconds_by_stage(_run(bench, command, ours))
                for stage, seconds in stages.items():
                    row: Row = {"work": f"{name}, {state} caches: {stage}", "unit": "s"}
                    if stage in (TOTAL, BESIDE_TRAINING) and stage in peer:
                        row |= {"peer": "--against", "peer_median": peer[stage]}
                        row |= {"ratio": peer[stage] / seconds}
                    elif stage == TOTAL and targets.get(state):
                        row |= {"target": targets[state]}
                    yield row | {"median": seconds}
        except process.NotMeasuredError as error:
            yield {"work": name} | not_measured(error)


def _run(
    bench: Bench, command: Command, caches: Path, checkout: Path = process.ROOT
) -> process.Transcript:
    """Run a command on a checkout's code, with its prepared data and programs kept in `caches`."""
    env = process.with_caches_in(caches) | process.importing_from(checkout)
    with tempfile.TemporaryDirectory() as folder:
        arguments = [str(Path(folder, "out")) if x == "OUT" else x for x in command]
        return process.run(arguments, bench.seconds_left(), env, checkout)
