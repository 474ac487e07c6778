"""Starts a kernel from JAX, once for all the windows and members that `vmap` adds around a call."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax_triton
import numpy as np
from jaxtyping import Array

from fovjax._runtime import devices
from fovjax.models.kernels.tiles import BLOCK

Shape = jax.ShapeDtypeStruct


class Sharing(NamedTuple):
    """Maps a batch's windows to the rows of an input: window n reads row n // repeats % count."""

    repeats: int
    count: int  # type: ignore[assignment]


def launch(
    kernel: Any,
    weights: Sequence[Array],
    inputs: Sequence[Array | None],
    outputs: Sequence[Shape],
    skipped: int = 0,
    **constants: Any,
) -> list[Array]:
    """Run a kernel on one window. Under `vmap`, however deeply nested, it is still one launch.

    Args:
        kernel: The Triton function. Its arguments are `sharing`, the weights, the inputs, the
            outputs and the constants. `sharing` holds the number of consecutive windows that have
            the same weights, and then the `Sharing` of each weight and input.
        weights: The arrays that all windows of a block must have in common.
        inputs: The window's own arrays, or None for one that the kernel will not read.
        outputs: The shape of each result.
        skipped: How many of the last outputs the kernel will not write. They come back as zeros.
        **constants: The kernel's compile-time arguments.
    """

    def with_batch_axes(axes: int) -> Callable[..., list[Any]]:
        @jax.custom_batching.custom_vmap
        def call(operands: list[Any]) -> list[Any]:
            return _launch_batch(kernel, operands, len(weights), axes, outputs, skipped, constants)

        @call.def_vmap
        def add_axis(size: int, batched: list[Any], operands: list[Any]) -> tuple[Any, Any]:
            operands = jax.tree.map(lambda x, has: x if has else x[None], operands, batched[0])
            results = with_batch_axes(axes + 1)(operands)
            return results, jax.tree.map(lambda _: True, results)

        return call

    return with_batch_axes(0)([*weights, *inputs])


def _launch_batch(
    kernel: Any,
    operands: list[Any],
    weights: int,
    axes: int,
    outputs: Sequence[Shape],
    skipped: int,
    constants: dict[str, Any],
) -> list[Any]:
    """Launch once for a batch. Each operand has `axes` leading batch axes, which broadcast."""
    batch = np.broadcast_shapes(*(x.shape[:axes] for x in jax.tree.leaves(operands)))
    shapes = [Shape((*batch, *x.shape), x.dtype) for x in outputs]
    written = [x.size > 0 and k < len(shapes) - skipped for k, x in enumerate(shapes)]
    if not any(written):
        return [jnp.zeros_like(x) for x in shapes]

    # An array that the kernel never touches still needs an address, so it gets one element.
    arrays, sharings = zip(*(_rows(x, batch) for x in operands), strict=True)
    group = min(sharing.repeats for sharing in sharings[:weights])  # Windows with equal weights.
    results = jax_triton.triton_call(
        np.array([group, *np.ravel(sharings)], np.int32),
        *(x if x.size else jnp.zeros(1, x.dtype) for x in arrays),
        kernel=kernel,
        name=kernel.__name__,
        out_shape=[x if w else Shape((1,), x.dtype) for x, w in zip(shapes, written, strict=True)],
        grid=(math.prod(batch) // group * -(-group // BLOCK.value),),
        compute_capability=devices.compute_capability(),
        num_warps=_warps(constants),
        num_stages=1,  # The weights leave too little shared memory to pipeline the loads.
        **constants,
    )
    return [y if w else jnp.zeros_like(x) for x, y, w in zip(shapes, results, written, strict=True)]


def _warps(constants: dict[str, Any]) -> int:
    """Return how many warps, which are groups of 32 GPU threads, to launch a kernel with.

    A layer needs one warp for every 16 features. Attention needs 4: 16 windows times 8 threads.
    """
    return 4 if constants.get("QUERY") else constants["WIDTH"] // 16


def _rows(operand: Array | None, batch: tuple[int, ...]) -> tuple[Array, Sharing]:
    """Return an operand as the kernel reads it, and how the batch's windows share its rows.

    Leading and trailing batch axes of size 1 are shared without copying. One between two longer
    axes is copied out, because `Sharing` cannot express it.
    """
    if operand is None:
        return jnp.zeros(0), Sharing(1, 1)
    varies = [axis for axis in range(len(batch)) if operand.shape[axis] > 1]
    first, end = (varies[0], varies[-1] + 1) if varies else (0, 0)
    shape = *operand.shape[:first], *batch[first:end], *operand.shape[end:]
    sharing = Sharing(math.prod(batch[end:]), math.prod(batch[first:end]))
    return jnp.broadcast_to(operand, shape), sharing
