"""Gathers windows from a corpus, and their truth, which is where the target then really looked."""

import functools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import dynamic_slice, dynamic_slice_in_dim
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from fovjax.data.corpus import Corpus
from fovjax.data.inputs import PackedInput
from fovjax.data.model_input import EVERY_SECOND, Others, Window, assemble
from fovjax.data.roster import STRETCH
from fovjax.data.series import Input, InputSpec
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import (
    FPS,
    FUTURE,
    PAST,
    Frames,
    Seconds,
    SummarisedFrames,
)

_UNSETTLED = 3  # The seconds that a later sample can change, in a log with a sample each second.


class Address(NamedTuple):
    """A window's place in a corpus: which video, at what time, and for which target.

    Attributes:
        video: The index of the video.
        now: The first frame of the window's future, counted from the start of the video.
        viewing: The index of the target's viewing.
    """

    video: Int[Array, "*batch"]
    now: Int[Array, "*batch"]
    viewing: Int[Array, "*batch"]


class Subset(NamedTuple):
    """A random choice of some of a window's other viewers.

    Attributes:
        size: The most viewers to keep.
        key: The random key. With the same key, a smaller choice lies within a larger one.
    """

    size: Int[Array, ""]
    key: PRNGKeyArray

    def of(self, present: Bool[Array, " slots"]) -> Bool[Array, " slots"]:
        """Return a mask of `size` of the slots that are present, or of all if there are fewer."""
        draw = jnp.where(present, jax.random.uniform(self.key, present.shape), jnp.inf)
        return present & (jnp.sum(draw[None] < draw[:, None], axis=1) < self.size)


def gather_inputs(
    inputs: Mapping[str, PackedInput], address: Address, speed: Any = None
) -> dict[InputSpec, Input]:
    """Return the steps of a corpus's inputs at an address, at any playback `speed`."""
    return {
        x.spec: x.gather(
            address.viewing if x.spec.of_viewing else address.video, address.now, speed
        )
        for x in inputs.values()
    }


def since_break(known: Bool[Array, " 300"], valid: Bool[Array, " 300"]) -> Bool[Array, " 300"]:
    """Return `known` without the frames that come before the last pause, seek or gap in it.

    Args:
        known: Which past frames were recorded and have reached the server.
        valid: Which were recorded. A break leaves at least one frame that was not.
    """
    frame = jnp.arange(len(known))
    resumes = known & ~jnp.roll(valid, 1)  # Frame 0 may count wrongly, which changes nothing.
    return known & (frame >= jnp.max(jnp.where(resumes, frame, 0)))


def gather_window(
    corpus: Corpus,
    address: Address,
    reads: Collection[str],
    *,
    erase: bool = True,
    subset: Subset | None = None,
    drawn: range = EVERY_SECOND,
) -> Window:
    """Return the window at one address of a corpus.

    Args:
        corpus: The packed viewings.
        address: The video, the time and the target's viewing.
        reads: The fields and the named inputs to fill, as a model declares them.
        erase: If False, the target's own viewing stays among the others, masked. The others' values
            then do not depend on the target, so a `vmap` over targets gathers them only once.
        subset: If it is given, only these of the other viewers are present.
        drawn: The seconds of `others_heatmap` that are drawn. The rest are zero.

    Returns:
        The model's input. It has nothing of the target's future, unless `erase` is False.
    """
    directions, valid, known_at = _gather_frames(corpus, address, -PAST, 0)
    viewings, present = audience_at(corpus, address)
    present, lead = present if subset is None else subset.of(present), corpus.audience_lead

    def others() -> Others:
        # Past and future are gathered apart, so that XLA drops the half that a model does not read.
        shown = jnp.where(present, viewings, -1) if erase else viewings
        gather = functools.partial(_gather_seconds, corpus, shown, address.now, erase=erase)
        halves = zip(gather(-PAST, 0), gather(0, FUTURE), strict=True)
        moments, recorded = (jnp.concatenate(x, axis=1) for x in halves)
        found = Others(moments.reshape(*recorded.shape, 6), recorded, present)
        return found if lead is None else _as_known_live(found, corpus, shown, address.now)

    def heatmap() -> Float[Array, "20 18 36"]:
        shown = jnp.where(present, viewings, -1)
        return heatmap_of(_frames_of(corpus, shown, address.now, drawn.start, len(drawn)), drawn)

    known = since_break(valid & (known_at <= address.now), valid)
    is_pause = known_at < address.now + jnp.arange(-PAST * FPS, 0)  # Its delay is negative.
    paused = known.any() & (is_pause | ~known).all()
    inputs = gather_inputs(corpus.reading(reads).inputs, address)
    return assemble(
        reads,
        *(directions, known, corpus.history, address.now / FPS, True, paused, inputs),
        audience_lead=None if lead is None else jnp.asarray(lead),
        others=others,
        others_heatmap=heatmap,
    )


def _frames_of(
    corpus: Corpus, viewings: Int[Array, " slots"], now: Int[Array, ""], first: Any, seconds: int
) -> Frames:
    """Return other viewers' frames in some seconds, the first of which is `first` s after `now`.

    If the corpus has an `audience_lead`, the frames that were not known by then are masked.
    """
    start = now + FPS * first

    def of_slot(viewing: Int[Array, ""]) -> Frames:
        directions, valid, known_at = _gather_frames(
            corpus, Address(now, start, viewing), 0, seconds
        )
        if corpus.audience_lead is not None:
            end = now + jnp.int32(jnp.round(FPS * corpus.audience_lead))
            valid &= (start + jnp.arange(len(valid)) < end) & (known_at <= end)
        return Frames(directions.reshape(-1, FPS, 3), valid.reshape(-1, FPS) & (viewing >= 0))

    return jax.vmap(of_slot)(viewings)


