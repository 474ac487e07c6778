"""Defines one training run as pure functions, whose randomness depends only on seed and step."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, Key, PRNGKeyArray

from fovjax.data.augment import augmented
from fovjax.data.corpus import Corpus
from fovjax.data.protocol import WindowSet, by_moment, in_batches
from fovjax.data.windows import Address, gather_truth, gather_window
from fovjax.geometry.frames import FUTURE
from fovjax.models.base import Model, Params, forecast, initial_params
from fovjax.training.recipe import Member, Recipe

Carry = tuple[Params, optax.OptState]

UNBORN = -1  # The round of a state that holds nothing yet. `advance` begins by drawing its weights.


class TrainingData(NamedTuple):
    """The device arrays that all members of a sweep share.

    A moment is one time in one video. Its windows differ only in their target viewer.

    Attributes:
        train: The training videos.
        train_addresses: The training windows, sorted by video and moment.
        moment: For each training window, the index of its moment's first window, and the number of
            windows in that moment.
        validation: The validation videos.
        validation_addresses: The validation windows. `video` and `now` have the shape [batches,
            rows], and `viewing` has the shape [batches, rows, targets].
        validation_real: Which of those places hold a window. The rest are padding.
    """

    train: Corpus
    train_addresses: Address
    moment: Int[Array, "windows 2"]
    validation: Corpus
    validation_addresses: Address
    validation_real: Bool[Array, "batches rows targets"]

    @classmethod
    def of(cls, train: WindowSet, validation: WindowSet, run: "Run") -> "TrainingData":
        """Index the training windows by moment, and lay out the batches that a run validates on."""
        first, count = by_moment(train.addresses)
        moment = np.repeat(np.stack([first, count], axis=-1), count, axis=0)
        addresses = validation.thinned(run.recipe.validation_windows).addresses
        index, real = in_batches(addresses, run.recipe.batch, run.model.shares_audience)
        video, now, viewing = (x[index] for x in jax.device_get(addresses))
        batches = Address(video[..., 0], now[..., 0], viewing)
        fields = train.corpus, train.addresses, moment, validation.corpus, batches, real
        return cls(*jax.device_put(fields))


class RunState(NamedTuple):
    """Everything that a run needs to continue. In a sweep, each array has a leading member axis.

    Attributes:
        round: The number of rounds that are done, or `UNBORN`.
        params: The current parameters.
        optimizer: The optimiser's state.
        best_params: The parameters with the lowest validation loss so far.
        best_loss: Their validation loss.
        train_loss: The mean training loss of each round. It is NaN until that round is done.
        validation_loss: The validation loss after each round, likewise NaN until then.
        first_loss: The loss of the first batch, before any update.
    """

    round: Int[Array, ""]
    params: Params
    optimizer: optax.OptState
    best_params: Params
    best_loss: Float[Array, ""]
    train_loss: Float[Array, " rounds"]
    validation_loss: Float[Array, " rounds"]
    first_loss: Float[Array, ""]


@dataclasses.dataclass(frozen=True)
class Run:
    """Trains a model by a recipe, for one member at a time. A sweep maps `advance` over members.

    Attributes:
        model: The model to train.
        recipe: How to train it.
        bfloat16: Whether training steps use bfloat16 for the matrix products that the model allows.
            The parameters, the optimiser and validation stay in float32.
    """

    model: Model
    recipe: Recipe
    bfloat16: bool = False

    @property
    def schedule(self) -> optax.Schedule:
        """The function from a step's number to its learning rate, as a share of the peak rate."""
        warmup = int(self.recipe.warmup * self.recipe.steps)
        return optax.warmup_cosine_decay_schedule(1 / (warmup + 1), 1, warmup, self.recipe.steps)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """The optimiser for a peak learning rate of 1. A member's rate then scales its updates."""
        schedule, decay = self.schedule, self.recipe.weight_decay
        if self.recipe.optimizer == "muon":
            # At this size of update, Adam's usual learning rates suit Muon too.
            rule = optax.contrib.muon(schedule, weight_decay=decay, consistent_rms=0.4)
        elif decay:
            rule = optax.adamw(schedule, weight_decay=decay, mask=_matrices)
        else:
            rule = optax.adam(schedule)
        return optax.chain(optax.stateless(self._clipped), rule)

    def start(self, member: Member) -> RunState:
        """Return a member's state before its first step, with newly drawn parameters."""
        params = initial_params(self.model, _keys(member)[0])
        # The types are explicit, because a weakly typed leaf would compile `advance` twice.
        unknown = jnp.full(self.recipe.rounds, jnp.nan, jnp.float32)
        optimizer, worst = self.optimizer.init(params), jnp.float32(jnp.inf)
        return RunState(jnp.int32(0), params, optimizer, params, worst, unknown, unknown, worst)

    def start_from(self, params: Params, data: TrainingData, member: Member) -> RunState:
        """Return the state for fine-tuning `params`, which are kept unless training beats them."""
        loss = self.validate(data, member, params)
        return self.start(member)._replace(params=params, best_params=params, best_loss=loss)

    def step(
        self, data: TrainingData, member: Member, carry: Carry, index: Int[Array, ""]
    ) -> tuple[Carry, Float[Array, ""]]:
        """Update the parameters once, on the batch of step number `index`.

        `carry` is the pair (parameters, optimiser state). The result is the new pair, and the
        batch's loss before the update.
        """
        params, optimizer = carry
        key = self.key_of(member, index)
        loss, gradient = jax.value_and_grad(self.loss)(params, data, member, key)
        updates, optimizer = self.optimizer.update(gradient, optimizer, params)
        params = jax.tree.map(lambda p, u: p + member.learning_rate * u, params, updates)
        return (params, optimizer), loss

    def advance(self, data: TrainingData, member: Member, state: RunState) -> RunState:
        """Train for one round, validate, and keep the parameters if they are the best so far."""
        state = jax.lax.cond(state.round == UNBORN, lambda: self.start(member), lambda: state)
        step = functools.partial(self.step, data, member)
        indices = state.round * self.recipe.round_steps + jnp.arange(self.recipe.round_steps)
        (params, optimizer), losses = jax.lax.scan(step, (state.params, state.optimizer), indices)
        loss = self.validate(data, member, params)
        better = loss < state.best_loss  # A NaN loss is never better.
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

    def key_of(self, member: Member, index: Int[Array, ""]) -> PRNGKeyArray:
        """Return the random key of a member's step number `index`."""
        return jax.random.fold_in(_keys(member)[1], index)

    def sample(self, data: TrainingData, key: PRNGKeyArray) -> Address:
        """Draw the addresses of one training batch: moments with `targets_per_moment` targets each.

        `video` and `now` have the shape [moments], and `viewing` has the shape [moments, targets].

        Every window is equally likely, unless the recipe sets `even_videos`. A moment's other
        targets are the windows that follow the drawn one, wrapping round within that moment.
        """
        targets = self.recipe.targets_per_moment
        shape = (self.recipe.batch // targets,)
        low, high = jnp.int32(0), jnp.int32(len(data.moment))
        if self.recipe.even_videos:
            key, video_key = jax.random.split(key)
            videos = jnp.arange(len(data.train.roster_offset))
            edges = jnp.searchsorted(data.train_addresses.video, videos)
            chosen = jax.random.choice(video_key, videos[:-1], shape, p=jnp.sqrt(jnp.diff(edges)))
            low, high = edges[chosen], edges[chosen + 1]
        drawn = jax.random.randint(key, shape, low, high)
        first, count = data.moment[drawn, :1], data.moment[drawn, 1:]
        neighbours = first + (drawn[:, None] - first + jnp.arange(targets)[None]) % count
        video, now, viewing = data.train_addresses
        return Address(video[drawn], now[drawn], viewing[neighbours])

    def validate(self, data: TrainingData, member: Member, params: Params) -> Float[Array, ""]:
        """Return the mean loss of `params` on the validation windows, which are not augmented.

        The mean is over the valid future seconds within the member's horizon.
        """

        def batch_sums(batch: tuple[Address, Array]) -> Float[Array, " 2"]:
            addresses, real = batch
            sums = _over_rows(functools.partial(self._window_sums, params, member, data.validation))
            return jnp.sum(sums(addresses, None), axis=(0, 1), where=real[..., None])

        batches = data.validation_addresses, data.validation_real
        total, count = jax.lax.map(batch_sums, batches).sum(axis=0)
        return total / count

    def loss(
        self, params: Params, data: TrainingData, member: Member, key: PRNGKeyArray
    ) -> Float[Array, ""]:
        """Return the mean loss of the training batch that `key` draws.

            loss = Σ m[w, s] · l[w, s] / max(Σ m[w, s], 1)

        The sums run over the windows w and their future seconds s. l is the loss that the model's
        forecast defines. m is 1 where the second is valid and within the member's horizon, and 0
        elsewhere.
        """
        params = self.model.in_bfloat16(params) if self.bfloat16 else params
        batch, keys = self.sample(data, key), None
        if self.recipe.augment:
            keys = jax.random.split(jax.random.fold_in(key, 2**31), batch.viewing.shape)
        sums = _over_rows(functools.partial(self._window_sums, params, member, data.train))
        total, count = sums(batch, keys).sum(axis=(0, 1))
        return total / jnp.maximum(count, 1)

    def _clipped(self, gradient: Params, params: Params | None) -> Params:
        """Clip by the global norm. Optax would launch a kernel for each array's share of it."""
        norm = jnp.linalg.norm(jnp.concatenate([x.ravel() for x in jax.tree.leaves(gradient)]))
        return optax.tree.scale(jnp.minimum(1, self.recipe.clip / norm), gradient)

    def _window_sums(
        self,
        params: Params,
        member: Member,
        corpus: Corpus,
        address: Address,
        augment_key: PRNGKeyArray | None,
    ) -> Float[Array, " 2"]:
        """Return the sum of one window's losses over the seconds that count, and their number."""
        if augment_key is None:
            erase = not self.model.shares_audience
            window = gather_window(corpus, address, self.model.reads, erase=erase)
            truth = gather_truth(corpus, address)
        else:
            reads, changes = self.model.reads, self.recipe.augment
            window, truth = augmented(corpus, address, reads, changes, augment_key)
        counted = truth.valid_seconds & (jnp.arange(FUTURE) < member.horizon)
        losses = forecast(self.model, params, window).loss(truth)
        return jnp.stack([jnp.sum(losses, where=counted), counted.sum()])


def _over_rows(function: Callable[..., Array]) -> Callable[..., Array]:
    """Map over moments and then over targets, so that work on the moment alone is done once."""
    return jax.vmap(jax.vmap(function, in_axes=(Address(None, None, 0), 0)))  # type: ignore[arg-type]


def _keys(member: Member) -> Key[Array, " 2"]:
    """Return one key for the initial parameters and one for the batches."""
    return jax.random.split(jax.random.key(member.seed))


def _matrices(params: Params) -> Params:
    return jax.tree.map(lambda x: x.ndim > 1, params)
