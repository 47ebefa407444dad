"""Registers an op, and lets eager calls skip the dispatcher, which costs more than a small op.

In a training step, milliseconds of other work lie between two calls, after which the processor's
caches hold little of the interpreter or of torch. Python then runs three to five times as slowly as
in a loop, even if that work was only an empty loop in C, and each different function of torch costs
microseconds on its first use. That outweighs the kernel of a small batch, so this path calls as few
of them as it can.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from hyperbolic._core import backends, memory, modes
from hyperbolic._core.autograd import define
from hyperbolic._core.constants import number_in
from hyperbolic._core.guard import trusted
from hyperbolic._core.library import define_forward, pack_needs
from hyperbolic._core.op import REFERENCE, Call, Op
from hyperbolic._core.settings import settings
from hyperbolic.kernels.interface import Backend, Tensors

_BACKWARDS: dict[str, Callable[..., Any]] = {}  # This has each op's eager backward pass, by name.


def _recorder(function: type[torch.autograd.Function], name: str) -> Callable[..., Tensor]:
    modes.rename(function, name)
    modes.bare_backward(function)
    return modes.bare_apply(function)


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
            backend = trusted(chosen, op, call, needs)
            outputs = op.run_forward(backend, call, needs)
            # Keeping the call itself would hide its tensors from checkpointing and version checks.
            ctx.save_for_backward(*call[:count], *outputs[1:])
            has_gradients = op.saves_gradients and backend is not REFERENCE
            ctx.kept = name, chosen, call[count:], needs, has_gradients
            return outputs[0]

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Any:
            stored, (name, chosen, options, needs, has_gradients) = ctx.saved_tensors, ctx.kept
            is_eager = not torch.is_grad_enabled() and modes.may_bypass()
            is_eager = is_eager and modes.are_ordinary((grad,))
            # If nothing will read the saved gradients again, they need neither scaling nor a copy.
            if has_gradients and is_eager and modes.frees_graph() and number_in(grad) == 1:
                return None, *stored[count:]
            call, saved = op.bind(stored[:count] + options), stored[count:]
            # An input's memory may have been freed since the forward pass, so check it again.
            read = (grad, *stored) if op.has_backward_kernel else (grad,)
            if is_eager and memory.are_backed(read):
                backend = trusted(chosen, op, call, needs, grad)
                return None, *op.run_backward(backend, call, needs, grad, saved)
            saved = saved[:saved_count]
            return None, *dispatched_gradients(grad, saved, call, name, pack_needs(needs))

    _BACKWARDS[op.name] = Bypass.backward
    record = _recorder(Bypass, op.name)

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


def shortcut(op: Op[Call], run: Callable[[Backend, Call], Tensors]) -> Callable[..., Tensor]:
    """Return a function that records a registered op for autograd, with `run` as its forward pass.

    That function takes a tuple of a back end with kernels and a call, and then the call's
    differentiable tensors. It checks nothing, so its caller must know that the call is valid, that
    it may bypass the dispatcher, and that its tensors are ordinary and backed.
    """
    count = op.tensor_count

    class Shortcut(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, given: Any, *_: Tensor) -> Any:
            backend, call = given
            outputs, needs = run(backend, call), ctx.needs_input_grad[1:]
            ctx.save_for_backward(*call[:count], *outputs[1:])
            ctx.kept = settings.backend, backend, call[count:], needs, op.saves_gradients
            return outputs[0]

        backward = staticmethod(_BACKWARDS[op.name])

    return _recorder(Shortcut, op.name)
