"""The definition of `logsumexp`, and the pieces that the other ops with a softmax share.

It takes all the distances of a few rows at a time.
"""

import math
from functools import partial

import torch
from torch import Tensor

from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference import pairs
from hyperbolic.kernels.reference.parts import Computation, Part, nan_unless


def logits_of(d: Tensor, temperature: Tensor) -> Tensor:
    """Return -d / temperature, or NaN for a temperature that is out of range."""
    return d / -nan_unless((temperature > 0) & (temperature < math.inf), temperature)


def logsumexp_where(is_kept: Tensor, logits: Tensor) -> Tensor:
    """Return the log-sum-exp of the kept logits along the last dimension, or -inf for none."""
    has_any = is_kept.any(-1, keepdim=True)  # torch gives an empty sum a gradient of NaN.
    logits = torch.where(is_kept | ~has_any, logits, -math.inf)
    return torch.where(has_any[..., 0], logits.logsumexp(-1), -math.inf)


def not_excluded(exclude: Tensor | None, run: Tensor, others: int) -> Tensor:
    """Return which pairs of a run of rows with so many columns are kept, (1, rows, columns)."""
    # The spare row and column take the excluded pairs that lie outside this run.
    is_kept = run.new_ones(len(run) + 1, others + 1, dtype=torch.bool)
    if exclude is not None and len(run):
        is_kept[(exclude[0] - run[0]).clamp(-1, len(run)), exclude[1].clamp(-1, others)] = False
    return is_kept[None, :-1, :-1]


def reduced(losses: Computation, reduction: str, count: Tensor, dtype: torch.dtype) -> Computation:
    """Return the losses themselves, or in `dtype` their sum, or that divided by `count`."""
    if reduction == "none":
        return losses

    def total(part: Part, *inputs: Tensor) -> Tensor:
        return part.compute(*inputs).sum() / (count if reduction == "mean" else 1)

    parts = [Part(partial(total, part), part.source) for part in losses.parts]
    return Computation(losses.inputs, (), dtype, parts)


def logsumexp(
    x: Tensor, y: Tensor, exclude: Tensor | None, temperature: Tensor, c: Tensor, geometry: str,
    squared: bool,
) -> Computation:  # fmt: skip
    (batch, rows, width), columns = x.shape, y.shape[1]

    def compute(
        items: slice, run: slice, x: Tensor, y: Tensor, temperature: Tensor, c: Tensor
    ) -> Tensor:
        is_kept = not_excluded(exclude, torch.arange(rows, device=x.device)[run], columns)
        c = pairs.of_items(c, items)
        d = pairs.distances_where(is_kept, x[:, run], y, c, geometry, squared)
        return logsumexp_where(is_kept, logits_of(d, temperature))

    parts = [
        Part(partial(compute, items, run), items, (items, run))
        for items, run in pairs.blocks(batch, rows, columns, width)
    ]
    return Computation((x, y, temperature, c), (batch, rows), working_dtype(x), parts)
