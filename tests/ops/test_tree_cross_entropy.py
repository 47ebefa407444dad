"""`tree_cross_entropy` against its definition, written with a full matrix of path lengths."""

import math
from functools import partial

import pytest
import torch

import hyperbolic
from bench.measure import peak_mib
from examples.hierarchy import read_parents
from tests.ops.samples import (
    GRADIENT_TOLERANCE,
    VALUE_TOLERANCE,
    assert_near,
    both_passes,
    points,
    random_parents,
    random_trees,
)

SHAPES = {
    "random": random_parents,
    "chain": lambda n: list(range(-1, n - 1)),
    "star": lambda n: [-1] + [0] * (n - 1),
}


def by_definition(h, trees, sharpness, squared, x, temperature, c):
    """Return each tree's loss, from torch's cross-entropy with probabilities as the targets."""
    losses = []
    for tree, words in enumerate(x.double().split(trees.lengths)):
        n = len(words)
        if n < 2:
            losses.append(x.new_zeros((), dtype=torch.float64))
            continue
        is_other = ~torch.eye(n, dtype=torch.bool)
        with hyperbolic.use_backend("reference"):
            d = h.cdist(words, c=c[tree] if c.ndim else c, squared=squared)[is_other].view(n, n - 1)
        paths = trees.path_lengths(tree)[is_other].view(n, n - 1).double()
        q = (paths == 1).double() if sharpness == math.inf else (-sharpness * paths).exp()
        losses.append(torch.nn.functional.cross_entropy(-d / temperature, q / q.sum(1, True)))
    return torch.stack(losses)


def assert_matches_definition(
    x, trees, h=hyperbolic, sharpness=2.0, squared=True, temperature=0.7, c=0.8
):
    def op(x, temperature, c):
        options = {"sharpness": sharpness, "squared": squared, "reduction": "none"}
        return h.tree_cross_entropy(x, trees, c=c, temperature=temperature, **options)

    tensors = [x, *(torch.tensor(number, dtype=torch.float64) for number in (temperature, c))]
    value, *gradients = both_passes(op, tensors)  # Each tree gets a weight of its own.
    exact = partial(by_definition, h, trees, sharpness, squared)
    right, *right_gradients = both_passes(exact, tensors)
    assert value.dtype == x.dtype
    assert_near(value, right, VALUE_TOLERANCE[x.dtype])
    for gradient, right_gradient in zip(gradients, right_gradients, strict=True):
        assert_near(gradient, right_gradient, GRADIENT_TOLERANCE[x.dtype])


@pytest.mark.parametrize("h", [hyperbolic, hyperbolic.lorentz], ids=["ball", "lorentz"])
@pytest.mark.parametrize("sharpness", [0, 2.0, 200, math.inf])
@pytest.mark.parametrize("squared", [True, False])
def test_short_trees(backend, dtype, h, sharpness, squared):
    """Each tree's term of the gradient of c is checked apart, since their sum can nearly cancel."""
    trees, c = random_trees([5, 1, 0, 2, 17, 3]), [0.8] * 6
    assert_matches_definition(points(28, 6, dtype=dtype), trees, h, sharpness, squared, c=c)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("words", [65, 300])
def test_long_trees(backend, dtype, shape, words):
    trees = hyperbolic.Trees([*SHAPES[shape](words), -1, 0], [words, 2])
    assert_matches_definition(points(words + 2, 20, dtype=dtype), trees, sharpness=0.5)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_reductions(backend, dtype, reduction):
    """The mean is over the three trees that have a pair."""
    trees, x = random_trees([5, 1, 0, 2, 17]), points(25, 6, dtype=dtype)

    def op(x, temperature, c):
        options = {"temperature": temperature, "reduction": reduction}
        return hyperbolic.tree_cross_entropy(x, trees, c=c, **options)

    def exact(*inputs):
        total = by_definition(hyperbolic, trees, 2.0, True, *inputs).sum()
        return (total / 3 if reduction == "mean" else total).to(dtype)

    tensors = [x, *torch.tensor([0.7, 0.8], dtype=torch.float64)]
    results = (both_passes(f, tensors, torch.tensor(-3, dtype=dtype)) for f in (op, exact))
    tolerances = [VALUE_TOLERANCE[dtype]] + [GRADIENT_TOLERANCE[dtype]] * 3
    for found, right, tolerance in zip(*results, tolerances, strict=True):
        assert_near(found, right, tolerance)


