"""`logsumexp`: for each point, log Σ exp(-d / temperature) over the points of another set.

`softmax.py` explains the statistics, the weights and the slopes. `cross_entropy` makes the same two
passes over the pairs, and calls them through this file.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic._core import checks, modes
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._ops import arguments, exclusions, softmax
from hyperbolic._ops.arguments import for_kernel
from hyperbolic._ops.softmax import Temperature
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Tensors, working_dtype
from hyperbolic.kernels.reference import logsumexp as reference
from hyperbolic.kernels.reference.parts import Computation, nan_unless
from hyperbolic.kernels.tuning import Tuning


class Logsumexp(NamedTuple):
    """The result is (B, N)."""

    x: Tensor  # (B, N, D)
    y: Tensor  # (B, M, D)
    exclude: Tensor | None  # (2, K) in int64: the rows and columns of pairs to leave out
    temperature: Tensor  # 0-d
    c: Tensor  # 0-d or (B,)
    geometry: Geometry
    squared: bool


class Passes:
    """The two passes over the pairs of a call.

    With `has_answers`, each row has a right answer, which neither its softmax nor its column's
    takes. `target` (B, N) names those, and without it row i has column i.
    """

    def __init__(
        self, backend: Backend, call: Logsumexp, has_answers: bool = False,
        target: Tensor | None = None,
    ) -> None:  # fmt: skip
        self.backend, self.call = backend, call
        self.x, self.y = backend.points(call.x), backend.points(call.y)
        # A kernel that measures pairs takes these. It gets the targets flat, as (B N,).
        self.pairs: dict[str, Any] = {
            "x": self.x, "y": self.y, "c": for_kernel(call.c), "geometry": call.geometry,
            "squared": call.squared, "temperature": for_kernel(call.temperature),
            "target": None if target is None else target.contiguous().view(-1),
        }  # fmt: skip
        # A back end that takes a second pass for the columns also needs the exclusions by column.
        rows, columns = call.x.shape[1], call.y.shape[1]
        by_row = exclusions.from_pairs(call.exclude, rows, columns)
        by_column = exclusions.NO_EXCLUSIONS
        if call.exclude is not None and not backend.reduces_both_sides:
            by_column = exclusions.from_pairs(call.exclude.flip(0), columns, rows)
        self.left_out = {
            "has_answers": has_answers, "excluded_starts": by_row[0], "excluded": by_row[1],
            "column_excluded_starts": by_column[0], "column_excluded": by_column[1],
        }  # fmt: skip

    def statistics(self, of_columns: bool) -> tuple[Tensor, Tensor | None]:
        """Return those of the rows, (B, 3 splits, N), and if they are wanted of the columns."""
        rows = self._empty_statistics(self.x, self.y, of_columns)
        columns = self._empty_statistics(self.y, self.x, True) if of_columns else None
        self.backend.run(
            "logsumexp", **self.pairs, **self.left_out,
            row_statistics=rows, column_statistics=columns,
        )  # fmt: skip
        return rows, columns

    def gradients(
        self, needs: Needs, row_weights: Tensor, column_weights: Tensor | None = None,
        grad: Tensor | None = None, slopes: Tensor | None = None,
    ) -> tuple[Tensor | None, Tensor | None, Tensor | None]:  # fmt: skip
        """Return the gradients of x, y and c, given the weights of the rows and of the columns.

        For a reduced loss, the kernel applies its gradient `grad`, and the factor in its `slopes`.
        """
        needs_x, needs_y, _, needs_c = needs
        grad_x = arguments.empty_gradient(self.x, needs_x)
        grad_y = arguments.empty_gradient(self.y, needs_y)
        grad_c = arguments.empty_c_gradient(self.x, self.x.shape[0], needs_c)
        if needs_x or needs_y or needs_c:
            self.backend.run(
                "logsumexp_backward", **self.pairs, **self.left_out,
                row_weights=row_weights, column_weights=column_weights, grad=grad, slopes=slopes,
                grad_x=grad_x, grad_y=grad_y, grad_c=grad_c,
            )  # fmt: skip
        return grad_x, grad_y, arguments.c_gradient(grad_c, self.call.c)

    def _empty_statistics(self, x: Tensor, y: Tensor, both_sides: bool) -> Tensor:
        (batch, rows, _), splits = x.shape, self.backend.splits(x, y, both_sides=both_sides)
        return x.new_empty(batch, 3 * splits, rows, dtype=torch.float64)


class LogsumexpOp(Op[Logsumexp]):
    name, call = "logsumexp", Logsumexp
    differentiable, batched = ("x", "y", "temperature", "c"), ("x", "y", "c")
    saved = "slopes", "weights"

    def reference(self, call: Logsumexp) -> Computation:
        return reference.logsumexp(*call)

    def allocate(self, call: Logsumexp, needs: Needs) -> Tensors:
        x, dtype = call.x, working_dtype(call.x)
        batch, rows, _ = x.shape
        out, weights = (
            x.new_empty(batch, rows, dtype=dtype),
            x.new_empty(batch, 2, rows, dtype=dtype),
        )
        return out, x.new_empty(batch, rows, dtype=torch.float64), weights

    def check_values(self, call: Logsumexp) -> None:
        softmax.check_temperature_value(call.temperature)
        if call.exclude is not None and call.exclude.is_cpu:
            checks.pair_values("exclude", call.exclude, call.x.shape[1], call.y.shape[1])

    def forward(self, backend: Backend, call: Logsumexp, needs: Needs) -> Tensors:
        """A row's two weights are its minimum, and the factor on its terms."""
        passes = Passes(backend, call)
        out, slopes, weights = outputs = self.allocate(call, needs)
        backend.run(
            "logsumexp_finish", x=passes.x, temperature=passes.pairs["temperature"],
            row_statistics=passes.statistics(of_columns=False)[0],
            out=out, slopes=slopes, row_weights=weights,
        )  # fmt: skip
        return outputs

    def backward(
        self, backend: Backend, call: Logsumexp, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        slopes, weights = saved
        assert slopes is not None
        assert weights is not None
        scaled = softmax.scaled_weights(weights, grad)
        grad_x, grad_y, grad_c = Passes(backend, call).gradients(needs, scaled)
        grad_temperature = softmax.temperature_gradient(slopes, grad) if needs[2] else None
        return grad_x, grad_y, grad_temperature, grad_c

    def prefers_triton(self, call: Logsumexp, tuning: Tuning) -> bool:
        batch, rows, width = call.x.shape
        return tuning.matrix_favours_triton(batch, rows, call.y.shape[1], width)

    def small_values(self, call: Logsumexp, x: Tensor, y: Tensor) -> dict[str, Any]:
        exclude = exclusions.small_like(call.exclude, torch.arange(len(x)))
        return {"x": x[None], "y": y[None], "exclude": exclude, "temperature": x.new_tensor(0.25)}


LOGSUMEXP_OP = LogsumexpOp()
_logsumexp = register(LOGSUMEXP_OP)


def checked_call(
    x: Tensor,
    y: Tensor,
    c: CurvatureLike,
    temperature: Temperature,
    squared: bool,
    exclude: Tensor | None,
    geometry: Geometry,
) -> tuple[Sequence[int], Logsumexp]:
    """Check the arguments of `logsumexp`, and return the user's batch shape and the call."""
    checks.points("y", y, "(..., M, D)")
    batch, x, y, c = arguments.flat_batch(x, y, c, geometry)
    temperature = softmax.checked_temperature(temperature, x)
    if exclude is not None:
        exclude = checks.pairs("exclude", exclude, x)
        # `check_values` passes over a tensor on a GPU, and forward mode never reaches it.
        if not exclude.is_cpu or modes.in_forward_mode():
            c = nan_unless(checks.are_pairs(exclude, x.shape[1], y.shape[1]), c)
    return batch, Logsumexp(x, y, exclude, temperature, c, geometry, bool(squared))


def row_logsumexp(
    x: Tensor,
    y: Tensor,
    c: CurvatureLike,
    temperature: Temperature,
    squared: bool,
    exclude: Tensor | None,
    geometry: Geometry,
) -> Tensor:
    """Check the arguments of `logsumexp`, and return its result."""
    if one := arguments.folded(x, y, c, geometry):
        exclude = None if exclude is None else one.folding.of_pairs("exclude", exclude, x, y)
        options = temperature, squared, exclude, geometry
        return one.folding.unfold(row_logsumexp(one.x, one.y, one.c, *options))
    batch, call = checked_call(x, y, c, temperature, squared, exclude, geometry)
    return _logsumexp(call).view(*batch, x.shape[-2])
