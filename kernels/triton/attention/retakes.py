"""Lists the rows that are to be taken again in float64, and says which rows a program takes.

The list packs them into full tiles, so that a few scattered rows cost only their share. An item has
2 N + 1 integers: for each row and for the end, how many rows before it are listed; then the list.

The fast backward pass leaves margins. A gradient's margin is the square of the error that it may
have, less the square of its estimated error. If a group's sum of one is negative, all of the
group's rows are listed.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.attention.structs import Problem
from hyperbolic.kernels.triton.scalars import INF, decode
from hyperbolic.kernels.triton.tiles import sum_range
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile

FOR_X, FOR_K, FOR_LOGITS, FOR_SCALE, FOR_C = map(tl.constexpr, range(5))
MARGINS = tl.constexpr(5)


class Margins(NamedTuple):
    of_queries: Pointer  # (MARGINS, programs), or None outside the fast backward pass
    of_keys: Pointer  # (programs,): what the norm of the keys' gradient adds to FOR_K
    query_programs: Encoded  # of all groups
    query_programs_per_group: Encoded
    key_programs_per_group: Encoded


class Rows(NamedTuple):
    index: Tile  # In float64, a place past the end repeats the last row.
    is_row: Tile
    keys: Tile  # how many keys the row may see, from the first on


@triton.jit
def taken_before(problem: Problem, item: Tile, row: Tile) -> Tile:
    """Return how many of the item's rows before this one the launch takes."""
    count = decode(problem.x.count)
    taken = tl.minimum(row, count).to(tl.int32)
    if problem.retakes is not None:
        taken = tl.load(problem.retakes + item * (2 * count + 1) + taken)
    return taken


@triton.jit
def rows_taken(problem: Problem, item: Tile) -> Tile:
    return taken_before(problem, item, decode(problem.x.count))


@triton.jit
def rows_at(
    problem: Problem, item: Tile, first: Tile, taken: Tile, COUNT: tl.constexpr, PLAN: tl.constexpr
) -> Rows:
    """Return COUNT of the `taken` rows, from the place `first` on."""
    count, index = decode(problem.x.count), first + tl.arange(0, COUNT)
    is_row = index < taken
    if PLAN.is_exact:
        index = tl.minimum(index, taken - 1)
    if problem.retakes is not None:
        index = tl.load(problem.retakes + item * (2 * count + 1) + count + 1 + index)
    lead, keys = decode(problem.lead).to(tl.int32), decode(problem.k.count).to(tl.int32)
    return Rows(index, is_row, tl.where(is_row, tl.minimum(index, keys - lead) + lead, 0))


@triton.jit
def _is_accurate(margins: Margins, group: Tile) -> Tile:
    """Return whether all of the group's gradients are accurate. NaN or infinity says no."""
    step, key_step = (
        decode(margins.query_programs_per_group),
        decode(margins.key_programs_per_group),
    )
    of_keys = sum_range(margins.of_keys, group * key_step, (group + 1) * key_step)
    failures = 0
    for which in range(MARGINS):
        begin = which * decode(margins.query_programs) + group * step
        margin = sum_range(margins.of_queries, begin, begin + step)
        margin += tl.where(which == FOR_K, of_keys, 0.0)
        failures += tl.where((margin >= 0) & (margin < INF), 0, 1)
    return failures == 0


@triton.jit
def attention_list_kernel(
    problem: Problem, statistics: Pointer, margins: Margins, STEP: tl.constexpr
) -> None:
    """List an item's rows whose 1 / n is -1, or all of them if its group's gradients failed."""
    item, count = tl.program_id(0).to(tl.int64), decode(problem.x.count)
    ranks = problem.retakes + item * (2 * count + 1)
    is_accurate = item >= 0
    if margins.of_queries is not None:
        is_accurate = _is_accurate(margins, item // decode(problem.k.sharers))
    listed = 0
    for first in range(0, count.to(tl.int32), STEP):
        row = first + tl.arange(0, STEP)
        per_n = tl.load(statistics + (item * count + row) * 2 + 1, row < count, 0.0)
        is_listed = (row < count) & ((per_n < 0) | ~is_accurate)
        ones = is_listed.to(tl.int32)
        rank = listed + tl.cumsum(ones, 0) - ones
        tl.store(ranks + row, rank, row < count)
        tl.store(ranks + count + 1 + rank, row, is_listed)
        listed += tl.sum(ones)
    tl.store(ranks + count, listed)
