"""Defines a model's input, the `Window`, and puts one together.

The target is the viewer whose future is forecast. The others, or the audience, are the people who
watched the same video.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fovjax.data import saliency
from fovjax.data.series import Input, InputSpec
from fovjax.errors import InputError
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import (
    FPS,
    FUTURE,
    PAST,
    Frames,
    complete,
    moments_of,
)
from fovjax.saliency.maps import regrid

AUDIENCE_FIELDS = ("others", "others_heatmap")  # Any other name that a model reads is an input's.
EVERY_SECOND = range(-PAST, FUTURE)  # A window's seconds, counted from the first of its future.


class Others(NamedTuple):
    """Where other viewers looked during a window's 10 past and 10 future seconds.

    Each viewer has a slot along the first axis, and the order of the slots has no meaning. Values
    outside `valid` may be anything, even the target's own future, so a model must mask them.

    Attributes:
        moments: The mean (x, y, z) and the STD (x, y, z) of each slot's direction in each second.
        recorded: Whether a slot has data for a second.
        present: Whether a slot holds a person other than the target.
    """

    moments: Float[Array, "others seconds 6"]
    recorded: Bool[Array, "others seconds"]
    present: Bool[Array, " others"]

    @property
    def valid(self) -> Bool[Array, "others seconds"]:
        """The mask of the seconds that a model may use: recorded, and in a slot that is present."""
        return self.recorded & self.present[:, None]

    def erased(self) -> "Others":
        """Return a copy in which every second that is not `valid` is zero and not `recorded`."""
        return Others(jnp.where(self.valid[..., None], self.moments, 0), self.valid, self.present)

    @property
    def age(self) -> Int[Array, "others seconds"]:
        """How many seconds each second lies after its slot's last recorded one.

        It is 0 up to and including that second, and throughout for a slot that has none.
        """
        second = jnp.arange(self.recorded.shape[1])[None]
        last = jnp.max(jnp.where(self.recorded, second, -1), axis=1, keepdims=True)
        return jnp.where(last >= 0, jnp.maximum(second - last, 0), 0)

    def held(self) -> "Others":
        """Return a copy in which each slot's last recorded second repeats until the window ends.

        In a live event, the others are known only for a few seconds past now, if at all.
        """
        age = self.age
        second = jnp.arange(age.shape[1])[None] - age
        moments = jax.vmap(lambda x, k: jnp.take(x, k, axis=0, mode="clip"))(self.moments, second)
        return Others(moments, self.recorded | (age > 0), self.present)


class Saliency(NamedTuple):
    """The video's saliency during a window's 10 future seconds.

    Attributes:
        maps: An equirectangular map with values from 0 to 1 for each of the 30 frames of each
            second. It is zero where the frame has no map.
        valid: Whether each frame has a map.
    """

    maps: Float[Array, "10 30 18 36"]
    valid: Bool[Array, "10 30"]


@jax.tree_util.register_pytree_node_class
class Inputs(dict[str, Input]):
    """A window's named inputs, as a dictionary that explains a missing name."""

    def __missing__(self, name: str) -> NoReturn:
        raise InputError(f"The window has no input {name!r}. Add that name to the model's `reads`.")

    def tree_flatten(self) -> tuple[list[Any], tuple[str, ...]]:
        """Return the values and their names, as JAX needs them."""
        return [self[name] for name in sorted(self)], tuple(sorted(self))

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Iterable[Any]) -> "Inputs":
        """Undo `tree_flatten`."""
        return cls(zip(names, values, strict=True))


class Window(NamedTuple):
    """All that a streaming server knows about one viewer, the target, at one time.

    The fields `others` and `others_heatmap` are filled only if the model names them in its `reads`.
    Otherwise their first axis has length 0.

    Attributes:
        past: The target's directions in the last 10 seconds, of shape [10, 30, 3], and their mask.
            Gaps are filled in from the frames beside them, so a model may ignore the mask. With no
            history at all, every direction is zero.
        others: The other viewers' mean and STD in each past and future second.
        others_heatmap: The average of the other viewers' heatmaps in each past and future second.
            It is zero in a second that nobody watched.
        inputs: The `Input` of each other name in the model's `reads`.
        time: The seconds of video before the future begins.
    """

    past: Frames
    others: Others
    others_heatmap: Float[Array, "20 18 36"]
    inputs: Inputs
    time: Float[Array, ""]

    @property
    def saliency(self) -> Saliency:
        """The video's input "saliency", as the map that is on screen in each future frame."""
        maps, valid = maps_at(self, np.arange(FUTURE * FPS))
        return Saliency(maps.reshape(FUTURE, FPS, *maps.shape[1:]), valid.reshape(FUTURE, FPS))

    @property
    def past_moments(self) -> Float[Array, "10 6"]:
        """The mean (x, y, z) and STD (x, y, z) of the target's direction in each past second."""
        return moments_of(self.past.directions)

    @property
    def last_moments(self) -> Float[Array, " 6"]:
        """The mean (x, y, z) and the STD (x, y, z) of the target's direction in the last second."""
        return moments_of(self.past.directions[-1])

    @property
    def present(self) -> Float[Array, " 3"]:
        """The target's direction in the last past frame, or zeros if that frame is not valid."""
        return jnp.where(self.past.valid[-1, -1], self.past.directions[-1, -1], 0)

    @property
    def past_heatmaps(self) -> Float[Array, "10 18 36"]:
        """The target's heatmap in each past second, or zeros if there is no history at all."""
        known = jnp.full_like(self.past.valid, self.past.valid.any())
        return heatmaps.draw(Frames(self.past.directions, known))


