"""What `pairwise_loss` and `tree_loss` share: each is a loss over all pairs of a sentence's words.

Their forward kernels compute the gradient along with the loss, so the backward pass only scales it.
The kernels also reduce over the sentences, because two more autograd nodes would cost as much as a
short batch does.
"""

from abc import abstractmethod
from collections.abc import Hashable
from typing import Literal, Protocol, TypeVar

from torch import Tensor

from hyperbolic._core import checks
from hyperbolic._core.op import AnyCall, Needs, Op
from hyperbolic._ops import arguments
from hyperbolic.kernels.interface import Backend, Tensors, working_dtype
from hyperbolic.kernels.tuning import Tuning

Penalty = Literal["l1", "l2"]
PENALTIES = "l1", "l2"


class LossCall(AnyCall, Protocol):
    @property
    def sentences(self) -> int: ...

    @property
    def divisor(self) -> int:
        """With 0 the result is each sentence's loss, (B,). Otherwise it is their sum over this."""


Loss = TypeVar("Loss", bound=LossCall)


class SentenceLossOp(Op[Loss]):
    differentiable = "x", "c"
    saved = "unit_grad_x", "unit_grad_c"
    has_backward_kernel, saves_gradients = False, True

    @abstractmethod
    def per_word(self, call: Loss, grad: Tensor) -> Tensor:
        """Spread a value for each sentence over its words, so that it broadcasts against x."""

    def allocate(self, call: Loss, needs: Needs) -> Tensors:
        x, sentences = call.x, call.sentences
        return (
            x.new_empty((sentences,) if call.divisor == 0 else (), dtype=working_dtype(x)),
            arguments.empty_gradient(x, needs[0]),
            arguments.empty_c_gradient(x, sentences, needs[1]),
        )

    def backward(
        self, backend: Backend, call: Loss, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        unit_grad_x, unit_grad_c = saved
        grad_x = grad_c = None
        if needs[0]:
            assert unit_grad_x is not None
            grad_x = unit_grad_x * (self.per_word(call, grad) if grad.ndim else grad)
        if needs[1]:
            assert unit_grad_c is not None
            grad_c = arguments.c_gradient(unit_grad_c * grad, call.c)
        return grad_x, grad_c

    def prefers_triton(self, call: Loss, tuning: Tuning) -> bool:
        return sentences_favour_triton(call.x, call.sentences, tuning)

    def variant(self, call: Loss) -> Hashable:
        return call.divisor > 0


def sentences_favour_triton(x: Tensor, sentences: int, tuning: Tuning) -> bool:
    """Return whether Triton pays. The lengths may be on the GPU, so their mean stands for them."""
    words, width = x.shape[:-1].numel(), x.shape[-1]
    length = words / max(sentences, 1)
    return length >= tuning.least_points and tuning.pairs_favour_triton(words * length, width)


def check_options(penalty: str, reduction: str) -> None:
    checks.choice("penalty", penalty, PENALTIES)
    checks.choice("reduction", reduction, ("mean", "sum", "none"))


def divisor_for(reduction: str, nonempty: int) -> int:
    """Return the call's `divisor`, given how many of the sentences have words."""
    return max(nonempty, 1) if reduction == "mean" else int(reduction == "sum")
