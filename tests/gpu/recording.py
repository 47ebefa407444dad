"""Stands in for a CUDA graph where the GPU kernels run on CPU tensors.

Like a capture, a recording runs no kernel and changes no tensor. It keeps each launch with the
numbers that it was given, and with its tensors by address. On Triton those are the launches
themselves, and on the emulation of CUDA the calls of its module.
"""

from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hyperbolic._core import backends
from hyperbolic._core.settings import settings
from tests.gpu import interpreter


class Recording(TorchDispatchMode):
    """`launches` names what a GPU would launch, which includes torch's ops but not its views."""

    def __init__(self):
        super().__init__()
        self.launches, self._replays = [], []

    def add(self, name, replay):
        self.launches.append(name)
        self._replays.append(replay)

    def replay(self):
        with torch.no_grad():
            for replay in self._replays:
                replay()

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        name, call = op.overloadpacket.__name__, partial(op, *arguments, **options or {})
        assert torch.Tag.data_dependent_output not in op.tags, f"{name} waits for the device"
        if op.namespace != "aten" or op.is_view:
            return call()
        if op._schema.is_mutable:
            self.add(name, call)
            return None if name.startswith("_foreach") else arguments[0]
        result = call()
        if "empty" in name:  # Between two replays, other graphs may use this memory.
            self._replays.append(result.zero_)
        else:
            self.add(name, lambda: result.copy_(call()))
        return result


def _record_triton(recording):
    from hyperbolic.kernels.triton import launch

    run = launch.run

    def record(kernel, *arguments, **options):
        in_tables = [*interpreter.in_tables]

        def replay():
            interpreter.in_tables[:] = in_tables
            run(kernel, *arguments, **options)
            interpreter.in_tables.clear()

        recording.add(kernel.fn.__name__, replay)

    return mock.patch.object(launch, "run", record)


def _record_calls(recording, backend):
    run = backend.run

    def record(kernel, **arguments):
        recording.add(kernel, partial(run, kernel, **arguments))

    return mock.patch.object(backend, "run", record)


@contextmanager
def as_if_capturing():
    """Make torch say that a graph is being captured, and that no tensor is on the CPU."""
    with ExitStack() as stack:
        for name in "is_available", "is_current_stream_capturing":
            stack.enter_context(mock.patch.object(torch.cuda, name, return_value=True))
        stack.enter_context(mock.patch.object(torch.Tensor, "is_cpu", False))
        yield


@contextmanager
def record():
    """Record what the block would launch on the current back end, and give the `Recording`."""
    recording, name = Recording(), settings.backend
    backend = backends.load(name)
    kernels = _record_triton(recording) if name == "triton" else _record_calls(recording, backend)
    with kernels, as_if_capturing(), recording:
        yield recording
