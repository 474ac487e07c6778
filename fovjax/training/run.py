"""Defines one training run as pure functions, whose randomness depends only on seed and step."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, Key, PRNGKeyArray

from fovjax._runtime.groups import in_groups
from fovjax.data.augment import augmented
from fovjax.data.corpus import Corpus, in_corpus_order
from fovjax.data.model_input import Window
from fovjax.data.protocol import TRAIN, WindowSet, addresses_of, by_time, in_batches
from fovjax.data.viewing import Viewing
from fovjax.data.windows import Address, gather_summarised_truth, gather_window
from fovjax.forecasts.base import Forecast, optional
from fovjax.forecasts.truth import for_each_second
from fovjax.geometry.frames import FUTURE, Frames
from fovjax.models import modes, swept
from fovjax.models.base import Model, Params, blank_window_for, forecast
from fovjax.models.hints import with_flat_products
from fovjax.models.tracing import initial_params
from fovjax.training import optimizers
from fovjax.training.functions import Functions
from fovjax.training.optimizers import Optimizer
from fovjax.training.recipe import Member, Recipe

SHARED_RECIPE_KEYS = ("clip", "weight_decay")  # The members of one program may differ in these.
NOT_INITIALISED = -1  # The round of a state whose weights `advance` has yet to draw.
_MOST_DRAWN = 2**17  # A round of up to so many windows draws all their addresses at once.


class Carry(NamedTuple):
    """What one training step hands to the next.

    Attributes:
        params: The parameters, including any batch statistics.
        optimizer: The optimiser's state.
        rounded: The bfloat16 copy of each learned parameter, or None for one that stays in float32.
            The copies are made during the update, which saves a second pass over the parameters.
    """

    params: Params
    optimizer: optax.OptState
    rounded: Params


class Draw(NamedTuple):
    """The random choices of a training step: its batch, and a key for augmentation and dropout."""

    batch: Address
    key: PRNGKeyArray


class TrainingData(NamedTuple):
    """The device arrays that all members of a sweep share.

    Windows at the same instant of the same video differ only in their target viewer.

    Attributes:
        train: The training videos.
        train_addresses: The training windows, sorted by video and time.
        instant: For each training window, the index of the first window of the same instant, and
            the number of windows that this instant has.
        validation: The validation videos.
        validation_addresses: The validation windows. `video` and `now` have the shape [batches,
            rows], and `viewing` has the shape [batches, rows, targets].
        validation_real: Which entries of `validation_addresses` are windows, and not padding.
    """

    train: Corpus
    train_addresses: Address
    instant: Int[Array, "windows 2"]
    validation: Corpus
    validation_addresses: Address
    validation_real: Bool[Array, "batches rows targets"]

    @classmethod
    def of(
        cls, train: WindowSet, validation: WindowSet, run: "Run", viewings: Sequence[Viewing] = ()
    ) -> "TrainingData":
        """Index the training windows by instant, and lay out the batches that a run validates on.

        `viewings` are those of `train`, in any order. If they are given, and the recipe augments
        the history, windows also cover the first seconds of each video, where the history is short.
        """
        if viewings and "history" in run.recipe.augment:
            rule = TRAIN._replace(history=0, ahead=int(train.corpus.ahead))
            train = train._replace(addresses=addresses_of(in_corpus_order(viewings), rule))
        first, count = by_time(train.addresses)
        instant = np.repeat(np.stack([first, count], axis=-1), count, axis=0)
        addresses = validation.thinned(run.recipe.validation_windows).addresses
        index, real = in_batches(addresses, run.recipe.batch, run.model.shares_audience)
        video, now, viewing = (x[index] for x in jax.device_get(addresses))
        batches = Address(video[..., 0], now[..., 0], viewing)
        # Named inputs may be large, so they go to the devices only with the program that runs.
        corpora = (x.corpus.reading(run.model.reads) for x in (train, validation))
        instant, batches, real = jax.device_put((instant, batches, real))
        return cls(next(corpora), train.addresses, instant, next(corpora), batches, real)


class RunState(NamedTuple):
    """Everything that a run needs to continue. In a sweep, each array has a leading member axis.

    Attributes:
        round: The number of rounds that are done, or `NOT_INITIALISED`.
        params: The current parameters, including any batch statistics.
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

    def has_diverged(self) -> bool:
        """Return whether one member's finished run diverged.

        It did if its last training or validation loss is not finite, or if both are above L + |L|,
        where L is `first_loss`. For a positive L, that is twice L.
        """
        last = np.array([self.train_loss[-1], self.validation_loss[-1]])
        return not (
            np.isfinite(last).all() and last.min() <= self.first_loss + abs(self.first_loss)
        )


