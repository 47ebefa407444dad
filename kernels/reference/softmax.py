"""The log-sum-exp of distances, from all pairs of a few rows at a time."""

import math
from functools import partial

import torch
from torch import Tensor

from hyperbolic.kernels.interface import Logsumexp
from hyperbolic.kernels.reference import pairs
from hyperbolic.kernels.reference.parts import Computation, Part


def _is_kept(call: Logsumexp, items: slice, rows: Tensor, columns: Tensor, side: int) -> Tensor:
    """(B, rows, columns), or its transpose for side 1, whose own points are a run of columns."""
    own, others = (columns, rows) if side else (rows, columns)
    is_kept = own.new_ones(len(own) + 1, len(others) + 1, dtype=torch.bool)  # with spare places
    if call.exclude is not None and len(own):
        at, other = call.exclude[side] - own[0], call.exclude[1 - side].clamp(-1, len(others))
        is_kept[at.clamp(-1, len(own)), other] = False
    is_kept = is_kept[None, :-1, :-1]
    if call.skipped is None:
        return is_kept
    is_other = call.skipped[items][:, rows, None] != columns
    return is_kept & (is_other.mT if side else is_other)


def logsumexp(call: Logsumexp) -> Computation:
    (batch, rows, width), columns = call.x.shape, call.y.shape[1]

    def compute(
        side: int, items: slice, run: slice, x: Tensor, y: Tensor, temperature: Tensor, c: Tensor
    ) -> Tensor:
        indices = [torch.arange(count, device=x.device) for count in (rows, columns)]
        indices[side] = indices[side][run]
        is_kept = _is_kept(call, items, indices[0], indices[1], side)
        own, others = (y[:, run], x) if side else (x[:, run], y)
        values = pairs.values_where(is_kept, own, others, c, call.space, call.squared)
        has_any = is_kept.any(-1, keepdim=True)  # torch gives an empty sum a gradient of NaN.
        logits = torch.where(is_kept | ~has_any, values / -temperature, -math.inf)
        return torch.where(has_any[..., 0], logits.logsumexp(-1), -math.inf)

    def parts_of(side: int, first: int, count: int, others: int) -> list[Part]:
        return [
            Part(
                partial(compute, side, items, run),
                items,
                (items, slice(first + run.start, first + min(run.stop, count))),
            )
            for items, run in pairs.blocks(batch, count, others, width)
        ]

    parts = parts_of(0, 0, rows, columns)
    if call.both_ways:
        parts += parts_of(1, rows, columns, rows)
    inputs = call.x, call.y, call.temperature, call.space.c
    return Computation(inputs, call.shape, torch.float64, parts)
