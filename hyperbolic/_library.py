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


class Op(ABC):
    """Describes an op. Its `arguments` are always the tensors, c last, and then the options."""

    name: str
    tensors: tuple[str, ...]  # as in a schema: "Tensor x", "Tensor? y"
    options: tuple[str, ...]
    differentiable: tuple[int, ...]  # positions among the tensors
    batched: tuple[int, ...]  # the tensors whose first dimension runs along the result's
    saved: tuple[str, ...] = ()  # what the forward kernel leaves for the backward kernel
    saves_gradients = False  # whether those are the gradients, each made only if it is needed
    reference: Callable[..., Computation]

    @abstractmethod
    def allocate(self, needs: Sequence[bool], *arguments: Any) -> Gradients:
        """Empty tensors like those of `forward`."""

    @abstractmethod
    def forward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        """The result, then the saved tensors."""

    @abstractmethod
    def backward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        """From the incoming gradient, the saved tensors and the arguments: the inputs' gradients."""


def define_forward(op: Op) -> Any:
    def outputs(tensors: Gradients, like: Tensor) -> Any:
        filled = _filled(tensors, like)
        return filled if op.saved else filled[0]

    def run(*given: Any) -> Any:
        *arguments, backend, needs = given
        c = arguments[len(op.tensors) - 1]
        if c.is_cpu:
            _checks.curvature_value(c.item())
        chosen = _backends.choose(backend, arguments[0].device)
        wanted = unpack_needs(needs, len(op.differentiable))
        return outputs(op.forward(chosen, wanted, *arguments), arguments[0])

    def fake(*arguments: Any) -> Any:
        wanted = unpack_needs(arguments[-1], len(op.differentiable))
        return outputs(op.allocate(wanted, *arguments[:-2]), arguments[0])

    parameters = *op.tensors, *op.options
    return _define(op.name, parameters, 1 + len(op.saved), run, fake, lambda _: op.batched)


def define_backward(op: Op) -> Any:
    first_input = 1 + len(op.saved)

    def inputs_of(arguments: Sequence[Any]) -> list[Tensor | None]:
        return [arguments[first_input + position] for position in op.differentiable]

    def run(*given: Any) -> Any:
        *arguments, backend, needs = given
        chosen = _backends.choose(backend, arguments[0].device)
        gradients = op.backward(chosen, unpack_needs(needs, len(op.differentiable)), *arguments)
        return _filled(cast_like(gradients, inputs_of(arguments)), arguments[0])

    def fake(*arguments: Any) -> Any:
        inputs = only_needed(inputs_of(arguments), arguments[-1])
        return _filled([None if x is None else x.new_empty(x.shape) for x in inputs], arguments[0])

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
    run: Callable[..., Any],
    fake: Callable[..., Any],
    foldable: Callable[[int], Sequence[int]],
) -> Any:
    """`needs` has one bit per differentiable tensor. A result that is not needed is empty."""
    returns = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
    schema = f"{name}({', '.join(parameters)}, str backend, int needs) -> {returns}"
    LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    overload = getattr(torch.ops.hyperbolic, name).default
    torch.library.register_fake(overload, fake)
    torch.library.register_vmap(overload, partial(_vmap.rule, overload, foldable))
    return overload


def pack_needs(needs: Sequence[bool]) -> int:
    return sum([1 << bit for bit, need in enumerate(needs) if need])


def unpack_needs(needs: int, count: int) -> list[bool]:
    return [bool(needs >> bit & 1) for bit in range(count)]


def only_needed(tensors: Sequence[Tensor | None], needs: int) -> Gradients:
    return tuple([tensor if needs >> bit & 1 else None for bit, tensor in enumerate(tensors)])


def _filled(tensors: Sequence[Tensor | None], like: Tensor) -> tuple[Tensor, ...]:
    return tuple([like.new_empty(0) if tensor is None else tensor for tensor in tensors])


def cast_like(gradients: Sequence[Tensor | None], inputs: Sequence[Tensor | None]) -> Gradients:
    pairs = zip(gradients, inputs, strict=True)
    return tuple([None if g is None or x is None else g.to(x) for g, x in pairs])
