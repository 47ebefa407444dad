"""The close pass: the pairs that the fast pass left out, from the differences of their coordinates.

A program returns to the tiles that its mask names, and repeats their product to find the close
pairs again. It then takes those in rounds, in each of which every row has its next pair. The rounds
are first in float32, for the near pairs, and then in float64, for the exact ones. float64 points
have no fast pass, so all of their pairs come here.

This is a separate kernel because it would otherwise take registers from every fast tile.
`__init__.py` defines the terms, and `geometries/__init__.py` the vector s.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton import formulas, tiles
from hyperbolic.kernels.triton.formulas import LEAST_T, ExactPair
from hyperbolic.kernels.triton.pairs import gram, indexing, near
from hyperbolic.kernels.triton.pairs.indexing import padded_width
from hyperbolic.kernels.triton.pairs.structs import BLOCK, Indices, Pairs, Points, Problem, Work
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
    problem: Problem, work: Work, at: Indices, space: Space, PLAN: tl.constexpr
) -> tuple[ExactPair, Tile]:
    """Measure the pairs of a round, and return which of them are near."""
    t, a_ij, is_near = near.measure(
        problem.x, work.rows, at.i, problem.y, work.columns, at.j, at.is_pair, PLAN.chunk, 8, PLAN
    )
    distance = formulas.fast_distance(t, formulas.fast_curvature(space))
    found = ExactPair(
        root_t=tl.sqrt(t.to(tl.float64)),
        d=distance.d,
        prescale=tl.full((BLOCK, 1), 1, tl.float32),
        per_gap=2 * distance.slope * a_ij,
        slope_in_log_a=distance.slope * t,
        slope_in_c=distance.slope_in_c,
    )
    return found, is_near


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
    tl.debug_barrier()  # Another thread may have written these sums last.
    for offset in range(0, padded_width(problem.x, PLAN), CHUNK):
        column = offset + folded(CHUNK)
        more = prescale * _load_s(problem.x, of, mask, column, per_gap.dtype, PLAN)[0] * per_gap
        sums = problem.partials.grad + first + column
        errors = problem.partials.compensation + first + column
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
def rounds(
    pending: Tile, sums: _Sums, problem: Problem, work: Work, first_column: Tile, space: Space,
    DTYPE: tl.constexpr, PLAN: tl.constexpr,
) -> tuple[Tile, _Sums]:  # fmt: skip
    """Visit a tile's pairs that have a bit in `pending`. Return those that DTYPE could not take."""
    i = work.first_row + tl.arange(0, BLOCK)[:, None]
    cursor, remaining = PLAN.target.start(work, first_column, PLAN), tl.zeros_like(pending)
    while tiles.any_of(pending != 0):
        is_pair, bit = pending != 0, pending & -pending  # This is each row's lowest bit.
        pending ^= bit
        j = first_column + tl.where(is_pair, tiles.bit_number(bit), 0)
        at = Indices(i, j, first_column, is_pair, PLAN.is_symmetric)
        of = _round(problem, work, at, space, PLAN)
        if tl.float32 == DTYPE:
            found, is_computed = _in_float32(problem, work, at, space, PLAN)
        else:
            found, of = _in_float64(problem.x, of, at, space, PLAN)
            is_computed = is_pair
        remaining |= tl.where(is_computed, 0, bit)

        targets = PLAN.target.read(problem.target, cursor, work, at, DTYPE, PLAN)
        value = found.d * found.d if PLAN.squared else found.d
        pairs = Pairs(i, j, is_pair, is_computed, found.root_t, value, *targets)
        state, weight = PLAN.reduction.add(problem.reduction, sums.state, work, pairs, PLAN)

        grad_log_a, grad_c = sums.grad_log_a, sums.grad_c
        if problem.partials.grad is not None:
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
def as_bits(is_set: Tile, PLAN: tl.constexpr) -> Tile:
    """Return an integer for each row, with a bit for each column of the tile."""
    bits = tl.full((1, PLAN.columns), 1, tl.int64) << tl.arange(0, PLAN.columns)[None, :]
    return tl.sum(tl.where(is_set, bits, 0), 1, keep_dims=True)


