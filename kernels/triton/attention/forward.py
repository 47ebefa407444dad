"""The forward pass: each row's sums over the keys, and then its midpoint.

A float32 sum over very many tiles would drift, so a row adds up a run of keys at a time, and then
merges that with the runs before it. If there are few rows, each run has a program of its own, and
the second kernel merges them in the same way. Runs have a fixed length, and a hidden key adds
exactly nothing, so no bit of a row depends on the keys that follow it.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.attention import retakes, scores, structs
from hyperbolic.kernels.triton.attention.panels import (
    attribute,
    dots,
    load_panel,
    view_of,
    weighted_sum,
)
from hyperbolic.kernels.triton.attention.structs import BLOCK, Problem, row_sums, zeros
from hyperbolic.kernels.triton.scalars import INF, decode, read_space
from hyperbolic.kernels.triton.tiles import folded, load_folded, store_folded, sum_folded, widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile

NUMBERS = tl.constexpr(4)


class Sums(NamedTuple):
    """The sums of each row, for weights that are 1 at the logit `largest`."""

    largest: Tile
    size: Tile  # the largest size of a pair that has a weight
    total: Tile  # of the weights
    height: Tile  # T
    space: Tile  # one chunk of S


class Partials(NamedTuple):
    space: Pointer  # (B, splits, N, E)
    numbers: Pointer  # (B, splits, N, NUMBERS): the other fields of `Sums`
    splits: Encoded
    keys_per_split: Encoded


@triton.jit
def _no_sums(column: Tile, space: Tile) -> Sums:
    """Both arguments are zeros, which give the shapes."""
    return Sums(column - INF, column, column, column, space)


@triton.jit
def _weight(logit: Tile, largest: Tile) -> Tile:
    return scores.exp(logit - tl.where(largest == -INF, 0.0, largest))


@triton.jit
def _add(earlier: Sums, later: Sums) -> Sums:
    """Add sums to later ones, whose largest logit is no smaller."""
    kept = _weight(earlier.largest, later.largest)
    return Sums(
        later.largest,
        tl.maximum(tl.where(kept > 0, earlier.size, 0.0), later.size),
        tl.fma(earlier.total, kept, later.total),
        tl.fma(earlier.height, kept, later.height),
        tl.fma(earlier.space, kept, later.space),
    )


@triton.jit
def _merge(earlier: Sums, later: Sums) -> Sums:
    none, no_space = tl.zeros_like(later.total), tl.zeros_like(later.space)
    start = Sums(tl.maximum(earlier.largest, later.largest), none, none, none, no_space)
    return _add(earlier, _add(later, start))


@triton.jit
def attention_sums_kernel(
    problem: Problem, partials: Partials, chunks: Encoded, PLAN: tl.constexpr
) -> None:
    splits = decode(partials.splits).to(tl.int32)
    parts = splits * decode(chunks).to(tl.int32)
    item, first, part = structs.place(problem.x.count, PLAN.own, parts)
    taken = retakes.rows_taken(problem, item)
    if first >= taken:
        return
    split, offset = part % splits, part // splits * PLAN.chunk
    rows = retakes.rows_at(problem, item, first, taken, PLAN.own, PLAN)
    head = structs.read_head(problem, item, PLAN)
    x = load_panel(view_of(problem.x, item, PLAN.width, PLAN), first, rows.index, 0, True, PLAN)
    keys = view_of(problem.k, item, PLAN.width, PLAN)
    values = view_of(problem.v, item, PLAN.value_width, PLAN)
    length = decode(partials.keys_per_split).to(tl.int32)
    end = split * length + tl.minimum(length, tl.max(rows.keys) - split * length)

    sums = _no_sums(zeros(1, PLAN), zeros(PLAN.chunk, PLAN))
    for start in range(split * length, end, PLAN.run):
        run = _no_sums(zeros(1, PLAN), zeros(PLAN.chunk, PLAN))
        stop = tl.cdiv(tl.minimum(start + PLAN.run, end), PLAN.others)
        for tile in tl.range(start // PLAN.others, stop, num_stages=PLAN.stages):
            first_key = tl.cast(tile, tl.int32) * PLAN.others
            key = first_key + tl.arange(0, PLAN.others)
            k = load_panel(keys, first_key, key, 0, False, PLAN)
            v = load_panel(values, first_key, key, offset, False, PLAN)
            sight = scores.sight_of(problem.mask, head, x.at, rows.keys[:, None], k.at, PLAN)
            pairs = scores.measure(x, k, dots(x, k, PLAN), sight, head, structs.MARKED_RISE, PLAN)
            largest = tl.maximum(run.largest, tl.max(pairs.logit, 1, keep_dims=True))
            weight = _weight(pairs.logit, largest)
            size = tl.max(tl.where(weight > 0, pairs.size, 0.0), 1, keep_dims=True)
            height = row_sums(weight * attribute(v, structs.HEIGHT))
            run = _add(
                run, Sums(largest, size, row_sums(weight), height, weighted_sum(weight, v, PLAN))
            )
        sums = _merge(sums, run)

    at, is_row = (item * splits + split) * x.view.count + x.at, rows.is_row[:, None]
    column = offset + tl.arange(0, PLAN.chunk)[None, :]
    is_there = is_row & (column < PLAN.value_width)
    tl.store(partials.space + at * PLAN.value_width + column, sums.space, is_there)
    for which in tl.static_range(NUMBERS):
        tl.store(partials.numbers + at * NUMBERS + which, sums[which], is_row & (offset == 0))


@triton.jit
def _merge_splits(
    partials: Partials, count: Tile, item: Tile, row: Tile, column: Tile, PLAN: tl.constexpr
) -> Sums:
    """Return the sums of these rows, with a folded chunk of S."""
    none = structs.working(tl.zeros_like(row), PLAN)
    sums = _no_sums(none, structs.working(tl.zeros_like(row + column), PLAN))
    splits, is_row = decode(partials.splits), row < count
    for split in range(item * splits, (item + 1) * splits):
        at = split * count + row
        numbers = partials.numbers + at * NUMBERS
        is_there = is_row & (column < PLAN.value_width)
        later = Sums(
            tl.load(numbers, is_row, 0.0), tl.load(numbers + 1, is_row, 0.0),
            tl.load(numbers + 2, is_row, 0.0), tl.load(numbers + 3, is_row, 0.0),
            load_folded(partials.space + at * PLAN.value_width + column, is_there),
        )  # fmt: skip
        sums = _merge(sums, later)
    return sums


@triton.jit
def attention_midpoints_kernel(
    problem: Problem, partials: Partials, out: Pointer, copy: Pointer, statistics: Pointer,
    totals: Pointer, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Write the results. In float32, a row that passes a limit gets -1 for its 1 / n.

    The last three arrays may be None. `totals` (B, N) receives each row's total weight.
    """
    item, first, _ = structs.place(problem.x.count, BLOCK, 1)
    count, taken = decode(problem.x.count), retakes.rows_taken(problem, item)
    if first >= taken:
        return
    rows = retakes.rows_at(problem, item, first, taken, BLOCK, PLAN)
    row, is_row = rows.index[:, None], rows.is_row[:, None]
    sums = _merge_splits(partials, count, item, row, folded(PLAN.chunk), PLAN)
    norm2 = sum_folded(widen(sums.space) * widen(sums.space))
    for offset in range(PLAN.chunk, PLAN.value_width, PLAN.chunk):
        more = _merge_splits(partials, count, item, row, offset + folded(PLAN.chunk), PLAN).space
        norm2 += sum_folded(widen(more) * widen(more))

    sees_none = sums.height == 0
    height = tl.where(sees_none, 1.0, widen(sums.height))
    rest = 1 - read_space(problem.space, item).c * (norm2 / height / height)  # n² / T²
    n = tl.where(rest < structs.HIDDEN_NORM2, widen(sums.total), height * tl.sqrt(rest))
    per_n, largest = tl.where(sees_none, 0.0, 1 / n), tl.where(sees_none, 0.0, sums.largest)
    if not PLAN.is_exact:
        size = structs.read_head(problem, item, PLAN).scale * sums.size * PLAN.root_width
        is_accurate = size <= structs.LOGIT_SIZE * PLAN.slack
        is_accurate &= tl.abs(largest) <= structs.LARGEST_LOGIT * PLAN.slack
        is_accurate &= rest * (structs.CANCELLATION * PLAN.slack) >= 1
        if problem.mask.entries is not None:
            # The row may see only keys whose bias float32 took for a mask.
            is_accurate &= ~sees_none | (problem.mask.entries.dtype.element_ty == tl.uint8)
        per_n, largest = tl.where(is_accurate, per_n, -1.0), tl.where(is_accurate, largest, 0.0)

    at = item * count + row
    if statistics is not None:
        tl.store(statistics + 2 * at, largest, is_row)
        tl.store(statistics + 2 * at + 1, per_n, is_row)
    if totals is not None:
        tl.store(totals + at, sums.total, is_row)
    for offset in range(0, PLAN.value_width, PLAN.chunk):
        column, space = offset + folded(PLAN.chunk), sums.space
        if PLAN.value_width > PLAN.chunk:
            space = _merge_splits(partials, count, item, row, column, PLAN).space
        midpoint = (widen(space) * per_n).to(out.dtype.element_ty)
        to, is_there = at * PLAN.value_width + column, is_row & (column < PLAN.value_width)
        store_folded(out + to, midpoint, is_there)
        if copy is not None:
            store_folded(copy + to, midpoint, is_there)
