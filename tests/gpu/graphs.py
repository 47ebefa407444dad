"""Checks of CUDA graphs. They need a GPU as the default device, or recording.py's stand-in."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest
import torch

import hyperbolic
from hyperbolic._core import backends
from hyperbolic.kernels import tuning
from tests.ops.samples import assert_near, both_passes, make_op, points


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


def assert_right_when_compiled(name):
    """The calls are the warm-up, the capture and two replays, each on other values."""
    op, tensors, grad = _sample(name, 64)
    compiled = torch.compile(op, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        tensors = [tensor * 0.9 for tensor in tensors]
        torch.compiler.cudagraph_mark_step_begin()
        found = [result.clone() for result in both_passes(compiled, tensors, grad)]
        for result, right in zip(found, both_passes(op, tensors, grad), strict=True):
            assert_near(result, right, 1e-4)


OPTIMISERS = {
    "adam": hyperbolic.optim.RiemannianAdam,
    "sgd": partial(hyperbolic.optim.RiemannianSGD, momentum=0.5, dampening=0.25),
}


@contextmanager
def _capture():
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        yield graph


def _training(name, capturable):
    """Return the same parameters on each call, with an optimiser and a schedule that halves lr.

    They have many shapes, two dtypes, and a curvature that the same optimiser learns.
    """
    torch.manual_seed(0)
    c = hyperbolic.nn.Curvature(0.7)
    plain = [c.isp_c, points(2, 3), points(5, dtype=torch.bfloat16)]
    on_hyperboloid = [points(3, 4), points(2, 2, 7)]
    groups = [{"params": plain}, {"params": on_hyperboloid, "space": "lorentz", "c": c}]
    lr = torch.tensor(0.125) if capturable else 0.125
    groups = [group | {"lr": lr * 1} for group in groups]
    optimiser = OPTIMISERS[name](groups, lr, capturable=capturable)
    return plain + on_hyperboloid, optimiser, torch.optim.lr_scheduler.StepLR(optimiser, 1, 0.5)


def _assert_steps_as_in_eager_mode(name, prepare):
    """`prepare` takes a capturable optimiser after its first step, and returns the next steps."""
    tensors, optimiser, schedule = _training(name, capturable=True)
    twins, eager, eager_schedule = _training(name, capturable=False)
    for x, twin in zip(tensors, twins, strict=True):
        x.grad = twin.grad = torch.zeros_like(x)
    step = optimiser.step
    for number in range(3):
        if number == 1:
            step = prepare(optimiser)
        for x in tensors:
            x.grad.normal_()
        for advance in step, schedule.step, eager.step, eager_schedule.step:
            advance()
        assert all(map(torch.equal, tensors, twins)), f"step {number + 1} differs"
    assert all(state.get("step", 3) == 3 for state in optimiser.state.values())


def assert_steps_replay(name, capture=_capture):
    """Each replay must take its own gradients, count, learning rate and curvature."""

    def captured(optimiser):
        with capture() as graph:
            optimiser.step()
        return graph.replay

    _assert_steps_as_in_eager_mode(name, captured)


def assert_compiled_steps_are_right(name):
    def compiled(optimiser):
        return torch.compile(lambda: optimiser.step(), mode="reduce-overhead")

    _assert_steps_as_in_eager_mode(name, compiled)


def assert_many_steps_replay():
    """The table of 150 tensors takes several launches, and the graph must keep them all."""
    tensors = [points(1 + 7 * index, 2 + index % 70) for index in range(150)]
    twins = [x.clone() for x in tensors]
    for x, twin in zip(tensors, twins, strict=True):
        x.grad = twin.grad = torch.randn_like(x)
    optimiser, eager = (
        OPTIMISERS["adam"]([{"params": params, "space": "ball"}], capturable=params is tensors)
        for params in (tensors, twins)
    )
    optimiser.step()
    eager.step()
    with _capture() as graph:
        optimiser.step()
    for _ in range(3):
        eager.step()
        graph.replay()
    assert all(map(torch.equal, tensors, twins))
