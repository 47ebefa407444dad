"""Every op beside its peers. Nothing is timed until it is right."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import pytest
import torch
from torch import Tensor

import hyperbolic
from bench.conftest import TURNS, Measure
from bench.inputs import Function, Inputs
from bench.workloads import SUITES, Workload

PRODUCTS = "mm", "onednn"
FLOORS = (
    "euclidean",
    "dot products",
    "ball",
    "hypll's norm",
    *PRODUCTS,
)  # These compute something else.
# Any kind that `implementation` does not name is our op.
RIVALS = "hyperbolic", *FLOORS, "compiled", "faiss", "one thread"
OTHERS = "eager", "geoopt", "keops", "hypll", "ten times"
# The Gram formula is wrong on a cluster, and loses digits of its gradient near the boundary.
BASELINE_ERRORS = {"cluster": math.inf, "trained": 0.2}


def in_turns(workload: Workload, turns: int) -> list[str]:
    kinds = sorted(("hyperbolic", *workload.peers), key=(RIVALS + OTHERS).index)
    rivals = [kind for kind in kinds if kind in RIVALS]
    return rivals * (turns - 1) + kinds


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    suite = metafunc.config.getoption("--suite")
    cases = [
        pytest.param(workload, kind, id=f"{workload.name}-{kind}")
        for workload in SUITES[suite]()
        for kind in in_turns(workload, TURNS if workload.peers else 1)
    ]
    metafunc.parametrize(("workload", "kind"), cases)


@pytest.fixture(autouse=True)
def _threads(kind: str) -> Iterator[None]:
    usual = torch.get_num_threads()
    torch.set_num_threads(1 if kind == "one thread" else usual)
    yield
    torch.set_num_threads(usual)


def implementation(inputs: Inputs, kind: str) -> Function:
    if kind == "geoopt" and inputs.geoopt:
        import geoopt

        return inputs.geoopt(geoopt.PoincareBall())
    if kind in {"compiled", "dot products"}:
        torch.compiler.reset()
        return torch.compile(inputs.others.get(kind, inputs.plain), fullgraph=True, dynamic=False)
    if kind in {*FLOORS, "keops", "faiss", "hypll"}:
        return inputs.others[kind]
    return inputs.plain if kind == "eager" else inputs.ours


def passes(function: Function, tensors: tuple[Tensor, ...], grad: Tensor | None) -> list[Tensor]:
    out = function(*tensors)
    return [out] if grad is None else [out.detach(), *torch.autograd.grad(out, tensors, grad)]


@lru_cache(maxsize=1)
def prepare(workload: Workload) -> tuple[Inputs, Tensor | None, list[Tensor]]:
    """The inputs, an incoming gradient, and the reference's results."""
    torch.manual_seed(0)
    inputs = workload.build(workload.count, "cpu")
    for tensor in inputs.tensors:
        tensor.requires_grad_(workload.has_backward)
    grad = torch.randn_like(inputs.ours(*inputs.tensors)) if workload.has_backward else None
    # Where the reference would take minutes, the baseline in float64 stands in.
    if workload.op.startswith("knn"):
        queries, points = (tensor.double() for tensor in inputs.tensors)
        return inputs, grad, [torch.cat([inputs.plain(x, points) for x in queries.split(32)])]
    if workload.is_huge:  # Without peers, the baseline does not fit in memory.
        function = inputs.plain if workload.peers else inputs.ours
        return inputs, grad, passes(function, tuple(t.double() for t in inputs.tensors), grad)
    with hyperbolic.use_backend("reference"):
        return inputs, grad, passes(inputs.ours, inputs.tensors, grad)


def relative_error(found: list[Tensor], expected: list[Tensor]) -> float:
    errors = [(a - b).norm() / b.norm() for a, b in zip(found, expected, strict=True)]
    return torch.stack(errors).max().item()


def test_op(measure: Measure, workload: Workload, kind: str) -> None:
    if kind == "ten times":
        workload = replace(workload, count=10 * workload.count)
    inputs, grad, expected = prepare(workload)
    function = implementation(inputs, kind)

    def run() -> list[Tensor]:
        return passes(function, inputs.tensors, None if kind in PRODUCTS else grad)

    with hyperbolic.use_backend("auto"):
        results = run()
        error = math.nan if kind in FLOORS else relative_error(results, expected)
        if function is inputs.ours:
            assert error < 1e-4
        elif kind not in FLOORS:
            assert error < BASELINE_ERRORS.get(workload.data, 1e-2)
        del results
        measure(run, workload.op, workload.shape, workload.data, kind, error)
