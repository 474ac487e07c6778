"""Augments training windows, because recorded data is scarcer and tidier than real use.

Each `Change` is applied at random:

- `mirror` swaps left with right, and up with down.
- `retime` plays the window slower or faster.
- `reverse` plays it backward.
- `audience` leaves fewer other viewers, and gives them gaps.
- `alone` takes the audience away more often, for a model that is mostly used without one.
- `lead` makes the audience a live one, which is known only up to a few seconds past now.
- `history` removes the oldest, the newest or all frames of the target's past.
- `sampling` makes the past look like a log of 5 to 30 samples a second, whose newest sample has
  just arrived. Faster logs need no such change, because they are resampled to 30 frames a second.
- `recent` keeps only the last few seconds of the past, as a player with a small buffer does.

The first three also apply to the series among the named inputs, which are mirrored by their kind.
"""

from collections.abc import Collection
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from fovjax import sphere
from fovjax.data import inputs, windows
from fovjax.data.corpus import Corpus
from fovjax.data.model_input import EVERY_SECOND, Others, Window, assemble
from fovjax.data.windows import Address, Subset
from fovjax.geometry.frames import FPS, FUTURE, PAST, Frames, Seconds

Change = Literal[
    "mirror", "retime", "reverse", "audience", "alone", "lead", "history", "sampling", "recent"
]

_RETIME = 0.3  # The natural logarithm of the highest playback speed.
_REVERSED, _WITH_GAPS = 0.2, 0.1  # The shares of windows that run backward, and that have gaps.
_LATE = 3600.0  # The `time` of a reversed window, which must not pass for the start of a video.
# The cumulative shares of histories that are empty, end long ago, end just now, or are whole.
_NO_PAST, _STALE, _LAGGING, _WHOLE = 0.04, 0.07, 0.2, 0.94
_STALE_FRAMES, _LAG_FRAMES = 270, 7  # How many of the newest frames such a history can lack.
_NOBODY, _FEW, _FEW_LIMIT = 0.12, 0.3, 25  # Cumulative shares of audiences, and what is few.
_ALONE = 0.45  # The share of windows that `alone` leaves without an audience.
_SAME_LEAD, _MIXED_LEADS, _UNKNOWN = 0.28, 0.5, 0.58  # Cumulative shares of live audiences.
_MOST_LAG = 14  # The most seconds by which one viewer of a live audience is behind another.
_SAMPLE_STEPS = np.array([1, 1, 1, 2, 3, 4, 6, 6, 6])  # The frames between two samples of a log.
_RECENT, _RECENT_FRAMES = 0.3, (20, 120)  # The share of histories that are cut, and their lengths.


