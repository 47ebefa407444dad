"""The definition of `logsumexp`, from all the distances of a few rows, or columns, at a time."""

import math
from functools import partial

import torch
from torch import Tensor

from hyperbolic.kernels.reference import pairs
from hyperbolic.kernels.reference.parts import Computation, Part


def _is_kept(
    skipped: Tensor | None, exclude: Tensor | None, rows: Tensor, columns: Tensor, side: int
) -> Tensor:
    """Return which of these pairs enter the sums, (B, rows, columns), or for side 1 its transpose.

    Side 0 sums for a run of the rows, and side 1 for a run of the columns.
    """
    run, others = (columns, rows) if side else (rows, columns)
    # The spare row and column take the excluded pairs that lie outside this run.
    is_kept = run.new_ones(len(run) + 1, len(others) + 1, dtype=torch.bool)
    if exclude is not None and len(run):
        at, other = exclude[side] - run[0], exclude[1 - side].clamp(-1, len(others))
        is_kept[at.clamp(-1, len(run)), other] = False
    is_kept = is_kept[None, :-1, :-1]
    if skipped is None:
        return is_kept
    is_other = skipped[:, rows, None] != columns
    return is_kept & (is_other.mT if side else is_other)


def logsumexp(
    x: Tensor, y: Tensor, skipped: Tensor | None, exclude: Tensor | None, temperature: Tensor,
    c: Tensor, geometry: str, squared: bool, both_ways: bool,
) -> Computation:  # fmt: skip
    (batch, rows, width), columns = x.shape, y.shape[1]

    def compute(
        side: int, items: slice, run: slice, x: Tensor, y: Tensor, temperature: Tensor, c: Tensor
    ) -> Tensor:
        indices = [torch.arange(count, device=x.device) for count in (rows, columns)]
        indices[side] = indices[side][run]
        of_items = None if skipped is None else skipped[items]
        is_kept = _is_kept(of_items, exclude, indices[0], indices[1], side)
        points = (y[:, run], x) if side else (x[:, run], y)
        d = pairs.distances_where(is_kept, *points, pairs.of_items(c, items), geometry, squared)
        has_any = is_kept.any(-1, keepdim=True)  # torch gives an empty sum a gradient of NaN.
        logits = torch.where(is_kept | ~has_any, d / -temperature, -math.inf)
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

    parts, count = parts_of(0, 0, rows, columns), rows
    if both_ways:
        parts, count = parts + parts_of(1, rows, columns, rows), rows + columns
    return Computation((x, y, temperature, c), (batch, count), torch.float64, parts)
