"""The README's example and every command, run from the built wheel, outside the checkout."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hatchling.builders.wheel import WheelBuilder

from fovjax.cli import main
from tests import docs
from tests.arrays import assert_allclose

pytestmark = pytest.mark.slow

HELP = """
import contextlib, importlib.metadata, sys
import fovjax
print(fovjax.__file__)
wheel = next(importlib.metadata.distributions(name="fovjax", path=["site"]))
main = wheel.entry_points["fovjax"].load()
for command in ("", *"predict evaluate inspect export sample saliency tile serve".split()):
    with contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
print("Imported:", {"jax", "pandas"} & set(sys.modules))
"""
README_CHECKS = """
segment, centers = forecast.during(22.0, 24.0), forecast.centers()
chosen, levels = segment.select_tiles(6, 12), segment.plan(sizes, 2e7)
assert centers.shape == (10, 2) and 8 < chosen.sum() < 60
row, column = int((90 - centers[2, 1]) // 30), int((180 + centers[2, 0]) // 30)
assert chosen[0, row, column] and levels[row, column] == 3
"""
API_CHECKS = """
assert forecasts[1].times[0] == 0 and abs(forecasts[0].mean - forecast.mean).max() < 1e-4
assert 19 < forecast.centers()[0, 0] < 45  # The head is at 19° and turning right.
"""
# The Python API's answers to the requests of `--json` and of the StableHLO example.
EXPECTED = """
import numpy as np
predictor, traces = fovjax.load(), fovjax.read_traces("traces.csv")["dive"]
live = predictor.predict(traces["003"], fovjax.Audience(traces), 7.5)
np.savez("json.npz", centers=live.centers(), selected=live.select_tiles(6, 12))
me, *others = (fovjax.Trace(np.arange(60), [90] * 60, [0] * 60, k) for k in range(6))
live = predictor.predict(me, fovjax.Audience(others), 42.0)
np.savez("live.npz", live.mean, live.centers(), live.tiles(6, 12))
"""
# Scoring and training get a part of the table. With at most 32 windows in each split, both use
# the same programs for small batches. Figures are drawn in one format.
FEWER = """
import pandas as pd
table = pd.read_csv("traces.csv").query("video < 'e' and viewer <= 8 and time < 30")
table.query("video != 'concert' or time < 21").to_csv("few.csv", index=False)
from fovjax.report import page
page._FORMATS = ("png",)
"""
# A process in which JAX has run must not fork, and `evaluate` has already drawn the figures.
LAUNCH = """
import runpy
from fovjax._runtime import helpers
from fovjax.report import page
helpers.start, page._save = lambda _: None, lambda *_: []
sys.argv = {}
runpy.run_module(sys.argv[0], run_name="__main__")
"""
QUICK = (
    "train.steps=2",
    "models=crowd",
    "sweep.learning_rates=1e-4",
    "per_model.crowd.validation_windows=8",
    "per_model.crowd.batch=2",
    "per_model.crowd.validations=1",
)


def on_fewer(words, *more):
    return [*(word.replace("traces.csv", "few.csv") for word in words), *more]


def python(home, code):
    env = os.environ | {"PYTHONPATH": str(home / "site"), "TFDS_DATA_DIR": str(home / "tfds")}
    options = {"cwd": home, "env": env, "capture_output": True, "encoding": "utf-8"}
    done = subprocess.run([sys.executable, "-c", code], check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with the wheel unpacked in `site`, which comes before the checkout on the path."""
    home = tmp_path_factory.mktemp("home")
    (wheel,) = WheelBuilder(str(docs.ROOT)).build(directory=str(home), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(home / "site")
    return home


@pytest.fixture(scope="module")
def printed(home):
    """What each step printed. One process runs them all, so that they share imports and traces."""
    steps = {"help": HELP}
    for words in docs.commands("docs/commands.md", "fovjax"):
        steps[words[0]] = f"main({words})"
        if words[0] == "evaluate":
            steps["evaluate"] = f"{FEWER}main({on_fewer(words, '--stride=50')})"
    request = "predict traces.csv --video=dive --viewer=003 --now=7.5 --tiles=6x12 --json"
    steps["json"] = f"main({request.split()})"
    steps["expected"] = EXPECTED
    steps["readme"] = docs.blocks("README.md")[0] + README_CHECKS
    steps["api"] = docs.blocks("docs/api.md")[0] + API_CHECKS
    steps["tutorial"] = "".join(docs.blocks("docs/tutorial_player.md"))
    (launch,) = docs.commands("docs/commands.md", "python -m")
    steps["launch"] = LAUNCH.format(on_fewer(launch, *(f"--config.{x}" for x in QUICK)))
    output = python(home, "\nprint(end='\\0')\n".join(steps.values()))
    return dict(zip(steps, output.split("\0"), strict=True))


def test_the_wheel_has_small_weights_and_no_benchmarks(home):
    assert 1e5 < sum(x.stat().st_size for x in (home / "site/fovjax/pretrained").rglob("*")) < 3e6
    assert not (home / "site/experiments/benchmarks").exists()


def test_help_has_an_example_and_does_not_import_jax(printed, home):
    assert printed["help"].startswith(str(home / "site"))
    assert printed["help"].count("Example: fovjax") == 8
    assert printed["help"].endswith("Imported: set()\n")


def test_what_the_commands_print_and_write(printed, home):
    assert "Viewer 007 of coaster from 20 s, with 19 others" in printed["predict"]
    assert "Tiles to fetch for 90% of the view" in printed["predict"]
    row = " ".join(printed["inspect"].splitlines()[2].split())
    assert row == "coaster 20 20 12,000 0.0 to 59.9 10 0 0.0 0"
    for name in ("out.png", "where.png", "scores/figures/hit_rate_by_second.png"):
        assert (home / name).read_bytes().startswith(b"\x89PNG")
    scores = pd.read_csv(home / "scores/results.csv")
    mse = scores.query("metric == 'mse' and audience == 'all' and second.isna()").set_index("model")
    assert list(mse.index) == ["persistence", "knn", "average", "crowd"]
    assert mse["value"].idxmin() == "crowd"


def test_json_is_the_api(printed, home):
    answer, expected = json.loads(printed["json"]), np.load(home / "json.npz")
    assert_allclose(answer["centers"], expected["centers"])
    assert answer["selected"] == expected["selected"].tolist()


def test_the_stablehlo_runs_without_fovjax_and_agrees_with_it(printed, home):
    (example,) = docs.blocks("docs/stablehlo.md")
    blocked = "import sys; sys.modules['fovjax'] = sys.modules['flax'] = None\n"
    python(home, blocked + example + "np.savez('hlo.npz', mean[0], centers[0], tiles[0])")
    stored, live = (np.load(home / name).values() for name in ("hlo.npz", "live.npz"))
    for pair in zip(stored, live, strict=True):
        assert_allclose(*pair, atol=0.01)
    assert os.fsencode(home) not in (home / "crowd_hlo/model.mlirbc").read_bytes()


def test_fine_tuning_on_a_table_and_then_scoring_on_what_it_has_seen(printed, home, monkeypatch):
    assert "Custom: 16 test windows" in printed["launch"]
    monkeypatch.chdir(home)
    renamed = pd.read_csv("few.csv").query("video == 'coaster'").assign(video="ride")
    renamed.to_csv("ride.csv", index=False)
    with pytest.raises(SystemExit, match=r"trained or validated on .* 'ride'.*--allow-seen"):
        main(["evaluate", "ride.csv", "--out=no", "--model=runs/custom/export/crowd"])
    assert not (home / "no").exists()
