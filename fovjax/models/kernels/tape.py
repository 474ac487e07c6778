"""The tape: what a forward kernel keeps of each step for the backward pass.

The backward kernel reads the gates and the cells. The layers' inputs are for XLA, which multiplies
them by the gradients of the layers' outputs. A row of inputs is the hidden state, then the rest of
the input, then a 1, so that the same product gives the gradient of the bias. Zeros fill it up to a
multiple of 8, as tensor cores prefer.
"""

import triton
import triton.language as tl

from fovjax.models.kernels import cell, tiles
from fovjax.models.kernels.cell import Gates
from fovjax.models.kernels.tiles import Pointer, Rows, Tile


@triton.constexpr_function
def aligned(count: int) -> int:
    """Round up to a multiple of 8. XLA copies and pads rows of other lengths to multiply them."""
    return -(-count // 8) * 8


@triton.constexpr_function
def row(inputs: int) -> int:
    """Return how many values the tape keeps of one step's input to a layer of `inputs` inputs.

    They are the inputs and a 1 for the bias, padded to a multiple of 8.
    """
    return aligned(inputs + 1)


@triton.jit
def inputs_of(taped: Pointer, index: tl.tensor, INPUTS: tl.constexpr) -> Rows:
    """Return the address on the tape at which each window keeps one step's input to a layer.

    `index` is the row's number on the tape, which is window * steps + step.
    """
    return tiles.own(taped, index, row(INPUTS))


@triton.jit
def store_inputs(rows: Rows, part: Tile, START: tl.constexpr, INPUTS: tl.constexpr) -> None:
    """Write to the tape the part of a layer's `INPUTS` inputs that begins at column `START`.

    The last part is followed by a 1 for the bias, and by zeros to the end of the row.
    """
    WIDTH: tl.constexpr = part.shape[0]
    if START + WIDTH > INPUTS:
        part = tl.where(START + tl.arange(0, WIDTH)[:, None] == INPUTS, 1.0, part)
    tiles.store(rows + START, part, row(INPUTS) - START)
    if START + WIDTH == INPUTS:
        one = tl.where(tl.arange(0, 8)[:, None] == 0, 1.0, 0.0)
        tiles.store(rows + INPUTS, one, 8)


@triton.jit
def store_step(
    taped_gates: Pointer,
    taped_cells: Pointer,
    index: tl.tensor,
    gates: Gates,
    memory: Tile,
    WIDTH: tl.constexpr,
) -> None:
    """Keep one step's gates, and the cell `memory` that it began with, for the backward pass.

    `index` is the row's number on the tape, which is window * steps + step.
    """
    cell.store_gates(tiles.own(taped_gates, index, 4 * WIDTH), gates, WIDTH)
    tiles.store(tiles.own(taped_cells, index, WIDTH), memory, WIDTH)


@triton.jit
def load_step(
    taped_gates: Rows, taped_cells: Rows, step: tl.tensor, WIDTH: tl.constexpr
) -> tuple[Gates, Tile]:
    """Return one step's gates and the cell that it began with, as `store_step` kept them."""
    gates = cell.load_gates(taped_gates + step * 4 * WIDTH, WIDTH)
    return gates, tiles.load(taped_cells + step * WIDTH, WIDTH)
