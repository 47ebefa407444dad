"""Inputs on which other libraries go wrong. The values come from 60-digit arithmetic."""

import pytest
import torch
from torch.autograd.functional import jacobian

import hyperbolic
from tests.ops.samples import assert_near, both_passes

pytestmark = pytest.mark.usefixtures("backend")
HALVES = [torch.float16, torch.bfloat16]


def tree_distance(x, y):
    # A far target would swallow a tiny distance, so the target 1 is taken from the result.
    loss = hyperbolic.tree_loss(
        torch.stack([x, y]), hyperbolic.Trees(torch.tensor([-1, 0])), squared=False
    )
    return 1 + 2 * loss * (1 if hyperbolic.cdist(x[None], y[None]).item() > 1 else -1)


def loss_distance(x, y):
    return 2 * hyperbolic.pairwise_loss(
        torch.stack([x, y])[None], torch.zeros(1, 2, 2), squared=False
    )


ROUTES = {
    "dist": hyperbolic.dist,
    "knn": lambda x, y: hyperbolic.knn(x[None], y[None], 1)[0][0, 0],
    "cdist": lambda x, y: hyperbolic.cdist(x[None], y[None])[0, 0],
    "cdist_self": lambda x, y: hyperbolic.cdist(torch.stack([x, y]))[1, 0],
    "pairwise_loss": loss_distance,
    "tree_loss": tree_distance,
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("x", "y", "distance", "gradient"),
    [
        ([0.99999, 0], [0, 0.99999], 23.7162738751, [99864.881, -1.00001001]),
        ([0.9999, 0], [0.9998, 0], 0.692899144622, [9998.8409, 0]),
        ([0.6, 0.79], [0.6, 0.790001], 1.19965189647e-4, [0.00452701, -125.786658]),
        ([1e-8, 0], [-1e-8, 0], 3.99999997569e-8, [2, 0]),
    ],
)
def test_distance(route, x, y, distance, gradient):
    inputs = torch.tensor(x), torch.tensor(y)
    value, grad_x, _ = both_passes(ROUTES[route], inputs, torch.tensor(1.0))
    assert_near(value, torch.tensor(distance), 1e-5, scale=route == "tree_loss")
    assert_near(grad_x, torch.tensor(gradient), 1e-4)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("half", HALVES)
def test_distance_in_half_precision(route, half):
    x = torch.tensor([0.96875, 0], dtype=half)
    value = ROUTES[route](x, -x)
    assert value.dtype == torch.float32
    assert value.item() == pytest.approx(8.28626945, rel=1e-5)


@pytest.mark.parametrize("route", ROUTES)
def test_distance_from_outside_is_nan(route):
    assert ROUTES[route](torch.tensor([0.75, 0.75]), torch.zeros(2)).isnan()


def test_matvec_without_a_clip():
    out = hyperbolic.mobius_matvec(8 * torch.eye(2), torch.tensor([0.5, 0]), eps=0)
    assert_near(out, torch.tensor([0.999695215, 0]), 1e-6)


def test_matvec_gradients_where_the_product_is_zero():
    m, x = torch.tensor([[1.0, -1], [2, -2]]), torch.tensor([0.25, 0.25])
    grad_x = both_passes(hyperbolic.mobius_matvec, [m, x], torch.ones(2))[2]
    assert_near(grad_x, torch.tensor([3.13530274, -3.13530274]), 1e-6)
    grad_m = both_passes(
        hyperbolic.mobius_matvec, [0 * m, torch.tensor([0.3, 0.4])], torch.ones(2)
    )[1]
    assert_near(grad_m, torch.tensor([[0.32958370, 0.43944492]] * 2), 1e-6)


def test_jacobians_at_the_origin():
    origin, m, identity = torch.zeros(2), torch.tensor([[1.0, 2], [3, 4], [5, 6]]), torch.eye(2)
    assert torch.equal(jacobian(hyperbolic.expmap0, origin), identity)
    assert torch.equal(jacobian(hyperbolic.logmap0, origin), identity)
    assert torch.equal(jacobian(hyperbolic.project, origin), identity)
    for op, sign in (hyperbolic.mobius_add, 1), (hyperbolic.logmap, -1):
        assert torch.equal(
            torch.stack(jacobian(op, (origin, origin))), torch.stack([sign * identity, identity])
        )
    for tangent in (False, True):
        assert torch.equal(
            jacobian(lambda x, t=tangent: hyperbolic.mobius_matvec(m, x, tangent=t), origin), m
        )
    for of_input in jacobian(hyperbolic.expmap, (origin, origin)):
        assert torch.equal(of_input, identity)
    assert torch.equal(jacobian(hyperbolic.dist0, origin), origin)


def test_expmap0_of_zero_in_float16():
    assert hyperbolic.expmap0(torch.zeros(2, dtype=torch.float16)).tolist() == [0, 0]


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("eps", [None, 0])
def test_a_far_point_in_half_precision_comes_back_finite(half, eps):
    point = hyperbolic.expmap0(torch.tensor([5, 0], dtype=half), eps=eps)
    assert hyperbolic.dist0(point).isfinite()
    assert hyperbolic.logmap0(point).isfinite().all()


@pytest.mark.parametrize(
    ("size", "dtype", "radius"),
    [(1e30, torch.float32, 0.996), (3e38, torch.float32, 0.996), (1e250, torch.float64, 0.99999)],
)
def test_a_huge_vector_lands_on_the_clip_radius(size, dtype, radius):
    u = torch.full((2,), size, dtype=dtype)
    expected = torch.full((2,), radius * 0.5**0.5, dtype=torch.float64)
    assert_near(hyperbolic.expmap0(u, eps=1 - radius), expected, 1e-6)
    assert_near(hyperbolic.expmap(torch.zeros_like(u), u, eps=1 - radius), expected, 1e-6)
    assert_near(hyperbolic.project(u), expected * 0.99999 / radius, 1e-6)
