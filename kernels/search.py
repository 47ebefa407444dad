"""Nearest neighbours through heaps, for back ends whose kernel fills them."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from hyperbolic.kernels.interface import Backend, Nearest

_LEAST_COLUMNS = 128  # of a share


class HeapSearch(Backend):
    """With too few rows to fill the device, each gets several heaps, which share the columns."""

    @abstractmethod
    def parallel_rows(self, device: torch.device) -> int:
        """How many rows fill the device."""

    @abstractmethod
    def fill_heaps(self, call: Nearest, heaps: Tensor) -> None:
        """`heaps` is (B, N, heaps k 2) in float64: pairs of a distance and an index."""

    def shares(self, x: Tensor, columns: int, least_columns: int = _LEAST_COLUMNS) -> int:
        """Among how many states each row of x should share its columns out."""
        wanted = self.parallel_rows(x.device) // max(x.shape[0] * x.shape[1], 1)
        return max(min(wanted, columns // least_columns), 1)

    def nearest(self, call: Nearest) -> Tensor:
        (batch, rows, _), k = call.x.shape, call.k
        count = self.shares(call.x, call.y.shape[1], max(4 * k, _LEAST_COLUMNS))
        heaps = call.x.new_full((batch, rows, count * k, 2), math.inf, dtype=torch.float64)
        self.fill_heaps(call, heaps.flatten(2))
        distances, indices = heaps.unbind(-1)
        if count > 1:
            indices = indices.gather(-1, distances.argsort(dim=-1, stable=True)[..., :k])
        return indices.long()
