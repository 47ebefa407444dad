"""Tests each kind of Triton call once, before "auto" trusts it.

Some releases of ptxas miscompile products on tensor cores, and do so in one binary but not the
next. So before the first call of each kind, a small call runs the same binaries, and is compared
with the CPU's result in float64. Row ops and optimiser steps have no such product, and no test.
"""

import warnings
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from hyperbolic._core import modes
from hyperbolic._core.op import REFERENCE, Call, Needs, Op
from hyperbolic._core.small_calls import in_float64_on_cpu, kind_of, matrix_like, shrink
from hyperbolic.kernels import tuning
from hyperbolic.kernels.interface import Backend, Tensors

TOLERANCE = 1e-4  # This fraction of the norm is what the ops promise for a float32 gradient.


def _excess_error(found: Tensors, expected: Tensors) -> float | None:
    """Return the relative error of the first result that is wrong, or None if all are right."""
    for result, right in zip(found, expected, strict=True):
        if result is None or right is None:
            continue
        rounding = torch.finfo(result.dtype).eps if result.is_floating_point() else 0
        error, size = (result.cpu().double() - right).norm(), right.double().norm()
        if not error <= (TOLERANCE + rounding) * size:
            return float(error / size)
    return None


def _results(
    backend: Backend, op: Op[Call], small: Call, needs: Needs, grad: Tensor | None
) -> Tensors:
    """Return what a test compares: the forward pass's results, or with `grad` the gradients."""
    result, *saved = op.run_forward(backend, small, needs)
    assert result is not None
    if grad is None and (op.has_backward_kernel or not any(needs)):
        return (op.comparable(small, result),)
    incoming = torch.ones_like(result)
    if grad is not None and grad.ndim == 3:  # Triton compiles anew for a matrix's strides.
        incoming = matrix_like(grad, *result.shape[1:])
        if small.x.dtype == torch.float64:
            incoming = in_float64_on_cpu(incoming)
    return result, *op.run_backward(backend, small, needs, incoming, tuple(saved))


class GuardedTriton:
    """Chooses `triton` for calls until one of its tests fails, and from then on another back end.

    `on_cpu` returns the back end to compare with. `alternative` returns the card's CUDA back end,
    or None if that cannot run, in which case the reference is the last resort.
    """

    def __init__(
        self,
        triton: Backend,
        on_cpu: Callable[[], Backend],
        alternative: Callable[[], Backend | None],
    ) -> None:
        self.triton = self.current = triton
        self._on_cpu, self._alternative = on_cpu, alternative
        self._passed: set[Hashable] = set()

    def choose(self, op: Op[Call], call: Call, needs: Needs, grad: Tensor | None) -> Backend:
        """Return the back end that may take a forward pass, or with `grad` a backward pass."""
        x, has_kernel = call.x, grad is None or op.has_backward_kernel
        has_test = has_kernel and type(op).small_values is not Op.small_values
        if self.current is not self.triton or x.dtype == torch.float64 or not has_test:
            return self.current
        layouts = tuple(map(kind_of, (*call, grad)))  # type: ignore[misc]
        kind = op.name, x.shape[-1], op.variant(call), layouts, *needs, tuning.for_device(x.device)
        if kind in self._passed:
            return self.triton
        described = f"Triton's kernels for {op.name} at width {x.shape[-1]} in {x.dtype}"
        if modes.is_capturing(x.device):
            return self._while_capturing(described)

        def compare() -> float | None:
            if (small := shrink(op, call)) is None:
                return None
            exact = op.bind([*map(in_float64_on_cpu, small)])  # type: ignore[call-overload]
            found = _results(self.triton, op, small, needs, grad)
            return _excess_error(found, _results(self._on_cpu(), op, exact, needs, grad))

        # A new thread has none of the caller's modes, hooks, streams or memory pools.
        with ThreadPoolExecutor(1) as thread:
            error = thread.submit(compare).result()
        if error is None:
            self._passed.add(kind)
        else:
            self._give_up(f"{described} are off by {error:.2g} of the result on {x.device}")
        return self.current

    def _while_capturing(self, described: str) -> Backend:
        """A test has to wait for the device, which the capture of a CUDA graph does not allow."""
        other = self._alternative()
        outcome = "takes the cuda back end" if other else "takes them unchecked"
        warnings.warn(
            f"{described} cannot be checked while a CUDA graph is captured, so the graph "
            f"{outcome}. Run the call once before the capture.",
            RuntimeWarning,
            stacklevel=2,
        )
        return other or self.triton

    def _give_up(self, fault: str) -> None:
        other = self._alternative()
        self.current = other or REFERENCE
        warnings.warn(
            f"{fault}, so they may be miscompiled: try another release of Triton. From now on, "
            f"using {'the cuda back end' if other else 'the far slower reference'} instead.",
            RuntimeWarning,
            stacklevel=2,
        )


def trusted(
    chosen: Backend | GuardedTriton,
    op: Op[Call],
    call: Call,
    needs: Needs,
    grad: Tensor | None = None,
) -> Backend:
    """Return the chosen back end, or if that is a guard, the one that it allows for this pass."""
    return chosen.choose(op, call, needs, grad) if isinstance(chosen, GuardedTriton) else chosen
