"""The finishing kernels of `cross_entropy`, which turn the wrong answers' statistics into a loss.

The passes over the pairs are those of `logsumexp.py`. `hyperbolic/_ops/cross_entropy.py` defines a
column's members. One kernel measures each row's right answer in float64, and forms its loss. In a
symmetric loss with a target, that needs a softmax over the members of the row's column. So there
two kernels come first: one measures the right answers, and one searches the targets for members.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.reference.cross_entropy import IGNORED
from hyperbolic.kernels.triton import launch, tiles
from hyperbolic.kernels.triton.formulas import add_compensated, log1p
from hyperbolic.kernels.triton.geometries import ball, hyperboloid
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.ops.softmax import (
    Loss,
    Results,
    Softmax,
    merge_parts,
    read_temperature,
    store_results,
)
from hyperbolic.kernels.triton.scalars import (
    INF,
    Scalar,
    SpaceArgument,
    decode,
    encode,
    read_space,
    scalar,
    space_argument,
)
from hyperbolic.kernels.triton.tiles import folded, load_folded, sum_folded, widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile
from hyperbolic.kernels.tuning import for_device

_IGNORED = tl.constexpr(IGNORED)
# A program takes this many rows, and this many of their coordinates at a time.
_ROWS, _CHUNK = tl.constexpr(64), tl.constexpr(32)
# A program of the search takes this many columns, and this many targets at a time.
_COLUMNS, _TARGETS = 16, tl.constexpr(128)


class _Problem(NamedTuple):
    x: Pointer  # (segments, rows, width), contiguous
    y: Pointer  # (segments, columns, width)
    target: Pointer  # (segments, rows), or None
    rows: Encoded
    columns: Encoded
    blocks: Encoded  # the number of programs that share a segment's rows
    space: SpaceArgument
    temperature: Scalar


class _Side(NamedTuple):
    statistics: Pointer  # (segments, parts, 3, points)
    parts: Encoded
    weights: Pointer  # (segments, 3, rows), or (segments, 2, columns)


class _Members(NamedTuple):
    """What a symmetric loss with a target has besides. Otherwise all of these are None."""

    rights: Pointer  # (segments, rows): the right answers' values
    of_columns: Pointer  # (segments, columns, 4): the `Softmax` over the members, and their count
    shares: Pointer  # (segments, rows), or None if the members' losses all have one gradient


class _Rows(NamedTuple):
    """The rows of a program."""

    segment: Tile
    index: Tile  # (_ROWS, 1), counted within the segment
    at: Tile  # their places in an array (segments, rows)
    is_row: Tile
    column: Tile  # their targets
    has_answer: Tile  # whether the target is a column


class _Choice(NamedTuple):
    """The choice between a softmax over some right answers and one over the wrong ones."""

    loss: Tile  # -log of the probability of the right answers
    wrong: Tile  # the probability of the wrong ones
    of_softmax: Tile  # the factor on their terms
    slope: Tile  # the loss's derivative in the temperature


@triton.jit
def _rows_of(p: _Problem) -> _Rows:
    segment, rows = tl.program_id(0) // decode(p.blocks), decode(p.rows)
    index = tl.program_id(0) % decode(p.blocks) * _ROWS + tl.arange(0, _ROWS)[:, None]
    at, is_row = segment * rows + index, index < rows
    column = index if p.target is None else tl.load(p.target + at, is_row, 0)
    has_answer = is_row & (column >= 0) & (column < decode(p.columns))
    return _Rows(segment, index, at, is_row, column, has_answer)


@triton.jit
def _load_pair(p: _Problem, width: Tile, rows: _Rows, offset: Tile) -> tuple[Tile, Tile]:
    """Return a chunk of the coordinates of the rows, and of their right answers."""
    coordinate = offset + folded(_CHUNK)
    is_inside = rows.has_answer & (coordinate < width)
    x = p.x + rows.at * width + coordinate
    y = p.y + (rows.segment * decode(p.columns) + rows.column) * width + coordinate
    return widen(load_folded(x, is_inside)), widen(load_folded(y, is_inside))


@triton.jit
def _measure(
    p: _Problem, width: Tile, rows: _Rows, IS_BALL: tl.constexpr, SQUARED: tl.constexpr
) -> Tile:
    """Return the values of the rows' right answers, or NaN for a target that is no column."""
    IS_DOUBLE: tl.constexpr = p.x.dtype.element_ty == tl.float64
    space, zeros = read_space(p.space, rows.segment), tl.zeros((_ROWS, 1), tl.float64)
    xx, xx_error, yy, yy_error = zeros, zeros, zeros, zeros
    for offset in range(0, width, _CHUNK):
        x, y = _load_pair(p, width, rows, offset)
        xx, xx_error = add_compensated(xx, xx_error, sum_folded(x * x))
        yy, yy_error = add_compensated(yy, yy_error, sum_folded(y * y))
    # Triton's cache follows only the functions that a kernel names, so each geometry is named.
    pair = ball.pair(space, xx, yy) if IS_BALL else hyperboloid.pair(space, xx, yy)
    squares, ys = tiles.Squares(zeros, zeros, zeros), zeros
    for offset in range(0, width, _CHUNK):
        x, y = _load_pair(p, width, rows, offset)
        s = ball.difference(pair, x, y) if IS_BALL else hyperboloid.difference(pair, x, y)
        squares = tiles.add_squares(squares, tiles.squares(s, IS_DOUBLE))
        ys += sum_folded(y * s)
    length = tiles.length_of(squares, IS_DOUBLE)
    if IS_BALL:
        d = ball.exact(space, pair, length, ys)[0].d
    else:
        d = hyperboloid.exact(space, pair, length, ys)[0].d
    return tl.where(rows.has_answer, d * d if SQUARED else d, float("nan"))


