"""The named cases catch a fault in any branch of the GPU kernels."""

import ast
from itertools import count

import pytest
import torch

import hyperbolic
from hyperbolic._core import backends
from tests.gpu import branches, planting, triton_cases

CASES = branches.CASES | triton_cases.CASES
NUMBERS = count()  # A back end is loaded once for each name.


@pytest.fixture(autouse=True)
def fresh_memory_holds_nan():
    """Or a result that a fault leaves unwritten could be right by chance."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def run_on(backend, case, monkeypatch):
    name = f"planted-{next(NUMBERS)}"
    monkeypatch.setitem(backends.LOADERS, name, lambda: backend)
    torch.manual_seed(0)
    with hyperbolic.use_backend(name):
        CASES[case]()


def arms(function):
    for node in ast.walk(function):
        if isinstance(node, ast.If | ast.For | ast.While):
            yield from filter(None, (node.body, node.orelse))


def test_every_branch_and_loop_of_triton_has_a_fault():
    planted, bare = set(map(str, planting.TRITON)), []
    for file in planting.TRITON_SOURCES.rglob("*.py"):
        name = f"{file.parent.name}/{file.name}"
        for node in ast.parse(file.read_text()).body:
            if "triton.jit" not in "".join(map(ast.unparse, getattr(node, "decorator_list", ()))):
                continue
            for arm in arms(node):
                lines = range(arm[0].lineno, arm[-1].end_lineno + 1)
                if planted.isdisjoint(f"{name}:{line}" for line in lines):
                    bare.append(f"{name}:{arm[0].lineno}")
    assert bare == []


@pytest.mark.full
@pytest.mark.skipif(torch.cuda.is_available(), reason="the faults are planted in the interpreter")
@pytest.mark.parametrize("fault", planting.TRITON, ids=str)
def test_a_fault_in_triton_is_caught(fault, tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.syspath_prepend(tmp_path)
    backend = planting.triton_with(fault, tmp_path)
    with pytest.raises(AssertionError):
        run_on(backend, fault.case, monkeypatch)


@pytest.mark.full
@pytest.mark.parametrize("fault", planting.CUDA, ids=str)
def test_a_fault_in_cuda_is_caught(fault, monkeypatch):
    run_on(planting.cuda_with(None), fault.case, monkeypatch)
    with pytest.raises(AssertionError):
        run_on(planting.cuda_with(fault), fault.case, monkeypatch)
