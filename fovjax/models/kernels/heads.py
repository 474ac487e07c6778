"""The decoder's heads in Triton, forward and backward. `models.heads` is their reference.

A head turns the guess and the query of one second into its output. `known` is three addresses for
each window: that second's keys, its values and its mask. A head ignores those that it has no use
for. The gradients of what is known are left to XLA, so a backward function returns only those of
the guess and the query.
"""

from typing import TypeAlias

import triton
import triton.language as tl

from fovjax.models.kernels import tiles
from fovjax.models.kernels.tiles import Rows, Tile

Known: TypeAlias = tl.tuple  # The addresses of the keys, the values and the mask.

MOMENTS = tl.constexpr(6)

# Within a head, values are [windows, features, lanes]. Each lane is a thread that works through its
# own share of the others, so threads exchange nothing until the last sum. An axis may have size 1.
Vectors: TypeAlias = tl.tensor
_LANES = tl.constexpr(8)


@triton.jit
def forward(
    HEAD: tl.constexpr,
    guess: Tile,
    query: Tile,
    known: Known,
    QUERY: tl.constexpr,
    OTHERS: tl.constexpr,
) -> tuple[Tile, tl.tensor]:
    """Return one second's mean and STD for each window, from the head that is named `HEAD`.

    `guess` is the decoder's own mean and STD. `query`, of `QUERY` features, is what attention
    compares the `OTHERS` other viewers with. `known` has the addresses of the second's keys, values
    and mask. The second result is each window's log Σ exp(scores), if the head attends.
    """
    log_divisor = tl.zeros((tiles.BLOCK,), tl.float32)
    if HEAD == "unmixed":
        output = guess
    elif HEAD == "affine":
        output = _tile(_times(_vectors(guess, MOMENTS), known[0], MOMENTS, 1))
        output += tiles.load(known[1], MOMENTS)
    else:
        guess, query = _vectors(guess, MOMENTS), _vectors(query, QUERY)
        own_key = guess if HEAD == "by_location" else query
        mixed, log_sum = _attend(guess, query, _dot(query, own_key), known, QUERY, OTHERS)
        output, log_divisor = _tile(mixed), tl.reshape(log_sum, (tiles.BLOCK,))
    return output, log_divisor


@triton.jit
def backward(
    HEAD: tl.constexpr,
    taped: tl.tuple,
    known: Known,
    d_output: Tile,
    QUERY: tl.constexpr,
    OTHERS: tl.constexpr,
) -> tuple[Tile, Tile]:
    """Return the gradients of the guess and of the query, given that of the output.

    `taped` holds the addresses of the guess and query, of the output and of log Σ exp(scores).
    """
    if HEAD == "unmixed":
        d_guess, d_query = d_output, tl.zeros_like(d_output)
    elif HEAD == "affine":
        d_guess = _tile(_times(_vectors(d_output, MOMENTS), known[0], 1, MOMENTS))
        d_query = tl.zeros_like(d_output)
    else:
        guess, query = _load(taped[0], MOMENTS), _load(taped[0] + MOMENTS, QUERY)
        own_key = guess if HEAD == "by_location" else query
        attended = _load(taped[1], MOMENTS), tl.load(taped[2])[:, None, None]
        d_guess, d_query, d_own_score = _attend_backward(
            query, _dot(query, own_key), attended, known, _vectors(d_output, MOMENTS), QUERY, OTHERS
        )
        d_query += d_own_score * own_key
        if HEAD == "by_location":
            d_guess += d_own_score * query
        else:
            d_query += d_own_score * query
        d_guess, d_query = _tile(d_guess), _tile(d_query)
    return d_guess, d_query


@triton.jit
def _times(x: Vectors, matrices: Rows, DOWN: tl.constexpr, ACROSS: tl.constexpr) -> Vectors:
    """Multiply each vector by its window's own 6 x 6 matrix, which has the given strides."""
    row, column = tl.arange(0, 8)[None, :, None], tl.arange(0, 8)[None, None, :]
    addresses = matrices[:, None, None] + row * DOWN + column * ACROSS
    matrix = tl.load(addresses, (row < MOMENTS) & (column < MOMENTS), 0.0)
    return tl.sum(matrix * x, 1)[:, :, None]


