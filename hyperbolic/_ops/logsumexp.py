"""`logsumexp`: for each point, log Σ exp(-d / temperature) over the points of another set.

This is an online softmax. For each row, the kernel keeps three statistics of its distances:

- the running minimum;
- the sum of the terms exp((minimum - d) / temperature), none of which exceeds 1;
- the moment: the sum of each term times its exponent, -log2(term). It gives the gradient of the
  temperature.

With `squared`, d stands for the squared distance throughout.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from hyperbolic._core import checks, modes
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._ops import arguments, exclusions
from hyperbolic._ops.arguments import for_kernel
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Tensors, working_dtype
from hyperbolic.kernels.reference import logsumexp as reference
from hyperbolic.kernels.reference.parts import Computation, nan_unless
from hyperbolic.kernels.tuning import Tuning

Temperature: TypeAlias = float | Tensor
IGNORED = -100  # As in torch, this target leaves its row out.


class Logsumexp(NamedTuple):
    """The result is (B, N) in float64. With `both_ways` the columns' follow, (B, N + M)."""

    x: Tensor  # (B, N, D)
    y: Tensor  # (B, M, D)
    skipped: Tensor | None  # (B, N) in int64: a column that each row leaves out, unless negative
    exclude: Tensor | None  # (2, K) in int64: the rows and columns of more pairs to leave out
    temperature: Tensor  # 0-d
    c: Tensor  # 0-d or (B,)
    geometry: Geometry
    squared: bool
    both_ways: bool


def check_target_values(target: Tensor, columns: int) -> None:
    checks.index_values(f"target, unless it is {IGNORED},", target, columns, IGNORED)


def empty_statistics(x: Tensor, splits: int, count: int = 3) -> Tensor:
    """Return (B, splits, count, N). The minimum starts finite, so that it can be subtracted."""
    statistics = x.new_zeros(x.shape[0], splits, count, x.shape[1], dtype=torch.float64)
    statistics[:, :, 0] = torch.finfo(working_dtype(x)).max
    return statistics


def merged(statistics: Tensor, temperature: Tensor) -> Tensor:
    """Merge the statistics of the splits, (B, splits, 3, N), into those of whole rows."""
    if statistics.shape[1] == 1:
        return statistics[:, 0]
    minima, sums, moments = statistics.unbind(2)
    minimum = minima.amin(1, keepdim=True)
    exponents = ((minima - minimum) / (temperature * math.log(2))).clamp(max=2048)
    weights = torch.exp2(-exponents)
    moment = ((moments + exponents * sums) * weights).sum(1)
    return torch.stack([minimum[:, 0], (sums * weights).sum(1), moment], 1)


def _kernel_inputs(backend: Backend, call: Logsumexp) -> dict[str, Any]:
    """Return the arguments that both kernels take. `skipped` arrives flat, as (B N,).

    A back end that takes a second pass for the columns also needs the exclusions by column.
    """
    rows, columns = call.x.shape[1], call.y.shape[1]
    by_row, by_column = exclusions.from_pairs(call.exclude, rows, columns), exclusions.NO_EXCLUSIONS
    if call.exclude is not None and not backend.reduces_both_sides:
        by_column = exclusions.from_pairs(call.exclude.flip(0), columns, rows)
    return {
        "x": backend.points(call.x), "y": backend.points(call.y), "c": for_kernel(call.c),
        "geometry": call.geometry, "squared": call.squared,
        "temperature": for_kernel(call.temperature),
        "skipped": None if call.skipped is None else call.skipped.contiguous().view(-1),
        "excluded_starts": by_row[0], "excluded": by_row[1],
        "column_excluded_starts": by_column[0], "column_excluded": by_column[1],
    }  # fmt: skip


