"""Ops with a clip margin `eps`, which a compiled graph must be able to take as an input.

torch.compile fixes the value of an op's float argument, and compiles again for each new one. So
each such op has a twin that takes `eps` as a tensor, for graphs in which it has changed.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from hyperbolic import _modes
from hyperbolic._autograd import register
from hyperbolic._library import Op
from hyperbolic.kernels.interface import Backend, Gradients
from hyperbolic.kernels.reference.parts import Computation


class _TensorEps(Op):
    """`op`, with `eps` moved from among its options to just before c."""

    def __init__(self, op: Op) -> None:
        self.op, self.name = op, f"{op.name}_with_tensor_eps"
        self.batched, self.saved = op.batched, op.saved
        self.c_at = len(op.tensors) - 1
        self.eps_at = len(op.tensors) + op.options.index("float eps")
        self.tensors = (*op.tensors[:-1], "Tensor eps", op.tensors[-1])
        self.options = tuple(option for option in op.options if option != "float eps")
        self.differentiable = tuple(at + (at == self.c_at) for at in op.differentiable)

    def _for_op(self, arguments: Sequence[Any], reads_eps: bool = True) -> list[Any]:
        """The backward pass has more arguments in front."""
        front = len(arguments) - len(self.tensors) - len(self.options)
        moved = list(arguments)
        eps = moved.pop(front + self.c_at)
        moved.insert(front + self.eps_at, eps.item() if reads_eps else None)
        return moved

    def suits_tensor_cores(self, *arguments: Any) -> bool:
        return self.op.suits_tensor_cores(*self._for_op(arguments))

    def reference(self, *arguments: Any) -> Computation:
        return self.op.reference(*self._for_op(arguments))

    def allocate(self, needs: Sequence[bool], *arguments: Any) -> Gradients:
        return self.op.allocate(needs, *self._for_op(arguments, reads_eps=False))

    def forward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        return self.op.forward(backend, needs, *self._for_op(arguments))

    def backward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        return self.op.backward(backend, needs, *self._for_op(arguments))


def register_clipping(op: Op) -> Callable[..., Tensor]:
    """As `register`, for an op with the option `float eps`."""
    twin = _TensorEps(op)
    with_number, with_tensor, c_at, eps_at = register(op), register(twin), twin.c_at, twin.eps_at

    def call(*arguments: Any) -> Tensor:
        if not _modes.is_symbolic(arguments[eps_at]) or _modes.in_forward_mode():
            return with_number(*arguments)
        moved = list(arguments)
        moved.insert(c_at, _modes.number_as_tensor(moved.pop(eps_at), "cpu"))
        return with_tensor(*moved)

    return call
