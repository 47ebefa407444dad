"""Conversions and sums of tiles, and the folded shape in which kernels hold rows of coordinates.

Triton spreads a row of a (rows, 64) tile over 16 lanes (the threads of a warp), and each lane then
repeats all the scalar work of that row. So we fold the 64 columns into two axes, (8, rows, 8). A
row then has only two lanes, and each load still takes whole 32-byte sectors of memory. A (rows, 1)
tile broadcasts against the folded shape as it does against the plain one.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.launch import block_size
from hyperbolic.kernels.triton.types import Pointer, Tile


class Squares(NamedTuple):
    """Each row's sum of squares.

    Squares of float64 can leave its range, so for those the sum is also kept multiplied (`up`) and
    divided (`down`) by 2¹²⁰⁰.
    """

    plain: Tile
    up: Tile
    down: Tile


@triton.jit
def as_dtype(values: Tile, DTYPE: tl.constexpr) -> Tile:
    """Convert the values. Triton converts bfloat16 only to and from float32."""
    if values.dtype == tl.bfloat16 or tl.bfloat16 == DTYPE:
        values = values.to(tl.float32)
    return values.to(DTYPE)


@triton.jit
def widen(values: Tile) -> Tile:
    return as_dtype(values, tl.float64)


@triton.jit
def folded(WIDTH: tl.constexpr, FOLD: tl.constexpr = 8) -> Tile:
    """Return the column numbers from 0 to WIDTH - 1, in the folded shape."""
    return tl.arange(0, WIDTH // FOLD)[:, None, None] * FOLD + tl.arange(0, FOLD)[None, None, :]


def folded_shape(width: int, per_load: int, loads: int, most_chunk: int, warps: int) -> list[int]:
    """Return the rows, the fold and the chunk of the tiles in which a program holds some rows.

    A lane takes `loads` vector loads of `per_load` coordinates each. So a row gets as few lanes as
    the registers allow, but it gets at least two, so that its loads take whole sectors.
    """
    chunk = block_size(width, per_load, most_chunk)
    lanes = max(chunk // (loads * per_load), min(chunk // per_load, 2))
    return [32 * warps // lanes, lanes * per_load, chunk]


@triton.jit
def sum_folded(values: Tile) -> Tile:
    """Return the sum of each row of a folded tile, as (rows, 1)."""
    return tl.sum(tl.sum(values, 0), 1, keep_dims=True)


@triton.jit
def any_of(is_true: Tile) -> Tile:
    return tl.max(is_true.to(tl.int32)) > 0


@triton.jit
def bit_number(bit: Tile) -> Tile:
    """Return n for each integer 2ⁿ, which is its exponent as a float. For 0, return -127."""
    return (bit.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255) - 127


@triton.jit
def count_bits(words: Tile) -> Tile:
    """Add up the bits of each int32, in twos, in fours, in bytes, and at last by a product."""
    words -= words >> 1 & 0x55555555
    words = (words & 0x33333333) + (words >> 2 & 0x33333333)
    return (words + (words >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24


@triton.jit
def squares(v: Tile, IS_DOUBLE: tl.constexpr) -> Squares:
    plain = sum_folded(v * v)
    up, down = plain, plain
    if IS_DOUBLE:
        up = sum_folded((v * 2.0**600) * (v * 2.0**600))
        down = sum_folded((v * 2.0**-600) * (v * 2.0**-600))
    return Squares(plain, up, down)


@triton.jit
def add_squares(a: Squares, b: Squares) -> Squares:
    return Squares(a.plain + b.plain, a.up + b.up, a.down + b.down)


@triton.jit
def length_of(sums: Squares, IS_DOUBLE: tl.constexpr) -> Tile:
    """Return each row's norm, from whichever of its sums is in range."""
    length = tl.sqrt(sums.plain)
    if IS_DOUBLE:
        length = tl.where(sums.plain * 2.0**900 < 1, tl.sqrt(sums.up) * 2.0**-600, length)
        length = tl.where(sums.plain * 2.0**-900 > 1, tl.sqrt(sums.down) * 2.0**600, length)
    return length


@triton.jit
def sum_range(values: Pointer, begin: Tile, end: Tile) -> Tile:
    """Return the sum of the float64 array `values[begin:end]`, added in a fixed order."""
    sums = tl.zeros((512,), tl.float64)
    for start in range(begin, end, 512):
        at = start + tl.arange(0, 512)
        sums += tl.load(values + at, at < end, 0.0)
    return tl.sum(sums)


# Of two axes that are not contiguous, Triton 3.6 spreads the first over the threads, and later
# releases the second. That axis must be the rows, or each sum takes twenty times the shuffles.
_SPREADS_FIRST_AXIS = tl.constexpr(triton.__version__.startswith("3.6."))


@triton.jit
def _rows_over_lanes(tile: Tile) -> Tile:
    return tl.permute(tile, (1, 0, 2)) if _SPREADS_FIRST_AXIS else tile


@triton.jit
def load_folded(at: Pointer, mask: Tile) -> Tile:
    """Load a folded tile, with 0 where the mask is false."""
    mask = _rows_over_lanes(tl.broadcast(at, mask)[1])
    return _rows_over_lanes(tl.load(_rows_over_lanes(at), mask, 0.0))


@triton.jit
def store_folded(at: Pointer, values: Tile, mask: Tile) -> None:
    mask = _rows_over_lanes(tl.broadcast(at, mask)[1])
    tl.store(_rows_over_lanes(at), _rows_over_lanes(values), mask)
