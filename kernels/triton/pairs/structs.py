"""The arguments of the pair kernels, and the values that they pass to targets and reductions.

A program takes one block of rows, and one split of their columns. For a gradient it visits both
triangles of a symmetric problem. In exchange no other program writes its results, so no float is
added atomically, and every run gives the same bits. `__init__.py` defines the terms.
"""

from typing import NamedTuple

import triton.language as tl

from hyperbolic.kernels.triton.scalars import SpaceArgument
from hyperbolic.kernels.triton.types import Encoded, Pointer, Struct, Tile

# A product on Hopper's tensor cores has 64 rows. Also, a row's columns must fit a 64-bit mask.
BLOCK = tl.constexpr(64)
# This is also the size of the sample whose mean is the centre, so results depend on it.
SMALL_BLOCK = tl.constexpr(16)
# Positions come in groups of four, so that an attribute can be loaded 16 bytes at a time.
VECTOR = tl.constexpr(4)

# These number a point's attributes: its scale a, a |p - centre|², and the unit of its halves. The
# first two are 0 if the fast pass cannot take the point. The target's attributes follow. With
# `PLAN.has_least_gap` three more come last, which are counted back from `PLAN.attributes`: what
# rounding took from a, and a times each of the geometry's two least squared gaps.
A, A_NORM2, UNIT, FIRST_OF_TARGET = map(tl.constexpr, range(4))
A_LOW, A_LEAST_GAP2, A_LEAST_GAP2_FOR_C = map(tl.constexpr, range(-3, 0))


class Points(NamedTuple):
    """The points of one side, and what `prepare.py` stores for them."""

    rows: Pointer  # (..., width), contiguous
    width: Tile
    layout: Struct  # the layout's `Arguments`
    halves: Pointer  # (positions, 2, padded width) float16; None for float64, which is never fast
    attributes: Pointer  # (positions / VECTOR, attributes, VECTOR) float32
    norm2: Pointer  # (positions) float64


class Partials(NamedTuple):
    """What each split adds to the gradients of its rows. Without gradients, all arrays are None.

    The fast pass and the close pass each have their own.
    """

    splits: Encoded
    # (positions, splits, padded width): the gradient of p in the fast pass, and of x in the other.
    grad: Pointer = None
    grad_log_a: Pointer = None  # (positions, splits) float64
    # This is like `grad_log_a`, with every a held fixed. Only x has it, so that a pair counts once.
    grad_c: Pointer = None
    # The last two are the close pass's. It writes the other arrays only where it has some pairs.
    is_written: Pointer = None  # (positions, splits) int32
    compensation: Pointer = None  # the rounding errors of `grad`


class Problem(NamedTuple):
    """What both passes over the pairs are given."""

    x: Points  # the rows
    y: Points  # the columns
    space: SpaceArgument
    target: Struct  # the target's arguments
    reduction: Struct  # the reduction's arguments
    partials: Partials


class Segment(NamedTuple):
    index: Tile
    start: Tile  # the row of its first point
    count: Tile  # the number of its points
    capacity: Tile  # the number of its rows, padding included
    position: Tile  # the position of its first point
    attributes: Pointer  # those of its first point
    is_valid: Tile  # whether its stated length was in range


class Work(NamedTuple):
    """The pairs of one program: BLOCK rows from `first_row`, and a range of their tiles."""

    rows: Segment
    columns: Segment
    first_row: Tile
    split: Tile
    first_tile: Tile
    end_tile: Tile


class Indices(NamedTuple):
    """Some pairs of one tile: all of them in the fast pass, and one for each row in the other."""

    i: Tile  # (BLOCK, 1): the rows, counted within the segment
    j: Tile  # (1, PLAN.columns) or (BLOCK, 1): the columns
    first_column: Tile  # that of the tile
    is_pair: Tile  # whether both points exist
    MAY_BE_DIAGONAL: tl.constexpr  # whether the columns can be among the rows


class Pairs(NamedTuple):
    """The same pairs once they are measured, as a reduction gets them."""

    i: Tile
    j: Tile
    is_pair: Tile
    is_computed: Tile  # This holds exactly once for each pair. Elsewhere its value means nothing.
    key: Tile  # It rises with the distance. In float32 it is t, and in float64 the root of t.
    value: Tile
    target: Tile
    mirrored_target: Tile  # the target of (j, i), in a symmetric problem
