"""`fovjax.fit`, from traces in memory to a saved model and a table."""

import functools
import logging
import re
from collections.abc import Callable

import flax.linen as nn
import jax
import numpy as np
import pytest

import fovjax
import tfds_builders
from fovjax import InputError, exports, sphere
from fovjax._runtime import devices
from fovjax.data import simulation
from fovjax.models import modes
from fovjax.training.sweep import CompiledSweep
from tests import docs
from tests.arrays import assert_allclose
from tests.own_models import Noisy

pytestmark = pytest.mark.slow

RECIPE = {"steps": 8, "batch": 8, "validations": 2, "learning_rates": (0.03,)}


def traces(*videos):
    time = np.arange(22 * 30) / 30
    return {
        f"v{video}": {
            x.viewer: fovjax.Trace(time, *sphere.to_lonlat(x.track.directions), x.viewer)
            for x in simulation.simulate(0, video, 3, 22)
        }
        for video in videos
    }


TRAIN, VALIDATION, TEST = traces(0, 1), traces(2), traces(3)


@pytest.fixture(scope="module")
def swept():
    grid, compiled = {"width": (5, 3), "rate": (0, 0.5), "weight_decay": (0, 0.1, 1, 9)}, []
    with pytest.MonkeyPatch.context() as patch:
        original = CompiledSweep._compile
        patch.setattr(CompiledSweep, "_compile", lambda x: compiled.append(x) or original(x))
        run = fovjax.fit(Noisy(), TRAIN, VALIDATION, seeds=(0, 1), grid=grid, **RECIPE)
    return run, len(compiled)


def test_a_grid_compiles_once_for_each_shape_and_chooses_by_validation(swept):
    run, compilations = swept
    assert compilations == 2
    members = run.members
    assert len(members) == members["validation_loss"].nunique() == 32
    (best,) = members[members["best"]].itertuples()
    assert best.settings == members.groupby("settings")["validation_loss"].mean().idxmin()
    assert (
        best.settings == f"rate={best.rate:g};weight_decay={best.weight_decay:g};width={best.width}"
    )
    said = run.predictor.export.description
    assert said.settings == {"width": best.width, "rate": best.rate}
    assert said.config["recipe"]["weight_decay"] == best.weight_decay
    assert said.validation_loss == best.validation_loss


@pytest.mark.parametrize(("rate", "decay"), [(0.0, 0.0), (0.5, 9.0)])
def test_a_member_of_a_grid_equals_the_same_run_alone(swept, rate, decay):
    model, run = Noisy(width=3, rate=rate), swept[0]
    alone = fovjax.fit(model, TRAIN, VALIDATION, seeds=[1], weight_decay=decay, **RECIPE)
    (index,) = run.members.query(
        "width == 3 and rate == @rate and weight_decay == @decay and seed == 1"
    ).index
    assert_allclose(alone.members["validation_loss"], run.members["validation_loss"][index], 1e-5)
    params = alone.scored.params[0], run.scored.params[index]
    jax.tree.map(functools.partial(assert_allclose, atol=1e-5), *params)


def test_every_member_is_scored_as_its_own_export_would_be(swept, tmp_path):
    run = swept[0]
    run.save(tmp_path / "best")
    loaded = fovjax.load(tmp_path / "best", model=Noisy)
    statistics = modes.split(loaded.export.params)[1]["batch_stats"]["BatchNorm_0"]
    assert np.all(statistics["mean"] != 0)
    index = run.members.query("width != @loaded.export.model.width").index[-1]
    model = Noisy(width=int(run.members["width"][index]))
    other = exports.Export(
        exports.Description.of(model), model, run.scored.params[index], loaded.export.spread
    )
    models = {"all": run, "best": loaded, "other": fovjax.Predictor(other)}
    scores = fovjax.evaluate(models, TEST)
    mse = scores[scores["second"].isna()].query("metric == 'mse'").groupby("model")
    every, best = mse.get_group("all"), mse.get_group("best")
    assert every["settings"].tolist() == run.members["settings"].tolist()
    assert best["settings"].item() == run.members.query("best")["settings"].item()
    values = every["value"].to_numpy()
    assert_allclose(best["value"], values[run.members["best"]], 1e-5)
    assert_allclose(mse.get_group("other")["value"], values[index], 1e-5)
    with pytest.raises(InputError, match="trained or validated on 1 of the 1 videos"):
        fovjax.evaluate({"best": loaded}, {"renamed": TRAIN["v0"]})


def test_saving_never_replaces_other_files(swept, tmp_path):
    (mine := tmp_path / "arrays/notes.txt").parent.mkdir()
    mine.write_text("mine")
    for path in (tmp_path, mine.parent, mine):
        with pytest.raises(InputError, match="would be overwritten"):
            swept[0].save(path)
    assert mine.read_text() == "mine"


