"""The one op behind `logsumexp` and `cross_entropy`, and the checks of its arguments."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks, choice, modes
from hyperbolic._core.bypass import register_in_both
from hyperbolic._core.library import Op
from hyperbolic._core.schema import Schema
from hyperbolic._core.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.distances import as_batch, checked_batch
from hyperbolic.kernels.interface import Backend, Geometry, Gradients, Logsumexp, Space
from hyperbolic.kernels.reference import softmax
from hyperbolic.kernels.reference.parts import Computation, nan_unless
from hyperbolic.kernels.tuning import Tuning

Temperature: TypeAlias = float | Tensor
IGNORED = -100  # a target that leaves its row out, as in torch


def _check_target_values(target: Tensor, columns: int) -> None:
    checks.index_values(f"target, unless it is {IGNORED},", target, columns, IGNORED)


def _check_values(call: Logsumexp) -> None:
    """Those on the CPU. Reading the others would wait for their device, so they give NaN."""
    rows, columns = call.x.shape[1], call.y.shape[1]
    if call.temperature.is_cpu:
        checks.temperature_value(call.temperature.item())
    if call.skipped is not None and call.skipped.is_cpu:
        _check_target_values(call.skipped, columns)
    if call.exclude is not None and call.exclude.is_cpu:
        checks.pair_values("exclude", call.exclude, rows, columns)


def _goes_unchecked(values: Tensor) -> bool:
    """By `_check_values`, which forward mode does not reach."""
    return not values.is_cpu or modes.in_forward_mode()


class _Logsumexp(Op[Logsumexp]):
    schema = Schema(
        "logsumexp",
        Logsumexp,
        tensors=(
            *("Tensor x", "Tensor y", "Tensor? skipped", "Tensor? exclude"),
            *("Tensor temperature", "Tensor c"),
        ),
        options=("bool squared", "bool both_ways"),
        differentiable=("x", "y", "temperature", "c"),
        batched=("x", "y", "skipped"),
        saved=("tallies",),
    )

    def prefers_triton(self, call: Logsumexp, tuning: Tuning) -> bool:
        return choice.triton_for_logsumexp(call, tuning)

    def reference(self, call: Logsumexp) -> Computation:
        return softmax.logsumexp(call)

    def allocate(self, call: Logsumexp, needs: Sequence[bool]) -> Gradients:
        batch, count = call.shape
        shapes = (batch, count), (batch, 3, count)
        return tuple(call.x.new_empty(shape, dtype=torch.float64) for shape in shapes)

    def forward(self, backend: Backend, call: Logsumexp, needs: Sequence[bool]) -> Gradients:
        _check_values(call)
        return backend.logsumexp(call)

    def backward(
        self,
        backend: Backend,
        call: Logsumexp,
        needs: Sequence[bool],
        grad: Tensor,
        saved: Gradients,
    ) -> Gradients:
        (tallies,) = saved
        assert tallies is not None
        return backend.logsumexp_backward(call, grad, tallies, needs=needs)


fused_logsumexp = register_in_both(_Logsumexp())


def checked_call(
    x: Tensor,
    y: Tensor,
    c: CurvatureLike,
    temperature: Temperature,
    squared: bool,
    exclude: Tensor | None,
    geometry: Geometry,
) -> tuple[Sequence[int], Logsumexp]:
    checks.points("y", y, "(..., M, D)")
    batch = checked_batch(x, y)
    space = Space(after_checking(curvature.as_tensor(c, x), geometry, x=x, y=y), geometry=geometry)
    temperature = _checked_temperature(temperature, x)
    if exclude is not None:
        exclude = checks.pairs("exclude", exclude, x)
        if _goes_unchecked(exclude):
            is_sound = checks.are_pairs(exclude, x.shape[-2], y.shape[-2])
            space = space._replace(c=nan_unless(is_sound, space.c))
    x, y = as_batch(x, batch), as_batch(y, batch)
    return batch, Logsumexp(x, y, None, exclude, temperature, space, bool(squared), False)


def _checked_temperature(temperature: Temperature, x: Tensor) -> Tensor:
    if not isinstance(temperature, Tensor):
        if not checks.is_number(temperature):
            kind = type(temperature).__name__
            raise TypeError(f"temperature must be a number or a tensor, got {kind}")
        checks.temperature_value(temperature)
        device = x.device if torch.compiler.is_compiling() else "cpu"  # as for c
        return modes.number_as_tensor(temperature, device)
    temperature = checks.one_number("temperature", temperature, x)
    if not _goes_unchecked(temperature):
        return temperature
    return nan_unless((temperature > 0) & (temperature < math.inf), temperature)


def checked_target(
    target: Tensor | Sequence[int] | None, batch: Sequence[int], call: Logsumexp
) -> Tensor:
    """(B, N) int64."""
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
            _check_target_values(target, columns)
        target = checks.beside_or_on_cpu("target", target, call.x).to(device, non_blocking=True)
    checks.tensor("target", target, checks.INTEGER_DTYPES)
    checks.same_device("target", target, call.x)
    shape = [*batch, rows]
    if target.shape[-1:] != (rows,) or checks.broadcast("target", target.shape, shape) != shape:
        raise ValueError(f"target must have shape {tuple(shape)}, got {tuple(target.shape)}")
    return target.long().expand(shape).reshape(items, rows)
