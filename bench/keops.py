"""The reductions in KeOps, at c = 1. It cannot index stored targets, so its trees are chains."""

from typing import Any

import torch
from torch import Tensor


def _sides(x: Tensor, y: Tensor) -> tuple[Any, Any]:
    from pykeops.torch import LazyTensor

    return LazyTensor(x[..., :, None, :]), LazyTensor(y[..., None, :, :])


def _stretched_gap2(x: Tensor, y: Tensor) -> Any:
    """|x - y|² over both margins. Each side is one variable, so its gradient is one reduction."""
    width = x.shape[-1]
    i, j = _sides(*(torch.cat([p, 1 / (1 - (p * p).sum(-1, keepdim=True))], -1) for p in (x, y)))
    return i[:width].sqdist(j[:width]) * i[width] * j[width]


def chain_loss(x: Tensor) -> Tensor:
    batch, words, _ = x.shape
    cosh = 1 + 2 * _stretched_gap2(x, x)
    distance = (cosh + (cosh * cosh - 1).sqrt()).log()
    position = torch.arange(words).to(x).repeat(batch, 1)[..., None]
    i, j = _sides(position, position)
    sums: Tensor = (distance**2 - (i - j).abs()).abs().sum(2)
    return sums.mean() / words


def knn(x: Tensor, y: Tensor, k: int) -> Tensor:
    return torch.acosh(1 + 2 * _stretched_gap2(x, y).Kmin(k, dim=1))
