"""Turns the weights of a window into the gradients of p. `__init__.py` has the overview.

A program takes 128 points of one side, 128 of their coordinates, and one split of the columns. As
`fast.py` explains, the gradient of p_i is 2 (p_i Σ_j w_ij - Σ_j w_ij p_j), and the last sum is a
matrix product. That cancels for a near pair, which adds 2 w_ij (p_i - p_j) instead.

The near pairs come in rounds, in each of which every row has its next one, wherever in the split
that lies. So few lanes are idle, and each row adds its terms in the order of their columns.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs import gram, near
from hyperbolic.kernels.triton.pairs.gram import Halves
from hyperbolic.kernels.triton.pairs.indexing import attribute, padded_width, partial_at, segment_at
from hyperbolic.kernels.triton.pairs.structs import BLOCK, UNIT, A, Partials, Points, Segment
from hyperbolic.kernels.triton.pairs.windows.window import (
    FAST,
    SQUARE,
    Place,
    Sums,
    Window,
    kind_at,
    locate,
    pair_at,
    sum_at,
    words_of,
)
from hyperbolic.kernels.triton.scalars import decode
from hyperbolic.kernels.triton.tiles import (
    any_of,
    bit_number,
    count_bits,
    folded,
    load_folded,
    store_folded,
    sum_folded,
)
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile

# The terms of this many rounds are added up apart, so that a long sum does not drift in float32.
_ROUNDS = tl.constexpr(64)


class _Share(NamedTuple):
    """The work of one program."""

    place: Place
    rows: Segment
    columns: Segment
    first_row: Tile
    offset: Tile  # its first coordinate
    split: Tile
    first_column: Tile
    end_column: Tile


@triton.jit
def _share_of(
    x: Points, y: Points, window: Window, partials: Partials, program: Tile,
    TRANSPOSED: tl.constexpr, PLAN: tl.constexpr,
) -> _Share:  # fmt: skip
    """Programs that read the same weights are adjacent."""
    pieces, splits = tl.cdiv(x.width, SQUARE), decode(partials.splits).to(tl.int32)
    place, first_row = locate(window, program // (pieces * splits), SQUARE, TRANSPOSED)
    rows = segment_at(x, decode(window.first_segment) + place.segment, PLAN)
    split, length = (
        program // pieces % splits,
        tl.cdiv(place.columns.length, BLOCK * splits) * BLOCK,
    )
    first_column = place.columns.first + split * length
    end_column = tl.minimum(first_column + length, place.columns.first + place.columns.length)
    columns, offset = segment_at(y, rows.index, PLAN), program % pieces * SQUARE
    return _Share(place, rows, columns, first_row, offset, split, first_column, end_column)


@triton.jit
def _load_halves(
    points: Points, segment: Segment, first: Tile, offset: Tile,
    COUNT: tl.constexpr, PLAN: tl.constexpr,
) -> Halves:  # fmt: skip
    """Load SQUARE coordinates from `offset` on, of COUNT points from `first` on."""
    padded, lane = padded_width(points, PLAN), tl.arange(0, COUNT)[:, None]
    column = offset + tl.arange(0, SQUARE)[None, :]
    high = (
        points.halves + (segment.position + first) * (2 * padded) + (lane * (2 * padded) + column)
    )
    mask = (lane < segment.count - first) & (column < padded)
    return Halves(tl.load(high, mask, 0.0), tl.load(high + padded, mask, 0.0))


@triton.jit
def _add_fast_pairs(
    x: Points, y: Points, window: Window, partials: Partials, share: _Share,
    TRANSPOSED: tl.constexpr, STAGES: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Add to the partial gradients, which the first window of the columns starts."""
    i = share.first_row + tl.arange(0, SQUARE)[:, None]
    weight_sum = tl.zeros((SQUARE, 1), tl.float32)
    weighted_p = tl.zeros((SQUARE, SQUARE), tl.float32)
    for first in tl.range(share.first_column, share.end_column, BLOCK, num_stages=STAGES):
        j = first + tl.arange(0, BLOCK)[None, :]
        w = tl.load(window.pairs + pair_at(share.place, i, j, TRANSPOSED))
        p = _load_halves(y, share.columns, first, share.offset, BLOCK, PLAN)
        weight_sum += tl.sum(w, 1, keep_dims=True)
        unit, halves = gram.split_weights(w * attribute(share.columns, j, UNIT, PLAN))
        weighted_p += unit * gram.product(halves, p)

    own = _load_halves(x, share.rows, share.first_row, share.offset, SQUARE, PLAN)
    p_i = (own.high.to(tl.float32) + own.low.to(tl.float32)) * attribute(share.rows, i, UNIT, PLAN)
    padded, column = padded_width(x, PLAN), share.offset + tl.arange(0, SQUARE)[None, :]
    to = partials.grad + partial_at(partials, share.rows, i, share.split) * padded + column
    is_inside = (i < share.rows.count) & (column < padded)
    earlier = tl.load(to, is_inside & (share.place.columns.first > 0), 0.0)
    tl.store(to, earlier + 2 * (weight_sum * p_i - weighted_p), is_inside)


