"""A user's own optimiser, schedule and loss, frozen parameters, and `fit`'s workdir."""

import functools
import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fovjax
from fovjax import InputError
from fovjax.training import loop
from fovjax.training.optimizers import Optimizer
from fovjax.training.recipe import Recipe, with_functions
from fovjax.training.sweep import CompiledSweep
from tests import docs
from tests.arrays import assert_allclose, assert_array_equal
from tests.own_models import Noisy
from tests.test_fitting import TRAIN, VALIDATION, traces

pytestmark = pytest.mark.slow

SHORT = {"steps": 7, "batch": 8, "validations": 2}  # The last round has a step to spare.


class Small(fovjax.Model):
    @nn.compact
    def __call__(self, window):
        change = nn.Dense(6, kernel_init=nn.initializers.zeros)(window.past_moments)
        return fovjax.Moments(window.last_moments[None] + change)


def angle(forecast, truth):
    return truth.average(truth.angles_to(forecast.mean))


def upward(forecast, truth):
    return (forecast.mean[:, 2] - 1) ** 2


def own_loss(forecast, truth):
    return forecast.loss(truth)


def fit(model=Small, train=TRAIN, **options):
    return fovjax.fit(model, train, VALIDATION, **SHORT | options)


def assert_same(first, second):
    jax.tree.map(functools.partial(assert_allclose, atol=1e-6), first, second)


DECAY = optax.linear_schedule(1.0, 0.2, 3)


@pytest.mark.parametrize(
    "make",
    [
        optax.lion,
        optax.adafactor,
        optax.lbfgs,
        optax.contrib.prodigy,
        optax.inject_hyperparams(optax.adam),
        lambda rate: optax.MultiSteps(optax.sgd(0.1), 2),
        functools.partial(optax.noisy_sgd, key=jax.random.key(0)),
        functools.partial(optax.sgd, momentum=0.9),
    ],
)
def test_an_optimiser_takes_the_steps_that_optax_takes_and_none_past_the_last(make):
    def loss(params):
        return sum(jnp.sum((x - 0.3) ** 4) for x in params.values())

    settings, _, given = with_functions({"optimizer": make, "schedule": DECAY, "steps": 3}, {})
    ours = Optimizer(Recipe(**settings), given, 0.1, 1e9, None)
    theirs = optax.with_extra_args_support(make(lambda step: 0.1 * DECAY(step)))

    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(loss)(params)
        return ours.update(grad, state, params, value=value, value_fn=loss)

    @jax.jit
    def expected_step(params, state):
        value, grad = jax.value_and_grad(loss)(params)
        updates, state = theirs.update(grad, state, params, value=value, grad=grad, value_fn=loss)
        return optax.apply_updates(params, updates), state

    start = {"kernel": jnp.float32([[1, -1], [0.5, 0]]), "bias": jnp.float32([0, 1])}
    found, expected = (start, ours.init(start)), (start, theirs.init(start))
    for _ in range(3):
        found, expected = step(*found), expected_step(*expected)
    assert_same(step(*found)[0], expected[0])
    assert loss(expected[0]) < loss(start)


def test_a_ready_made_optimiser_and_a_schedule_of_rates_hold_the_learning_rate():
    constant = optax.constant_schedule
    usual = fit(learning_rates=0.01, schedule=constant(1.0), optimizer=optax.adam)
    for options in ({"optimizer": optax.adam(0.01)}, {"schedule": constant(0.01)}):
        run = fit(**options)
        assert run.members["learning_rate"].item() == 1
        assert_same(run.scored.params, usual.scored.params)
        with pytest.raises(InputError, match="`learning_rates` must be 1"):
            fit(learning_rates=0.01, **options)


def test_an_optimiser_whose_state_begins_with_the_rate_gets_the_members_own():
    settings, _, given = with_functions({"optimizer": "rprop"}, {})
    ours, theirs = Optimizer(Recipe(**settings), given, 0.01, 1e9, None), optax.rprop(0.01)
    params = expected = gradient = {"bias": jnp.ones(2)}
    state, their_state = ours.init(params), theirs.init(params)
    for _ in range(3):
        params, state = ours.update(gradient, state, params)
        updates, their_state = theirs.update(gradient, their_state)
        expected = optax.apply_updates(expected, updates)
    assert_same(params, expected)


def test_a_models_own_weight_decay_is_not_added_to_a_ready_made_optimiser():
    class Decaying(Small):
        recipe = Small.recipe | {"weight_decay": 0.2}

    runs = (fit(model, optimizer=optax.adam(0.01)) for model in (Small, Decaying))
    assert_same(*(run.scored.params for run in runs))


def test_a_loss_trains_and_validates_and_a_grid_of_them_is_compared_by_the_forecasts_own():
    run = fit(loss=upward, learning_rates=0.1)
    bias = run.predictor.export.params["Dense_0"]["bias"]
    assert (bias != 0).tolist() == [False, False, True, False, False, False]
    rows = fovjax.evaluate({"": run}, VALIDATION, metrics=[upward], stride=3, allow_seen=True)
    own = rows.query("metric == 'upward'")["value"].iloc[0]
    assert run.members["validation_loss"].item() == pytest.approx(own, rel=1e-4)

    swept = fit(grid={"loss": (upward, None, angle)}, learning_rates=0.01, ahead=5)
    assert swept.members["loss"].fillna("").tolist() == [
        f"{__name__}:upward",
        "",
        f"{__name__}:angle",
    ]
    assert not swept.scored.result.diverged  # The angle begins at 0, where its slope is undefined.
    rows = fovjax.evaluate(
        {"": swept}, VALIDATION, metrics=[own_loss], ahead=5, stride=3, allow_seen=True
    )
    own = rows[rows["second"].isna()].query("metric == 'own_loss'")["value"]
    assert_allclose(swept.members["validation_loss"], own, 1e-4)


