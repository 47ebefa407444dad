"""Runs an eager call on ordinary tensors past the dispatcher, which costs more than a small op."""

from collections.abc import Callable
from copy import copy
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from hyperbolic._core import memory, modes
from hyperbolic._core.autograd import Dispatched, define
from hyperbolic._core.library import Op, backend_for, pack_needs
from hyperbolic._core.schema import Call
from hyperbolic._core.settings import settings
from hyperbolic.kernels.interface import Geometry


def register(op: Op[Call]) -> Callable[[Call], Tensor]:
    """Define `hyperbolic::<name>` and its backward, and return the differentiable function."""
    return with_bypass(op, define(op, op.schema))


def register_in_both(
    op: Op[Call], on_ball: Callable[[Op[Call]], Callable[[Call], Tensor]] = register
) -> dict[Geometry, Callable[[Call], Tensor]]:
    """As `register`, once for each geometry."""
    twin = copy(op)
    twin.schema = op.schema.on_hyperboloid()
    return {"ball": on_ball(op), "lorentz": register(twin)}


def with_bypass(op: Op[Call], dispatched: Dispatched) -> Callable[[Call], Tensor]:
    schema = op.schema
    count, saved_count = len(schema.tensors), len(schema.saved)
    flatten, differentiable_among = schema.flatten_eagerly, itemgetter(*schema.differentiable_at)
    no_needs = (False,) * len(schema.differentiable)
    through_dispatcher, dispatched_gradients = dispatched

    class Bypass(torch.autograd.Function):
        """Its inputs are the call, in the forms at hand, and then the differentiable tensors."""

        @staticmethod
        def forward(ctx: Any, given: tuple[Any, ...], *_: Tensor | None) -> Any:
            call, tensors, options = given
            name, needs = settings.backend, ctx.needs_input_grad[1:]
            backend = backend_for(op, name, call)
            outputs = op.eager_forward(backend, call, needs)
            # Keeping the call itself would hide its tensors from checkpointing and version checks.
            ctx.save_for_backward(*tensors, *outputs[1:])
            ctx.kept = name, backend, options, needs
            return outputs[0]

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Any:
            stored, (name, backend, options, needs) = ctx.saved_tensors, ctx.kept
            arguments, saved = stored[:count] + options, stored[count:]
            is_eager = not torch.is_grad_enabled() and modes.may_bypass()
            # An input's memory may have been freed since the forward pass.
            read = (grad, *stored) if op.has_backward_kernel else (grad,)
            if is_eager and modes.are_ordinary((grad,)) and memory.are_backed(read):
                return None, *op.backward(backend, schema.bind(arguments), needs, grad, saved)
            saved = saved[:saved_count]
            return None, *dispatched_gradients(grad, saved, arguments, name, pack_needs(needs))

    modes.rename(Bypass, schema.name)
    record = modes.bare_apply(Bypass)

    def differentiable_function(call: Call) -> Any:
        if not modes.may_bypass():
            return through_dispatcher(call)
        arguments = flatten(call)
        tensors = arguments[:count]
        if not (modes.are_ordinary(tensors) and memory.are_backed(tensors)):
            return through_dispatcher(call)
        if torch.is_grad_enabled():
            inputs = differentiable_among(tensors)
            for tensor in inputs:
                if tensor is not None and tensor.requires_grad:
                    return record((call, tensors, arguments[count:]), *inputs)
        return op.forward(backend_for(op, settings.backend, call), call, no_needs)[0]

    return differentiable_function
