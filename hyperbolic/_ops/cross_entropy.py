"""`cross_entropy`: a softmax over distances, built from `logsumexp` and the row op `dist`.

The kernel sums over the wrong answers alone, and the right answer's logit joins afterwards, in
float64. That way a small loss keeps its digits.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from hyperbolic._core import checks, modes
from hyperbolic._ops import logsumexp
from hyperbolic._ops.arguments import Reduction, per_row
from hyperbolic._ops.cdist import Cdist, cdist_op
from hyperbolic._ops.logsumexp import IGNORED, Logsumexp, Temperature
from hyperbolic._ops.rows import distance_call, rows_op
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Geometry, working_dtype
from hyperbolic.kernels.reference.parts import nan_unless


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
    """Check the arguments of `cross_entropy`, and return its result."""
    checks.choice("reduction", reduction, ("mean", "sum", "none"))
    batch, call = logsumexp.checked_call(x, y, c, temperature, squared, exclude, geometry)
    # A point's gradient has two parts, which must be added before it is rounded to half precision.
    call = call._replace(x=call.x.to(working_dtype(x)), y=call.y.to(working_dtype(x)))
    rows, columns = call.x.shape[1], call.y.shape[1]
    skipped = _checked_target(target, batch, call)
    is_used, column = skipped != IGNORED, skipped.clamp(0, max(columns - 1, 0))
    if target is None:
        pair = call.x, call.y[:, :rows]
    else:  # A row that is left out may hold anything, and a gradient of 0 would not mask a NaN.
        chosen, mask = call.y.take_along_dim(column[..., None], 1), is_used[..., None]
        pair = torch.where(mask, call.x, 0), torch.where(mask, chosen, 0)
    # In a symmetric loss, a row that is left out is still a wrong answer for the columns.
    call = call._replace(x=call.x if symmetric else pair[0], skipped=skipped)
    wrong = logsumexp.logsumexp_op(call._replace(both_ways=bool(symmetric)))
    right = _aligned_distances(*pair, call).double() / -call.temperature
    losses = _negative_log_likelihood(wrong[:, :rows], right, is_used)
    if symmetric:
        # Several rows may have one target. Each is then a wrong answer for the others' column.
        rights = right if target is None else _logsumexp_by_target(right, column, is_used, columns)
        of_columns = _negative_log_likelihood(wrong[:, rows:].gather(1, column), rights, is_used)
        losses = (losses + (of_columns + (rights - right))) / 2

    if not modes.is_readable(skipped):  # A target out of range could not raise, so it gives NaN.
        losses = nan_unless(~is_used | (column == skipped), losses)
    losses = torch.where(is_used, losses, 0)
    if reduction == "none":
        return losses.to(working_dtype(x)).view(*batch, rows)
    return (losses.sum() / (is_used.sum() if reduction == "mean" else 1)).to(working_dtype(x))


def _checked_target(
    target: Tensor | Sequence[int] | None, batch: Sequence[int], call: Logsumexp
) -> Tensor:
    """Return each row's column, as (B, N) in int64."""
    (items, rows, _), columns, device = call.x.shape, call.y.shape[1], call.x.device
    if target is None:
        if rows > columns:
            raise ValueError(
                f"without a target, x[i] goes with y[i], but x has {rows} points and y {columns}"
            )
        return torch.arange(rows, device=device).expand(items, rows)
    if rows and not columns:
        raise ValueError("y has no points for the target to name")
    if not isinstance(target, Tensor):
        target = checks.integers("target", target)
        if modes.is_readable(target):
            logsumexp.check_target_values(target, columns)
        target = checks.beside_or_on_cpu("target", target, call.x).to(device, non_blocking=True)
    checks.tensor("target", target, checks.INTEGER_DTYPES)
    checks.same_device("target", target, call.x)
    shape = [*batch, rows]
    if target.shape[-1:] != (rows,) or checks.broadcast("target", target.shape, shape) != shape:
        raise ValueError(f"target must have shape {tuple(shape)}, got {tuple(target.shape)}")
    return target.long().expand(shape).reshape(items, rows)


def _aligned_distances(x: Tensor, y: Tensor, call: Logsumexp) -> Tensor:
    """Return the distance from each x to the y in the same place, (B, N), squared if asked."""
    shape, c = x.shape[:2], per_row(call.c, x.shape[1])
    x, y = x.flatten(0, 1), y.flatten(0, 1)
    if call.squared:  # The square of `dist` would lack its second derivative where points meet.
        return cdist_op(Cdist(x[:, None], y[:, None], c, call.geometry, True)).view(shape)
    return rows_op(distance_call(x, y, c, call.geometry)).view(shape)


def _negative_log_likelihood(wrong: Tensor, right: Tensor, is_used: Tensor) -> Tensor:
    """Return log(1 + exp(wrong - right)). Beyond 40 that equals the difference, to the last bit."""
    return torch.nn.functional.softplus(torch.where(is_used, wrong - right, 0), threshold=40)


def _logsumexp_by_target(right: Tensor, column: Tensor, is_used: Tensor, columns: int) -> Tensor:
    """Return for each row the log-sum-exp of the logits of all rows with the same target."""
    right, place = torch.where(is_used, right, 0), torch.where(is_used, column, columns)
    zeros = right.new_zeros(right.shape[0], columns + 1)  # The last place takes the unused rows.
    maxima = zeros.scatter_reduce(1, place, right.detach(), "amax", include_self=False)
    maximum = maxima.gather(1, place)
    return maximum + zeros.scatter_add(1, place, (right - maximum).exp()).gather(1, place).log()
