"""Ranks, from all distances of a few pairs' rows at a time."""

import math
from functools import partial

import torch
from torch import Tensor

from hyperbolic.kernels.interface import Ranks, Space
from hyperbolic.kernels.reference.geometry import Points, geometry_of
from hyperbolic.kernels.reference.pairs import blocks
from hyperbolic.kernels.reference.parts import Computation, Part


def plus_rounding(d: Tensor, x: Tensor, y: Tensor, space: Space) -> Tensor:
    """Add to the distance of x and y what float64 may be off by. Up to there, all is a tie."""
    scale, c = geometry_of(space).scale, space.c
    of_margins = 2.0**-49 * (1 / scale(x, c) + 1 / scale(y, c))[..., 0]
    return d + 2e-12 * d + of_margins * torch.minimum(d, c.rsqrt())


def ranks(call: Ranks) -> Computation:
    (batch, _, width), columns = call.x.shape, call.y.shape[1]
    geometry = geometry_of(call.space)

    def compute(run: slice, x: Tensor, y: Tensor, c: Tensor) -> Tensor:
        i, j = call.pairs[:, run]
        own, others = (Points(v, geometry.scale(v, c)) for v in (x[:, i, None], y[:, None]))
        d = geometry.distance(own, others, c, False)[..., 0]
        bars = plus_rounding(
            d[:, torch.arange(len(j), device=j.device), j], x[:, i], y[:, j], call.space
        )
        every = torch.arange(columns, device=i.device)
        is_ahead: Tensor = d <= bars.nan_to_num(math.inf, math.inf)[..., None]
        is_ahead &= every != j[:, None]
        if call.exclude is not None:
            excluded = call.exclude[0] * columns + call.exclude[1]
            is_ahead &= ~torch.isin(i[:, None] * columns + every, excluded)
        return 1 + is_ahead.sum(-1)

    count = call.pairs.shape[1]
    parts = [
        Part(partial(compute, run), items, (items, run))
        for items, run in blocks(batch, count, columns, width)
    ]
    return Computation((call.x, call.y, call.space.c), (batch, count), torch.int64, parts)