@dataclasses.dataclass(frozen=True)
class Run:
    """The model and recipe that some members share, with the functions that train one member.

    A sweep maps `advance` over its members.

    Attributes:
        model: The model to train.
        recipe: How to train it.
        bfloat16: Whether training steps use bfloat16 for the matrix products that the model allows,
            and for Muon's. The parameters, Adam and validation stay in float32.
        varied: The settings in which the members differ, each with all of their values. A member's
            own value takes the place of the one that `model` or `recipe` has.
        functions: The user's own optimiser, schedule and loss, by their names in `recipe`.
        compares_losses: Whether the sweep tries several losses. Their values would not be
            comparable, so the forecast's own loss is then used for validation.
    """

    model: Model
    recipe: Recipe
    bfloat16: bool = False
    varied: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict, hash=False)
    functions: Functions = dataclasses.field(default_factory=dict, hash=False)
    compares_losses: bool = False

    @property
    def schedule(self) -> optax.Schedule:
        """The function from a step's number to its learning rate, as a share of the peak rate."""
        return optimizers.schedule_of(self.recipe, self.functions)

    def optimizer(self, member: Member) -> Optimizer:
        """Return a member's optimiser."""
        own = self.recipe.model_dump() | {key: member.settings[key] for key in self.varied}
        decay = (
            own["weight_decay"] if "weight_decay" in self.varied or own["weight_decay"] else None
        )
        settings = member.learning_rate, own["clip"], decay, self.bfloat16
        return Optimizer(self.recipe, self.functions, *settings)

    def start(self, member: Member) -> RunState:
        """Return a member's state before its first step, with newly drawn parameters."""
        model, key = self._model_of(member), _keys(member)[0]
        if model is self.model:
            params = initial_params(model, key)
        else:  # With arrays among its settings, a model cannot be a static argument.
            _, params = modes.initialise(model, key, blank_window_for(model))
        # The types are explicit, because a weakly typed leaf would compile `advance` twice.
        unknown = jnp.full(self.recipe.rounds, jnp.nan, jnp.float32)
        optimizer, worst = self.optimizer(member).init(modes.split(params)[0]), jnp.float32(jnp.inf)
        return RunState(jnp.int32(0), params, optimizer, params, worst, unknown, unknown, worst)

    def start_from(self, params: Params, data: TrainingData, member: Member) -> RunState:
        """Return the state for fine-tuning `params`, which are kept unless training beats them."""
        loss = self.validate(data, member, params)
        return self.start(member)._replace(params=params, best_params=params, best_loss=loss)

    def carry(self, params: Params, optimizer: optax.OptState) -> Carry:
        """Return the parameters and the optimiser's state as a `Carry`, with bfloat16 copies."""
        learned, _ = modes.split(params)
        cast = self.model.in_bfloat16(learned) if self.bfloat16 else learned
        rounded = jax.tree.map(lambda x, own: None if own is x else own, learned, cast)
        return Carry(params, optimizer, rounded)

    def step(
        self, data: TrainingData, member: Member, carry: Carry, drawn: Draw
    ) -> tuple[Carry, Float[Array, ""]]:
        """Update the parameters once, and return the batch's loss before the update as well."""
        learned, statistics = modes.split(carry.params)
        frozen = optimizers.frozen_in(carry.params, self.recipe.frozen)

        def unless_frozen(new: Params, old: Params) -> Params:
            return jax.tree.map(
                lambda x, y, z: z if x else y, {k: frozen[k] for k in new}, new, old
            )

        def loss_of(learned: Params) -> tuple[Array, Params]:
            fixed = jax.lax.stop_gradient(learned) if self.recipe.frozen else learned
            return self.loss(unless_frozen(learned, fixed), statistics, data, member, drawn)

        used = jax.tree.map(lambda x, own: x if own is None else own, learned, carry.rounded)
        differentiated = with_flat_products(jax.value_and_grad(loss_of, has_aux=True))
        (loss, updated), gradient = differentiated(used)
        gradient = jax.tree.map(lambda g, x: g.astype(x.dtype), gradient, learned)
        learned, optimizer = self.optimizer(member).update(
            gradient, carry.optimizer, learned, value=loss, value_fn=lambda x: loss_of(x)[0]
        )
        params = unless_frozen(modes.joined(learned, updated), carry.params)
        return self.carry(params, optimizer), loss

    def advance(self, data: TrainingData, member: Member, state: RunState) -> RunState:
        """Train for one round, validate, and keep the parameters if they are the best so far."""
        is_blank = state.round == NOT_INITIALISED
        state = jax.lax.cond(is_blank, lambda: self.start(member), lambda: state)
        indices = state.round * self.recipe.round_steps + jnp.arange(self.recipe.round_steps)
        draw = functools.partial(self.draw, data, member)
        is_short = len(indices) * self.recipe.batch <= _MOST_DRAWN

        def step(carry: Carry, given: Any) -> tuple[Carry, Array]:
            return self.step(data, member, carry, given if is_short else draw(given))

        first = self.carry(state.params, state.optimizer)
        given = jax.vmap(draw)(indices) if is_short else indices
        (params, optimizer, _), losses = jax.lax.scan(step, first, given)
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

    def draw(self, data: TrainingData, member: Member, index: Int[Array, ""]) -> Draw:
        """Return the random choices of a member's step number `index`."""
        key = jax.random.fold_in(_keys(member)[1], index)
        return Draw(self.sample(data, key), key)

    def sample(self, data: TrainingData, key: PRNGKeyArray) -> Address:
        """Draw the addresses of one training batch: instants with several targets each.

        `video` and `now` have the shape [instants], and `viewing` has [instants, targets].

        Every window is equally likely, unless the recipe sets `even_videos`. An instant's other
        targets are the windows that follow the drawn one, wrapping round within that instant.
        """
        targets = self.recipe.targets_per_moment
        shape = (self.recipe.batch // targets,)
        low, high = jnp.int32(0), jnp.int32(len(data.instant))
        if self.recipe.even_videos:
            key, video_key = jax.random.split(key)
            videos = jnp.arange(len(data.train.roster_offset))
            edges = jnp.searchsorted(data.train_addresses.video, videos)
            chosen = jax.random.choice(video_key, videos[:-1], shape, p=jnp.sqrt(jnp.diff(edges)))
            low, high = edges[chosen], edges[chosen + 1]
        drawn = jax.random.randint(key, shape, low, high)
        first, count = data.instant[drawn, :1], data.instant[drawn, 1:]
        neighbours = first + (drawn[:, None] - first + jnp.arange(targets)[None]) % count
        video, now, viewing = data.train_addresses
        return Address(video[drawn], now[drawn], viewing[neighbours])

    def validate(self, data: TrainingData, member: Member, params: Params) -> Float[Array, ""]:
        """Return the mean loss of `params` on the validation windows, which are not augmented.

        The mean is over the valid future seconds within the member's horizon.
        """

        def window_sums(address: Address, _: None) -> Float[Array, " 2"]:
            window, truth = self._example(data.validation, address, None)
            result = forecast(self._model_of(member), params, window)
            return self._sums(
                result, truth, member, None if self.compares_losses else self.recipe.loss
            )

        def batch_sums(batch: tuple[Address, Array]) -> Float[Array, " 2"]:
            addresses, real = batch
            sums = _over_instants(window_sums)(addresses, None)
            return jnp.sum(sums, axis=(0, 1), where=real[..., None])

        batches = data.validation_addresses, data.validation_real
        total, count = jax.lax.map(batch_sums, batches).sum(axis=0)
        return total / count

    def loss(
        self,
        learned: Params,
        statistics: Params,
        data: TrainingData,
        member: Member,
        drawn: Draw,
    ) -> tuple[Float[Array, ""], Params]:
        """Return the mean loss of a training batch, and the updated statistics.

            loss = Σ m[w, s] · l[w, s] / max(Σ m[w, s], 1)

        The sums run over the windows w and their future seconds s. l is the recipe's `loss`, or
        else the one that the forecast defines. m is 1 where the second is valid and within the
        member's horizon, and 0 elsewhere.
        """
        params, (batch, key) = modes.joined(learned, statistics), drawn

        def of_window(address: Address, keys: tuple[Array, Array]) -> tuple[Array, Params]:
            window, truth = self._example(
                data.train, address, keys[0] if self.recipe.augment else None
            )
            result, updated = modes.train(self._model_of(member), params, window, keys[1])
            return self._sums(result, truth, member, self.recipe.loss), updated

        # Each window has one key to be augmented with, and one for the model. `fold_in` with a
        # small number would repeat the keys that `sample` splits from the same key.
        shape = batch.viewing.shape
        keys = tuple(jax.random.split(jax.random.fold_in(key, 2**31 + k), shape) for k in (0, 1))
        if statistics:  # Batch statistics need all the windows on one named axis.
            video, now = (jnp.broadcast_to(x[:, None], shape) for x in batch[:2])
            flat = jax.tree.map(lambda x: x.reshape(-1), (Address(video, now, batch.viewing), keys))
            sums, statistics = jax.vmap(of_window, axis_name=modes.BATCH)(*flat)
            total, count = sums.sum(axis=0)
        else:
            total, count = _over_instants(of_window)(batch, keys)[0].sum(axis=(0, 1))
        return total / jnp.maximum(count, 1), jax.tree.map(_pooled, statistics)

    def _model_of(self, member: Member) -> Model:
        own = {key: x for key, x in self.varied.items() if key not in SHARED_RECIPE_KEYS}
        return swept.with_arrays(self.model, own, member.settings)

    def _example(
        self, corpus: Corpus, address: Address, augment_key: PRNGKeyArray | None
    ) -> tuple[Window, Frames]:
        """Return a window and its truth. They are augmented if there is a key for that."""
        reads, drawn = self.model.reads, self.model.heatmap_seconds
        if augment_key is not None:
            return augmented(corpus, address, reads, self.recipe.augment, augment_key, drawn)
        erase = not self.model.shares_audience
        window = gather_window(corpus, address, reads, erase=erase, drawn=drawn)
        return window, gather_summarised_truth(corpus, address)

    def _sums(
        self, result: Forecast, truth: Frames, member: Member, loss: str | None
    ) -> Float[Array, " 2"]:
        """Return the sum of one window's losses over the seconds that count, and their number."""
        counted = truth.valid_seconds & (jnp.arange(FUTURE) < member.horizon)
        if optional(result, "alternatives") is not None:  # Only those seconds choose the best.
            truth = truth.up_to(member.horizon)
        if loss is None:
            values = result.loss(truth)
        else:
            values = for_each_second(self.functions[loss], "loss", loss, result, truth)
        return jnp.stack([jnp.sum(values, where=counted), counted.sum(dtype=jnp.float32)])


def _pooled(values: Array) -> Array:
    """Reduce a statistic over a batch's windows: floats to their mean, integers to the first."""
    return values.mean(axis=0) if jnp.issubdtype(values.dtype, jnp.floating) else values[0]


def _over_instants(function: Callable[..., Any]) -> Callable[..., Any]:
    """Vectorise `function(address, keys)` over a batch of [instants, targets].

    The maps are nested, so work that an instant's targets share is done only once.
    """

    def of_instant(address: Address, keys: Any) -> Any:
        def of_target(viewing: Array, keys: Any) -> Any:
            return function(address._replace(viewing=viewing), keys)

        return in_groups(lambda x: of_target(*x), (address.viewing, keys), len(address.viewing))

    return jax.vmap(of_instant)


def _keys(member: Member) -> Key[Array, " 2"]:
    """Return one key for the initial parameters and one for the batches."""
    return jax.random.split(jax.random.key(member.seed))
