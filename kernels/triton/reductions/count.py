"""Counts the pairs below each of their row's bars, as in kernels/ranks.py.

All rows go down their bars at once. The counts are integers, so the order of their additions does
not matter.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs.places import Job, Pairs
from hyperbolic.kernels.triton.space import INF, unseal
from hyperbolic.kernels.triton.tiles import any_of
from hyperbolic.kernels.triton.types import Pointer, Sealed, Tile

MIRRORS = False


class Arguments(NamedTuple):
    starts: Pointer
    roots: Pointer
    bands: Pointer
    counts: Pointer  # (segments, bars) int64
    bars: Sealed


@triton.jit
def _run(reduction: Arguments, job: Job, i: Tile) -> tuple[Tile, Tile]:
    first, is_row = job.rows.index.to(tl.int64) * unseal(reduction.bars), i < job.rows.count
    begin = first + tl.load(reduction.starts + i, is_row, 0)
    return begin, first + tl.load(reduction.starts + i + 1, is_row, 0)


@triton.jit
def doubts(reduction: Arguments, job: Job, i: Tile, t: Tile) -> Tile:
    bar, end = _run(reduction, job, i)
    least, is_doubted = tl.min(t, 1, keep_dims=True), tl.zeros(t.shape, tl.int1)
    if any_of(bar < end):  # A bare `while` would stop Triton pipelining the tiles' loop.
        while any_of(bar < end):
            low = tl.load(reduction.bands + 2 * bar, bar < end, INF)
            high = tl.load(reduction.bands + 2 * bar + 1, bar < end, 0.0)
            is_doubted |= (t >= low) & (t < high)
            bar = tl.where(least < low, bar + 1, end)
    return is_doubted


@triton.jit
def start(reduction: Arguments, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> Tile:
    return tl.zeros((), tl.int32)


@triton.jit
def add(
    reduction: Arguments, state: Tile, job: Job, pairs: Pairs, PLAN: tl.constexpr
) -> tuple[Tile, Tile]:
    ranks = tl.where(pairs.is_served & (pairs.target > 0), pairs.rank, INF)
    bar, end = _run(reduction, job, pairs.i)
    if any_of(bar < end):
        while any_of(bar < end):
            if ranks.dtype == tl.float64:
                limit = tl.load(reduction.roots + bar, bar < end, 0.0)
            else:
                limit = tl.load(reduction.bands + 2 * bar, bar < end, 0.0)
            count = tl.sum((ranks < limit).to(tl.int32), 1, keep_dims=True)
            tl.atomic_add(reduction.counts + bar, count.to(tl.int64), count > 0, "relaxed")
            bar = tl.where(count > 0, bar + 1, end)
    return state, pairs.target


@triton.jit
def finish(
    reduction: Arguments, state: Tile, job: Job, PASS: tl.constexpr, PLAN: tl.constexpr
) -> None:
    pass
