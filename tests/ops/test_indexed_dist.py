"""What `indexed_dist` promises beyond the suite that every op takes."""

from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import hyperbolic
from hyperbolic import lorentz
from tests.ops.samples import GRADIENT_TOLERANCE, VALUE_TOLERANCE, both_passes, points
from tests.ops.test_kernels import hard_points
from tests.ops.test_ranks import GEOMETRIES, each_geometry, random_pairs


def assert_as_gathered(ops, x, y, pairs, c=0.8):
    """Compare each distance and each point's gradient with the reference's `dist` of copies."""

    def gathered(x, y, c):
        return ops.dist(x[..., pairs[0], :], y[..., pairs[1], :], c=c)

    c = torch.tensor(c, dtype=torch.float64)
    grad = torch.rand(*x.shape[:-2], pairs.shape[1], dtype=x.dtype) + 0.5
    listed = both_passes(lambda x, y, c: ops.indexed_dist(x, y, pairs, c=c), [x, y, c], grad)
    value, *gradients = listed
    with hyperbolic.use_backend("reference"):
        right, *right_gradients = both_passes(gathered, [x.double(), y.double(), c], grad.double())
    torch.testing.assert_close(value.double(), right, rtol=VALUE_TOLERANCE[x.dtype], atol=0)
    for found, expected in zip(gradients, right_gradients, strict=True):
        errors, sizes = (v.double().abs().amax(-1) for v in (found - expected, expected))
        assert (errors <= GRADIENT_TOLERANCE[x.dtype] * sizes).all()


@each_geometry
@pytest.mark.parametrize("kind", ["few_close", "boundary_cluster", "every_scale"])
def test_close_points(kernel, name, kind):
    x = hard_points(kind, 20, 19, torch.float32)
    x = x if name == "ball" else lorentz.from_ball(x)
    assert_as_gathered(GEOMETRIES[name], x, x.flip(0), random_pairs(20, 20, 50), c=1.0)


@each_geometry
def test_a_few_points_have_most_pairs(kernel, dtype, name):
    pairs = random_pairs(9, 40, 300)
    pairs[0, :200], pairs[0, 200:270] = 3, 4
    x, y = points(2, 9, 5, dtype=dtype), points(40, 5, dtype=dtype)
    assert_as_gathered(GEOMETRIES[name], x, y, pairs[:, torch.randperm(300)])


@each_geometry
def test_a_point_is_exactly_zero_from_itself(backend, dtype, name):
    x, pairs = points(5, 9, dtype=dtype, radius=0.9999), torch.arange(5).expand(2, -1)
    value, grad = both_passes(lambda x: GEOMETRIES[name].indexed_dist(x, x, pairs), [x])
    assert not value.any()
    assert not grad.any()


@each_geometry
def test_tiny_gaps(kernel, dtype, name):
    scale, pairs = 1e-30 if dtype == torch.float32 else 1e-200, torch.tensor([[0, 1], [2, 0]])
    op = partial(GEOMETRIES[name].indexed_dist, pairs=pairs)
    x, y = points(2, 3, 4, dtype=dtype)
    value, *gradients = both_passes(op, [scale * x, scale * y])
    torch.testing.assert_close([value / scale, *gradients], both_passes(partial(op, c=0), [x, y]))


def test_a_long_sum_keeps_its_digits():
    """In float32, adding a million equal terms one by one would be off by a percent."""
    x, y, pairs = points(1, 3), points(1, 3), torch.zeros(2, 10**6, dtype=torch.int64)
    found = both_passes(lambda x: hyperbolic.indexed_dist(x, y, pairs), [x], torch.ones(10**6))[1]
    one = both_passes(lambda x: hyperbolic.dist(x, y), [x], torch.ones(1))[1]
    torch.testing.assert_close(found / 10**6, one)


def test_the_threads_change_no_bit(threads):
    x, c, pairs = points(3, 500, 20), torch.tensor([0.9, 0.0, 0.4]), random_pairs(500, 90, 4000)
    results = []
    for count in 1, 2, 7:
        threads(count)
        results.append(both_passes(lambda x, c: hyperbolic.indexed_dist(x, x, pairs, c=c), [x, c]))
    assert all(all(map(torch.equal, results[0], other)) for other in results)


class LargestResult(TorchDispatchMode):
    """Notes the most bytes in a result of torch's own ops, including those inside ours."""

    nbytes = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "hyperbolic":
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args)
        result = op(*args, **(kwargs or {}))
        tensors = filter(torch.is_tensor, tree_leaves(result))
        self.nbytes = max([self.nbytes, *(t.untyped_storage().nbytes() for t in tensors)])
        return result


def test_no_array_has_a_row_for_each_pair():
    x, pairs = points(1000, 64), random_pairs(1000, 1000, 500_000)
    with LargestResult() as largest:
        both_passes(lambda x, c: hyperbolic.indexed_dist(x, x, pairs, c=c), [x, torch.tensor(0.8)])
    assert largest.nbytes == pairs.nbytes


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_every_number_in_half_precision_is_read_exactly(kernel, half):
    step = 1 if kernel.startswith("cpu") else 257
    y = torch.arange(-(2**15), 2**15, step).short().view(half)[:, None]
    pairs = torch.stack([torch.zeros(len(y)).long(), torch.arange(len(y))])
    found = lorentz.indexed_dist(torch.zeros(1, 1), y, pairs, c=0)
    sizes = y[:, 0].float().abs()
    assert torch.equal(found.isfinite(), sizes.isfinite())
    assert torch.equal(found[found.isfinite()], sizes[found.isfinite()])


def test_the_pairs_may_have_any_integer_dtype_and_strides():
    x, edges = points(6, 3), torch.randint(6, (9, 2), dtype=torch.int32)
    for pairs in edges.T, edges.long().T:
        assert_as_gathered(hyperbolic, x, x.flip(0), pairs)


def test_vmap_over_the_pairs():
    x, pairs = points(6, 3), torch.randint(6, (4, 2, 9))
    op = partial(hyperbolic.indexed_dist, x, x)
    assert torch.equal(torch.vmap(op)(pairs), torch.stack([*map(op, pairs)]))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"pairs": torch.tensor([[3], [0]])}, ValueError, "a row in pairs"),
        ({"pairs": torch.tensor([[0], [-1]])}, ValueError, "a column in pairs"),
        ({"pairs": torch.zeros(3, 2, dtype=torch.int64)}, ValueError, r"shape \(2, K\)"),
        ({"pairs": torch.zeros(2, 2)}, TypeError, "pairs"),
        ({"y": points(0, 2)}, ValueError, "a column in pairs"),
        ({"y": None}, TypeError, "y must be a tensor"),
    ],
)
def test_bad_arguments(options, error, message):
    arguments = {"x": points(3, 2), "y": points(4, 2), "pairs": torch.tensor([[0], [0]])}
    with pytest.raises(error, match=message):
        hyperbolic.indexed_dist(**arguments | options)