class LogsumexpOp(Op[Logsumexp]):
    name, call = "logsumexp", Logsumexp
    differentiable, batched = ("x", "y", "temperature", "c"), ("x", "y", "skipped", "c")
    saved = ("statistics",)

    def reference(self, call: Logsumexp) -> Computation:
        return reference.logsumexp(*call)

    def allocate(self, call: Logsumexp, needs: Needs) -> Tensors:
        batch, rows, _ = call.x.shape
        count = rows + call.y.shape[1] if call.both_ways else rows
        shapes = (batch, count), (batch, 3, count)
        return tuple(call.x.new_empty(shape, dtype=torch.float64) for shape in shapes)

    def check_values(self, call: Logsumexp) -> None:
        rows, columns = call.x.shape[1], call.y.shape[1]
        if call.temperature.is_cpu:
            checks.temperature_value(call.temperature.item())
        if call.skipped is not None and call.skipped.is_cpu:
            check_target_values(call.skipped, columns)
        if call.exclude is not None and call.exclude.is_cpu:
            checks.pair_values("exclude", call.exclude, rows, columns)

    def forward(self, backend: Backend, call: Logsumexp, needs: Needs) -> Tensors:
        """The kernel takes the statistics of the rows and of the columns as (B, 3 splits, N)."""
        x, y = call.x, call.y
        sides = [empty_statistics(x, backend.splits(x, y))]
        if call.both_ways:
            sides.append(empty_statistics(y, backend.splits(y, x)))
        backend.run(
            "logsumexp",
            **_kernel_inputs(backend, call),
            row_statistics=sides[0].flatten(1, 2),
            column_statistics=sides[1].flatten(1, 2) if call.both_ways else None,
        )
        statistics = torch.cat([merged(side, call.temperature) for side in sides], 2)
        minimum, total, _ = statistics.unbind(1)
        return total.log() - minimum / call.temperature, statistics

    def backward(
        self, backend: Backend, call: Logsumexp, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        """The kernel takes two weights for each row, and with `both_ways` each column, (B, 2, N).

        They are the row's minimum distance, and the gradient of the loss in that distance. Each of
        the row's other distances has that gradient times its term.
        """
        (needs_x, needs_y, needs_temperature, needs_c), temperature = needs, call.temperature
        (statistics,), (batch, rows, _) = saved, call.x.shape
        assert statistics is not None
        minimum, total, moment = statistics.unbind(1)
        has_none = (grad == 0) | (total == 0)  # Such a row has no gradient, even if it holds NaN.
        grad_x = arguments.empty_gradient(call.x, needs_x)
        grad_y = arguments.empty_gradient(call.y, needs_y)
        grad_c, grad_temperature = arguments.empty_c_gradient(call.x, batch, needs_c), None
        if needs_temperature:
            mean_logit = minimum / temperature + math.log(2) * moment / total
            grad_temperature = torch.where(has_none, 0, grad * mean_logit).sum() / temperature
        if needs_x or needs_y or needs_c:
            weight = torch.where(has_none, 0, grad / (total * -temperature))
            weights = torch.stack([minimum, weight], 1).to(working_dtype(call.x))
            backend.run(
                "logsumexp_backward", **_kernel_inputs(backend, call),
                row_weights=weights[..., :rows],
                column_weights=weights[..., rows:] if call.both_ways else None,
                grad_x=grad_x, grad_y=grad_y, grad_c=grad_c,
            )  # fmt: skip
        return grad_x, grad_y, grad_temperature, arguments.c_gradient(grad_c, call.c)

    def prefers_triton(self, call: Logsumexp, tuning: Tuning) -> bool:
        batch, rows, width = call.x.shape
        return tuning.matrix_favours_triton(batch, rows, call.y.shape[1], width)

    def small_values(self, call: Logsumexp, x: Tensor, y: Tensor) -> dict[str, Any]:
        rows = torch.arange(len(x))
        values = {"x": x[None], "y": y[None], "skipped": rows[None]}
        exclude = exclusions.small_like(call.exclude, rows)
        return values | {"exclude": exclude, "temperature": x.new_tensor(0.25)}


logsumexp_op = register(LogsumexpOp())


def _goes_unchecked(values: Tensor) -> bool:
    """Return whether `check_values` will pass over these. Forward mode never reaches it."""
    return not values.is_cpu or modes.in_forward_mode()


def checked_temperature(temperature: Temperature, x: Tensor) -> Tensor:
    """Return a 0-d float64 tensor. A bad value that cannot be read here becomes NaN."""
    if not isinstance(temperature, Tensor):
        if not checks.is_number(temperature):
            kind = type(temperature).__name__
            raise TypeError(f"temperature must be a number or a tensor, got {kind}")
        checks.temperature_value(temperature)
        # An input on the CPU would keep a compiled graph out of CUDA graphs.
        device = x.device if torch.compiler.is_compiling() else "cpu"
        return modes.number_as_tensor(temperature, device)
    temperature = checks.one_number("temperature", temperature, x)
    if not _goes_unchecked(temperature):
        return temperature
    return nan_unless((temperature > 0) & (temperature < math.inf), temperature)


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
    temperature = checked_temperature(temperature, x)
    if exclude is not None:
        exclude = checks.pairs("exclude", exclude, x)
        if _goes_unchecked(exclude):
            c = nan_unless(checks.are_pairs(exclude, x.shape[1], y.shape[1]), c)
    return batch, Logsumexp(x, y, None, exclude, temperature, c, geometry, bool(squared), False)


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
    batch, call = checked_call(x, y, c, temperature, squared, exclude, geometry)
    return logsumexp_op(call).to(working_dtype(x)).view(*batch, x.shape[-2])
