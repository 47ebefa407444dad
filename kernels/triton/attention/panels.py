"""An item's points, the few of them that a tile holds, and the two products of such panels.

In float32, a point's high halves are whole numbers at every width, as those of narrow points are in
`pairs/gram.py`. A logit needs only a small error beside the points' norms, which that gives.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.attention.structs import (
    ATTRIBUTES,
    BLOCK,
    UNIT,
    Points,
    working,
    zeros,
)
from hyperbolic.kernels.triton.pairs import gram
from hyperbolic.kernels.triton.scalars import decode
from hyperbolic.kernels.triton.types import Pointer, Struct, Tile

_IS_INTERPRETED = tl.constexpr(launch.IS_INTERPRETED)


class View(NamedTuple):
    """One item's part of some `Points`."""

    coordinates: Pointer
    stride: Tile
    count: Tile
    padded_count: Tile
    width: Tile  # Both widths are constants to the compiler.
    padded_width: Tile
    halves: Pointer  # It has a meaning only in float32.
    attributes: Pointer  # They have the dtype of the launch.


class Panel(NamedTuple):
    view: View
    first: Tile  # In float32 the points are consecutive, from this one on.
    index: Tile  # (count, 1)
    at: Tile  # the same, but (1, count) if these are not the program's own points
    chunk: Struct  # the program's chunk of coordinates: `gram.Halves`, or a tile in float64


@triton.jit
def view_of(points: Points, item: Tile, WIDTH: tl.constexpr, PLAN: tl.constexpr) -> View:
    group, count = item // decode(points.sharers), decode(points.count).to(tl.int32)
    width, padded_count = tl.full((), WIDTH, tl.int32), tl.cdiv(count, BLOCK).to(tl.int64) * BLOCK
    padded_width = tl.maximum(tl.cdiv(width, PLAN.chunk), 1) * PLAN.chunk
    if PLAN.is_exact:
        halves, attributes = points.doubles, points.doubles
    else:
        halves, attributes = points.halves + group * padded_count * 2 * padded_width, points.singles
    return View(
        points.coordinates + group * decode(points.item_stride) * WIDTH,
        decode(points.point_stride) * WIDTH, count, padded_count, width, padded_width,
        halves, attributes + item * ATTRIBUTES * padded_count,
    )  # fmt: skip


@triton.jit
def attribute(panel: Panel, WHICH: tl.constexpr) -> Tile:
    """Return an attribute of each point, shaped to broadcast over the tile."""
    return tl.load(panel.view.attributes + WHICH * panel.view.padded_count + panel.at)


@triton.jit
def converted(loaded: Tile, PLAN: tl.constexpr) -> Tile:
    """Convert what was loaded to the dtype of the launch.

    Triton 3.6 fails to compile a product in float64 if it can trace an operand back to a load of
    fewer than 32 bits. An instruction that claims a side effect ends the trace.
    """
    if loaded.dtype.primitive_bitwidth < 32:
        loaded = loaded.to(tl.float32)
        loaded = (
            tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [loaded], tl.float32, False, 1)
            if PLAN.is_exact and not _IS_INTERPRETED
            else loaded
        )
    return working(loaded, PLAN)


@triton.jit
def _as_given(view: View, index: Tile, column: Tile, PLAN: tl.constexpr) -> Tile:
    is_there = (index < view.count) & (column < view.width)
    return converted(tl.load(view.coordinates + index * view.stride + column, is_there, 0.0), PLAN)


@triton.jit
def coordinates(view: View, index: Tile, column: Tile, PLAN: tl.constexpr) -> Tile:
    """Return these coordinates, or 0 for a point that is out of range."""
    unit = tl.load(view.attributes + UNIT * view.padded_count + index)
    return tl.where(unit == 0, 0.0, _as_given(view, index, column, PLAN))


@triton.jit
def multiple(factor: Tile, view: View, index: Tile, column: Tile, PLAN: tl.constexpr) -> Tile:
    """Return a multiple of each point. The factor 0 gives 0, even if the point is not finite."""
    return tl.where(factor == 0, 0.0, factor * _as_given(view, index, column, PLAN))


@triton.jit
def _load_chunk(view: View, first: Tile, index: Tile, offset: Tile, PLAN: tl.constexpr) -> Struct:
    column = offset + tl.arange(0, PLAN.chunk)[None, :]
    if PLAN.is_exact:
        chunk = coordinates(view, index, column, PLAN)
    else:
        corner = view.halves + first.to(tl.int64) * (2 * view.padded_width)
        high = corner + (tl.arange(0, index.shape[0])[:, None] * (2 * view.padded_width) + column)
        chunk = gram.Halves(tl.load(high), tl.load(high + view.padded_width))
    return chunk


@triton.jit
def load_panel(
    view: View, first: Tile, index: Tile, offset: Tile, IS_OWN: tl.constexpr, PLAN: tl.constexpr
) -> Panel:
    """Load the points `index`, with their chunk at `offset`, or their last if they end sooner."""
    offset = tl.minimum(offset, view.padded_width - PLAN.chunk) if PLAN.is_wide else 0
    chunk = _load_chunk(view, first, index[:, None], offset, PLAN)
    return Panel(view, first, index[:, None], index[:, None] if IS_OWN else index[None, :], chunk)


@triton.jit
def _chunk_dots(own: Struct, others: Struct, PLAN: tl.constexpr) -> Tile:
    if PLAN.is_exact:
        products = tl.dot(own, tl.trans(others))
    else:
        products = gram.product(own, gram.Halves(tl.trans(others.high), tl.trans(others.low)), True)
    return products


@triton.jit
def dots(own: Panel, others: Panel, PLAN: tl.constexpr) -> Tile:
    """Return the dot product of each pair."""
    if PLAN.is_wide:
        products = zeros(PLAN.others, PLAN)
        for offset in tl.range(0, own.view.padded_width, PLAN.chunk, num_stages=PLAN.stages):
            products += _chunk_dots(
                _load_chunk(own.view, own.first, own.index, offset, PLAN),
                _load_chunk(others.view, others.first, others.index, offset, PLAN),
                PLAN,
            )
    else:
        products = _chunk_dots(own.chunk, others.chunk, PLAN)
    if not PLAN.is_exact:
        products = products * attribute(own, UNIT) * attribute(others, UNIT)
    return products


@triton.jit
def weighted_sum(weights: Tile, others: Panel, PLAN: tl.constexpr) -> Tile:
    """Return the sum over one tile. Tensor cores truncate, so the caller adds up the tiles."""
    if PLAN.is_exact:
        total = tl.dot(weights, others.chunk)
    else:
        unit, halves = gram.split_weights(weights * attribute(others, UNIT))
        total = unit * gram.product(halves, others.chunk)
    return total
