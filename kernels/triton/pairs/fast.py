"""The first pass over pairs: whole tiles on tensor cores, in float32 alone.

It leaves out the pairs that are too close for that, and marks where they were.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import LEAST_T, Curvature, fast_curvature, fast_distance
from hyperbolic.kernels.triton.pairs.gram import (
    Panel,
    gram_tile,
    load_halves,
    load_panel,
    product,
    split_in_halves,
    unit_of,
)
from hyperbolic.kernels.triton.pairs.places import (
    BLOCK,
    Job,
    Pairs,
    Place,
    Problem,
    column_at,
    job_of,
    mark_of,
    padded_width,
    partial_at,
)
from hyperbolic.kernels.triton.space import unseal_space
from hyperbolic.kernels.triton.types import Group, Pointer, Tile


class _Gradient(NamedTuple):
    """Sums for each row, with w_ij = a_i a_j times the gradient of t_ij."""

    grad_log_a: Tile
    grad_c: Tile
    weight_sum: Tile  # of w_ij
    pulled: Tile  # the sum of w_ij p_j


class _Carried(NamedTuple):
    """From one tile to the next."""

    cursor: Group  # the target's
    state: Group  # the reduction's
    marks: Tile
    gradient: _Gradient


@triton.jit
def _row_sums(values: Tile) -> Tile:
    return tl.sum(values, 1, keep_dims=True)


@triton.jit
def _grad_p_at(problem: Problem, job: Job, rows: Panel, at: Tile, PLAN: tl.constexpr) -> Pointer:
    partial = partial_at(problem.partials, job.rows, rows.index, job.split)
    column = at + tl.arange(0, PLAN.chunk)[None, :]
    return problem.partials.grad_p + partial * padded_width(problem.x, PLAN) + column


@triton.jit
def _pull(
    pulled: Tile,
    weights: Tile,
    problem: Problem,
    job: Job,
    tile: Tile,
    rows: Panel,
    columns: Panel,
    PLAN: tl.constexpr,
) -> Tile:
    """Adds the columns' points, as their halves hold them, times these weights."""
    unit, per_unit = unit_of(tl.max(tl.abs(weights), 1, keep_dims=True))
    halves = split_in_halves(weights * per_unit)
    if PLAN.is_wide:  # These sums do not fit the registers, and wait in their gradient's place.
        has_sums = rows.index < tl.where(tile == job.first_tile, 0, job.rows.count)
        tl.debug_barrier()  # Another thread may have written them last.
        for at in tl.range(0, padded_width(problem.x, PLAN), PLAN.chunk, num_stages=3):
            points = load_halves(problem.y, job.columns, columns.first, at, PLAN.columns, PLAN)
            sums = _grad_p_at(problem, job, rows, at, PLAN)
            total = tl.load(sums, has_sums, 0.0) + unit * product(halves, points)
            tl.store(sums, total, rows.index < job.rows.count)
    # The branch also makes the compiler end the other sums first, which frees their registers.
    elif columns.first < job.columns.count:
        pulled += unit * product(halves, columns.halves)
    return pulled


