"""Checks of CUDA graphs, which need a GPU as the default device."""

from dataclasses import replace

import pytest
import torch

import hyperbolic
from hyperbolic._core import backends
from hyperbolic.kernels import tuning
from tests.ops.samples import assert_near, both_passes, make_op


def _sample(name, width):
    """Return an op, its inputs with c, and a gradient of its result. Warm the op up too."""
    op, tensors = make_op(name, 70, width)
    tensors.append(torch.tensor(0.8))
    return op, tensors, torch.rand_like(both_passes(op, tensors)[0])


def assert_replays(name, width):
    """A capture fails on any wait, and misses any launch on another stream."""
    (op, tensors, grad), graph = _sample(name, width), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = both_passes(op, tensors, grad)
    for tensor in tensors:
        tensor.mul_(0.9)
    graph.replay()
    torch.testing.assert_close(captured, both_passes(op, tensors, grad), rtol=1e-5, atol=1e-6)


def _preferring_triton():
    """Make "auto" take Triton for the small calls of these checks."""
    return tuning.override(replace(tuning.H100, least_work=0))


def _assert_as_on_the_reference(found, op, tensors, grad):
    with hyperbolic.use_backend("reference"):
        for result, right in zip(found, both_passes(op, tensors, grad), strict=True):
            assert_near(result, right, 1e-4)


def captured_after_the_check():
    with _preferring_triton():
        assert_replays("cdist_self", 64)


def captured_before_the_check():
    """No other check has this width, so the guard meets the call for the first time."""
    # At this size "auto" takes CUDA C++, so only that is warm.
    (op, tensors, grad), graph = _sample("cdist_self", 80), torch.cuda.CUDAGraph()
    backends.load_for("triton", grad.device)
    warning = pytest.warns(RuntimeWarning, match="the graph takes the cuda back end")
    with _preferring_triton(), warning, torch.cuda.graph(graph):
        captured = both_passes(op, tensors, grad)
    graph.replay()
    _assert_as_on_the_reference(captured, op, tensors, grad)


def compiled_with_graphs():
    """The guard's check falls into the warm-up. Then comes the capture, and then a replay."""
    op, tensors, grad = _sample("lorentz_cdist_self", 64)
    compiled = torch.compile(op, mode="reduce-overhead", fullgraph=True)
    with _preferring_triton():
        for _ in range(3):
            torch.compiler.cudagraph_mark_step_begin()
            found = [result.clone() for result in both_passes(compiled, tensors, grad)]
            _assert_as_on_the_reference(found, op, tensors, grad)
