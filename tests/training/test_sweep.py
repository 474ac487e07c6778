import functools
import types

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import fovjax
from fovjax import InputError
from fovjax._runtime import compilation
from fovjax.data import protocol, simulation
from fovjax.models.tracing import initial_params, side_by_side
from fovjax.training import loop, sweep
from fovjax.training.recipe import Member, Recipe, Sweep
from fovjax.training.run import NOT_INITIALISED, Run, TrainingData
from fovjax.training.sweep import CompiledSweep
from tests.arrays import assert_allclose, assert_array_equal
from tests.helpers import tiny

pytestmark = pytest.mark.slow


class Follower(fovjax.Model):
    """It reads the others, and is far quicker to compile than the paper's models."""

    reads = ("others",)
    width: int = 4

    @nn.compact
    def __call__(self, window):
        others = window.others.moments[:, 10:].mean(axis=0)
        hidden = nn.tanh(nn.Dense(self.width)(jnp.hstack([window.past_moments, others])))
        return fovjax.Moments(nn.Dense(6)(hidden))


RECIPE = Recipe(steps=20, batch=8, targets_per_moment=2, validations=2)
RUN = Run(Follower(), RECIPE)
ADVANCE = jax.jit(RUN.advance)
MEMBERS = [Member(0, 0.01, 10), Member(1, 0.01, 10), Member(0, 0.003, 10)]
MEMBERS += [Member(0, 0.01, 3), Member(2, 1e30, 10), Member(2, 1e3, 10)]


@pytest.fixture(scope="module")
def data():
    train = [v for video in range(3) for v in simulation.simulate(0, video, 4 + video, 22)]
    validation = simulation.simulate(0, 3, 5, 22)
    return TrainingData.of(
        protocol.window_set(train, protocol.TRAIN),
        protocol.window_set(validation, protocol.VALIDATION),
        RUN,
    )


def finish(data, members, *arguments, run=RUN, ends_with_group=None, **options):
    compiled = CompiledSweep(run, members, data, *arguments, **options)
    assert ends_with_group in (None, compiled.group)
    *_, state = compiled.rounds(sweep.start(run, members, data))
    return state


@pytest.fixture(scope="module")
def swept(data):
    return finish(data, MEMBERS, jax.devices()[:1], group=6)


def pick(state, index):
    return jax.tree.map(lambda x: x[index], state)


def blank(run, data):
    return pick(sweep.start(run, MEMBERS[:1], data), 0)


def assert_close(a, b):
    jax.tree.map(functools.partial(assert_allclose, atol=1e-4, rtol=0), a, b)


@pytest.mark.parametrize("model", [RUN.model, tiny("ame_location")], ids=lambda x: type(x).__name__)
def test_each_member_matches_its_solo_run(data, swept, model):
    run, advance = Run(model, RECIPE), ADVANCE
    if run != RUN:
        advance = jax.jit(run.advance)
        swept = finish(data, MEMBERS, jax.devices()[:1], run=run, group=6)
    for index, member in enumerate(MEMBERS[:4]):
        state = blank(run, data)
        for _ in range(RECIPE.rounds):
            state = advance(data, member, state)
        assert_close(state, pick(swept, index))
    assert len(set(swept.best_loss[:4])) == 4


def test_a_long_round_draws_the_same_batches_step_by_step(data, swept, monkeypatch):
    monkeypatch.setattr("fovjax.training.run._MOST_DRAWN", 0)
    assert_close(finish(data, MEMBERS[:1]), pick(swept, slice(1)))


def test_crowd_in_bfloat16_follows_float32_and_keeps_its_state_in_float32(data):
    recipe = RECIPE.model_copy(update={"optimizer": "muon", "weight_decay": 0.2})
    model, member = tiny("crowd").clone(paths=False), Member(0, 3e-3, 10)
    runs = [Run(model, recipe, bfloat16) for bfloat16 in (False, True)]
    params = initial_params(model, jax.random.key(0))

    @functools.partial(jax.jit, static_argnums=0)
    def ten_steps(run):
        def step(carry, index):
            return run.step(data, member, carry, run.draw(data, member, index))

        first = run.carry(params, run.optimizer(member).init(params))
        last, losses = jax.lax.scan(step, first, jnp.arange(10))
        return last._replace(rounded={}), losses.mean()

    (exact, exact_loss), (rounded, rounded_loss) = map(ten_steps, runs)
    assert jax.tree.map(lambda x: x.dtype, rounded) == jax.tree.map(lambda x: x.dtype, exact)
    assert 0 < abs(rounded_loss / exact_loss - 1) < 0.01
    moved = [ravel_pytree(x.params)[0] - ravel_pytree(params)[0] for x in (exact, rounded)]
    assert np.corrcoef(moved)[0, 1] > 0.9


