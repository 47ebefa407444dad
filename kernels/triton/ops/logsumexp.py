"""`logsumexp` and its backward pass, on the pair engine (`pairs/__init__.py`).

For each point of x (a row), the op gives log Σ exp(-value / temperature) over the points of y (the
columns), where a pair's value is its distance or the square of that. A pair counts if its target is
positive (`targets/included.py`).

The forward pass is an online softmax. Each split of the columns keeps three statistics for each
row, once in the fast pass and once in the close pass. A finishing kernel merges them:

- The running minimum of the row's values.
- The sum of their terms. A term is 2^-exponent, where the exponent is
  (value - minimum) / (temperature ln 2).
- The moment, which is the sum of each term times its exponent. It gives the temperature's gradient.

The backward pass computes each term again from the final minimum, to find the pair's weight.

`cross_entropy` makes the same two passes, in which each point of x has a right answer. That pair is
left out of every softmax, and has a weight of its own.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.formulas import add_compensated
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.ops.softmax import (
    LARGEST_DOUBLE,
    POINTS,
    WeightScale,
    merge_parts,
    prepare_statistics,
    read_temperature,
    weight_scale,
)
from hyperbolic.kernels.triton.pairs.choices import Reduction
from hyperbolic.kernels.triton.pairs.engine import Engine
from hyperbolic.kernels.triton.pairs.structs import BLOCK, Indices, Pairs, Segment, Work
from hyperbolic.kernels.triton.scalars import INF, Scalar, decode, encode, read_scalar, scalar
from hyperbolic.kernels.triton.targets.included import Exclusions, Included
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile
from hyperbolic.kernels.tuning import for_device

_LARGEST_SINGLE = tl.constexpr(torch.finfo(torch.float32).max)
# A Triton function can call a global function, but cannot look one up in a class.
_read_included = Included.read


class _Outputs(NamedTuple):
    temperature: Scalar
    statistics: Pointer  # (segments, splits, 2 passes, 3, rows) float64
    splits: Encoded


class _Side(NamedTuple):
    """The weights of one side's points. At most one of the first two is given."""

    plain: Pointer = None  # (segments, 2, points): the final minimum, and the factor on the terms
    with_answers: Pointer = None  # (segments, 3, points): those, and the right answer's weight
    target: Pointer = None  # (segments, points): the right answers, unless they are the diagonal


class _Weights(NamedTuple):
    temperature: Scalar
    of_rows: _Side
    of_columns: _Side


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
        LARGEST: tl.constexpr = LARGEST_DOUBLE if PLAN.reduction.is_double else _LARGEST_SINGLE
        minimum, zeros = tl.full((BLOCK, 1), LARGEST, rate.dtype), tl.zeros((BLOCK, 1), rate.dtype)
        return _Statistics(rate, minimum, zeros, zeros, zeros, zeros)

    @staticmethod
    @triton.jit
    def add(
        reduction: _Outputs, state: _Statistics, work: Work, pairs: Pairs, PLAN: tl.constexpr
    ) -> tuple[_Statistics, Tile]:
        counts = pairs.is_computed & (pairs.target > 0)
        values = tl.where(counts, pairs.value.to(state.rate.dtype), INF)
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
def _of_softmax(side: _Side, segment: Segment, index: Tile, values: Tile, rate: Tile) -> Tile:
    """Return the part of the pairs' weights that comes from the softmax of the points `index`."""
    if side.with_answers is None:
        at = side.plain + 2 * segment.start + index
    else:
        at = side.with_answers + 3 * segment.start + index
    is_point = index < segment.count
    minimum, weight = tl.load(at, is_point, 0.0), tl.load(at + segment.count, is_point, 0.0)
    return weight * final_term(values, minimum, rate)


@triton.jit
def _with_answers(weights: Tile, side: _Side, segment: Segment, index: Tile, other: Tile) -> Tile:
    """Return the weights, with those of the right answers of the points `index` in their places."""
    if side.with_answers is not None:
        answer, is_point = index, index < segment.count
        if side.target is not None:
            answer = tl.load(side.target + segment.start + index, is_point, -1).to(tl.int32)
        at = side.with_answers + 3 * segment.start + 2 * segment.count.to(tl.int64) + index
        weights = tl.where(answer == other, tl.load(at, is_point, 0.0), weights)
    return weights


