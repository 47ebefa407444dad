"""The reference behind the back-end interface."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from hyperbolic.kernels.blas import multiply
from hyperbolic.kernels.interface import (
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
from hyperbolic.kernels.reference import pairs, ranks, rows, softmax, steps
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
    losses: Computation, divisor: int, needs: Sequence[bool]
) -> LossWithGradients:
    """From the loss of each sentence."""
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
    def accepts(self, device: torch.device) -> bool:
        return True

    def cdist(self, call: Cdist, *, gaps: Tensor | None = None) -> Tensor:
        return pairs.cdist(call).value()

    def cdist_backward(
        self, call: Cdist, grad: Tensor, *, needs: Sequence[bool], gaps: Tensor | None = None
    ) -> Gradients:
        return _gradients(pairs.cdist(call), grad, needs)

    def nearest(self, call: Nearest) -> Tensor:
        return pairs.nearest(call).value()

    def pairwise_loss(self, call: PairwiseLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        losses = pairs.pairwise_loss(call._replace(divisor=0))
        return _loss_with_gradients(losses, call.divisor, needs)

    def tree_loss(self, call: TreeLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        losses = pairs.tree_loss(call._replace(divisor=0))
        return _loss_with_gradients(losses, call.divisor, needs)

    def logsumexp(self, call: Logsumexp) -> tuple[Tensor, Tensor]:
        out = softmax.logsumexp(call).value()
        return out, out.new_zeros(len(out), 3, out.shape[1])  # Its backward pass needs none.

    def logsumexp_backward(
        self, call: Logsumexp, grad: Tensor, tallies: Tensor, *, needs: Sequence[bool]
    ) -> Gradients:
        return _gradients(softmax.logsumexp(call), grad, needs)

    def ranks(self, call: Ranks) -> Tensor:
        return ranks.ranks(call).value()

    def step(self, call: Step) -> None:
        steps.step(call)

    def rows(self, call: Rows) -> Tensor:
        return rows.rows(call).value()

    def rows_backward(self, call: Rows, grad: Tensor, *, needs: Sequence[bool]) -> Gradients:
        return _gradients(rows.rows(call), grad, needs)

    def mobius_matvec(self, call: Matvec, *, keep_product: bool) -> tuple[Tensor, Tensor | None]:
        product = multiply(call.x, call.m.T) if keep_product else None
        return rows.mobius_matvec(call).value(), product

    def mobius_matvec_backward(
        self, call: Matvec, grad: Tensor, product: Tensor, *, needs: Sequence[bool]
    ) -> Gradients:
        return _gradients(rows.mobius_matvec(call), grad, needs)
