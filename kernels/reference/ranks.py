"""The definition of `ranks`, from all the distances in the rows of a few pairs at a time."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from hyperbolic.kernels.reference import pairs as all_pairs
from hyperbolic.kernels.reference.geometry import formulas_of
from hyperbolic.kernels.reference.parts import Computation, Part


def plus_rounding(d: Tensor, radii: Sequence[Tensor], c: Tensor) -> Tensor:
    """Add to the distances d (B, K) what float64 may be off by. Up to there, all is a tie.

    c is 0-d or (B, 1). In the ball, `radii` has the distances of both points from the origin, since
    the error grows as their margins shrink. On the hyperboloid it is empty.
    """
    inverse_margins = sum((c.sqrt() * radius / 2).cosh().square() for radius in radii)
    return d + 2e-12 * d + 2.0**-49 * inverse_margins * torch.minimum(d, c.rsqrt())


def ranks(
    x: Tensor, y: Tensor, pairs: Tensor, exclude: Tensor | None, c: Tensor, geometry: str
) -> Computation:
    (batch, _, width), columns, count = x.shape, y.shape[1], pairs.shape[1]
    formulas = formulas_of(geometry)

    def compute(items: slice, run: slice, x: Tensor, y: Tensor, c: Tensor) -> Tensor:
        i, j = pairs[:, run]
        of_pairs, c = all_pairs.of_items(c, items), c[items, None] if c.ndim else c
        d = all_pairs.distances(x[:, i, None], y[:, None], of_pairs, formulas)
        ranked = d[:, torch.arange(len(j), device=j.device), j]
        ends = (x[:, i, None], y[:, j, None]) if geometry == "ball" else ()
        radii = [all_pairs.distances(v, 0 * v, of_pairs, formulas)[..., 0] for v in ends]
        thresholds = plus_rounding(ranked, radii, c)
        every = torch.arange(columns, device=i.device)
        is_ahead: Tensor = d <= thresholds.nan_to_num(math.inf, math.inf)[..., None]
        is_ahead &= every != j[:, None]
        if exclude is not None:
            is_ahead &= ~torch.isin(i[:, None] * columns + every, exclude[0] * columns + exclude[1])
        return 1 + is_ahead.sum(-1)

    parts = [
        Part(partial(compute, items, run), items, (items, run))
        for items, run in all_pairs.blocks(batch, count, columns, width)
    ]
    return Computation((x, y, c), (batch, count), torch.int64, parts)
