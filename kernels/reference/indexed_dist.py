"""The definition of `indexed_dist`, from gathered copies of a few pairs' points at a time."""

from functools import partial

import torch
from torch import Tensor

from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference import pairs as all_pairs
from hyperbolic.kernels.reference.geometry import formulas_of
from hyperbolic.kernels.reference.parts import Computation, Part, nan_unless


def indexed_dist(
    x: Tensor, y: Tensor | None, rows: Tensor, columns: Tensor, c: Tensor, geometry: str
) -> Computation:
    """`rows` and `columns` are (B, K), or (1, K) if the items share them."""
    (batch, _, width), count = x.shape, rows.shape[1]

    def compute(items: slice, run: slice, x: Tensor, y: Tensor | None, c: Tensor) -> Tensor:
        y = x if y is None else y
        given_i, given_j = (at.expand(batch, -1)[items, run] for at in (rows, columns))
        i, j = given_i.clamp(0, x.shape[1] - 1), given_j.clamp(0, y.shape[1] - 1)
        item = torch.arange(len(x), device=x.device)[:, None]
        ends = x[item, i][:, :, None], y[item, j][:, :, None]  # Both are (B, K, 1, D).
        d = all_pairs.distances(*ends, all_pairs.of_items(c, items), formulas_of(geometry))
        return nan_unless((i == given_i) & (j == given_j), d[..., 0])

    parts = [
        Part(partial(compute, items, run), items, (items, run))
        for items, run in all_pairs.blocks(batch, count, 1, width)
    ]
    return Computation((x, y, c), (batch, count), working_dtype(x), parts)
