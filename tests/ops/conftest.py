"""`backend` runs a test on every back end and instruction set, with its device as the default."""

from collections import defaultdict
from functools import partial
from zlib import crc32

import pytest
import torch

import hyperbolic
from hyperbolic import _cpu
from hyperbolic._core import backends
from hyperbolic.kernels.cpu import CpuBackend
from tests.native.emulated_cuda import EmulatedCudaBackend
from tests.support import rotation, unavailable

HAS_GPU = torch.cuda.is_available()
EXTRA = {f"cpu-{name}": partial(CpuBackend, name) for name in _cpu.instruction_sets()}
GPU_KERNELS = ["triton", "cuda" if HAS_GPU else "emulated-cuda"]
KERNELS = [*EXTRA, *GPU_KERNELS]
EXTRA["emulated-cuda"] = EmulatedCudaBackend
# `make test` takes every so many of the cases of each test and op; `make test-full` takes all.
SAMPLED = {"triton": 41, "emulated-cuda": 11, "reference": 7, "cpu-avx2": 7, "cpu-baseline": 7}
# The interpreter is so slow that a test's sample runs only on every sixth commit.
COMMITS_A_TURN = {"triton": 6}
GROUPS_OF_OPS = 3  # A test that is marked `by_turns` takes one group on each commit.


def sample(cases, backend, commit):
    """Every so many, and at least one when it is their turn."""
    turn, waiting = divmod(commit, COMMITS_A_TURN.get(backend, 1))
    step = SAMPLED[backend]
    return [] if waiting else cases[turn % min(step, len(cases)) :: step]


def is_its_turn(op, test, commit):
    return crc32(f"{test} {op} {commit}".encode()) % GROUPS_OF_OPS == 0


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    groups, commit = defaultdict(list), rotation()
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        name = params.get("backend") or params.get("kernel")
        if name in GPU_KERNELS:
            item.add_marker(pytest.mark.gpu)
        if item.get_closest_marker("by_turns") and not is_its_turn(
            params["name"], item.originalname, commit
        ):
            item.add_marker(pytest.mark.full)
        is_always_run = name == KERNELS[0] or item.path.stem in {"test_branches", "test_quick"}
        if name in SAMPLED and not is_always_run and not item.get_closest_marker("full"):
            groups[name, item.function, params.get("name")].append(item)
    for number, ((name, _, _), cases) in enumerate(groups.items()):
        # Groups are out of step, or one run would take every op at its slowest size.
        for item in set(cases) - set(sample(cases, name, commit + number)):
            item.add_marker(pytest.mark.full)


def activate(name, monkeypatch):
    if name in EXTRA:
        monkeypatch.setitem(backends.LOADERS, name, EXTRA[name])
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
    yield from activate(request.param, monkeypatch)


@pytest.fixture(params=KERNELS)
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
