"""What an eager training step skips: the general path of `tree_loss`, and a scaling by 1."""

from functools import partial

import pytest
import torch

import hyperbolic
from hyperbolic._ops import tree_loss
from tests.ops.samples import assert_near, both_passes, leaves, points, random_trees


@pytest.mark.parametrize("options", [{}, {"penalty": "l2", "squared": False}])
@pytest.mark.parametrize("space", [hyperbolic, hyperbolic.lorentz])
@pytest.mark.parametrize("lengths", [[7, 0, 70], [0]])
def test_the_usual_call_has_the_bits_of_the_general_one(
    dtype, lengths, space, options, monkeypatch
):
    op = partial(space.tree_loss, trees=random_trees(lengths), **options)
    x = points(sum(lengths), 5, dtype=dtype)
    general = both_passes(partial(op, c=torch.tensor(0.5)), [x])
    monkeypatch.setattr(tree_loss, "_tree_loss", None)
    assert all(map(torch.equal, both_passes(partial(op, c=0.5), [x]), general))


def test_the_usual_call_has_second_derivatives():
    op = partial(hyperbolic.tree_loss, trees=random_trees([3, 2]), penalty="l2")
    assert torch.autograd.gradgradcheck(op, leaves([points(5, 2, dtype=torch.float64)]))


def test_a_bad_call_that_needs_a_gradient_is_refused_by_name():
    trees, (x,) = random_trees([4]), leaves([points(4, 3)])
    with pytest.raises(ValueError, match="x has 3 rows"):
        hyperbolic.tree_loss(x[:3], trees)
    with pytest.raises(ValueError, match="x must have shape"):
        hyperbolic.tree_loss(x[..., None], trees)
    with pytest.raises(ValueError, match="finite and >= 0"):
        hyperbolic.tree_loss(x, trees, c=-1.0)
    with pytest.raises(ValueError, match="trees are on device meta"):
        hyperbolic.tree_loss(x, trees.to("meta"))
    with pytest.raises(TypeError, match="dense"):
        hyperbolic.tree_loss(x.to_sparse(), trees)
    with hyperbolic.strict(), pytest.raises(ValueError, match="not inside the ball"):
        hyperbolic.tree_loss(100 * x, trees)
    x.untyped_storage().resize_(8)
    with pytest.raises(TypeError, match="no memory of its own"):
        hyperbolic.tree_loss(x, trees)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("c", [0.5, [0.5, 0.7]], ids=["shared", "per item"])
def test_a_gradient_of_one_gives_half_of_what_two_does(backend, dtype, c):
    trees = random_trees([4, 6])
    tensors = [points(10, 3, dtype=dtype), torch.tensor(c)]
    once, twice = (
        both_passes(lambda x, c: hyperbolic.tree_loss(x, trees, c=c), tensors, torch.tensor(grad))
        for grad in (1.0, 2.0)
    )
    for single, double, tensor in zip(once[1:], twice[1:], tensors, strict=True):
        assert single.any()
        assert single.dtype == tensor.dtype
        assert_near(2 * single, double, 1e-6)


@pytest.mark.parametrize("name", ["tree_loss", "pairwise_loss"])
def test_a_retained_graph_keeps_its_gradient_to_itself(name):
    if name == "tree_loss":
        op, x = partial(hyperbolic.tree_loss, trees=random_trees([5])), points(5, 3)
    else:
        op, x = partial(hyperbolic.pairwise_loss, target=torch.rand(2, 5, 5)), points(2, 5, 3)
    loss = op(x.requires_grad_())
    (first,) = torch.autograd.grad(loss, x, retain_graph=True)
    expected = first.clone()
    first.zero_()
    loss.backward()
    assert torch.equal(x.grad, expected)
    op(x).backward()
    assert torch.equal(x.grad, 2 * expected)
