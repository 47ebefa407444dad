"""`dist` of each x against each y runs as `cdist`, with the results of the row kernel."""

import pytest
import torch

import hyperbolic
from hyperbolic._ops import rows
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
    with monkeypatch.context() as patch, torch.no_grad():
        patch.setattr(rows, "rows_op", None)
        value = hyperbolic.dist(*arrange(*tensors[:2]), c=tensors[2], dim=dim, keepdim=keepdim)
    assert_near(value, expected[0], 1e-11)
    if "expanded" not in form:  # Copies that need gradients of their own go row by row.
        monkeypatch.setattr(rows, "rows_op", None)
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


@pytest.mark.parametrize("twice", [False, True], ids=["expanded once", "expanded twice"])
def test_each_copy_gets_its_own_gradient(twice):
    x, copies, y = expanded()
    given = copies.expand(4, 5, 3) if twice else copies
    right = torch.autograd.grad(row_by_row(given, y).sum(), [x, copies])
    found = torch.autograd.grad(hyperbolic.dist(given, y).sum(), [x, copies])
    assert_near(found[0], right[0], 1e-12)
    assert_near(found[1], right[1], 1e-12)
    out = hyperbolic.dist(given, y)
    copies.retain_grad()
    out.sum().backward()
    assert_near(copies.grad, right[1], 1e-12)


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
