"""Our own model: in each second, the viewer goes their own way or joins one of the others."""

from typing import Annotated, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from pydantic import Field, PositiveInt

from fovjax.data.windows import Window
from fovjax.forecasts.mixture import ABSENT, MAX_SPREAD, MIN_SPREAD, Mixture
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.harmonics import Normal
from fovjax.models.base import Model
from fovjax.models.crowd_features import Features, features_of
from fovjax.models.hints import gradient_once

_HEADS = 4
_OUTPUTS = 6  # For each part and second: weight, two offsets, two STDs, and a pull in latitude.
_ZERO, _SMALL = nn.initializers.zeros, nn.initializers.normal(0.02)


class Crowd(Model):
    """One token for the target and one for each other viewer, which meet through the target's.

    No pair of others is ever compared, so the work grows in step with the audience.

    Attributes:
        width: Of a token.
        depth: Rounds in which the target attends to the others, and they hear back.
        own_parts: Parts of the mixture that start from the target's own direction.
        compass: Whether it is told where the picture's centre is, as most videos have their action
            there. Without, turning a scene turns the forecast with it exactly.
    """

    label = "Crowd"
    reads = ("others",)
    can_lack = ("history", "audience")
    recipe: ClassVar = {
        "steps": 10000,
        "validations": 10,
        "batch": 64,
        "optimizer": "muon",
        "weight_decay": 0.2,
        "augment": ("audience", "history", "mirror", "retime", "reverse"),
    }

    width: PositiveInt = 64
    depth: PositiveInt = 1
    own_parts: Annotated[int, Field(ge=2)] = 6
    compass: bool = True

    @nn.compact
    def __call__(self, window: Window) -> Mixture:
        """All ten seconds at once."""
        seen = features_of(window)
        bearing = jnp.deg2rad(seen.lon) + jnp.array([0, -jnp.pi / 2])
        inputs = jnp.concatenate([seen.target, jnp.cos(bearing)]) if self.compass else seen.target
        target = nn.Dense(self.width)(nn.relu(nn.Dense(2 * self.width)(inputs)))
        others = nn.Dense(self.width)(seen.others) + nn.Dense(self.width)(_normed(target))[None]

        for _ in range(self.depth):
            others += self._feed_forward(others, 2)
            target += nn.Dense(self.width)(_attend(_normed(others), seen.others_valid.any(axis=0)))
            target += self._feed_forward(target, 4)
            others += nn.Dense(self.width, kernel_init=_ZERO)(_normed(target))[None]

        target, others = _normed(target), nn.relu(nn.Dense(self.width)(_normed(others)))
        own = nn.Dense(_OUTPUTS * FUTURE * self.own_parts, kernel_init=_SMALL)(target)
        joined = nn.Dense(_OUTPUTS * FUTURE, kernel_init=_SMALL)(others)
        movement = nn.softplus(nn.Dense(2 * FUTURE, kernel_init=_SMALL)(target) - 2.5)
        outputs = jnp.concatenate([own.reshape(-1, self.own_parts), joined.T], axis=-1)
        return self._mixture(seen, outputs, movement.reshape(FUTURE, 2))

    @nn.nowrap
    def _feed_forward(self, x: Float[Array, "*tokens width"], factor: int) -> Array:
        hidden = nn.relu(nn.Dense(factor * self.width)(_normed(x)))
        return nn.Dense(self.width, kernel_init=_ZERO)(hidden)

    @nn.nowrap
    def _mixture(
        self, seen: Features, outputs: Float[Array, "outputs parts"], movement: Float[Array, "10 2"]
    ) -> Mixture:
        """Zero outputs give a sensible forecast, which the network only has to correct."""

        def parts(own: Array | float, others: Array | float) -> Float[Array, "10 parts"]:
            shapes = (FUTURE, self.own_parts), seen.others_valid.shape
            return jnp.concatenate(list(map(jnp.broadcast_to, (own, others), shapes)), axis=-1)

        logit, right, up, wide, tall, pull = gradient_once(
            jnp.split(gradient_once(outputs), _OUTPUTS)
        )
        reach = jnp.sqrt(jnp.arange(1, FUTURE + 1) / FUTURE)[:, None]
        # The audience starts with half of the weight, whatever its size.
        count = jnp.maximum(seen.others_valid.sum(axis=-1, keepdims=True), 1)
        logit += parts(
            -jnp.log(self.own_parts), jnp.where(seen.others_valid, -jnp.log(count), ABSENT)
        )
        lon = seen.lon + parts(0.0, seen.others_lon) + right * parts(60 * reach, 20.0)
        # Own parts are drawn to the horizon, and the others' to the target's height.
        toward = parts(-seen.lat, seen.lat - seen.others_lat)
        lat = parts(seen.lat, seen.others_lat) + 15 * up + nn.sigmoid(pull - 1) * toward
        size = parts(jnp.linspace(-3, 0.5, self.own_parts)[None] + 2 * jnp.log(reach), -1.5)
        return Mixture(
            logit,
            Normal(lon, MIN_SPREAD + (MAX_SPREAD - MIN_SPREAD) * nn.sigmoid(wide + size)),
            Normal(lat, MIN_SPREAD + 40 * nn.sigmoid(tall + (size - 1) / 2)),
            movement,
        )


def _attend(others: Float[Array, "others width"], valid: Bool[Array, " others"]) -> Array:
    """A weighted mean of the others for each head. An empty token takes what weight is left."""
    scores = jnp.where(valid[None], nn.Dense(_HEADS)(others).T, ABSENT)
    weights = nn.softmax(jnp.concatenate([scores, jnp.zeros((_HEADS, 1))], axis=-1))[:, :-1]
    return (weights @ others).ravel()


def _normed(x: Float[Array, "*tokens width"]) -> Float[Array, "*tokens width"]:
    """RMS normalisation. The mean is a product, which a CPU does faster than a short sum."""
    width = x.shape[-1]
    return x * jax.lax.rsqrt((x * x) @ jnp.full((width, 1), 1 / width) + 1e-5)
