"""`ranks`, for back ends whose kernel counts the pairs below some bars.

Each ranked pair sets a bar for its row, just beyond its own distance, so that its ties are below
the bar too. A fast pair that is too near a bar to tell takes the exact path, so that a count is
right to float64's precision whatever the points' dtype.
"""

import math
from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels.interface import Backend, Ranks, Rows, working_dtype
from hyperbolic.kernels.reference.ranks import plus_rounding
from hyperbolic.kernels.softmax import Excluded, excluded_at

_GATHERED_ELEMENTS = 1 << 18  # at one time
_LOWEST_BAR = torch.finfo(torch.float64).tiny  # Points that coincide must be below it.
# How far a fast t may be off, with room to spare.
_DOUBT = {torch.float32: 2.0**-14, torch.float64: 2.0**-34}


class Bars(NamedTuple):
    """A row's bars are adjacent, and fall."""

    starts: Tensor  # (N + 1,) int64: where each row's run begins
    roots: Tensor  # (B, K) float64: the root of t at each bar
    bands: Tensor  # (B, K, 2) in the working dtype: from which t up to which a pair is in doubt


def _bands(roots: Tensor, dtype: torch.dtype) -> Tensor:
    t, doubt = roots.square(), _DOUBT[dtype]
    high = (t * (1 + doubt)).clamp(min=torch.finfo(dtype).tiny)
    return torch.stack([t * (1 - doubt), high], -1).to(dtype)


def _sorted(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Sort (B, K) integers stably. torch takes its fast radix sort only in one dimension."""
    values, order = keys.squeeze(0).sort(stable=True)
    return values.view_as(keys), order.view_as(keys)


def _exclusions(call: Ranks) -> tuple[Excluded, Tensor | bool]:
    """Return the excluded pairs as the kernels take them, and which ranked pairs are among them."""
    if call.exclude is None or not call.exclude.shape[1]:
        return Excluded(), False
    rows, columns = call.x.shape[1], call.y.shape[1]
    ranked, keys = (torch.add(p[1], p[0], alpha=columns) for p in (call.pairs, call.exclude))
    keys = keys.sort().values
    # `torch.isin` would sort again, and on a GPU it would wait for the device.
    is_excluded = keys.take(torch.searchsorted(keys[:-1], ranked)) == ranked
    return excluded_at(keys, rows, columns), is_excluded


class CountedRanks(Backend):
    @abstractmethod
    def count_below(self, call: Ranks, bars: Bars, excluded: Excluded) -> Tensor:
        """(B, K) int64: how many of its row's pairs lie below each bar."""

    def ranks(self, call: Ranks) -> Tensor:
        of_pairs = self._roots(call)
        # Positive floats are in the order of their bits, and integers sort faster.
        _, by_height = _sorted(-of_pairs.view(torch.int64))
        rows, by_row = _sorted(call.pairs[0].take(by_height))
        order = by_height.gather(1, by_row)
        roots = of_pairs.gather(1, order)
        starts = torch.searchsorted(rows[0], torch.arange(call.x.shape[1] + 1, device=rows.device))
        bars = Bars(starts, roots, _bands(roots, working_dtype(call.x)))
        excluded, is_excluded = _exclusions(call)
        counts = self.count_below(call, bars, excluded)
        counts = torch.empty_like(counts).scatter_(1, order, counts)
        # A pair is below its own bar, so its count is its rank, unless the kernel left it out.
        return counts + ((of_pairs == math.inf) | is_excluded)

    def _roots(self, call: Ranks) -> Tensor:
        """Return each pair's bar. It is above 0, and infinite for a NaN, which so ranks last."""
        (batch, _, width), root_c = call.x.shape, call.space.c.sqrt()
        roots = []
        for i, j in call.pairs.split(max(_GATHERED_ELEMENTS // max(batch * width, 1), 1), 1):
            x, y = call.x.index_select(1, i).double(), call.y.index_select(1, j).double()
            d = self.rows(Rows(x.flatten(0, 1), y.flatten(0, 1), call.space, "dist"))
            half = plus_rounding(d.view(batch, len(i)), x, y, call.space) / 2
            roots.append(torch.where(half * root_c < 1e-9, half, (half * root_c).sinh() / root_c))
        return torch.cat(roots, 1).nan_to_num(math.inf, math.inf).clamp(min=_LOWEST_BAR)
