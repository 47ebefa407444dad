"""The fast pass: whole tiles of pairs on tensor cores, in float32.

A pair's distance is a function of t = a_i a_j |p_i - p_j|², where p is a point's image in the ball,
and a = 1 / (1 - c|p|²). For each tile, a program computes t from a matrix product (`gram.py`),
turns it into distances, and hands those to the op's reduction (`choices.py`). The product is
inaccurate for a close pair. So the program leaves those to `close.py`, and notes in a bit mask
which tiles had any.

If a gradient is wanted, the reduction returns each pair's weight, which is the gradient of the op's
result in that pair's distance or its square. The chain rule takes it back to t. Let w_ij be a_i a_j
times the gradient of t_ij. Then the gradient of p_i is 2 (p_i Σ_j w_ij - Σ_j w_ij p_j), and the
last sum is a second matrix product.

For the tensor cores, a float32 vector is stored as its `unit`, a power of two, times the sum of two
float16 `halves`. This folder's `__init__.py` defines the other terms.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import LEAST_T, Curvature, fast_curvature, fast_distance
from hyperbolic.kernels.triton.pairs import gram, indexing
from hyperbolic.kernels.triton.pairs.gram import Panel, load_halves
from hyperbolic.kernels.triton.pairs.structs import BLOCK, Indices, Pairs, Problem, Work
from hyperbolic.kernels.triton.scalars import read_space
from hyperbolic.kernels.triton.types import Pointer, Struct, Tile


class _Gradient(NamedTuple):
    """The running sums of each row's gradient."""

    grad_log_a: Tile
    grad_c: Tile
    weight_sum: Tile  # the sum of w_ij
    weighted_p: Tile  # the sum of w_ij p_j


class _Carried(NamedTuple):
    """What a program carries from one tile to the next."""

    cursor: Struct  # what the target remembers of the tiles so far
    state: Struct  # the reduction's running result for each row
    revisit: Tile  # for each row, the `tile_bit` of every tile in which it has a close pair
    gradient: _Gradient


@triton.jit
def _row_sums(values: Tile) -> Tile:
    return tl.sum(values, 1, keep_dims=True)


@triton.jit
def _grad_p_at(
    problem: Problem, work: Work, rows: Panel, offset: Tile, PLAN: tl.constexpr
) -> Pointer:
    """Return the addresses of one chunk of this split's partial gradients of the rows' p."""
    partial = indexing.partial_at(problem.partials, work.rows, rows.index, work.split)
    column = offset + tl.arange(0, PLAN.chunk)[None, :]
    return problem.partials.grad + partial * indexing.padded_width(problem.x, PLAN) + column


@triton.jit
def _add_weighted_points(
    weighted_p: Tile, weights: Tile, problem: Problem, work: Work, tile: Tile,
    rows: Panel, columns: Panel, PLAN: tl.constexpr,
) -> Tile:  # fmt: skip
    """Add Σ_j w_ij p_j over one tile to `weighted_p`. `weights` is w_ij times column j's unit."""
    unit, halves = gram.split_weights(weights)
    if PLAN.is_wide:  # These sums do not fit the registers, so they are kept in memory.
        padded = indexing.padded_width(problem.x, PLAN)
        has_sums = rows.index < tl.where(tile == work.first_tile, 0, work.rows.count)
        tl.debug_barrier()  # Another thread may have written them last.
        for offset in tl.range(0, padded, PLAN.chunk, num_stages=PLAN.stages):
            p = load_halves(problem.y, work.columns, columns.first, offset, PLAN.columns, PLAN)
            sums = _grad_p_at(problem, work, rows, offset, PLAN)
            total = tl.load(sums, has_sums, 0.0) + unit * gram.product(halves, p)
            tl.store(sums, total, rows.index < work.rows.count)
    # A tile past the last column adds nothing. Testing for that also makes the compiler finish the
    # caller's row sums before this product, which frees their registers.
    elif columns.first < work.columns.count:
        weighted_p += unit * gram.product(halves, columns.halves)
    return weighted_p


