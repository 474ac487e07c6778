"""Builds a run's optimiser from its recipe: clipping, the update rule, the schedule and decay."""

import dataclasses
import fnmatch
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from fovjax.errors import InputError, unknown
from fovjax.models import modes
from fovjax.models.base import Params
from fovjax.training.functions import READY_MADE, Functions, of_optax
from fovjax.training.recipe import Recipe

_LEAST_PEAK = 0.1  # A schedule that stays below this holds learning rates, and not shares of one.


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Updates the parameters of one member of a sweep.

    Attributes:
        recipe: The settings that the members of a program share.
        given: The user's functions, which the recipe may name.
        learning_rate: The member's peak learning rate.
        clip: The largest global norm of its gradients.
        weight_decay: Its weight decay, or None for none.
        bfloat16: Whether Muon orthogonalises in bfloat16.
    """

    recipe: Recipe
    given: Functions
    learning_rate: Any
    clip: Any
    weight_decay: Any
    bfloat16: bool = False

    def init(self, learned: Params) -> optax.OptState:
        """Return the state before the first step."""
        if rule := self._built_in():
            return rule.init(learned)
        state = self._users(self.learning_rate).init(learned)
        return {"step": jnp.int32(0), "state": _as_arrays(state)}

    def update(
        self, gradient: Params, state: Any, learned: Params, **extras: Any
    ) -> tuple[Params, optax.OptState]:
        """Return the parameters and the state after a step. `extras` are for a line search."""
        if rule := self._built_in():
            updates, state = rule.update(gradient, state, learned)
            return jax.tree.map(lambda p, u: p + self.learning_rate * u, learned, updates), state
        rate = self.learning_rate * schedule_of(self.recipe, self.given)(state["step"])
        rule, gradient = self._users(rate), _clipped(self.clip, gradient, None)
        inner = _from_arrays(state["state"], rule.init(learned))
        updates, inner = rule.update(gradient, inner, learned, grad=gradient, **extras)
        # A ready-made optimiser knows nothing of the rate. No optimiser moves at a rate of 0.
        scale = rate if is_ready_made(self.recipe, self.given) else 1
        decay = 0 if self.weight_decay is None else rate * self.weight_decay

        def updated(old: Array, update: Array) -> Array:
            new = old + scale * update - decay * (old.ndim > 1) * old
            return jnp.where(rate > 0, new, old).astype(old.dtype)

        arrays = jax.tree.map(lambda x, old: x.astype(old.dtype), _as_arrays(inner), state["state"])
        return jax.tree.map(updated, learned, updates), {"step": state["step"] + 1, "state": arrays}

    def _built_in(self) -> optax.GradientTransformation | None:
        """Return Adam or Muon at a peak learning rate of 1, or None for any other optimiser."""
        schedule, decay = schedule_of(self.recipe, self.given), self.weight_decay
        if self.recipe.optimizer == "muon":
            # At this size of update, Adam's usual learning rates suit Muon too.
            decay = 0.0 if decay is None else decay
            rule = optax.contrib.muon(schedule, weight_decay=decay, consistent_rms=0.4)
            rule = _with_rounded_matrices(rule) if self.bfloat16 else rule
        elif self.recipe.optimizer != "adam":
            return None
        elif decay is None:
            rule = optax.adam(schedule)
        else:
            rule = optax.adamw(schedule, weight_decay=decay, mask=_matrices)
        return optax.chain(optax.stateless(functools.partial(_clipped, self.clip)), rule)

    def _users(self, rate: Any) -> optax.GradientTransformationExtraArgs:
        """Return the user's optimiser. Unless it is ready-made, it is made for one step's rate."""
        name = self.recipe.optimizer
        rule = self.given.get(name) or of_optax()[name]
        if not is_ready_made(self.recipe, self.given):
            rule = rule(jnp.float32(rate))
        if not isinstance(rule, READY_MADE):
            raise InputError(f"The optimizer {name} must return an optax.GradientTransformation.")
        return optax.with_extra_args_support(rule)


def schedule_of(recipe: Recipe, given: Functions) -> Callable[[Any], Any]:
    """Return the function from a step's number to the factor on the learning rate."""
    if recipe.schedule is None and not is_ready_made(recipe, given):
        warmup = int(recipe.warmup * recipe.steps)
        return optax.warmup_cosine_decay_schedule(1 / (warmup + 1), 1, warmup, recipe.steps)
    own = optax.constant_schedule(1.0) if recipe.schedule is None else given[recipe.schedule]
    return lambda step: jnp.where(step < recipe.steps, jnp.float32(own(step)), 0)


