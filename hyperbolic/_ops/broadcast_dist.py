"""Recognises a broadcast `dist` that pairs each x with each y, and hands it to `cdist`."""

import math

import torch
from torch import Tensor

from hyperbolic._core import modes
from hyperbolic._ops.cdist import Cdist, cdist_op
from hyperbolic.kernels.interface import Geometry


def distances(x: Tensor, y: Tensor, c: Tensor, geometry: Geometry, floored: bool) -> Tensor | None:
    """Return the distances (..., 1) if x and y each have a dimension that the other lacks."""
    rank = max(x.ndim, y.ndim)
    x, y = x[(None,) * (rank - x.ndim)], y[(None,) * (rank - y.ndim)]
    of_x = [at for at in range(rank - 1) if y.shape[at] == 1 and x.shape[at] != 1]
    of_y = [at for at in range(rank - 1) if x.shape[at] == 1 and y.shape[at] != 1]
    if not (of_x and of_y):
        return None
    shared = [at for at in range(rank - 1) if at not in of_x + of_y]
    order = [*shared, *of_x, *of_y, rank - 1]
    batch = [x.shape[at] for at in shared]
    rows, columns = [x.shape[at] for at in of_x], [y.shape[at] for at in of_y]
    x = x.permute(order).reshape(math.prod(batch), math.prod(rows), x.shape[-1])
    y = y.permute(order).reshape(math.prod(batch), math.prod(columns), y.shape[-1])
    out = cdist_op(Cdist(x, y, c, geometry, False, floored)).view(*batch, *rows, *columns, 1)
    return out.permute([order.index(at) for at in range(rank)]).contiguous()


def without_repeats(inputs: dict[str, Tensor], dim: int) -> dict[str, Tensor]:
    """Undo `expand` where that leaves x and y pairing each with each. `dim` is negative."""
    x, y = inputs["x"], inputs["y"]
    if min(x.ndim, y.ndim) < 2 or not modes.may_bypass():
        return inputs
    if 0 not in x.stride() and 0 not in y.stride():
        return inputs
    dims = [at for at in range(-max(x.ndim, y.ndim), 0) if at != dim]
    of_x = [at for at in dims if _varies(x, at) and not _varies(y, at)]
    of_y = [at for at in dims if _varies(y, at) and not _varies(x, at)]
    if not (of_x and of_y):
        return inputs
    return {"x": _narrowed(x, of_y, y), "y": _narrowed(y, of_x, x)}


def _varies(x: Tensor, at: int) -> bool:
    """Return whether x has this dimension, and is neither broadcast nor expanded along it."""
    return at >= -x.ndim and x.shape[at] > 1 and x.stride(at) != 0


def _narrowed(x: Tensor, dims: list[int], other: Tensor) -> Tensor:
    """Return x with size 1 along those of `dims` in which `other` supplies the full size."""
    sizes = list(x.shape)
    for at in dims:
        if at >= -x.ndim and sizes[at] == other.shape[at]:
            sizes[at] = 1
    if x.requires_grad and torch.is_grad_enabled():
        return x  # Each of its copies has a gradient of its own, which anyone may ask for.
    return x.as_strided(sizes, x.stride())
