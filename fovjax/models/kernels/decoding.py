"""The kernels that run the decoder with its feedback and its head, in one launch each way.

Shapes in this module are those of one window. `launch` adds the batch. The readout's outputs are
the *guess*, which is the decoder's own mean and STD, and then the *query* of a head that attends.
"""

import triton
import triton.language as tl

from fovjax.models.kernels import cell, heads, tape, tiles
from fovjax.models.kernels.heads import MOMENTS, Known
from fovjax.models.kernels.tiles import Pointer, Tile


@triton.jit
def decode_forward(
    sharing: Pointer,
    kernel: Pointer,  # [6 + WIDTH, 4 WIDTH]
    readout: Pointer,  # [WIDTH, 6 + QUERY]
    bias: Pointer,  # [4 WIDTH]
    readout_bias: Pointer,  # [6 + QUERY]
    keys: Pointer,  # [STEPS, KEYS]
    values: Pointer,  # [STEPS, VALUES]
    valid: Pointer,  # [STEPS, OTHERS]
    first_hidden: Pointer,  # [WIDTH]
    first_cell: Pointer,  # [WIDTH]
    first_input: Pointer,  # [6]
    outputs: Pointer,  # [STEPS, 6]. This and those below are outputs.
    taped_inputs: Pointer,  # [STEPS, tape.row(WIDTH + 6)]
    taped_hiddens: Pointer,  # [STEPS, tape.row(WIDTH)]
    taped_gates: Pointer,  # [STEPS, 4 WIDTH]
    taped_cells: Pointer,  # [STEPS, WIDTH]
    taped_readouts: Pointer,  # [STEPS, tape.aligned(6 + QUERY)]
    taped_divisors: Pointer,  # [STEPS]
    HEAD: tl.constexpr,
    WIDTH: tl.constexpr,
    QUERY: tl.constexpr,
    KEYS: tl.constexpr,
    VALUES: tl.constexpr,
    OTHERS: tl.constexpr,
    STEPS: tl.constexpr,
    TAPE: tl.constexpr,
) -> None:
    """Decode `STEPS` seconds with an LSTM layer, each from the output of the one before.

    With `TAPE`, each step's values are also written to the `taped_` arrays for the backward pass.
    """
    first, windows = tiles.block_of_windows(sharing)
    kernel = tiles.find(kernel, sharing, 0, first, (MOMENTS + WIDTH) * 4 * WIDTH)
    readout = tiles.find(readout, sharing, 1, first, WIDTH * (MOMENTS + QUERY))
    feedback, recurrent, to_guess, to_query = _weights(kernel, readout, WIDTH, QUERY)
    biases = cell.load_biases(tiles.find(bias, sharing, 2, first, 4 * WIDTH), WIDTH)
    readout_bias = tiles.find(readout_bias, sharing, 3, first, MOMENTS + QUERY)
    guess_bias = tiles.load_bias(readout_bias, MOMENTS)
    query_bias = tiles.load_bias(readout_bias + MOMENTS, QUERY)
    known = _find_known(keys, values, valid, sharing, 4, windows, KEYS, VALUES, OTHERS, STEPS, HEAD)
    hidden = tiles.load(tiles.find(first_hidden, sharing, 7, windows, WIDTH), WIDTH)
    memory = tiles.load(tiles.find(first_cell, sharing, 8, windows, WIDTH), WIDTH)
    output = tiles.load(tiles.find(first_input, sharing, 9, windows, MOMENTS), MOMENTS)

    for step in tl.range(STEPS, disable_licm=True):  # Hoisted addresses would spill registers.
        index = windows * STEPS + step
        gates = cell.add_input(cell.add_input(biases, hidden, recurrent), output, feedback)
        if TAPE:
            inputs = tape.inputs_of(taped_inputs, index, WIDTH + MOMENTS)
            tape.store_inputs(inputs, hidden, 0, WIDTH + MOMENTS)
            tape.store_inputs(inputs, output, WIDTH, WIDTH + MOMENTS)
            tape.store_step(taped_gates, taped_cells, index, gates, memory, WIDTH)
        hidden, memory = cell.update(gates, memory)

        guess, query = tiles.add_product(guess_bias, tl.trans(to_guess), hidden), query_bias
        if QUERY > 0:
            query = tiles.add_product(query_bias, tl.trans(to_query), hidden)
        if TAPE:
            tape.store_inputs(tape.inputs_of(taped_hiddens, index, WIDTH), hidden, 0, WIDTH)
            _store_readout(taped_readouts, index, guess, query, QUERY)
        second = _of_step(known, step, KEYS, VALUES, OTHERS)
        output, log_divisor = heads.forward(HEAD, guess, query, second, QUERY, OTHERS)
        if TAPE:
            tl.store(tiles.own(taped_divisors, index, 1), log_divisor)
        tiles.store(tiles.own(outputs, index, MOMENTS), output, MOMENTS)