@triton.jit
def rights_kernel(
    p: _Problem, width: Tile, rights: Pointer, IS_BALL: tl.constexpr, SQUARED: tl.constexpr
) -> None:
    rows = _rows_of(p)
    tl.store(rights + rows.at, _measure(p, width, rows, IS_BALL, SQUARED), rows.is_row)


@triton.jit
def _search(p: _Problem, segment: Tile, first: Tile, column: Tile) -> tuple[Tile, Tile]:
    """Return the places of some rows from `first` on, and which are members of each column."""
    row = first + tl.arange(0, _TARGETS)[None, :]
    at = segment * decode(p.rows) + row
    return at, tl.load(p.target + at, row < decode(p.rows), -1) == column


@triton.jit
def members_kernel(
    p: _Problem, members: _Members, column_weights: Pointer, COLUMNS: tl.constexpr
) -> None:
    """Store the softmax over each column's members, and the weights of a column that has none."""
    columns, temperature = decode(p.columns), read_temperature(p.temperature)
    segment, blocks = tl.program_id(0) // tl.cdiv(columns, COLUMNS), tl.cdiv(columns, COLUMNS)
    column = tl.program_id(0) % blocks * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    minimum, count = tl.full((COLUMNS, 1), INF, tl.float64), tl.zeros((COLUMNS, 1), tl.int32)
    for first in range(0, decode(p.rows), _TARGETS):
        at, is_member = _search(p, segment, first, column)
        if tiles.any_of(is_member):
            right = tl.load(members.rights + at, at < (segment + 1) * decode(p.rows), 0.0)
            lowest = tl.min(tl.where(is_member, right, INF), 1, keep_dims=True)
            minimum = tl.minimum(minimum, lowest)
            count += tl.sum(is_member.to(tl.int32), 1, keep_dims=True)
    total, moment = tl.zeros_like(minimum), tl.zeros_like(minimum)
    for first in range(0, decode(p.rows), _TARGETS):
        at, is_member = _search(p, segment, first, column)
        if tiles.any_of(is_member):
            right = tl.load(members.rights + at, at < (segment + 1) * decode(p.rows), 0.0)
            # A row has one column, so each takes one exponential, and not one for each column.
            of_column = tl.sum(tl.where(is_member, minimum, 0.0), 0, keep_dims=True)
            excess = (right - of_column) / temperature
            excess = tl.where(excess > 2048, 2048.0, excess)  # This avoids 0 times infinity.
            term = tl.exp(-excess)
            total += tl.sum(tl.where(is_member, term, 0.0), 1, keep_dims=True)
            moment += tl.sum(tl.where(is_member, term * excess, 0.0), 1, keep_dims=True)

    to, is_column = members.of_columns + (segment * columns + column) * 4, column < columns
    tl.store(to, minimum, is_column)
    tl.store(to + 1, total, is_column)
    tl.store(to + 2, moment / total, is_column)
    tl.store(to + 3, count, is_column)
    _clear_columns(p, column_weights, segment, column, is_column & (count == 0))