@triton.jit
def _attend(
    guess: Vectors,
    query: Vectors,
    own_score: Vectors,
    known: Known,
    QUERY: tl.constexpr,
    OTHERS: tl.constexpr,
) -> tuple[Vectors, Vectors]:
    """Return the mean of the guess and the others under softmax(scores), and log Σ exp(scores).

    Each lane (GPU thread) sums every eighth viewer by an online softmax, which cannot overflow
    (Milakov and Gimelshein 2018). The lanes' sums are rescaled and added at the end.
    """
    top = tl.broadcast_to(own_score, (tiles.BLOCK, 1, _LANES))
    weight = tl.zeros_like(top)
    total = tl.zeros((tiles.BLOCK, guess.shape[1], _LANES), tl.float32)
    for first in range(0, OTHERS, _LANES):
        score, _, values = _read_others(query, known, first, QUERY, OTHERS)
        higher = tl.maximum(top, score)
        old, new = tl.exp(top - higher), tl.exp(score - higher)
        top, weight, total = higher, old * weight + new, old * total + new * values

    highest = tl.max(top, 2, keep_dims=True)
    scale, own_weight = tl.exp(top - highest), tl.exp(own_score - highest)
    divisor = own_weight + _over_lanes(scale * weight)
    return (own_weight * guess + _over_lanes(scale * total)) / divisor, highest + tl.log(divisor)


@triton.jit
def _attend_backward(
    query: Vectors,
    own_score: Vectors,
    attended: tl.tuple,
    known: Known,
    d_output: Vectors,
    QUERY: tl.constexpr,
    OTHERS: tl.constexpr,
) -> tuple[Vectors, Vectors, Vectors]:
    """Return the gradients of the first three arguments of `_attend`, given its results.

    With weights α and output y, the gradient of score i is α_i (x_i - y) · dy. These add up to
    zero, which gives that of the guess's own score. Without others it is then exactly zero, and not
    a rounding error that Adam would scale up to a full step.
    """
    output, log_divisor = attended
    along_output = _dot(output, d_output)
    d_query = tl.zeros((tiles.BLOCK, query.shape[1], _LANES), tl.float32)
    d_scores = tl.zeros((tiles.BLOCK, 1, _LANES), tl.float32)
    for first in range(0, OTHERS, _LANES):
        score, keys, values = _read_others(query, known, first, QUERY, OTHERS)
        d_score = tl.exp(score - log_divisor) * (_dot(values, d_output) - along_output)
        d_query, d_scores = d_query + d_score * keys, d_scores + d_score
    return tl.exp(own_score - log_divisor) * d_output, _over_lanes(d_query), -_over_lanes(d_scores)


@triton.jit
def _read_others(
    query: Vectors, known: Known, first: tl.tensor, QUERY: tl.constexpr, OTHERS: tl.constexpr
) -> tuple[Vectors, Vectors, Vectors]:
    """Return the scores, keys and values of 8 others from `first` on. Masked ones score -inf."""
    # Saying that the indices are not aligned keeps Triton from giving one thread several others.
    other = tl.multiple_of(first + tl.arange(0, _LANES), 1)[None, None, :]
    keys = _read_features(known[0], other, QUERY, OTHERS)
    values = _read_features(known[1], other, MOMENTS, OTHERS)
    valid = tl.load(known[2][:, None, None] + other, other < OTHERS, 0) != 0
    return tl.where(valid, _dot(query, keys), -float("inf")), keys, values


@triton.jit
def _read_features(
    rows: Rows, other: tl.tensor, COUNT: tl.constexpr, OTHERS: tl.constexpr
) -> Vectors:
    feature = tl.arange(0, 8 if COUNT <= 8 else tiles.padded(COUNT))[None, :, None]
    addresses = rows[:, None, None] + other + feature * OTHERS
    return tl.load(addresses, (feature < COUNT) & (other < OTHERS), 0.0).to(tl.float32)


@triton.jit
def _load(rows: Rows, COUNT: tl.constexpr) -> Vectors:
    """Read `COUNT` values from each address, as [windows, features, 1]."""
    return _read_features(rows, tl.zeros((1, 1, 1), tl.int32), COUNT, 1)


@triton.jit
def _vectors(tile: Tile, COUNT: tl.constexpr) -> Vectors:
    """Transpose a tile to [windows, features, 1], padded to only 8 features if `COUNT` <= 8."""
    by_window = tl.trans(tile)
    if COUNT <= 8:
        by_window = tl.sum(tl.reshape(by_window, (tiles.BLOCK, 2, 8)), 1)
    return by_window[:, :, None]


@triton.jit
def _tile(vectors: Vectors) -> Tile:
    """Turn a head's values of [windows, features, 1] back into a tile of [features, windows]."""
    by_window = tl.sum(vectors, 2)
    if by_window.shape[1] == 8:
        halves = tl.where(tl.arange(0, 2)[None, :, None] == 0, by_window[:, None, :], 0.0)
        by_window = tl.reshape(halves, (tiles.BLOCK, 16))
    return tl.trans(by_window)


@triton.jit
def _dot(a: Vectors, b: Vectors) -> Vectors:
    return tl.sum(a * b, 1, keep_dims=True)


@triton.jit
def _over_lanes(x: Vectors) -> Vectors:
    return tl.sum(x, 2, keep_dims=True)
