"""The layers' inputs, each with its Euclidean twin, and with hypll's layer where it has one.

Every implementation of a workload takes the same input and parameters, at c = 1.
"""

from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from bench import inputs
from bench.inputs import Function, Inputs
from examples import resnet
from hyperbolic import nn

FORMATS = {"float32": torch.contiguous_format, "channels_last": torch.channels_last}


def _images(batch: int, channels: int, side: int, data: str, device: str) -> Tensor:
    pixels = inputs.points(batch, side, side, channels, device=device)
    return pixels.movedim(-1, 1).contiguous(memory_format=FORMATS[data])


def _of_layer(layer: torch.nn.Module, x: Tensor, twin: Function, **others: Function) -> Inputs:
    """The tensors are x and then the layer's parameters. A bias is moved off the origin."""
    given = {name: p.detach().to(x.device) for name, p in layer.named_parameters()}
    given["bias"] = given["bias"] + 0.01

    def ours(x: Tensor, *parameters: Tensor) -> Tensor:
        out: Tensor = functional_call(layer, dict(zip(given, parameters, strict=True)), x)
        return out

    return Inputs((x, *given.values()), ours, twin, others={"euclidean": twin, **others})


def _in_hypll(x: Tensor) -> Any:
    """Return points as hypll's `ManifoldTensor`, with their coordinates in the dimension 1."""
    from hypll.manifolds.poincare_ball import Curvature, PoincareBall
    from hypll.tensors import ManifoldTensor

    return ManifoldTensor(x, PoincareBall(Curvature(1.0, torch.clone)), man_dim=1)


def _hypll_linear(points: Any, weight: Tensor, bias: Tensor) -> Tensor:
    """Call what `HLinear` and `HConvolution2d` call, whose own weights cannot be swapped out."""
    from hypll.manifolds.euclidean import Euclidean

    z = type(points)(weight.flatten(1).T.contiguous(), Euclidean(), man_dim=0)
    out: Tensor = points.manifold.fully_connected(points, z, bias).tensor
    return out


def linear(width: int, rows: int, device: str) -> Inputs:
    def hypll(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return _hypll_linear(_in_hypll(x), weight, bias)

    x = inputs.points(rows, width, device=device)
    return _of_layer(nn.PoincareLinear(width, width), x, functional.linear, hypll=hypll)


def convolution(name: str, channels: int, side: int, data: str, batch: int, device: str) -> Inputs:
    """The kernel is 3 x 3, and the output has the shape of the input."""

    def twin(x: Tensor, weight: Tensor, *biases: Tensor) -> Tensor:
        return torch.conv2d(x, weight, sum(biases[1:], biases[0]), padding=1)

    def hypll(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        points = _in_hypll(x)
        patches = points.manifold.unfold(points, (3, 3), padding=1)
        return _hypll_linear(patches, weight, bias).reshape(x.shape)

    layer = getattr(nn, name)(channels, channels, 3, padding=1).to(memory_format=FORMATS[data])
    return _of_layer(layer, _images(batch, channels, side, data, device), twin, hypll=hypll)


def batch_norm(space: Any, channels: int, side: int, data: str, batch: int, device: str) -> Inputs:
    running = torch.zeros(channels, device=device), torch.ones(channels, device=device)

    def twin(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.batch_norm(x, *running, weight.repeat(channels), bias, training=True)

    def hypll(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        from hypll.nn import HBatchNorm2d

        points = _in_hypll(x)
        theirs = HBatchNorm2d(channels, points.manifold, use_midpoint=True)
        parameters = {"norm.weight": weight[0], "norm.bias": bias}
        out: Tensor = functional_call(theirs, parameters, (points,)).tensor
        return out

    layer = nn.BatchNorm(channels, space=space, dim=1).to(device)
    x = _images(batch, channels, side, data, device)
    return _of_layer(layer, x, twin, **{"hypll's norm": hypll})


def _step(geometry: str, device: str) -> Function:
    """The learning rate is 0, so every step does the same work, and returns the same loss."""
    model = resnet.ResNet(resnet.GEOMETRIES[geometry]).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0)

    def step(images: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def resnet_step(geometry: str, batch: int, device: str) -> Inputs:
    images, _, labels, _ = resnet.digits()
    tensors, twin = (
        (images[:batch].to(device), labels[:batch].to(device)),
        _step("euclidean", device),
    )
    return Inputs(tensors, _step(geometry, device), twin, others={"euclidean": twin})
