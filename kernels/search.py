"""Nearest neighbours through heaps, for back ends whose kernel fills them."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from hyperbolic.kernels.interface import Backend, Nearest

_LEAST_COLUMNS = 128  # per heap


class HeapSearch(Backend):
    """With too few rows to fill the device, each gets several heaps, which share the columns."""

    @abstractmethod
    def parallel_rows(self) -> int:
        """How many rows fill the device."""

    @abstractmethod
    def fill_heaps(self, call: Nearest, heaps: Tensor) -> None:
        """`heaps` is (B, N, heaps k 2) in float64: pairs of a distance and an index."""

    def nearest(self, call: Nearest) -> Tensor:
        (batch, rows, _), k = call.x.shape, call.k
        wanted = self.parallel_rows() // max(batch * rows, 1)
        count = max(min(wanted, call.y.shape[1] // max(4 * k, _LEAST_COLUMNS)), 1)
        heaps = call.x.new_full((batch, rows, count * k, 2), math.inf, dtype=torch.float64)
        self.fill_heaps(call, heaps.flatten(2))
        distances, indices = heaps.unbind(-1)
        if count > 1:
            indices = indices.gather(-1, distances.argsort(dim=-1, stable=True)[..., :k])
        return indices.long()
