"""Implements `crowd`, which predicts that a viewer moves independently or follows another one.

The model is not from the paper. docs/crowd.md describes its design.
"""

import functools
from typing import Annotated, Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from pydantic import Field, PositiveFloat, PositiveInt

from fovjax.data.model_input import Window
from fovjax.forecasts.mixture import ABSENT, MAX_STD, MIN_STD, Mixture
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.harmonics import Normal
from fovjax.geometry.products import small_product
from fovjax.models.attention import BY_HEAD, BY_SECOND
from fovjax.models.base import Model, Params
from fovjax.models.crowd_features import Features, features_of
from fovjax.models.crowd_paths import Paths
from fovjax.models.hints import gradient_once

_ATTENTION_HEADS = 4
_OUTPUTS_PER_PART = 6  # In each second: a weight, two offsets, two STDs and a pull in latitude.
_ZERO_INIT, _SMALL_INIT = nn.initializers.zeros, nn.initializers.normal(0.02)

# The degrees by which an output of 1 moves a part. For own parts, this is at the last second.
_OWN_LON_SCALE, _OTHERS_LON_SCALE, _LAT_SCALE = 60, 20.0, 15
_LAT_STD_RANGE = 40  # A part's STD in latitude is at most this many degrees above `MIN_STD`.
_OWN_STD_LOGITS, _OTHERS_STD_LOGIT = (-3, 0.5), -1.5  # Own parts start from narrow to wide.
_HELD_LOGIT, _HELD_STD_LOGIT = -0.5, 1.2  # What 10 s of doubt first add to a part's logits.
_MOVEMENT_SHIFT, _PULL_SHIFT, _LAT_STD_SHIFT = 2.5, 1, 1  # Subtracted so that each starts small.


def _cast_to_kernel(*operands: Any, **_: Any) -> list[Any]:
    """Cast a dense layer's input, kernel and bias to the kernel's type."""
    return [x.astype(operands[1].dtype) for x in operands]


# A layer over the other viewers' tokens, which multiplies in bfloat16 if its kernel has that type.
# The target's token keeps Flax's promotion to float32, as the first instants need the precision.
_TokenLayer = functools.partial(nn.Dense, promote_dtype=_cast_to_kernel)


