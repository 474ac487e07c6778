"""A very small experiment, and ways to run it and read its results."""

import contextlib
import csv
import importlib.util
import io
import os
import runpy
import signal
import subprocess
import sys
from unittest import mock

import pytest

from experiments._config.flags import load_config
from experiments._run.experiment_data import ExperimentData
from experiments._run.pipeline import run_experiment
from experiments._run.plan import plan
from experiments._run.wanted import wanted_models
from experiments._run.workdir import Workdir
from fovjax._runtime import compilation, helpers
from fovjax.fitting.job import train


def as_flags(settings):
    return [f"--config.{key}={value}" for key, value in settings.items()]


def tiny_flags(cache, **changes):
    settings = {
        "models": "persistence,seq2seq",
        "data.cache_dir": cache,
        "data.simulated.videos": 12,
        "data.simulated.viewers": 3,
        "data.simulated.seconds": 20,
        "train.steps": 6,
    }
    return as_flags(settings | changes)


def python(*arguments, cwd=None, **env):
    command = [sys.executable, *map(str, arguments)]
    options = {"capture_output": True, "encoding": "utf-8", "timeout": 600}
    return subprocess.run(command, cwd=cwd, env=os.environ | env, check=False, **options)


def launch_process(*flags, **options):
    """Run the launcher in a process of its own. It draws no figures, which would take longest."""
    undrawn = (
        "import runpy; from fovjax.report import page; page._save = lambda *_: []; "
        "runpy.run_module('experiments.launch', run_name='__main__')"
    )
    return python("-c", undrawn, *flags, **options)


def launch(*flags, module="experiments.launch", cwd="."):
    """Run a command in this process, and return its exit status and what it printed."""
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.object(sys, "argv", [module, *flags]),
        mock.patch.object(os, "_exit", sys.exit),
        mock.patch.object(signal, "signal"),
        mock.patch.object(helpers, "start"),  # This process has JAX's threads, and must not fork.
        pytest.raises(SystemExit) as ended,
    ):
        runpy.run_path(importlib.util.find_spec(module).origin, run_name="__main__")
    return subprocess.CompletedProcess(flags, ended.value.code or 0, out.getvalue(), err.getvalue())


def again(workdir, flags, *more, config="quickstart"):
    return run_experiment(load_config(config, [*flags, *more]), Workdir(workdir))


def planned(workdir, flags, *more):
    """Return the entries that a launch would have, and its data."""
    config = load_config("quickstart", [*flags, *more])
    data = ExperimentData(config)
    return plan(config, wanted_models(config, data.specs), {}, Workdir(workdir), data), data


def train_only(workdir, flags, *more):
    """Train as a launch does, and neither score nor report."""
    entries, data = planned(workdir, flags, *more)
    for entry in entries:
        entry.home.record(entry.fingerprint)
    with compilation.background() as pool:
        jobs = [entry.job for entry in entries]
        return list(train(jobs, data.training, pool, "xla", workdir / "tensorboard"))


def rows(workdir, **wanted):
    every = csv.DictReader((workdir / "results.csv").read_text(encoding="utf-8").splitlines())
    return [row for row in every if wanted.items() <= row.items()]


def values(workdir, **wanted):
    found = [float(row["value"]) for row in rows(workdir, **wanted)]
    assert found
    return found


def page(workdir):
    return (workdir / "report.html").read_text(encoding="utf-8")


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}
