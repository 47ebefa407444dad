"""`logsumexp` and its backward pass, on the pair engine (`pairs/__init__.py`).

For each point of x (a row), the op gives log Σ exp(-value / temperature) over the points of y (the
columns), where a pair's value is its distance or the square of that. A pair counts if its target is
positive (`targets/included.py`).

The forward pass is an online softmax. Each split of the columns keeps three statistics for each
row, once in the fast pass and once in the close pass. `hyperbolic/_ops/logsumexp.py` merges them:

- The running minimum of the row's values.
- The sum of their terms. A term is 2^-exponent, where the exponent is
  (value - minimum) / (temperature ln 2).
- The moment, which is the sum of each term times its exponent. It gives the temperature's gradient.

The backward pass computes each term again from the final minimum, to find the pair's weight.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton.formulas import add_compensated
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.pairs.choices import Reduction
from hyperbolic.kernels.triton.pairs.engine import Engine
from hyperbolic.kernels.triton.pairs.structs import BLOCK, Pairs, Segment, Work
from hyperbolic.kernels.triton.scalars import INF, Scalar, decode, encode, read_scalar, scalar
from hyperbolic.kernels.triton.targets.included import Exclusions, Included
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile

_LARGEST_SINGLE = tl.constexpr(torch.finfo(torch.float32).max)
_LARGEST_DOUBLE = tl.constexpr(torch.finfo(torch.float64).max)


class _Outputs(NamedTuple):
    temperature: Scalar
    statistics: Pointer  # (segments, splits, 2 passes, 3, rows) float64
    splits: Encoded


class _Weights(NamedTuple):
    temperature: Scalar
    # Each is (segments, 2, points), or None. It holds each point's final minimum, and the factor
    # that turns one of its terms into a weight: the gradient of its result / (-temperature sum).
    of_rows: Pointer
    of_columns: Pointer


class _Statistics(NamedTuple):
    rate: Tile  # 1 / (temperature ln 2)
    minimum: Tile
    total: Tile  # the sum of the terms
    moment: Tile
    total_error: Tile  # These are the rounding errors of the two sums so far.
    moment_error: Tile


@triton.jit
def exponent_rate(temperature: Scalar, PLAN: tl.constexpr) -> Tile:
    """Return 1 / (temperature ln 2), kept in range so that no product is 0 times infinity."""
    rate = 1.4426950408889634 / read_scalar(temperature, 0)
    most = tl.full((), 2.0**1000 if PLAN.reduction.is_double else 2.0**120, tl.float64)
    rate = tl.where(rate > most, most, tl.where(rate * most < 1, 1 / most, rate))
    return rate if PLAN.reduction.is_double else rate.to(tl.float32)


@triton.jit
def included_values(pairs: Pairs, rate: Tile) -> Tile:
    """Return the values in the statistics' dtype, with infinity for a pair that does not count."""
    return tl.where(pairs.is_computed & (pairs.target > 0), pairs.value.to(rate.dtype), INF)


@triton.jit
def term(excess: Tile, rate: Tile) -> tuple[Tile, Tile]:
    """Return the exponent and the term of a value that lies `excess` above the minimum."""
    # A term is 0 long before this cap, which keeps the moment from adding 0 times infinity.
    exponents = tl.where(excess * rate > 2048, 2048.0, excess * rate)
    return exponents, tl.exp2(-exponents)


@triton.jit
def final_term(values: Tile, minimum: Tile, rate: Tile) -> Tile:
    """Return the terms in a backward pass, which knows the minimum. A NaN gives a term of 1."""
    # The forward pass may have had x and y swapped, so a value may round to just below the minimum.
    return term(tl.where(values > minimum, values - minimum, 0.0), rate)[1]