@pytest.mark.parametrize("count", [2, 5])
def test_threads_share_one_long_tree(dtype, threads, count):
    threads(count)
    assert_matches_definition(points(700, 4, dtype=dtype), random_trees([700]))


def test_close_pairs_and_a_low_temperature(backend, dtype):
    x = points(1, 40, dtype=dtype, radius=0.9) + points(70, 40, dtype=dtype) / 300
    assert_matches_definition(x, random_trees([70]), temperature=1e-4)


def test_terms_that_underflow_leave_the_loss_finite(backend):
    x, trees = points(9, 3, radius=0.999), random_trees([9])
    assert_matches_definition(x.double(), trees, temperature=1e-2)
    loss = partial(hyperbolic.tree_cross_entropy, trees=trees, temperature=1e-2)
    assert all(result.isfinite().all() for result in both_passes(loss, [x]))


def test_a_tree_of_one_word_does_not_count(backend):
    x = points(6, 3)
    x[0] = x[5] = torch.nan
    trees = hyperbolic.Trees([-1, -1, 0, 1, 1, -1], [1, 4, 0, 1])
    loss, gradient = both_passes(partial(hyperbolic.tree_cross_entropy, trees=trees), [x])
    assert_near(loss, hyperbolic.tree_cross_entropy(x[1:5], trees.select([1])[0]), 1e-6)
    assert gradient[[0, 5]].eq(0).all()
    assert gradient.isfinite().all()
    assert hyperbolic.tree_cross_entropy(x[:1], trees.select([0])[0]) == 0


def test_a_point_outside_the_ball_spoils_only_its_tree(backend):
    x = points(9, 3)
    x[4] = 2
    op = partial(hyperbolic.tree_cross_entropy, trees=random_trees([3, 3, 3]), reduction="none")
    losses, gradient = both_passes(op, [x])
    assert losses.isnan().tolist() == [False, True, False]
    assert gradient.isnan().any(1).tolist() == [False] * 3 + [True] * 3 + [False] * 3


def test_a_tree_without_a_gradient_may_hold_nan(kernel, dtype):
    """The reference cannot do this, since autograd multiplies the 0 by NaN."""
    x, trees = points(75, 3, dtype=dtype), random_trees([70, 5])
    x[[2, 68]] = torch.nan

    def op(x, c):
        return hyperbolic.tree_cross_entropy(x, trees, c=c, reduction="none")

    c = torch.tensor([0.8, 0.5], dtype=torch.float64)
    _, grad_x, grad_c = both_passes(op, [x, c], torch.tensor([0, 1], dtype=dtype))
    assert grad_x.ne(0).any(1).tolist() == [False] * 70 + [True] * 5
    assert grad_c.ne(0).tolist() == [False, True]
    assert grad_x.isfinite().all()
    assert grad_c.isfinite().all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"temperature": 0}, ValueError, "temperature must be finite and > 0, got 0"),
        ({"temperature": torch.tensor(-1.0)}, ValueError, "temperature must be finite and > 0"),
        ({"temperature": torch.ones(2)}, ValueError, "temperature must be one number"),
        ({"sharpness": -1}, ValueError, "sharpness must be >= 0"),
        ({"sharpness": math.nan}, ValueError, "sharpness must be >= 0"),
        ({"sharpness": torch.ones(())}, TypeError, "sharpness must be a number, got Tensor"),
        ({"reduction": "max"}, ValueError, "reduction must be one of"),
    ],
)
def test_a_bad_option_is_named(options, error, message):
    with pytest.raises(error, match=message):
        hyperbolic.tree_cross_entropy(points(3, 2), random_trees([3]), **options)


def check_a_large_tree(parents):
    """With all words on one point, every word guesses evenly among the others."""
    x, trees = torch.zeros(len(parents), 16, requires_grad=True), hyperbolic.Trees(parents)
    losses = []

    def step():
        losses.append(hyperbolic.tree_cross_entropy(x, trees))
        losses[0].backward()

    assert not peak_mib(step) > 100
    assert losses[0].item() == pytest.approx(math.log(len(parents) - 1), rel=1e-6)
    assert not x.grad.any()


def test_a_large_tree_holds_no_matrix():
    check_a_large_tree(random_parents(8000))


@pytest.mark.full
def test_nor_do_wordnets_nouns(real_data):
    check_a_large_tree(read_parents(real_data / "wordnet/noun_tree.tsv.gz").tolist())
