"""Each row's k nearest columns, as an unordered list in registers. Of equals, the first wins."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton.pairs.places import BLOCK, Job, Pairs
from hyperbolic.kernels.triton.space import INF, seal, unseal
from hyperbolic.kernels.triton.tiles import any_of
from hyperbolic.kernels.triton.types import Pointer, Sealed, Tile

MIRRORS = False
MOST = 32  # neighbours
_NOWHERE = tl.constexpr(2**31 - 1)


class Arguments(NamedTuple):
    ranks: Pointer  # (segments, rows, splits, 2 passes, k) float64
    columns: Pointer  # the same, int32
    k: Sealed
    splits: Sealed


class Lists(NamedTuple):
    ranks: Tile  # (BLOCK, kept): infinity in an empty place, and -1 in those past k
    columns: Tile  # all different
    farthest: Tile


@triton.jit
def start(reduction: Arguments, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> Lists:
    place = tl.zeros((BLOCK, 1), tl.int32) + tl.arange(0, PLAN.kept)[None, :]
    ranks = tl.where(place < unseal(reduction.k), INF, -1.0).to(DTYPE)
    return Lists(ranks, -place + _NOWHERE, tl.full((BLOCK, 1), INF, DTYPE))


@triton.jit
def add(
    reduction: Arguments, state: Lists, job: Job, pairs: Pairs, PLAN: tl.constexpr
) -> tuple[Lists, Tile]:
    """Every row takes its nearest column at once, until none has one that beats its list."""
    offered = pairs.rank
    if offered.dtype == tl.float64:  # NaN ranks after every distance, and before an empty place.
        offered = tl.where(offered < INF, offered, tl.full(offered.shape, 2.0**1023, tl.float64))
    offered = tl.where(pairs.is_served, offered, INF)
    ranks, columns, farthest = state.ranks, state.columns, state.farthest
    nearest = tl.min(offered, 1, keep_dims=True)
    goes_on = any_of(nearest < farthest)
    if goes_on:  # With the `while` directly in it, Triton would not pipeline the loop over tiles.
        while goes_on:
            column = tl.min(tl.where(offered == nearest, pairs.j, _NOWHERE), 1, keep_dims=True)
            evicted = tl.max(tl.where(ranks == farthest, columns, -1), 1, keep_dims=True)
            is_replaced = columns == tl.where(nearest < farthest, evicted, -1)
            ranks = tl.where(is_replaced, nearest, ranks)
            columns = tl.where(is_replaced, column, columns)
            offered = tl.where(pairs.j == column, INF, offered)
            nearest, farthest = tl.min(offered, 1, keep_dims=True), tl.max(ranks, 1, keep_dims=True)
            goes_on = any_of(nearest < farthest)
    return Lists(ranks, columns, farthest), pairs.target


@triton.jit
def finish(
    reduction: Arguments, state: Lists, job: Job, PASS: tl.constexpr, PLAN: tl.constexpr
) -> None:
    i, place = job.first_row + tl.arange(0, BLOCK)[:, None], tl.arange(0, PLAN.kept)[None, :]
    k = unseal(reduction.k)
    at = (((job.rows.start + i) * unseal(reduction.splits) + job.split) * 2 + PASS) * k + place
    is_kept = (i < job.rows.count) & (place < k)
    ranks = state.ranks if PASS == 1 else tl.sqrt(state.ranks.to(tl.float64))
    tl.store(reduction.ranks + at, ranks, is_kept)
    tl.store(reduction.columns + at, state.columns, is_kept)


def empty_lists(x: Tensor, k: int, splits: int) -> Arguments:
    shape = *x.shape[:2], splits * 2 * k
    ranks = x.new_full(shape, math.inf, dtype=torch.float64)  # float64 has no first pass.
    return Arguments(ranks, x.new_empty(shape, dtype=torch.int32), seal(k), seal(splits))


def merge_lists(lists: Arguments, k: int) -> Tensor:
    """With torch's sort, which uses the whole device even for a single row."""
    columns, by_column = lists.columns.sort()
    by_rank = lists.ranks.gather(2, by_column).argsort(dim=2, stable=True)
    return columns.gather(2, by_rank[..., :k]).long()
