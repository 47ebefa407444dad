"""The definition of `lorentz.attention`. It takes all the logits of a few rows at a time."""

import math
from functools import partial

import torch
from torch import Tensor

from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference import hyperboloid, pairs
from hyperbolic.kernels.reference.ball import norm2
from hyperbolic.kernels.reference.parts import Computation, Part, nan_unless

_ROUNDING = 2.0**-46  # A smaller difference of two float64 sums near 1 may be all rounding.


def _scores(x: Tensor, k: Tensor, c: Tensor, score: str) -> Tensor:
    """Return the scores (..., 1) of points that broadcast."""
    offset = hyperboloid.offset_between(
        x, k, c
    ).at_origin  # Its length is sinh(sqrt(c) d) / sqrt(c).
    if score == "distance":
        return hyperboloid.distance_from_origin(offset, c, squared=False)
    return 2 * norm2(offset) / (1 + hyperboloid.height(offset, c))


def midpoints(weights: Tensor, v: Tensor, c: Tensor) -> Tensor:
    """Return the midpoints (B, n, E) of v (B, M, E), for weights (B, n, M) that add up to 1 or 0.

    Where rounding hides the norm of the mean, it is taken to be 1, as for a single point.
    """
    space, height = weights @ v, weights @ hyperboloid.height(v, c)
    height = torch.where(height == 0, 1, height)
    rest = 1 - c * norm2(space / height)
    is_hidden = rest < _ROUNDING
    return space / torch.where(is_hidden, 1, height * torch.where(is_hidden, 1, rest).sqrt())


def softmax_where(is_seen: Tensor, logits: Tensor) -> Tensor:
    """Return the softmax over the seen logits of each row. A row that sees none gets zeros."""
    hidden = torch.where(is_seen.any(-1, keepdim=True), -math.inf, 0)
    return torch.where(is_seen, torch.where(is_seen, logits, hidden).softmax(-1), 0)


def finite_points(points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the points with the origin for each that is not finite, and which ones are finite."""
    is_finite = points.isfinite().all(-1)
    return torch.where(is_finite[..., None], points, 0), is_finite


def attention(
    x: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None, scale: Tensor,
    c: Tensor, mask_run: int, score: str, is_causal: bool,
) -> Computation:  # fmt: skip
    (batch, rows, width), (groups, columns, _) = x.shape, k.shape
    every_item, every_row, every_column = (
        torch.arange(size, device=x.device) for size in (batch, rows, columns)
    )

    def part_of(matrices: Tensor, items: slice, run: slice) -> Tensor:
        which = every_item[items] // max(mask_run, 1) % max(len(matrices), 1)
        return matrices.expand(-1, rows, columns)[:, run][which]

    def compute(
        items: slice, run: slice, x: Tensor, k: Tensor, v: Tensor, bias: Tensor | None,
        scale: Tensor, c: Tensor,
    ) -> Tensor:  # fmt: skip
        group = every_item[items] * groups // max(batch, 1)
        (x, is_query), (k, is_key), (v, is_value) = map(
            finite_points, (x[items, run], k[group], v[group])
        )
        scale, c = (t[items, None, None] if t.ndim else t for t in (scale, c))
        scale = nan_unless((scale >= 0) & scale.isfinite(), scale)
        logits = -scale * _scores(x[:, :, None], k[:, None], c[..., None], score)[..., 0]
        # A point that is not finite gives NaN, but only to the rows that see it.
        is_finite = is_query[:, :, None] & (is_key & is_value)[:, None]
        logits = logits + torch.where(is_finite, 0, math.nan)

        is_seen = torch.ones_like(is_finite)
        if is_causal:
            is_seen = is_seen & (every_column <= every_row[run, None])
        if mask is not None:
            is_seen = is_seen & part_of(mask, items, run)
        if bias is not None:
            bias = part_of(bias, items, run)
            is_seen, logits = is_seen & (bias != -math.inf), logits + bias
        return midpoints(softmax_where(is_seen, logits), v, c)

    parts = [
        Part(partial(compute, items, run), target=(items, run))
        for items, run in pairs.blocks(batch, rows, columns, width)
    ]
    shape = batch, rows, v.shape[2]
    return Computation((x, k, v, bias, scale, c), shape, working_dtype(x), parts)