def test_a_model_from_a_notebook_may_have_any_settings_and_helpers_that_change(tmp_path):
    class Mine(fovjax.Model):
        sizes: list
        activation: Callable = functools.partial(nn.leaky_relu, negative_slope=0.1)

        @nn.compact
        def __call__(self, window):
            return fovjax.Moments(helper(self.activation(nn.Dense(6)(window.past_moments))))

    other = functools.partial(nn.leaky_relu, negative_slope=0.5)
    options = RECIPE | {"seeds": 0}
    for helper in (nn.tanh, lambda x: 0 * x):  # noqa: B007
        run = fovjax.fit(Mine([3], other), TRAIN, VALIDATION, **options)
        angles = np.median(run.predictor.export.spread)
    assert angles == pytest.approx(
        np.median(fovjax.fit(Nowhere, TRAIN, VALIDATION).predictor.export.spread)
    )
    run.save(tmp_path)
    assert fovjax.load(tmp_path, model=Mine((), other)).export.is_same(run.predictor.export)
    with pytest.raises(InputError, match=r"activation = <leaky_relu\(negative_slope=0.5\)>"):
        fovjax.load(tmp_path, model=Mine)


class Nowhere(fovjax.Model):
    learned = False

    def __call__(self, window):
        return fovjax.Moments(0 * window.past_moments)


def test_a_baselines_setting_is_chosen_by_validation_too():
    run = fovjax.fit("knn", TRAIN, VALIDATION, grid={"k": (1, 2)})
    assert run.members["validation_loss"].nunique() == 2
    assert run.predictor.export.model.k == run.members.set_index("k")["validation_loss"].idxmin()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Noisy, {"grid": {"widht": (1, 2)}}, "cannot sweep widht for Noisy.*nearest is 'width'"),
        (Noisy, {"grid": {"learning_rate": (1, 2)}}, "`learning_rates`"),
        (Noisy, {"grid": {"width": (1, 2.5)}}, "grid's setting width = 2.5"),
        (Noisy, {"grid": {"clip": (1, 1.0)}}, "twice"),
        (Noisy, {"grid": {"clip": (-1,)}}, "clip = -1"),
        (Noisy, {"grid": {"clip": ()}}, "at least 1"),
        (Noisy, {"grid": {"targets_per_moment": (1, 3)}}, "multiple of 3"),
        (Noisy, {"stepz": 3}, "nearest is 'steps'"),
        (Noisy, {"history": 11}, "`history` of 1 to 10"),
        ("transformer", {}, "Unknown model"),
        ("convlstm_saliency", {}, "needs saliency maps"),
    ],
)
def test_what_cannot_be_trained_is_refused_at_once(model, options, message):
    with pytest.raises(InputError, match=message):
        fovjax.fit(model, TRAIN, VALIDATION, **options)


def test_a_cpu_that_jax_has_not_split_is_split_for_training_alone(monkeypatch):
    monkeypatch.setattr(devices, "_is_cpu_count_set", lambda: False)
    monkeypatch.setattr(devices, "cores", lambda: 2)
    found = devices.for_training(4)
    assert len(found) == 2
    assert not set(found) & set(jax.devices())


def test_members_may_differ_in_their_steps_and_one_that_diverged_is_listed_last(monkeypatch):
    monkeypatch.setattr(devices, "_is_cpu_count_set", lambda: False)  # As in a notebook.
    options = RECIPE | {"learning_rates": (1e30, 0.01), "grid": {"steps": (4, 8)}}
    run = fovjax.fit(Noisy, TRAIN, VALIDATION, **options)
    assert run.members["validation_loss"].isna().tolist() == [False, False, True, True]
    curves = run.scored.result.curves
    assert [curves.steps[curves.validated(k)].tolist() for k in (0, 1)] == [[2, 4], [4, 8]]


def test_the_tutorial_goes_from_a_transformer_to_a_table(tmp_path, monkeypatch, capsys, caplog):
    fit, small = fovjax.fit, {"videos": 12, "viewers": 3, "seconds": 20, "data_dir": tmp_path}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fovjax, "fit", lambda *x, **named: fit(*x, **named | RECIPE))
    monkeypatch.setattr(
        tfds_builders, "Simulated", functools.partial(tfds_builders.Simulated, **small)
    )
    cells = {"__name__": "__main__"}
    with caplog.at_level(logging.INFO, "fovjax"):
        exec("\n".join(docs.blocks("docs/tutorial_research.md")[1:]), cells)
    assert len(cells["run"].members) == 8
    printed = capsys.readouterr()
    assert printed.err.count("compiling a sweep of 4") == 2
    assert printed.out.rstrip().endswith(r"\end{tabular}")
    assert r"within\_30" in printed.out
    assert r"$\pm$" in printed.out
    assert "intervals for new videos and new viewers" in printed.out
    assert re.search(r"Watcher & [\d.]+ & \S+ \[\S+, \S+\]", printed.out)
    loaded = fovjax.load("transformer", model=cells["Transformer"])
    assert loaded.export.is_same(cells["run"].predictor.export)
