"""Registers an op, and lets eager calls skip the dispatcher, which costs more than a small op."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from hyperbolic._core import backends, memory, modes
from hyperbolic._core.autograd import define
from hyperbolic._core.guard import trusted
from hyperbolic._core.library import define_forward, pack_needs
from hyperbolic._core.op import Call, Op
from hyperbolic._core.settings import settings


def register(op: Op[Call]) -> Callable[[Call], Tensor]:
    """Define the op in the dispatcher, and return the function that takes its call.

    If the op has no differentiable tensor, its caller must detach them all.
    """
    if not op.differentiable:
        overload = define_forward(op)
        return lambda call: overload(*call, settings.backend, 0)  # type: ignore[misc]

    count, saved_count = op.tensor_count, len(op.saved)
    differentiable_among = itemgetter(*op.differentiable_at)
    no_needs = (False,) * len(op.differentiable)
    through_dispatcher, dispatched_gradients = define(op)

    class Bypass(torch.autograd.Function):
        """The inputs are the call and then its differentiable tensors, for autograd to see."""

        @staticmethod
        def forward(ctx: Any, call: Any, *_: Tensor | None) -> Any:
            name, needs = settings.backend, ctx.needs_input_grad[1:]
            chosen = backends.for_call(op, name, call)
            outputs = op.run_forward(trusted(chosen, op, call, needs), call, needs)
            # Keeping the call itself would hide its tensors from checkpointing and version checks.
            ctx.save_for_backward(*call[:count], *outputs[1:])
            ctx.kept = name, chosen, call[count:], needs
            return outputs[0]

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Any:
            stored, (name, chosen, options, needs) = ctx.saved_tensors, ctx.kept
            call, saved = op.bind(stored[:count] + options), stored[count:]
            is_eager = not torch.is_grad_enabled() and modes.may_bypass()
            # An input's memory may have been freed since the forward pass, so check it again.
            read = (grad, *stored) if op.has_backward_kernel else (grad,)
            if is_eager and modes.are_ordinary((grad,)) and memory.are_backed(read):
                backend = trusted(chosen, op, call, needs, grad)
                return None, *op.run_backward(backend, call, needs, grad, saved)
            saved = saved[:saved_count]
            return None, *dispatched_gradients(grad, saved, call, name, pack_needs(needs))

    modes.rename(Bypass, op.name)
    record = modes.bare_apply(Bypass)

    def differentiable_function(call: Any) -> Any:
        if not modes.may_bypass():
            return through_dispatcher(call)
        tensors = call[:count]
        if not (modes.are_ordinary(tensors) and memory.are_backed(tensors)):
            return through_dispatcher(call)
        if torch.is_grad_enabled():
            inputs = differentiable_among(tensors)
            for tensor in inputs:
                if tensor is not None and tensor.requires_grad:
                    return record(call, *inputs)
        backend = trusted(backends.for_call(op, settings.backend, call), op, call, no_needs)
        return op.run_forward(backend, call, no_needs)[0]

    return differentiable_function
