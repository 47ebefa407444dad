"""Turns a pair of kernels into a differentiable function, through the dispatcher.

    forward kernel  --backward-->  backward kernel  --backward-->  reference, in parts

The backward kernel has a Function of its own, so first derivatives keep the kernel even where grad
mode is on, and no higher derivative is silently lost. Forward mode goes to the reference whole: a
`jvp` method would break `torch.compile(fullgraph=True)`.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic._core import modes
from hyperbolic._core.library import (
    Op,
    cast_like,
    define_backward,
    define_forward,
    only_needed,
    pack_needs,
    unpack_needs,
)
from hyperbolic._core.schema import Call, Schema
from hyperbolic._core.settings import settings
from hyperbolic.kernels.interface import Gradients


class Dispatched(NamedTuple):
    """`gradients` takes (grad, saved tensors, flat arguments, back end, packed needs)."""

    function: Callable[[Any], Tensor]
    gradients: Callable[..., Gradients]


def _distinct(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    """torch.compile cannot trace a Function that gets one tensor twice, as in `dist(x, x)`."""
    distinct: list[Tensor | None] = []
    for tensor in tensors:
        is_repeated = any(tensor is earlier for earlier in distinct)
        distinct.append(tensor.view_as(tensor) if tensor is not None and is_repeated else tensor)
    return distinct


def define(op: Op[Call], schema: Schema[Call]) -> Dispatched:
    """Define `hyperbolic::<name>` and its backward, and connect them."""
    forward_op, backward_op = define_forward(op, schema), define_backward(op, schema)
    count, saved_count = len(schema.tensors), len(schema.saved)
    differentiable = schema.differentiable_at
    first_input = 1 + saved_count  # among the backward op's arguments

    def at_inputs(gradients: Gradients) -> Gradients:
        spread: list[Tensor | None] = [None] * (count + len(schema.options) + 2)
        for position, gradient in zip(differentiable, gradients, strict=True):
            spread[position] = gradient
        return tuple(spread)

    class Backward(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(*arguments: Any) -> Any:
            return backward_op(*arguments)

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            ctx.save_for_backward(inputs[0], *inputs[first_input : first_input + count])
            ctx.options, ctx.needs = inputs[first_input + count : -2], inputs[-1]

        @staticmethod
        def backward(ctx: Any, *outer: Tensor) -> Any:
            grad, *tensors = ctx.saved_tensors
            computation = op.reference(schema.bind((*tensors, *ctx.options)))
            second = computation.second_gradients(grad, only_needed(outer, ctx.needs))
            of_grad, *of_inputs = cast_like(second, [grad, *computation.inputs])
            return of_grad, *[None] * saved_count, *at_inputs(tuple(of_inputs))

    def gradients(
        grad: Tensor, saved: Gradients, arguments: Sequence[Any], backend: str, needs: int
    ) -> Gradients:
        if modes.in_forward_mode():
            computation = op.reference(schema.bind(arguments))
            found = computation.gradients(grad, unpack_needs(needs, len(differentiable)))
            return cast_like(found, computation.inputs)
        is_recorded = torch.is_grad_enabled() or modes.may_be_transformed()
        run = Backward.apply if is_recorded else backward_op
        return only_needed(run(grad, *saved, *arguments, backend, needs), needs)

    class Forward(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(*arguments: Any) -> Any:
            return forward_op(*arguments)

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            saved = output[1:] if saved_count else ()
            if saved_count:
                ctx.mark_non_differentiable(*saved)
                ctx.set_materialize_grads(False)
            ctx.save_for_backward(*saved, *inputs[:count])
            ctx.options, ctx.backend, ctx.prepared = inputs[count:-2], inputs[-2], inputs[-1]

        @staticmethod
        def backward(ctx: Any, grad: Tensor | None, *_: Any) -> Any:
            if grad is None:
                return at_inputs((None,) * len(differentiable))
            needs = pack_needs([ctx.needs_input_grad[position] for position in differentiable])
            stored = ctx.saved_tensors
            saved, arguments = stored[:saved_count], (*stored[saved_count:], *ctx.options)
            if needs & ~ctx.prepared:  # Under vmap, forward cannot see which gradients are needed.
                saved = (None,) * saved_count
            return at_inputs(gradients(grad, saved, arguments, ctx.backend, needs))

    for function, overload in ((Forward, forward_op), (Backward, backward_op)):
        # `apply` would otherwise work the signature out on every call.
        function.forward.__signature__ = inspect.signature(function.forward)  # type: ignore[attr-defined]
        # For exported programs, which call the bare op.
        torch.library.register_autograd(
            overload, function.backward, setup_context=function.setup_context
        )

    def differentiable_function(call: Call) -> Any:
        if modes.in_forward_mode():
            return op.reference(call).value()
        arguments, is_recorded = schema.flatten(call), torch.is_grad_enabled()
        inputs = [arguments[at] for at in differentiable]
        needs = [is_recorded and x is not None and x.requires_grad for x in inputs]
        run = Forward.apply if any(needs) or modes.may_be_transformed() else forward_op
        tensors, options = _distinct(arguments[:count]), arguments[count:]
        result = run(*tensors, *options, settings.backend, pack_needs(needs))
        return result[0] if saved_count else result

    return Dispatched(differentiable_function, gradients)
