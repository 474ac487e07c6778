"""How a Triton program finds its block of windows, and reads and writes their values.

Here a tile is an array of [features, windows]. Zeros pad its height to a power of two, and to the
16 that a tensor core needs. With the windows first, Triton would divide the few windows among the
warps instead of the many features, and most warps would repeat another's work.
"""

from typing import TypeAlias

import triton
import triton.language as tl

Pointer: TypeAlias = tl.tensor  # One address.
Rows: TypeAlias = tl.tensor  # An address for each window of the block.
Tile: TypeAlias = tl.tensor

BLOCK = tl.constexpr(16)  # Windows in a block.


@triton.constexpr_function
def padded(count: int) -> int:
    """Return the height of a tile for `count` features: the next power of two, and at least 16."""
    return max(16, 1 << (count - 1).bit_length())


@triton.jit
def block_of_windows(sharing: Pointer) -> tuple[tl.tensor, tl.tensor]:
    """Return the index of this Triton program's first window, and those of all 16 windows.

    All of them have the same weights. Where there are too few to fill the block, the last one is
    repeated. Its copies write the same values to the same addresses, so they need no mask.
    """
    group = tl.load(sharing)
    blocks = tl.cdiv(group, BLOCK)
    start, place = tl.program_id(0) // blocks * group, tl.program_id(0) % blocks * BLOCK
    windows = start + tl.minimum(place + tl.arange(0, BLOCK), group - 1)
    return start + place, windows


@triton.jit
def find(
    array: Pointer, sharing: Pointer, POSITION: tl.constexpr, windows: tl.tensor, SIZE: tl.constexpr
) -> Rows:
    """Return the address of each window's `SIZE` values in `array`, an input of the kernel.

    Several windows may share one row of the array. `sharing` says which, with a `launch.Sharing`
    for each of the kernel's arrays. `POSITION` is this array's index among them.
    """
    repeats, count = tl.load(sharing + 1 + 2 * POSITION), tl.load(sharing + 2 + 2 * POSITION)
    return own(array, windows // repeats % count, SIZE)


@triton.jit
def own(array: Pointer, windows: tl.tensor, SIZE: tl.constexpr) -> Rows:
    """Return the address of each window's row, in an array with `SIZE` values for each window."""
    return array + windows.to(tl.int64) * SIZE


@triton.jit
def load(rows: Rows, COUNT: tl.constexpr) -> Tile:
    """Read `COUNT` values from each address, as float32."""
    feature = tl.arange(0, padded(COUNT))[:, None]
    return tl.load(rows[None, :] + feature, feature < COUNT, 0.0).to(tl.float32)


@triton.jit
def store(rows: Rows, tile: Tile, COUNT: tl.constexpr) -> None:
    """Write a tile's first `COUNT` features, rounded to the type of the array."""
    feature = tl.arange(0, tile.shape[0])[:, None]
    tl.store(rows[None, :] + feature, tile, feature < COUNT)


@triton.jit
def load_matrix(
    corner: Pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STRIDE: tl.constexpr
) -> Tile:
    """Read part of a matrix of weights in its own type. The matrix has `STRIDE` columns."""
    row, column = tl.arange(0, padded(ROWS))[:, None], tl.arange(0, padded(COLUMNS))[None, :]
    return _rounded(tl.load(corner + row * STRIDE + column, (row < ROWS) & (column < COLUMNS), 0.0))


@triton.jit
def load_bias(start: Pointer, COUNT: tl.constexpr) -> Tile:
    """Return a bias as [features, windows], with the same values for each window."""
    feature = tl.arange(0, padded(COUNT))[:, None]
    return tl.broadcast_to(tl.load(start + feature, feature < COUNT, 0.0), (padded(COUNT), BLOCK))


@triton.jit
def add_product(total: Tile, matrix: Tile, tile: Tile) -> Tile:
    """Return total + matrix · tile. It multiplies in the matrix's type, and adds in float32."""
    return tl.dot(matrix, _rounded(tile.to(matrix.dtype)), total)


@triton.jit
def _rounded(tile: Tile) -> Tile:
    """Round float32 to TensorFloat-32, as cuBLAS does. Triton would cut it off toward zero."""
    if tile.dtype == tl.float32:
        tile = tl.inline_asm_elementwise(
            "cvt.rna.tf32.f32 $0, $1;", "=r,r", [tile], tl.float32, is_pure=True, pack=1
        )
    return tile
