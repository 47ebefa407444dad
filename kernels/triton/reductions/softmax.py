"""The backward pass of `logsumexp`: a pair's weight is its share of its row, and of its column."""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs.places import Job, Pairs, Segment
from hyperbolic.kernels.triton.reductions import gradient
from hyperbolic.kernels.triton.reductions.logsumexp import halving_rate, kept_values, term
from hyperbolic.kernels.triton.space import SealedNumber
from hyperbolic.kernels.triton.types import Pointer, Tile

MIRRORS, LEAVES_OUT = False, True
finish, merge, scale = gradient.finish, gradient.merge, gradient.scale


class Arguments(NamedTuple):
    temperature: SealedNumber
    of_rows: Pointer  # (segments, 2, rows): the least value, and the weight of that pair
    of_columns: Pointer


@triton.jit
def start(reduction: Arguments, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> Tile:
    return halving_rate(reduction.temperature, PLAN)


@triton.jit
def _share(of_points: Pointer, segment: Segment, index: Tile, values: Tile, rate: Tile) -> Tile:
    at, is_point = of_points + 2 * segment.start + index, index < segment.count
    least, weight = tl.load(at, is_point, 0.0), tl.load(at + segment.count, is_point, 0.0)
    # Met from its other side, a pair may round to just below the least.
    return weight * term(tl.where(values > least, values - least, 0.0), rate)[1]


@triton.jit
def add(
    reduction: Arguments, rate: Tile, job: Job, pairs: Pairs, PLAN: tl.constexpr
) -> tuple[Tile, Tile]:
    values = kept_values(pairs, rate)
    weights = tl.zeros_like(values)
    if reduction.of_rows is not None:
        weights += _share(reduction.of_rows, job.rows, pairs.i, values, rate)
    if reduction.of_columns is not None:
        weights += _share(reduction.of_columns, job.columns, pairs.j, values, rate)
    return rate, tl.where(pairs.is_served & (pairs.target > 0), weights, 0.0)
