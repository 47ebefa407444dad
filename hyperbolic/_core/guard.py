"""The Triton back end as "auto" uses it: each kind of call is checked once before it is trusted.

Some releases of ptxas miscompile products on tensor cores, and do so in one binary but not the
next. So before the first call of each kind, a small call runs the same binaries, and is compared
with the CPU's result in float64. Row ops and optimiser steps have no such product, and no check.
"""

import warnings
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from hyperbolic._core import modes
from hyperbolic._core.small_calls import (
    Call,
    WithProducts,
    in_float64_on_cpu,
    kind_of,
    matrix_like,
    shrink,
)
from hyperbolic.kernels import tuning
from hyperbolic.kernels.interface import (
    FUSED_MATVEC_WIDTH,
    Backend,
    Cdist,
    Gradients,
    Logsumexp,
    LossWithGradients,
    Matvec,
    Nearest,
    PairwiseLoss,
    Ranks,
    Rows,
    Step,
    TreeLoss,
)

TOLERANCE = 1e-4  # of a result's norm, which is what the ops promise for a float32 gradient


def _excess_error(found: Gradients, expected: Gradients) -> float | None:
    """Return the relative error of the first result that is wrong, or None if all are right."""
    for result, right in zip(found, expected, strict=True):
        if result is None or right is None:
            continue
        rounding = torch.finfo(result.dtype).eps if result.is_floating_point() else 0
        error, size = (result.cpu().double() - right).norm(), right.double().norm()
        if not error <= (TOLERANCE + rounding) * size:
            return float(error / size)
    return None


