"""Which of geoopt's calls our ops can serve, and with what curvature and dtype."""

import itertools
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from hyperbolic._core import checks
from hyperbolic._ops import arguments
from hyperbolic.kernels.interface import working_dtype


def _alike(tensors: tuple[Tensor, ...], *k: Tensor) -> tuple[Tensor, ...]:
    """In one dtype, by the promotion that geoopt's arithmetic would apply."""
    dtypes = [t.dtype for t in (*tensors, *k) if t.ndim]
    if dtypes.count(dtypes[0]) == len(dtypes):
        return tensors
    dtype = reduce(torch.promote_types, dtypes)
    return tuple([t.to(dtype) for t in tensors])


def _line_up(tensors: tuple[Tensor, ...], dim: int) -> bool:
    """geoopt also broadcasts along `dim` itself, and counts a positive `dim` in each input."""
    ranks = [t.ndim for t in tensors]
    rank = min(ranks)
    if not -rank <= dim < (rank if rank == max(ranks) else 0):
        return False
    return all(t.shape[dim] == tensors[0].shape[dim] for t in tensors)


def for_kernel(
    c: Tensor | float | None, tensors: tuple[Tensor, ...], dim: int
) -> tuple[Tensor | float, tuple[Tensor, ...]] | None:
    """c and the inputs, if a kernel gives what geoopt would."""
    if c is None or not _line_up(tensors, dim):
        return None
    if not isinstance(c, Tensor) or not c.ndim:
        return c, _alike(tensors)
    if c.ndim >= min([t.ndim for t in tensors]):  # It may shape the result.
        return None
    return c.reshape(()), _alike(tensors, c)


def squeezed(numbers: Tensor | None, dim: int, keepdim: bool) -> Tensor | None:
    return numbers if numbers is None or keepdim else numbers.squeeze(dim)


def cdist(
    all_pairs: Callable[[Tensor, Tensor | None, Tensor], Tensor],
    x: Tensor,
    y: Tensor | None,
    k: Tensor,
) -> Tensor:
    """`all_pairs(x, y, k)`, which takes a 0-d k, for a k of shape (..., 1, 1)."""
    if any(size != 1 for size in k.shape[-2:]):
        raise ValueError(
            "cdist needs one curvature for all points that it pairs, of shape (..., 1, 1), "
            f"but this one has shape {tuple(k.shape)}"
        )
    x, other = _alike((x, x if y is None else y), k)
    if k.ndim <= 2:
        return all_pairs(x, None if y is None else other, k.reshape(()))
    of_points = arguments.batch_shape(x, other)
    batch = checks.broadcast("the batch of the curvature", k.shape[:-2], of_points)
    x, other = (t.expand(*batch, *t.shape[-2:]) for t in (x, other))
    out = x.new_empty(*batch, x.shape[-2], other.shape[-2], dtype=working_dtype(x))
    # One call for each curvature, over all items that share it.
    places: list[Any] = [[slice(None)] if size == 1 else range(size) for size in k.shape]
    for index in itertools.product(*places):
        at = ..., *index
        out[at] = all_pairs(x[at], None if y is None else other[at], k[at].reshape(()))
    return out
