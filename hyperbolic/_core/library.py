"""Defines an op and its backward pass in `torch.library`, with their fake and vmap rules.

In the dispatcher, the fields of the call are followed by two more arguments: the name of the back
end, and `needs`, which has one bit for each differentiable tensor whose gradient is wanted.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hyperbolic._core import backends, memory, vmap
from hyperbolic._core.guard import trusted
from hyperbolic._core.op import Call, Op
from hyperbolic.kernels.interface import Tensors

LIBRARY = torch.library.Library("hyperbolic", "DEF")


def define_forward(op: Op[Call]) -> Any:
    """Define `hyperbolic::<name>`, which returns the result and then the saved tensors."""
    inputs = len(op.differentiable)

    def run(*given: Any) -> Tensors:
        *arguments, name, needs = given
        memory.check_arguments(op.name, arguments)
        # An op whose schema has no saved tensors is not asked to prepare for a backward pass.
        call, wanted = op.bind(arguments), unpack_needs(needs if op.saved else 0, inputs)
        backend = trusted(backends.for_call(op, name, call), op, call, wanted)
        return op.run_forward(backend, call, wanted)

    def fake(*given: Any) -> Tensors:
        return op.allocate(op.bind(given[:-2]), unpack_needs(given[-1], inputs))

    def foldable(needs: int, shared: set[int]) -> set[int]:
        return {*op.batched_at} - shared

    return _define(op.name, op.parameters, 1 + len(op.saved), run, fake, foldable)


def define_backward(op: Op[Call]) -> Any:
    """Define `hyperbolic::<name>_backward`, which takes the gradient and saved tensors first."""
    inputs, first_input = len(op.differentiable), 1 + len(op.saved)
    differentiable_at = [first_input + position for position in op.differentiable_at]

    def inputs_of(given: Sequence[Any]) -> list[Tensor | None]:
        return [given[position] for position in differentiable_at]

    def run(*given: Any) -> Tensors:
        grad, *_, name, needs = given
        memory.check_arguments(f"the backward pass of {op.name}", given)
        saved, call = given[1:first_input], op.bind(given[first_input:-2])
        chosen, wanted = backends.for_call(op, name, call), unpack_needs(needs, inputs)
        if saved and all(tensor is None for tensor in saved):
            saved = op.run_forward(trusted(chosen, op, call, wanted), call, wanted)[1:]
        backend = trusted(chosen, op, call, wanted, grad)
        return cast_like(op.run_backward(backend, call, wanted, grad, saved), inputs_of(given))

    def fake(*given: Any) -> Tensors:
        needed = only_needed(inputs_of(given), given[-1])
        return tuple(None if x is None else x.new_empty(x.shape) for x in needed)

    def foldable(needs: int, shared: set[int]) -> set[int]:
        """Fold nothing if a wanted gradient would then be summed over the items of vmap."""
        batched = {first_input + position for position in op.batched_at} - shared
        wanted = {at for bit, at in enumerate(differentiable_at) if needs >> bit & 1}
        return {*range(first_input), *batched} if batched and wanted <= batched else set()

    parameters = "Tensor grad", *(f"Tensor? {name}" for name in op.saved), *op.parameters
    return _define(f"{op.name}_backward", parameters, inputs, run, fake, foldable)


def _define(
    name: str,
    parameters: Sequence[str],
    results: int,
    run: Callable[..., Tensors],
    fake: Callable[..., Tensors],
    foldable: vmap.Foldable,
) -> Any:
    def as_in_schema(function: Callable[..., Tensors], *arguments: Any) -> Any:
        """A schema cannot return None, so an empty tensor takes its place."""
        outputs = [arguments[0].new_empty(0) if t is None else t for t in function(*arguments)]
        return outputs[0] if results == 1 else tuple(outputs)

    returns = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
    schema = f"{name}({', '.join(parameters)}, str backend, int needs) -> {returns}"
    LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    LIBRARY.impl(name, partial(as_in_schema, run), "CompositeExplicitAutograd")
    overload = getattr(torch.ops.hyperbolic, name).default
    torch.library.register_fake(overload, lambda *arguments: as_in_schema(fake, *arguments))
    torch.library.register_vmap(overload, partial(vmap.rule, overload, foldable))
    return overload


def pack_needs(needs: Sequence[bool]) -> int:
    return sum([1 << bit for bit, need in enumerate(needs) if need])


def unpack_needs(needs: int, count: int) -> list[bool]:
    return [needs >> bit & 1 == 1 for bit in range(count)]


def only_needed(tensors: Sequence[Tensor | None], needs: int) -> Tensors:
    """Return the tensors, with None in place of each one whose bit is not set."""
    return tuple([tensor if needs >> bit & 1 else None for bit, tensor in enumerate(tensors)])


def cast_like(gradients: Sequence[Tensor | None], inputs: Sequence[Tensor | None]) -> Tensors:
    """Return each gradient in the dtype and on the device of its input."""
    pairs = zip(gradients, inputs, strict=True)
    return tuple([None if g is None or x is None else g.to(x) for g, x in pairs])