def has_own_rate(recipe: Recipe, given: Functions) -> bool:
    """Return whether the optimiser or the schedule holds the learning rate itself.

    Raises:
        InputError: If the schedule fails, or gives a value that is negative or not finite.
    """
    if recipe.schedule is None:
        return is_ready_made(recipe, given)
    advice = (
        f"The schedule {recipe.schedule} must be a JAX function from a step's number to one finite "
        "number of 0 or more, such as optax.linear_schedule(1.0, 0.0, steps)."
    )
    try:
        values = np.asarray(jax.jit(jax.vmap(schedule_of(recipe, given)))(np.arange(recipe.steps)))
    except Exception as error:  # The user's own code may raise anything.
        raise InputError(f"{advice} It raised {type(error).__name__}.") from error
    if values.ndim > 1 or not np.isfinite(values).all() or values.min() < 0:
        raise InputError(advice)
    return is_ready_made(recipe, given) or bool(0 < values.max() < _LEAST_PEAK)


def frozen_in(params: Params, patterns: Sequence[str]) -> Params:
    """Return for each array of a model whether one of the patterns of `Recipe.frozen` names it.

    Raises:
        InputError: If a pattern matches no parameter, or none is left to train.
    """

    def named(tree: Params) -> Params:
        key = functools.partial(jax.tree_util.keystr, simple=True, separator="/")
        return jax.tree.map_with_path(lambda path, _: key(path), tree)

    def matches(own: Iterable[str], name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, x + below) for x in own for below in ("", "/*"))

    learned, statistics = modes.split(params)
    every = jax.tree.leaves(names := named(learned))
    for pattern in (x for x in patterns if not any(matches([x], name) for name in every)):
        raise InputError(f"`frozen` matches nothing. {unknown('parameter', pattern, every)}")
    if patterns and all(matches(patterns, name) for name in every):
        raise InputError("`frozen` matches every parameter, so there is nothing to train.")
    names = modes.joined(names, {key: named(x) for key, x in statistics.items()})
    return jax.tree.map(functools.partial(matches, patterns), names)


def is_ready_made(recipe: Recipe, given: Functions) -> bool:
    """Return whether the optimiser was given whole, and not as a function of the rate."""
    return isinstance(given.get(recipe.optimizer), READY_MADE)


def _as_arrays(state: Any) -> list[Array]:
    """Flatten any optimiser's state into arrays that a checkpoint can hold and a loop can carry."""
    leaves = (jnp.asarray(x) for x in jax.tree.leaves(state))
    plain = (jax.random.key_data(x) if _is_key(x) else x for x in leaves if x.size)
    return [x.astype(x.dtype) for x in plain]  # This drops a weak type.


def _from_arrays(arrays: Sequence[Array], like: Any) -> Any:
    """Undo `_as_arrays`, given the first state of this step's optimiser.

    `optax.inject_hyperparams` keeps the learning rate in the state. That is taken from `like`.
    """
    stored = iter(arrays)

    def restored(path: Any, first: Any) -> Any:
        if _is_key(first := jnp.asarray(first)):
            return jax.random.wrap_key_data(next(stored), impl=jax.random.key_impl(first))
        kept = next(stored) if first.size else first
        return first if jax.tree_util.GetAttrKey("hyperparams") in path else kept

    return jax.tree.map_with_path(restored, like)


def _is_key(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jax.dtypes.prng_key))


def _clipped(most: Any, gradient: Params, params: Params | None) -> Params:
    """Clip a gradient to the global norm `most`. Optax would launch a kernel for each array."""
    norm = jnp.linalg.norm(jnp.concatenate([x.ravel() for x in jax.tree.leaves(gradient)]))
    return optax.tree.scale(jnp.minimum(1, most / norm), gradient)


def _with_rounded_matrices(rule: optax.GradientTransformation) -> optax.GradientTransformation:
    """Give Muon its gradients and momenta in bfloat16, so that it orthogonalises in that type.

    The state is still kept in float32, so a checkpoint resumes with either precision.
    """

    def update(gradient: Any, state: Any, params: Any = None) -> Any:
        given = gradient, state
        rounded = jax.tree.map(lambda x: x.astype(jnp.bfloat16) if x.ndim == 2 else x, given)
        return jax.tree.map(
            lambda x, old: x.astype(old.dtype), rule.update(*rounded, params), given
        )

    return optax.GradientTransformation(rule.init, update)


def _matrices(params: Params) -> Params:
    return jax.tree.map(lambda x: x.ndim > 1, params)
