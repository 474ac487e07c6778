"""A very small experiment, and ways to run it and read its results."""

import csv
import os
import subprocess
import sys

from experiments._config.flags import load_config
from experiments._run.pipeline import run_experiment
from experiments._run.workdir import Workdir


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


def launch(*flags, module="experiments.launch", figures=False, **options):
    """Drawing is most of the time of a run this small."""
    undrawn = (
        "import runpy; from fovjax.report import page; page._save = lambda *_: []; "
        f"runpy.run_module({module!r}, run_name='__main__')"
    )
    return python(*(["-m", module] if figures else ["-c", undrawn]), *flags, **options)


def again(workdir, flags, *more, config="quickstart"):
    return run_experiment(load_config(config, [*flags, *more]), Workdir(workdir))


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