def test_two_devices_that_share_five_members_match_one(data, swept):
    assert len(jax.devices()) == 2
    shared = finish(data, MEMBERS[:5])
    assert len(shared.round) == 5
    assert_close(pick(shared, slice(4)), pick(swept, slice(4)))


def test_a_sweep_too_large_for_memory_runs_in_groups(data, swept):
    options = {"devices": jax.devices()[:1], "room": 1, "group": 3}
    assert_close(finish(data, MEMBERS[:3], ends_with_group=1, **options), pick(swept, slice(3)))


@pytest.mark.parametrize("group", [2, 3])
def test_groups_with_padding_match_members_run_alone(data, swept, group):
    members = [MEMBERS[k] for k in (3, 2, 1, 4, 0)]
    grouped = finish(data, members, jax.devices()[:1], group=group, ends_with_group=group)
    assert_close(pick(grouped, [4, 2, 1, 0]), pick(swept, slice(4)))  # `swept` matches solo runs.


def like_a_tpu(monkeypatch, most):
    """A compiler that refuses a group above some size, and does not say what a program needs."""

    def compile_or_refuse(compiled):
        if compiled.group > most:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in hbm.")
        return types.SimpleNamespace(memory_analysis=lambda: None)

    monkeypatch.setattr(CompiledSweep, "_compile", compile_or_refuse)


def test_a_sweep_that_the_compiler_refuses_is_split(data, monkeypatch):
    like_a_tpu(monkeypatch, most=4)
    assert CompiledSweep(RUN, MEMBERS, data, jax.devices()[:1], group=6).group == 3


def test_one_member_that_does_not_fit_names_what_to_change(data, monkeypatch):
    like_a_tpu(monkeypatch, most=0)
    with pytest.raises(InputError, match="Lower its `batch` from 8, or set its `remat`"):
        CompiledSweep(Run(tiny("convlstm"), RECIPE), MEMBERS, data, group=2)


def test_first_weights_need_no_program_of_their_own(data, caplog):
    run = Run(RUN.model.clone(width=7), RECIPE)
    with jax.log_compiles():
        state = sweep.start(run, MEMBERS, data)
    assert "Compiling" not in caplog.text
    assert (state.round == NOT_INITIALISED).all()


def test_members_of_a_convolution_take_turns_on_any_device():
    assert side_by_side(RUN.model, "gpu")
    assert not side_by_side(RUN.model, "cpu")
    assert not side_by_side(tiny("convlstm"), "tpu")


def test_divergence_is_found_whether_or_not_it_is_finite(swept):
    assert np.isfinite(swept.train_loss[5]).all()
    assert [pick(swept, k).has_diverged() for k in range(6)] == [False] * 4 + [True] * 2


def test_the_best_parameters_are_kept(data):
    member = MEMBERS[0]
    good = ADVANCE(data, member, blank(RUN, data))
    worse = ADVANCE(data, member._replace(learning_rate=30.0), good)
    assert worse.validation_loss[1] > worse.validation_loss[0] == worse.best_loss
    jax.tree.map(assert_array_equal, worse.best_params, good.params)