@dataclass(frozen=True)
class SoftmaxWeights(Reduction):
    """Weighs each pair by its term in its row's sum, and by its term in its column's."""

    is_double: bool
    SKIPS_ZERO_WEIGHTS = True
    scale = staticmethod(weight_scale)

    @staticmethod
    @triton.jit
    def start(reduction: _Weights, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> Tile:
        return exponent_rate(reduction.temperature, PLAN)

    @staticmethod
    @triton.jit
    def add(
        reduction: _Weights, rate: Tile, work: Work, pairs: Pairs, PLAN: tl.constexpr
    ) -> tuple[Tile, Tile]:
        values = pairs.value.to(rate.dtype)
        weights = tl.zeros_like(values)
        if reduction.of_rows.plain is not None or reduction.of_rows.with_answers is not None:
            weights += _of_softmax(reduction.of_rows, work.rows, pairs.i, values, rate)
        if reduction.of_columns.plain is not None or reduction.of_columns.with_answers is not None:
            weights += _of_softmax(reduction.of_columns, work.columns, pairs.j, values, rate)
        weights = tl.where(pairs.target > 0, weights, 0.0)
        weights = _with_answers(weights, reduction.of_rows, work.rows, pairs.i, pairs.j)
        weights = _with_answers(weights, reduction.of_columns, work.columns, pairs.j, pairs.i)
        return rate, tl.where(pairs.is_computed, weights, 0.0)


class OffDiagonal(Included):
    """Also leaves out the pair of each row with the column of its own index."""

    @staticmethod
    @triton.jit
    def read(
        target: Exclusions, cursor: Tile, work: Work, at: Indices,
        DTYPE: tl.constexpr, PLAN: tl.constexpr,
    ) -> tuple[Tile, Tile]:  # fmt: skip
        others = Indices(
            at.i, at.j, at.first_column, at.is_pair & (at.i != at.j), at.MAY_BE_DIAGONAL
        )
        return _read_included(target, cursor, work, others, DTYPE, PLAN)


def _set_up(
    reduction: type[Logsumexp | SoftmaxWeights], *, has_answers: bool, target: Tensor | None,
    excluded_starts: Tensor | None, excluded: Tensor | None,
    column_excluded_starts: Tensor | None, column_excluded: Tensor | None, **pairs: Any,
) -> tuple[Engine, Exclusions, Exclusions]:  # fmt: skip
    """Return the engine, and the pairs to leave out with x as the rows, and with y as the rows."""
    included = OffDiagonal() if has_answers and target is None else Included()
    engine = Engine(included, reduction(pairs["x"].dtype == torch.float64), **pairs)
    of_y = Exclusions(column_excluded_starts, column_excluded, skipped_by_column=target)
    return engine, Exclusions(excluded_starts, excluded, skipped_by_row=target), of_y


@host_function
def logsumexp(
    *, temperature: float | Tensor, row_statistics: Tensor, column_statistics: Tensor | None,
    **inputs: Any,
) -> None:  # fmt: skip
    """Write the statistics of the rows, and those of the columns if they are wanted."""
    engine, of_x, of_y = _set_up(Logsumexp, **inputs)

    def visit_for(target: Exclusions, statistics: Tensor) -> tuple[tuple[Any, Any], int]:
        prepare_statistics(statistics, inputs["x"])
        splits = statistics.shape[1] // 6  # Each has three statistics from each of two passes.
        return (target, _Outputs(scalar(temperature), statistics, encode(splits))), splits

    if column_statistics is None:
        engine.visit(*visit_for(of_x, row_statistics))
    else:
        engine.visit_both(*visit_for(of_x, row_statistics), *visit_for(of_y, column_statistics))


@triton.jit
def logsumexp_kernel(
    statistics: Pointer, given_parts: Encoded, given_rows: Encoded, all_rows: Encoded,
    given_temperature: Scalar, out: Pointer, slopes: Pointer, weights: Pointer, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Finish ROWS rows, which may belong to several segments."""
    parts, rows = decode(given_parts), decode(given_rows)
    at = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    segment, row, is_row = at // rows, at % rows, at < decode(all_rows)
    first, temperature = (
        statistics + segment * parts * 3 * rows,
        read_temperature(given_temperature),
    )
    minimum, total, mean_excess = merge_parts(first + row, is_row, rows, parts, temperature, 3)
    nearest = minimum / temperature
    tl.store(out + at, tl.log(total) - nearest, is_row)
    tl.store(slopes + at, tl.where(total == 0, 0.0, (nearest + mean_excess) / temperature), is_row)
    to = weights + segment * 2 * rows + row
    tl.store(to, minimum, is_row)
    tl.store(to + rows, tl.where(total == 0, 0.0, -1 / (total * temperature)), is_row)


@host_function
def logsumexp_finish(
    *, x: Tensor, temperature: float | Tensor, row_statistics: Tensor, out: Tensor, slopes: Tensor,
    row_weights: Tensor,
) -> None:  # fmt: skip
    """Write each row's result, slope and weights."""
    sizes = map(encode, (row_statistics.shape[1] // 3, x.shape[1], out.numel()))
    launch.run(
        logsumexp_kernel, -(-out.numel() // POINTS), x.device, row_statistics, *sizes,
        scalar(temperature), out, slopes, row_weights, POINTS,
        warps=for_device(x.device).point_warps,
    )  # fmt: skip


@host_function
def logsumexp_backward(
    *, temperature: float | Tensor, row_weights: Tensor, column_weights: Tensor | None,
    grad: Tensor | None, slopes: Tensor | None, grad_x: Tensor | None, grad_y: Tensor | None,
    grad_c: Tensor | None, **inputs: Any,
) -> None:  # fmt: skip
    """Write the gradients, given the arrays of `_Side` and of `WeightScale`."""
    engine, of_x, of_y = _set_up(SoftmaxWeights, **inputs)
    weights, number = row_weights.contiguous(), scalar(temperature)
    rows = _Side(None, weights, inputs["target"]) if inputs["has_answers"] else _Side(weights)
    columns = _Side(None if column_weights is None else column_weights.contiguous())
    sides = (of_x, _Weights(number, rows, columns)), (of_y, _Weights(number, columns, rows))
    lacking = WeightScale(grad, slopes)
    engine.gradients(*sides, grad_x=grad_x, grad_y=grad_y, grad_c=grad_c, merging=lacking)