def test_frozen_parameters_and_their_statistics_stay_as_they_were():
    start = fit(Noisy, learning_rates=1e-6).predictor
    options = {"frozen": ("Dense_0", "Batch*"), "weight_decay": 0.5, "optimizer": "muon"}
    before, after = start.export.params, fit(Noisy, init_from=start, **options).scored.params[0]
    for name in ("Dense_0", "BatchNorm_0", "_statistics"):
        jax.tree.map(assert_array_equal, after[name], before[name])
    assert (after["Dense_1"]["kernel"] != before["Dense_1"]["kernel"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "lino"}, "Unknown optimizer 'lino'. The nearest is 'lion'"),
        ({"optimizer": lambda: optax.sgd(1)}, "It is called with a learning rate"),
        ({"optimizer": lambda rate: rate}, "must return an optax.GradientTransformation"),
        ({"schedule": optax.cosine_decay_schedule}, "must be a JAX function from a step"),
        ({"schedule": lambda step: 1.0 - step}, "one finite number of 0 or more"),
        ({"optimizer": optax.adam(0.1), "weight_decay": 0.1}, "Set it to 0"),
        ({"optimizer": optax.adam(0.1), "grid": {"weight_decay": (0.0, 0.1)}}, "Set it to 0"),
        ({"grid": {"optimizer": (optax.adam(0.1), "lion")}}, "mixes optimisers"),
        ({"grid": {"schedule": (None, optax.constant_schedule(0.01))}}, "mixes optimisers"),
        ({"loss": "mse"}, "as a function, or as package.module:function"),
        ({"loss": lambda forecast, truth: forecast.mean.sum()}, r"loss .* shape \(10,\)"),
        ({"frozen": "Dense0"}, "matches nothing.*Dense_0/"),
        ({"frozen": "*"}, "nothing to train"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_compiled(options, message, monkeypatch):
    monkeypatch.delattr(CompiledSweep, "_compile")
    with pytest.raises(InputError, match=message):
        fit(**options)


OWN = {"optimizer": optax.lion, "schedule": DECAY, "loss": angle, "seeds": (0, 1)}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workdir")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        return fit(workdir=folder, **OWN), folder


@pytest.fixture
def workdir(finished, tmp_path):
    return shutil.copytree(finished[1], tmp_path / "copy")


def test_a_resumed_fit_equals_an_unbroken_one(finished, workdir, monkeypatch):
    shutil.rmtree(workdir / "fit/Small/2")
    advance, rounds = CompiledSweep.advance, []
    monkeypatch.setattr(CompiledSweep, "advance", lambda *x: rounds.append(1) or advance(*x))
    for _ in range(2):
        assert fit(workdir=workdir, **OWN).predictor.export.is_same(finished[0].predictor.export)
        assert len(rounds) == 1


def test_a_sweep_in_a_workdir_can_grow(finished, workdir):
    options = OWN | {"grid": {"optimizer": (optax.lion, optax.sgd)}}
    grown = fit(workdir=workdir, **options)
    assert grown.members["optimizer"].tolist() == ["lion", "lion", "sgd", "sgd"]
    assert_same(grown.scored.params[:2], finished[0].scored.params)
    assert [x.name for x in workdir.glob("fit/Small/part_*")] == ["part_1"]


def edited_angle(forecast, truth):
    return 2 * truth.average(truth.angles_to(forecast.mean))


def angle_without_slope(forecast, truth):
    return jax.lax.stop_gradient(angle(forecast, truth))


edited_angle.__qualname__ = angle_without_slope.__qualname__ = "angle"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"optimizer": optax.sgd}, "optimizer = 'lion', not 'sgd'"),
        ({"schedule": optax.linear_schedule(1.0, 0.3, 3)}, "other code"),
        ({"loss": edited_angle}, "other code"),
        ({"loss": angle_without_slope}, "other code"),
        ({"frozen": "*/bias"}, "with frozen ="),
        ({"seeds": 0}, "a sweep can only grow"),
        ({"grid": {"loss": (angle, upward)}}, "another loss for validation"),
        ({"ahead": 5}, "ahead = 10, not 5"),
        ({"train": traces(0, 4)}, "from other traces"),
    ],
)
def test_any_other_change_is_refused_and_leaves_the_workdir_alone(workdir, changes, message):
    before = (workdir / "fit/Small/fingerprint.json").read_bytes()
    with pytest.raises(InputError, match=f"Cannot resume Small .*{message}"):
        fit(workdir=workdir, **OWN | changes)
    assert (workdir / "fit/Small/fingerprint.json").read_bytes() == before


def test_an_nnx_model_trains_as_the_guide_says(tmp_path):
    pytest.importorskip("flax.nnx", exc_type=ImportError)
    exec(docs.blocks("docs/add_a_model.md")[2], cells := {"__name__": "__main__"})
    with pytest.raises(InputError, match=r'Net is an NNX module.*"An NNX model"'):
        fit(cells["Net"])
    run = fit(cells["Wrapped"], learning_rates=0.03)
    curve = run.scored.result.curves.validation[0]
    assert curve[1] < curve[0]
    run.save(tmp_path)
    assert fovjax.load(tmp_path, model=cells["Wrapped"]).export.is_same(run.predictor.export)


def test_the_manuals_example_runs(tmp_path):
    def short(*arguments, **options):
        return fovjax.fit(*arguments, **options | SHORT | {"workdir": tmp_path})

    cells = {"train": TRAIN, "validation": VALIDATION, "__name__": "__main__", "short": short}
    exec(docs.blocks("docs/fit.md")[1].replace("fovjax.fit", "short"), cells)
    assert np.isfinite(cells["run"].members["validation_loss"]).all()
