"""A `c` for each item of the batch gives what a loop over the items gives."""

from functools import partial

import pytest
import torch

import hyperbolic
from tests.ops.samples import (
    GRADIENT_TOLERANCE,
    VALUE_TOLERANCE,
    assert_near,
    both_passes,
    points,
    random_trees,
)

C = [0.9, 0.0, 0.3]
PAIRS = [[0, 0, 2], [1, 3, 2]]
LENGTHS = [7, 0, 5]


def targets(x):
    return torch.arange(x.shape[1] ** 2).view(x.shape[1], -1).expand(len(x), -1, -1) % 5 + 0.5


# Each takes the ops of a geometry, x (B, N, D), y (B, M, D) and c, and keeps the batch dimension.
OPS = {
    "cdist": lambda h, x, y, c: h.cdist(x, y, c=c),
    "cdist_self": lambda h, x, y, c: h.cdist(x + y[..., :1, :] / 99, c=c, squared=True),
    "indexed_dist": lambda h, x, y, c: h.indexed_dist(x, y, torch.tensor(PAIRS), c=c),
    "knn": lambda h, x, y, c: h.knn(x, y, 3, c=c)[0],
    "logsumexp": lambda h, x, y, c: h.logsumexp(x, y, c=c, temperature=0.5),
    "cross_entropy": lambda h, x, y, c: h.cross_entropy(
        x, y, c=c, symmetric=True, reduction="none"
    ),
    "squared": lambda h, x, y, c: h.cross_entropy(x, y, c=c, squared=True, reduction="none"),
    "pairwise_loss": lambda h, x, y, c: h.pairwise_loss(
        x + y[..., :1, :] / 99, targets(x), c=c, reduction="none"
    ),
}
each_geometry = pytest.mark.parametrize(
    "h", [hyperbolic, hyperbolic.lorentz], ids=["ball", "lorentz"]
)


def inputs(dtype, rows=5, columns=7, width=3):
    x, y = points(3, rows, width, dtype=dtype), points(3, columns, width, dtype=dtype)
    y[:, 0] = x[:, 0] * 1.001  # A close pair takes the kernels' exact path.
    return [x, y, torch.tensor(C, dtype=torch.float64)]


def looped(op):
    def run(x, y, c):
        with hyperbolic.use_backend("reference"):
            return torch.cat([op(x[i : i + 1], y[i : i + 1], c[i]) for i in range(len(c))])

    return run


def assert_same_passes(op, expected, tensors):
    (value, *gradients), right = both_passes(op, tensors), both_passes(expected, tensors)
    assert_near(value, right[0], VALUE_TOLERANCE[value.dtype])
    for gradient, right_gradient in zip(gradients, right[1:], strict=True):
        assert_near(gradient, right_gradient, GRADIENT_TOLERANCE[value.dtype])


@each_geometry
@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("size", [(5, 7, 3), (70, 300, 33)], ids=["small", "large"])
@pytest.mark.slow_on_triton(where=lambda name, size, **_: size[0] > 5 and name != "knn")
def test_each_item_has_its_curvature(backend, dtype, h, name, size):
    op = partial(OPS[name], h)
    assert_same_passes(op, looped(op), inputs(dtype, *size))


@each_geometry
@pytest.mark.parametrize("reduction", ["none", "sum"])
@pytest.mark.parametrize("name", ["tree_loss", "tree_cross_entropy"])
def test_each_tree_has_its_curvature(backend, dtype, h, reduction, name):
    trees, loss = random_trees(LENGTHS), getattr(h, name)

    def one_by_one(x, c):
        with hyperbolic.use_backend("reference"):
            items = zip(x.split(LENGTHS), trees.split(1), c, strict=True)
            losses = torch.stack([loss(x, tree, c=c) for x, tree, c in items])
        return losses if reduction == "none" else losses.sum()

    tensors = [points(sum(LENGTHS), 3, dtype=dtype), torch.tensor(C, dtype=torch.float64)]
    assert_same_passes(lambda x, c: loss(x, trees, c=c, reduction=reduction), one_by_one, tensors)


