"""Training windows with random changes, for data that is scarcer and tidier than real use."""

from collections.abc import Collection
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from fovjax.data import windows
from fovjax.data.corpus import Corpus
from fovjax.data.windows import Address, Field, Others, Subset, Window
from fovjax.geometry.frames import FPS, FUTURE, PAST, Frames, Seconds

# mirror: left for right, and up for down. retime: slower or faster. reverse: backward.
# audience: fewer others, with gaps. history: a short or stale past, or none.
Change = Literal["mirror", "retime", "reverse", "audience", "history"]

_RETIME = 0.3  # The log of the highest speed.
_REVERSED, _WITH_GAPS = 0.2, 0.1  # The shares of windows that run backward, and that have gaps.
_LATE = 3600.0  # A reversed video has no beginning for viewers to look around in.


class _Chances(NamedTuple):
    """One uniform number from 0 to 1 for each random choice, in the order that they are drawn."""

    phase: Array
    speed: Array
    reverse: Array
    mirror_across: Array
    mirror_up: Array
    history_kind: Array
    history_start: Array
    history_end: Array
    audience_kind: Array
    audience_size: Array
    audience_gaps: Array


def augmented(
    corpus: Corpus,
    address: Address,
    reads: Collection[Field],
    changes: Collection[Change],
    key: PRNGKeyArray,
) -> tuple[Window, Frames]:
    """Return a randomly changed window, from any frame of the second at `address`, and its truth.

    Of the optional fields, `reads` may name only "others".
    """
    key, subset_key = jax.random.split(key)
    viewings, present = windows.audience_at(corpus, address)
    count = len(_Chances._fields)
    drawn, by_slot = jnp.split(jax.random.uniform(key, (count + len(viewings),)), [count])
    chance = _Chances(*drawn)

    now = address.now + jnp.int32(FPS * chance.phase)
    rate = jnp.exp(_RETIME * (2 * chance.speed - 1) * ("retime" in changes))
    rate *= jnp.where((chance.reverse < _REVERSED) & ("reverse" in changes), -1, 1)
    mirrored = jnp.stack([1.0, chance.mirror_across, chance.mirror_up]) < 0.5
    sign = jnp.where(mirrored & ("mirror" in changes), -1.0, 1.0)

    directions, valid, known = _frames(corpus, address.viewing, now, rate)
    past, future = jnp.split(directions * sign[None], 2)
    if "history" in changes:
        known &= _logged(chance.history_kind, chance.history_start, chance.history_end)
    watching = jnp.ones((1, PAST + FUTURE), bool)
    if "audience" in changes:
        size = _audience_size(chance.audience_kind, chance.audience_size)
        present = Subset(size, subset_key).of(present)
        watching = (chance.audience_gaps > _WITH_GAPS) | _watching(by_slot)
    moments, recorded = _seconds(corpus, viewings, watching & present[:, None], now, rate)
    moments *= jnp.concatenate([sign, jnp.full(3, jnp.abs(rate))])[None, None]

    time, others = jnp.where(rate > 0, now / FPS / rate, _LATE), Others(moments, recorded, present)
    window = windows.assemble(reads, past, known, corpus.history, time, others=lambda: others)
    return window, windows.truth_of(future, valid[PAST * FPS :], corpus.ahead)


def _frames(
    corpus: Corpus, viewing: Int[Array, ""], now: Int[Array, ""], rate: Float[Array, ""]
) -> tuple[Float[Array, "600 3"], Bool[Array, " 600"], Bool[Array, " 300"]]:
    """The target's frames at a speed, their mask, and which of the past ones are known by now."""
    # The last past frame stays in place, so that nothing before it leans on the future.
    offset = (jnp.arange(-PAST * FPS, FUTURE * FPS) + 1) * rate - 1
    frame, share = now + jnp.int32(jnp.floor(offset)), (offset - jnp.floor(offset))[:, None]
    index = FPS * corpus.offset[viewing] + frame
    inside = (frame >= 0) & (frame < FPS * corpus.length[viewing])
    valid = inside & corpus.valid[index] & corpus.valid[index + 1]
    directions = (1 - share) * corpus.directions[index] + share * corpus.directions[index + 1]
    newest = jnp.int32(share[:, 0] > 0)
    known = valid & (corpus.delay[index + newest] <= 1 + jnp.abs(frame + newest - (now - 1)))
    return jnp.where(valid[:, None], directions, 0), valid, known[: PAST * FPS]


def _seconds(
    corpus: Corpus,
    viewings: Int[Array, " slots"],
    wanted: Bool[Array, "slots 20"],
    now: Int[Array, ""],
    rate: Float[Array, ""],
) -> Seconds:
    """For each second at a speed, the real second that has the same middle. The rest are empty."""
    middle = (FPS * (jnp.arange(-PAST, FUTURE) + 0.5) + 0.5) * rate - 0.5
    second, phase = jnp.divmod(now + jnp.int32(jnp.round(middle - FPS / 2))[None], FPS)
    inside = (second >= -1) & (second < corpus.length[viewings][:, None])
    # The corpus begins with an empty second. Reading that is much cheaper than masking afterwards.
    index = phase, jnp.where(inside & wanted, corpus.offset[viewings][:, None] + second, 0)
    return Seconds(corpus.seconds.moments[index], corpus.seconds.valid[index])


def _logged(kind: Array, begun: Array, ended: Array) -> Bool[Array, " 300"]:
    """Mostly the whole past. Else none; or it begins late; or its last samples are on their way."""
    age = jnp.arange(PAST * FPS, 0, -1)
    newest = jnp.select(
        [kind < 0.04, kind < 0.07, kind < 0.2], [jnp.inf, 270 * ended**2, 7 * ended]
    )
    return (age > newest) & ((kind < 0.94) | (age <= 2 + PAST * FPS * begun**2))


def _audience_size(kind: Array, size: Array) -> Int[Array, ""]:
    """Mostly everyone. Else nobody, or from 1 to 24 others."""
    return jnp.int32(jnp.select([kind < 0.12, kind < 0.3], [0.0, 25**size], 2.0**30))


def _watching(chance: Float[Array, " slots"]) -> Bool[Array, "slots 20"]:
    """Of the others, a quarter stop at some second and a quarter begin at one."""
    since = jnp.arange(PAST + FUTURE)[None] - 4 * (PAST + FUTURE) * (chance[:, None] % 0.25)
    return jnp.select(
        [chance[:, None] < 0.25, chance[:, None] < 0.5], [since < 0, since >= 0], True
    )