def augmented(
    corpus: Corpus,
    address: Address,
    reads: Collection[str],
    changes: Collection[Change],
    key: PRNGKeyArray,
    drawn: range = EVERY_SECOND,
) -> tuple[Window, Frames]:
    """Return a randomly changed window, and the target's true future with the same changes.

    Args:
        corpus: The packed viewings.
        address: The window's place. It is moved later by a random 0 to 29 frames.
        reads: The fields and the named inputs to fill.
        changes: The kinds of change that may be applied.
        key: The source of all the random choices.
        drawn: The seconds of `others_heatmap` that are drawn. The rest are zero.
    """
    key, subset_key = jax.random.split(key)
    viewings, present = windows.audience_at(corpus, address)
    # Each choice has a uniform number of its own. Their order is fixed, because a stored run must
    # draw the same windows when it resumes.
    chances = jnp.split(jax.random.uniform(key, (11 + len(viewings),)), [3, 5, 8, 11])
    (phase, speed, reverse), mirror, history, (audience, audience_size, gaps), by_slot = chances
    sampling, recent, alone = jax.random.uniform(jax.random.fold_in(key, 1), (3,))

    now = address.now + jnp.int32(FPS * phase)
    if "sampling" in changes:
        now = _at_next_sample(corpus, address.viewing, now)
    rate = jnp.exp(_RETIME * (2 * speed - 1) * ("retime" in changes))
    rate *= jnp.where((reverse < _REVERSED) & ("reverse" in changes), -1, 1)
    mirrored = jnp.stack([1.0, *mirror]) < 0.5  # For y and z, but never for x.
    sign = jnp.where(mirrored & ("mirror" in changes), -1.0, 1.0)

    directions, valid, known = _retimed_frames(corpus, address.viewing, now, rate)
    known = windows.since_break(known[: PAST * FPS], valid[: PAST * FPS])
    past, future = jnp.split(directions * sign[None], 2)
    if "history" in changes:
        known &= _history_mask(*history)
    if "recent" in changes:
        shortest, longest = _RECENT_FRAMES
        frames = shortest * (longest / shortest) ** (recent / _RECENT)
        known &= (recent > _RECENT) | (jnp.arange(PAST * FPS, 0, -1) <= frames)
    if "sampling" in changes:
        step = jnp.asarray(_SAMPLE_STEPS)[jnp.int32(sampling * len(_SAMPLE_STEPS))]
        past = _sampled(past, known, step)
    watching = jnp.ones((1, PAST + FUTURE), bool)
    if "audience" in changes:
        present = Subset(_audience_size(audience, audience_size), subset_key).of(present)
        watching = (gaps > _WITH_GAPS) | _watching(by_slot)
    if "alone" in changes:
        present &= alone > _ALONE
    if "lead" in changes:
        watching &= _known_live(jax.random.fold_in(key, 2), len(viewings))
    moments, recorded = _retimed_seconds(corpus, viewings, watching & present[:, None], now, rate)
    moments *= jnp.concatenate([sign, jnp.full(3, jnp.abs(rate))])[None, None]

    def heatmap() -> Float[Array, "20 18 36"]:
        frames, seen = jax.vmap(lambda x: _retimed_frames(corpus, x, now, rate, drawn)[:2])(
            viewings
        )
        wanted = (watching & present[:, None])[:, PAST + drawn.start : PAST + drawn.stop, None]
        seen = seen.reshape(len(viewings), -1, FPS) & wanted
        return windows.heatmap_of(
            Frames((frames * sign[None, None]).reshape(*seen.shape, 3), seen), drawn
        )

    steps = windows.gather_inputs(corpus.reading(reads).inputs, address._replace(now=now), rate)
    if "mirror" in changes:
        steps = {spec: inputs.mirrored(spec, x, sign) for spec, x in steps.items()}
    window = assemble(
        reads,
        *(past, known, corpus.history, jnp.where(rate > 0, now / FPS / rate, _LATE)),
        inputs=steps,
        audience_lead=None if corpus.audience_lead is None else jnp.floor(corpus.audience_lead),
        others=lambda: Others(moments, recorded, present),
        others_heatmap=heatmap,
    )
    return window, windows.truth_of(future, valid[PAST * FPS :], corpus.ahead)


def _at_next_sample(corpus: Corpus, viewing: Int[Array, ""], now: Int[Array, ""]) -> Int[Array, ""]:
    """Move `now` forward until the window's past ends at one of the log's own samples.

    The sample is then at the last past frame, or less than a frame after it.
    """
    last = FPS * corpus.offset[viewing] + now - 1
    delay = jnp.maximum(corpus.delay[last], 0)
    return now + delay - (delay > 0) * (corpus.delay[last + delay] > 0)


def _sampled(
    past: Float[Array, "300 3"], known: Bool[Array, " 300"], step: Int[Array, ""]
) -> Float[Array, "300 3"]:
    """Return the past as if only every `step`th frame had been logged, and the rest interpolated.

    The steps are counted back from the newest known frame.
    """
    frame = jnp.arange(len(known))
    oldest, newest = jnp.argmax(known), jnp.max(jnp.where(known, frame, 0))
    after = frame + (newest - frame) % step
    before = jnp.maximum(after - step, oldest)
    after = jnp.minimum(after, newest)
    share = (after - frame) / jnp.maximum(after - before, 1)
    return sphere.unit(past[after] + share[:, None] * (past[before] - past[after]))


