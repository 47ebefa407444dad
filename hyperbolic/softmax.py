"""A softmax over the distances from each x to all y, with no array over the pairs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hyperbolic._core import checks, modes
from hyperbolic._core.logsumexp import (
    IGNORED,
    Temperature,
    checked_call,
    checked_target,
    fused_logsumexp,
)
from hyperbolic._core.rows import apply
from hyperbolic.curvature import CurvatureLike
from hyperbolic.distances import all_pairs
from hyperbolic.kernels.interface import Geometry, Logsumexp, working_dtype
from hyperbolic.kernels.reference.parts import nan_unless
from hyperbolic.losses import Reduction


def logsumexp(
    x: Tensor,
    y: Tensor,
    *,
    c: CurvatureLike = 1.0,
    temperature: Temperature = 1.0,
    squared: bool = False,
    exclude: Tensor | None = None,
) -> Tensor:
    """For each point of x (..., N, D), log Σ exp(-d / temperature) over y (..., M, D): (..., N).

    `exclude` is (2, K): the rows and columns of pairs to leave out, alike for the whole batch. A
    row with nothing left gives minus infinity, and has the gradient 0.
    """
    return row_sums(x, y, c, temperature, squared, exclude, "ball")


def cross_entropy(
    x: Tensor,
    y: Tensor,
    target: Tensor | Sequence[int] | None = None,
    *,
    c: CurvatureLike = 1.0,
    temperature: Temperature = 1.0,
    squared: bool = False,
    symmetric: bool = False,
    exclude: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """torch's cross-entropy on the logits `-cdist(x, y) / temperature`.

    `target` (..., N) names each row's column: by default its own number, and -100 leaves the row
    out. `symmetric` averages each row's loss with that of its target's column, as CLIP does.
    `exclude` is as in `logsumexp`, but never takes a row's target away.
    """
    options = squared, symmetric, exclude, reduction
    return contrastive_loss(x, y, target, c, temperature, *options, "ball")


def row_sums(
    x: Tensor,
    y: Tensor,
    c: CurvatureLike,
    temperature: Temperature,
    squared: bool,
    exclude: Tensor | None,
    geometry: Geometry,
) -> Tensor:
    batch, call = checked_call(x, y, c, temperature, squared, exclude, geometry)
    return fused_logsumexp[geometry](call).to(working_dtype(x)).view(*batch, x.shape[-2])


def contrastive_loss(
    x: Tensor,
    y: Tensor,
    target: Tensor | Sequence[int] | None,
    c: CurvatureLike,
    temperature: Temperature,
    squared: bool,
    symmetric: bool,
    exclude: Tensor | None,
    reduction: Reduction,
    geometry: Geometry,
) -> Tensor:
    """The kernel sums over the wrong answers alone, so that a small loss keeps its digits."""
    checks.choice("reduction", reduction, ("mean", "sum", "none"))
    batch, call = checked_call(x, y, c, temperature, squared, exclude, geometry)
    # A point's gradient has two parts, which must be added before it is rounded to half precision.
    call = call._replace(x=call.x.to(working_dtype(x)), y=call.y.to(working_dtype(x)))
    rows, columns = call.x.shape[1], call.y.shape[1]
    skipped = checked_target(target, batch, call)
    counts, column = skipped != IGNORED, skipped.clamp(0, max(columns - 1, 0))
    if target is None:
        pair = call.x, call.y[:, :rows]
    else:  # A row that is left out may hold anything, and a gradient of 0 would not mask a NaN.
        chosen = call.y.take_along_dim(column[..., None], 1)
        pair = torch.where(counts[..., None], call.x, 0), torch.where(counts[..., None], chosen, 0)
    # Such a row is still a wrong answer for the columns.
    call = call._replace(x=call.x if symmetric else pair[0], skipped=skipped)
    wrong = fused_logsumexp[geometry](call._replace(both_ways=bool(symmetric)))
    right = _aligned_values(*pair, call).double() / -call.temperature
    losses = _surprise(wrong[:, :rows], right, counts)
    if symmetric:
        rights = right if target is None else _with_rivals(right, column, counts, columns)
        of_columns = _surprise(wrong[:, rows:].gather(1, column), rights, counts) + (rights - right)
        losses = (losses + of_columns) / 2

    if not modes.is_readable(skipped):
        losses = nan_unless(~counts | (column == skipped), losses)
    losses = torch.where(counts, losses, 0)
    if reduction == "none":
        return losses.to(working_dtype(x)).view(*batch, rows)
    return (losses.sum() / (counts.sum() if reduction == "mean" else 1)).to(working_dtype(x))


def _aligned_values(x: Tensor, y: Tensor, call: Logsumexp) -> Tensor:
    space, geometry = call.space, call.space.geometry
    if call.squared:  # The square of `dist` would lack its second derivative where points meet.
        return all_pairs(x[:, :, None], y[:, :, None], space, True, False, geometry)[..., 0, 0]
    return apply("dist", {"x": x, "y": y}, space, -1, geometry=geometry)[..., 0]


def _surprise(wrong: Tensor, right: Tensor, counts: Tensor) -> Tensor:
    """log(1 + exp(wrong - right)). Beyond the threshold that is the difference, to the last bit."""
    return torch.nn.functional.softplus(torch.where(counts, wrong - right, 0), threshold=40)


def _with_rivals(right: Tensor, column: Tensor, counts: Tensor, columns: int) -> Tensor:
    """Each row's log-sum-exp of the logits of all rows with the same target."""
    right, place = torch.where(counts, right, 0), torch.where(counts, column, columns)
    zeros = right.new_zeros(right.shape[0], columns + 1)
    most = zeros.scatter_reduce(1, place, right.detach(), "amax", include_self=False).gather(
        1, place
    )
    return most + zeros.scatter_add(1, place, (right - most).exp()).gather(1, place).log()
