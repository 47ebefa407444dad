"""A back end whose kernels run in a program built from driver.cpp, and the checks that use it.

A request is the kernel's name and the number of arguments, and then each argument's name, kind and
value, as words. A tensor is followed by its memory, and a list by its items. The reply is a line
with the number of GPU launches, and then the memory of every tensor again.
"""

import ctypes
import subprocess
from contextlib import contextmanager
from unittest import mock

import torch

import hyperbolic
from hyperbolic._core import backends
from hyperbolic._ops.rows import as_rows
from hyperbolic.kernels.cpu import CpuBackend
from hyperbolic.kernels.native import TORCH_TYPES, NativeBackend
from tests.ops.samples import OPS, assert_matches_reference, make_op


class DriverBackend(NativeBackend):
    def __init__(self, process, is_cpu):
        self.process, self.launches = process, 0
        self.keeps_gaps = self.reduces_both_sides = self.scans_tables = self.sorts_pairs = is_cpu
        self.has_float64_steps = self.is_cpu = is_cpu

    def has(self, kernel):
        return self.is_cpu and CpuBackend.has(self, kernel)

    def parallel_rows(self, device):
        return 512

    def run(self, kernel, **arguments):
        request, sent = [f"{kernel} {len(arguments)}".encode()], []

        def add(value):
            if isinstance(value, list):
                request.append(f"list {len(value)}".encode())
                for item in value:  # The modules read a tensor in a list as a matrix.
                    add(as_rows(torch.atleast_1d(item)) if torch.is_tensor(item) else item)
            elif isinstance(value, torch.Tensor):
                dims = [(1, 0)] * (3 - value.ndim) + [
                    *zip(value.shape, value.stride(), strict=True)
                ]
                span = 1 + sum((size - 1) * step for size, step in dims) if value.numel() else 0
                memory = ctypes.string_at(value.data_ptr(), span * value.element_size())
                words = "array", TORCH_TYPES[1][value.dtype], *sum(dims, ()), len(memory)
                request.extend([" ".join(map(str, words)).encode(), memory])
                sent.append((value, memory))
            else:
                word = f"text {value}" if isinstance(value, str) else f"number {float(value or 0)}"
                request.append(b"none" if value is None else word.encode())

        for name, value in arguments.items():
            request.append(name.encode())
            add(value)
        self.process.stdin.write(b" ".join(request) + b"\n")
        self.process.stdin.flush()
        reply = self.process.stdout.readline()
        assert reply, f"the driver died in {kernel}: see the captured stderr"
        self.launches += int(reply)
        for tensor, memory in sent:
            if (changed := self.process.stdout.read(len(memory))) != memory:
                flat = torch.frombuffer(bytearray(changed), dtype=tensor.dtype)
                tensor.data.copy_(flat.as_strided(tensor.shape, tensor.stride()))


@contextmanager
def running(command, is_cpu):
    """Send the ops to this driver. Fresh memory holds NaN, so that an unwritten result shows."""
    torch.manual_seed(0)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        backend, name = DriverBackend(process, is_cpu), f"driver {process.pid}"
        loaders = {name: lambda: backend}
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            with mock.patch.dict(backends.LOADERS, loaders), hyperbolic.use_backend(name):
                yield backend
        finally:
            torch.use_deterministic_algorithms(False)
    assert process.returncode == 0, "a sanitizer has reported a fault: see the captured stderr"


def check_ops(n, width, names=OPS):
    """Compare each op and its gradients with the reference, with close pairs among the points."""
    for name in names:
        torch.manual_seed(0)  # A new op must not change the points of the others.
        for dtype in torch.float32, torch.float64:
            op, tensors = make_op(name, n, width, dtype)
            if n > 2 and (x := tensors[0]).ndim == 3 and name.endswith(("cdist", "self", "loss")):
                x[0, 1:] = x[0, 0] + x[0, 1:] / 64  # A cluster makes the CPU take differences.
                x[1, -1] = x[1, 0]
            assert_matches_reference(op, tensors)
