"""Packs the values of a named input into one array, and gathers a window's steps from it."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import flax.struct
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fovjax._runtime import devices, memory
from fovjax.data.series import Input, InputSpec, Series
from fovjax.data.viewing import ViewingId
from fovjax.errors import DeviceMemoryError, InputError

Owner = str | ViewingId  # The id of a video, or that of a viewing.

_ALIGNMENT = 64  # A CPU's devices use a host array in place if its address is a multiple of this.
_CHUNK = 2**20  # The values that are read and checked at a time.
_KEPT_TYPES = np.uint8, np.float16  # These take less memory than float32, and convert exactly.


@flax.struct.dataclass
class PackedInput:
    """The steps of all videos or of all viewings, laid end to end.

    Attributes:
        spec: The input's form.
        rows: A row for each step. Row 0 is empty, and stands for every step that does not exist.
        valid: Whether each row has values.
        offset: The row of the first step of each video or viewing.
        first: The number of that step, counted from the start of the video.
        length: The number of steps of each video or viewing.
        divisor: What each one's values are divided by.
    """

    spec: InputSpec = flax.struct.field(pytree_node=False)
    rows: Any = 0
    valid: Any = 0
    offset: Any = 0
    first: Any = 0
    length: Any = 0
    divisor: Any = 0

    def swapped(self) -> "PackedInput":
        """Return the input with each video given the next one's values, as a control."""
        own = (np.roll(x, -1) for x in (self.offset, self.first, self.length, self.divisor))
        return PackedInput(self.spec, self.rows, self.valid, *own)

    def gather(self, owner: Int[Array, ""], now: Int[Array, ""], speed: Any = None) -> Input:
        """Return what a window shows of the input.

        Args:
            owner: The index of the video or of the viewing.
            now: The first frame of the window's future.
            speed: The playback speed of an augmented window, which may be negative.
        """
        spec = self.spec
        step = spec.first_step(now) + jnp.arange(spec.steps)
        if speed is not None and spec.rate is not None:
            step = _retimed(spec, step, now, speed)
        first, length, offset, divisor = (
            jnp.asarray(x)[owner] for x in (self.first, self.length, self.offset, self.divisor)
        )
        row = jnp.where((step >= first) & (step < first + length), offset + step - first, 0)
        rows, valid = (
            jnp.asarray(x).at[row].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for x in (self.rows, self.valid)
        )
        return spec.shaped(jnp.float32(rows) / divisor, valid)


