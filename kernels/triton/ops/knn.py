"""The search of `knn`, on the pair engine (`pairs/__init__.py`).

Each program keeps a list of k columns for each of its rows, in registers. It compares pairs by
their keys, which rise with the distance. Of two equal keys, the earlier column wins. torch's sort
then merges the lists of all splits and both passes, and uses the whole device even for a single
row. Lists too long for the registers are found by sorting the distances of `cdist` instead.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference.knn import nearest_first
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.ops.cdist import cdist
from hyperbolic.kernels.triton.pairs.choices import Reduction, Target
from hyperbolic.kernels.triton.pairs.engine import Engine
from hyperbolic.kernels.triton.pairs.structs import BLOCK, Pairs, Work
from hyperbolic.kernels.triton.scalars import INF, decode, encode
from hyperbolic.kernels.triton.tiles import any_of
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile

_NO_COLUMN = tl.constexpr(2**31 - 1)


class _Arguments(NamedTuple):
    keys: Pointer  # (segments, rows, splits, 2 passes, k) float64: the root of each t
    columns: Pointer  # It has the same shape, in int32.
    k: Encoded
    splits: Encoded


class _Lists(NamedTuple):
    keys: Tile  # (BLOCK, slots): infinity in an empty slot, and -1 in those past k
    columns: Tile  # These all differ, even in empty slots, so that each names its slot.
    farthest: Tile  # each row's largest key


@dataclass(frozen=True)
class Nearest(Reduction):
    """Keeps each row's k nearest columns, in no order."""

    slots: int  # the length of a list: a power of two that is at least k

    @staticmethod
    @triton.jit
    def start(reduction: _Arguments, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> _Lists:
        slot = tl.zeros((BLOCK, 1), tl.int32) + tl.arange(0, PLAN.reduction.slots)[None, :]
        keys = tl.where(slot < decode(reduction.k), INF, -1.0).to(DTYPE)
        return _Lists(keys, -slot + _NO_COLUMN, tl.full((BLOCK, 1), INF, DTYPE))

    @staticmethod
    @triton.jit
    def add(
        reduction: _Arguments, state: _Lists, work: Work, pairs: Pairs, PLAN: tl.constexpr
    ) -> tuple[_Lists, Tile]:
        """Let every row swap its farthest entry for its nearest new column, until none gains."""
        new_keys = pairs.key
        if new_keys.dtype == tl.float64:  # A NaN comes after every distance, but fills a slot.
            last = tl.full(new_keys.shape, 2.0**1023, tl.float64)
            new_keys = tl.where(new_keys < INF, new_keys, last)
        new_keys = tl.where(pairs.is_computed, new_keys, INF)
        keys, columns, farthest = state.keys, state.columns, state.farthest
        least = tl.min(new_keys, 1, keep_dims=True)
        has_nearer = any_of(least < farthest)
        if has_nearer:  # A bare `while` would keep Triton from pipelining the loop over tiles.
            while has_nearer:
                column = tl.min(tl.where(new_keys == least, pairs.j, _NO_COLUMN), 1, keep_dims=True)
                evicted = tl.max(tl.where(keys == farthest, columns, -1), 1, keep_dims=True)
                is_replaced = columns == tl.where(least < farthest, evicted, -1)
                keys = tl.where(is_replaced, least, keys)
                columns = tl.where(is_replaced, column, columns)
                new_keys = tl.where(pairs.j == column, INF, new_keys)
                least = tl.min(new_keys, 1, keep_dims=True)
                farthest = tl.max(keys, 1, keep_dims=True)
                has_nearer = any_of(least < farthest)
        return _Lists(keys, columns, farthest), pairs.target

    @staticmethod
    @triton.jit
    def store(
        reduction: _Arguments, state: _Lists, work: Work, PASS: tl.constexpr, PLAN: tl.constexpr
    ) -> None:
        i = work.first_row + tl.arange(0, BLOCK)[:, None]
        slot, k = tl.arange(0, PLAN.reduction.slots)[None, :], decode(reduction.k)
        split = (work.rows.start + i) * decode(reduction.splits) + work.split
        at = (split * 2 + PASS) * k + slot
        is_stored = (i < work.rows.count) & (slot < k)
        keys = state.keys if PASS == 1 else tl.sqrt(state.keys.to(tl.float64))
        tl.store(reduction.keys + at, keys, is_stored)
        tl.store(reduction.columns + at, state.columns, is_stored)


def _nearest_by_sorting(x: Tensor, y: Tensor, indices: Tensor, **space: Any) -> None:
    """Sort all the distances of a few rows at a time."""
    (batch, columns, _), k = y.shape, indices.shape[2]
    rows = max(tuning.for_device(x.device).sorted_distances // max(batch * columns, 1), 1)
    for part, found in zip(x.split(rows, 1), indices.split(rows, 1), strict=True):
        distances = x.new_empty(*part.shape[:2], columns, dtype=working_dtype(x))
        cdist(x=part, y=y, out=distances, **space)
        found.copy_(nearest_first(distances)[..., :k])


@host_function
def nearest(*, k: int, indices: Tensor, **pairs: Any) -> None:
    """Write each row's k nearest columns into `indices` (B, N, k)."""
    if k > tuning.MOST_NEIGHBOURS:
        _nearest_by_sorting(indices=indices, **pairs)
        return
    engine = Engine(Target(), Nearest(launch.block_size(k, 16, tuning.MOST_NEIGHBOURS)), **pairs)
    splits = engine.splits()
    shape = *indices.shape[:2], splits * 2 * k
    # The lists start empty, since float64 has no fast pass to write half of them.
    keys = indices.new_full(shape, torch.inf, dtype=torch.float64)
    columns = indices.new_empty(shape, dtype=torch.int32)
    engine.visit((None, _Arguments(keys, columns, encode(k), encode(splits))), splits)
    columns, by_column = columns.sort()
    by_key = keys.gather(2, by_column).argsort(dim=2, stable=True)
    indices.copy_(columns.gather(2, by_key[..., :k]))