@triton.jit
def _visit_tile(
    carried: _Carried, problem: Problem, work: Work, tile: Tile, rows: Panel, curvature: Curvature,
    MAY_BE_DIAGONAL: tl.constexpr, PLAN: tl.constexpr,
) -> _Carried:  # fmt: skip
    """Hand one tile's pairs to the reduction, and add their gradients to the running sums."""
    if MAY_BE_DIAGONAL:
        rows = gram.load_panel(problem.x, work.rows, work.first_row, BLOCK, 0, PLAN)
    first_column = indexing.column_at(work, tile, PLAN)
    columns = gram.load_panel(problem.y, work.columns, first_column, PLAN.columns, 1, PLAN)
    is_pair = (rows.index < work.rows.count) & (columns.index < work.columns.count)
    at = Indices(rows.index, columns.index, columns.first, is_pair, MAY_BE_DIAGONAL)
    if MAY_BE_DIAGONAL:  # A target needs many registers there, so it comes before the distances.
        targets = PLAN.target.read(problem.target, carried.cursor, work, at, tl.float32, PLAN)
    t, slack = gram.gram_tile(problem, work, rows, columns, MAY_BE_DIAGONAL, PLAN)
    # A pair's slack is below LEAST_T if it is close, and NaN if one of its points does not exist.
    is_fast, has_close = slack >= LEAST_T, tl.min(slack, 1, keep_dims=True) < LEAST_T
    revisit = carried.revisit | tl.where(has_close, indexing.tile_bit(work, tile), 0)
    t = tl.where(is_fast, t, 0.0)
    distance = fast_distance(t, curvature)
    value = distance.d * distance.d if PLAN.squared else distance.d

    if not MAY_BE_DIAGONAL:
        targets = PLAN.target.read(problem.target, carried.cursor, work, at, tl.float32, PLAN)
    pairs = Pairs(at.i, at.j, is_pair, is_fast, t, value, *targets)
    state, weight = PLAN.reduction.add(problem.reduction, carried.state, work, pairs, PLAN)

    sums = carried.gradient
    if problem.partials.grad is not None:
        grad_d = 2 * distance.d * weight if PLAN.squared else weight
        # The slope is d's derivative in t. Near the boundary of the ball it is tiny and each a is
        # huge, so those are multiplied first.
        w = grad_d * (distance.slope * rows.a * columns.a)
        sums = _Gradient(  # The compiler drops `grad_c` unless it is stored.
            grad_log_a=sums.grad_log_a + _row_sums(grad_d * (distance.slope * t)),
            grad_c=sums.grad_c + _row_sums(grad_d * distance.slope_in_c),
            weight_sum=sums.weight_sum + _row_sums(w),
            weighted_p=_add_weighted_points(
                sums.weighted_p, w * columns.unit, problem, work, tile, rows, columns, PLAN
            ),
        )
    cursor = PLAN.target.advance(carried.cursor, work, columns.first, PLAN)
    return _Carried(cursor, state, revisit, sums)


@triton.jit
def _store_gradient(
    sums: _Gradient, problem: Problem, work: Work, rows: Panel, PLAN: tl.constexpr
) -> None:
    """Store the program's partial gradients of p, of log a and of c."""
    is_row = rows.index < tl.where(work.first_tile < work.end_tile, work.rows.count, 0)
    partial = indexing.partial_at(problem.partials, work.rows, rows.index, work.split)
    tl.store(problem.partials.grad_log_a + partial, sums.grad_log_a, is_row)
    if problem.partials.grad_c is not None:
        tl.store(problem.partials.grad_c + partial, sums.grad_c, is_row)
    tl.debug_barrier()  # Another thread may have written the sums of wide points.
    for offset in range(0, indexing.padded_width(problem.x, PLAN), PLAN.chunk):
        halves = load_halves(problem.x, work.rows, rows.first, offset, BLOCK, PLAN)
        to = _grad_p_at(problem, work, rows, offset, PLAN)
        weighted_p = tl.load(to, is_row, 0.0) if PLAN.is_wide else sums.weighted_p
        p = (halves.high.to(tl.float32) + halves.low.to(tl.float32)) * rows.unit
        tl.store(to, 2 * (sums.weight_sum * p - weighted_p), is_row)


@triton.jit
def _union(revisit: Tile) -> Tile:
    """Return the bitwise OR of all rows' masks."""
    bit = tl.arange(0, 32)
    return tl.sum(tl.max(revisit >> bit[None, :] & 1, 0) << bit)


@triton.jit
def fast_kernel(problem: Problem, masks: Pointer, PLAN: tl.constexpr) -> None:
    """Visit the program's tiles, and store in `masks` which of them had close pairs."""
    work = indexing.work_of(problem, PLAN)
    curvature = fast_curvature(read_space(problem.space, work.rows.index))
    rows = gram.load_panel(problem.x, work.rows, work.first_row, BLOCK, 0, PLAN)
    zeros = tl.zeros((BLOCK, 1), tl.float32)
    carried = _Carried(
        cursor=PLAN.target.start(work, indexing.column_at(work, work.first_tile, PLAN), PLAN),
        state=PLAN.reduction.start(problem.reduction, tl.float32, PLAN),
        revisit=tl.zeros((BLOCK, 1), tl.int32),
        gradient=_Gradient(zeros, zeros, zeros, tl.full((BLOCK, PLAN.chunk), 0.0, tl.float32)),
    )
    # Tiles on the diagonal need more registers, so they get a separate loop. It keeps nothing
    # of the rows from one tile to the next, and they are loaded again after it.
    off_diagonal = work.first_tile
    if PLAN.is_symmetric:
        off_diagonal = tl.maximum(tl.minimum(work.end_tile, PLAN.tiles_per_block), off_diagonal)
        for tile in tl.range(work.first_tile, off_diagonal, num_stages=1, disable_licm=True):
            carried = _visit_tile(carried, problem, work, tile, rows, curvature, True, PLAN)
        rows = gram.load_panel(problem.x, work.rows, work.first_row, BLOCK, 0, PLAN)
    for tile in tl.range(off_diagonal, work.end_tile, num_stages=PLAN.stages):
        carried = _visit_tile(carried, problem, work, tile, rows, curvature, False, PLAN)

    tl.store(masks + tl.program_id(0), _union(carried.revisit))
    PLAN.reduction.store(problem.reduction, carried.state, work, 0, PLAN)
    if problem.partials.grad is not None:
        _store_gradient(carried.gradient, problem, work, rows, PLAN)
