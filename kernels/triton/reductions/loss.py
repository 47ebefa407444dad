"""The mean penalty over a segment's ordered pairs. A negative target leaves its pair out."""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import add_compensated, sign
from hyperbolic.kernels.triton.pairs.places import BLOCK, Job, Pairs, Segment
from hyperbolic.kernels.triton.space import unseal
from hyperbolic.kernels.triton.tiles import sum_range
from hyperbolic.kernels.triton.types import Group, Pointer, Sealed, Tile

MIRRORS, LEAVES_OUT = False, True


class Arguments(NamedTuple):
    out: Pointer  # (segments), or () with a divisor
    divisor: Sealed  # of the sum of the losses; 0 keeps them apart
    shares: Pointer  # (programs, 2 passes) float64
    splits: Sealed


class Sums(NamedTuple):
    total: Tile
    excess: Tile  # its rounding error so far


@triton.jit
def _penalty(pairs: Pairs, target: Tile, PLAN: tl.constexpr) -> tuple[Tile, Tile]:
    """And its derivative."""
    counts = pairs.is_served & ~(target < 0) if PLAN.target.LEAVES_OUT else pairs.is_served
    residual = tl.where(counts, pairs.value - target, 0.0)
    if PLAN.l2:
        loss, weight = residual * residual, 2 * residual
    else:
        loss, weight = tl.abs(residual), sign(residual)
    return loss, weight


@triton.jit
def start(reduction: Arguments, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> Sums:
    return Sums(tl.zeros((BLOCK, 1), DTYPE), tl.zeros((BLOCK, 1), DTYPE))


@triton.jit
def add(
    reduction: Arguments, state: Sums, job: Job, pairs: Pairs, PLAN: tl.constexpr
) -> tuple[Sums, Tile]:
    loss, weight = _penalty(pairs, pairs.target, PLAN)
    total, excess = add_compensated(state.total, state.excess, tl.sum(loss, 1, keep_dims=True))
    return Sums(total, excess), weight + _penalty(pairs, pairs.mirrored_target, PLAN)[1]


@triton.jit
def scale(reduction: Arguments, segment: Segment) -> Tile:
    count = tl.maximum(segment.count, 1).to(tl.float64)
    pairs = count * count * tl.maximum(unseal(reduction.divisor), 1).to(tl.float64)
    return tl.where(segment.is_sound, 1 / pairs, float("nan"))


@triton.jit
def finish(
    reduction: Arguments, state: Sums, job: Job, PASS: tl.constexpr, PLAN: tl.constexpr
) -> None:
    share = scale(reduction, job.rows) * tl.sum(state.total.to(tl.float64))
    tl.store(reduction.shares + tl.program_id(0).to(tl.int64) * 2 + PASS, share)


@triton.jit
def merge(
    reduction: Arguments, layout: Group, segment: Segment, first: Tile, PLAN: tl.constexpr
) -> None:
    is_total = unseal(reduction.divisor) != 0
    if tl.where(is_total, tl.program_id(0), first) == 0:
        following = tl.where(is_total, unseal(layout.segments), segment.index + 1)
        per_run = 2 * unseal(reduction.splits)
        begin = PLAN.layout.first_run(layout, segment.index, BLOCK) * per_run
        end = PLAN.layout.first_run(layout, following, BLOCK) * per_run
        tl.store(reduction.out + segment.index, sum_range(reduction.shares, begin, end))