@triton.jit
def decode_backward(
    sharing: Pointer,
    kernel: Pointer,
    readout: Pointer,
    keys: Pointer,
    values: Pointer,
    valid: Pointer,
    d_outputs: Pointer,
    taped_gates: Pointer,
    taped_cells: Pointer,
    taped_readouts: Pointer,
    taped_divisors: Pointer,
    outputs: Pointer,
    d_gates: Pointer,  # [STEPS, 4 WIDTH]. This and those below are outputs.
    d_readouts: Pointer,  # [STEPS, tape.aligned(6 + QUERY)]
    d_heads: Pointer,  # [STEPS, 6], which is `d_outputs` plus what comes through the feedback.
    d_first_hidden: Pointer,
    d_first_cell: Pointer,
    d_first_input: Pointer,
    HEAD: tl.constexpr,
    WIDTH: tl.constexpr,
    QUERY: tl.constexpr,
    KEYS: tl.constexpr,
    VALUES: tl.constexpr,
    OTHERS: tl.constexpr,
    STEPS: tl.constexpr,
    HELD: tl.constexpr,
) -> None:
    """Work out the gradients of each step's gates, readout and output, and of the first state.

    With `HELD`, the weights of the fed-back output are loaded once, and otherwise at every step.
    """
    first, windows = tiles.block_of_windows(sharing)
    kernel = tiles.find(kernel, sharing, 0, first, (MOMENTS + WIDTH) * 4 * WIDTH)
    readout = tiles.find(readout, sharing, 1, first, WIDTH * (MOMENTS + QUERY))
    feedback, recurrent, to_guess, to_query = _weights(kernel, readout, WIDTH, QUERY)
    known = _find_known(keys, values, valid, sharing, 2, windows, KEYS, VALUES, OTHERS, STEPS, HEAD)
    d_outputs = tiles.find(d_outputs, sharing, 5, windows, STEPS * MOMENTS)
    taped_gates = tiles.find(taped_gates, sharing, 6, windows, STEPS * 4 * WIDTH)
    taped_cells = tiles.find(taped_cells, sharing, 7, windows, STEPS * WIDTH)
    READOUT: tl.constexpr = tape.aligned(MOMENTS + QUERY)
    taped_readouts = tiles.find(taped_readouts, sharing, 8, windows, STEPS * READOUT)
    taped_divisors = tiles.find(taped_divisors, sharing, 9, windows, STEPS)
    outputs = tiles.find(outputs, sharing, 10, windows, STEPS * MOMENTS)

    d_hidden = tl.zeros((WIDTH, tiles.BLOCK), tl.float32)
    d_memory = tl.zeros_like(d_hidden)
    d_output = tl.zeros((tiles.padded(MOMENTS), tiles.BLOCK), tl.float32)
    for later in range(STEPS):
        step = STEPS - 1 - later
        index = windows * STEPS + step
        d_output += tiles.load(d_outputs + step * MOMENTS, MOMENTS)
        tiles.store(tiles.own(d_heads, index, MOMENTS), d_output, MOMENTS)

        taped = taped_readouts + step * READOUT, outputs + step * MOMENTS, taped_divisors + step
        second = _of_step(known, step, KEYS, VALUES, OTHERS)
        d_guess, d_query = heads.backward(HEAD, taped, second, d_output, QUERY, OTHERS)
        _store_readout(d_readouts, index, d_guess, d_query, QUERY)
        d_hidden = tiles.add_product(d_hidden, to_guess, d_guess)
        if QUERY > 0:
            d_hidden = tiles.add_product(d_hidden, to_query, d_query)

        gates, memory = tape.load_step(taped_gates, taped_cells, step, WIDTH)
        d_step, d_memory = cell.update_backward(gates, memory, d_hidden, d_memory)
        cell.store_gates(tiles.own(d_gates, index, 4 * WIDTH), d_step, WIDTH)
        d_hidden = cell.input_gradient(d_step, recurrent)
        weights = feedback if HELD else cell.load_weights(kernel, 0, MOMENTS, WIDTH)
        d_output = cell.input_gradient(d_step, weights)
    tiles.store(tiles.own(d_first_hidden, windows, WIDTH), d_hidden, WIDTH)
    tiles.store(tiles.own(d_first_cell, windows, WIDTH), d_memory, WIDTH)
    tiles.store(tiles.own(d_first_input, windows, MOMENTS), d_output, MOMENTS)