def _retimed_frames(
    corpus: Corpus,
    viewing: Int[Array, ""],
    now: Int[Array, ""],
    rate: Float[Array, ""],
    seconds: range = EVERY_SECOND,
) -> tuple[Float[Array, "frames 3"], Bool[Array, " frames"], Bool[Array, " frames"]]:
    """Interpolate a viewing's frames in some seconds at the speed `rate`, which may be negative.

    The last past frame stays in place, so that no past frame depends on the future.

    Returns:
        The directions, their mask, and which of them are known by `now` if they are past.
    """
    offset = (jnp.arange(seconds.start * FPS, seconds.stop * FPS) + 1) * rate - 1
    frame, share = now + jnp.int32(jnp.floor(offset)), (offset - jnp.floor(offset))[:, None]
    index = FPS * corpus.offset[viewing] + frame
    inside = (frame >= 0) & (frame < FPS * corpus.length[viewing])
    valid = inside & corpus.valid[index] & corpus.valid[index + 1]
    directions = (1 - share) * corpus.directions[index] + share * corpus.directions[index + 1]
    newest = jnp.int32(share[:, 0] > 0)
    known = valid & (corpus.delay[index + newest] <= 1 + jnp.abs(frame + newest - (now - 1)))
    return jnp.where(valid[:, None], directions, 0), valid, known


def _retimed_seconds(
    corpus: Corpus,
    viewings: Int[Array, " slots"],
    wanted: Bool[Array, "slots 20"],
    now: Int[Array, ""],
    rate: Float[Array, ""],
) -> Seconds:
    """Return the others' mean and STD in each second of a window that plays at the speed `rate`.

    Each second of the window takes the values of the 30 recorded frames around its middle. Seconds
    that are not `wanted`, or lie outside their viewing, are empty.
    """
    middle = (FPS * (jnp.arange(-PAST, FUTURE) + 0.5) + 0.5) * rate - 0.5
    second, phase = jnp.divmod(now + jnp.int32(jnp.round(middle - FPS / 2))[None], FPS)
    inside = (second >= -1) & (second < corpus.length[viewings][:, None])
    # The corpus begins with an empty second. Reading that is much cheaper than masking afterwards.
    index = phase, jnp.where(inside & wanted, corpus.offset[viewings][:, None] + second, 0)
    return Seconds(corpus.seconds.moments[index], corpus.seconds.valid[index])


def _history_mask(kind: Array, begun: Array, ended: Array) -> Bool[Array, " 300"]:
    """Return which past frames a window keeps: usually all, or else none, the oldest or the newest.

    The arguments are uniform random numbers from 0 to 1. `kind` picks the case, `begun` sets how
    far back a short history reaches, and `ended` sets how many of the newest frames are missing.
    """
    age = jnp.arange(PAST * FPS, 0, -1)
    kinds = [kind < _NO_PAST, kind < _STALE, kind < _LAGGING]
    newest = jnp.select(kinds, [jnp.inf, _STALE_FRAMES * ended**2, _LAG_FRAMES * ended])
    return (age > newest) & ((kind < _WHOLE) | (age <= 2 + PAST * FPS * begun**2))


def _audience_size(kind: Array, size: Array) -> Int[Array, ""]:
    """Return how many others to keep: usually all, and otherwise none or from 1 to 24.

    `kind` and `size` are uniform random numbers from 0 to 1. The first picks the case, and the
    second the number.
    """
    return jnp.int32(jnp.select([kind < _NOBODY, kind < _FEW], [0.0, _FEW_LIMIT**size], 2.0**30))


def _watching(chance: Float[Array, " slots"]) -> Bool[Array, "slots 20"]:
    """Return the seconds that each other viewer watches, given a uniform random number for each.

    A quarter of them stop at a random second, a quarter begin at one, and the rest watch them all.
    """
    draw = chance[:, None]
    since = jnp.arange(PAST + FUTURE)[None] - 4 * (PAST + FUTURE) * (draw % 0.25)
    return jnp.select([draw < 0.25, draw < 0.5], [since < 0, since >= 0], True)


def _known_live(key: PRNGKeyArray, slots: int) -> Bool[Array, "slots 20"]:
    """Return the seconds of each other viewer that are known: all, or those up to a random lead.

    The viewers of a live audience either have the same lead, which is usually short, or each has a
    delay of their own. Some of them may then be behind the target, or all may be too far behind.
    """
    (kind, front, lag), by_slot = jnp.split(jax.random.uniform(key, (3 + slots,)), [3])
    same, mixed = FUTURE * front**2, (FUTURE + 1) * front - _MOST_LAG * lag * by_slot + 1
    kinds = [kind < _SAME_LEAD, kind < _MIXED_LEADS, kind < _UNKNOWN]
    lead = jnp.select(kinds, [same, mixed, -PAST], FUTURE)
    return jnp.arange(1 - PAST, 1 + FUTURE)[None] <= lead[:, None]
