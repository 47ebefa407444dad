"""Runs the op suite on every back end, and leaves the cases outside its sample to `test-full`.

A test that takes the fixture `backend` runs once on each back end and CPU instruction set.
all_pairs.py says which of those cases `make test` takes.
"""

from collections import defaultdict
from functools import partial
from pathlib import Path

import pytest
import torch

import hyperbolic
from hyperbolic import _cpu
from hyperbolic._core import backends
from hyperbolic.kernels.cpu import CpuBackend
from tests.native.emulated_cuda import EmulatedCudaBackend
from tests.ops.all_pairs import backend_of, choose, combinations_of, parameters
from tests.support import unavailable

HAS_GPU = torch.cuda.is_available()
# The instruction sets come widest first.
CPU_LOADERS = {f"cpu-{name}": partial(CpuBackend, name) for name in _cpu.instruction_sets()}
TEST_LOADERS = CPU_LOADERS | {"emulated-cuda": EmulatedCudaBackend}
GPU_KERNELS = ["triton", "cuda" if HAS_GPU else "emulated-cuda"]
KERNELS = [*CPU_LOADERS, *GPU_KERNELS]
FASTEST_FIRST = [*CPU_LOADERS, "reference", *reversed(GPU_KERNELS)]

UNSAMPLED_FILES = {"test_branches", "test_quick"}
# `make test` runs a test that is marked `slow_per_op` on these ops alone. They include each kind of
# call that has a gradient, and both geometries.
REPRESENTATIVE_OPS = {"cdist", "cdist_self", "pairwise_loss", "tree_loss_l2", "knn"}
REPRESENTATIVE_OPS |= {"lorentz_logsumexp", "cross_entropy", "matvec", "expmap0", "lorentz_dist"}
REPRESENTATIVE_OPS |= {"tree_cross_entropy", "lorentz_attention_distance"}
CANDIDATES = pytest.StashKey[list]()  # The cases that the sample was chosen from.


def is_too_slow(case):
    """Say whether a mark keeps a case out of `make test`, whatever the sample would cover."""
    if case.get_closest_marker("full"):
        return True
    # This mark's function takes the case's parameters, and says whether it is one of the slow ones.
    mark = case.get_closest_marker("slow_on_triton")
    if mark and backend_of(case) == "triton" and mark.kwargs["where"](**parameters(case)):
        return True
    is_slow_per_op = case.get_closest_marker("slow_per_op") is not None
    return is_slow_per_op and parameters(case)["name"] not in REPRESENTATIVE_OPS


def sample(cases):
    """Return the cases of one file that `make test` runs.

    Those on the widest instruction set, or on no particular back end, all run. Each other back
    end then adds what the faster ones could not cover.
    """
    if cases[0].path.stem in UNSAMPLED_FILES:
        return cases
    chosen = {case for case in cases if backend_of(case) not in FASTEST_FIRST[1:]}
    covered = set().union(*map(combinations_of, chosen))
    for name in FASTEST_FIRST[1:]:
        chosen |= choose([case for case in cases if backend_of(case) == name], covered)
    return chosen


@pytest.hookimpl(tryfirst=True)  # The marks must be in place before `-m` reads them.
def pytest_collection_modifyitems(config, items):
    """Mark the cases of the GPU kernels `gpu`, and those outside the sample `full`."""
    folder, by_file = Path(__file__).parent, defaultdict(list)
    suite = [case for case in items if case.path.parent == folder]
    config.stash[CANDIDATES] = [case for case in suite if not is_too_slow(case)]
    for case in config.stash[CANDIDATES]:
        by_file[case.path].append(case)
    chosen = set().union(*map(sample, by_file.values()))
    for case in suite:
        if backend_of(case) in GPU_KERNELS:
            case.add_marker(pytest.mark.gpu)
        if case not in chosen:
            case.add_marker(pytest.mark.full)


def activate(name, monkeypatch):
    """Select a back end for one test, and make its device torch's default."""
    if name in TEST_LOADERS:
        monkeypatch.setitem(backends.LOADERS, name, TEST_LOADERS[name])
    try:
        backend = backends.load(name)
    except hyperbolic.BackendUnavailableError as error:
        unavailable(str(error))
    with hyperbolic.use_backend(name):
        if backend.accepts(torch.device("cpu")):
            yield name
        else:
            with torch.device("cuda"):
                yield name


@pytest.fixture(params=["reference", *KERNELS])
def backend(request, monkeypatch):
    """Run the test on every back end, and give it the back end's name."""
    yield from activate(request.param, monkeypatch)


@pytest.fixture(params=KERNELS)
def kernel(request, monkeypatch):
    """Run the test on every back end but the reference, so that it can compare with that."""
    yield from activate(request.param, monkeypatch)


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    """Run the test in both dtypes that the kernels compute in."""
    return request.param


@pytest.fixture
def threads():
    """Give the test a function that sets torch's number of threads until the test ends."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
