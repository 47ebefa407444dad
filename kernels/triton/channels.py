"""Finds the points of a contiguous array (items, width, positions), as the layers' ops pass it.

A tile has some points down its rows, and a chunk of their coordinates across its columns. If the
array has one position, each point is contiguous. Otherwise each coordinate is contiguous over the
positions of an item, and a tile stays within one item. Triton then sees which axis is contiguous,
and gives adjacent threads adjacent memory in both formats.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton.scalars import decode, encode
from hyperbolic.kernels.triton.tiles import widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile
from hyperbolic.kernels.tuning import Tuning


class Channels(NamedTuple):
    width: Encoded
    run: Encoded  # This many points follow one another evenly: all the rows, or an item's.
    tiles: Encoded


class Points(NamedTuple):
    """The points of one tile. The first three fields are (POINTS, 1)."""

    index: Tile
    is_point: Tile
    start: Tile  # the offset of the first coordinate
    width: Tile
    run: Tile


def channels_of(x: Tensor, tuned: Tuning) -> tuple[Channels, int, tuple[bool, int, int]]:
    """Return a kernel's `Channels`, the number of tiles, and its last three constants."""
    items, width, positions = x.shape
    runs, run = (1, items) if positions == 1 else (items, positions)
    tiles = runs * -(-run // tuned.layer_points)
    constants = positions == 1, tuned.layer_points, tuned.layer_chunk
    return Channels(*map(encode, (width, run, tiles))), tiles, constants


@triton.jit
def points_of(layout: Channels, tile: Tile, HAS_ROWS: tl.constexpr, POINTS: tl.constexpr) -> Points:
    width, run, place = decode(layout.width), decode(layout.run), tl.arange(0, POINTS)[:, None]
    if HAS_ROWS:
        position = tile * POINTS + place
        index, start = position, position * width
    else:
        per_item = tl.cdiv(run, POINTS)
        item, position = tile // per_item, tile % per_item * POINTS + place
        index, start = item * run + position, item * width * run + position
    return Points(index, position < run, start, width, run)


@triton.jit
def locate(points: Points, column: Tile, HAS_ROWS: tl.constexpr) -> tuple[Tile, Tile]:
    """Return the offsets of these coordinates of the points, and the mask of those that exist."""
    offsets = points.start + (column if HAS_ROWS else column * points.run)
    return offsets, points.is_point & (column < points.width)


@triton.jit
def load_wide(at: Pointer, mask: Tile) -> Tile:
    """Load a tile as float64, with 0 where the mask is false."""
    return widen(tl.load(at, mask, 0.0))