def test_the_loss_stops_at_the_horizon(data, swept):
    params, validate = pick(swept, 0).params, jax.jit(RUN.validate)
    # Spoil one target's seconds from 13 s on, and validate on their window at 10 s alone.
    corpus, (_, now, viewing) = data.validation, data.validation_addresses
    first = data.validation_real & (now == 300)[..., None]
    first &= viewing == (target := viewing[first][0])
    moments = corpus.seconds.moments.at[:, corpus.offset[target] + np.arange(13, 22)].multiply(-1)
    spoiled = corpus._replace(seconds=corpus.seconds._replace(moments=moments))

    def changes(horizon):
        a, b = (
            validate(data._replace(validation=c, validation_real=first), member, params)
            for c in (corpus, spoiled)
            for member in [Member(0, 0.01, horizon)]
        )
        return bool(a != b)

    assert [changes(3), changes(4)] == [False, True]


def test_a_batch_takes_distinct_targets_of_one_instant_and_favours_no_window(data):
    run = Run(RUN.model, Recipe(batch=60_000, targets_per_moment=3))
    video, now, viewing = map(np.asarray, jax.jit(run.sample)(data, jax.random.key(0)))
    assert (np.diff(np.sort(viewing), axis=1) > 0).all()
    assert (np.array([0] * 4 + [1] * 5 + [2] * 6)[viewing] == video[:, None]).all()
    _, counts = np.unique(viewing * 1000 + now[:, None], return_counts=True)
    assert len(counts) == len(data.instant)
    assert counts.std() < 0.08 * counts.mean()


def test_an_interrupted_run_resumes_to_the_same_state(data, swept, tmp_path, monkeypatch, capsys):
    def train():
        training = loop.Training("m", RUN, MEMBERS[:2], lambda: data, tmp_path / "ckpt")
        with compilation.background() as pool:
            training.compile_in(pool)
            return training.train_to_end(tmp_path / "tb")

    rounds, advance = [], CompiledSweep.advance

    def interrupted(compiled, state):
        rounds.append(int(state.round[0]))
        if len(rounds) == 2:
            raise KeyboardInterrupt
        return advance(compiled, state)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 1e9)  # The interruption itself must save.
    monkeypatch.setattr(CompiledSweep, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train()
    assert_close(train(), pick(swept, slice(2)))
    assert_close(train(), pick(swept, slice(2)))
    assert rounds == [NOT_INITIALISED, 1, 1]

    max((tmp_path / "ckpt/2").rglob("d/*"), key=lambda file: file.stat().st_size).write_bytes(b"")
    assert_close(train(), pick(swept, slice(2)))
    assert rounds == [NOT_INITIALISED, 1, 1, 1]
    assert "Falling back to the checkpoint before it" in capsys.readouterr().err


def test_fine_tuning_keeps_its_start_unless_it_does_better(data, swept):
    params = pick(swept, 0).best_params
    state = pick(sweep.start(RUN, MEMBERS[1:2], data, params), 0)
    assert_allclose(state.best_loss, swept.best_loss[0], 1e-5)
    worse = ADVANCE(data, MEMBERS[1]._replace(learning_rate=30.0), state)
    jax.tree.map(assert_array_equal, worse.best_params, params)


def test_even_videos_draws_a_video_by_the_root_of_its_windows(data):
    run = Run(RUN.model, Recipe(batch=60_000, even_videos=True))
    video, _, viewing = map(np.asarray, jax.jit(run.sample)(data, jax.random.key(0)))
    assert_allclose(
        np.bincount(video) / 60_000, np.sqrt([4, 5, 6]) / np.sqrt([4, 5, 6]).sum(), 0.02
    )
    assert len(np.unique(viewing)) == 15


@pytest.mark.parametrize("name", ["ame_location", "crowd"])
def test_the_training_step_lowers_for_cuda_and_tpu(data, name):
    model = tiny(name)
    run = Run(model, Recipe(**{**model.recipe, "batch": 2}), bfloat16=True)
    state, members = sweep.state_shapes(run, MEMBERS[:2]), sweep.stack(MEMBERS[:2])
    advance = jax.jit(jax.vmap(run.advance, in_axes=(None, 0, 0)))
    exported = jax.export.export(advance, platforms=["cuda", "tpu"])(data, members, state)
    assert len(exported.out_avals) == len(jax.tree.leaves(state))
    assert "custom_call @lapack" not in exported.mlir_module()


def test_a_sweep_is_every_combination():
    assert len(set(Sweep(seeds=(0, 1), learning_rates=(1, 2, 3), horizons=(1, 5)).members)) == 12