def maps_at(window: Window, frames: Int[np.ndarray, " frames"]) -> Input:
    """Return the 18 x 36 saliency map that is on screen in each of some evenly spaced frames.

    The frames are counted from the first of the window's future, and may be negative.

    Raises:
        InputError: If the input "saliency" is not a video's series of maps.
    """
    maps, valid = window.inputs[saliency.NAME]
    if maps.ndim != 3 or valid.ndim != 1:
        raise InputError(f"The input {saliency.NAME!r} must be a series of [steps, rows, columns].")
    past, grid = len(valid) // 2, (heatmaps.ROWS, heatmaps.COLUMNS)
    shown: Any = slice(past + frames[0], past + frames[-1] + 1, frames[1] - frames[0])
    if past != PAST * FPS:
        spec, now = InputSpec("", (), past / PAST), jnp.int32(jnp.round(window.time * FPS))
        shown = jnp.maximum(spec.step_at(now + frames)[0] - spec.first_step(now), 0)
    return Input((maps if maps.shape[1:] == grid else regrid(maps, *grid))[shown], valid[shown])


def assemble(
    reads: Collection[str],
    past: Float[Array, "300 3"],
    known: Bool[Array, " 300"],
    history: int | float | Float[Array, ""],
    time: Float[Array, ""],
    unbroken: bool = False,
    paused: bool | Bool[Array, ""] = False,
    inputs: Mapping[InputSpec, Input] | None = None,
    audience_lead: int | float | Float[Array, ""] | None = None,
    **sources: Callable[[], Any],
) -> Window:
    """Put a window together. Training, scoring, serving and StableHLO all build theirs here.

    Args:
        reads: The optional fields that the model declares. The rest are left empty.
        past: The target's directions in the last 300 frames.
        known: Which of those frames were recorded and had reached the server.
        history: How many of the last seconds the window may show.
        time: The seconds of video before the future begins.
        unbroken: Whether the known frames are certain to be consecutive, which saves computation.
        paused: Whether playback is paused at the newest known frame.
        inputs: The steps of the named inputs that the model reads.
        audience_lead: For how many seconds of the future the window may show the other viewers.
            A second is hidden if most of it lies beyond that. None hides nothing.
        **sources: For each field, a function that makes it. Only those in `reads` are called.
    """
    fields = _empty_audience(0, 0) | {x: sources[x]() for x in AUDIENCE_FIELDS if x in reads}
    if audience_lead is not None:
        fields = _within_lead(audience_lead, **fields)
    shown = known & (jnp.arange(-PAST * FPS, 0) >= -jnp.round(history * FPS))
    named = within_history(inputs or {}, history)
    return Window(past=complete(past, shown, unbroken, paused), inputs=named, time=time, **fields)


def _within_lead(lead: Any, others: Others, others_heatmap: Array) -> dict[str, Any]:
    """Return a window's `others` and `others_heatmap` by name, with their later seconds erased."""
    shown = jnp.arange(-PAST, FUTURE) + 0.5 <= lead
    moments = jnp.where(shown[None, :, None], others.moments, 0)
    return {
        "others": Others(moments, others.recorded & shown[None], others.present),
        "others_heatmap": jnp.where(shown[: len(others_heatmap), None, None], others_heatmap, 0),
    }


def within_history(
    inputs: Mapping[InputSpec, Input], history: int | float | Float[Array, ""]
) -> Inputs:
    """Return inputs by name, without a viewing's steps of over `history` s before its newest."""
    named = Inputs({spec.name: x for spec, x in inputs.items()})
    for spec, (values, valid) in inputs.items():
        if spec.of_viewing and spec.rate is not None:
            # A corpus may add a frame to its history, which is a multiple of 0.1 s otherwise.
            oldest = jnp.round(10 * history) / 10 * spec.rate + 0.01
            is_recent = jnp.arange(spec.steps)[::-1] <= oldest
            kept = jnp.expand_dims(is_recent, range(1, values.ndim))
            named[spec.name] = Input(jnp.where(kept, values, 0), valid & is_recent)
    return named


def blank_window(slots: int = 1, inputs: Iterable[InputSpec] = ()) -> Window:
    """Return a window with no history, empty slots and empty inputs, to initialise a model."""
    past = Frames(jnp.zeros((PAST, FPS, 3)), jnp.zeros((PAST, FPS), bool))
    named = Inputs(
        {x.name: x.shaped(jnp.zeros((x.steps, x.size)), jnp.zeros(x.steps, bool)) for x in inputs}
    )
    return Window(past, inputs=named, time=jnp.zeros(()), **_empty_audience(slots, PAST + FUTURE))


def _empty_audience(slots: int, seconds: int) -> dict[str, Any]:
    """Return a window's `others` and `others_heatmap` by name, as zeros of these lengths."""
    span = slots, PAST + FUTURE
    return {
        "others": Others(jnp.zeros((*span, 6)), jnp.zeros(span, bool), jnp.zeros(slots, bool)),
        "others_heatmap": jnp.zeros((seconds, heatmaps.ROWS, heatmaps.COLUMNS)),
    }
