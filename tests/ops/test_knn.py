import pytest
import torch

import hyperbolic
from hyperbolic import lorentz
from hyperbolic.kernels.cpu import CpuBackend
from tests.ops.conftest import CPU_LOADERS
from tests.ops.samples import points
from tests.ops.test_kernels import KINDS, hard_points

each_instruction_set = pytest.mark.parametrize("kernel", CPU_LOADERS, indirect=True)


def assert_finds_the_nearest(x, y, k, ops=hyperbolic, c=1.0):
    distances, indices = ops.knn(x, y, k, c=c)
    with hyperbolic.use_backend("reference"):
        every = ops.cdist(x.double(), y.double(), c=c)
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


def test_a_gradient_changes_no_bit_of_the_distances(kernel, dtype):
    x, y = points(3, 9, dtype=dtype), points(40, 9, dtype=dtype, radius=0.5)
    x[0] = 0  # Its distances differ only by rounding.
    for ops in hyperbolic, lorentz:
        plain, recorded = ops.knn(x, y, 11), ops.knn(x.clone().requires_grad_(), y, 11)
        assert all(map(torch.equal, plain, recorded))
        assert (plain[0].diff() >= 0).all()


def assert_scan_is_exact(x, y, ops, c=1.0, k=5):
    """A scan compares in float64, so it finds the very neighbours that the reference does."""
    found = ops.knn(x, y, k, c=c)[1]
    with hyperbolic.use_backend("reference"):
        every = ops.cdist(x.double(), y.double(), c=c).nan_to_num(torch.inf)
    right = every.topk(k, largest=False).values
    torch.testing.assert_close(every.gather(-1, found), right, rtol=1e-11, atol=0)


@each_instruction_set
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [3, 70])
def test_a_scan_of_hard_points(kernel, kind, width):
    for dtype in torch.float32, torch.float64, torch.float16, torch.bfloat16:
        y = hard_points(kind, 333, width, torch.float64)
        for ops, table in (hyperbolic, y), (lorentz, lorentz.from_ball(y) / 4):
            assert_scan_is_exact(table[[0, 200, 332]].to(dtype), table.to(dtype), ops)


@each_instruction_set
@pytest.mark.parametrize(
    ("ops", "radius", "c"),
    [
        *((hyperbolic, radius, 1.0) for radius in (1e-30, 1e-21, 0.5, 1 - 1e-5, 1 - 1e-7)),
        *((lorentz, radius, 1.0) for radius in (1e-30, 2.0, 1e4, 1e8)),
        *((ops, 1e25, c) for ops in (hyperbolic, lorentz) for c in (0.0, 1e-51)),
        *((ops, 1e-21, 1e41) for ops in (hyperbolic, lorentz)),
    ],
)
def test_a_scan_tells_apart_what_float32_cannot(kernel, ops, radius, c):
    """The points lie on a sphere around the origin, or in a tight cluster on that sphere."""
    for spread in 1, 1e-3, 1e-6:
        y = points(33, dtype=torch.float64) + spread * points(600, 33, dtype=torch.float64)
        y = (radius * torch.nn.functional.normalize(y)).float()
        assert_scan_is_exact(torch.stack([0 * y[0], y[300], y[9] / 2]), y, ops, c)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_a_table_in_half_precision_is_not_copied(half, monkeypatch, threads):
    threads(3)
    x, y = points(2, 40).requires_grad_(), points(9000, 48).to(half)[:, :40]
    expected, convert = hyperbolic.knn(x, y.float(), 7), CpuBackend.points

    def points_but_not_the_table(self, given):
        assert given.dtype != half
        return convert(self, given)

    monkeypatch.setattr(CpuBackend, "points", points_but_not_the_table)
    found = hyperbolic.knn(x, y, 7)
    assert all(map(torch.equal, found, expected))
    assert torch.equal(*(torch.autograd.grad(d.sum(), x)[0] for d, _ in (found, expected)))


@pytest.mark.parametrize(
    ("k", "error", "message"),
    [(6, ValueError, "from 0 to 5"), (-1, ValueError, "from 0 to 5"), (2.0, TypeError, "integer")],
)
def test_a_wrong_k(k, error, message):
    with pytest.raises(error, match=message):
        hyperbolic.knn(points(3, 2), points(5, 2), k)
