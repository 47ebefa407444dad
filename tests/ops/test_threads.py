"""The CPU kernels' schedules: several panels, rounds and threads."""

import signal
import time
from functools import partial

import pytest
import torch

import hyperbolic
from hyperbolic._core import backends
from tests.ops.samples import assert_matches_reference, both_passes, points, random_trees


def shaped_op(name):
    if name == "one_tree":
        trees = random_trees([1100, 3])
        return lambda x, c: hyperbolic.tree_loss(x, trees, c=c, penalty="l2"), [points(1103, 5)]
    if name == "targets":
        target = torch.rand(1, 400, 400)
        return lambda x, c: hyperbolic.pairwise_loss(x, target, [390], c=c), [points(1, 400, 5)]
    if name == "rows":
        return lambda x, u, c: hyperbolic.expmap(x, u, c=c), [points(3001, 5), points(3001, 5)]
    sizes = {"self": [400], "square": [330, 400], "tall": [5000, 9], "wide": [70, 2100]}[name]
    return lambda *t: hyperbolic.cdist(*t[:-1], c=t[-1]), [points(n, 5) for n in sizes]


@pytest.mark.parametrize("name", ["one_tree", "targets", "rows", "self", "square", "tall", "wide"])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_results_are_right_and_repeat_exactly(threads, name, count):
    op, tensors = shaped_op(name)
    threads(count)
    assert_matches_reference(op, tensors)
    tensors.append(torch.tensor(0.8))
    first = both_passes(op, tensors)
    for _ in range(3):
        assert all(map(torch.equal, both_passes(op, tensors), first))


@pytest.mark.parametrize(
    "shape", [(1, 130, 3100), (1, 2100, 200), (3, 300, 700), (1, 9, 700), (2, 0, 5), (2, 5, 0)]
)
def test_one_job_sets_each_gradient_row_and_the_others_add_to_it(threads, shape, monkeypatch):
    batch, rows, columns = shape
    tensors = [points(batch, rows, 5), points(batch, columns, 5)]
    with hyperbolic.use_backend("reference"):
        expected = both_passes(hyperbolic.cdist, tensors)
    monkeypatch.setattr(torch, "empty_like", partial(torch.full_like, fill_value=torch.nan))
    for count in range(1, 13):
        threads(count)
        found = both_passes(hyperbolic.cdist, tensors)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)


def test_plain_threads_give_the_same_as_the_pool_of_torch(threads, monkeypatch):
    threads(3)
    op, tensors = shaped_op("one_tree")
    tensors.append(torch.tensor(0.8))
    assert backends.load("cpu").thread_pool != 0
    pooled = both_passes(op, tensors)
    monkeypatch.setattr(backends.load("cpu"), "thread_pool", 0)
    assert all(map(torch.equal, both_passes(op, tensors), pooled))


def test_a_signal_ends_a_long_run():
    x, trees = points(400_000, 2), hyperbolic.Trees(torch.arange(-1, 399_999))

    def interrupt(*_):
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    start = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            hyperbolic.tree_loss(x, trees)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert time.monotonic() - start < 20  # The whole loss takes minutes.
