"""`cross_entropy`: a softmax over distances, against each row's right answer.

The passes over the pairs are those of `logsumexp`, and `softmax.py` explains the weights and the
slopes. The forward pass sums over the wrong answers alone. The finishing kernel measures the right
answer, and joins the two in float64. That way a small loss keeps its digits.

In a symmetric loss, the rows whose target is one column are that column's members. Each is a wrong
answer for the others. A row that is left out is still a wrong answer for every column.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from hyperbolic._core import checks, modes
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._ops import arguments, logsumexp, softmax
from hyperbolic._ops.arguments import Reduction
from hyperbolic._ops.logsumexp import LOGSUMEXP_OP, Logsumexp, Passes
from hyperbolic._ops.softmax import Temperature
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Tensors, working_dtype
from hyperbolic.kernels.reference import cross_entropy as reference
from hyperbolic.kernels.reference.cross_entropy import IGNORED
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import Tuning


class CrossEntropy(NamedTuple):
    """The result is 0-d, or for the reduction "none" it is (B, N) in float64."""

    x: Tensor  # The fields that `Logsumexp` has too mean the same here.
    y: Tensor
    target: Tensor | None  # (B, N) in int64; without it, row i goes with column i
    exclude: Tensor | None
    temperature: Tensor
    c: Tensor
    geometry: Geometry
    squared: bool
    symmetric: bool
    reduction: str

    @property
    def pairs(self) -> Logsumexp:
        return Logsumexp(self.x, self.y, *self[3:-2])

    @property
    def has_shares(self) -> bool:
        """Whether a column may have several members, whose losses have different gradients."""
        return self.symmetric and self.target is not None and self.reduction == "none"


def _check_target_values(target: Tensor, columns: int) -> None:
    if target.numel():
        least, greatest = target.aminmax()
        if least.item() < 0 or greatest.item() >= columns:
            checks.index_values(f"target, unless it is {IGNORED},", target, columns, IGNORED)


class CrossEntropyOp(Op[CrossEntropy]):
    """The op for a reduced loss. Its result has no batch dimension, into which vmap could fold."""

    name, call = "cross_entropy", CrossEntropy
    differentiable = "x", "y", "temperature", "c"
    saved = "slopes", "row_weights", "column_weights", "shares"

    def reference(self, call: CrossEntropy) -> Computation:
        return reference.cross_entropy(*call)

    def allocate(self, call: CrossEntropy, needs: Needs) -> Tensors:
        x, dtype = call.x, working_dtype(call.x)
        batch, rows, _ = x.shape
        return (
            *softmax.empty_loss(x, call.reduction),
            x.new_empty(batch, 3, rows, dtype=dtype),
            x.new_empty(batch, 2, call.y.shape[1], dtype=dtype) if call.symmetric else None,
            x.new_empty(batch, rows, dtype=dtype) if call.has_shares else None,
        )

    def check_values(self, call: CrossEntropy) -> None:
        LOGSUMEXP_OP.check_values(call.pairs)
        if call.target is not None and call.target.is_cpu:
            _check_target_values(call.target, call.y.shape[1])

    def forward(self, backend: Backend, call: CrossEntropy, needs: Needs) -> Tensors:
        """Every point's weights are as in `logsumexp`, and a row's third is its right answer's.

        A row's share is what that third weight gains for each unit of another member's gradient.
        """
        passes = Passes(backend, call.pairs, True, call.target)
        of_rows, of_columns = passes.statistics(call.symmetric)
        loss, slopes, row_weights, column_weights, shares = outputs = self.allocate(call, needs)
        backend.run(
            "cross_entropy_finish", **passes.pairs, reduction=call.reduction,
            row_statistics=of_rows, column_statistics=of_columns, loss=loss, slopes=slopes,
            row_weights=row_weights, column_weights=column_weights, shares=shares,
        )  # fmt: skip
        return outputs

    def backward(
        self, backend: Backend, call: CrossEntropy, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        slopes, row_weights, column_weights, shares = saved
        assert slopes is not None
        assert row_weights is not None
        weights = row_weights, column_weights if call.symmetric else None
        passes = Passes(backend, call.pairs, True, call.target)
        if call.reduction == "none":
            scaled = _scaled_weights(call, grad, *weights, shares)
            grad_x, grad_y, grad_c = passes.gradients(needs, *scaled)
        else:
            grad_x, grad_y, grad_c = passes.gradients(needs, *weights, grad, slopes)
        grad_temperature = softmax.temperature_gradient(slopes, grad) if needs[2] else None
        return grad_x, grad_y, grad_temperature, grad_c

    def prefers_triton(self, call: CrossEntropy, tuning: Tuning) -> bool:
        return LOGSUMEXP_OP.prefers_triton(call.pairs, tuning)

    def small_values(self, call: CrossEntropy, x: Tensor, y: Tensor) -> dict[str, Any]:
        return LOGSUMEXP_OP.small_values(call.pairs, x, y) | {"target": torch.arange(len(x))[None]}


class CrossEntropyOfRowsOp(CrossEntropyOp):
    """The same op for the reduction "none"."""

    name, batched = "cross_entropy_of_rows", ("x", "y", "target", "c")


def _scaled_weights(
    call: CrossEntropy, grad: Tensor, of_rows: Tensor, of_columns: Tensor | None,
    shares: Tensor | None,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """Return the weights of the rows and of the columns, for losses with the gradient (B, N)."""
    of_rows = softmax.scaled_weights(of_rows, grad.to(of_rows.dtype))
    if of_columns is None:
        return of_rows, None
    (batch, rows), columns = grad.shape, call.y.shape[1]
    sums = grad.new_zeros(batch, columns + 1)  # The last place takes the rows that are no members.
    if call.target is None:
        sums[:, :rows] = grad
    else:
        assert shares is not None
        place = call.target.masked_fill(call.target < 0, columns).clamp_(max=columns)
        of_others = sums.scatter_add_(1, place, grad).gather(1, place) - grad
        of_rows[:, 2] += softmax.times_gradient(shares, of_others)
    return of_rows, softmax.scaled_weights(of_columns, sums[:, :columns].to(of_rows.dtype))


_reduced_loss, _losses_of_rows = register(CrossEntropyOp()), register(CrossEntropyOfRowsOp())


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
    one = arguments.folded(x, y, c, geometry)
    if one and not (symmetric and (exclude is not None or x.shape[-2] >= y.shape[-2])):
        loss = partial(
            contrastive_loss,
            temperature=temperature,
            squared=squared,
            symmetric=False,
            reduction=reduction,
            geometry=geometry,
        )
        return _against_a_shared_table(x, y, target, c, symmetric, exclude, one, loss)
    batch, pairs = logsumexp.checked_call(x, y, c, temperature, squared, exclude, geometry)
    target = _checked_target(target, batch, x, y)
    target = None if target is None else target.reshape(pairs.x.shape[:2])
    given = pairs.x, pairs.y, target, *pairs[2:], bool(symmetric)
    # Under vmap, a reduced loss would take one call for each item.
    if reduction != "none" and not modes.may_be_transformed():
        return _reduced_loss(CrossEntropy(*given, reduction))
    losses = _losses_of_rows(CrossEntropy(*given, "none"))
    if reduction == "none":
        return losses.to(working_dtype(x)).view(*batch, x.shape[-2])
    count = losses.numel() if target is None else (target != IGNORED).sum()
    return (losses.sum() / (count if reduction == "mean" else 1)).to(working_dtype(x))


def _against_a_shared_table(
    x: Tensor, y: Tensor, target: Tensor | Sequence[int] | None, c: CurvatureLike, symmetric: bool,
    exclude: Tensor | None, one: arguments.Folded, loss: Callable[..., Tensor],
) -> Tensor:  # fmt: skip
    """Return the loss of a batch whose items share y. `loss` is a one-way loss with its options."""
    fold, columns = one.folding, y.shape[-2]
    places = torch.arange(x.shape[-2], device=x.device).expand(*fold.batch, -1)
    target = _checked_target(target, fold.batch, x, y)
    target = places if target is None else target
    exclude = None if exclude is None else fold.of_pairs("exclude", exclude, x, y)
    if symmetric:  # The two parts of a point's gradient must be added before it is rounded.
        x, y = x.to(working_dtype(x)), y.to(working_dtype(x))
    of_rows = loss(
        fold.of_rows(x), fold.of_shared(y), fold.of_rows(target, 1), one.c, exclude=exclude
    )
    of_rows = fold.unfold(of_rows) if of_rows.ndim else of_rows
    if not symmetric:
        return of_rows
    # A column's softmax is over the rows of one item, and only the targets' columns count.
    tables = torch.arange(y.shape[:-2].numel(), device=y.device).view(*y.shape[:-2], 1)
    chosen = embedding(tables * columns + target.clamp(0, columns - 1), y.flatten(0, -2))
    is_ignored = target == IGNORED
    return (of_rows + loss(chosen, x, places.masked_fill(is_ignored, IGNORED), c, exclude=None)) / 2


def _checked_target(
    target: Tensor | Sequence[int] | None, batch: Sequence[int], x: Tensor, y: Tensor
) -> Tensor | None:
    """Return each row's column, as (*batch, N) in int64, or None if that is the row's own index."""
    rows, columns, device = x.shape[-2], y.shape[-2], x.device
    if target is None:
        if rows > columns:
            raise ValueError(
                f"without a target, x[i] goes with y[i], but x has {rows} points and y {columns}"
            )
        return None
    if rows and not columns:
        raise ValueError("y has no points for the target to name")
    if not isinstance(target, Tensor):
        target = checks.integers("target", target)
        if not x.is_cpu and modes.is_readable(target):
            _check_target_values(target, columns)
        target = checks.beside_or_on_cpu("target", target, x).to(device, non_blocking=True)
    checks.tensor("target", target, checks.INTEGER_DTYPES)
    checks.same_device("target", target, x)
    shape = [*batch, rows]
    if target.shape[-1:] != (rows,) or checks.broadcast("target", target.shape, shape) != shape:
        raise ValueError(f"target must have shape {tuple(shape)}, got {tuple(target.shape)}")
    return target.long().expand(shape)
