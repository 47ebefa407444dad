"""Forward and backward of every op, beside its baselines. Nothing is timed until it is right."""

import math
from collections.abc import Iterator
from functools import lru_cache

import pytest
import torch
from torch import Tensor

import hyperbolic
from bench.conftest import Measure
from bench.workloads import Function, Inputs, Workload, cpu_workloads

WORKLOADS = {workload.name: workload for workload in cpu_workloads()}


def cases(workload: Workload) -> Iterator[tuple[str, str]]:
    # The two timings that are compared most run back to back.
    names = ["hyperbolic", "compiled"]
    names += ["euclidean"] * workload.has_euclidean + ["eager"] + ["geoopt"] * workload.has_geoopt
    return ((workload.name, name) for name in names)


def implementation(inputs: Inputs, name: str) -> Function:
    if name == "geoopt":
        import geoopt

        return inputs.geoopt(geoopt.PoincareBall())
    if name == "compiled":
        torch.compiler.reset()
        return torch.compile(inputs.plain, fullgraph=True, dynamic=False)
    function = {"hyperbolic": inputs.ours, "eager": inputs.plain, "euclidean": inputs.euclidean}[
        name
    ]
    assert function is not None
    return function


def both_passes(function: Function, tensors: tuple[Tensor, ...], grad: Tensor) -> list[Tensor]:
    out = function(*tensors)
    return [out, *torch.autograd.grad(out, tensors, grad)]


@lru_cache(maxsize=1)
def prepare(name: str) -> tuple[Inputs, Tensor, list[Tensor]]:
    """The inputs, an incoming gradient, and the reference's results."""
    torch.manual_seed(0)
    inputs = WORKLOADS[name].build("cpu")
    for tensor in inputs.tensors:
        tensor.requires_grad_()
    grad = torch.randn_like(inputs.ours(*inputs.tensors))
    with hyperbolic.use_backend("reference"):
        return inputs, grad, both_passes(inputs.ours, inputs.tensors, grad)


def relative_error(found: list[Tensor], expected: list[Tensor]) -> float:
    errors = [(a - b).norm() / b.norm() for a, b in zip(found, expected, strict=True)]
    return torch.stack(errors).max().item()


@pytest.mark.parametrize(("name", "kind"), [c for w in WORKLOADS.values() for c in cases(w)])
def test_op(measure: Measure, name: str, kind: str) -> None:
    workload = WORKLOADS[name]
    inputs, grad, expected = prepare(name)
    function = implementation(inputs, kind)

    def run() -> list[Tensor]:
        return both_passes(function, inputs.tensors, grad)

    error = math.nan if kind == "euclidean" else relative_error(run(), expected)
    if kind == "hyperbolic":
        assert error < 1e-4
    elif kind != "euclidean" and workload.data != "cluster":  # There the baselines are just wrong.
        assert error < 1e-2
    measure(run, workload.op, workload.shape, workload.data, kind, error)
