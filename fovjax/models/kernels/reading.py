"""The kernels that run an LSTM over a known sequence, forward and backward, in one launch each.

Shapes in this module are those of one window. `launch` adds the batch.
"""

import triton
import triton.language as tl

from fovjax.models.kernels import cell, tape, tiles
from fovjax.models.kernels.tiles import Pointer

_PART = tl.constexpr(32)  # A step's input is multiplied in parts of this width.


@triton.jit
def read_forward(
    sharing: Pointer,
    kernel: Pointer,  # [INPUTS + WIDTH, 4 WIDTH]
    bias: Pointer,  # [4 WIDTH]
    xs: Pointer,  # [STEPS, INPUTS]
    last_hidden: Pointer,  # [WIDTH]. This and those below are outputs.
    last_cell: Pointer,  # [WIDTH]
    hiddens: Pointer,  # [KEPT, WIDTH]
    taped_inputs: Pointer,  # [STEPS, tape.row(WIDTH + INPUTS)]
    taped_gates: Pointer,  # [STEPS, 4 WIDTH]
    taped_cells: Pointer,  # [STEPS, WIDTH]
    WIDTH: tl.constexpr,
    INPUTS: tl.constexpr,
    STEPS: tl.constexpr,
    KEPT: tl.constexpr,
    HELD: tl.constexpr,
    TAPE: tl.constexpr,
) -> None:
    """Run an LSTM layer over a sequence from an empty state, and keep its last `KEPT` outputs.

    With `HELD`, the input's weights are loaded once, like the recurrent ones, and not at each step.
    With `TAPE`, each step's values are also written to the `taped_` arrays for the backward pass.
    """
    first, windows = tiles.block_of_windows(sharing)
    kernel = tiles.find(kernel, sharing, 0, first, (INPUTS + WIDTH) * 4 * WIDTH)
    biases = cell.load_biases(tiles.find(bias, sharing, 1, first, 4 * WIDTH), WIDTH)
    xs = tiles.find(xs, sharing, 2, windows, STEPS * INPUTS)
    recurrent = cell.load_weights(kernel, INPUTS, WIDTH, WIDTH)
    held: tl.tuple = ()
    for start in tl.static_range(0, INPUTS * HELD, _PART):
        held += (cell.load_weights(kernel, start, _part(INPUTS, start), WIDTH),)

    hidden = tl.zeros((WIDTH, tiles.BLOCK), tl.float32)
    memory = tl.zeros_like(hidden)
    for step in tl.range(STEPS, disable_licm=True):  # Hoisted addresses would spill registers.
        index = windows * STEPS + step
        inputs = tape.inputs_of(taped_inputs, index, WIDTH + INPUTS)
        gates = cell.add_input(biases, hidden, recurrent)
        for start in tl.static_range(0, INPUTS, _PART):
            x = tiles.load(xs + step * INPUTS + start, _part(INPUTS, start))
            if HELD:
                gates = cell.add_input(gates, x, held[start // _PART])
            else:
                # This offset is zero. It keeps Triton from moving the reading out of the loop.
                again = kernel + step // STEPS * 16
                weights = cell.load_weights(again, start, _part(INPUTS, start), WIDTH)
                gates = cell.add_input(gates, x, weights)
            if TAPE:
                tape.store_inputs(inputs, x, WIDTH + start, WIDTH + INPUTS)
        if TAPE:
            tape.store_inputs(inputs, hidden, 0, WIDTH + INPUTS)
            tape.store_step(taped_gates, taped_cells, index, gates, memory, WIDTH)
        hidden, memory = cell.update(gates, memory)
        if KEPT > 0 and step >= STEPS - KEPT:
            kept = windows * KEPT + step - (STEPS - KEPT)
            tiles.store(tiles.own(hiddens, kept, WIDTH), hidden, WIDTH)
    tiles.store(tiles.own(last_hidden, windows, WIDTH), hidden, WIDTH)
    tiles.store(tiles.own(last_cell, windows, WIDTH), memory, WIDTH)


@triton.jit
def read_backward(
    sharing: Pointer,
    kernel: Pointer,
    d_last_hidden: Pointer,
    d_last_cell: Pointer,
    d_hiddens: Pointer,
    taped_gates: Pointer,
    taped_cells: Pointer,
    d_gates: Pointer,  # [STEPS, 4 WIDTH], the output.
    WIDTH: tl.constexpr,
    INPUTS: tl.constexpr,
    STEPS: tl.constexpr,
    KEPT: tl.constexpr,
) -> None:
    """Work out the gradient of each step's gates, from those of the results of `read_forward`."""
    first, windows = tiles.block_of_windows(sharing)
    kernel = tiles.find(kernel, sharing, 0, first, (INPUTS + WIDTH) * 4 * WIDTH)
    d_hidden = tiles.load(tiles.find(d_last_hidden, sharing, 1, windows, WIDTH), WIDTH)
    d_memory = tiles.load(tiles.find(d_last_cell, sharing, 2, windows, WIDTH), WIDTH)
    d_hiddens = tiles.find(d_hiddens, sharing, 3, windows, KEPT * WIDTH)
    taped_gates = tiles.find(taped_gates, sharing, 4, windows, STEPS * 4 * WIDTH)
    taped_cells = tiles.find(taped_cells, sharing, 5, windows, STEPS * WIDTH)
    recurrent = cell.load_weights(kernel, INPUTS, WIDTH, WIDTH)

    for later in range(STEPS):
        step = STEPS - 1 - later
        if KEPT > 0 and later < KEPT:
            d_hidden += tiles.load(d_hiddens + (KEPT - 1 - later) * WIDTH, WIDTH)
        gates, memory = tape.load_step(taped_gates, taped_cells, step, WIDTH)
        d_step, d_memory = cell.update_backward(gates, memory, d_hidden, d_memory)
        cell.store_gates(tiles.own(d_gates, windows * STEPS + step, 4 * WIDTH), d_step, WIDTH)
        d_hidden = cell.input_gradient(d_step, recurrent)


@triton.constexpr_function
def _part(inputs: int, start: int) -> int:
    return min(_PART.value, inputs - start)
