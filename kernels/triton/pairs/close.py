"""The close pass: the pairs that the fast pass left out, from the differences of their coordinates.

A program returns to the tiles that its mask names, and repeats their product to find the close
pairs again. It then takes those in rounds, in each of which every row has its next pair. If
`PLAN.close_in_float32` allows, the rounds are first in float32, and then in float64 for the pairs
beyond float32's range. float64 points have no fast pass, so all of their pairs come here.

This is a separate kernel because it would otherwise take registers from every fast tile.
`__init__.py` defines the terms, and `geometries/__init__.py` the vector s.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton import formulas, tiles
from hyperbolic.kernels.triton.formulas import LEAST_T, ExactPair
from hyperbolic.kernels.triton.pairs import gram, indexing
from hyperbolic.kernels.triton.pairs.indexing import attribute, padded_width
from hyperbolic.kernels.triton.pairs.structs import BLOCK, A, Indices, Pairs, Points, Problem, Work
from hyperbolic.kernels.triton.scalars import Space, read_space
from hyperbolic.kernels.triton.tiles import folded, load_folded, store_folded, sum_folded
from hyperbolic.kernels.triton.types import Pointer, Struct, Tile

# float64 takes the least chunk, which divides every padded width and spares registers.
_EXACT_CHUNK = tl.constexpr(16)


class _Round(NamedTuple):
    """The points of one round, which has one pair for each row."""

    x_rows: Pointer
    y_rows: Pointer
    pair: Struct  # the geometry's


class _Sums(NamedTuple):
    """What each row has gathered so far."""

    state: Struct  # the reduction's
    grad_log_a: Tile
    grad_c: Tile


@triton.jit
def _load_s(
    x: Points, of: _Round, mask: Tile, column: Tile, DTYPE: tl.constexpr, PLAN: tl.constexpr
) -> tuple[Tile, Tile]:
    """Return these coordinates of each pair's s, and of its y."""
    inside = mask & (column < x.width)
    x_i, y_j = load_folded(of.x_rows + column, inside), load_folded(of.y_rows + column, inside)
    x_i, y_j = tiles.as_dtype(x_i, DTYPE), tiles.as_dtype(y_j, DTYPE)
    return PLAN.geometry.difference(of.pair, x_i, y_j), y_j


@triton.jit
def _in_float32(
    x: Points, of: _Round, work: Work, at: Indices, space: Space, PLAN: tl.constexpr
) -> tuple[ExactPair, Tile]:
    """Measure the pairs of a round, and return which of them float32 could take."""
    gap2 = tl.zeros((BLOCK, 1), tl.float32)
    for offset in range(0, padded_width(x, PLAN), PLAN.chunk):
        s = _load_s(x, of, at.is_pair, offset + folded(PLAN.chunk), tl.float32, PLAN)[0]
        gap2 += sum_folded(s * s)
    a_ij = attribute(work.rows, at.i, A, PLAN) * attribute(work.columns, at.j, A, PLAN)
    t = gap2 * a_ij
    distance = formulas.fast_distance(t, formulas.fast_curvature(space))
    found = ExactPair(
        root_t=tl.sqrt(t.to(tl.float64)),
        d=distance.d,
        prescale=tl.full((BLOCK, 1), 1, tl.float32),
        per_gap=2 * distance.slope * a_ij,
        slope_in_log_a=distance.slope * t,
        slope_in_c=distance.slope_in_c,
    )
    return found, at.is_pair & (t >= LEAST_T)


@triton.jit
def _in_float64(
    x: Points, of: _Round, at: Indices, space: Space, PLAN: tl.constexpr
) -> tuple[ExactPair, _Round]:
    """Measure the pairs of a round, and return the round whose s gives their gradients."""
    IS_DOUBLE: tl.constexpr = x.rows.dtype.element_ty == tl.float64
    ys = tl.zeros((BLOCK, 1), tl.float64)  # The compiler drops y · s if nothing reads it.
    sums = tiles.Squares(ys, ys, ys)
    for offset in range(0, x.width, _EXACT_CHUNK):
        s, y_j = _load_s(x, of, at.is_pair, offset + folded(_EXACT_CHUNK), tl.float64, PLAN)
        sums = tiles.add_squares(sums, tiles.squares(s, IS_DOUBLE))
        ys += sum_folded(y_j * s)
    found, pair = PLAN.geometry.exact(space, of.pair, tiles.length_of(sums, IS_DOUBLE), ys)
    return found, _Round(of.x_rows, of.y_rows, pair)


