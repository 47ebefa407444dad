"""The definition of `cdist`, from explicit differences, and the pieces that other ops share."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor

from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference.geometry import Formulas, Points, formulas_of
from hyperbolic.kernels.reference.parts import Computation, Part

PART_ELEMENTS = 1 << 20  # About this many differences of coordinates exist at one time.


def blocks(batch: int, rows: int, columns: int, width: int) -> Iterator[tuple[slice, slice]]:
    """Cut the work into slices of the batch and of its rows. Even no work gives one block."""
    row_step = max(PART_ELEMENTS // max(columns * width, 1), 1)
    batch_step = max(row_step // max(rows, 1), 1)
    for b, r in product(range(0, max(batch, 1), batch_step), range(0, max(rows, 1), row_step)):
        yield slice(b, b + batch_step), slice(r, r + row_step)


def of_items(c: Tensor, items: slice) -> Tensor:
    """Return the c of these items, in a shape that broadcasts against pairs (B, n, M, D)."""
    return c[items, None, None, None] if c.ndim else c


def distances(x: Tensor, y: Tensor, c: Tensor, formulas: Formulas, squared: bool = False) -> Tensor:
    """Return the distances (...) between the points x and y, which broadcast to (..., D)."""
    of_x, of_y = (Points(v, formulas.scale(v, c)) for v in (x, y))
    return formulas.distance(of_x, of_y, c, squared)[..., 0]


def distances_where(
    is_kept: Tensor, x: Tensor, y: Tensor, c: Tensor, geometry: str, squared: bool
) -> Tensor:
    """Return the distances (..., n, M) from x (..., n, D) to y (..., M, D), or 0 if not kept.

    Both points of such a pair become the origin, because a NaN that is only masked afterwards would
    still spoil the gradients.
    """
    formulas, is_kept = formulas_of(geometry), is_kept[..., None]
    x = torch.where(is_kept.any(-2), x, 0)[..., :, None, :]
    y = torch.where(is_kept.any(-3), y, 0)[..., None, :, :]
    of_x, of_y = (
        Points(torch.where(is_kept, v, 0), torch.where(is_kept, formulas.scale(v, c), 1))
        for v in (x, y)
    )
    return formulas.distance(of_x, of_y, c, squared)[..., 0]


def cdist(
    x: Tensor, y: Tensor | None, c: Tensor, geometry: str, squared: bool, floored: bool
) -> Computation:
    def compute(items: slice, rows: slice, x: Tensor, y: Tensor | None, c: Tensor) -> Tensor:
        x, y = x[:, rows, None], (x if y is None else y)[:, None]  # (B, n, 1, D), (B, 1, M, D)
        return distances(x, y, of_items(c, items), formulas_of(geometry, floored), squared)

    shape = x.shape[0], x.shape[1], (x if y is None else y).shape[1]
    parts = [
        Part(partial(compute, items, rows), items, (items, rows))
        for items, rows in blocks(*shape, x.shape[2])
    ]
    return Computation((x, y, c), shape, working_dtype(x), parts)
