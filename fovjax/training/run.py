"""One training run, as pure functions of its member. Its randomness is that of (seed, step)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Key, PRNGKeyArray

from fovjax.data.corpus import Corpus
from fovjax.data.frames import FUTURE
from fovjax.data.protocol import in_batches, thinned
from fovjax.data.windows import Address, gather_truth, gather_window
from fovjax.models.base import Model, Params, forecast, initial_params
from fovjax.settings import Member, Recipe


class TrainingData(NamedTuple):
    """The device arrays that all members share."""

    train: Corpus
    train_addresses: Address
    moment: Int[Array, "windows 2"]  # The first window of the same moment, and how many it has.
    validation: Corpus
    validation_addresses: Address


class RunState(NamedTuple):
    """All that a run needs to go on. A loss is NaN until its round is done."""

    round: Int[Array, ""]
    params: Params
    optimizer: optax.OptState
    best_params: Params
    best_loss: Float[Array, ""]
    train_loss: Float[Array, " rounds"]
    validation_loss: Float[Array, " rounds"]
    first_loss: Float[Array, ""]  # Of the first batch, before any update.


@dataclasses.dataclass(frozen=True)
class Run:
    """A model and its recipe. The sweep maps `start` and `advance` over members."""

    model: Model
    recipe: Recipe

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """Adam for a peak learning rate of 1. Each member scales the updates by its own."""
        steps = self.recipe.steps
        warmup = int(self.recipe.warmup * steps)
        schedule = optax.warmup_cosine_decay_schedule(1 / (warmup + 1), 1, warmup, steps)
        return optax.chain(optax.clip_by_global_norm(self.recipe.clip), optax.adam(schedule))

    def start(self, member: Member) -> RunState:
        """The state before the first step."""
        params = initial_params(self.model, _keys(member)[0])
        # Explicit types: a weakly typed leaf would compile `advance` a second time.
        unknown = jnp.full(self.recipe.rounds, jnp.nan, jnp.float32)
        optimizer, worst = self.optimizer.init(params), jnp.float32(jnp.inf)
        return RunState(jnp.int32(0), params, optimizer, params, worst, unknown, unknown, worst)

    def advance(self, data: TrainingData, member: Member, state: RunState) -> RunState:
        """Train for one round, validate, and keep the parameters if they are the best so far."""

        def step(
            carry: tuple[Params, optax.OptState], index: Int[Array, ""]
        ) -> tuple[tuple[Params, optax.OptState], Array]:
            params, optimizer = carry
            batch = self.sample(data, jax.random.fold_in(_keys(member)[1], index))
            loss, gradient = jax.value_and_grad(self._batch_loss)(params, data.train, batch, member)
            updates, optimizer = self.optimizer.update(gradient, optimizer, params)
            params = jax.tree.map(lambda p, u: p + member.learning_rate * u, params, updates)
            return (params, optimizer), loss

        indices = state.round * self.recipe.round_steps + jnp.arange(self.recipe.round_steps)
        (params, optimizer), losses = jax.lax.scan(step, (state.params, state.optimizer), indices)
        loss = self.validate(data, member, params)
        better = loss < state.best_loss  # Never so for NaN.
        return RunState(
            round=state.round + 1,
            params=params,
            optimizer=optimizer,
            best_params=optax.tree.where(better, params, state.best_params),
            best_loss=jnp.where(better, loss, state.best_loss),
            train_loss=state.train_loss.at[state.round].set(losses.mean()),
            validation_loss=state.validation_loss.at[state.round].set(loss),
            first_loss=jnp.where(state.round == 0, losses[0], state.first_loss),
        )

    def sample(self, data: TrainingData, key: PRNGKeyArray) -> Address:
        """Moments, each with `targets_per_moment` viewings. All windows are equally likely."""
        targets = self.recipe.targets_per_moment
        drawn = jax.random.randint(key, (self.recipe.batch // targets,), 0, len(data.moment))
        first, count = data.moment[drawn, :1], data.moment[drawn, 1:]
        neighbours = first + (drawn[:, None] - first + jnp.arange(targets)[None]) % count
        video, now, viewing = data.train_addresses
        return Address(video[drawn], now[drawn], viewing[neighbours])

    def validate(self, data: TrainingData, member: Member, params: Params) -> Float[Array, ""]:
        """The loss over the validation windows."""

        def batch_sums(batch: tuple[Address, Array]) -> Float[Array, " 2"]:
            addresses, real = batch
            sums = jax.vmap(lambda a: self._sums(params, data.validation, a, member))(addresses)
            return jnp.sum(sums, axis=0, where=real[:, None])

        addresses = thinned(data.validation_addresses, self.recipe.validation_windows)
        batches = in_batches(addresses, self.recipe.batch)
        total, count = jax.lax.map(batch_sums, batches).sum(axis=0)
        return total / count

    def _batch_loss(
        self, params: Params, corpus: Corpus, batch: Address, member: Member
    ) -> Float[Array, ""]:
        def window(address: Address) -> Float[Array, " 2"]:
            return self._sums(params, corpus, address, member, not self.model.shares_audience)

        # The inner map is over viewings alone, so what depends only on the moment is done once.
        over_targets = jax.vmap(window, in_axes=(Address(None, None, 0),))  # type: ignore[arg-type]
        total, count = jax.vmap(over_targets)(batch).sum(axis=(0, 1))
        return total / jnp.maximum(count, 1)

    def _sums(
        self, params: Params, corpus: Corpus, address: Address, member: Member, erase: bool = True
    ) -> Float[Array, " 2"]:
        """One window's loss summed over its valid seconds within the horizon, and their number."""
        window = gather_window(corpus, address, self.model.reads, erase=erase)
        truth = gather_truth(corpus, address)
        counted = truth.seconds().valid & (jnp.arange(FUTURE) < member.horizon)
        losses = forecast(self.model, params, window).loss(truth)
        return jnp.stack([jnp.sum(losses, where=counted), counted.sum()])


def _keys(member: Member) -> Key[Array, " 2"]:
    """One key for the parameters and one for the batches."""
    return jax.random.split(jax.random.key(member.seed))