@triton.jit
def _visit_tile(
    carried: _Carried, problem: Problem, job: Job, tile: Tile, rows: Panel, curvature: Curvature,
    MAY_BE_DIAGONAL: tl.constexpr, PLAN: tl.constexpr,
) -> _Carried:  # fmt: skip
    columns = load_panel(problem.y, job.columns, column_at(job, tile, PLAN), 1, PLAN)
    t, slack = gram_tile(problem, job, rows, columns, MAY_BE_DIAGONAL, PLAN)
    is_fast, has_close = slack >= LEAST_T, tl.min(slack, 1, keep_dims=True) < LEAST_T
    marks = carried.marks | tl.where(has_close, mark_of(job, tile), 0)
    t = tl.where(is_fast, t, 0.0)
    distance = fast_distance(t, curvature)
    value = distance.d * distance.d if PLAN.squared else distance.d

    is_pair = (rows.index < job.rows.count) & (columns.index < job.columns.count)
    place = Place(rows.index, columns.index, columns.first, is_pair, MAY_BE_DIAGONAL)
    targets = PLAN.target.read(problem.target, carried.cursor, job, place, tl.float32, PLAN)
    pairs = Pairs(place.i, place.j, is_pair, is_fast, t, value, *targets)
    state, weight = PLAN.reduction.add(problem.reduction, carried.state, job, pairs, PLAN)

    sums = carried.gradient
    if problem.partials.grad_p is not None:
        grad_d = 2 * distance.d * weight if PLAN.squared else weight
        # Near the boundary the slope is tiny and each a is huge, so those meet first.
        w = grad_d * (distance.slope * rows.a * columns.a)
        sums = _Gradient(  # The compiler drops c's unless it is stored.
            grad_log_a=sums.grad_log_a + _row_sums(grad_d * (distance.slope * t)),
            grad_c=sums.grad_c + _row_sums(grad_d * distance.slope_in_c),
            weight_sum=sums.weight_sum + _row_sums(w),
            pulled=_pull(sums.pulled, w * columns.unit, problem, job, tile, rows, columns, PLAN),
        )
    cursor = PLAN.target.advance(carried.cursor, job, columns.first, PLAN)
    return _Carried(cursor, state, marks, sums)


@triton.jit
def _store_gradient(
    sums: _Gradient, problem: Problem, job: Job, rows: Panel, PLAN: tl.constexpr
) -> None:
    """That of p_i is the sum of 2 w_ij (p_i - p_j)."""
    is_row = rows.index < tl.where(job.first_tile < job.end_tile, job.rows.count, 0)
    partial = partial_at(problem.partials, job.rows, rows.index, job.split)
    tl.store(problem.partials.grad_log_a + partial, sums.grad_log_a, is_row)
    if problem.partials.grad_c is not None:
        tl.store(problem.partials.grad_c + partial, sums.grad_c, is_row)
    tl.debug_barrier()  # for the sums of wide points
    for at in range(0, padded_width(problem.x, PLAN), PLAN.chunk):
        own = load_halves(problem.x, job.rows, rows.first, at, BLOCK, PLAN)
        to = _grad_p_at(problem, job, rows, at, PLAN)
        pulled = tl.load(to, is_row, 0.0) if PLAN.is_wide else sums.pulled
        p = (own.high.to(tl.float32) + own.low.to(tl.float32)) * rows.unit
        tl.store(to, 2 * (sums.weight_sum * p - pulled), is_row)


@triton.jit
def _any_of(marks: Tile) -> Tile:
    bit = tl.arange(0, 32)
    return tl.sum(tl.max(marks >> bit[None, :] & 1, 0) << bit)


@triton.jit
def fast_kernel(problem: Problem, all_marks: Pointer, PLAN: tl.constexpr) -> None:
    job, curvature = job_of(problem, PLAN), fast_curvature(unseal_space(problem.space))
    rows = load_panel(problem.x, job.rows, job.first_row, 0, PLAN)
    zeros = tl.zeros((BLOCK, 1), tl.float32)
    carried = _Carried(
        cursor=PLAN.target.start(job, column_at(job, job.first_tile, PLAN), PLAN),
        state=PLAN.reduction.start(problem.reduction, tl.float32, PLAN),
        marks=tl.zeros((BLOCK, 1), tl.int32),
        gradient=_Gradient(zeros, zeros, zeros, tl.zeros(rows.halves.high.shape, tl.float32)),
    )
    # Tiles on the diagonal need more registers, so they get a loop of their own.
    away = job.first_tile
    if PLAN.is_symmetric:
        away = tl.maximum(tl.minimum(job.end_tile, PLAN.tiles_per_block), job.first_tile)
        for tile in tl.range(job.first_tile, away, num_stages=1):
            carried = _visit_tile(carried, problem, job, tile, rows, curvature, True, PLAN)
    for tile in tl.range(away, job.end_tile, num_stages=3):
        carried = _visit_tile(carried, problem, job, tile, rows, curvature, False, PLAN)

    tl.store(all_marks + tl.program_id(0), _any_of(carried.marks))
    PLAN.reduction.finish(problem.reduction, carried.state, job, 0, PLAN)
    if problem.partials.grad_p is not None:
        _store_gradient(carried.gradient, problem, job, rows, PLAN)