@each_geometry
def test_ranks_follow_each_items_curvature(backend, dtype, h):
    x, y, c = inputs(dtype, columns=70)

    def op(x, y, c):
        return h.ranks(x, y, torch.tensor(PAIRS), c=c)

    assert torch.equal(op(x, y, c), looped(op)(x, y, c))
    assert not torch.equal(op(x, y, c), op(x, y, c.flip(0)))


@pytest.mark.parametrize("shape", [(3,), (2, 1), (1, 3), (2, 3)])
def test_c_broadcasts_against_the_batch(shape):
    x, y, c = points(2, 1, 4, 5), points(3, 6, 5), torch.rand(shape)

    def flattened(x, y, c):
        x, y = x.expand(2, 3, 4, 5).flatten(0, 1), y.expand(2, 3, 6, 5).flatten(0, 1)
        return hyperbolic.cdist(x, y, c=c.expand(2, 3).flatten()).view(2, 3, 4, 6)

    assert_same_passes(lambda x, y, c: hyperbolic.cdist(x, y, c=c), flattened, [x, y, c])


TRANSFORMS = {
    "compile": lambda op: torch.compile(op, fullgraph=True, dynamic=True, backend="aot_eager"),
    "vmap over x": lambda op: lambda x, y, c: torch.vmap(op, (0, None, None))(x[None], y, c)[0],
    "vmap over c": lambda op: lambda x, y, c: torch.vmap(op, (None, None, 0))(x, y, c[None])[0],
}


@pytest.mark.parametrize("name", ["cdist", "knn", "cross_entropy", "pairwise_loss"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_under_torchs_transforms(name, transform):
    op = partial(OPS[name], hyperbolic)
    assert_same_passes(TRANSFORMS[transform](op), op, inputs(torch.float64))


@pytest.mark.parametrize("name", ["cdist", "knn", "logsumexp", "pairwise_loss"])
def test_second_derivatives_and_those_of_each_sample(name):
    op, (x, y, c) = partial(OPS[name], hyperbolic), inputs(torch.float64)
    assert torch.autograd.gradgradcheck(partial(op, x, y), (c + 0.1).requires_grad_())
    gradient, samples = torch.func.grad(lambda c, x: op(x, y, c).sum()), torch.stack([x, x / 2])
    expected = torch.stack([gradient(c, sample) for sample in samples])
    assert_near(torch.vmap(gradient, (None, 0))(c, samples), expected, 1e-12)


@pytest.mark.parametrize(
    ("c", "message"),
    [
        (torch.ones(2), r"broadcast to the batch shape \(3,\), but has shape \(2,\)"),
        (torch.ones(3, 1, 1), r"broadcast to the batch shape \(3,\), but has shape \(3, 1, 1\)"),
        (torch.tensor([1, -1, 1]), "must be finite and >= 0, got -1"),
        (torch.tensor([1, torch.nan, 1]), "must be finite and >= 0, got nan"),
        (torch.ones(3, device="meta"), "is on device meta"),
    ],
)
@pytest.mark.parametrize("name", OPS)
def test_a_bad_c_is_named(name, c, message):
    with pytest.raises(ValueError, match=message):
        OPS[name](hyperbolic, points(3, 4, 2), points(3, 4, 2), c)


def test_strict_holds_each_point_to_its_own_ball():
    x, c = torch.tensor([[0.1, 0.0], [0.9, 0.0]]), torch.tensor([1.0, 4.0])
    with hyperbolic.strict():
        for call, where in [
            (lambda c: hyperbolic.cdist(x[:, None], c=c), r"x\[1, 0\]"),
            (
                lambda c: hyperbolic.pairwise_loss(x[:, None], torch.ones(2, 1, 1), c=c),
                r"x\[1, 0\]",
            ),
            (lambda c: hyperbolic.tree_loss(x, random_trees([1, 1]), c=c), r"x\[1\]"),
        ]:
            assert call(c.flip(0)).isfinite().all()
            with pytest.raises(ValueError, match=f"{where} is not inside .* radius is 0.5"):
                call(c)
        with pytest.raises(ValueError, match=r"y\[1\] is not inside .* radius is 0.5"):
            hyperbolic.cdist(torch.zeros(2, 1, 2), x, c=c)
