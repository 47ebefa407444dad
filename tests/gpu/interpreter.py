"""Two changes to Triton's interpreter: one for speed, and one that checks every address."""

import numpy as np
import torch
from torch.utils._pytree import tree_leaves


def patch_once_per_launch():
    """The interpreter patches its language on every nested call, which is half of its time."""
    from triton.runtime.interpreter import InterpretedFunction

    launch, call, patched = InterpretedFunction.run, InterpretedFunction.__call__, set()

    def run(self, *arguments, **options):
        patched.clear()
        return launch(self, *arguments, **options)

    def nested_call(self, *arguments, **options):
        if self.fn.__module__ in patched:
            return self.rewrite()(*arguments, **options)
        patched.add(self.fn.__module__)
        return call(self, *arguments, **options)

    InterpretedFunction.run, InterpretedFunction.__call__ = run, nested_call


def _span(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def check_addresses():
    """The interpreter follows any pointer, so a stray store would harm some later test instead."""
    from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder

    launch, spans = InterpretedFunction.run, []

    def run(self, *arguments, **options):
        tensors = filter(torch.is_tensor, tree_leaves((arguments, options)))
        spans[:] = [_span(tensor) for tensor in tensors if tensor.numel()]
        return launch(self, *arguments, **options)

    def check(pointers, mask):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
        if addresses.size:
            first, last = int(addresses.min()), int(addresses.max())
            if not any(start <= first and last < end for start, end in spans):
                raise IndexError("a load or a store leaves the tensors of its launch")

    load, store = InterpreterBuilder.create_masked_load, InterpreterBuilder.create_masked_store

    def checked_load(self, pointers, mask, *rest):
        check(pointers, mask)
        return load(self, pointers, mask, *rest)

    def checked_store(self, pointers, value, mask, *rest):
        check(pointers, mask)
        return store(self, pointers, value, mask, *rest)

    InterpretedFunction.run = run
    InterpreterBuilder.create_masked_load = checked_load
    InterpreterBuilder.create_masked_store = checked_store
