import pytest
import torch

import hyperbolic
from hyperbolic._core.checks import TARGET_DTYPES
from tests.ops.samples import assert_near, both_passes, points, random_parents

pytestmark = pytest.mark.usefixtures("backend")


def paths_of(parents):
    """By Floyd and Warshall's method."""
    edges = torch.eye(len(parents) + 1)[parents, :-1]
    paths = (1 / (edges + edges.T)).fill_diagonal_(0)
    for via in range(len(parents)):
        paths = paths.minimum(paths[:, via, None] + paths[via])
    return paths.double()


def by_definition(x, target, squared=True, penalty="l1"):
    residual = hyperbolic.cdist(x, squared=squared) - target
    terms = residual.abs() if penalty == "l1" else residual**2
    return terms[target >= 0].sum() / max(len(x), 1) ** 2


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_pairwise_loss_is_its_definition(squared, penalty):
    x, lengths = points(3, 9, 4, dtype=torch.float64), [9, 0, 4]
    target = 4 * torch.rand(3, 9, 9, dtype=torch.float64) - 1  # asymmetric, and partly left out
    options = {"squared": squared, "penalty": penalty}
    each = torch.stack(
        [by_definition(x[i, :n], target[i, :n, :n], **options) for i, n in enumerate(lengths)]
    )
    for reduction, expected in {"none": each, "sum": each.sum(), "mean": each.sum() / 2}.items():
        found = hyperbolic.pairwise_loss(x, target, lengths, reduction=reduction, **options)
        assert_near(found, expected, 1e-12)


@pytest.mark.parametrize("shape", ["random", "chain", "star"])
@pytest.mark.slow_on_triton(where=lambda shape, **_: shape != "random")
def test_tree_loss_targets_are_shortest_paths(shape):
    make = {"random": random_parents, "chain": lambda n: [*range(1, n), -1]}
    sentences = [make.get(shape, lambda n: [-1] + [0] * (n - 1))(n) for n in (1, 150, 2, 17)]
    lengths = list(map(len, sentences))
    trees = hyperbolic.Trees(torch.tensor([p for s in sentences for p in s]), [0, *lengths])
    x = points(sum(lengths), 5, dtype=torch.float64)

    def expected(x):
        pairs = zip(x.split(lengths), sentences, strict=True)
        return sum(by_definition(part, paths_of(s), penalty="l2") for part, s in pairs) / 4

    found = both_passes(lambda x: hyperbolic.tree_loss(x, trees, penalty="l2"), [x])
    for result, right in zip(found, both_passes(expected, [x]), strict=True):
        assert_near(result, right, 1e-12)


@pytest.mark.parametrize("filler", [torch.nan, torch.inf, 7.0])
def test_padding_is_never_read(filler):
    x, target, lengths = points(2, 7, 5), torch.rand(2, 7, 7), torch.tensor([3, 7])

    def results():
        def loss(x, c):
            return hyperbolic.pairwise_loss(x, target, lengths, c=c)

        return both_passes(loss, [x, torch.tensor(1.0)])

    clean = results()
    x[0, 3:] = target[0, 3:] = target[0, :, 3:] = filler
    with hyperbolic.strict():
        assert all(map(torch.equal, results(), clean))
    assert not clean[1][0, 3:].any()


@pytest.mark.parametrize("dtype", TARGET_DTYPES)
def test_targets_of_any_dtype_and_stride(dtype):
    x, target = points(2, 9, 4), torch.randint(-1 if dtype.is_signed else 0, 9, (9, 9))
    target = target * (0.25 if dtype.is_floating_point else 1)
    expected = hyperbolic.pairwise_loss(x, target.T.float().repeat(2, 1, 1))
    assert hyperbolic.pairwise_loss(x, target.to(dtype).T.expand(2, 9, 9)) == expected


def test_only_empty_sentences_give_zero():
    assert hyperbolic.pairwise_loss(points(2, 3, 4), torch.ones(2, 3, 3), [0, 0]) == 0


def test_a_nan_target_is_not_left_out():
    target = torch.ones(2, 3, 3)
    target[0, 1, 2] = torch.nan
    losses = hyperbolic.pairwise_loss(points(2, 3, 4), target, reduction="none")
    assert losses.isnan().tolist() == [True, False]


def test_backward_twice_gives_the_same():
    x = points(6, 3).requires_grad_()
    loss = hyperbolic.tree_loss(x, hyperbolic.Trees(torch.tensor(random_parents(6))))
    (first,) = torch.autograd.grad(3 * loss, x, retain_graph=True)
    assert torch.equal(torch.autograd.grad(3 * loss, x)[0], first)