@dataclass(frozen=True)
class Logsumexp(Reduction):
    """Keeps the statistics of each row. Each split stores its result for each pass."""

    is_double: bool  # whether the points, and so the statistics, are in float64

    @staticmethod
    @triton.jit
    def start(reduction: _Outputs, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> _Statistics:
        rate = exponent_rate(reduction.temperature, PLAN)
        # The minimum starts finite, so that it can be subtracted.
        LARGEST: tl.constexpr = _LARGEST_DOUBLE if PLAN.reduction.is_double else _LARGEST_SINGLE
        minimum, zeros = tl.full((BLOCK, 1), LARGEST, rate.dtype), tl.zeros((BLOCK, 1), rate.dtype)
        return _Statistics(rate, minimum, zeros, zeros, zeros, zeros)

    @staticmethod
    @triton.jit
    def add(
        reduction: _Outputs, state: _Statistics, work: Work, pairs: Pairs, PLAN: tl.constexpr
    ) -> tuple[_Statistics, Tile]:
        values = included_values(pairs, state.rate)
        minimum = tl.minimum(state.minimum, tl.min(values, 1, keep_dims=True))
        # A lower minimum adds `shift` to each earlier exponent, and multiplies its term by `scale`.
        shift, scale = term(state.minimum - minimum, state.rate)
        exponents, terms = term(values - minimum, state.rate)
        total, total_error = add_compensated(
            state.total * scale, state.total_error * scale, tl.sum(terms, 1, keep_dims=True)
        )
        moment, moment_error = add_compensated(
            (state.moment + shift * state.total) * scale,
            state.moment_error * scale,
            tl.sum(terms * exponents, 1, keep_dims=True),
        )
        statistics = _Statistics(state.rate, minimum, total, moment, total_error, moment_error)
        return statistics, pairs.target  # No gradient is taken, so nothing reads these weights.

    @staticmethod
    @triton.jit
    def store(
        reduction: _Outputs, state: _Statistics, work: Work, PASS: tl.constexpr, PLAN: tl.constexpr
    ) -> None:
        i, rows = work.first_row + tl.arange(0, BLOCK)[:, None], work.rows.count.to(tl.int64)
        part = (work.rows.index * decode(reduction.splits) + work.split) * 2 + PASS
        at = reduction.statistics + part * 3 * rows + i
        tl.store(at, state.minimum, i < rows)
        tl.store(at + rows, state.total, i < rows)
        tl.store(at + 2 * rows, state.moment, i < rows)


@triton.jit
def _weight(of_points: Pointer, segment: Segment, index: Tile, values: Tile, rate: Tile) -> Tile:
    """Return the part of the pairs' weights that comes from the softmax of the points `index`."""
    at, is_point = of_points + 2 * segment.start + index, index < segment.count
    minimum, weight = tl.load(at, is_point, 0.0), tl.load(at + segment.count, is_point, 0.0)
    return weight * final_term(values, minimum, rate)


@dataclass(frozen=True)
class Softmax(Reduction):
    """Weighs each pair by its term in its row's sum, and by its term in its column's."""

    is_double: bool
    SKIPS_ZERO_WEIGHTS = True

    @staticmethod
    @triton.jit
    def start(reduction: _Weights, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> Tile:
        return exponent_rate(reduction.temperature, PLAN)

    @staticmethod
    @triton.jit
    def add(
        reduction: _Weights, rate: Tile, work: Work, pairs: Pairs, PLAN: tl.constexpr
    ) -> tuple[Tile, Tile]:
        values = included_values(pairs, rate)
        weights = tl.zeros_like(values)
        if reduction.of_rows is not None:
            weights += _weight(reduction.of_rows, work.rows, pairs.i, values, rate)
        if reduction.of_columns is not None:
            weights += _weight(reduction.of_columns, work.columns, pairs.j, values, rate)
        return rate, tl.where(pairs.is_computed & (pairs.target > 0), weights, 0.0)


def _set_up(
    reduction: type[Logsumexp | Softmax], *, skipped: Tensor | None,
    excluded_starts: Tensor | None, excluded: Tensor | None,
    column_excluded_starts: Tensor | None, column_excluded: Tensor | None, **pairs: Any,
) -> tuple[Engine, Exclusions, Exclusions]:  # fmt: skip
    """Return the engine, and the pairs to leave out with x as the rows, and with y as the rows."""
    engine = Engine(Included(), reduction(pairs["x"].dtype == torch.float64), **pairs)
    of_y = Exclusions(column_excluded_starts, column_excluded, skipped_by_column=skipped)
    return engine, Exclusions(excluded_starts, excluded, skipped_by_row=skipped), of_y


@host_function
def logsumexp(
    *, temperature: float | Tensor, row_statistics: Tensor, column_statistics: Tensor | None,
    **inputs: Any,
) -> None:  # fmt: skip
    """Write the statistics of the rows, and in a second visit those of the columns, if wanted."""
    engine, of_x, of_y = _set_up(Logsumexp, **inputs)
    for target, out, transposed in (of_x, row_statistics, False), (of_y, column_statistics, True):
        if out is not None:
            splits = out.shape[1] // 6  # Each has three statistics from each of two passes.
            reduction = _Outputs(scalar(temperature), out, encode(splits))
            engine.visit((target, reduction), splits, transposed)


@host_function
def logsumexp_backward(
    *, temperature: float | Tensor, row_weights: Tensor, column_weights: Tensor | None,
    grad_x: Tensor | None, grad_y: Tensor | None, grad_c: Tensor | None, **inputs: Any,
) -> None:  # fmt: skip
    """Write the gradients, given the arrays of `_Weights`."""
    engine, of_x, of_y = _set_up(Softmax, **inputs)
    rows, number = row_weights.contiguous(), scalar(temperature)
    columns = None if column_weights is None else column_weights.contiguous()
    sides = (of_x, _Weights(number, rows, columns)), (of_y, _Weights(number, columns, rows))
    engine.gradients(*sides, grad_x=grad_x, grad_y=grad_y, grad_c=grad_c)
