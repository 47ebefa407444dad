"""Each row's k nearest points so far, as an unordered list of (distance, index) in float64."""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import INF
from hyperbolic.kernels.triton.types import Group, Pointer, Tile

_CHUNK = tl.constexpr(16)
_NOWHERE = tl.constexpr(2**31 - 1)


@triton.jit
def rank_of(distance: Tile) -> Tile:
    """NaN ranks after every distance, and before an empty place."""
    return tl.where(distance < INF, distance, tl.full(distance.shape, 2.0**1023, tl.float64))


@triton.jit
def _farthest(lists: Pointer, k: Tile, is_row: Tile) -> Group:
    farthest, place = tl.full(is_row.shape, -1, tl.float64), tl.zeros(is_row.shape, tl.int32)
    for at in range(0, k, _CHUNK):
        slot = at + tl.arange(0, _CHUNK)[None, :]
        kept = tl.load(lists + 2 * slot, is_row & (slot < k), -1.0)
        largest = tl.max(kept, 1, keep_dims=True)
        first = tl.min(tl.where(kept == largest, slot, _NOWHERE), 1, keep_dims=True)
        farthest, place = tl.maximum(farthest, largest), tl.where(largest > farthest, first, place)
    return farthest, place


@triton.jit
def keep_nearest(lists: Pointer, k: Tile, distances: Tile, j: Tile, mask: Tile) -> None:
    """Every row takes its nearest column at once, until none has one that beats its list."""
    distances = tl.where(mask, distances, INF)
    is_row = tl.max(mask.to(tl.int32), 1, keep_dims=True) > 0
    while tl.max(is_row.to(tl.int32)) > 0:
        tl.debug_barrier()  # Other threads wrote the lists,
        farthest, place = _farthest(lists, k, is_row)
        nearest = tl.min(distances, 1, keep_dims=True)
        column = tl.min(tl.where(distances == nearest, j, _NOWHERE), 1, keep_dims=True)
        is_row &= nearest < farthest
        tl.debug_barrier()  # and may still be reading them.
        tl.store(lists + 2 * place, nearest, is_row)
        tl.store(lists + 2 * place + 1, column, is_row)
        distances = tl.where(j == column, INF, distances)
