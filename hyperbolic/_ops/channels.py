"""Gives the layers' ops their points as (items, width, positions), in either memory format.

A contiguous image, a matrix and an image in the format channels_last all take that shape without
a copy. The last two have an item for each point, and one position.
"""

import math

from torch import Tensor


def _has_rows(x: Tensor, dim: int) -> bool:
    return x.stride(dim) == 1


def flattened(x: Tensor, dim: int) -> Tensor:
    """Return x, whose coordinates lie along `dim`, as (items, width, positions)."""
    dim %= x.ndim
    items, positions = math.prod(x.shape[:dim]), math.prod(x.shape[dim + 1 :])
    if _has_rows(x, dim):
        return x.movedim(dim, -1).reshape(items * positions, x.shape[dim], 1)
    return x.reshape(items, x.shape[dim], positions)


def restored(flat: Tensor, x: Tensor, dim: int) -> Tensor:
    """Return a result that is like `flattened(x, dim)` in the shape and the memory format of x."""
    if _has_rows(x, dim):
        return flat.view(x.movedim(dim, -1).shape).movedim(-1, dim)
    return flat.view(x.shape)
