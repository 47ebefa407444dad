"""What a careful user would write in plain PyTorch, at c = 1. Each is also timed compiled."""

import torch
from torch import Tensor

TINY = 1e-15
CLIP = 1 - 4e-3


def gram_cdist(x: Tensor, y: Tensor) -> Tensor:
    xx, yy = (x * x).sum(-1)[..., :, None], (y * y).sum(-1)[..., None, :]
    gap2 = xx + yy - 2 * x @ y.mT
    return torch.acosh((1 + 2 * gap2 / ((1 - xx) * (1 - yy))).clamp_min(1 + 1e-7))


def l1_of_squares(distances: Tensor, target: Tensor) -> Tensor:
    return (distances * distances - target).abs().mean()


def gram_loss(x: Tensor, target: Tensor) -> Tensor:
    return l1_of_squares(gram_cdist(x, x), target)


def _norm(x: Tensor) -> Tensor:
    return x.norm(dim=-1, keepdim=True).clamp_min(TINY)


def expmap0(u: Tensor) -> Tensor:
    length = _norm(u)
    return u * (length.tanh().clamp_max(CLIP) / length)


def expmap(x: Tensor, u: Tensor) -> Tensor:
    xx, length = (x * x).sum(-1, keepdim=True), _norm(u)
    y = u * ((length / (1 - xx)).tanh() / length)
    xy, yy = (x * y).sum(-1, keepdim=True), (y * y).sum(-1, keepdim=True)
    point = ((1 + 2 * xy + yy) * x + (1 - xx) * y) / (1 + 2 * xy + xx * yy)
    return point * (CLIP / _norm(point)).clamp_max(1)


def dist0(x: Tensor) -> Tensor:
    return 2 * _norm(x).squeeze(-1).atanh()


def mobius_matvec(m: Tensor, x: Tensor) -> Tensor:
    product = x @ m.T
    x_length, length = _norm(x), _norm(product)
    return product * ((length / x_length * x_length.atanh()).tanh().clamp_max(CLIP) / length)