class GuardedTriton(Backend):
    """Runs calls on `triton` until one of its checks fails, and from then on elsewhere.

    `on_cpu` returns the back end to compare with. `alternative` returns the card's CUDA back end,
    or None if that cannot run, in which case `reference` is the last resort.
    """

    def __init__(
        self,
        triton: Backend,
        on_cpu: Callable[[], Backend],
        alternative: Callable[[], Backend | None],
        reference: Backend,
    ) -> None:
        self.triton = self.current = triton
        self._on_cpu, self._alternative, self._reference = on_cpu, alternative, reference
        self._passed: set[Hashable] = set()

    def _trusted(
        self, call: Call, run: Callable[[Backend, Call], Gradients], *details: Hashable
    ) -> Backend:
        """Return the back end that may take `call`.

        `run` gives a back end's results for a small call. `details` are whatever else decides
        which binaries it takes.
        """
        if self.current is not self.triton or call.x.dtype == torch.float64:
            return self.current
        kind = kind_of(call), details, tuning.for_device(call.x.device)
        if kind in self._passed:
            return self.triton
        if modes.is_capturing(call.x.device):
            return self._while_capturing(call)

        def compare() -> float | None:
            small = shrink(call)
            found = run(self.triton, small)
            return _excess_error(found, run(self._on_cpu(), in_float64_on_cpu(small)))

        # A new thread has none of the caller's modes, hooks, streams or memory pools.
        with ThreadPoolExecutor(1) as thread:
            error = thread.submit(compare).result()
        if error is None:
            self._passed.add(kind)
        else:
            self._give_up(call, error)
        return self.current

    def _while_capturing(self, call: WithProducts) -> Backend:
        """A check has to wait for the device, which a capture does not allow."""
        other = self._alternative()
        outcome = "takes the cuda back end" if other else "takes them unchecked"
        warnings.warn(
            f"Triton's kernels for {_describe(call)} cannot be checked while a CUDA graph is "
            f"captured, so the graph {outcome}. Run the call once before the capture.",
            RuntimeWarning,
            stacklevel=2,
        )
        return other or self.triton

    def _give_up(self, call: WithProducts, error: float) -> None:
        other = self._alternative()
        self.current = other or self._reference
        warnings.warn(
            f"Triton's kernels for {_describe(call)} are off by {error:.2g} of the result on "
            f"{call.x.device}, so they may be miscompiled: try another release of Triton. From now "
            f"on, using {'the cuda back end' if other else 'the far slower reference'} instead.",
            RuntimeWarning,
            stacklevel=2,
        )

    def accepts(self, device: torch.device) -> bool:
        return self.triton.accepts(device)

    def cdist(self, call: Cdist, *, gaps: Tensor | None = None) -> Tensor:
        return self._trusted(call, lambda backend, small: (backend.cdist(small),)).cdist(call)

    def cdist_backward(
        self, call: Cdist, grad: Tensor, *, needs: Sequence[bool], gaps: Tensor | None = None
    ) -> Gradients:
        def run(backend: Backend, small: Cdist) -> Gradients:
            incoming = matrix_like(grad, *small.shape[1:]).to(small.x.device)
            if backend is not self.triton:
                incoming = incoming.double()
            return backend.cdist_backward(small, incoming, needs=needs)

        backend = self._trusted(call, run, kind_of(grad), *needs)
        return backend.cdist_backward(call, grad, needs=needs)

    def nearest(self, call: Nearest) -> Tensor:
        def run(backend: Backend, small: Nearest) -> Gradients:
            """Rounding may swap two neighbours that nearly tie, so their distances are compared."""
            x, y, space, _ = in_float64_on_cpu(small)
            distances = self._on_cpu().cdist(Cdist(x, y, space, squared=False))
            indices = backend.nearest(small).cpu().clamp(0, y.shape[1] - 1)
            return (distances.gather(2, indices).sort().values,)

        return self._trusted(call, run).nearest(call)

    def pairwise_loss(self, call: PairwiseLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        def run(backend: Backend, small: PairwiseLoss) -> Gradients:
            return backend.pairwise_loss(small, needs=needs)

        return self._trusted(call, run, *needs).pairwise_loss(call, needs=needs)

    def tree_loss(self, call: TreeLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        def run(backend: Backend, small: TreeLoss) -> Gradients:
            return backend.tree_loss(small, needs=needs)

        return self._trusted(call, run, *needs).tree_loss(call, needs=needs)

    def logsumexp(self, call: Logsumexp) -> tuple[Tensor, Tensor]:
        def run(backend: Backend, small: Logsumexp) -> Gradients:
            return backend.logsumexp(small)[:1]

        return self._trusted(call, run).logsumexp(call)

    def logsumexp_backward(
        self, call: Logsumexp, grad: Tensor, tallies: Tensor, *, needs: Sequence[bool]
    ) -> Gradients:
        def run(backend: Backend, small: Logsumexp) -> Gradients:
            out, saved = backend.logsumexp(small)
            return backend.logsumexp_backward(small, torch.ones_like(out), saved, needs=needs)

        return self._trusted(call, run, *needs).logsumexp_backward(call, grad, tallies, needs=needs)

    def ranks(self, call: Ranks) -> Tensor:
        return self._trusted(call, lambda backend, small: (backend.ranks(small),)).ranks(call)

    def mobius_matvec(self, call: Matvec, *, keep_product: bool) -> tuple[Tensor, Tensor | None]:
        def run(backend: Backend, small: Matvec) -> Gradients:
            return backend.mobius_matvec(small, keep_product=keep_product)

        is_fused = len(call.m) <= FUSED_MATVEC_WIDTH  # The product of a wider one is torch's.
        backend = self._trusted(call, run, keep_product) if is_fused else self.current
        return backend.mobius_matvec(call, keep_product=keep_product)

    def mobius_matvec_backward(
        self, call: Matvec, grad: Tensor, product: Tensor, *, needs: Sequence[bool]
    ) -> Gradients:
        return self.current.mobius_matvec_backward(call, grad, product, needs=needs)

    def step(self, call: Step) -> None:
        self.current.step(call)

    def rows(self, call: Rows) -> Tensor:
        return self.current.rows(call)

    def rows_backward(self, call: Rows, grad: Tensor, *, needs: Sequence[bool]) -> Gradients:
        return self.current.rows_backward(call, grad, needs=needs)


def _describe(call: WithProducts) -> str:
    return f"{type(call).__name__} at width {call.x.shape[-1]} in {call.x.dtype}"
