"""Every op beside its baselines. Nothing is timed until it is right."""

import math
from collections.abc import Iterator
from functools import lru_cache

import pytest
import torch
from torch import Tensor

import hyperbolic
from bench.conftest import Measure
from bench.workloads import SUITES, Function, Inputs, Workload
from hyperbolic.kernels.reference import pairs


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    suite = metafunc.config.getoption("--suite")
    device = "cuda" if suite == "gpu" else "cpu"
    cases = [(workload, kind) for workload in SUITES[suite]() for kind in kinds(workload)]
    metafunc.parametrize(
        ("workload", "kind", "device"),
        [pytest.param(w, kind, device, id=f"{w.name}-{kind}") for w, kind in cases],
    )


def kinds(workload: Workload) -> Iterator[str]:
    # The two timings that are compared most run back to back.
    yield from ("hyperbolic", "compiled", *workload.backends)
    yield from ["euclidean"] * workload.has_euclidean + ["eager"] + ["geoopt"] * workload.has_geoopt


def implementation(inputs: Inputs, name: str) -> Function:
    if name == "geoopt":
        import geoopt

        return inputs.geoopt(geoopt.PoincareBall())
    if name == "compiled":
        torch.compiler.reset()
        return torch.compile(inputs.plain, fullgraph=True, dynamic=False)
    function = {"eager": inputs.plain, "euclidean": inputs.euclidean}.get(name, inputs.ours)
    assert function is not None
    return function


def passes(function: Function, tensors: tuple[Tensor, ...], grad: Tensor | None) -> list[Tensor]:
    out = function(*tensors)
    return [out] if grad is None else [out.detach(), *torch.autograd.grad(out, tensors, grad)]


@lru_cache(maxsize=1)
def prepare(workload: Workload, device: str) -> tuple[Inputs, Tensor | None, list[Tensor]]:
    """The inputs, an incoming gradient, and the reference's results."""
    torch.manual_seed(0)
    inputs = workload.build(device)
    for tensor in inputs.tensors:
        tensor.requires_grad_(workload.has_backward)
    grad = torch.randn_like(inputs.ours(*inputs.tensors)) if workload.has_backward else None
    # The reference would take minutes over this search, so the baseline in float64 checks it.
    if workload.op.startswith("knn"):
        return inputs, grad, passes(inputs.plain, tuple(t.double() for t in inputs.tensors), grad)
    with hyperbolic.use_backend("reference"), pytest.MonkeyPatch.context() as patch:
        if device == "cuda":  # Small parts would be bound by their launches.
            patch.setattr(pairs, "PART_ELEMENTS", 1 << 26)
        return inputs, grad, passes(inputs.ours, inputs.tensors, grad)


def relative_error(found: list[Tensor], expected: list[Tensor]) -> float:
    errors = [(a - b).norm() / b.norm() for a, b in zip(found, expected, strict=True)]
    return torch.stack(errors).max().item()


def test_op(measure: Measure, workload: Workload, kind: str, device: str) -> None:
    inputs, grad, expected = prepare(workload, device)
    function = implementation(inputs, kind)

    def run() -> list[Tensor]:
        return passes(function, inputs.tensors, grad)

    with hyperbolic.use_backend(kind if kind in workload.backends else "auto"):
        results = run()
        error = math.nan if kind == "euclidean" else relative_error(results, expected)
        if function is inputs.ours:
            assert error < 1e-4
        elif kind != "euclidean" and workload.data != "cluster":  # There the baselines are wrong.
            assert error < 1e-2
        del results
        measure(run, workload.op, workload.shape, workload.data, kind, error)
