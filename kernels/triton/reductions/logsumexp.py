"""Each row's tally, as in kernels/softmax.py. Each split and each pass stores its own."""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import add_compensated
from hyperbolic.kernels.triton.pairs.places import BLOCK, Job, Pairs
from hyperbolic.kernels.triton.space import INF, SealedNumber, unseal, unseal_number
from hyperbolic.kernels.triton.types import Pointer, Sealed, Tile

MIRRORS = LEAVES_OUT = False


class Arguments(NamedTuple):
    temperature: SealedNumber
    tallies: Pointer  # (segments, splits, 2 passes, 3, rows) float64
    splits: Sealed


class Tallies(NamedTuple):
    rate: Tile
    least: Tile
    total: Tile
    moment: Tile
    total_excess: Tile  # the rounding errors of those two so far
    moment_excess: Tile


@triton.jit
def halving_rate(temperature: SealedNumber, PLAN: tl.constexpr) -> Tile:
    """Halvings of a term for each unit of its value. The limits keep 0 and infinity apart."""
    rate = 1.4426950408889634 / unseal_number(temperature)
    most = tl.full((), 2.0**1000 if PLAN.is_double else 2.0**120, tl.float64)
    rate = tl.where(rate > most, most, tl.where(rate * most < 1, 1 / most, rate))
    return rate if PLAN.is_double else rate.to(tl.float32)


@triton.jit
def kept_values(pairs: Pairs, rate: Tile) -> Tile:
    """Infinity for the other pairs. Both passes round them to the points' precision."""
    return tl.where(pairs.is_served & (pairs.target > 0), pairs.value.to(rate.dtype), INF)


@triton.jit
def term(excess: Tile, rate: Tile) -> tuple[Tile, Tile]:
    """Its halvings, and its weight."""
    halvings = tl.where(excess * rate > 2048, 2048.0, excess * rate)
    return halvings, tl.exp2(-halvings)


@triton.jit
def start(reduction: Arguments, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> Tallies:
    rate = halving_rate(reduction.temperature, PLAN)
    # The least value starts finite, so that it can be subtracted.
    LARGEST: tl.constexpr = 1.7976931348623157e308 if PLAN.is_double else 3.4028234663852886e38
    zeros = tl.zeros((BLOCK, 1), rate.dtype)
    return Tallies(rate, tl.full((BLOCK, 1), LARGEST, rate.dtype), zeros, zeros, zeros, zeros)


@triton.jit
def add(
    reduction: Arguments, state: Tallies, job: Job, pairs: Pairs, PLAN: tl.constexpr
) -> tuple[Tallies, Tile]:
    values = kept_values(pairs, state.rate)
    least = tl.minimum(state.least, tl.min(values, 1, keep_dims=True))
    fall, scale = term(state.least - least, state.rate)
    halvings, weights = term(values - least, state.rate)
    total, total_excess = add_compensated(
        state.total * scale, state.total_excess * scale, tl.sum(weights, 1, keep_dims=True)
    )
    moment, moment_excess = add_compensated(
        (state.moment + fall * state.total) * scale,
        state.moment_excess * scale,
        tl.sum(weights * halvings, 1, keep_dims=True),
    )
    return Tallies(state.rate, least, total, moment, total_excess, moment_excess), pairs.target


@triton.jit
def finish(
    reduction: Arguments, state: Tallies, job: Job, PASS: tl.constexpr, PLAN: tl.constexpr
) -> None:
    i, rows = job.first_row + tl.arange(0, BLOCK)[:, None], job.rows.count.to(tl.int64)
    share = (job.rows.index * unseal(reduction.splits) + job.split) * 2 + PASS
    at = reduction.tallies + share * 3 * rows + i
    tl.store(at, state.least, i < rows)
    tl.store(at + rows, state.total, i < rows)
    tl.store(at + 2 * rows, state.moment, i < rows)
