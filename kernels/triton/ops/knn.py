"""The search of `knn`, on the pair engine (`pairs/__init__.py`).

Each program keeps a list of k columns for each of its rows, in registers. It compares pairs by
their keys, which rise with the distance. Of two equal keys, the earlier column wins. The lists of
all splits and both passes are the candidates, which the op measures and hands to `nearest_first`.
Lists too long for the registers are found by sorting the distances of `cdist` instead.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference import knn as reference
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.ops.cdist import cdist
from hyperbolic.kernels.triton.pairs.choices import Reduction, Target
from hyperbolic.kernels.triton.pairs.engine import Engine
from hyperbolic.kernels.triton.pairs.structs import BLOCK, Pairs, Work
from hyperbolic.kernels.triton.scalars import INF, decode, encode
from hyperbolic.kernels.triton.tiles import any_of, folded, load_folded, sum_folded
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile

_NO_COLUMN = tl.constexpr(2**31 - 1)
# A program of `nearest_first` compares this many candidates with so many others at a time.
_RANKED, _OTHERS = tl.constexpr(128), tl.constexpr(16)


class _Arguments(NamedTuple):
    candidates: Pointer  # (segments, rows, splits, 2 passes, k) int64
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
        tl.store(reduction.candidates + at, state.columns, (i < work.rows.count) & (slot < k))


def _nearest_by_sorting(x: Tensor, y: Tensor, indices: Tensor, **space: Any) -> None:
    """Sort all the distances of a few rows at a time."""
    (batch, columns, _), k = y.shape, indices.shape[2]
    rows = max(tuning.for_device(x.device).sorted_distances // max(batch * columns, 1), 1)
    for part, found in zip(x.split(rows, 1), indices.split(rows, 1), strict=True):
        distances = x.new_empty(*part.shape[:2], columns, dtype=working_dtype(x))
        cdist(x=part, y=y, out=distances, **space)
        found.copy_(reference.nearest_first(distances)[..., :k])


@host_function
def nearest_candidates(*, k: int, keys: Tensor, candidates: Tensor, **pairs: Any) -> None:
    """Write each row's `candidates` (B, N, 2 splits k). The lists need no `keys` in memory."""
    if k > tuning.MOST_NEIGHBOURS:
        _nearest_by_sorting(indices=candidates.fill_(_NO_COLUMN.value)[..., :k], **pairs)
        return
    if pairs["x"].dtype == torch.float64:  # There is no fast pass to write half of the lists.
        candidates.fill_(_NO_COLUMN.value)
    engine = Engine(Target(), Nearest(launch.block_size(k, 16, tuning.MOST_NEIGHBOURS)), **pairs)
    splits = candidates.shape[2] // (2 * k)
    engine.visit((None, _Arguments(candidates, encode(k), encode(splits))), splits)


@triton.jit
def _key_of(distances: Tile) -> Tile:
    """A NaN ranks as infinity does. An empty slot has a NaN, and its column puts it last of all."""
    return tl.where(distances < INF, distances, INF)


@triton.jit
def nearest_first_kernel(
    measured: Pointer, candidates: Pointer, distances: Pointer, indices: Pointer,
    rows: Encoded, per_row: Encoded, given_k: Encoded, OTHERS: tl.constexpr,
) -> None:  # fmt: skip
    """Count for each candidate those of its row that are nearer, until all have reached k."""
    count, k = decode(per_row), decode(given_k)
    at = tl.program_id(0).to(tl.int64) * _RANKED + tl.arange(0, _RANKED)[:, None]
    row, exists = at // count, at < decode(rows) * count
    distance, column = tl.load(measured + at, exists, 0.0), tl.load(candidates + at, exists, 0)
    key, rank, first = _key_of(distance), tl.where(exists, 0, k), tl.zeros((), tl.int64)
    while (first < count) & any_of(rank < k):
        # If the slots were in order, Triton would spread each candidate's over many threads.
        slot = first + (folded(OTHERS, 1) ^ 1)
        others, is_read = row * count + slot, (rank < k) & (slot < count)
        keys = _key_of(load_folded(measured + others, is_read))
        is_earlier = load_folded(candidates + others, is_read) < column
        rank += sum_folded((is_read & ((keys < key) | ((keys == key) & is_earlier))).to(tl.int32))
        first += OTHERS
    tl.store(indices + row * k + rank, column, rank < k)
    tl.store(distances + row * k + rank, distance, rank < k)


@host_function
def nearest_first(*, x: Tensor, candidates: Tensor, distances: Tensor, indices: Tensor) -> None:
    """Write the k nearest of each row's candidates (R, C) in order. x has their distances."""
    sizes = map(encode, (*x.shape, indices.shape[1]))
    launch.run(
        nearest_first_kernel, -(-x.numel() // _RANKED.value), x.device,
        x, candidates, distances, indices, *sizes, _OTHERS.value, warps=4,
    )  # fmt: skip
