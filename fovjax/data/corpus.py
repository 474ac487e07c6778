"""Packs many viewings into flat device arrays, from which a compiled step gathers windows."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fovjax._runtime import compilation, memory
from fovjax.data import roster
from fovjax.data.inputs import PackedInput
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS, FUTURE, PAST, Frames, Seconds

_BYTES_PER_FRAME = 42  # A frame's direction, mask and delay, and one entry of `Corpus.seconds`.
_MOST_PADDED_BYTES, _MOST_PADDED_INPUT_BYTES = 2**27, 2**23
_MARGIN = 2 * (PAST + FUTURE)  # Empty seconds at both ends, so that no window's slice is clamped.


class Corpus(NamedTuple):
    """Viewings laid end to end on the device.

    Each viewing is padded to whole seconds, and one empty second separates it from the next.

    Attributes:
        directions: The head direction in each frame.
        valid: Whether each frame was recorded.
        delay: The number of frames until each frame becomes known. See `Track.delay`.
        seconds: The mean and STD of every run of 30 frames, because a window may begin on any
            frame. `seconds[p, s]` summarises those from frame 30 s + p. In this order, what a
            window needs of another viewer is one contiguous slice.
        offset: The second at which each viewing begins.
        length: The length of each viewing, in seconds.
        person: The number of each viewing's viewer, which is the same in every video.
        rosters: The viewings in the audience during each 10 s of each video. An empty slot is -1.
        roster_offset: The first row of `rosters` for each video, followed by the number of rows.
        max_others: The most other viewers that a window shows.
        history: The seconds of the target's past that a window shows.
        ahead: The seconds of the target's future that are trained on and scored.
        inputs: The named inputs, by name. They stay on the host until a program needs them.
        audience_lead: The seconds of the others' future that a window shows, or None for all ten.
    """

    directions: Float[Array, "frames 3"]
    valid: Bool[Array, " frames"]
    delay: Int[Array, " frames"]
    seconds: Seconds
    offset: Int[Array, " viewings"]
    length: Int[Array, " viewings"]
    person: Int[Array, " viewings"]
    rosters: Int[Array, "stretches slots"]
    roster_offset: Int[Array, " edges"]
    max_others: Int[Array, ""]
    history: Float[Array, ""]
    ahead: Int[Array, ""]
    inputs: dict[str, PackedInput]
    audience_lead: Float[Array | np.ndarray, ""] | None = None

    def with_lead(self, seconds: int | float | None) -> "Corpus":
        """Return the corpus with another `audience_lead`. It shares all of its arrays."""
        lead = None if seconds is None else np.array(seconds, np.float32)
        return self._replace(audience_lead=lead)

    def reading(self, names: Collection[str]) -> "Corpus":
        """Return the corpus without the named inputs that are not among `names`."""
        return self._replace(inputs={key: x for key, x in self.inputs.items() if key in names})


def in_corpus_order(viewings: Iterable[Viewing]) -> list[Viewing]:
    """Sort viewings by video id, then by a hash of the viewer's id, then by `Viewing.viewing`."""
    return sorted(viewings, key=lambda v: (v.video, roster.sampling_key(v.viewer), v.viewing))


