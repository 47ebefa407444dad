"""`dist` of each x against each y runs as `cdist`, with the results of the row kernel."""

import pytest
import torch

import hyperbolic
from hyperbolic import _rows
from tests.ops.samples import assert_near, both_passes, points

FORMS = {
    "plain": ((4, 3), (5, 3), lambda x, y: (x[:, None], y[None]), -1),
    "lower rank": ((4, 3), (5, 3), lambda x, y: (x[:, None], y), -1),
    "swapped": ((4, 3), (5, 3), lambda x, y: (x[None], y[:, None]), -1),
    "batched": ((2, 4, 3), (2, 5, 3), lambda x, y: (x[:, :, None], y[:, None]), -1),
    "batch last": ((4, 2, 3), (5, 2, 3), lambda x, y: (x[:, None], y[None]), -1),
    "one set for a batch": ((2, 4, 3), (5, 3), lambda x, y: (x[:, :, None], y), -1),
    "first dim": ((4, 3), (5, 3), lambda x, y: (x.T[:, :, None], y.T[:, None]), 0),
    "expanded": ((4, 1, 3), (5, 3), lambda x, y: (x.expand(4, 5, 3), y.expand(4, 5, 3)), -1),
    "half expanded": ((4, 1, 3), (5, 3), lambda x, y: (x.expand(4, 5, 3), y), -1),
    "expanded batch": ((2, 4, 1, 3), (2, 1, 5, 3), torch.broadcast_tensors, -1),
    "empty": ((0, 3), (5, 3), lambda x, y: (x[:, None], y[None]), -1),
}


def row_by_row(x, y, **options):
    return hyperbolic.dist(*(t.contiguous() for t in torch.broadcast_tensors(x, y)), **options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("keepdim", [False, True])
def test_a_form_is_recognised(backend, form, keepdim, monkeypatch):
    *shapes, arrange, dim = FORMS[form]
    tensors = [
        *(points(*shape, dtype=torch.float64) for shape in shapes),
        torch.tensor(0.8).double(),
    ]

    def results(dist):
        return both_passes(
            lambda x, y, c: dist(*arrange(x, y), c=c, dim=dim, keepdim=keepdim), tensors
        )

    expected = results(row_by_row)
    monkeypatch.setattr(_rows, "_rows", None)
    found = results(hyperbolic.dist)
    assert found[0].is_contiguous()
    for result, right in zip(found, expected, strict=True):
        assert_near(result, right, 1e-11)


def expanded():
    x, y = points(4, 1, 3, dtype=torch.float64).requires_grad_(), points(5, 3, dtype=torch.float64)
    return x, x.expand(4, 5, 3), y


def test_second_derivatives_through_expand():
    x, _, y = expanded()
    assert torch.autograd.gradgradcheck(lambda x: hyperbolic.dist(x.expand(4, 5, 3), y), [x])


def test_each_copy_gets_its_own_gradient_where_that_can_be_seen():
    _, copies, y = expanded()
    right = torch.autograd.grad(row_by_row(copies, y).sum(), copies)[0]
    copies.retain_grad()
    for seen in (copies, copies.detach().requires_grad_()):
        hyperbolic.dist(seen, y).sum().backward()
        assert_near(seen.grad, right, 1e-12)


def test_asking_for_it_afterwards_is_an_error():
    _, copies, y = expanded()
    with pytest.raises(RuntimeError, match="contiguous"):
        torch.autograd.grad(hyperbolic.dist(copies, y).sum(), copies)
    out = hyperbolic.dist(copies, y)
    copies.retain_grad()
    with pytest.raises(RuntimeError, match="contiguous"):
        out.sum().backward()


def test_expanded_shapes_must_still_agree():
    with pytest.raises(ValueError, match="do not broadcast"):
        hyperbolic.dist(points(4, 1, 3).expand(4, 6, 3), points(5, 3).expand(4, 5, 3))


@pytest.mark.parametrize("form", ["batched", "expanded"])
def test_under_compile_and_vmap(form):
    *shapes, arrange, _ = FORMS[form]
    tensors = [points(*shape, dtype=torch.float64) for shape in shapes]

    def op(x, y):
        return hyperbolic.dist(*arrange(x, y))

    torch.compiler.reset()
    compiled = torch.compile(op, fullgraph=True, dynamic=True, backend="aot_eager")
    for found, right in zip(both_passes(compiled, tensors), both_passes(op, tensors), strict=True):
        assert_near(found, right, 1e-11)
    assert_near(torch.vmap(op)(*(t[None] for t in tensors))[0], op(*tensors), 1e-11)
