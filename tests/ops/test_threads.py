"""The CPU kernels' schedules: several panels, rounds and threads."""

import signal
import time

import pytest
import torch

import hyperbolic
from hyperbolic import _backends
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


def test_plain_threads_give_the_same_as_the_pool_of_torch(threads, monkeypatch):
    threads(3)
    op, tensors = shaped_op("one_tree")
    tensors.append(torch.tensor(0.8))
    assert _backends.load("cpu").thread_pool != 0
    pooled = both_passes(op, tensors)
    monkeypatch.setattr(_backends.load("cpu"), "thread_pool", 0)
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