def check_size(frames: int) -> None:
    """Check that a corpus of this many frames will fit, before any of it is allocated.

    Raises:
        InputError: If it is too large for the device's memory or for 32-bit indices.
    """
    most = min(memory.of_device() // (3 * _BYTES_PER_FRAME), 2**31 - 1)  # Packing needs room too.
    if frames > most:
        hours, limit = (x / FPS / 3600 for x in (frames, most))
        raise InputError(
            f"The viewings add up to {hours:,.0f} hours, each counted from the start of its video, "
            f"but this device has room for {limit:,.0f}. Use fewer videos or a larger device."
        )


def pack(
    viewings: Sequence[Viewing],
    max_others: int = roster.MAX_OTHERS,
    history: int | float = PAST,
    ahead: int = FUTURE,
    held_out: Collection[tuple[str, str]] = (),
) -> Corpus:
    """Pack viewings into a corpus that has no named inputs yet.

    Args:
        viewings: The viewings, sorted by `in_corpus_order`. Videos are numbered in that order.
        max_others: The most other viewers that a window shows.
        history: The seconds of the target's past that a window shows.
        ahead: The seconds of the target's future that are trained on and scored.
        held_out: The video and the viewer of viewings that are in nobody's audience.

    Raises:
        InputError: If the viewings do not fit on the device.
    """
    length = np.array([-(-len(v.track.valid) // FPS) for v in viewings])
    offset = _MARGIN + np.cumsum(length + 1) - (length + 1)
    total = FPS * int(offset[-1] + length[-1] + _MARGIN)
    check_size(total)
    tracks = np.zeros((total, 3), np.float32), np.zeros(total, bool), np.zeros(total, np.int32)
    for start, viewing in zip(FPS * offset, viewings, strict=True):
        for flat, values in zip(tracks, viewing.track, strict=True):
            flat[start : start + len(values)] = values
    directions, valid, delay = jax.device_put(tracks)

    videos = [
        [index for index, viewing in group if viewing[:2] not in held_out]
        for _, group in itertools.groupby(enumerate(viewings), key=lambda pair: pair[1].video)
    ]
    # Spare slots keep the audience at `max_others` once the target's own viewings are left out.
    spare = max(Counter((v.video, v.viewer) for v in viewings).values())
    slots = min(max(1, *map(len, videos)), max_others + spare)
    rosters = []
    for video in videos:
        watched = [roster.watched(viewings[k].track.valid) for k in video]
        stretches = 1 + max((int(x[-1]) for x in watched if len(x)), default=0)
        rosters.append(np.array([*video, -1])[roster.rosters(watched, slots, 0, stretches)])

    return Corpus(
        directions,
        valid,
        delay,
        _seconds_program()(directions, valid),
        offset=jax.device_put(offset),
        length=jax.device_put(length),
        person=jax.device_put(np.unique([v.viewer for v in viewings], return_inverse=True)[1]),
        rosters=jax.device_put(np.concatenate(rosters)),
        roster_offset=jax.device_put(np.cumsum([0, *map(len, rosters)])),
        max_others=jax.device_put(np.int32(max_others)),
        history=jax.device_put(np.float32(history)),
        ahead=jax.device_put(np.int32(ahead)),
        inputs={},
    )


def with_one_shape(corpora: Sequence[Corpus]) -> list[Corpus]:
    """Pad the arrays of some corpora to equal shapes, so that one compiled program serves them all.

    An array that would exceed 128 MiB, or 8 MiB if it is a named input's, is left as it is. The
    exception is `rosters`, which is always padded. The results are on the host.
    """

    def padded(trees: list[Any], most: int | float, fill: int = 0) -> list[Any]:
        def one(x: np.ndarray, *every: np.ndarray) -> np.ndarray:
            shape = np.max([other.shape for other in every], axis=0).astype(int)
            if x.shape == tuple(shape) or shape.prod() * x.itemsize > most:
                return x
            return np.pad(x, [(0, spare) for spare in shape - x.shape], constant_values=fill)

        return [jax.tree.map(one, tree, *trees) for tree in trees]

    every = jax.device_get([x._replace(inputs={}) for x in corpora])
    rosters = padded([x.rosters for x in every], np.inf, fill=-1)
    inputs = padded([x.inputs for x in corpora], _MOST_PADDED_INPUT_BYTES)
    parts = zip(padded(every, _MOST_PADDED_BYTES), rosters, inputs, strict=True)
    return [x._replace(rosters=own, inputs=named) for x, own, named in parts]


@functools.cache
def _seconds_program() -> Callable[[Array, Array], Seconds]:
    options = compilation.options(jax.default_backend(), compilation.Effort.QUICK)
    return jax.jit(_seconds_from_every_frame, compiler_options=options)


def _seconds_from_every_frame(
    directions: Float[Array, "frames 3"], valid: Bool[Array, " frames"]
) -> Seconds:
    """Return `Corpus.seconds`: the moments of the 30 frames that begin with each frame."""

    def from_phase(phase: Int[Array, ""]) -> Seconds:
        length = len(valid) - FPS
        shifted = (jax.lax.dynamic_slice_in_dim(x, phase, length) for x in (directions, valid))
        return Frames(*(x.reshape(-1, FPS, *x.shape[1:]) for x in shifted)).seconds()

    return jax.lax.map(from_phase, jnp.arange(FPS))