class GivenInput(NamedTuple):
    """The values of one input for some videos or viewings, before any of them is read.

    Attributes:
        spec: The form that all of them have.
        series: The values of each video or viewing. A plain array counts as a series of one step.
    """

    spec: InputSpec
    series: Mapping[Owner, Series]

    @property
    def dtype(self) -> np.dtype:
        """The type in which the values are kept."""
        types = {x.values.dtype for x in self.series.values()}
        return next((np.dtype(x) for x in _KEPT_TYPES if types == {np.dtype(x)}), np.dtype("f4"))

    @property
    def steps(self) -> int:
        """The number of steps of all videos or viewings together."""
        return sum(map(len, self.series.values()))

    def packed(self, owners: Sequence[Owner]) -> PackedInput:
        """Read the values into one array on the host, for videos or viewings in the given order.

        Raises:
            InputError: If a step has infinity, or NaN beside numbers.
        """
        every = [self.series.get(owner) for owner in owners]
        length = np.array([len(x or ()) for x in every], np.int32)
        offset = (1 + length.cumsum() - length).astype(np.int32)
        valid = np.zeros(1 + length.sum(), bool)
        rows = _aligned_zeros((len(valid), self.spec.size), self.dtype)
        for owner, start in zip(owners, offset.tolist(), strict=True):
            for low, high in self._chunks(owner):
                place = slice(start + low, start + high)
                self._copy(owner, low, rows[place], valid[place])
        first = np.array([x.first if x else 0 for x in every], np.int32)
        divisor = np.array([x.divisor if x else 1 for x in every], np.float32)
        return PackedInput(self.spec, rows, valid, offset, first, length, divisor)

    def digest(self) -> str:
        """Return a digest of the form and the values, which reads them a part at a time."""
        sha = hashlib.sha256(f"{self.spec} of {self.spec.kind}".encode())
        for owner, series in sorted(self.series.items()):
            sha.update(f"{owner} {series.first} {len(series)} {series.divisor}".encode())
            for low, high in self._chunks(owner):
                rows = np.zeros((high - low, self.spec.size), np.float32)
                self._copy(owner, low, rows, valid := np.zeros(high - low, bool))
                sha.update(rows.data)
                sha.update(valid.data)
        return sha.hexdigest()[:16]

    def _chunks(self, owner: Owner) -> Iterator[tuple[int, int]]:
        steps, size = len(self.series.get(owner, ())), max(_CHUNK // self.spec.size, 1)
        return ((low, min(low + size, steps)) for low in range(0, steps, size))

    def _copy(self, owner: Owner, first: int, rows: np.ndarray, valid: np.ndarray) -> None:
        try:
            self.series[owner].copy_to(first, rows, valid)
        except InputError as error:
            raise InputError(f"{title(self.spec.name, owner)} {error}") from None


def title(name: str, owner: str | tuple[Any, ...]) -> str:
    """Return the words with which a message about one video's or viewing's input begins."""
    if isinstance(owner, str):
        return f"The input {name!r} of video {owner!r}"
    return f"The input {name!r} of viewer {owner[1]!r} in video {owner[0]!r}"


def check_room(inputs: Iterable[GivenInput]) -> None:
    """Check that some inputs will fit in memory together, before any of their values is read.

    Raises:
        DeviceMemoryError: If they need more than the host has free, or over half of an
            accelerator's memory, or if one has too many steps for 32-bit indices.
    """
    inputs = list(inputs)
    sizes = [x.steps * (x.spec.size * x.dtype.itemsize + 1) for x in inputs]
    room = memory.of_host()[1] if inputs else 0
    room = room if devices.platform() == "cpu" else min(room, memory.of_device() // 2)
    if sum(sizes) > room or any(x.steps >= 2**31 - 1 for x in inputs):
        raise DeviceMemoryError(
            f"The inputs need {sum(sizes) / 1e9:,.1f} GB, and the largest is "
            f"{inputs[np.argmax(sizes)].spec.name!r}. There is room for {room / 1e9:,.1f} GB, and "
            "for 2 billion steps. Keep the values as float16, lower their rate or their size, or "
            "use fewer videos."
        )


def mirrored(spec: InputSpec, shown: Input, sign: Float[Array, " 3"]) -> Input:
    """Return a window's input in a world whose (x, y, z) are multiplied by `sign`."""
    values = shown.values
    if spec.kind == "directions":
        values = values * jnp.broadcast_to(sign, values.shape)
    if spec.kind == "maps":
        values = jnp.where(sign[1] < 0, values[:, :, ::-1], values)
        values = jnp.where(sign[2] < 0, values[:, ::-1], values)
    return shown._replace(values=values)


def _retimed(
    spec: InputSpec, step: Int[Array, " steps"], now: Int[Array, ""], speed: Float[Array, ""]
) -> Int[Array, " steps"]:
    """Return the recorded step that is nearest to each step of a window that plays at `speed`.

    As for the head, the last past frame stays in place. No step of a viewing crosses it.
    """
    last, beyond = spec.step_at(now - 1)
    moved = jnp.int32(jnp.round(beyond + (step - last - beyond) * speed))
    if spec.of_viewing:
        moved = jnp.where(speed > 0, jnp.minimum(moved, 0), jnp.maximum(moved, beyond > 0))
    return last + moved


def _aligned_zeros(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    size = shape[0] * shape[1] * dtype.itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)
