"""Train, score, report and export. Run the same command again to resume.

    python -m experiments.launch --config=quickstart
    python -m experiments.launch --config=table1 --workdir=runs/t1 --config.data.raw_dir=DIR \\
        --config.models='("seq2seq","ame_location")' --config.sweep.seeds='(0,1,2,3)'

Any key of the config can be set with --config.KEY=VALUE; docs/configs.md lists them.
"""

import argparse
import os
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from experiments._config.flags import load_config
from experiments._config.schema import Config
from experiments._run import command, experiment_data
from experiments._run.pipeline import run_experiment
from experiments._run.workdir import Workdir
from fovjax._runtime import compilation, devices, stopping
from fovjax.errors import DeviceMemoryError, InputError
from fovjax.evaluation.table import ResultTable
from fovjax.models.base import Model
from fovjax.training import cluster, sweep


def launch(
    config: str | os.PathLike[str] | ConfigDict,
    workdir: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
) -> ResultTable:
    """Run or resume an experiment from Python, as the command does on one host.

    Args:
        config: The name of a shipped config, the path of a config file, or what a config's
            `get_config` returns.
        workdir: The output folder.
        overrides: Values by their dotted key, as in `{"sweep.grid.width": (32, 64)}`.

    Returns:
        The rows of `results.csv`, as `fovjax.evaluate` returns them.

    Raises:
        InputError: If the config is invalid or does not fit the data or the workdir, or if every
            member of a model's sweep has diverged.
    """
    checked = load_config(config, overrides or {})
    results = run_experiment(checked, Workdir(Path(workdir)))
    return ResultTable.of([x for x in results if x.scores], checked.protocol.name)


def main(config: Config, arguments: argparse.Namespace) -> None:
    """Run the experiment that the config describes.

    In a cluster, one process runs it, and the others only lend it their devices for training.
    """
    by_hand = arguments.coordinator, arguments.num_processes, arguments.process_id
    if None in by_hand and by_hand != (None, None, None):
        raise InputError("Give all of --coordinator, --num_processes and --process_id, or none.")
    # The points of a grid may need a program each, so only the other members are sure to share one.
    members = len(config.sweep.up_to(config.protocol.ahead).model_copy(update={"grid": {}}).members)
    devices.split_cpu(-(-members // (arguments.num_processes or 1)))
    if not (arguments.distributed or arguments.coordinator) and _is_brief(config, members):
        compilation.disable_unrolling()
    if arguments.distributed or arguments.coordinator:
        # A process that found a program in its cache would not join the others in tuning it.
        jax.config.update("jax_enable_compilation_cache", False)
        cluster.join(*by_hand)
        stopping.on_signals()  # JAX has just taken SIGTERM for itself.
    workdir = command.workdir_of(arguments)
    # Hosts rank by their checkpoints first, so that training never silently starts over.
    if not cluster.elect([workdir.progress(), experiment_data.data_rank(config)]):
        cluster.follow(config.class_of, config.functions_of)
        return
    led = f", led by {socket.gethostname()}" if jax.process_count() > 1 else ""
    print(f"Running on {devices.describe()}{led}.", file=sys.stderr)
    try:
        run_experiment(config, workdir)
    except InputError as error:
        if not isinstance(error, DeviceMemoryError):  # Other hosts would still be in mid-round.
            cluster.dismiss()
        raise
    cluster.dismiss()


def _is_brief(config: Config, members: int) -> bool:
    """Return whether each model would take a CPU longer to compile than to train."""
    learned = [name for name in config.model_names()[0] if config.class_of(name).learned]
    if any(config.class_of(name).windows_at_once < Model.windows_at_once for name in learned):
        return False  # Its windows are far more work than an LSTM's.
    recipes, turns = list(map(config.recipe, learned)), -(-members // compilation.cores())
    return bool(recipes) and all(x.steps * x.batch * turns < sweep.BRIEF_WINDOWS for x in recipes)


def _flags() -> argparse.ArgumentParser:
    flags = command.parser(__doc__)
    command.add_workdir(flags)
    add = flags.add_argument_group("many hosts").add_argument
    add("--distributed", action="store_true", help="join the other tasks of Slurm or a TPU VM")
    add("--coordinator", metavar="HOST:PORT", help="elsewhere: the address of process 0")
    add("--num_processes", type=int, metavar="N")
    add("--process_id", type=int, metavar="K", help="from 0")
    return flags


if __name__ == "__main__":
    command.run(main, _flags())