@triton.jit
def _clear_columns(p: _Problem, weights: Pointer, segment: Tile, column: Tile, mask: Tile) -> None:
    at = weights + segment * 2 * decode(p.columns) + column
    tl.store(at, 0.0, mask)
    tl.store(at + decode(p.columns), 0.0, mask)


@triton.jit
def _wrongs(side: _Side, count: Tile, rows: _Rows, index: Tile, temperature: Tile) -> Softmax:
    """Return the softmax over the wrong answers of the points `index`, of a side with `count`."""
    parts = decode(side.parts)
    first = side.statistics + rows.segment * parts * 3 * count + index
    return merge_parts(first, rows.has_answer, count, parts, temperature, 3)


@triton.jit
def _choose(rights: Softmax, wrongs: Softmax, temperature: Tile) -> _Choice:
    """No result is found as a difference from 1, so a tiny loss keeps its digits."""
    lead = (rights.minimum - wrongs.minimum) / temperature
    log_odds = tl.log(wrongs.total / rights.total) + lead
    lesser_odds = tl.exp(-tl.abs(log_odds))
    wrong = tl.where(log_odds > 0, 1.0, lesser_odds) / (1 + lesser_odds)
    spread = wrongs.mean_excess - rights.mean_excess - lead
    return _Choice(
        loss=tl.where(log_odds > 0, log_odds, 0.0) + log1p(lesser_odds),
        wrong=wrong,
        of_softmax=tl.where(wrong == 0, 0.0, -wrong / (wrongs.total * temperature)),
        slope=tl.where(wrong == 0, 0.0, wrong * spread / temperature),
    )


@triton.jit
def _finish_columns(
    p: _Problem, side: _Side, members: _Members, rows: _Rows, right: Softmax, temperature: Tile
) -> tuple[Tile, Tile, Tile]:
    """Store the weights of the rows' columns. Every member of a column stores the same ones.

    Return what each row's column adds to its loss, its slope, and the weight of its right answer.
    """
    columns, all_rights, others = decode(p.columns), right, tl.zeros_like(right.total)
    if members.of_columns is None:
        is_spare = ~rows.is_row & (rows.index < columns)
        _clear_columns(p, side.weights, rows.segment, rows.index, is_spare)
    else:
        stored = members.of_columns + (rows.segment * columns + rows.column) * 4
        all_rights = Softmax(
            tl.load(stored, rows.has_answer, 0.0),
            tl.load(stored + 1, rows.has_answer, 1.0),
            tl.load(stored + 2, rows.has_answer, 0.0),
        )
        if members.shares is None:  # The weights must allow for the other members' losses too.
            others = tl.load(stored + 3, rows.has_answer, 1.0) - 1
    wrongs = _wrongs(side, columns, rows, rows.column, temperature)
    choice = _choose(all_rights, wrongs, temperature)
    weights = side.weights + rows.segment * 2 * columns + rows.column
    tl.store(weights, wrongs.minimum, rows.has_answer)
    tl.store(weights + columns, 0.5 * (1 + others) * choice.of_softmax, rows.has_answer)

    excess = (right.minimum - all_rights.minimum) / temperature
    among_members = tl.exp(-excess) / all_rights.total
    share = -(1 - choice.wrong) * among_members / temperature
    if members.shares is not None:
        tl.store(members.shares + rows.at, tl.where(rows.has_answer, 0.5 * share, 0.0), rows.is_row)
    loss = choice.loss + (tl.log(all_rights.total) + excess)
    missed = (1 - among_members) + choice.wrong * among_members
    slope = choice.slope + (all_rights.mean_excess - excess) / temperature
    return loss, slope, missed / temperature + others * share