class Crowd(Model):
    """Forecasts a distribution on the sphere, from any history and an audience of any size.

    The network has one token for the target and one for each other viewer. The others exchange
    information only through the target's token, so the work grows linearly with the audience. The
    forecast is a `Mixture` of normal distributions, called parts. `own_parts` of them start from
    the target, and there is one more for each other viewer.

    Attributes:
        width: The number of features in a token.
        depth: The number of attention blocks. In each, the target attends to the others, and their
            tokens are then updated from the target's.
        own_parts: The number of parts of the mixture that start from the target's own direction.
        compass: Whether the model is told where the picture's centre is, as most videos have their
            action there. If False, turning a scene about the vertical axis turns the forecast by
            exactly the same angle.
        compass_dropout: If it is above 0, the model is trained both ways, and this share of its
            training windows lack the centre. `compass` can then be changed after training.
        live: Whether another viewer's last known place counts for the seconds after it, with
            growing doubt, as a live event needs. If False, they count only where they are known.
        paths: Whether the model also forecasts directions at instants. If False, it forecasts whole
            seconds only.
        caution: The factor by which the parts' STDs are widened when there is no audience, except
            in training. Without others, the model cannot tell how much a video makes viewers move.
    """

    label = "Crowd"
    reads = ("others",)
    can_lack = ("history", "audience")
    recipe: ClassVar = {
        "steps": 12000,
        "validations": 10,
        "batch": 64,
        "optimizer": "muon",
        "weight_decay": 0.2,
        "augment": ("audience", "history", "lead", "mirror", "retime", "reverse", "sampling"),
    }

    width: PositiveInt = 64
    depth: PositiveInt = 1
    own_parts: Annotated[int, Field(ge=2)] = 6
    compass: bool = True
    compass_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    live: bool = True
    paths: bool = True
    caution: PositiveFloat = 1.0

    @property
    def reads_now(self) -> bool:  # type: ignore[override]
        """Whether `Predictor` ends the past with the newest sample, as it does with `paths`."""
        return self.paths

    @nn.nowrap
    def in_bfloat16(self, params: Params) -> Params:
        """Cast the kernels to bfloat16. The other viewers' tokens then have that type as well."""
        return jax.tree.map(lambda x: x.astype(jnp.bfloat16) if x.ndim == 2 else x, params)

    @nn.compact
    def __call__(self, window: Window, training: bool = False) -> Mixture:
        """Return the mixtures of all ten future seconds, which are computed in one pass."""
        features = features_of(window, self.live)
        inputs = jnp.concatenate([features.target, *self._bearing(features.lon, training)])
        target = nn.Dense(self.width)(nn.relu(nn.Dense(2 * self.width)(inputs)))
        others = _TokenLayer(self.width)(features.others)
        others += nn.Dense(self.width)(_normed(target)).astype(others.dtype)[None]

        for _ in range(self.depth):
            others += self._feed_forward(others, 2, _TokenLayer)
            normed, watching = _normed(others), features.others_valid.any(axis=0)
            target += nn.Dense(self.width)(self._attend(normed, watching))
            target += self._feed_forward(target, 4, nn.Dense)
            update = nn.Dense(self.width, kernel_init=_ZERO_INIT)(_normed(target))
            others += update.astype(others.dtype)[None]

        target, others = _normed(target), nn.relu(_TokenLayer(self.width)(_normed(others)))
        own = nn.Dense(_OUTPUTS_PER_PART * FUTURE * self.own_parts, kernel_init=_SMALL_INIT)(target)
        joined = _TokenLayer(_OUTPUTS_PER_PART * FUTURE, kernel_init=_SMALL_INIT)(others)
        movement = nn.Dense(2 * FUTURE, kernel_init=_SMALL_INIT)(target)
        movement = nn.softplus(movement - _MOVEMENT_SHIFT)
        joined = joined.T
        if self.live:  # Each output of a viewer's part also changes in proportion to the doubt.
            slopes = _TokenLayer(_OUTPUTS_PER_PART, kernel_init=_SMALL_INIT)(others).T
            joined += (slopes[:, None] * features.others_doubt[None]).reshape(joined.shape)
        outputs = jnp.concatenate([own.reshape(-1, self.own_parts), joined], axis=-1)
        mixture = self._mixture(features, outputs, movement.reshape(FUTURE, 2))
        if self.is_mutable_collection("intermediates"):
            own, followed = jnp.split(mixture.parts.weights, [self.own_parts], axis=-1)
            self.sow("intermediates", BY_SECOND, jnp.column_stack([followed, own.sum(axis=-1)]))
        if self.paths:
            mixture = Paths(2 * self.width)(features, target, mixture)
        if training:
            return mixture
        factor = jnp.where(features.others_valid.any(), 1, self.caution)
        lon, lat = (x._replace(std=factor * x.std) for x in (mixture.lon, mixture.lat))
        return mixture._replace(lon=lon, lat=lat)

    @nn.nowrap
    def _bearing(self, lon: Float[Array, ""], training: bool) -> list[Float[Array, " 2"]]:
        """Return the input that tells where the picture's centre is, if the model has one.

        It is the cosine and the sine of the target's longitude, or zeros if the model is not told.
        """
        told: Array | bool = self.compass
        if self.compass_dropout and training:
            told = jax.random.uniform(self.make_rng("dropout")) >= self.compass_dropout
        bearing = jnp.cos(jnp.deg2rad(lon) + jnp.array([0, -jnp.pi / 2]))
        return [bearing * told] if self.compass or self.compass_dropout else []

    @nn.nowrap
    def _attend(self, others: Float[Array, "others width"], valid: Bool[Array, " others"]) -> Array:
        """Return a weighted mean of the others' tokens for each attention head, concatenated.

        An extra token of zeros takes part in the softmax, so that the audience may be empty.
        """
        scores = jnp.where(valid[None], _TokenLayer(_ATTENTION_HEADS)(others).T, ABSENT)
        weights = nn.softmax(jnp.concatenate([scores, jnp.zeros((_ATTENTION_HEADS, 1))], axis=-1))
        self.sow("intermediates", BY_HEAD, weights)
        return jnp.float32(weights[:, :-1].astype(others.dtype) @ others).ravel()

    @nn.nowrap
    def _feed_forward(self, x: Float[Array, "*tokens width"], factor: int, layer: Any) -> Array:
        hidden = nn.relu(layer(factor * self.width)(_normed(x)))
        return layer(self.width, kernel_init=_ZERO_INIT)(hidden)

    @nn.nowrap
    def _mixture(
        self,
        features: Features,
        outputs: Float[Array, "outputs parts"],
        movement: Float[Array, "10 2"],
    ) -> Mixture:
        """Build the mixture from the network's outputs.

        Outputs of zero give a sensible forecast, so the network only has to learn corrections.
        """

        def parts(own: Array | float, others: Array | float) -> Float[Array, "10 parts"]:
            """Join the values for the target's own parts with those for the other viewers'."""
            shapes = (FUTURE, self.own_parts), features.others_valid.shape
            return jnp.concatenate(list(map(jnp.broadcast_to, (own, others), shapes)), axis=-1)

        split = jnp.split(gradient_once(outputs), _OUTPUTS_PER_PART)
        logit, right, up, wide, tall, pull = gradient_once(split)
        reach = jnp.sqrt(jnp.arange(1, FUTURE + 1) / FUTURE)[:, None]
        doubt = features.others_doubt
        # The audience starts with half of the weight, whatever its size.
        count = jnp.maximum(features.others_valid.sum(axis=-1, keepdims=True), 1)
        of_others = jnp.where(features.others_valid, _HELD_LOGIT * doubt - jnp.log(count), ABSENT)
        logit += parts(-jnp.log(self.own_parts), of_others)
        lon = features.lon + parts(0.0, features.others_lon)
        lon += right * parts(_OWN_LON_SCALE * reach, _OTHERS_LON_SCALE * (1 + doubt))
        # Own parts are pulled towards the equator, and the others' towards the target's latitude.
        toward = parts(-features.lat, features.lat - features.others_lat)
        lat = parts(features.lat, features.others_lat) + _LAT_SCALE * up
        lat += nn.sigmoid(pull - _PULL_SHIFT) * toward
        own_size = jnp.linspace(*_OWN_STD_LOGITS, self.own_parts)[None] + 2 * jnp.log(reach)
        size = parts(own_size, _OTHERS_STD_LOGIT + _HELD_STD_LOGIT * doubt)
        lon_std = MIN_STD + (MAX_STD - MIN_STD) * nn.sigmoid(wide + size)
        lat_std = MIN_STD + _LAT_STD_RANGE * nn.sigmoid(tall + (size - _LAT_STD_SHIFT) / 2)
        return Mixture(logit, Normal(lon, lon_std), Normal(lat, lat_std), movement)


def _normed(x: Float[Array, "*tokens width"]) -> Float[Array, "*tokens width"]:
    """Apply RMS normalisation, in float32 whatever the type of `x`."""
    width, wide = x.shape[-1], jnp.float32(x)
    square = small_product(wide * wide, jnp.full((width, 1), 1 / width))
    return (wide * jax.lax.rsqrt(square + 1e-5)).astype(x.dtype)
