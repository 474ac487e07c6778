"""The README's example and every command, run from the built wheel, outside the checkout."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import fovjax
from fovjax.cli import main
from tests import docs
from tests.arrays import assert_allclose
from tests.launcher.tiny import python, rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with the wheel installed in `site`, which comes before the checkout on the path."""
    home = tmp_path_factory.mktemp("home")
    built = python("-m", "hatchling", "build", "-t", "wheel", "-d", home, cwd=docs.ROOT)
    assert built.returncode == 0, built.stderr
    done = python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        home / "site",
        *home.glob("*.whl"),
    )
    assert done.returncode == 0, done.stderr
    assert not (home / "site/experiments/benchmarks").exists()
    return home


@pytest.fixture(scope="module")
def run(home):
    def run(*command):
        program = [home / "site/bin/fovjax"] if command[0] == "fovjax" else []
        env = os.environ | {"PYTHONPATH": str(home / "site"), "TFDS_DATA_DIR": str(home / "tfds")}
        done = subprocess.run(
            [sys.executable, *program, *command[1:]],
            cwd=home,
            env=env,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert str(home / "site") in run("python", "-c", "import fovjax; print(fovjax.__file__)")
    return run


@pytest.fixture(scope="module")
def printed(run):
    fewer = {"evaluate": ["--stride=50"]}
    commands = docs.commands("docs/commands.md", "fovjax")
    first, *rest = ([*x, *fewer.get(x[0], [])] for x in commands)
    # One process for all but the first spares most of the imports.
    script = f"from fovjax.cli import main\nfor x in {rest}: main(x); print(end='\\0')"
    outputs = run("fovjax", *first), *run("python", "-c", script).split("\0")[:-1]
    return dict(zip((x[0] for x in commands), outputs, strict=True))


def test_help_has_an_example_and_does_not_import_jax(run):
    script = """
import contextlib, sys
from fovjax.cli import main
for command in ("", "predict", "evaluate", "inspect", "export", "sample", "saliency"):
    with contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
assert not {"jax", "pandas"} & set(sys.modules)
"""
    assert run("python", "-c", script).count("Example: fovjax") == 6


def test_the_shipped_weights_are_small(home):
    assert sum(x.stat().st_size for x in (home / "site/fovjax/pretrained").rglob("*")) < 3e6


def test_what_the_commands_print_and_write(printed, home):
    assert "Viewer 007 of coaster from 20 s, with 19 others" in printed["predict"]
    assert "Tiles to fetch for 90% of the view" in printed["predict"]
    assert printed["inspect"].splitlines()[2].split() == [
        "coaster",
        "20",
        "20",
        "12,000",
        "0.0",
        "to",
        "59.9",
        "10",
        "0",
        "0.0",
        "0",
    ]
    assert all(
        (home / name).read_bytes().startswith(b"\x89PNG") for name in ("out.png", "where.png")
    )
    mse = {
        x["model"]: float(x["value"])
        for x in rows(home / "scores", metric="mse", second="", audience="all")
    }
    assert min(mse, key=mse.get) == "crowd"
    assert list(mse) == ["persistence", "knn", "average", "crowd"]


def test_the_examples_of_the_readme_and_the_api_give_their_answers(printed, run):
    checks = {
        "README.md": """
segment, centers = forecast.during(22.0, 24.0), forecast.centers()
chosen, levels = segment.select_tiles(6, 12), segment.plan(sizes, 2e7)
assert centers.shape == (10, 2) and 8 < chosen.sum() < 60
row, column = int((90 - centers[2, 1]) // 30), int((180 + centers[2, 0]) // 30)
assert chosen[0, row, column] and levels[row, column] == 3
""",
        "docs/api.md": """
assert forecasts[1].times[0] == 0 and abs(forecasts[0].mean - forecast.mean).max() < 1e-4
assert 19 < forecast.centers()[0, 0] < 45  # The head is at 19° and turning right.
""",
    }
    script = "".join(docs.blocks(name)[0] + check for name, check in checks.items())
    run("python", "-c", script + "".join(docs.blocks("docs/tutorial_player.md")))


def test_the_stablehlo_runs_without_fovjax_and_agrees_with_it(printed, run, home):
    (example,) = docs.blocks("docs/stablehlo.md")
    blocked = "import sys; sys.modules['fovjax'] = sys.modules['flax'] = None\n"
    run("python", "-c", blocked + example + "np.savez('hlo.npz', mean[0], centers[0], tiles[0])")
    me, *others = (fovjax.Trace(np.arange(60), [90] * 60, [0] * 60, k) for k in range(6))
    live = fovjax.load().predict(me, fovjax.Audience(others), 42.0)
    for stored, expected in zip(
        np.load(home / "hlo.npz").values(),
        (live.mean, live.centers(), live.tiles(6, 12)),
        strict=True,
    ):
        assert_allclose(stored, expected, atol=0.01)
    assert os.fsencode(home) not in (home / "crowd_hlo/model.mlirbc").read_bytes()


def test_fine_tuning_on_a_table_and_then_scoring_on_what_it_has_seen(printed, run, home):
    (command,) = docs.commands("docs/commands.md", "python")
    quick = [
        "train.steps=2",
        "models=crowd",
        "sweep.learning_rates=1e-4",
        "eval.audiences=()",
        "per_model.crowd.validation_windows=64",
    ]
    assert "Custom: 100 test windows" in run("python", *command, *(f"--config.{x}" for x in quick))
    renamed = (home / "traces.csv").read_text().replace("coaster,", "ride,").splitlines()[:12001]
    (home / "renamed.csv").write_text("\n".join(renamed))
    with pytest.raises(SystemExit, match=r"trained or validated on .* 'ride'.*--allow-seen"):
        main(
            [
                "evaluate",
                str(home / "renamed.csv"),
                "--out",
                str(home / "no"),
                "--model",
                str(home / "runs/custom/export/crowd"),
            ]
        )
    assert not (home / "no").exists()


def test_json_is_the_api(printed, home, capsys):
    main(
        [
            "predict",
            str(home / "traces.csv"),
            "--video=dive",
            "--viewer=003",
            "--now=7.5",
            "--tiles=6x12",
            "--json",
        ]
    )
    traces = fovjax.read_traces(home / "traces.csv")["dive"]
    answer, live = (
        json.loads(capsys.readouterr().out),
        fovjax.load().predict(traces["003"], fovjax.Audience(traces), 7.5),
    )
    assert_allclose(answer["centers"], live.centers())
    assert answer["selected"] == live.select_tiles(6, 12).tolist()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict traces.csv --video=coster", "nearest is 'coaster'"),
        ("predict traces.csv --video=dive --viewer=7", "Unknown viewer of this video '7'"),
        ("predict missing.csv", "does not exist"),
        ("evaluate traces.csv --out=mine", "would be overwritten"),
        ("export knn --out=new", "is a baseline"),
        ("export crowd --out=mine", "other files in it"),
        ("sample --out=mine/results.csv", "exists"),
    ],
)
def test_a_fault_is_one_message_and_no_file_is_lost(printed, home, monkeypatch, command, message):
    monkeypatch.chdir(home)
    (home / "mine").mkdir(exist_ok=True)
    (home / "mine/results.csv").write_text("mine")
    with pytest.raises(SystemExit, match=message):
        main(command.split())
    assert (home / "mine/results.csv").read_text() == "mine"
