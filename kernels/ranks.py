"""`ranks`, for back ends whose kernel counts the pairs below some bars.

Each ranked pair sets a bar for its row. A fast pair that is too near a bar to tell takes the exact
path, so that a count is right to float64's precision whatever the points' dtype.
"""

import math
from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels.interface import Backend, Ranks, Rows, working_dtype
from hyperbolic.kernels.reference.ranks import less_rounding

_GATHERED_ELEMENTS = 1 << 18  # at one time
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


class CountedRanks(Backend):
    @abstractmethod
    def count_below(self, call: Ranks, bars: Bars) -> Tensor:
        """(B, K) int64: how many of its row's pairs lie below each bar."""

    def ranks(self, call: Ranks) -> Tensor:
        roots, by_height = self._roots(call).sort(descending=True)
        rows, by_row = call.pairs[0][by_height].sort(stable=True)
        roots = roots.gather(1, by_row)
        starts = torch.searchsorted(rows[0], torch.arange(call.x.shape[1] + 1, device=rows.device))
        counts = self.count_below(call, Bars(starts, roots, _bands(roots, working_dtype(call.x))))
        return torch.empty_like(counts).scatter_(1, by_height.gather(1, by_row), counts + 1)

    def _roots(self, call: Ranks) -> Tensor:
        """Infinity for a NaN, which so ranks last."""
        (batch, _, width), root_c = call.x.shape, call.space.c.sqrt()
        roots = []
        for i, j in call.pairs.split(max(_GATHERED_ELEMENTS // max(batch * width, 1), 1), 1):
            x, y = call.x.index_select(1, i).double(), call.y.index_select(1, j).double()
            d = self.rows(Rows(x.flatten(0, 1), y.flatten(0, 1), call.space, "dist"))
            half = less_rounding(d.view(batch, len(i)), x, y, call.space) / 2
            roots.append(torch.where(half * root_c < 1e-9, half, (half * root_c).sinh() / root_c))
        return torch.cat(roots, 1).nan_to_num(math.inf, math.inf)
