"""The pass over points that comes before the pass over pairs.

It centres each segment, which leaves gaps as they are and keeps a tight cluster on the tensor
cores, and it does all float64 work that a fast pair needs.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import INF, curvature_of, margin_of
from hyperbolic.kernels.triton.rows import widen
from hyperbolic.kernels.triton.segments import BLOCK, locate, rows_at
from hyperbolic.kernels.triton.types import Pointer, Tile

# Per point: 1 / margin, the centred squared norm, its part of the bound on a fast gap, and
# |x|² / margin. For trees: its depth, and the least depths up to it and after it within its block.
A, CENTRED, BOUND, SHARE, DEPTH, LOWEST_UP_TO, LOWEST_AFTER = map(tl.constexpr, range(7))
STATS = tl.constexpr(8)
_CENTRE_POINTS = tl.constexpr(32)
_CHUNK = tl.constexpr(16)


@triton.jit
def _tame(v: Tile) -> Tile:
    """A point with such a coordinate is not fast, and its weights of 0 must not meet a NaN."""
    return tl.where(tl.abs(v) < 2.0**40, v, 0.0).to(tl.float32)


@triton.jit(
    do_not_specialize=["segments", "size", "anchor_size", "c_bits"],
    do_not_specialize_on_alignment=["lengths_ptr", "offsets_ptr", "order_ptr", "depth_ptr"],
)
def prepare_kernel(
    x_ptr: Pointer, anchor_ptr: Pointer, centred_ptr: Pointer, stats_ptr: Pointer,
    norm2_ptr: Pointer,
    segments: tl.int64, size: tl.int64, anchor_size: tl.int64, width: Tile, padded_width: Tile,
    closeness: Tile,
    lengths_ptr: Pointer, offsets_ptr: Pointer, order_ptr: Pointer, depth_ptr: Pointer,
    c_ptr: Pointer, c_bits: tl.int64,
) -> None:  # fmt: skip
    """The centre is the mean of the segment's first points in `anchor`, which both sides share."""
    slot = tl.program_id(0).to(tl.int64)
    segment, start, count, first, _ = locate(slot, segments, size, lengths_ptr, offsets_ptr)
    index = first + tl.arange(0, BLOCK)
    position, is_point = start + index, index < count
    row = rows_at(order_ptr, start, count, index)
    sample = tl.arange(0, _CENTRE_POINTS)
    if anchor_ptr is None:
        sample_ptr, in_sample = x_ptr + (start + sample) * width, sample < count
    else:
        sample_ptr, in_sample = (
            anchor_ptr + (segment * anchor_size + sample) * width,
            sample < anchor_size,
        )
    sample_size = tl.maximum(tl.sum(in_sample.to(tl.float32), 0), 1.0)

    norm2, centred_norm2 = tl.zeros((BLOCK,), tl.float64), tl.zeros((BLOCK,), tl.float64)
    excess = tl.zeros((BLOCK,), tl.float64)
    for at in range(0, padded_width, _CHUNK):
        column = at + tl.arange(0, _CHUNK)[None, :]
        x = widen(
            tl.load(
                x_ptr + row[:, None] * width + column, is_point[:, None] & (column < width), 0.0
            )
        )
        # A compensated sum: the margin is what the norm leaves of 1.
        term = tl.sum(x * x, 1) - excess
        excess, norm2 = ((norm2 + term) - norm2) - term, norm2 + term
        if centred_ptr is not None:
            points = tl.load(
                sample_ptr[:, None] + column, in_sample[:, None] & (column < width), 0.0
            )
            centred = _tame(x) - tl.sum(_tame(points.to(tl.float32)), 0)[None, :] / sample_size
            tl.store(
                centred_ptr + position[:, None] * padded_width + column, centred, is_point[:, None]
            )
            centred_norm2 += tl.sum(widen(centred) * widen(centred), 1)

    c = curvature_of(c_ptr, c_bits)
    a = 1 / margin_of(c, norm2, float("nan"))[0]
    # As FastRange in csrc/formulas/pairs.h.
    is_fast = (a <= 2.0**24) & (tl.maximum(norm2 * a * a, c) <= 2.0**70)
    stats = stats_ptr + position * STATS
    tl.store(norm2_ptr + position, norm2, is_point)
    tl.store(stats + A, tl.where(is_fast, a, 0.0), is_point)
    tl.store(stats + CENTRED, centred_norm2, is_point)
    tl.store(stats + BOUND, tl.where(is_fast, closeness * centred_norm2 + 2.0**-90, INF), is_point)
    tl.store(stats + SHARE, tl.where(is_fast, a * norm2, 0.0), is_point)
    if depth_ptr is not None:
        depth = tl.where(is_point, tl.load(depth_ptr + position, is_point, 0).to(tl.float32), INF)
        is_after = index[None, :] > index[:, None]
        tl.store(stats + DEPTH, depth, is_point)
        tl.store(stats + LOWEST_UP_TO, tl.min(tl.where(is_after, INF, depth[None, :]), 1), is_point)
        tl.store(stats + LOWEST_AFTER, tl.min(tl.where(is_after, depth[None, :], INF), 1), is_point)