@triton.jit
def cross_entropy_kernel(
    results: Results, p: _Problem, width: Tile, of_rows: _Side, of_columns: _Side,
    members: _Members, IS_BALL: tl.constexpr, SQUARED: tl.constexpr,
) -> None:  # fmt: skip
    rows, count, temperature = _rows_of(p), decode(p.rows), read_temperature(p.temperature)
    if members.rights is None:
        value = _measure(p, width, rows, IS_BALL, SQUARED)
    else:
        value = tl.load(members.rights + rows.at, rows.is_row, 0.0)
    right = Softmax(value, tl.full(value.shape, 1, tl.float64), tl.zeros_like(value))
    wrongs = _wrongs(of_rows, count, rows, rows.index, temperature)
    loss, wrong, of_softmax, slope = _choose(right, wrongs, temperature)
    of_answer = wrong / temperature
    if of_columns.statistics is not None:
        more = _finish_columns(p, of_columns, members, rows, right, temperature)
        loss, slope = 0.5 * (loss + more[0]), 0.5 * (slope + more[1])
        of_answer, of_softmax = 0.5 * (of_answer + more[2]), 0.5 * of_softmax

    is_used = rows.is_row & (rows.column != _IGNORED)
    weights = of_rows.weights + rows.segment * 3 * count + rows.index
    tl.store(weights, wrongs.minimum, rows.is_row)
    tl.store(weights + count, tl.where(is_used, of_softmax, 0.0), rows.is_row)
    tl.store(weights + 2 * count, tl.where(is_used, of_answer, 0.0), rows.is_row)
    loss, slope = tl.where(is_used, loss, 0.0), tl.where(is_used, slope, 0.0)
    store_results(results, rows.at, rows.is_row, loss, slope, is_used)


def _side(statistics: Tensor | None, weights: Tensor | None) -> _Side:
    return _Side(statistics, encode(0 if statistics is None else statistics.shape[1] // 3), weights)


@host_function
def cross_entropy_finish(
    *, x: Tensor, y: Tensor, target: Tensor | None, c: float | Tensor, geometry: str, squared: bool,
    temperature: float | Tensor, row_statistics: Tensor, column_statistics: Tensor | None,
    reduction: str, loss: Tensor, slopes: Tensor, row_weights: Tensor,
    column_weights: Tensor | None, shares: Tensor | None,
) -> None:  # fmt: skip
    """Write the loss, the slopes, the weights and the shares."""
    (segments, rows, width), columns = x.shape, y.shape[1]
    is_symmetric = column_statistics is not None
    # Without a target, the rows' programs also clear the weights of the columns beyond the rows.
    blocks = -(-(columns if is_symmetric and target is None else rows) // _ROWS.value)
    p = _Problem(
        x.contiguous(), y.contiguous(), target, encode(rows), encode(columns), encode(blocks),
        space_argument(c, floored=False), scalar(temperature),
    )  # fmt: skip
    members, options = _Members(None, None, None), (geometry == "ball", squared)
    if is_symmetric and target is not None:
        rights, of_columns = (
            slopes.new_empty(segments, rows),
            slopes.new_empty(segments, columns, 4),
        )
        members, warps = _Members(rights, of_columns, shares), for_device(x.device).point_warps
        launch.run(
            rights_kernel, segments * blocks, x.device, p, width, rights, *options, warps=warps
        )
        launch.run(
            members_kernel, segments * -(-columns // _COLUMNS), x.device,
            p, members, column_weights, _COLUMNS, warps=warps,
        )  # fmt: skip
    sides = _side(row_statistics, row_weights), _side(column_statistics, column_weights)
    Loss(reduction, loss, slopes, math.nan).finish(
        cross_entropy_kernel, segments * blocks, p, width, *sides, members, *options
    )
