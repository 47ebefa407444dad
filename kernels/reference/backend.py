"""The reference behind the back-end interface."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from hyperbolic.kernels.blas import multiply
from hyperbolic.kernels.interface import Backend, Gradients, LossWithGradients
from hyperbolic.kernels.reference import pairs, rows
from hyperbolic.kernels.reference.parts import Computation


@contextmanager
def _below_an_op() -> Iterator[None]:
    """Inside an op's implementation the dispatcher has switched autograd off; switch it on."""
    keys = torch._C.DispatchKey
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch._C._SetExcludeDispatchKeyGuard(keys.AutogradFunctionality, False),
        torch._C._SetExcludeDispatchKeyGuard(keys.ADInplaceOrView, False),
    ):
        yield


def _gradients(computation: Computation, grad: Tensor, needs: Sequence[bool]) -> Gradients:
    with _below_an_op():
        return computation.gradients(grad, needs)


def _loss_with_gradients(
    define: Callable[..., Computation], arguments: Sequence[Any], needs: Sequence[bool]
) -> LossWithGradients:
    losses, divisor = define(*arguments[:-1], 0), arguments[-1]
    reduced = losses.reduced(divisor)
    value = reduced.value()
    grad_x = grad_c = None
    if needs[0]:
        grad_x = _gradients(reduced, torch.ones_like(value), (True, False))[0]
        assert grad_x is not None
        grad_x = grad_x.to(value.dtype)
    if needs[1]:
        grad_c = value.new_zeros(losses.shape, dtype=torch.float64)
        with _below_an_op():
            for part in losses.parts:
                grad_c[part.target] += losses.slopes_in_c(part) / (divisor or 1)
    return value, grad_x, grad_c


class ReferenceBackend(Backend):
    """Each method hands its arguments, which `Backend` names, to the function of that name."""

    def accepts(self, device: torch.device) -> bool:
        return True

    def cdist(self, *arguments: Any, gaps: Tensor | None = None) -> Tensor:
        return pairs.cdist(*arguments).value()

    def cdist_backward(
        self, grad: Tensor, *arguments: Any, needs: Sequence[bool], gaps: Tensor | None = None
    ) -> Gradients:
        return _gradients(pairs.cdist(*arguments), grad, needs)

    def nearest(self, *arguments: Any) -> Tensor:
        return pairs.nearest(*arguments).value()

    def pairwise_loss(self, *arguments: Any, needs: Sequence[bool]) -> LossWithGradients:
        return _loss_with_gradients(pairs.pairwise_loss, arguments, needs)

    def tree_loss(self, *arguments: Any, needs: Sequence[bool]) -> LossWithGradients:
        return _loss_with_gradients(pairs.tree_loss, arguments, needs)

    def rows(self, *arguments: Any) -> Tensor:
        return rows.rows(*arguments).value()

    def rows_backward(self, grad: Tensor, *arguments: Any, needs: Sequence[bool]) -> Gradients:
        return _gradients(rows.rows(*arguments), grad, needs)

    def mobius_matvec(self, *arguments: Any, keep_product: bool) -> tuple[Tensor, Tensor | None]:
        m, x = arguments[:2]
        return rows.mobius_matvec(*arguments).value(), multiply(x, m.T) if keep_product else None

    def mobius_matvec_backward(
        self, grad: Tensor, product: Tensor, *arguments: Any, needs: Sequence[bool]
    ) -> Gradients:
        return _gradients(rows.mobius_matvec(*arguments), grad, needs)