@triton.jit
def start(
    problem: Problem, work: Work, has_pairs: Tile, is_first: Tile, PLAN: tl.constexpr
) -> tuple[_Sums, Tile]:
    """Return the program's sums so far, and which of its rows' partial gradients are written.

    Unless the launch `is_first`, the partial gradients go on from those of an earlier one.
    """
    i, grad_log_a = work.first_row + tl.arange(0, BLOCK)[:, None], tl.zeros((BLOCK, 1), tl.float64)
    grad_c, is_written = grad_log_a, has_pairs & (i < work.rows.count)
    if problem.partials.grad is not None:
        partial = indexing.partial_at(problem.partials, work.rows, i, work.split)
        may_be_written = i < tl.where(is_first, 0, work.rows.count)
        was_written = tl.load(problem.partials.is_written + partial, may_be_written, 0) != 0
        grad_log_a = tl.load(problem.partials.grad_log_a + partial, was_written, 0.0)
        if problem.partials.grad_c is not None:
            grad_c = tl.load(problem.partials.grad_c + partial, was_written, 0.0)
        padded = padded_width(problem.x, PLAN)
        for offset in range(0, tl.where(has_pairs, padded, 0), PLAN.chunk):
            at = partial * padded + offset + folded(PLAN.chunk)
            zeros = tl.full(at.shape, 0.0, tl.float32)
            store_folded(problem.partials.grad + at, zeros, is_written & ~was_written)
            store_folded(problem.partials.compensation + at, zeros, is_written & ~was_written)
        is_written |= was_written
    state = PLAN.reduction.start(problem.reduction, tl.float64, PLAN)
    return _Sums(state, grad_log_a, grad_c), is_written


@triton.jit
def store(sums: _Sums, is_written: Tile, problem: Problem, work: Work, PLAN: tl.constexpr) -> None:
    PLAN.reduction.store(problem.reduction, sums.state, work, 1, PLAN)
    if problem.partials.grad is not None:
        i = work.first_row + tl.arange(0, BLOCK)[:, None]
        partial = indexing.partial_at(problem.partials, work.rows, i, work.split)
        tl.debug_barrier()  # Every thread has read what `start` reads.
        tl.store(problem.partials.is_written + partial, is_written, i < work.rows.count)
        tl.store(problem.partials.grad_log_a + partial, sums.grad_log_a, is_written)
        if problem.partials.grad_c is not None:
            tl.store(problem.partials.grad_c + partial, sums.grad_c, is_written)


@triton.jit
def close_kernel(problem: Problem, masks: Pointer, PLAN: tl.constexpr) -> None:
    """`masks` has each program's mask from the fast pass, or is None if there was none."""
    HAS_FAST_PASS: tl.constexpr = masks is not None
    # A near pair gives the gradient of p, and this pass keeps only that of x.
    TAKES_GRAD_P: tl.constexpr = PLAN.geometry.P_IS_X or problem.partials.grad is None
    work = indexing.work_of(problem, PLAN)
    space = read_space(problem.space, work.rows.index)
    revisit = tl.load(masks + tl.program_id(0)) if HAS_FAST_PASS else tl.full((), -1, tl.int32)
    sums, is_written = start(problem, work, revisit != 0, True, PLAN)
    for tile in range(work.first_tile, tl.where(revisit != 0, work.end_tile, work.first_tile)):
        if (revisit & indexing.tile_bit(work, tile)) != 0:
            first = indexing.column_at(work, tile, PLAN)
            if HAS_FAST_PASS:
                rows = gram.load_panel(problem.x, work.rows, work.first_row, BLOCK, 0, PLAN)
                columns = gram.load_panel(problem.y, work.columns, first, PLAN.columns, 1, PLAN)
                _, slack = gram.gram_tile(problem, work, rows, columns, PLAN.is_symmetric, PLAN)
                bits = as_bits(slack < LEAST_T, PLAN)
                if TAKES_GRAD_P and not PLAN.reduction.HAS_BORDERLINE:
                    bits, sums = rounds(bits, sums, problem, work, first, space, tl.float32, PLAN)
            else:
                i = work.first_row + tl.arange(0, BLOCK)[:, None]
                j = first + tl.arange(0, PLAN.columns)[None, :]
                bits = as_bits((i < work.rows.count) & (j < work.columns.count), PLAN)
            _, sums = rounds(bits, sums, problem, work, first, space, tl.float64, PLAN)
    store(sums, is_written, problem, work, PLAN)
