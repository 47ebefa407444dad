"""Defines an op's two kernels with torch.library, for the dispatcher, fake tensors and vmap."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic

import torch
from torch import Tensor

from hyperbolic._core import backends, checks, memory, vmap
from hyperbolic._core.schema import Call, Schema
from hyperbolic.kernels.interface import Backend, Gradients
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import Tuning, for_device

LIBRARY = torch.library.Library("hyperbolic", "DEF")


class Op(ABC, Generic[Call]):
    """An op's kernels and its reference. `needs` says which inputs' gradients are wanted."""

    schema: Schema[Call]
    has_backward_kernel = True  # If not, `backward` is plain PyTorch, and its inputs need no guard.

    def prefers_triton(self, call: Call, tuning: Tuning) -> bool:
        """Whether "auto" should take Triton before CUDA C++ for these shapes."""
        return False

    @abstractmethod
    def reference(self, call: Call) -> Computation: ...

    @abstractmethod
    def allocate(self, call: Call, needs: Sequence[bool]) -> Gradients:
        """Empty tensors like those of `forward`."""

    @abstractmethod
    def forward(self, backend: Backend, call: Call, needs: Sequence[bool]) -> Gradients:
        """The result, then the saved tensors."""

    def eager_forward(self, backend: Backend, call: Call, needs: Sequence[bool]) -> Gradients:
        """As `forward`. Outside the dispatcher, it may save more tensors than the schema has."""
        return self.forward(backend, call, needs)

    @abstractmethod
    def backward(
        self, backend: Backend, call: Call, needs: Sequence[bool], grad: Tensor, saved: Gradients
    ) -> Gradients:
        """The inputs' gradients, from the result's and from what either forward pass saved."""


def backend_for(op: Op[Call], name: str, call: Call) -> Backend:
    """Only here, below the dispatcher, is a tensor's value in reach, so c is checked too."""
    x, c = call.x, call.space.c
    if c.is_cpu:
        checks.curvature_value(c.item())
    device = x.device
    has_choice = x.is_cuda and name == "auto" and x.dtype != torch.float64
    prefers_triton = has_choice and op.prefers_triton(call, for_device(device))
    return backends.choose(name, device, prefers_triton)


def define_forward(op: Op[Call], schema: Schema[Call]) -> Any:
    inputs = len(schema.differentiable)

    def run(*given: Any) -> Gradients:
        *arguments, backend, needs = given
        memory.check_arguments(schema.name, arguments)
        call = schema.bind(arguments)
        return op.forward(backend_for(op, backend, call), call, unpack_needs(needs, inputs))

    def fake(*given: Any) -> Gradients:
        *arguments, _, needs = given
        return op.allocate(schema.bind_fake(arguments), unpack_needs(needs, inputs))

    parameters, results = (*schema.tensors, *schema.options), 1 + len(schema.saved)
    tags = _tags(schema)
    return _define(schema.name, parameters, results, tags, run, fake, lambda _: schema.batched_at)


def define_backward(op: Op[Call], schema: Schema[Call]) -> Any:
    inputs, first_input = len(schema.differentiable), 1 + len(schema.saved)

    def inputs_of(given: Sequence[Any]) -> list[Tensor | None]:
        return [given[first_input + position] for position in schema.differentiable_at]

    def run(*given: Any) -> Gradients:
        grad, *_, backend, needs = given
        memory.check_arguments(f"the backward pass of {schema.name}", given)
        saved, call = given[1:first_input], schema.bind(given[first_input:-2])
        chosen, wanted = backend_for(op, backend, call), unpack_needs(needs, inputs)
        if saved and all(tensor is None for tensor in saved):
            saved = op.forward(chosen, call, wanted)[1:]
        return cast_like(op.backward(chosen, call, wanted, grad, saved), inputs_of(given))

    def fake(*given: Any) -> Gradients:
        needed = only_needed(inputs_of(given), given[-1])
        return tuple(None if x is None else x.new_empty(x.shape) for x in needed)

    def foldable(needs: int) -> Sequence[int]:
        """A shared input's gradient would be summed over the folded items."""
        wanted = zip(schema.differentiable, unpack_needs(needs, inputs), strict=True)
        if not schema.batched or any(need and name not in schema.batched for name, need in wanted):
            return ()
        return (*range(first_input), *(first_input + position for position in schema.batched_at))

    saved = [f"Tensor? {name}" for name in schema.saved]
    parameters = "Tensor grad", *saved, *schema.tensors, *schema.options
    tags = _tags(schema)
    return _define(f"{schema.name}_backward", parameters, inputs, tags, run, fake, foldable)


def _tags(schema: Schema[Call]) -> list[torch.Tag]:
    """torch.compile keeps an op that is tagged `cudagraph_unsafe` out of its CUDA graphs."""
    unsafe = [torch.Tag.cudagraph_unsafe] if schema.reads_on_host else []
    return [torch.Tag.pt2_compliant_tag, *unsafe]


def _define(
    name: str,
    parameters: Sequence[str],
    results: int,
    tags: Sequence[torch.Tag],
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
    LIBRARY.define(schema, tags=tags)
    LIBRARY.impl(name, partial(as_in_schema, run), "CompositeExplicitAutograd")
    overload = getattr(torch.ops.hyperbolic, name).default
    torch.library.register_fake(overload, lambda *arguments: as_in_schema(fake, *arguments))
    torch.library.register_vmap(overload, partial(vmap.rule, overload, foldable))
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
