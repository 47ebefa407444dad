"""The check behind `strict()`. It is an op, so that it also runs under compile and vmap."""

from typing import Any

import torch
from torch import Tensor

from hyperbolic._core.library import LIBRARY
from hyperbolic._core.settings import settings
from hyperbolic.kernels.interface import Geometry

LIBRARY.define("require_inside(Tensor x, Tensor c, str name) -> Tensor")


def _require_inside(x: Tensor, c: Tensor, name: str) -> Tensor:
    norm2 = x.double().square().sum(-1)
    outside = (~(c * norm2 < 1)).nonzero()
    if len(outside):
        index = tuple(outside[0].tolist())
        where = f"{name}[{', '.join(map(str, index))}]" if index else name
        raise ValueError(
            f"{where} is not inside the ball: its norm is {norm2[index].sqrt().item():.9g}, "
            f"and the radius is {c.rsqrt().item():.9g}"
        )
    return torch.zeros_like(c)


def _vmap(info: Any, dims: tuple[int | None, ...], x: Tensor, c: Tensor, name: str) -> Any:
    x = x if dims[0] is None else x.movedim(dims[0], 0)
    if dims[1] is None:
        return torch.ops.hyperbolic.require_inside(x, c, name), None
    items = [(x if dims[0] is None else x[i], c.select(dims[1], i)) for i in range(info.batch_size)]
    return torch.stack([torch.ops.hyperbolic.require_inside(*item, name) for item in items]), 0


LIBRARY.impl("require_inside", _require_inside, "CompositeExplicitAutograd")
torch.library.register_fake("hyperbolic::require_inside", lambda x, c, name: torch.empty_like(c))
torch.library.register_vmap("hyperbolic::require_inside", _vmap)


def after_checking(c: Tensor, geometry: Geometry = "ball", **points: Tensor | None) -> Tensor:
    """Return c, and under `strict()` make it depend on the check, which a compiler then keeps."""
    if settings.strict and geometry == "ball":
        for name, x in points.items():
            if x is not None:
                c = c + torch.ops.hyperbolic.require_inside(x.detach(), c.detach(), name)
    return c
