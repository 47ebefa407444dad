"""What becomes of a pair's value. In a symmetric problem a visit stands for both of its orders."""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import INF, penalty
from hyperbolic.kernels.triton.neighbours import keep_nearest, rank_of
from hyperbolic.kernels.triton.prepare import DEPTH, LOWEST_AFTER, LOWEST_UP_TO, STATS
from hyperbolic.kernels.triton.segments import BLOCK
from hyperbolic.kernels.triton.types import Group, Pointer, Tile


@triton.jit
def _read(matrix: Group, i: Tile, j: Tile, mask: Tile, like: Tile) -> Tile:
    values = tl.load(matrix[0] + i.to(tl.int64) * matrix[1] + j.to(tl.int64) * matrix[2], mask, 0)
    if values.dtype == tl.bfloat16:
        values = values.to(tl.float32)
    return values.to(like.dtype)


@triton.jit
def visit(
    value: Tile, path: Tile, matrix: Group, i: Tile, j: Tile, mask: Tile,
    TASK: tl.constexpr, SYMMETRIC: tl.constexpr, L2: tl.constexpr,
) -> Group:  # fmt: skip
    """The loss and weight of a tile, or of one pair per row. `matrix` is (pointer, strides, k)."""
    loss, weight = tl.zeros_like(value), tl.zeros_like(value)
    if TASK == "distances":
        is_own = mask
        if SYMMETRIC:  # Tensor cores round (i, j) and (j, i) differently, so one serves for both.
            is_own = mask & (i <= j)
            tl.store(matrix[0] + j.to(tl.int64) * matrix[1] + i, value, mask & (i < j))
        tl.store(matrix[0] + i.to(tl.int64) * matrix[1] + j, value, is_own)
    elif TASK == "nearest":
        lists = matrix[0] + i.to(tl.int64) * matrix[1]
        if len(value.shape) == 2:
            keep_nearest(lists, matrix[3], value, j, mask)
        else:
            keep_nearest(
                lists[:, None], matrix[3], rank_of(value)[:, None], j[:, None], mask[:, None]
            )
    elif TASK == "gradient":
        weight = _read(matrix, i, j, mask, value)
        if SYMMETRIC:
            weight += _read(matrix, j, i, mask, value)
    elif TASK == "target_loss":
        loss, weight = penalty(value, _read(matrix, i, j, mask, value), L2)
        mirrored = penalty(value, _read(matrix, j, i, mask, value), L2)
        loss, weight = loss + mirrored[0], weight + mirrored[1]
    else:
        loss, weight = penalty(value, path.to(value.dtype), L2)
        loss, weight = 2 * loss, 2 * weight
    return tl.where(mask, loss, 0.0), tl.where(mask, weight, 0.0)


@triton.jit
def tile_paths(
    stats_ptr: Pointer, count: Tile, first_row: Tile, j: Tile, block_start: Tile, between: Tile
) -> Tile:
    """A tile's path lengths, in registers, from the depths in preorder.

    For i < j the path is depth[i] + depth[j] - 2 (min(depth[i+1 .. j]) - 1). The columns lie in the
    block at `block_start`, and `between` is the least depth of the blocks between it and the rows.
    """
    i = first_row + tl.arange(0, BLOCK)
    of_i, of_j = stats_ptr + i.to(tl.int64) * STATS, stats_ptr + j.to(tl.int64) * STATS
    depth_i, depth_j = tl.load(of_i + DEPTH, i < count, 0.0), tl.load(of_j + DEPTH, j < count, 0.0)
    if block_start == first_row:
        lowest = tl.where(i[:, None] == j[None, :], depth_i[:, None] + 1, INF)
        for word in range(first_row + 1, tl.minimum(first_row + BLOCK, count)):
            depth = tl.load(stats_ptr + tl.cast(word, tl.int64) * STATS + DEPTH)
            is_on_the_way = (i < word)[:, None] ^ (j < word)[None, :]
            lowest = tl.where(is_on_the_way, tl.minimum(lowest, depth), lowest)
    else:
        is_after = block_start > first_row
        row_part = tl.load(of_i + tl.where(is_after, LOWEST_AFTER, LOWEST_UP_TO), i < count, 0.0)
        column_part = tl.load(of_j + tl.where(is_after, LOWEST_UP_TO, LOWEST_AFTER), j < count, 0.0)
        lowest = tl.minimum(tl.minimum(row_part, between)[:, None], column_part[None, :])
    return (depth_i + 2)[:, None] + depth_j[None, :] - 2 * lowest


@triton.jit
def pass_block(
    stats_ptr: Pointer, count: Tile, first_row: Tile, block_start: Tile, between: Tile
) -> Tile:
    """`between` for the next block, in the order: the rows' own, those after, those before."""
    last = tl.minimum(block_start + BLOCK, count) - 1
    lowest = tl.minimum(between, tl.load(stats_ptr + last.to(tl.int64) * STATS + LOWEST_UP_TO))
    return tl.where((block_start == first_row) | (last == count - 1), INF, lowest)
