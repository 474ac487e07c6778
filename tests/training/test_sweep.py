import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fovjax.data import protocol, simulation
from fovjax.settings import Member, Recipe, Sweep
from fovjax.training import loop
from fovjax.training.run import Run
from fovjax.training.sweep import CompiledSweep, training_data
from tests.helpers import tiny

RECIPE = Recipe(steps=20, batch=8, targets_per_moment=2, validations=2)
RUN = Run(tiny("ame_location"), RECIPE)
MEMBERS = [Member(0, 0.01, 10), Member(1, 0.01, 10), Member(0, 0.003, 10)]
MEMBERS += [Member(0, 0.01, 3), Member(2, 1e30, 10), Member(2, 1e3, 10)]


@pytest.fixture(scope="module")
def data():
    train = [v for video in range(3) for v in simulation.simulate(0, video, 4 + video, 22)]
    validation = simulation.simulate(0, 3, 5, 22)
    return training_data(
        protocol.window_set(train, protocol.TRAIN),
        protocol.window_set(validation, protocol.VALIDATION),
    )


def finish(sweep):
    state = sweep.place(sweep.start())
    for _ in range(RECIPE.rounds):
        state = sweep.advance(state)
    return sweep.fetch(state)


@pytest.fixture(scope="module")
def swept(data):
    return finish(CompiledSweep(RUN, MEMBERS, data, jax.devices()[:1]))


def pick(state, index):
    return jax.tree.map(lambda x: x[index], state)


def assert_close(a, b):
    jax.tree.map(functools.partial(assert_allclose, atol=1e-4, rtol=0), a, b)


def test_each_member_matches_its_solo_run(data, swept):
    advance = jax.jit(RUN.advance)
    for index, member in enumerate(MEMBERS[:4]):
        state = RUN.start(member)
        for _ in range(RECIPE.rounds):
            state = advance(data, member, state)
        assert_close(state, pick(swept, index))
    assert len(set(swept.best_loss[:4])) == 4


def test_four_devices_match_one(data, swept):
    assert len(jax.devices()) == 4
    spread = finish(CompiledSweep(RUN, MEMBERS, data))
    assert len(spread.round) == len(MEMBERS)
    assert_close(pick(spread, slice(4)), pick(swept, slice(4)))


def test_a_sweep_too_large_for_memory_runs_in_groups(data, swept):
    sweep = CompiledSweep(RUN, MEMBERS[:3], data, jax.devices()[:1], memory=1)
    assert sweep.group == 1
    assert_close(finish(sweep), pick(swept, slice(3)))


def test_divergence_is_found_whether_or_not_it_is_finite(swept):
    assert np.isfinite(swept.train_loss[5]).all()
    assert loop.diverged(swept).tolist() == [False] * 4 + [True] * 2


def test_the_best_parameters_are_kept(data):
    member = MEMBERS[0]
    advance = jax.jit(RUN.advance)
    good = advance(data, member, RUN.start(member))
    worse = advance(data, member._replace(learning_rate=30.0), good)
    assert worse.validation_loss[1] > worse.validation_loss[0] == worse.best_loss
    jax.tree.map(assert_array_equal, worse.best_params, good.params)


def test_the_loss_stops_at_the_horizon(data):
    params, validate = RUN.start(MEMBERS[0]).params, jax.jit(RUN.validate)
    # Spoil all frames from 13 s on: those of the target only, as the others are read elsewhere.
    corpus = data.validation
    frames = 30 * corpus.offset[:, None] + np.arange(390, 660)[None]
    spoiled = corpus._replace(directions=corpus.directions.at[frames].multiply(-1))
    first = jax.tree.map(lambda x: x[:5], data.validation_addresses)

    def changes(horizon):
        a, b = (
            validate(data._replace(validation=c, validation_addresses=first), member, params)
            for c in (corpus, spoiled)
            for member in [Member(0, 0.01, horizon)]
        )
        return bool(a != b)

    assert [changes(3), changes(4)] == [False, True]


def test_a_batch_takes_distinct_targets_of_one_moment_and_favours_no_window(data):
    run = Run(RUN.model, Recipe(batch=60_000, targets_per_moment=3))
    video, now, viewing = map(np.asarray, run.sample(data, jax.random.key(0)))
    assert (np.diff(np.sort(viewing), axis=1) > 0).all()
    assert (np.array([0] * 4 + [1] * 5 + [2] * 6)[viewing] == video[:, None]).all()
    _, counts = np.unique(viewing * 1000 + now[:, None], return_counts=True)
    assert len(counts) == len(data.moment)
    assert counts.std() < 0.08 * counts.mean()


def test_an_interrupted_run_resumes_to_the_same_state(data, swept, tmp_path, monkeypatch):
    def train():
        return loop.train("m", RUN, MEMBERS[:2], data, tmp_path / "ckpt", tmp_path / "tb")

    rounds, advance = [], CompiledSweep.advance

    def interrupted(sweep, state):
        rounds.append(int(state.round[0]))
        if len(rounds) == 2:
            raise KeyboardInterrupt
        return advance(sweep, state)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(CompiledSweep, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train()
    assert_close(train(), pick(swept, slice(2)))
    assert_close(train(), pick(swept, slice(2)))
    assert rounds == [0, 1, 1]


def test_a_sweep_is_every_combination():
    assert len(set(Sweep(seeds=(0, 1), learning_rates=(1, 2, 3), horizons=(1, 5)).members)) == 12
