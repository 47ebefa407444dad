"""`ranks`: where given pairs rank among the distances of their rows, with no array over all pairs.

Each ranked pair sets a threshold for its row, just beyond its own distance, so that its ties are
below the threshold too. The kernel counts each pair of the row once, for the lowest threshold that
it is below, and running sums of those counts give the ranks. It compares pairs by
t = sinh²(sqrt(c) d / 2) / c, which rises with the distance d and is cheaper to compute. A pair
whose fast t is too near a threshold to tell is borderline, and is computed again exactly, so that
a count is right to float64's precision whatever the dtype of the points.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic._core import checks
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._ops import exclusions
from hyperbolic._ops.arguments import flat_batch, folded, for_kernel, per_row
from hyperbolic._ops.indexed_dist import IndexedDist, measure_pairs, sort_stably
from hyperbolic._ops.rows import distance_call, rows_op
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Tensors, working_dtype
from hyperbolic.kernels.reference import ranks as reference
from hyperbolic.kernels.reference.parts import Computation

_MOST_PARTIAL_COUNTS = 1 << 22  # The columns are split no further than this many counts allow.
_LOWEST_THRESHOLD = torch.finfo(torch.float64).tiny  # Points that coincide must be below it.
# A fast t is off by less than this fraction of itself, with room to spare.
_BORDERLINE = {torch.float32: 2.0**-14, torch.float64: 2.0**-34}


class Ranks(NamedTuple):
    """The result is (B, K) in int64: 1 + how many other pairs of the row are at least as near."""

    x: Tensor  # (B, N, D)
    y: Tensor  # (B, M, D)
    pairs: Tensor  # (2, K) in int64: the rows and the columns of the pairs to rank
    exclude: Tensor | None  # (2, E) in int64: the pairs that count against no other
    c: Tensor  # 0-d or (B,)
    geometry: Geometry


def _thresholds(backend: Backend, call: Ranks) -> Tensor:
    """Return the root of t at each pair's threshold, (B, K). A NaN gets infinity, so ranks last."""
    x, y, pairs, _, c, geometry = call

    def measure(x: Tensor, y: Tensor, pairs: Tensor) -> Tensor:
        return measure_pairs(backend, IndexedDist(x, y, pairs, None, c, geometry), torch.float64)

    radii = []
    if geometry == "ball":
        origin, zeros = x.new_zeros(len(x), 1, x.shape[2]), torch.zeros_like(pairs[0])
        ends = zip((x, y), pairs, strict=True)
        radii = [measure(points, origin, torch.stack([at, zeros])) for points, at in ends]
    of_items = c[:, None] if c.ndim else c
    half = reference.plus_rounding(measure(x, y, pairs), radii, of_items) / 2
    root_c = of_items.sqrt()
    roots = torch.where(half * root_c < 1e-9, half, (half * root_c).sinh() / root_c)
    return roots.nan_to_num(math.inf, math.inf).clamp(min=_LOWEST_THRESHOLD)


def _bands(roots: Tensor, dtype: torch.dtype) -> Tensor:
    """Return (B, K, 2): for each threshold, the range of t in which a pair is borderline."""
    t, error = roots.square(), _BORDERLINE[dtype]
    high = (t * (1 + error)).clamp(min=torch.finfo(dtype).tiny)
    return torch.stack([t * (1 - error), high], -1).to(dtype)


def _exclusions(call: Ranks) -> tuple[exclusions.Exclusions, Tensor | bool]:
    """Return the excluded pairs as the kernels take them, and which ranked pairs are among them."""
    if call.exclude is None or not call.exclude.shape[1]:
        return exclusions.NO_EXCLUSIONS, False
    rows, columns = call.x.shape[1], call.y.shape[1]
    keys = exclusions.sorted_keys(call.exclude, columns)
    ranked = torch.add(call.pairs[1], call.pairs[0], alpha=columns)
    # `torch.isin` would sort again, and on a GPU it would wait for the device.
    is_excluded = keys.take(torch.searchsorted(keys[:-1], ranked)) == ranked
    return exclusions.from_keys(keys, rows, columns), is_excluded


