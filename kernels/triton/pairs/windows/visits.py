"""Hands the stored pairs of a window to the op's reduction. `__init__.py` has the overview.

As in `fast.py` and `close.py`, a program has one block of rows and one split of their columns. One
launch serves both sides: its first programs take x for the rows, and the others take y.

A pair has the same weight from either side. So for a gradient, the fast and the near pairs are
visited from x alone, and the visit also adds up the columns for y.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import fast_curvature, fast_distance
from hyperbolic.kernels.triton.pairs import close
from hyperbolic.kernels.triton.pairs.indexing import attribute, segment_at
from hyperbolic.kernels.triton.pairs.structs import BLOCK, A, Indices, Pairs, Problem, Work
from hyperbolic.kernels.triton.pairs.windows.window import (
    EXACT,
    Place,
    Splits,
    Sums,
    Window,
    kind_at,
    locate,
    pair_at,
    sum_at,
)
from hyperbolic.kernels.triton.scalars import INF, decode, read_space
from hyperbolic.kernels.triton.tiles import any_of
from hyperbolic.kernels.triton.types import Encoded, Tile


@triton.jit
def _work_of(
    problem: Problem, window: Window, splits: Splits, program: Tile,
    TRANSPOSED: tl.constexpr, PLAN: tl.constexpr,
) -> tuple[Work, Place]:  # fmt: skip
    count = decode(splits.count).to(tl.int32)
    place, first_row = locate(window, program // count, BLOCK, TRANSPOSED)
    rows = segment_at(problem.x, decode(window.first_segment) + place.segment, PLAN)
    columns = segment_at(problem.y, rows.index, PLAN)
    per_split, split = decode(splits.blocks).to(tl.int32) * PLAN.tiles_per_block, program % count
    first_tile = place.columns.first // PLAN.columns + split * per_split
    end = (place.columns.first + place.columns.length) // PLAN.columns
    split += decode(splits.first).to(tl.int32)
    end_tile = tl.minimum(first_tile + per_split, end)
    return Work(rows, columns, first_row, split, first_tile, end_tile), place


@triton.jit
def _visit(
    problem: Problem, window: Window, splits: Splits, program: Tile, x_sums: Sums, y_sums: Sums,
    HAS_X: tl.constexpr, HAS_Y: tl.constexpr, TRANSPOSED: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Visit the fast and the near pairs. For either side's gradient, replace each t by its w."""
    work, place = _work_of(problem, window, splits, program, TRANSPOSED, PLAN)
    curvature = fast_curvature(read_space(problem.space, work.rows.index))
    i = work.first_row + tl.arange(0, BLOCK)[:, None]
    cursor = PLAN.target.start(work, work.first_tile * PLAN.columns, PLAN)
    state = PLAN.reduction.start(problem.reduction, tl.float32, PLAN)
    a_i = attribute(work.rows, i, A, PLAN)
    grad_log_a = tl.full((BLOCK, PLAN.columns), 0.0, tl.float32)
    grad_c = tl.full((BLOCK, PLAN.columns), 0.0, tl.float32)
    for tile in tl.range(work.first_tile, work.end_tile, num_stages=PLAN.stages):
        first = tile * PLAN.columns
        j = first + tl.arange(0, PLAN.columns)[None, :]
        is_pair = (i < work.rows.count) & (j < work.columns.count)
        at = pair_at(place, i, j, TRANSPOSED)
        stored = tl.load(window.pairs + at)
        is_computed = tl.abs(stored) < INF
        t = tl.where(is_computed, tl.abs(stored), 0.0)
        distance = fast_distance(t, curvature)
        value = distance.d * distance.d if PLAN.squared else distance.d
        indices = Indices(i, j, first, is_pair, False)
        targets = PLAN.target.read(problem.target, cursor, work, indices, tl.float32, PLAN)
        pairs = Pairs(i, j, is_pair, is_computed, t, value, *targets)
        state, weight = PLAN.reduction.add(problem.reduction, state, work, pairs, PLAN)
        cursor = PLAN.target.advance(cursor, work, first, PLAN)
        if HAS_X or HAS_Y:  # The formulas are those of `fast.py`.
            grad_d = 2 * distance.d * weight if PLAN.squared else weight
            w = grad_d * (distance.slope * a_i * attribute(work.columns, j, A, PLAN))
            tl.store(window.pairs + at, tl.where(stored < 0, 0.0, w))
            tl.store(window.close + at, w, stored < 0)
            of_log_a = grad_d * (distance.slope * t)
            grad_log_a += of_log_a
            grad_c += grad_d * distance.slope_in_c
            if HAS_Y:
                block = (work.first_row - place.rows.first) // BLOCK
                to = y_sums.grad_log_a + sum_at(y_sums, place.segment, place.columns, j, block)
                tl.store(to, tl.sum(of_log_a, 0, keep_dims=True))

    PLAN.reduction.store(problem.reduction, state, work, 0, PLAN)
    if HAS_X:
        part = sum_at(x_sums, place.segment, place.rows, i, work.split)
        tl.store(x_sums.grad_log_a + part, tl.sum(grad_log_a, 1, keep_dims=True))
        if x_sums.grad_c is not None:
            tl.store(x_sums.grad_c + part, tl.sum(grad_c, 1, keep_dims=True))


