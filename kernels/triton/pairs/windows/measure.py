"""Stores the t of every pair of a window. `__init__.py` has the overview.

A program takes one square. It computes t from a product (`gram.py`), which leaves out the close
pairs. It then lists those, and measures them from their differences, a batch at a time. So all
lanes work on the coordinates of real close pairs, however those are spread over the rows.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import LEAST_T
from hyperbolic.kernels.triton.pairs import gram, near
from hyperbolic.kernels.triton.pairs.indexing import segment_at
from hyperbolic.kernels.triton.pairs.structs import Points
from hyperbolic.kernels.triton.pairs.windows.window import (
    EXACT,
    FAST,
    NEAR,
    SQUARE,
    Span,
    Sums,
    Window,
    kind_at,
    locate,
    pair_at,
    words_of,
)
from hyperbolic.kernels.triton.scalars import INF, decode
from hyperbolic.kernels.triton.tiles import any_of, bit_number, count_bits
from hyperbolic.kernels.triton.types import Pointer, Tile

_WORDS = tl.constexpr(SQUARE.value // 32)  # A row of a square has this many words of 32 bits.
# This many close pairs are measured at once, each by 4 lanes that take 16 bytes at a time.
_BATCH, _FOLD = tl.constexpr(64), tl.constexpr(16)


@triton.jit
def _as_words(is_close: Tile) -> Tile:
    """Return (SQUARE, _WORDS) integers, with a bit for each column."""
    bits = tl.where(is_close, 1 << tl.arange(0, SQUARE)[None, :] % 32, 0)
    return tl.sum(tl.reshape(bits, (SQUARE, _WORDS, 32)), 2)


@triton.jit
def _store_words(
    words: Tile, sums: Sums, segment: Tile, rows: Span, first_row: Tile, columns: Span,
    first_column: Tile,
) -> None:  # fmt: skip
    """Store the words of a square. Each two of them are read as one of 64 bits."""
    starts = words_of(sums, segment, rows, first_row + tl.arange(0, SQUARE)[:, None], columns)
    word = (first_column - columns.first) // 32 + tl.arange(0, _WORDS)[None, :]
    tl.store(starts.to(tl.pointer_type(tl.int32)) + word, words)


@triton.jit
def _list_bits(words: Tile, to: Pointer) -> Tile:
    """Store SQUARE × row + column for each bit that is set, in order, and return their number."""
    pending = tl.reshape(words, (SQUARE * _WORDS,))
    counts, first = count_bits(pending), 32 * tl.arange(0, SQUARE * _WORDS)
    slot = tl.cumsum(counts, 0) - counts
    for _ in range(tl.max(counts)):
        bit = pending & -pending  # This is each word's lowest bit.
        tl.store(to + slot, first + bit_number(bit), bit != 0)
        pending, slot = pending ^ bit, slot + 1
    return tl.sum(counts)


@triton.jit
def measure_kernel(
    x: Points, y: Points, window: Window, of_x: Sums, of_y: Sums,
    HAS_X: tl.constexpr, HAS_Y: tl.constexpr, STAGES: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """HAS_X and HAS_Y say whose gradient is wanted. The sums of any other side are None."""
    across = tl.cdiv(decode(window.columns.length).to(tl.int32), 2)  # the squares in a row
    place, first_row = locate(window, tl.program_id(0) // across, SQUARE, False)
    first_column = place.columns.first + tl.program_id(0) % across * SQUARE
    x_segment = segment_at(x, decode(window.first_segment) + place.segment, PLAN)
    y_segment = segment_at(y, x_segment.index, PLAN)
    dots = gram.wide_dots(
        x, x_segment, first_row, y, y_segment, first_column, SQUARE, SQUARE, STAGES, PLAN
    )
    rows = gram.load_panel(x, x_segment, first_row, SQUARE, 0, PLAN)
    columns = gram.load_panel(y, y_segment, first_column, SQUARE, 1, PLAN)
    t, slack = gram.from_dots(dots, rows, columns, PLAN)
    is_close = slack < LEAST_T
    t = tl.where(slack >= LEAST_T, t, tl.where(is_close, -INF, INF))
    tl.store(window.pairs + pair_at(place, rows.index, columns.index, False), t)

    kind = tl.full((), FAST, tl.int32)
    if tl.min(tl.min(t, 1)) < 0:
        words = _as_words(is_close)
        if HAS_X:
            _store_words(
                words, of_x, place.segment, place.rows, first_row, place.columns, first_column
            )
        if HAS_Y:
            _store_words(
                _as_words(tl.trans(is_close)), of_y, place.segment, place.columns, first_column,
                place.rows, first_row,
            )  # fmt: skip
        listed = window.close.to(tl.pointer_type(tl.int32))
        listed += tl.program_id(0).to(tl.int64) * (SQUARE * SQUARE)
        count, is_exact = _list_bits(words, listed), tl.zeros((_BATCH, 1), tl.int1)
        tl.debug_barrier()  # Other threads have written the list, and the t that are replaced.
        for start in range(0, count, _BATCH):
            # The last pair fills up the last batch, so that no load needs a mask for the pairs.
            slot = start + tl.arange(0, _BATCH)[:, None]
            pair = tl.load(listed + tl.minimum(slot, count - 1))
            i, j = first_row + pair // SQUARE, first_column + pair % SQUARE
            near_t, _, is_near = near.measure(
                x, x_segment, i, y, y_segment, j, None, SQUARE, _FOLD, PLAN
            )
            tl.store(window.pairs + pair_at(place, i, j, False), -near_t, is_near & (slot < count))
            is_exact |= ~is_near
        kind = tl.where(any_of(is_exact), EXACT, NEAR)
    tl.store(kind_at(window, place, first_row, first_column, False), kind)
