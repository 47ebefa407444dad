"""The pass over the points, which gives the passes over pairs their halves and attributes."""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.attention import structs
from hyperbolic.kernels.triton.attention.panels import View, view_of
from hyperbolic.kernels.triton.attention.structs import ATTRIBUTES, BLOCK, HUGE, Points, Problem
from hyperbolic.kernels.triton.pairs import gram
from hyperbolic.kernels.triton.scalars import decode, read_scalar, read_space
from hyperbolic.kernels.triton.tiles import folded, load_folded, store_folded, sum_folded, widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile


@triton.jit
def load_points(view: View, index: Tile, column: Tile) -> Tile:
    """Load a folded tile of coordinates."""
    is_there = (index < view.count) & (column < view.width)
    return load_folded(view.coordinates + index * view.stride + column, is_there)


@triton.jit
def unit_of(norm2: Tile) -> tuple[Tile, Tile]:
    return gram.unit_of(tl.sqrt(norm2).to(tl.float32), 12)


@triton.jit
def store_halves(view: View, index: Tile, column: Tile, in_units: Tile) -> None:
    halves = gram.split_in_halves(in_units, True)
    high = view.halves + index.to(tl.int64) * (2 * view.padded_width) + column
    store_folded(high, halves.high, index >= 0)
    store_folded(high + view.padded_width, halves.low, index >= 0)


@triton.jit
def _store_attributes(
    at: Pointer,
    step: Tile,
    unit: Tile,
    norm2: Tile,
    height: Tile,
    is_in_range: Tile,
    is_marked: Tile,
) -> None:
    rise = tl.where(is_in_range, norm2 / (1 + height), 0.0)
    per_height = tl.where(is_in_range, 1 / height, 1.0)
    tl.store(at + structs.UNIT * step, tl.where(is_in_range, unit, 0.0))
    tl.store(at + structs.HEIGHT * step, tl.where(is_in_range, height, 1.0))
    tl.store(at + structs.PER_HEIGHT * step, per_height)
    tl.store(at + structs.RISE * step, rise)
    tl.store(at + structs.MARKED_RISE * step, tl.where(is_marked, float("nan"), rise))
    tl.store(
        at + structs.KLEIN_NORM * step, tl.where(is_in_range, tl.sqrt(norm2) * per_height, 0.0)
    )


@triton.jit
def _prepare(
    problem: Problem, points: Points, program: Tile, beside: Tile,
    WIDTH: tl.constexpr, PLAN: tl.constexpr,
) -> Tile:  # fmt: skip
    """Prepare a block of points, and return their squared norms.

    A point is also marked if the squared norm `beside` it, which is its value's, is out of range.
    """
    blocks, sharers = tl.cdiv(decode(points.count), BLOCK), decode(points.sharers)
    first_item = program // blocks * sharers
    view = view_of(points, first_item, WIDTH, PLAN)
    index = (program % blocks).to(tl.int32) * BLOCK + tl.arange(0, BLOCK)[:, None]
    norm2 = tl.full((BLOCK, 1), 0.0, tl.float64)
    for offset in range(0, view.padded_width, PLAN.chunk):
        x = widen(load_points(view, index, offset + folded(PLAN.chunk)))
        norm2 += sum_folded(x * x)
    unit, per_unit = unit_of(norm2)
    if not PLAN.is_exact:
        for offset in range(0, view.padded_width, PLAN.chunk):
            column = offset + folded(PLAN.chunk)
            in_units = load_points(view, index, column).to(tl.float32) * per_unit
            store_halves(view, index, column, tl.where(norm2 <= HUGE, in_units, 0.0))

    step, both = view.padded_count, norm2 + beside
    for item in range(first_item, first_item + sharers):
        c, scale = read_space(problem.space, item).c, read_scalar(problem.scale, item)
        height, at = tl.sqrt(1 + c * norm2), item * ATTRIBUTES * step + index
        most = structs.MOST_NORM2_IN_FLOAT64 / tl.maximum(c, 1.0)
        is_in_range, is_marked = norm2 <= most, ~(both <= most)
        _store_attributes(points.doubles + at, step, 1.0, norm2, height, is_in_range, is_marked)
        if not PLAN.is_exact:
            most = tl.where((c <= HUGE) & (scale * scale <= HUGE), HUGE / tl.maximum(c, 1.0), -1.0)
            is_in_range, is_marked = norm2 <= most, ~(both <= most)
            _store_attributes(
                points.singles + at, step, unit, norm2, height, is_in_range, is_marked
            )
    return norm2


@triton.jit
def attention_prepare_kernel(problem: Problem, query_blocks: Encoded, PLAN: tl.constexpr) -> None:
    """The first programs take the queries, and each of the rest takes keys with their values."""
    program = tl.program_id(0).to(tl.int64)
    if program < decode(query_blocks):
        _prepare(problem, problem.x, program, 0.0, PLAN.width, PLAN)
    else:
        block = program - decode(query_blocks)
        of_values = _prepare(problem, problem.v, block, 0.0, PLAN.value_width, PLAN)
        _prepare(problem, problem.k, block, of_values, PLAN.width, PLAN)