@triton.jit
def visit_kernel(
    of_x: Problem, of_y: Problem, window: Window, x_splits: Splits, y_splits: Splits,
    x_programs: Encoded, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Visit the fast and the near pairs from both sides."""
    program = tl.program_id(0) - decode(x_programs).to(tl.int32)
    if program < 0:
        _visit(of_x, window, x_splits, tl.program_id(0), None, None, False, False, False, PLAN)
    else:
        _visit(of_y, window, y_splits, program, None, None, False, False, True, PLAN)


@triton.jit
def weigh_kernel(
    problem: Problem, window: Window, splits: Splits, x_sums: Sums, y_sums: Sums,
    HAS_X: tl.constexpr, HAS_Y: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Store the weights of the fast and the near pairs, and the sums of each side that has them."""
    _visit(problem, window, splits, tl.program_id(0), x_sums, y_sums, HAS_X, HAS_Y, False, PLAN)


@triton.jit
def _visit_exact(
    problem: Problem, window: Window, splits: Splits, program: Tile,
    TRANSPOSED: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Visit the exact pairs, in the rounds of `close.py`."""
    work, place = _work_of(problem, window, splits, program, TRANSPOSED, PLAN)
    space = read_space(problem.space, work.rows.index)
    kinds = tl.zeros((128,), tl.int32)
    for start in range(work.first_tile, work.end_tile, 128):
        tiles = start + tl.arange(0, 128)
        of_tiles = kind_at(window, place, work.first_row, tiles * PLAN.columns, TRANSPOSED)
        kinds = tl.maximum(kinds, tl.load(of_tiles, tiles < work.end_tile, 0))
    has_pairs = any_of(kinds == EXACT)
    sums, is_written = close.start(problem, work, has_pairs, place.columns.first == 0, PLAN)
    for tile in range(work.first_tile, tl.where(has_pairs, work.end_tile, work.first_tile)):
        first = tile * PLAN.columns
        if tl.load(kind_at(window, place, work.first_row, first, TRANSPOSED)) == EXACT:
            i = work.first_row + tl.arange(0, BLOCK)[:, None]
            j = first + tl.arange(0, PLAN.columns)[None, :]
            stored = tl.load(window.pairs + pair_at(place, i, j, TRANSPOSED))
            bits = close.as_bits(stored == -INF, PLAN)
            _, sums = close.rounds(bits, sums, problem, work, first, space, tl.float64, PLAN)
    close.store(sums, is_written, problem, work, PLAN)


@triton.jit
def exact_kernel(
    of_x: Problem, of_y: Problem, window: Window, x_splits: Splits, y_splits: Splits,
    x_programs: Encoded, HAS_X: tl.constexpr, HAS_Y: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Visit the exact pairs from the sides that HAS_X and HAS_Y name."""
    program = tl.program_id(0) - decode(x_programs).to(tl.int32)
    if HAS_X and program < 0:
        _visit_exact(of_x, window, x_splits, tl.program_id(0), False, PLAN)
    if HAS_Y and program >= 0:
        _visit_exact(of_y, window, y_splits, program, True, PLAN)