@triton.jit
def _weights(
    kernel: Pointer, readout: Pointer, WIDTH: tl.constexpr, QUERY: tl.constexpr
) -> tuple[cell.Gates, cell.Gates, Tile, Tile]:
    """Read the weights of the feedback, of the hidden state, of the guess and of the query."""
    return (
        cell.load_weights(kernel, 0, MOMENTS, WIDTH),
        cell.load_weights(kernel, MOMENTS, WIDTH, WIDTH),
        tiles.load_matrix(readout, WIDTH, MOMENTS, MOMENTS + QUERY),
        tiles.load_matrix(readout + MOMENTS, WIDTH, QUERY, MOMENTS + QUERY),
    )


@triton.jit
def _find_known(
    keys: Pointer,
    values: Pointer,
    valid: Pointer,
    sharing: Pointer,
    POSITION: tl.constexpr,
    windows: tl.tensor,
    KEYS: tl.constexpr,
    VALUES: tl.constexpr,
    OTHERS: tl.constexpr,
    STEPS: tl.constexpr,
    HEAD: tl.constexpr,
) -> Known:
    values = tiles.find(values, sharing, POSITION + 1, windows, STEPS * VALUES)
    keys = tiles.find(keys, sharing, POSITION, windows, STEPS * KEYS)
    if HEAD == "by_location":  # Locations are their own keys, so the compiler reads them once.
        keys = values
    return keys, values, tiles.find(valid, sharing, POSITION + 2, windows, STEPS * OTHERS)


@triton.jit
def _of_step(
    known: Known, step: tl.tensor, KEYS: tl.constexpr, VALUES: tl.constexpr, OTHERS: tl.constexpr
) -> Known:
    return known[0] + step * KEYS, known[1] + step * VALUES, known[2] + step * OTHERS


@triton.jit
def _store_readout(
    array: Pointer, index: tl.tensor, guess: Tile, query: Tile, QUERY: tl.constexpr
) -> None:
    USED: tl.constexpr = MOMENTS + QUERY
    rows = tiles.own(array, index, tape.aligned(USED))
    tiles.store(rows, guess, MOMENTS)
    if QUERY > 0:
        tiles.store(rows + MOMENTS, query, QUERY)
    tiles.store(rows + USED, tl.zeros((8, tiles.BLOCK), tl.float32), tape.aligned(USED) - USED)
