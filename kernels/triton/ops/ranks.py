"""The kernel of `ranks`, on the pair engine (`pairs/__init__.py`).

Each row has some thresholds, which are contiguous, in descending order. The kernel counts each pair
once, for the lowest threshold of its row that it is below. All rows of a tile do so at once, in
rounds. In each, a row finds the threshold of its farthest remaining pair by binary search, and
takes all the pairs that share it. A fast pair that is too near a threshold to tell is borderline,
and goes to the close pass.

The counts are added atomically. They are integers, so the order of the additions does not matter.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.pairs.choices import Reduction
from hyperbolic.kernels.triton.pairs.engine import Engine
from hyperbolic.kernels.triton.pairs.structs import Pairs, Work
from hyperbolic.kernels.triton.scalars import INF, decode, encode
from hyperbolic.kernels.triton.targets.included import Exclusions, Included
from hyperbolic.kernels.triton.tiles import any_of
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile


class _Arguments(NamedTuple):
    starts: Pointer  # (rows + 1): where each row's thresholds begin
    thresholds: Pointer  # (segments, K) float64: the root of t at each
    bands: Pointer  # (segments, K, 2): the range of t around each in which a pair is borderline
    counts: Pointer  # (segments, parts, K) int64, of which only the first part is added to
    per_segment: Encoded  # K
    unused_counts: Encoded  # (parts - 1) K


@triton.jit
def _thresholds_of(reduction: _Arguments, work: Work, i: Tile) -> tuple[Tile, Tile]:
    """Return where the thresholds of the rows i begin, and how many they have."""
    begin = tl.load(reduction.starts + i, i < work.rows.count, 0)
    count = tl.load(reduction.starts + i + 1, i < work.rows.count, 0) - begin
    return work.rows.index * decode(reduction.per_segment) + begin, count.to(tl.int32)


@triton.jit
def _below_first(keys: Tile, limits: Pointer, count: Tile) -> Tile:
    """Return the keys with -1 for those that are below no limit, which marks a pair as done."""
    return tl.where(keys < tl.load(limits, count > 0, -INF), keys, -1.0)


@triton.jit
def _next_round(
    keys: Tile, limits: Pointer, count: Tile, STRIDE: tl.constexpr
) -> tuple[Tile, Tile]:
    """Return the lowest of each row's limits above its largest key, and which keys share that."""
    largest, undecided = tl.max(keys, 1, keep_dims=True), tl.max(count) - 1
    at = tl.zeros(largest.shape, tl.int32)
    while undecided > 0:
        probe = at + ((undecided + 1) >> 1)
        limit = tl.load(limits + probe.to(tl.int64) * STRIDE, probe < count, -INF)
        at = tl.where(largest < limit, probe, at)
        undecided >>= 1
    return at, keys >= tl.load(limits + (at + 1).to(tl.int64) * STRIDE, at + 1 < count, 0.0)


class Count(Reduction):
    """Counts each included pair for the lowest threshold that it is below."""

    HAS_BORDERLINE = True

    @staticmethod
    @triton.jit
    def is_borderline(reduction: _Arguments, work: Work, i: Tile, t: Tile) -> Tile:
        """Return which pairs have their t in the band around one of their row's thresholds."""
        first, count = _thresholds_of(reduction, work, i)
        lows, is_near = reduction.bands + 2 * first, tl.zeros(t.shape, tl.int1)
        t = _below_first(t, lows + 1, count)
        if any_of(t >= 0):  # A bare `while` would keep Triton from pipelining the loop over tiles.
            while any_of(t >= 0):
                at, is_taken = _next_round(t, lows + 1, count, 2)
                is_near |= is_taken & (t >= tl.load(lows + 2 * at.to(tl.int64), count > 0, INF))
                t = tl.where(is_taken, -1.0, t)
        return is_near

    @staticmethod
    @triton.jit
    def add(
        reduction: _Arguments, state: Tile, work: Work, pairs: Pairs, PLAN: tl.constexpr
    ) -> tuple[Tile, Tile]:
        first, count = _thresholds_of(reduction, work, pairs.i)
        # No fast pair lies in a band, so in float32 the band's lower end will do.
        STRIDE: tl.constexpr = 1 if pairs.key.dtype == tl.float64 else 2
        limits = (reduction.thresholds if STRIDE == 1 else reduction.bands) + STRIDE * first
        keys = tl.where(pairs.is_computed & (pairs.target > 0), pairs.key, INF)
        keys = _below_first(keys, limits, count)
        counts = reduction.counts + work.rows.index * decode(reduction.unused_counts) + first
        if any_of(keys >= 0):
            while any_of(keys >= 0):
                at, is_taken = _next_round(keys, limits, count, STRIDE)
                taken = tl.sum(is_taken.to(tl.int32), 1, keep_dims=True)
                tl.atomic_add(counts + at, taken.to(tl.int64), taken > 0, "relaxed")
                keys = tl.where(is_taken, -1.0, keys)
        return state, pairs.target


@host_function
def ranks(
    *, excluded_starts: Tensor | None, excluded: Tensor | None, threshold_starts: Tensor,
    thresholds: Tensor, bands: Tensor, counts: Tensor, **pairs: Any,
) -> None:  # fmt: skip
    """Add to `counts`. The arrays are contiguous, with the shapes that `_Arguments` gives."""
    engine, (_, parts, count) = Engine(Included(), Count(), **pairs), counts.shape
    sizes = encode(count), encode((parts - 1) * count)
    reduction = _Arguments(threshold_starts, thresholds, bands, counts, *sizes)
    engine.visit((Exclusions(excluded_starts, excluded), reduction), engine.splits())
