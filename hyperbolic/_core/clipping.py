"""Ops with a clip margin `eps`, which a compiled graph must be able to take as an input.

torch.compile fixes the value of an op's float argument, and compiles again for each new one. So
each such op has a twin that takes `eps` as a tensor, for graphs in which it has changed.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import Tensor

from hyperbolic._core import modes
from hyperbolic._core.autograd import Dispatched, define
from hyperbolic._core.bypass import with_bypass
from hyperbolic._core.library import Op
from hyperbolic._core.schema import Schema
from hyperbolic.kernels.interface import Matvec, Rows

Clipping = TypeVar("Clipping", bound=Matvec | Rows)


class _TensorEps(Schema[Clipping]):
    """`eps` is a number in the call, and a tensor just before c in the flat arguments."""

    def flatten(self, call: Clipping) -> list[Any]:
        arguments = super().flatten(call)
        arguments[len(self.tensors) - 2] = modes.number_as_tensor(call.space.eps, "cpu")
        return arguments

    def bind(self, arguments: Sequence[Any]) -> Clipping:
        *before, eps, c = arguments[: len(self.tensors)]
        return super().bind((*before, eps.item(), c, *arguments[len(self.tensors) :]))

    def bind_fake(self, arguments: Sequence[Any]) -> Clipping:
        return super().bind(arguments)


def register_clipping(op: Op[Clipping]) -> Callable[[Clipping], Tensor]:
    """As `register`, for an op with the option `float eps`."""
    schema = op.schema
    twin = _TensorEps(
        f"{schema.name}_with_tensor_eps",
        schema.call,
        tensors=(*schema.tensors[:-1], "Tensor eps", "Tensor c"),
        options=tuple(option for option in schema.options if option != "float eps"),
        differentiable=schema.differentiable,
        batched=schema.batched,
        saved=schema.saved,
        reads_on_host=True,
    )
    (with_number, gradients), (with_tensor, _) = define(op, schema), define(op, twin)

    def either(call: Clipping) -> Tensor:
        return with_tensor(call) if modes.is_symbolic(call.space.eps) else with_number(call)

    return with_bypass(op, Dispatched(either, gradients))
