"""A compiled or traced program, called with other numbers and sizes than it first saw."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import hyperbolic as h
from tests.ops.samples import assert_near, both_passes, points

CALLS = {
    "c": lambda x, value: h.cdist(x, c=value),
    "c of a loss": lambda x, value: h.pairwise_loss(x[None], torch.ones(1, 4, 4), c=value),
    "eps": lambda x, value: h.expmap0(3 * x, eps=value),
    "eps of two points": lambda x, value: h.mobius_add(x, x.flip(0), eps=value),
    "both": lambda x, value: h.mobius_matvec(x, 3 * x, c=value, eps=value, tangent=True),
}
COMPILERS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)]


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_number_that_changes_compiles_once_more(name, compiler):
    torch.compiler.reset()
    counter, x = CompileCounterWithBackend(compiler), points(4, 3, dtype=torch.float64)
    compiled = torch.compile(CALLS[name], fullgraph=True, backend=counter)
    for value in (step / 13 for step in range(1, 12)):
        found = both_passes(lambda x, value=value: compiled(x, value), [x])
        expected = both_passes(lambda x, value=value: CALLS[name](x, value), [x])
        for result, right in zip(found, expected, strict=True):
            assert_near(result, right, 1e-12)
    assert counter.frame_count <= 2


TRACED = {
    "mean": lambda x, target: h.pairwise_loss(x, target),
    "sum": lambda x, target: h.pairwise_loss(x, target, reduction="sum"),
    "mean with lengths": lambda x, target: h.pairwise_loss(x, target, target[:, 0, 0].long()),
    "cdist": lambda x, target: h.cdist(x, x[0]) * target,
    "knn": lambda x, target: h.knn(x, x / 2, 2)[0],
    "rows": lambda x, target: h.dist(h.expmap0(x), x[:1]),
}


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch cannot trace")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
@pytest.mark.parametrize("name", TRACED)
def test_a_trace_holds_at_another_batch_size(name):
    def inputs(batch, words):
        return points(batch, words, 3), 1 + 3 * torch.rand(batch, words, words)

    traced, larger = torch.jit.trace(TRACED[name], inputs(2, 5)), inputs(4, 6)
    assert_near(traced(*larger), TRACED[name](*larger), 1e-6)
