"""The second pass over pairs: those that a Gram tile could not serve, from their differences.

It returns to the marked tiles. There every row takes its next such pair at once, in rounds: first
in float32, and then in float64 for what is beyond float32's range. float64 points have only the
latter, as has a geometry whose p is rounded, or a reduction with doubts. As part of the first pass,
this would take registers from every tile.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import (
    LEAST_T,
    Measured,
    add_compensated,
    fast_curvature,
    fast_distance,
)
from hyperbolic.kernels.triton.pairs.gram import gram_tile, load_panel
from hyperbolic.kernels.triton.pairs.places import (
    BLOCK,
    A,
    Job,
    Pairs,
    Place,
    Points,
    Problem,
    column_at,
    job_of,
    mark_of,
    padded_width,
    partial_at,
    stat,
)
from hyperbolic.kernels.triton.space import Space, unseal_space
from hyperbolic.kernels.triton.tiles import (
    Squares,
    add_squares,
    as_dtype,
    folded,
    length_of,
    load_folded,
    squares,
    store_folded,
    sum_folded,
)
from hyperbolic.kernels.triton.types import Group, Pointer, Tile

_EXACT_CHUNK = tl.constexpr(16)


class _Round(NamedTuple):
    """One pair for each row."""

    x_rows: Pointer
    y_rows: Pointer
    pair: Group  # the geometry's


class _Sums(NamedTuple):
    state: Group  # the reduction's
    grad_log_a: Tile
    grad_c: Tile


@triton.jit
def _coordinates(
    x: Points, of: _Round, mask: Tile, column: Tile, DTYPE: tl.constexpr
) -> tuple[Tile, Tile]:
    inside = mask & (column < x.width)
    own, other = load_folded(of.x_rows + column, inside), load_folded(of.y_rows + column, inside)
    return as_dtype(own, DTYPE), as_dtype(other, DTYPE)


@triton.jit
def _differences(
    x: Points, of: _Round, mask: Tile, column: Tile, DTYPE: tl.constexpr, PLAN: tl.constexpr
) -> Tile:
    own, other = _coordinates(x, of, mask, column, DTYPE)
    return PLAN.geometry.difference(of.pair, own, other)


@triton.jit
def _in_float32(
    x: Points, of: _Round, job: Job, place: Place, space: Space, PLAN: tl.constexpr
) -> tuple[Measured, Tile]:
    """And whether it can be trusted."""
    gap2 = tl.zeros((BLOCK, 1), tl.float32)
    for at in range(0, padded_width(x, PLAN), PLAN.chunk):
        difference = _differences(x, of, place.is_pair, at + folded(PLAN.chunk), tl.float32, PLAN)
        gap2 += sum_folded(difference * difference)
    a_ij = stat(job.rows, place.i, A, PLAN) * stat(job.columns, place.j, A, PLAN)
    t = gap2 * a_ij
    distance = fast_distance(t, fast_curvature(space))
    found = Measured(
        rank=tl.sqrt(t.to(tl.float64)),
        d=distance.d,
        lift=tl.full((BLOCK, 1), 1, tl.float32),
        per_gap=2 * distance.slope * a_ij,
        slope_in_log_a=distance.slope * t,
        slope_in_c=distance.slope_in_c,
    )
    return found, place.is_pair & (t >= LEAST_T)


@triton.jit
def _in_float64(
    x: Points, of: _Round, place: Place, space: Space, PLAN: tl.constexpr
) -> tuple[Measured, _Round]:
    IS_DOUBLE: tl.constexpr = x.rows.dtype.element_ty == tl.float64
    ys = tl.zeros((BLOCK, 1), tl.float64)  # The compiler drops it if the geometry does not ask.
    sums = Squares(ys, ys, ys)
    for at in range(0, x.width, _EXACT_CHUNK):
        own, other = _coordinates(x, of, place.is_pair, at + folded(_EXACT_CHUNK), tl.float64)
        difference = PLAN.geometry.difference(of.pair, own, other)
        sums = add_squares(sums, squares(difference, IS_DOUBLE))
        ys += sum_folded(other * difference)
    found, pair = PLAN.geometry.exact(space, of.pair, length_of(sums, IS_DOUBLE), ys)
    return found, _Round(of.x_rows, of.y_rows, pair)


@triton.jit
def _add_gradient(
    problem: Problem,
    of: _Round,
    first: Tile,
    mask: Tile,
    lift: Tile,
    per_gap: Tile,
    PLAN: tl.constexpr,
) -> None:
    """A sum may be far larger than the thousands of terms that join it, so it is compensated."""
    CHUNK: tl.constexpr = PLAN.chunk if per_gap.dtype == tl.float32 else _EXACT_CHUNK
    into = problem.partials.exact_grad if PLAN.geometry.STRETCHES else problem.partials.grad_p
    tl.debug_barrier()  # Another thread may have written these sums last.
    for at in range(0, padded_width(problem.x, PLAN), CHUNK):
        column = at + folded(CHUNK)
        more = lift * _differences(problem.x, of, mask, column, per_gap.dtype, PLAN) * per_gap
        sums, excesses = into + first + column, problem.partials.excess + first + column
        total, excess = load_folded(sums, mask), load_folded(excesses, mask)
        total, excess = add_compensated(total, excess, more.to(total.dtype))
        store_folded(sums, total, mask)
        store_folded(excesses, excess, mask)


@triton.jit
def _round(problem: Problem, job: Job, place: Place, space: Space, PLAN: tl.constexpr) -> _Round:
    x_rows = (
        problem.x.rows
        + PLAN.layout.rows_of(problem.x.layout, job.rows, place.i)[0] * problem.x.width
    )
    y_rows = (
        problem.y.rows
        + PLAN.layout.rows_of(problem.y.layout, job.columns, place.j)[0] * problem.y.width
    )
    xx = tl.load(problem.x.norm2 + job.rows.position + place.i, place.is_pair, 0.0)
    yy = tl.load(problem.y.norm2 + job.columns.position + place.j, place.is_pair, 0.0)
    return _Round(x_rows, y_rows, PLAN.geometry.pair(space, xx, yy))


@triton.jit
def _rounds(
    flags: Tile, sums: _Sums, problem: Problem, job: Job, first_column: Tile, space: Space,
    DTYPE: tl.constexpr, PLAN: tl.constexpr,
) -> tuple[Tile, _Sums]:  # fmt: skip
    """`flags` has a bit for each pair to visit. Returns those that DTYPE could not serve."""
    i = job.first_row + tl.arange(0, BLOCK)[:, None]
    cursor, unserved = PLAN.target.start(job, first_column, PLAN), tl.zeros_like(flags)
    while tl.max((flags != 0).to(tl.int32)) > 0:
        is_pair, bit = flags != 0, flags & -flags
        flags ^= bit
        # The exponent of a power of two, as a float, is the number of its bit.
        exponent = bit.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255
        j = first_column + tl.where(is_pair, exponent - 127, 0)
        place = Place(i, j, first_column, is_pair, PLAN.is_symmetric)
        of = _round(problem, job, place, space, PLAN)
        if tl.float32 == DTYPE:
            found, is_served = _in_float32(problem.x, of, job, place, space, PLAN)
        else:
            found, of = _in_float64(problem.x, of, place, space, PLAN)
            is_served = is_pair
        unserved |= tl.where(is_served, 0, bit)

        own, mirrored = PLAN.target.read(problem.target, cursor, job, place, DTYPE, PLAN)
        value = found.d * found.d if PLAN.squared else found.d
        pairs = Pairs(i, j, is_pair, is_served, found.rank, value, own, mirrored)
        state, weight = PLAN.reduction.add(problem.reduction, sums.state, job, pairs, PLAN)

        grad_log_a, grad_c = sums.grad_log_a, sums.grad_c
        if problem.partials.grad_p is not None:
            counts = weight != 0 if PLAN.reduction.LEAVES_OUT else is_served
            grad_d = 2 * found.d * weight if PLAN.squared else weight
            grad_log_a += tl.where(counts, grad_d * found.slope_in_log_a, 0.0)
            grad_c += tl.where(counts, grad_d * found.slope_in_c, 0.0)
            partial = partial_at(problem.partials, job.rows, i, job.split)
            first = partial * padded_width(problem.x, PLAN)
            _add_gradient(problem, of, first, counts, found.lift, grad_d * found.per_gap, PLAN)
        sums = _Sums(state, grad_log_a, grad_c)
    return unserved, sums


@triton.jit
def _as_bits(is_set: Tile, PLAN: tl.constexpr) -> Tile:
    bits = tl.full((1, PLAN.columns), 1, tl.int64) << tl.arange(0, PLAN.columns)[None, :]
    return tl.sum(tl.where(is_set, bits, 0), 1, keep_dims=True)


@triton.jit
def _add_to(sums: Pointer, more: Tile, mask: Tile) -> None:
    tl.store(sums, tl.load(sums, mask, 0.0) + more, mask)


@triton.jit
def close_kernel(problem: Problem, all_marks: Pointer, PLAN: tl.constexpr) -> None:
    HAS_GRAM: tl.constexpr = all_marks is not None
    job, space = job_of(problem, PLAN), unseal_space(problem.space)
    marks = tl.load(all_marks + tl.program_id(0)) if HAS_GRAM else tl.full((), -1, tl.int32)
    i, zeros = job.first_row + tl.arange(0, BLOCK)[:, None], tl.zeros((BLOCK, 1), tl.float64)
    sums = _Sums(PLAN.reduction.start(problem.reduction, tl.float64, PLAN), zeros, zeros)
    partial = partial_at(problem.partials, job.rows, i, job.split)
    has_more = i < tl.where(marks != 0, job.rows.count, 0)
    if problem.partials.excess is not None:
        excesses = problem.partials.excess + partial * padded_width(problem.x, PLAN)
        for at in range(0, padded_width(problem.x, PLAN), PLAN.chunk):
            cleared = excesses + at + folded(PLAN.chunk)
            store_folded(cleared, tl.full(cleared.shape, 0.0, tl.float32), has_more)
    for tile in range(job.first_tile, tl.where(marks != 0, job.end_tile, job.first_tile)):
        if (marks & mark_of(job, tile)) != 0:
            first = column_at(job, tile, PLAN)
            if HAS_GRAM:
                rows = load_panel(problem.x, job.rows, job.first_row, 0, PLAN)
                columns = load_panel(problem.y, job.columns, first, 1, PLAN)
                _, slack = gram_tile(problem, job, rows, columns, PLAN.is_symmetric, PLAN)
                flags = _as_bits(slack < LEAST_T, PLAN)
                if not (PLAN.geometry.STRETCHES or PLAN.has_doubts):
                    flags, sums = _rounds(flags, sums, problem, job, first, space, tl.float32, PLAN)
            else:
                j = first + tl.arange(0, PLAN.columns)[None, :]
                flags = _as_bits((i < job.rows.count) & (j < job.columns.count), PLAN)
            _, sums = _rounds(flags, sums, problem, job, first, space, tl.float64, PLAN)

    PLAN.reduction.finish(problem.reduction, sums.state, job, 1, PLAN)
    if problem.partials.grad_log_a is not None:
        _add_to(problem.partials.grad_log_a + partial, sums.grad_log_a, has_more)
    if problem.partials.grad_c is not None:
        _add_to(problem.partials.grad_c + partial, sums.grad_c, has_more)
