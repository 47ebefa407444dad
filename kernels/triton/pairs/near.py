"""Measures near pairs: the close pairs for which float32 is enough, if it takes differences.

`geometries/__init__.py` says what a geometry provides for that, and `__init__.py` has the terms.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import LEAST_T, NearPair
from hyperbolic.kernels.triton.pairs.gram import least_gap2_of
from hyperbolic.kernels.triton.pairs.indexing import attribute, attribute_at, point_at
from hyperbolic.kernels.triton.pairs.structs import A_LOW, A, Points, Segment
from hyperbolic.kernels.triton.tiles import folded, load_folded, sum_folded
from hyperbolic.kernels.triton.types import Pointer, Tile


@triton.jit
def _a_in_two_parts(
    segment: Segment, index: Tile, mask: Tile, PLAN: tl.constexpr
) -> tuple[Tile, Tile]:
    a = tl.load(attribute_at(segment, index, A, PLAN), mask, 1.0)
    return a, tl.load(attribute_at(segment, index, PLAN.attributes + A_LOW, PLAN), mask, 0.0)


@triton.jit
def pair_of(
    rows: Segment, i: Tile, columns: Segment, j: Tile, is_pair: Tile, PLAN: tl.constexpr
) -> NearPair:
    """Return the geometry's factors, which are finite where there is no pair.

    The ball reads nothing of the points for them, so the compiler drops the loads.
    """
    a_i, a_i_low = _a_in_two_parts(rows, i, is_pair, PLAN)
    a_j, a_j_low = _a_in_two_parts(columns, j, is_pair, PLAN)
    return PLAN.geometry.near_pair(a_i, a_i_low, a_j, a_j_low)


@triton.jit
def coordinates(
    points: Points, segment: Segment, index: Tile, mask: Tile, column: Tile, PLAN: tl.constexpr
) -> Tile:
    """Load some folded columns of these points in float32, with 0 where the mask is false."""
    at = point_at(points, segment, index, PLAN) + column
    return load_folded(at, mask & (column < points.width)).to(tl.float32)


@triton.jit
def _squares(pair: NearPair, x_at: Pointer, y_at: Pointer, mask: Tile, PLAN: tl.constexpr) -> Tile:
    x, y = load_folded(x_at, mask).to(tl.float32), load_folded(y_at, mask).to(tl.float32)
    difference = PLAN.geometry.near_difference(pair, x, y)
    return sum_folded(difference * difference)


@triton.jit
def measure(
    x: Points, rows: Segment, i: Tile, y: Points, columns: Segment, j: Tile, given: Tile,
    CHUNK: tl.constexpr, FOLD: tl.constexpr, PLAN: tl.constexpr,
) -> tuple[Tile, Tile, Tile]:  # fmt: skip
    """Return the t of the pairs (i, j), the product of their two a, and which of them are near.

    `given` says which of them exist, or is None if all do. A point that is not fast has a = 0, so
    its pairs get a t of 0 or NaN, and are not near.
    """
    is_pair = tl.full(i.shape, 1, tl.int1) if given is None else given
    pair, sums = pair_of(rows, i, columns, j, is_pair, PLAN), tl.zeros(i.shape, tl.float32)
    column = folded(CHUNK, FOLD)
    x_at, y_at = point_at(x, rows, i, PLAN) + column, point_at(y, columns, j, PLAN) + column
    whole = 0
    if PLAN.is_wide:  # Whole chunks need no mask for the columns, which saves many instructions.
        whole = x.width // CHUNK * CHUNK
        for offset in range(0, whole, CHUNK):
            sums += _squares(pair, x_at + offset, y_at + offset, is_pair, PLAN)
    if whole < x.width:
        mask = is_pair & (whole + column < x.width)
        sums += _squares(pair, x_at + whole, y_at + whole, mask, PLAN)
    a_i, a_j = attribute(rows, i, A, PLAN), attribute(columns, j, A, PLAN)
    t = sums * (a_i * a_j * pair.p_per_x * pair.p_per_x)
    slack = t
    if PLAN.has_least_gap:
        slack -= a_i * least_gap2_of(columns, j, PLAN) + a_j * least_gap2_of(rows, i, PLAN)
    return t, a_i * a_j, is_pair & (slack >= LEAST_T)
