"""What a careful user would write in plain PyTorch, at c = 1. Each is also timed compiled."""

import torch
from torch import Tensor

TINY = 1e-15
EPS = 4e-3  # geoopt's clip margin in float32, which every implementation is timed with
CLIP = 1 - EPS


def gram_cdist(x: Tensor, y: Tensor) -> Tensor:
    xx, yy = (x * x).sum(-1)[..., :, None], (y * y).sum(-1)[..., None, :]
    gap2 = xx + yy - 2 * x @ y.mT
    return torch.acosh((1 + 2 * gap2 / ((1 - xx) * (1 - yy))).clamp_min(1 + 1e-7))


def gram_knn(x: Tensor, y: Tensor, k: int) -> Tensor:
    return gram_cdist(x, y).topk(k, largest=False).values


def l1_of_squares(distances: Tensor, target: Tensor) -> Tensor:
    return (distances * distances - target).abs().mean()


def gram_loss(x: Tensor, target: Tensor) -> Tensor:
    return l1_of_squares(gram_cdist(x, x), target)


def weighted_gram_loss(x: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return (weight * (gram_cdist(x, x).square() - target).abs()).sum()


def gram_tree_cross_entropy(x: Tensor, q: Tensor, diagonal: Tensor) -> Tensor:
    """The target probabilities q, and the mask of the diagonal, are made beforehand."""
    squares = gram_cdist(x, x).square()
    normalisers = (-squares).masked_fill(diagonal, -torch.inf).logsumexp(-1)
    return ((q * squares).sum(-1) + normalisers).mean()


def _norm(x: Tensor) -> Tensor:
    return x.norm(dim=-1, keepdim=True).clamp_min(TINY)


def expmap0(u: Tensor) -> Tensor:
    length = _norm(u)
    return u * (length.tanh().clamp_max(CLIP) / length)


def logmap0(x: Tensor) -> Tensor:
    length = _norm(x)
    return x * (length.atanh() / length)


def project(x: Tensor) -> Tensor:
    return x * (CLIP / _norm(x)).clamp_max(1)


def dist0(x: Tensor) -> Tensor:
    return 2 * _norm(x).squeeze(-1).atanh()


def _dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1, keepdim=True)


def _add(x: Tensor, y: Tensor) -> Tensor:
    xx, xy, yy = _dot(x, x), _dot(x, y), _dot(y, y)
    return ((1 + 2 * xy + yy) * x + (1 - xx) * y) / (1 + 2 * xy + xx * yy)


def mobius_add(x: Tensor, y: Tensor) -> Tensor:
    return project(_add(x, y))


def expmap(x: Tensor, u: Tensor) -> Tensor:
    length = _norm(u)
    return mobius_add(x, u * ((length / (1 - _dot(x, x))).tanh() / length))


def logmap(x: Tensor, y: Tensor) -> Tensor:
    return (1 - _dot(x, x)) * logmap0(_add(-x, y))


def dist(x: Tensor, y: Tensor) -> Tensor:
    margins = (1 - _dot(x, x)) * (1 - _dot(y, y))
    return torch.acosh(1 + 2 * _dot(x - y, x - y) / margins).squeeze(-1)


def mobius_matvec(m: Tensor, x: Tensor) -> Tensor:
    product = x @ m.T
    x_length, length = _norm(x), _norm(product)
    return product * ((length / x_length * x_length.atanh()).tanh().clamp_max(CLIP) / length)
