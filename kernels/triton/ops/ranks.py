"""The kernel of `ranks`, on the pair engine (`pairs/__init__.py`).

Each row has some thresholds, and the kernel counts the row's pairs below each of them. The
thresholds of one row are contiguous, in descending order. All rows of a tile go down theirs at
once, and a row stops at the first that none of its pairs is below. A fast pair that is too near a
threshold to tell is borderline, and goes to the close pass.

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
    """Return where the thresholds of the rows i begin, and where they end."""
    first, is_row = work.rows.index * decode(reduction.per_segment), i < work.rows.count
    begin = first + tl.load(reduction.starts + i, is_row, 0)
    return begin, first + tl.load(reduction.starts + i + 1, is_row, 0)


class Count(Reduction):
    """Counts the included pairs below each threshold."""

    HAS_BORDERLINE = True

    @staticmethod
    @triton.jit
    def is_borderline(reduction: _Arguments, work: Work, i: Tile, t: Tile) -> Tile:
        """Return which pairs have their t in the band around one of their row's thresholds."""
        at, end = _thresholds_of(reduction, work, i)
        least, is_near = tl.min(t, 1, keep_dims=True), tl.zeros(t.shape, tl.int1)
        # A bare `while` would keep Triton from pipelining the loop over tiles.
        if any_of(at < end):
            while any_of(at < end):
                low = tl.load(reduction.bands + 2 * at, at < end, INF)
                high = tl.load(reduction.bands + 2 * at + 1, at < end, 0.0)
                is_near |= (t >= low) & (t < high)
                at = tl.where(least < low, at + 1, end)
        return is_near

    @staticmethod
    @triton.jit
    def add(
        reduction: _Arguments, state: Tile, work: Work, pairs: Pairs, PLAN: tl.constexpr
    ) -> tuple[Tile, Tile]:
        keys = tl.where(pairs.is_computed & (pairs.target > 0), pairs.key, INF)
        at, end = _thresholds_of(reduction, work, pairs.i)
        counts = reduction.counts + work.rows.index * decode(reduction.unused_counts)
        if any_of(at < end):
            while any_of(at < end):
                if keys.dtype == tl.float64:
                    limit = tl.load(reduction.thresholds + at, at < end, 0.0)
                else:  # No fast pair lies in the band, so its lower end will do.
                    limit = tl.load(reduction.bands + 2 * at, at < end, 0.0)
                count = tl.sum((keys < limit).to(tl.int32), 1, keep_dims=True)
                tl.atomic_add(counts + at, count.to(tl.int64), count > 0, "relaxed")
                at = tl.where(count > 0, at + 1, end)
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