def _as_known_live(
    others: Others, corpus: Corpus, viewings: Int[Array, " slots"], now: Int[Array, ""]
) -> Others:
    """Summarise the last seconds within the corpus's `audience_lead` from their known frames.

    Their other frames come later, or were interpolated towards a sample that comes later.
    """
    assert corpus.audience_lead is not None
    first = jnp.int32(corpus.audience_lead + 0.5) - _UNSETTLED
    known = _frames_of(corpus, viewings, now, first, _UNSETTLED).seconds()
    moments, recorded = (
        jax.lax.dynamic_update_slice_in_dim(old, new, PAST + first, axis=1)
        for old, new in zip(others[:2], known, strict=True)
    )
    return Others(moments, recorded, others.present)


def heatmap_of(others: Frames, drawn: range) -> Float[Array, "20 18 36"]:
    """Return a window's `others_heatmap`, given the others' frames in some of its seconds."""
    empty = PAST + drawn.start, FUTURE - drawn.stop
    return jnp.pad(heatmaps.draw_average(others), (empty, (0, 0), (0, 0)))


def gather_truth(corpus: Corpus, address: Address) -> Frames:
    """Return the target's frames in the next 10 seconds, which no model receives."""
    directions, valid, _ = _gather_frames(corpus, address, 0, FUTURE)
    return truth_of(jnp.where(valid[:, None], directions, 0), valid, corpus.ahead)


def gather_summarised_truth(corpus: Corpus, address: Address) -> Frames:
    """Return the target's future frames, with each second's mean and STD looked up in the corpus.

    The values are those of `gather_truth`. If a loss reads only the means and STDs, the compiled
    program gathers no frame at all.
    """
    viewings = jnp.reshape(address.viewing, 1)
    moments, recorded = _gather_seconds(corpus, viewings, address.now, 0, FUTURE)
    valid = recorded[0] & (jnp.arange(FUTURE) < corpus.ahead)
    summary = Seconds(jnp.where(valid[:, None], moments.reshape(FUTURE, 6), 0), valid)
    return SummarisedFrames.of(gather_truth(corpus, address), summary)


def truth_of(
    directions: Float[Array, "300 3"], valid: Bool[Array, " 300"], ahead: Int[Array, ""]
) -> Frames:
    """Group a window's future frames by second, and mask all but the first `ahead` seconds."""
    return Frames(directions.reshape(FUTURE, FPS, 3), valid.reshape(FUTURE, FPS)).up_to(ahead)


def audience_at(
    corpus: Corpus, address: Address
) -> tuple[Int[Array, " slots"], Bool[Array, " slots"]]:
    """Return the viewing in each slot of a window's audience, and which slots to use.

    A slot is not used if it is empty, belongs to the target's own person, or exceeds `max_others`.
    """
    row = corpus.roster_offset[address.video] + address.now // STRETCH
    viewings = corpus.rosters[jnp.minimum(row, corpus.roster_offset[address.video + 1] - 1)]
    other = (viewings >= 0) & (corpus.person[viewings] != corpus.person[address.viewing])
    return viewings, other & (jnp.cumsum(other) <= corpus.max_others)


@functools.partial(jax.jit, static_argnums=(2, 3))  # Then it is traced once for all models.
def _gather_frames(
    corpus: Corpus, address: Address, first: int, end: int
) -> tuple[Float[Array, "frames 3"], Bool[Array, " frames"], Int[Array, " frames"]]:
    """Return the target's directions, their mask, and the frame at which each became known.

    They run from `first` to `end`, which are in seconds relative to `address.now`. A direction
    outside the mask may be another viewing's.
    """
    frame = address.now + jnp.arange(first * FPS, end * FPS)
    start = FPS * corpus.offset[address.viewing] + frame[0]
    columns = corpus.directions, corpus.valid, corpus.delay
    directions, valid, delay = (dynamic_slice_in_dim(x, start, len(frame)) for x in columns)
    valid &= (frame >= 0) & (frame < FPS * corpus.length[address.viewing])
    return directions, valid, frame + delay


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _gather_seconds(
    corpus: Corpus,
    viewings: Int[Array, " slots"],
    now: Int[Array, ""],
    first: int,
    end: int,
    erase: bool = False,
) -> tuple[Float[Array, "slots values"], Bool[Array, "slots seconds"]]:
    """Return the mean and STD of some viewings' seconds, and which of those seconds are valid.

    The seconds run from `first` to `end`, counted from the frame `now`. All values of a viewing lie
    in one row, because a CPU is slow on rows of six. Those of a second that is not valid may be
    another viewing's, unless `erase` sets them to zero.
    """
    (whole, phase), steps = jnp.divmod(now, FPS), np.arange(first, end, dtype=np.int32)

    def gather(viewing: Array) -> tuple[Array, Array]:
        def inside(second: Array) -> Array:
            # The 30 frames that begin late in second -1 reach into the viewing.
            return (viewing >= 0) & (second >= -1) & (second < corpus.length[viewing])

        start, span = corpus.offset[viewing] + whole + first, len(steps)
        moments = dynamic_slice(corpus.seconds.moments, (phase, start, 0), (1, span, 6)).ravel()
        valid = dynamic_slice(corpus.seconds.valid, (phase, start), (1, span))[0]
        if erase:
            moments = jnp.where(inside(whole + steps.repeat(6)), moments, 0)
        return moments, valid & inside(whole + steps)

    return jax.vmap(gather)(viewings)
