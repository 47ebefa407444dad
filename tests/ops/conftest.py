"""`backend` runs a test on every back end and instruction set, with its device as the default."""

from functools import partial

import pytest
import torch

import hyperbolic
from hyperbolic import _backends, _cpu
from hyperbolic.kernels.cpu import CpuBackend

KERNELS = {f"cpu-{name}": partial(CpuBackend, name) for name in _cpu.instruction_sets()}


def activate(name, monkeypatch):
    if name in KERNELS:
        monkeypatch.setitem(_backends.LOADERS, name, KERNELS[name])
    with hyperbolic.use_backend(name):
        yield name


@pytest.fixture(params=["reference", *KERNELS])
def backend(request, monkeypatch):
    yield from activate(request.param, monkeypatch)


@pytest.fixture(params=list(KERNELS))
def kernel(request, monkeypatch):
    """Every back end but the reference, for tests that compare with it."""
    yield from activate(request.param, monkeypatch)


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def threads():
    """Sets torch's number of threads for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
