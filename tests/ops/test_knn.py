import pytest
import torch

import hyperbolic
from hyperbolic._ops import knn
from tests.ops.samples import assert_matches_reference, make_op, points
from tests.ops.test_kernels import KINDS, hard_points


def assert_finds_the_nearest(x, y, k):
    distances, indices = hyperbolic.knn(x, y, k)
    with hyperbolic.use_backend("reference"):
        every = hyperbolic.cdist(x.double(), y.double())
    assert indices.dtype == torch.int64
    assert (indices.sort().values.diff() > 0).all()
    assert (distances.diff() >= 0).all()
    for right in (every.gather(-1, indices), every.topk(k, largest=False).values):
        torch.testing.assert_close(distances.double(), right, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("n", "m", "k"), [(3, 400, 5), (70, 90, 1), (9, 40, 40), (2, 270, 17), (4, 9, 0)]
)
def test_sizes(backend, dtype, n, m, k):
    assert_finds_the_nearest(points(n, 7, dtype=dtype), points(2, m, 7, dtype=dtype), k)


@pytest.mark.parametrize("kind", KINDS)
def test_hard_points(backend, kind):
    x = hard_points(kind, 70, 40, torch.float32)
    assert_finds_the_nearest(x[:20], x, 4)


def test_equal_points_come_in_their_order(backend):
    x = points(1, 8)
    distances, indices = hyperbolic.knn(x, torch.cat([points(3, 8), x.expand(140, 8)]), 4)
    assert (distances.tolist(), indices.tolist()) == ([[0] * 4], [[3, 4, 5, 6]])


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("n", [2, 300])
def test_several_panels_and_threads(threads, count, n):
    threads(count)
    assert_finds_the_nearest(points(n, 5), points(5000, 5), 7)


def test_the_distances_are_the_same_in_runs(monkeypatch):
    monkeypatch.setattr(knn, "_GATHERED_ELEMENTS", 20)
    assert_matches_reference(*make_op("knn", 9, 4))


@pytest.mark.parametrize(
    ("k", "error", "message"),
    [(6, ValueError, "from 0 to 5"), (-1, ValueError, "from 0 to 5"), (2.0, TypeError, "integer")],
)
def test_a_wrong_k(k, error, message):
    with pytest.raises(error, match=message):
        hyperbolic.knn(points(3, 2), points(5, 2), k)
