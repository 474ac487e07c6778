"""What a model is given, what it is scored against, and how both are gathered from a corpus."""

from collections.abc import Collection
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import dynamic_slice, dynamic_slice_in_dim
from jaxtyping import Array, Bool, Float, Int

from fovjax.data.corpus import Corpus
from fovjax.data.frames import FPS, FUTURE, PAST, Frames, Seconds, complete, moments_of

Field = Literal["others"]


class Address(NamedTuple):
    """A window's place in a corpus. `now` is the first frame of its future, in video time."""

    video: Int[Array, "*batch"]
    now: Int[Array, "*batch"]
    viewing: Int[Array, "*batch"]


class Others(NamedTuple):
    """The audience over a window's 10 past and 10 future seconds, in no meaningful order."""

    moments: Float[Array, "others 20 6"]
    recorded: Bool[Array, "others 20"]  # The seconds that a slot has data for.
    present: Bool[Array, " others"]  # The slots that hold another person.

    @property
    def valid(self) -> Bool[Array, "others 20"]:
        """The seconds that a model may use."""
        return self.recorded & self.present[:, None]

    def erased(self) -> "Others":
        """With nothing left in the masked slots."""
        return Others(jnp.where(self.valid[..., None], self.moments, 0), self.valid, self.present)


class Window(NamedTuple):
    """All that a streaming server knows about one viewer at one moment.

    The past has a value in every frame (see `frames.complete`), so a model may ignore its mask.
    A field that the model does not declare in `reads` is empty.
    """

    past: Frames  # [10, 30]
    others: Others

    @property
    def past_moments(self) -> Float[Array, "10 6"]:
        """The target's mean and STD in each past second."""
        return moments_of(self.past.directions)


def gather_window(
    corpus: Corpus, address: Address, reads: Collection[Field], *, erase: bool = True
) -> Window:
    """The window at one address.

    With `erase=False`, the target's own viewing stays among the others, masked. The others' values
    then depend on the moment alone, so a `vmap` over targets gathers and encodes them only once.
    """
    directions, valid, known_at = _gather_frames(corpus, address, -PAST, 0)
    past = complete(directions, valid & (known_at <= address.now))
    slots = corpus.audience.shape[1] if "others" in reads else 0
    others = _gather_others(corpus, address, slots)
    return Window(past, others.erased() if erase else others)


def gather_truth(corpus: Corpus, address: Address) -> Frames:
    """The target's next 10 seconds, which no model receives."""
    directions, valid, _ = _gather_frames(corpus, address, 0, FUTURE)
    return Frames(directions.reshape(FUTURE, FPS, 3), valid.reshape(FUTURE, FPS))


def blank_window() -> Window:
    """A window with no history and one empty slot, to give a model's parameters their shapes."""
    span = PAST + FUTURE
    return Window(
        Frames(jnp.zeros((PAST, FPS, 3)), jnp.zeros((PAST, FPS), bool)),
        Others(jnp.zeros((1, span, 6)), jnp.zeros((1, span), bool), jnp.zeros(1, bool)),
    )


def _gather_frames(
    corpus: Corpus, address: Address, first: int, end: int
) -> tuple[Float[Array, "frames 3"], Bool[Array, " frames"], Int[Array, " frames"]]:
    """The target's frames between two seconds from now, their mask, and when each became known."""
    frame = address.now + jnp.arange(first * FPS, end * FPS)
    start = FPS * corpus.offset[address.viewing] + frame[0]
    directions, valid, delay = (
        dynamic_slice_in_dim(x, start, len(frame))
        for x in (corpus.directions, corpus.valid, corpus.delay)
    )
    valid &= (frame >= 0) & (frame < FPS * corpus.length[address.viewing])
    return jnp.where(valid[:, None], directions, 0), valid, frame + delay


def _gather_others(corpus: Corpus, address: Address, slots: int) -> Others:
    viewings = corpus.audience[address.video, :slots]
    now, phase = jnp.divmod(address.now, FPS)
    second = now + jnp.arange(-PAST, FUTURE)

    def gather(viewing: Int[Array, ""]) -> Seconds:
        start, span = corpus.offset[viewing] + second[0], len(second)
        # Second -1 is the empty one before a viewing: from a late phase, it reaches into it.
        inside = (viewing >= 0) & (second >= -1) & (second < corpus.length[viewing])
        return Seconds(
            dynamic_slice(corpus.seconds.moments, (phase, start, 0), (1, span, 6))[0],
            inside & dynamic_slice(corpus.seconds.valid, (phase, start), (1, span))[0],
        )

    moments, recorded = jax.vmap(gather)(viewings)
    other = (viewings >= 0) & (corpus.person[viewings] != corpus.person[address.viewing])
    return Others(moments, recorded, other & (jnp.cumsum(other) <= corpus.max_others))
