"""Turns a pair of kernels into a differentiable function, through the dispatcher.

    forward kernel  --backward-->  backward kernel  --backward-->  reference

The backward kernel has an autograd Function of its own. So first derivatives come from the kernel
even where grad mode is on, and higher ones come from the reference, and are never silently lost.
In forward mode the reference computes everything, because a `jvp` method would break
`torch.compile(fullgraph=True)`.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic._core import modes
from hyperbolic._core.library import (
    cast_like,
    define_backward,
    define_forward,
    only_needed,
    pack_needs,
    unpack_needs,
)
from hyperbolic._core.op import Call, Op
from hyperbolic._core.settings import settings
from hyperbolic.kernels.interface import Tensors


class Dispatched(NamedTuple):
    """An op's two ways in through the dispatcher.

    `function` takes the call. `gradients` takes the result's gradient, the saved tensors, the call,
    the back end's name and the packed needs.
    """

    function: Callable[[Any], Tensor]
    gradients: Callable[..., Tensors]


def _distinct(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    """Replace a repeated tensor, as in `dist(x, x)`, by a view, which torch.compile can trace."""
    distinct: list[Tensor | None] = []
    for tensor in tensors:
        is_repeated = any(tensor is earlier for earlier in distinct)
        distinct.append(tensor.view_as(tensor) if tensor is not None and is_repeated else tensor)
    return distinct


def define(op: Op[Call]) -> Dispatched:
    """Define `hyperbolic::<name>` and its backward, and connect them."""
    forward_op, backward_op = define_forward(op), define_backward(op)
    count, saved_count = op.tensor_count, len(op.saved)
    differentiable = op.differentiable_at
    first_input = 1 + saved_count  # The backward op takes the gradient and the saved tensors first.

    def at_inputs(gradients: Tensors) -> Tensors:
        """Place the gradients among the forward op's arguments, with None for all the others."""
        spread: list[Tensor | None] = [None] * (len(op.parameters) + 2)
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
            computation = op.reference(op.bind((*tensors, *ctx.options)))
            second = computation.second_gradients(grad, only_needed(outer, ctx.needs))
            of_grad, *of_inputs = cast_like(second, [grad, *computation.inputs])
            return of_grad, *[None] * saved_count, *at_inputs(tuple(of_inputs))

    def gradients(
        grad: Tensor, saved: Tensors, arguments: Sequence[Any], backend: str, needs: int
    ) -> Tensors:
        if modes.in_forward_mode():
            computation = op.reference(op.bind(arguments))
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
        # An exported program calls the bare op, so that needs the same derivative.
        torch.library.register_autograd(
            overload, function.backward, setup_context=function.setup_context
        )

    def differentiable_function(call: Any) -> Any:
        if modes.in_forward_mode():
            return op.reference(call).value()
        arguments, is_recorded = [*call], torch.is_grad_enabled()
        inputs = [arguments[at] for at in differentiable]
        needs = [is_recorded and x is not None and x.requires_grad for x in inputs]
        run = Forward.apply if any(needs) or modes.may_be_transformed() else forward_op
        tensors, options = _distinct(arguments[:count]), arguments[count:]
        result = run(*tensors, *options, settings.backend, pack_needs(needs))
        return result[0] if saved_count else result

    return Dispatched(differentiable_function, gradients)
