"""`midpoint` with sparse weights gives what it does with the same weights in a dense matrix."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hyperbolic import lorentz
from tests.ops.placing import MODULES, Place
from tests.ops.samples import (
    GRADIENT_TOLERANCE,
    VALUE_TOLERANCE,
    assert_near,
    both_passes,
    leaves,
    points,
)

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .*(beta state|invariant checks)")
in_both = pytest.mark.parametrize("geometry", MODULES)
# The second row is empty, the fourth column is unused, and one entry is repeated.
PAIRS = torch.tensor([[3, 0, 2, 0, 3, 3, 0], [1, 4, 2, 0, 4, 0, 4]])


def matrix(values, pairs=PAIRS, shape=(4, 5)):
    return torch.sparse_coo_tensor(pairs, values, shape)


@in_both
@pytest.mark.parametrize("radius", [1, 11])
@pytest.mark.parametrize("batch", [(), (2, 1)])
def test_values_and_gradients_are_the_dense_ones(geometry, dtype, radius, batch):
    place, midpoint = Place(geometry, dtype, 0.8, radius), MODULES[geometry].midpoint
    centre = place.centre()
    x = place.rounded(torch.stack([place.step(centre, 1, angle) for angle in range(5)]))
    x = torch.stack([x, x.flip(0)])[:, None] if batch else x
    tensors = [x, torch.rand(7, dtype=dtype) + 0.1, place.curvature()]
    found = both_passes(lambda x, w, c: midpoint(x, matrix(w), c=c), tensors)
    right = both_passes(lambda x, w, c: midpoint(x, matrix(w).to_dense(), c=c), tensors)
    assert not found[0][..., 1, :].any()
    assert_near(found[0], right[0], place.slack * VALUE_TOLERANCE[dtype])
    for gradient, expected in zip(found[1:], right[1:], strict=True):
        assert_near(gradient, expected, place.slack * GRADIENT_TOLERANCE[dtype])


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("kind", [torch.float32, torch.int64, torch.bool])
def test_layouts_and_dtypes(layout, kind):
    dense, x = matrix(torch.ones(7)).to_dense().to(kind), points(5, 3)
    assert_near(
        lorentz.midpoint(x, dense.to_sparse(layout=layout)), lorentz.midpoint(x, dense), 1e-6
    )


def test_second_derivatives_in_the_points():
    """The third row has one entry, so its midpoint coincides with a point."""
    (x,), weights = (
        leaves([points(5, 2, dtype=torch.float64)]),
        matrix(torch.rand(7).double() + 0.1),
    )
    assert torch.autograd.gradgradcheck(lambda x: lorentz.midpoint(x, weights), x)


def test_a_second_derivative_through_the_weights_is_refused():
    x, values = leaves([points(5, 2), torch.rand(7)])
    out = lorentz.midpoint(x, matrix(values)).sum()
    assert torch.autograd.grad(out, x, create_graph=True)[0].requires_grad
    with pytest.raises(RuntimeError, match="sparse weights cannot be taken with create_graph"):
        torch.autograd.grad(out, values, create_graph=True)


def test_compiled_code_runs_it_eagerly():
    weights, x = matrix(torch.rand(7)).coalesce(), points(5, 3)

    def op(x):
        return lorentz.midpoint(2 * x, weights).sin()

    torch.compiler.reset()
    found = both_passes(torch.compile(op, backend="aot_eager"), [x])
    torch.testing.assert_close(found, both_passes(op, [x]))


@pytest.mark.parametrize(("rows", "columns", "width"), [(0, 4, 3), (2, 0, 3), (2, 4, 0), (2, 4, 3)])
def test_no_entries(dtype, rows, columns, width):
    weights = torch.zeros(rows, columns, dtype=dtype).to_sparse()
    value, grad = both_passes(
        lambda x: lorentz.midpoint(x, weights), [points(columns, width, dtype=dtype)]
    )
    assert torch.equal(value, torch.zeros(rows, width, dtype=dtype))
    assert not grad.any()


def test_no_array_has_a_vector_for_each_entry(dtype):
    sizes, (count, width, entries) = [], (2000, 32, 40_000)

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            out = op(*args, **(kwargs or {}))
            if isinstance(out, torch.Tensor) and out.layout == torch.strided:
                sizes.append(out.numel())
            return out

    pairs = torch.randint(count, (2, entries))
    tensors = [points(count, width, dtype=dtype), torch.rand(entries, dtype=dtype)]
    with Record():
        both_passes(lambda x, w: lorentz.midpoint(x, matrix(w, pairs, (count, count))), tensors)
    assert max(sizes) < entries * width / 4


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (lambda: matrix(torch.tensor([1, 1, -2.0, 1, 1, 1, 1])), r"weights\[2, 2\] is -2"),
        (lambda: torch.ones(2, 4, 5).to_sparse(), "must be one matrix"),
        (lambda: torch.ones(4, 5).to_sparse(1), "no dense dimension"),
        (lambda: torch.ones(5, 4).to_sparse(), "a column for each point"),
        (lambda: matrix(torch.ones(1), torch.tensor([[0], [5]])), "indices of weights"),
    ],
)
def test_wrong_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        lorentz.midpoint(points(5, 3), weights())
