"""The check behind `strict()`. It is an op, so that it also runs under compile and vmap."""

from typing import Any

import torch
from torch import Tensor

from hyperbolic._core.library import LIBRARY
from hyperbolic._core.settings import settings
from hyperbolic.kernels.interface import Geometry

LIBRARY.define("require_inside(Tensor x, Tensor c, str name) -> Tensor")


def _require_inside(x: Tensor, c: Tensor, name: str) -> Tensor:
    """Raise a `ValueError` that names the first point outside the ball, or else return 0."""
    zero = c.new_zeros(())
    norm2, c = torch.broadcast_tensors(x.double().square().sum(-1), c.to(x.device))
    outside = (~(c * norm2 < 1)).nonzero()
    if len(outside):
        index = tuple(outside[0].tolist())
        # If c has batch dimensions that x lacks, they are no part of the point's index.
        in_x = [at % size for at, size in zip(index[::-1], x.shape[-2::-1], strict=False)][::-1]
        where = f"{name}[{', '.join(map(str, in_x))}]" if in_x else name
        raise ValueError(
            f"{where} is not inside the ball: its norm is {norm2[index].sqrt().item():.9g}, "
            f"and the radius is {c[index].rsqrt().item():.9g}"
        )
    return zero


def _vmap(info: Any, dims: tuple[int | None, ...], x: Tensor, c: Tensor, name: str) -> Any:
    x = x if dims[0] is None else x.movedim(dims[0], 0)
    if dims[1] is None and not c.ndim:
        return torch.ops.hyperbolic.require_inside(x, c, name), None
    points = [x] * info.batch_size if dims[0] is None else x.unbind()
    curvatures = [c] * info.batch_size if dims[1] is None else c.unbind(dims[1])
    items = zip(points, curvatures, strict=True)
    return torch.stack([torch.ops.hyperbolic.require_inside(*item, name) for item in items]), 0


LIBRARY.impl("require_inside", _require_inside, "CompositeExplicitAutograd")
torch.library.register_fake("hyperbolic::require_inside", lambda x, c, name: c.new_empty(()))
torch.library.register_vmap("hyperbolic::require_inside", _vmap)


def after_checking(
    c: Tensor, geometry: Geometry, of_points: Tensor | None = None, **points: Tensor | None
) -> Tensor:
    """Return c. Under `strict()`, first check that the named points are inside the ball.

    If c is not 0-d, `of_points` is c in a shape that broadcasts against the points without their
    last dimension. The result depends on the check, so that a compiler cannot drop it.
    """
    if settings.strict and geometry == "ball":
        of_points = (c if of_points is None else of_points).detach()
        for name, x in points.items():
            if x is not None:
                c = c + torch.ops.hyperbolic.require_inside(x.detach(), of_points, name)
    return c
