"""Decides which of geoopt's calls our ops can serve, and with what curvature and dtype."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from hyperbolic._core import checks
from hyperbolic._ops import arguments


def _promoted(tensors: tuple[Tensor, ...], *k: Tensor) -> tuple[Tensor, ...]:
    """Return the tensors in the one dtype that geoopt's arithmetic with k would promote them to."""
    dtypes = [t.dtype for t in (*tensors, *k) if t.ndim]
    if dtypes.count(dtypes[0]) == len(dtypes):
        return tensors
    dtype = reduce(torch.promote_types, dtypes)
    return tuple([t.to(dtype) for t in tensors])


def _agree_along(tensors: tuple[Tensor, ...], dim: int) -> bool:
    """Return whether `dim` is the same dimension in all the tensors, and has the same size.

    Our ops need that. geoopt also broadcasts along `dim`, and counts a positive `dim` in each input
    separately.
    """
    ranks = [t.ndim for t in tensors]
    rank = min(ranks)
    if not -rank <= dim < (rank if rank == max(ranks) else 0):
        return False
    return all(t.shape[dim] == tensors[0].shape[dim] for t in tensors)


def for_kernel(
    c: Tensor | float | None, tensors: tuple[Tensor, ...], dim: int
) -> tuple[Tensor | float, tuple[Tensor, ...]] | None:
    """Return c and the inputs as our ops take them, or None if they would not match geoopt."""
    if c is None or not _agree_along(tensors, dim):
        return None
    if not isinstance(c, Tensor) or not c.ndim:
        return c, _promoted(tensors)
    if c.ndim >= min([t.ndim for t in tensors]):  # In geoopt, c could add dimensions to the result.
        return None
    return c.reshape(()), _promoted(tensors, c)


def squeezed(numbers: Tensor | None, dim: int, keepdim: bool) -> Tensor | None:
    """Drop `dim` from a result unless `keepdim` is set. None, for a fallback, passes through."""
    return numbers if numbers is None or keepdim else numbers.squeeze(dim)


def cdist(
    all_pairs: Callable[[Tensor, Tensor | None, Tensor], Tensor],
    x: Tensor,
    y: Tensor | None,
    k: Tensor,
) -> Tensor:
    """Check and broadcast the arguments of a manifold's `cdist`, and return `all_pairs(x, y, k)`.

    The given k has the shape (..., 1, 1). `all_pairs` gets either a 0-d k, or x, y and k that all
    have the same batch shape.
    """
    if any(size != 1 for size in k.shape[-2:]):
        raise ValueError(
            "cdist needs one curvature for all points that it pairs, of shape (..., 1, 1), "
            f"but this one has shape {tuple(k.shape)}"
        )
    x, other = _promoted((x, x if y is None else y), k)
    if k.ndim <= 2:
        return all_pairs(x, None if y is None else other, k.reshape(()))
    of_points = arguments.batch_shape(x, other)
    batch = checks.broadcast("the batch of the curvature", k.shape[:-2], of_points)
    x, other = (t.expand(*batch, *t.shape[-2:]) for t in (x, other))
    k = checks.beside_or_on_cpu("the curvature", k, x).to(x.device)
    return all_pairs(x, None if y is None else other, k[..., 0, 0].expand(batch))