@triton.jit
def _add_gradient(
    problem: Problem, of: _Round, first: Tile, mask: Tile, prescale: Tile, per_gap: Tile,
    PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Add prescale × s × per_gap to each row's partial gradient, which starts at `first`.

    The sum may be far larger than the thousands of terms that join it, so it is compensated.
    """
    CHUNK: tl.constexpr = PLAN.chunk if per_gap.dtype == tl.float32 else _EXACT_CHUNK
    HAS_GRAD_X: tl.constexpr = problem.partials.close_grad_x is not None
    into = problem.partials.close_grad_x if HAS_GRAD_X else problem.partials.grad_p
    tl.debug_barrier()  # Another thread may have written these sums last.
    for offset in range(0, padded_width(problem.x, PLAN), CHUNK):
        column = offset + folded(CHUNK)
        more = prescale * _load_s(problem.x, of, mask, column, per_gap.dtype, PLAN)[0] * per_gap
        sums, errors = into + first + column, problem.partials.compensation + first + column
        total, error = load_folded(sums, mask), load_folded(errors, mask)
        total, error = formulas.add_compensated(total, error, more.to(total.dtype))
        store_folded(sums, total, mask)
        store_folded(errors, error, mask)


@triton.jit
def _round(problem: Problem, work: Work, at: Indices, space: Space, PLAN: tl.constexpr) -> _Round:
    x_rows = indexing.point_at(problem.x, work.rows, at.i, PLAN)
    y_rows = indexing.point_at(problem.y, work.columns, at.j, PLAN)
    xx = tl.load(problem.x.norm2 + work.rows.position + at.i, at.is_pair, 0.0)
    yy = tl.load(problem.y.norm2 + work.columns.position + at.j, at.is_pair, 0.0)
    return _Round(x_rows, y_rows, PLAN.geometry.pair(space, xx, yy))


@triton.jit
def _rounds(
    pending: Tile, sums: _Sums, problem: Problem, work: Work, first_column: Tile, space: Space,
    DTYPE: tl.constexpr, PLAN: tl.constexpr,
) -> tuple[Tile, _Sums]:  # fmt: skip
    """Visit a tile's pairs that have a bit in `pending`. Return those that DTYPE could not take."""
    i = work.first_row + tl.arange(0, BLOCK)[:, None]
    cursor, remaining = PLAN.target.start(work, first_column, PLAN), tl.zeros_like(pending)
    while tiles.any_of(pending != 0):
        is_pair, bit = pending != 0, pending & -pending  # This is each row's lowest bit.
        pending ^= bit
        # The exponent of a power of two, as a float, is the number of its bit.
        exponent = bit.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255
        j = first_column + tl.where(is_pair, exponent - 127, 0)
        at = Indices(i, j, first_column, is_pair, PLAN.is_symmetric)
        of = _round(problem, work, at, space, PLAN)
        if tl.float32 == DTYPE:
            found, is_computed = _in_float32(problem.x, of, work, at, space, PLAN)
        else:
            found, of = _in_float64(problem.x, of, at, space, PLAN)
            is_computed = is_pair
        remaining |= tl.where(is_computed, 0, bit)

        targets = PLAN.target.read(problem.target, cursor, work, at, DTYPE, PLAN)
        value = found.d * found.d if PLAN.squared else found.d
        pairs = Pairs(i, j, is_pair, is_computed, found.root_t, value, *targets)
        state, weight = PLAN.reduction.add(problem.reduction, sums.state, work, pairs, PLAN)

        grad_log_a, grad_c = sums.grad_log_a, sums.grad_c
        if problem.partials.grad_p is not None:
            has_gradient = weight != 0 if PLAN.reduction.SKIPS_ZERO_WEIGHTS else is_computed
            grad_d = 2 * found.d * weight if PLAN.squared else weight
            grad_log_a += tl.where(has_gradient, grad_d * found.slope_in_log_a, 0.0)
            grad_c += tl.where(has_gradient, grad_d * found.slope_in_c, 0.0)
            partial = indexing.partial_at(problem.partials, work.rows, i, work.split)
            first = partial * padded_width(problem.x, PLAN)
            per_gap = grad_d * found.per_gap
            _add_gradient(problem, of, first, has_gradient, found.prescale, per_gap, PLAN)
        sums = _Sums(state, grad_log_a, grad_c)
    return remaining, sums


@triton.jit
def _as_bits(is_set: Tile, PLAN: tl.constexpr) -> Tile:
    """Return an integer for each row, with a bit for each column of the tile."""
    bits = tl.full((1, PLAN.columns), 1, tl.int64) << tl.arange(0, PLAN.columns)[None, :]
    return tl.sum(tl.where(is_set, bits, 0), 1, keep_dims=True)


@triton.jit
def _add_to(sums: Pointer, more: Tile, mask: Tile) -> None:
    tl.store(sums, tl.load(sums, mask, 0.0) + more, mask)


@triton.jit
def close_kernel(problem: Problem, masks: Pointer, PLAN: tl.constexpr) -> None:
    """`masks` has each program's mask from the fast pass, or is None if there was none."""
    HAS_FAST_PASS: tl.constexpr = masks is not None
    work = indexing.work_of(problem, PLAN)
    space = read_space(problem.space, work.rows.index)
    revisit = tl.load(masks + tl.program_id(0)) if HAS_FAST_PASS else tl.full((), -1, tl.int32)
    i, zeros = work.first_row + tl.arange(0, BLOCK)[:, None], tl.zeros((BLOCK, 1), tl.float64)
    sums = _Sums(PLAN.reduction.start(problem.reduction, tl.float64, PLAN), zeros, zeros)
    partial = indexing.partial_at(problem.partials, work.rows, i, work.split)
    has_more = i < tl.where(revisit != 0, work.rows.count, 0)
    if problem.partials.compensation is not None:  # The rounding errors start at 0.
        errors = problem.partials.compensation + partial * padded_width(problem.x, PLAN)
        for offset in range(0, padded_width(problem.x, PLAN), PLAN.chunk):
            cleared = errors + offset + folded(PLAN.chunk)
            store_folded(cleared, tl.full(cleared.shape, 0.0, tl.float32), has_more)
    for tile in range(work.first_tile, tl.where(revisit != 0, work.end_tile, work.first_tile)):
        if (revisit & indexing.tile_bit(work, tile)) != 0:
            first = indexing.column_at(work, tile, PLAN)
            if HAS_FAST_PASS:
                rows = gram.load_panel(problem.x, work.rows, work.first_row, 0, PLAN)
                columns = gram.load_panel(problem.y, work.columns, first, 1, PLAN)
                _, slack = gram.gram_tile(problem, work, rows, columns, PLAN.is_symmetric, PLAN)
                bits = _as_bits(slack < LEAST_T, PLAN)
                if PLAN.close_in_float32:
                    bits, sums = _rounds(bits, sums, problem, work, first, space, tl.float32, PLAN)
            else:
                j = first + tl.arange(0, PLAN.columns)[None, :]
                bits = _as_bits((i < work.rows.count) & (j < work.columns.count), PLAN)
            _, sums = _rounds(bits, sums, problem, work, first, space, tl.float64, PLAN)

    PLAN.reduction.store(problem.reduction, sums.state, work, 1, PLAN)
    if problem.partials.grad_log_a is not None:
        _add_to(problem.partials.grad_log_a + partial, sums.grad_log_a, has_more)
    if problem.partials.grad_c is not None:
        _add_to(problem.partials.grad_c + partial, sums.grad_c, has_more)
