"""The arrays of a window, and where a program finds its part of them. See `__init__.py`.

The arrays always have the points of x as their rows. With TRANSPOSED, the caller's rows are those
of y, and the functions here exchange the two.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs.structs import BLOCK
from hyperbolic.kernels.triton.scalars import decode
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile

SQUARE = tl.constexpr(128)
# A square is of the last of these kinds that any of its pairs is.
FAST, NEAR, EXACT = map(tl.constexpr, range(3))


class Range(NamedTuple):
    """The points of one side that are in a window, counted in blocks."""

    first: Encoded
    length: Encoded


class Window(NamedTuple):
    """In its arrays, the rows and the columns are each filled up to whole squares."""

    first_segment: Encoded
    rows: Range
    columns: Range
    # (segments, rows, columns) float32. A fast pair has its t, and a near one -t. An exact pair has
    # minus infinity, and the filling infinity. A gradient replaces all this by the fast pairs' w.
    pairs: Pointer
    # This has the same size. It holds lists of the close pairs, and later the w of those pairs.
    close: Pointer
    kinds: Pointer  # (segments, rows / SQUARE, columns / SQUARE) int32


class Splits(NamedTuple):
    """How the programs of one side divide a window's columns."""

    first: Encoded  # the number of the first split, as the reduction knows it
    count: Encoded
    blocks: Encoded  # the length of each


class Sums(NamedTuple):
    """What the rows of one side need for their gradient, besides the weights."""

    parts: Encoded
    grad_log_a: Pointer  # (segments, parts, rows) float32, still to be added over the parts
    grad_c: Pointer  # It has the same shape, or is None.
    # (segments, rows, columns / BLOCK) int64, with a bit for each pair that is close. The words of
    # a square of the kind FAST are not written.
    is_close: Pointer


class Span(NamedTuple):
    """A `Range` in points."""

    first: Tile
    length: Tile
    capacity: Tile  # the length in whole squares


@triton.jit
def _span(of: Range) -> Span:
    length = decode(of.length).to(tl.int32) * BLOCK
    return Span(decode(of.first).to(tl.int32) * BLOCK, length, tl.cdiv(length, SQUARE) * SQUARE)


class Place(NamedTuple):
    """One segment of a window, as one side sees it."""

    segment: Tile  # counted within the window
    rows: Span
    columns: Span


@triton.jit
def locate(
    window: Window, index: Tile, ROWS: tl.constexpr, TRANSPOSED: tl.constexpr
) -> tuple[Place, Tile]:
    """Return the place and the first row of a group of ROWS rows, of all those in the window."""
    rows = _span(window.columns if TRANSPOSED else window.rows)
    columns = _span(window.rows if TRANSPOSED else window.columns)
    groups = tl.cdiv(rows.length, ROWS)
    return Place((index // groups).to(tl.int64), rows, columns), rows.first + index % groups * ROWS


@triton.jit
def _at(place: Place, i: Tile, j: Tile, STEP: tl.constexpr, TRANSPOSED: tl.constexpr) -> Tile:
    """Return an index into an array that has one number for each STEP by STEP pairs."""
    i, j = i - place.rows.first, j - place.columns.first
    rows, columns = place.rows.capacity, place.columns.capacity
    if STEP > 1:
        i, j, rows, columns = i // STEP, j // STEP, rows // STEP, columns // STEP
    if TRANSPOSED:
        at = (place.segment * columns + j) * rows + i
    else:
        at = (place.segment * rows + i) * columns + j
    return at


@triton.jit
def pair_at(place: Place, i: Tile, j: Tile, TRANSPOSED: tl.constexpr) -> Tile:
    """Return the index of the pairs (i, j) in `pairs` and in `close`."""
    return _at(place, i, j, 1, TRANSPOSED)


@triton.jit
def kind_at(window: Window, place: Place, i: Tile, j: Tile, TRANSPOSED: tl.constexpr) -> Pointer:
    """Return the address of the kind of the squares that hold the pairs (i, j)."""
    return window.kinds + _at(place, i, j, SQUARE, TRANSPOSED)


@triton.jit
def sum_at(sums: Sums, segment: Tile, points: Span, index: Tile, part: Tile) -> Tile:
    """Return where one part of the sums of these points lies."""
    return (segment * decode(sums.parts) + part) * points.capacity + (index - points.first)


@triton.jit
def words_of(sums: Sums, segment: Tile, points: Span, index: Tile, others: Span) -> Pointer:
    """Return the address of the first word of each of these points, in `is_close`."""
    row = segment * points.capacity + (index - points.first)
    return sums.is_close + row * (others.capacity // SQUARE) * (SQUARE // BLOCK)