class RanksOp(Op[Ranks]):
    name, call = "ranks", Ranks
    batched = "x", "y", "c"

    def reference(self, call: Ranks) -> Computation:
        return reference.ranks(*call)

    def allocate(self, call: Ranks, needs: Needs) -> Tensors:
        return (call.pairs.new_empty(call.x.shape[0], call.pairs.shape[1]),)

    def check_values(self, call: Ranks) -> None:
        rows, columns = call.x.shape[1], call.y.shape[1]
        if call.pairs.is_cpu or not rows * columns:  # With no points, no index is in range.
            checks.pair_values("pairs", call.pairs, rows, columns)
            if call.exclude is not None:
                checks.pair_values("exclude", call.exclude, rows, columns)

    def forward(self, backend: Backend, call: Ranks, needs: Needs) -> Tensors:
        """The thresholds of one row are contiguous, in descending order.

        `threshold_starts` (N + 1,) says where each row's begin. The kernel adds to `counts`, which
        is (B, splits, K).
        """
        batch, count = call.x.shape[0], call.pairs.shape[1]
        if not batch * count:
            return self.allocate(call, needs)
        x, y = backend.points(call.x), backend.points(call.y)
        unsorted = _thresholds(backend, call._replace(x=x, y=y))
        # Positive floats are in the order of their bits, and integers sort faster.
        _, descending = sort_stably(-unsorted.view(torch.int64))
        rows, by_row = sort_stably(call.pairs[0].take(descending))
        order = descending.gather(1, by_row)
        thresholds = unsorted.gather(1, order)
        starts = torch.searchsorted(rows[0], torch.arange(call.x.shape[1] + 1, device=rows.device))
        (excluded_starts, excluded), is_excluded = _exclusions(call)

        splits = min(backend.splits(x, y), max(_MOST_PARTIAL_COUNTS // (batch * count), 1))
        counts = call.pairs.new_zeros(batch, splits, count)
        backend.run(
            "ranks", x=x, y=y, c=for_kernel(call.c), geometry=call.geometry,
            excluded_starts=excluded_starts, excluded=excluded, threshold_starts=starts,
            thresholds=thresholds, bands=_bands(thresholds, working_dtype(x)), counts=counts,
        )  # fmt: skip
        # Below a threshold are the pairs that count for it, or for a later one of its row.
        counts = counts.sum(1)
        running, last_of_row = counts.cumsum(1), starts[1:].take(rows) - 1
        below = running.gather(1, last_of_row) - running + counts
        counts = torch.empty_like(order).scatter_(1, order, below)
        # A pair is below its own threshold, so its count is its rank, unless it was left out.
        return (counts + ((unsorted == math.inf) | is_excluded),)

    def small_values(self, call: Ranks, x: Tensor, y: Tensor) -> dict[str, Any]:
        rows = torch.arange(len(x))
        values = {"x": x[None], "y": y[None], "pairs": torch.stack([rows, 2 * rows])}
        return values | {"exclude": exclusions.small_like(call.exclude, rows)}


_ranks = register(RanksOp())


def rank_pairs(
    x: Tensor,
    y: Tensor,
    pairs: Tensor,
    c: CurvatureLike,
    exclude: Tensor | None,
    geometry: Geometry,
) -> Tensor:
    """Check the arguments of `ranks`, and return its result."""
    checks.points("y", y, "(..., M, D)")
    if one := folded(x, y, c, geometry):
        pairs = one.folding.of_pairs("pairs", pairs, x, y)
        exclude = None if exclude is None else one.folding.of_pairs("exclude", exclude, x, y)
        return one.folding.unfold(rank_pairs(one.x, one.y, pairs, one.c, exclude, geometry))
    batch, x, y, c = flat_batch(x, y, c, geometry)
    x, y, c, pairs = x.detach(), y.detach(), c.detach(), checks.pairs("pairs", pairs, x)
    exclude = None if exclude is None else checks.pairs("exclude", exclude, x)
    if pairs.is_cpu:
        found = _ranks(Ranks(x, y, pairs, exclude, c, geometry))
    else:  # Reading the indices would wait for the GPU, so one out of range makes all ranks 0.
        given = pairs if exclude is None else torch.cat([pairs, exclude], 1)
        are_valid = checks.are_pairs(given, x.shape[1], y.shape[1])
        found = _ranks(Ranks(x, y, pairs * are_valid, exclude, c, geometry)) * are_valid
    if found.numel():
        # No NaN counts against a pair, which alone would give diverged points a perfect score.
        is_invalid = _is_invalid(x, pairs[0], c, geometry) | _is_invalid(y, pairs[1], c, geometry)
        found = torch.where(is_invalid & (found > 0), y.shape[1], found)
    return found.view(*batch, pairs.shape[1])


def _is_invalid(x: Tensor, indices: Tensor, c: Tensor, geometry: Geometry) -> Tensor:
    """Return whether each indexed point is outside the space. On a GPU, an index may be wrong."""
    radii = rows_op(distance_call(x.flatten(0, 1), None, per_row(c, x.shape[1]), geometry))
    return ~radii.view(x.shape[:2]).isfinite().index_select(1, indices.clamp(0, x.shape[1] - 1))
