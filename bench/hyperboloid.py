"""The hyperboloid's inputs, and what a user of it writes in plain PyTorch, at c = 1."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from bench import baselines, inputs
from bench.inputs import WIDTH, Inputs
from hyperbolic import lorentz, nn

TEMPERATURE = 0.07  # CLIP's and MERU's at the start


def _time(x: Tensor) -> Tensor:
    return (1 + (x * x).sum(-1)).sqrt()


def _acosh(cosh: Tensor) -> Tensor:
    return cosh.clamp_min(1 + 1e-7).acosh()


def _cdist(x: Tensor, y: Tensor) -> Tensor:
    return _acosh(_time(x)[..., :, None] * _time(y)[..., None, :] - x @ y.mT)


def _dist(x: Tensor, y: Tensor) -> Tensor:
    return _acosh(_time(x) * _time(y) - (x * y).sum(-1))


def _expmap0(u: Tensor) -> Tensor:
    length = u.norm(dim=-1, keepdim=True).clamp_min(baselines.TINY)
    return u * (length.sinh() / length)


def _both_ways(logits: Tensor) -> Tensor:
    target = torch.arange(len(logits), device=logits.device)
    return (cross_entropy(logits, target) + cross_entropy(logits.T, target)) / 2


def contrastive(width: int, count: int, device: str) -> Inputs:
    """Partners share a part of their direction, as they do early in training."""
    shared, *own = inputs.points(3, count, width, device=device)
    x, y = (lorentz.expmap0(shared + 2 * part) for part in own)
    return Inputs(
        (x, y, x.new_tensor(TEMPERATURE)),
        lambda x, y, t: lorentz.cross_entropy(x, y, temperature=t, symmetric=True),
        lambda x, y, t: _both_ways(_cdist(x, y) / -t),
        others={"dot products": lambda x, y, t: _both_ways(x @ y.T / t)},
    )


def cdist(count: int, batch: int, device: str) -> Inputs:
    on_ball = inputs.cdist(count, WIDTH, "float32", batch, device)
    return Inputs(on_ball.tensors, lorentz.cdist, _cdist, others={"ball": on_ball.ours})


def knn(count: int, k: int, queries: int, device: str) -> Inputs:
    on_ball = inputs.knn(count, k, queries, device)
    return Inputs(
        on_ball.tensors,
        lambda x, y: lorentz.knn(x, y, k)[0],
        lambda x, y: _cdist(x, y).topk(k, largest=False).values,
        others={"ball": on_ball.ours},
    )


def tree_loss(words: int, batch: int, device: str) -> Inputs:
    on_ball = inputs.loss("tree_loss", words, WIDTH, "float32", batch, device)
    assert isinstance(on_ball.ours, partial)
    trees = on_ball.ours.keywords["trees"]
    target = torch.stack([trees.path_lengths(i).float() for i in range(batch)])

    def plain(x: Tensor) -> Tensor:
        x = x.view(batch, words, WIDTH)
        return baselines.l1_of_squares(_cdist(x, x), target)

    ours = partial(lorentz.tree_loss, trees=trees)
    return Inputs(on_ball.tensors, ours, plain, others={"ball": on_ball.ours})


def midpoint(count: int, batch: int, device: str) -> Inputs:
    def plain(x: Tensor, weights: Tensor) -> Tensor:
        space, time = weights @ x, weights @ _time(x)[..., None]
        return space / (time * time - (space * space).sum(-1, keepdim=True)).sqrt()

    weights = torch.randn(batch, count, count, device=device).softmax(-1)
    x = inputs.points(batch, count, WIDTH, device=device)
    return Inputs((x, weights), lorentz.midpoint, plain)


def cone_energy(width: int, rows: int, device: str) -> Inputs:
    def plain(x: Tensor, y: Tensor) -> Tensor:
        cosh, length = _time(x) * _time(y) - (x * y).sum(-1), x.norm(dim=-1)
        cosine = (_time(y) - _time(x) * cosh) / (length * (cosh * cosh - 1).sqrt())
        return (cosine.acos() - (0.2 / length).clamp_max(1).asin()).relu()

    x, y = (inputs.points(rows, width, device=device) for _ in "xy")
    return Inputs((x, y), lorentz.cone_energy, plain)


def layer(name: str, width: int, outputs: int, rows: int, device: str) -> Inputs:
    def planes(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        normals = weight * (bias.cosh() / weight.norm(dim=-1))[:, None]
        return (x @ normals.T + _time(x)[:, None] * bias.sinh()).asinh()

    def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.cat([_time(x)[:, None], x], -1) @ weight.T + bias

    def ours(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        out: Tensor = torch.func.functional_call(module, {"weight": weight, "bias": bias}, x)
        return out

    is_linear = name == "LorentzLinear"
    module = getattr(nn, name)(width, outputs, **{} if is_linear else {"space": "lorentz"})
    tensors = inputs.points(rows, width, device=device), module.weight, module.bias + 0.1
    return Inputs(
        tuple(t.detach().to(device) for t in tensors), ours, linear if is_linear else planes
    )


def row_op(op: str, width: int, rows: int, device: str) -> Inputs:
    plain: inputs.Function = _dist if op == "dist" else _expmap0
    return replace(inputs.row_op(op, width, rows, device), ours=getattr(lorentz, op), plain=plain)