@triton.jit
def _add_parts(parts: Pointer, to: Pointer, sums: Sums, partials: Partials, share: _Share) -> None:
    """Add this split's share of the parts of one of the `Sums` to an array of the `Partials`."""
    i = share.first_row + tl.arange(0, SQUARE)
    to, is_row = to + partial_at(partials, share.rows, i, share.split), i < share.rows.count
    total = tl.load(to, is_row & (share.place.columns.first > 0), 0.0)
    count, splits = decode(sums.parts).to(tl.int32), decode(partials.splits).to(tl.int32)
    for part in range(share.split, count, splits):
        at = sum_at(sums, share.place.segment, share.place.rows, i, part)
        total += tl.load(parts + at, is_row, 0.0)
    tl.debug_barrier()  # Several threads may have read each of the earlier sums.
    tl.store(to, total, is_row)


@triton.jit
def _add_near_pairs(
    x: Points, y: Points, window: Window, partials: Partials, share: _Share, words: Pointer,
    first: Tile, has_close: Tile, TRANSPOSED: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Add the near pairs of up to 64 blocks of columns, from the column `first` on.

    Each row has a word for each block, at `words`. Only those that `has_close` marks are written.
    """
    i, column = share.first_row + tl.arange(0, SQUARE)[:, None], share.offset + folded(SQUARE)
    all_words = load_folded(words + folded(64, 4), has_close)
    counts = count_bits(all_words.to(tl.int32)) + count_bits((all_words >> 32).to(tl.int32))
    rounds = tl.max(sum_folded(counts))
    # `pending` is what is left of a row's word, and `later` has a bit for each word still to come.
    later = sum_folded(tl.where(all_words != 0, tl.full((), 1, tl.int64) << folded(64, 4), 0))
    is_fast = attribute(share.rows, i, A, PLAN) > 0
    x_i = near.coordinates(x, share.rows, i, is_fast, column, PLAN)
    pending, block = tl.zeros_like(later), tl.zeros(later.shape, tl.int32)
    for start in range(0, rounds, _ROUNDS):
        total = tl.zeros(x_i.shape, tl.float32)
        for _ in range(tl.minimum(rounds - start, _ROUNDS)):
            step = tl.where(pending == 0, later & -later, 0)  # This is the lowest bit, if needed.
            block = tl.where(step != 0, bit_number(step), block)
            pending |= tl.load(words + block, step != 0, 0)
            bit = pending & -pending
            later, pending = later ^ step, pending ^ bit
            j = first + block * BLOCK + tl.where(bit != 0, bit_number(bit), 0)
            w = tl.load(window.close + pair_at(share.place, i, j, TRANSPOSED), bit != 0, 0.0)
            # An exact pair has w = 0, and nothing that is not finite may come from its points.
            pair = near.pair_of(share.rows, i, share.columns, j, w != 0, PLAN)
            y_j = near.coordinates(y, share.columns, j, w != 0, column, PLAN)
            total += 2 * pair.p_per_x * w * PLAN.geometry.near_difference(pair, x_i, y_j)
        padded = padded_width(x, PLAN)
        to = partials.grad + partial_at(partials, share.rows, i, share.split) * padded + column
        tl.debug_barrier()  # Another thread may have written these sums last.
        is_inside = (i < share.rows.count) & (column < padded)
        store_folded(to, load_folded(to, is_inside) + total, is_inside)


@triton.jit
def _add_gradient(
    x: Points, y: Points, window: Window, sums: Sums, partials: Partials, program: Tile,
    TRANSPOSED: tl.constexpr, STAGES: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    share = _share_of(x, y, window, partials, program, TRANSPOSED, PLAN)
    place, i = share.place, share.first_row + tl.arange(0, SQUARE)[:, None]
    _add_fast_pairs(x, y, window, partials, share, TRANSPOSED, STAGES, PLAN)
    if share.offset == 0:
        _add_parts(sums.grad_log_a, partials.grad_log_a, sums, partials, share)
        if sums.grad_c is not None:
            _add_parts(sums.grad_c, partials.grad_c, sums, partials, share)
    for first in range(share.first_column, share.end_column, 64 * BLOCK):
        j = first + folded(64, 4) * BLOCK
        kinds = kind_at(window, place, share.first_row, j, TRANSPOSED)
        has_close = tl.load(kinds, j < share.end_column, FAST) != FAST
        if any_of(has_close):
            words = words_of(sums, place.segment, place.rows, i, place.columns)
            words += (first - place.columns.first) // BLOCK
            _add_near_pairs(
                x, y, window, partials, share, words, first, has_close, TRANSPOSED, PLAN
            )


@triton.jit
def gradient_kernel(
    x: Points, y: Points, window: Window, x_sums: Sums, y_sums: Sums, of_x: Partials,
    of_y: Partials, x_programs: Encoded,
    HAS_X: tl.constexpr, HAS_Y: tl.constexpr, STAGES: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """The first `x_programs` take x, and the others y. HAS_X and HAS_Y say which have any."""
    program = tl.program_id(0) - decode(x_programs).to(tl.int32)
    if HAS_X and program < 0:
        _add_gradient(x, y, window, x_sums, of_x, tl.program_id(0), False, STAGES, PLAN)
    if HAS_Y and program >= 0:
        _add_gradient(y, x, window, y_sums, of_y, program, True, STAGES, PLAN)
