"""Defines an op's two kernels with torch.library, for the dispatcher, fake tensors and vmap."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hyperbolic import _backends, _checks, _vmap
from hyperbolic.kernels.interface import Backend, Gradients
from hyperbolic.kernels.reference.parts import Computation

LIBRARY = torch.library.Library("hyperbolic", "DEF")


def fills_gram_tiles(points: float, width: int) -> bool:
    """Short sentences are bound by launches, and in few dimensions most tiles need repair."""
    return points >= 128 and width >= 32


class Op(ABC):
    """Describes an op. Its `arguments` are always the tensors, c last, and then the options."""

    name: str
    tensors: tuple[str, ...]  # as in a schema: "Tensor x", "Tensor? y"
    options: tuple[str, ...]
    differentiable: tuple[int, ...]  # positions among the tensors
    batched: tuple[int, ...] = ()  # the tensors whose first dimension runs along the result's
    saved: tuple[str, ...] = ()  # what the forward kernel leaves for the backward kernel

    def suits_tensor_cores(self, *arguments: Any) -> bool:
        """Whether "auto" should take Triton before CUDA C++ for these shapes."""
        return False

    @abstractmethod
    def reference(self, *arguments: Any) -> Computation: ...

    @abstractmethod
    def allocate(self, needs: Sequence[bool], *arguments: Any) -> Gradients:
        """Empty tensors like those of `forward`."""

    @abstractmethod
    def forward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        """The result, then the saved tensors."""

    @abstractmethod
    def backward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        """The inputs' gradients, from the result's, the saved tensors and the arguments."""

    def eager_forward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        """As `forward`. Outside the dispatcher, it may save more tensors than the schema has."""
        return self.forward(backend, needs, *arguments)

    def eager_backward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        """As `backward`, with all that `eager_forward` saved."""
        return self.backward(backend, needs, *arguments)


def backend_for(op: Op, name: str, arguments: Sequence[Any]) -> Backend:
    """Only here, below the dispatcher, is a tensor's value in reach, so c is checked too."""
    first, c = arguments[0], arguments[len(op.tensors) - 1]
    if c.is_cpu:
        _checks.curvature_value(c.item())
    is_product = (
        first.is_cuda and first.dtype != torch.float64 and op.suits_tensor_cores(*arguments)
    )
    return _backends.choose(name, first.device, is_product)


def define_forward(op: Op) -> Any:
    def run(*given: Any) -> Gradients:
        *arguments, backend, needs = given
        chosen = backend_for(op, backend, arguments)
        return op.forward(chosen, unpack_needs(needs, len(op.differentiable)), *arguments)

    def fake(*given: Any) -> Gradients:
        return op.allocate(unpack_needs(given[-1], len(op.differentiable)), *given[:-2])

    parameters = *op.tensors, *op.options
    return _define(op.name, parameters, 1 + len(op.saved), run, fake, lambda _: op.batched)


def define_backward(op: Op) -> Any:
    first_input = 1 + len(op.saved)

    def inputs_of(arguments: Sequence[Any]) -> list[Tensor | None]:
        return [arguments[first_input + position] for position in op.differentiable]

    def run(*given: Any) -> Gradients:
        *arguments, backend, needs = given
        chosen = backend_for(op, backend, arguments[first_input:])
        wanted = unpack_needs(needs, len(op.differentiable))
        if op.saved and all(saved is None for saved in arguments[1:first_input]):
            arguments[1:first_input] = op.forward(chosen, wanted, *arguments[first_input:])[1:]
        gradients = op.backward(chosen, wanted, *arguments)
        return cast_like(gradients, inputs_of(arguments))

    def fake(*given: Any) -> Gradients:
        inputs = only_needed(inputs_of(given), given[-1])
        return tuple(None if x is None else x.new_empty(x.shape) for x in inputs)

    def foldable(needs: int) -> Sequence[int]:
        """A shared input's gradient would be summed over the folded items."""
        wanted = zip(op.differentiable, unpack_needs(needs, len(op.differentiable)), strict=True)
        if not op.batched or any(need and at not in op.batched for at, need in wanted):
            return ()
        return (*range(first_input), *(first_input + position for position in op.batched))

    parameters = "Tensor grad", *(f"Tensor? {name}" for name in op.saved), *op.tensors, *op.options
    return _define(f"{op.name}_backward", parameters, len(op.differentiable), run, fake, foldable)


def _define(
    name: str,
    parameters: Sequence[str],
    results: int,
    run: Callable[..., Gradients],
    fake: Callable[..., Gradients],
    foldable: Callable[[int], Sequence[int]],
) -> Any:
    """`needs` has one bit per differentiable tensor. A result that is not needed is empty."""

    def as_in_schema(function: Callable[..., Gradients], *arguments: Any) -> Any:
        outputs = [arguments[0].new_empty(0) if t is None else t for t in function(*arguments)]
        return outputs[0] if results == 1 else tuple(outputs)

    returns = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
    schema = f"{name}({', '.join(parameters)}, str backend, int needs) -> {returns}"
    LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, partial(as_in_schema, run), "CompositeExplicitAutograd")
    overload = getattr(torch.ops.hyperbolic, name).default
    torch.library.register_fake(overload, lambda *arguments: as_in_schema(fake, *arguments))
    torch.library.register_vmap(overload, partial(_vmap.rule, overload, foldable))
    return overload


def pack_needs(needs: Sequence[bool]) -> int:
    return sum([1 << bit for bit, need in enumerate(needs) if need])


def unpack_needs(needs: int, count: int) -> list[bool]:
    return [needs >> bit & 1 == 1 for bit in range(count)]


def only_needed(tensors: Sequence[Tensor | None], needs: int) -> Gradients:
    return tuple([tensor if needs >> bit & 1 else None for bit, tensor in enumerate(tensors)])


def cast_like(gradients: Sequence[Tensor | None], inputs: Sequence[Tensor | None]) -> Gradients:
    pairs = zip(gradients, inputs, strict=True)
    return tuple([None if g is None or x is None else g.to(x) for g, x in pairs])
