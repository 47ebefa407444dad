"""The steps that several ops share between the user's arguments and a kernel's."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks, constants
from hyperbolic._core.settings import settings
from hyperbolic._ops.folding import Folding, find_folding
from hyperbolic._ops.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Geometry, working_dtype

Reduction = Literal["mean", "sum", "none"]


def batch_shape(x: Tensor, y: Tensor | None) -> Sequence[int]:
    """Check two sets of points that are to be paired, and return their broadcast batch shape."""
    checks.points("x", x, "(..., N, D)")
    if y is None:
        return x.shape[:-2]
    checks.points("y", y, "(..., M, D)")
    checks.alike("y", y, x)
    checks.same_width("y", y, x)
    return checks.broadcast("the batch of y", y.shape[:-2], x.shape[:-2])


def flat_batch(
    x: Tensor, y: Tensor | None, c: CurvatureLike, geometry: Geometry
) -> tuple[Sequence[int], Tensor, Any, Tensor]:
    """Check the arguments of a pairwise op, and give them a single batch dimension.

    Returns the user's batch shape, x (B, N, D), y (B, M, D) or None, and c, which is 0-d or (B,).
    """
    batch = batch_shape(x, y)
    c = curvature.as_tensor(c, x, batch)
    if settings.strict:
        c = after_checking(c, geometry, c[..., None] if c.ndim else c, x=x, y=y)
    y = None if y is None else flattened(y, batch)
    return batch, flattened(x, batch), y, c.flatten() if c.ndim else c


class Folded(NamedTuple):
    """A call's x, y and c, after the items that share a y have been folded into one."""

    folding: Folding
    x: Tensor
    y: Tensor
    c: CurvatureLike


def folded(x: Tensor, y: Tensor, c: CurvatureLike, geometry: Geometry) -> Folded | None:
    """Return None, as for most calls, unless several items of the batch meet the same y.

    The caller then runs its op on the result, and unfolds what that gives.
    """
    if not (isinstance(x, Tensor) and isinstance(y, Tensor)) or x.ndim < 3:
        return None
    batch, c_shape = batch_shape(x, y), c.shape if isinstance(c, Tensor) else ()
    if (fold := find_folding(x, y, c_shape)) is None:
        return None
    if settings.strict:  # Its messages must give the user's indices.
        flat_batch(x, y, c, geometry)
    if isinstance(c, Tensor) and c.numel() != 1:
        checks.number_per_item("the curvature c", c, x, batch)
        c = fold.of_shared(c, dims=0)
    return Folded(fold, fold.of_rows(x), fold.of_shared(y), c)


def flattened(x: Tensor, batch: Sequence[int]) -> Tensor:
    """Return the points x, (..., N, D), broadcast to this batch shape and then as (B, N, D)."""
    shape = x.shape
    if [*shape[:-2]] != [*batch]:
        x = x.expand(*batch, *shape[-2:])
    return x if x.ndim == 3 else x.reshape(math.prod(batch), *shape[-2:])


def per_row(c: Tensor, rows: int) -> Tensor:
    """Repeat each item's c for each of its `rows` rows. A c that all items share stays 0-d."""
    return c[:, None].expand(-1, rows).flatten() if c.ndim else c


def for_kernel(number: Tensor) -> Tensor | float:
    """Return c, a temperature or an eps as a kernel takes it: one number on the CPU by value."""
    value = constants.number_in(number)
    return number.contiguous() if value is None else value


def empty_gradient(x: Tensor | None, is_needed: bool) -> Tensor | None:
    """Return the tensor into which a pairwise kernel writes the gradient of the points x."""
    return x.new_empty(x.shape, dtype=working_dtype(x)) if is_needed and x is not None else None


def empty_c_gradient(x: Tensor, items: int, is_needed: bool) -> Tensor | None:
    """Return the tensor into which a kernel writes each item's gradient in c."""
    return x.new_empty(items, dtype=torch.float64) if is_needed else None


def c_gradient(of_items: Tensor | None, c: Tensor) -> Tensor | None:
    """Return the gradient of c, which is the sum of the items' gradients if they share it."""
    return of_items if of_items is None or c.ndim else of_items.sum()
