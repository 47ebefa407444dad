"""Turns a pair of kernels into a differentiable torch op.

    forward kernel  --backward-->  backward kernel  --backward-->  reference, in parts

The backward kernel has a Function of its own, so first derivatives keep the kernel even where grad
mode is on, and no higher derivative is silently lost. Forward mode goes to the reference whole.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from hyperbolic._library import (
    Op,
    cast_like,
    define_backward,
    define_forward,
    only_needed,
    pack_needs,
    unpack_needs,
)
from hyperbolic._settings import settings
from hyperbolic.kernels.interface import Gradients


def register(op: Op) -> Callable[..., Tensor]:
    """Define `hyperbolic::<name>` and its backward, and return the differentiable function."""
    forward_op, backward_op = define_forward(op), define_backward(op)
    count, saved_count, differentiable = len(op.tensors), len(op.saved), op.differentiable
    first_input = 1 + saved_count  # among the backward op's arguments

    def at_inputs(gradients: Gradients) -> tuple[Tensor | None, ...]:
        spread: list[Tensor | None] = [None] * (count + len(op.options) + 2)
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
            computation = op.reference(*tensors, *ctx.options)
            of_grad, *of_inputs = computation.second_gradients(grad, only_needed(outer, ctx.needs))
            like_inputs = cast_like(of_inputs, computation.inputs)
            return *cast_like([of_grad], [grad]), *[None] * saved_count, *at_inputs(like_inputs)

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
            saved, tensors = stored[:saved_count], stored[saved_count:]
            if _in_forward_mode():
                computation = op.reference(*tensors, *ctx.options)
                gradients = computation.gradients(grad, unpack_needs(needs, len(differentiable)))
                return at_inputs(cast_like(gradients, computation.inputs))
            if op.saves_gradients:
                saved = only_needed(saved, ctx.prepared)
            arguments = grad, *saved, *tensors, *ctx.options, ctx.backend, needs
            run = Backward.apply if _is_recording() else backward_op
            return at_inputs(only_needed(run(*arguments), needs))

    for function, overload in ((Forward, forward_op), (Backward, backward_op)):
        function.__name__ = overload.__name__.removesuffix(".default")
        # `apply` would otherwise work the signature out on every call.
        function.forward.__signature__ = inspect.signature(function.forward)  # type: ignore[attr-defined]
        # For exported programs, which call the bare op.
        torch.library.register_autograd(
            overload, function.backward, setup_context=function.setup_context
        )

    def call(*arguments: Any) -> Tensor:
        if _in_forward_mode():
            return op.reference(*arguments).value()
        needs = 0
        if torch.is_grad_enabled():
            inputs = [arguments[position] for position in differentiable]
            needs = pack_needs([x is not None and x.requires_grad for x in inputs])
        run = Forward.apply if needs or torch._C._are_functorch_transforms_active() else forward_op
        output = run(*arguments, settings.backend, needs)
        result: Tensor = output[0] if saved_count else output
        return result

    return call


def _in_forward_mode() -> bool:
    return bool(forward_ad._current_level >= 0)


def _is_recording() -> bool:
    return torch.is_grad_enabled() or torch._C._are_functorch_transforms_active()
