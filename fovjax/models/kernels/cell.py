"""The LSTM cell in Triton, forward and backward. `recurrence.lstm_update` is its reference."""

from typing import TypeAlias

import triton
import triton.language as tl

from fovjax.models.kernels import tiles
from fovjax.models.kernels.tiles import Pointer, Rows, Tile

Gates: TypeAlias = tl.tuple  # One tile each for the gates i, f, g and o.


@triton.jit
def load_weights(
    kernel: Pointer, FIRST: tl.constexpr, COUNT: tl.constexpr, WIDTH: tl.constexpr
) -> Gates:
    """Read `COUNT` rows of a layer's weight matrix, starting at row `FIRST`.

    `kernel` points at the layer's matrix, and `WIDTH` is the size of its state. The result has one
    matrix for each of the four gates.
    """
    corner = kernel + FIRST * 4 * WIDTH
    return [tiles.load_matrix(corner + k * WIDTH, COUNT, WIDTH, 4 * WIDTH) for k in (0, 1, 2, 3)]


@triton.jit
def load_biases(bias: Pointer, WIDTH: tl.constexpr) -> Gates:
    """Read a layer's bias as four tiles, one for each gate, with a copy for every window."""
    return [tiles.load_bias(bias + k * WIDTH, WIDTH) for k in (0, 1, 2, 3)]


@triton.jit
def add_input(gates: Gates, x: Tile, weights: Gates) -> Gates:
    """Add one part of the layer's input to the gates, through its weights."""
    return [tiles.add_product(gates[k], tl.trans(weights[k]), x) for k in (0, 1, 2, 3)]


@triton.jit
def input_gradient(d_gates: Gates, weights: Gates) -> Tile:
    """Return the gradient of the part of the layer's input that these weights belong to."""
    total = tl.zeros((weights[0].shape[0], tiles.BLOCK), tl.float32)
    for k in tl.static_range(4):
        total = tiles.add_product(total, weights[k], d_gates[k])
    return total


@triton.jit
def update(gates: Gates, cell: Tile) -> tuple[Tile, Tile]:
    """Return the next hidden state and the next cell, from the gates before their activations."""
    i, f, g, o = _activated(gates)
    cell = f * cell + i * g
    return o * _tanh(cell), cell


@triton.jit
def update_backward(gates: Gates, cell: Tile, d_hidden: Tile, d_cell: Tile) -> tuple[Gates, Tile]:
    """Return the gradients of one LSTM step's gates and of the cell that it began with.

    `d_hidden` and `d_cell` are the gradients of the hidden state and the cell that it produced.
    """
    i, f, g, o = _activated(gates)
    squashed = _tanh(f * cell + i * g)
    d_cell += d_hidden * o * (1 - squashed * squashed)
    d_gates = (
        d_cell * g * i * (1 - i),
        d_cell * cell * f * (1 - f),
        d_cell * i * (1 - g * g),
        d_hidden * squashed * o * (1 - o),
    )
    return d_gates, d_cell * f


@triton.jit
def load_gates(rows: Rows, WIDTH: tl.constexpr) -> Gates:
    """Read each window's `4 * WIDTH` gate values from its address in `rows`, as four tiles."""
    return [tiles.load(rows + k * WIDTH, WIDTH) for k in (0, 1, 2, 3)]


@triton.jit
def store_gates(rows: Rows, gates: Gates, WIDTH: tl.constexpr) -> None:
    """Write the four gates of each window, or their gradients."""
    for k in tl.static_range(4):
        tiles.store(rows + k * WIDTH, gates[k], WIDTH)


@triton.jit
def _activated(gates: Gates) -> Gates:
    return tl.sigmoid(gates[0]), tl.sigmoid(gates[1] + 1), _tanh(gates[2]), tl.sigmoid(gates[3])


@triton.jit
def _tanh(x: Tile) -> Tile:
    # Triton has no tanh. This formula's error, about 1e-7, is absolute and not relative.
    return 2 * tl.sigmoid(2 * x) - 1
