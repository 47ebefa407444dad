"""The CPU's kernels for the steps in hyperbolic/_ops/float64/ agree with their definitions."""

import pytest
import torch

import hyperbolic
from hyperbolic import nn
from hyperbolic._ops.float64 import eager, planes
from hyperbolic._ops.float64.combination import Coefficients, combine
from hyperbolic._ops.float64.matmul import matmul
from tests.ops.conftest import CPU_LOADERS, activate
from tests.ops.placing import MODULES, as_function
from tests.ops.samples import assert_matches_reference, assert_near, leaves, points

LAYOUTS = {
    "rows": lambda t: t,
    "columns": lambda t: t.mT.contiguous().mT,
    "spaced": lambda t: t.repeat_interleave(2, -1)[..., ::2],
}
# Each is (N, K, M). They lie around the edges of the vectors, the slabs and the blocks.
SHAPES = (0, 3, 2), (2, 0, 3), (1, 1, 1), (7, 129, 33), (130, 17, 129), (3, 300, 260)


def check_products():
    """tests/native also runs this under sanitizers."""
    kernels = eager.kernels_for(torch.ones(1))
    for at, (n, k, m) in enumerate(SHAPES * 3):
        a = [*LAYOUTS.values()][at // 6](
            torch.randn(2, n, k, dtype=torch.float64 if at % 2 else None)
        )
        b = [*LAYOUTS.values()][(at + at // 6) % 3](
            torch.randn(2, k, m, dtype=torch.float64 if at % 5 < 2 else None)
        )
        right = a.double() @ b.double()
        assert_near(kernels.matmul(a, b, torch.float64), right, 1e-14)
        assert_near(kernels.matmul(a, b, torch.float32), right, 1e-7)
        assert_near(kernels.matmul(a, b, torch.float64, is_rough=True), right, 1e-6)


def check_midpoints_and_planes(geometry, radius, width):
    """The smaller radius takes rough products for the gradients, and the larger exact ones."""
    ops = MODULES[geometry]
    x = ops.expmap0(points(2, 37, width, radius=radius / (2 if geometry == "ball" else 1)))
    assert_matches_reference(lambda x, w, c: ops.midpoint(x, w, c=c), [x, torch.rand(5, 37)])
    head = as_function(nn.HyperplaneClassifier(width, 11, space=geometry))
    assert_matches_reference(head, [x, torch.randn(11, width), torch.randn(11) / 2])


@pytest.fixture(params=CPU_LOADERS)
def instruction_set(request, monkeypatch):
    yield from activate(request.param, monkeypatch)


def test_products(instruction_set):
    check_products()


@pytest.mark.parametrize("geometry", MODULES)
@pytest.mark.parametrize("radius", [1.5, 4.5])
@pytest.mark.parametrize("width", [2, 8, 21])
def test_midpoints_and_planes(instruction_set, monkeypatch, geometry, radius, width):
    monkeypatch.setattr(planes, "_RUN_ELEMENTS", 1)
    monkeypatch.setattr(planes, "_LEAST_RUN", 30)
    check_midpoints_and_planes(geometry, radius, width)


@pytest.mark.parametrize("geometry", MODULES)
def test_rough_gradients_of_a_large_tight_cluster_at_their_limit(geometry):
    """With equal terms the roundings add up, and a cluster's terms cancel the most."""
    x = hyperbolic.lorentz.expmap0(torch.full((3000, 4), 1.02)) + 1e-3 * torch.randn(3000, 4)
    x = x if geometry == "lorentz" else hyperbolic.lorentz.to_ball(x)
    weights, grad = torch.full((700, 3000), 0.3), x[:700]
    found, right = (
        torch.autograd.grad(MODULES[geometry].midpoint(p, weights.to(p)), p, grad.to(p))[0]
        for p in leaves([x, x.double()])
    )
    assert_near(found, right, 1e-4)


def test_a_product_does_not_depend_on_the_threads(threads):
    a, b, results = torch.randn(70, 500), torch.randn(500, 90), []
    for count in 1, 3:
        threads(count)
        results.append(matmul(a, b))
    assert torch.equal(*results)


@pytest.mark.parametrize("have_times", [False, True])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_derivatives_of_a_combination(count, have_times):
    def formula(*numbers):
        total = sum(k * number for k, number in enumerate(numbers, 1)).sin()
        return Coefficients([total, 1.0, total * total][:count], total.exp() if count > 1 else None)

    def op(*inputs):
        return combine(formula, inputs[:count], inputs[count:], torch.float64, have_times)

    vectors = [points(*shape, dtype=torch.float64) for shape in ((2, 3), (3,), (2, 3))[:count]]
    tensors = leaves([*vectors, torch.rand(2, 1).double(), torch.rand(()).double()])
    assert torch.autograd.gradcheck(op, tensors, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(op, tensors, fast_mode=True)


def test_second_derivatives_in_float32():
    """Only points below float64 reach the midpoint's kernels."""
    tensors = [points(4, 3), torch.rand(2, 4), torch.tensor(0.7)]

    def second(dtype):
        x, w, c = inputs = leaves(t.to(dtype) for t in tensors)
        first = torch.autograd.grad(hyperbolic.midpoint(x, w, c=c).sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(g.square().sum() for g in first), inputs)

    for found, right in zip(second(torch.float32), second(torch.float64), strict=True):
        assert_near(found, right, 1e-4)
