"""Compares `dist2plane` for many planes with geoopt's in float64, and with exact values."""

import geoopt
import mpmath
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import hyperbolic
from hyperbolic import geoopt as ours
from hyperbolic.geoopt import planes
from tests.dropin.test_methods import CLASSES, assert_agree, assert_compiles, both, results
from tests.ops.samples import assert_near, leaves, points


def inputs(x=(6, 1, 4), p=(5, 4), a=(5, 4), dtype=torch.float64):
    return [points(*x, dtype=dtype), points(*p, dtype=dtype), torch.randn(a, dtype=dtype)]


@pytest.fixture
def products(monkeypatch):
    calls, distances = [], planes.distances
    monkeypatch.setattr(planes, "distances", lambda *a, **k: calls.append(a) or distances(*a, **k))
    return calls


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("learnable", [False, True])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("scaled", [False, True])
def test_values_and_gradients_agree(products, name, learnable, signed, scaled):
    manifolds = both(name, 0.7, learnable=learnable)
    assert_agree(manifolds, "dist2plane", inputs(), 1e-11, signed=signed, scaled=scaled)
    assert len(products) == 1


@pytest.mark.parametrize("learnable", [False, True])
@pytest.mark.parametrize("c", [0, 1e-4, [0.7]])
def test_other_curvatures(products, learnable, c):
    assert_agree(both("Stereographic", c, learnable=learnable), "dist2plane", inputs(), 1e-9)
    assert products


@pytest.mark.parametrize(
    ("shapes", "dim"),
    [
        ([(4,), (5, 4), (5, 4)], -1),
        ([(1, 6, 4), (5, 1, 4), (5, 1, 4)], 2),
        ([(2, 6, 1, 4), (2, 1, 5, 4), (5, 4)], -1),
        ([(6, 1, 4), (4,), (5, 4)], -1),
        ([(6, 1, 1, 4), (5, 1, 4), (3, 4)], -1),
        ([(6, 4, 1), (4, 5), (4, 5)], -2),
        ([(2, 4, 1, 3, 3), (4, 5, 1, 1), (4, 5, 1, 1)], -4),
        ([(4, 6, 1), (4, 1, 5), (4, 1, 5)], 0),
        ([(0, 1, 4), (5, 4), (5, 4)], -1),
    ],
)
@pytest.mark.parametrize("keepdim", [False, True])
def test_shapes_follow_geoopt(products, shapes, dim, keepdim):
    tensors = [torch.rand(shape, dtype=torch.float64) - 0.5 for shape in shapes]
    manifolds, options = both("PoincareBall", 0.7), {"dim": dim, "keepdim": keepdim}
    assert_agree(manifolds, "dist2plane", tensors, 1e-11, signed=True, scaled=True, **options)
    assert products
    assert manifolds[0].dist2plane(*tensors, **options).is_contiguous()


@pytest.mark.parametrize(
    ("c", "shapes"),
    [
        (-0.3, [(6, 1, 4), (5, 4), (5, 4)]),
        ([[0.5]] * 5, [(6, 1, 4), (5, 4), (5, 4)]),
        (0.7, [(6, 1, 4), (5, 1), (5, 4)]),
        (0.7, [(5, 4), (5, 4), (5, 4)]),
        (0.7, [(5, 4), (4,), (4,)]),
    ],
    ids=["sphere", "c for each plane", "along dim", "aligned", "one plane"],
)
def test_the_rest_runs_the_code_of_geoopt(products, c, shapes):
    tensors = [t / 2 for t in inputs(*shapes)]
    assert_agree(both("Stereographic", c), "dist2plane", tensors, 1e-12, keepdim=True)
    assert not products


def test_scaled_and_product_manifolds(products):
    def made(module):
        ball = module.PoincareBall(0.7)
        product = module.StereographicProductManifold((ball, 2), (module.SphereProjection(), 2))
        return module.Scaled(ball, 1.5).double(), product.double()

    for manifolds in zip(made(ours), made(geoopt), strict=True):
        assert_agree(manifolds, "dist2plane", inputs(), 1e-11)
    assert len(products) == 2


def test_no_array_has_a_vector_for_each_pair():
    sizes = []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **kwargs or {})
            if isinstance(out, torch.Tensor):
                sizes.append(out.numel())
            return out

    tensors = inputs((40, 1, 16), (30, 16), (30, 16), torch.float32)
    ball = ours.PoincareBall(learnable=True)
    with Sizes():
        results(ball, "dist2plane", tensors, scaled=True)
    assert max(sizes) == 40 * 30


def exact(x, p, a, c):
    """Return the signed distance by its definition (Ganea et al. 2018)."""
    x, p, a = (mpmath.matrix(v) for v in (x, p, a))
    xx, pp, xp = mpmath.fdot(x, x), mpmath.fdot(p, p), mpmath.fdot(x, p)
    z = ((1 - c * pp) * x - (1 - 2 * c * xp + c * xx) * p) / (1 - 2 * c * xp + c * c * xx * pp)
    ratio = 2 * mpmath.fdot(z, a) / ((1 - c * mpmath.fdot(z, z)) * mpmath.norm(a))
    return mpmath.asinh(mpmath.sqrt(c) * ratio) / mpmath.sqrt(c)


@pytest.mark.parametrize("radius", [1e-3, 0.5, 0.996, 0.9999])
@pytest.mark.parametrize("gap", [1e-5, 1e-2, None], ids=["very near p", "near p", "anywhere"])
@pytest.mark.parametrize("learnable", [False, True])
@mpmath.workdps(60)
def test_float32_is_exact(radius, gap, learnable):
    p, a = points(2, 3, radius=radius), torch.randn(2, 3)
    x = points(3, radius=radius) if gap is None else p[0] + gap * radius * points(3) * 0.5
    x = x * (radius / x.norm()).clamp(max=1)
    ball = ours.Stereographic(-1.0, learnable=learnable)
    for plane in range(2):
        tensors = leaves([x, p, a])
        found = ball.dist2plane(*tensors, signed=True)[plane]
        at = [mpmath.mpf(v) for v in (*x.tolist(), *p[plane].tolist(), *a[plane].tolist(), -1)]

        def of_numbers(*v):
            return exact(v[:3], v[3:6], v[6:9], -v[9])

        assert found.item() == pytest.approx(float(of_numbers(*at)), rel=1e-5, abs=0)
        orders = torch.eye(10, dtype=torch.int64).tolist()
        right = torch.tensor([float(mpmath.diff(of_numbers, at, order)) for order in orders])
        found.backward()
        gradients = tensors[0].grad, tensors[1].grad[plane], tensors[2].grad[plane]
        for gradient, expected in zip(gradients, right.split(3), strict=False):
            assert_near(gradient, expected, 1e-4)
        if learnable:
            assert_near(ball.k.grad, right[9], 1e-4)
            ball.zero_grad()


@pytest.mark.parametrize("learnable", [False, True])
def test_a_point_on_its_plane_has_the_true_gradient(learnable):
    tensors = [torch.zeros(1, 2), torch.zeros(2, 2), torch.tensor([[3.0, 4], [0, 0]])]
    x, p, a = leaves(tensors)
    out = ours.PoincareBall(learnable=learnable).dist2plane(x, p, a, signed=True)
    out.sum().backward()
    assert out.tolist() == [0, 0]
    assert_near(x.grad, torch.tensor([[1.2, 1.6]]), 1e-6)
    assert not a.grad.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_points_on_and_outside_the_boundary_survive(dtype):
    x = torch.tensor([[1, 0], [0.75, 0.75], [0, 0], [-3, 0]], dtype=dtype)
    found = results(ours.PoincareBall(learnable=True), "dist2plane", [x[:, None], x, x + 1])
    assert all(result.isfinite().all() for result in found)


@pytest.mark.parametrize("name", ["x", "p"])
def test_strict_names_the_point_outside(name):
    tensors = dict(zip("xpa", inputs(), strict=True))
    tensors[name] = tensors[name] * 20
    with hyperbolic.strict(), pytest.raises(ValueError, match=rf"^{name}\[.* is not inside"):
        ours.PoincareBall().dist2plane(**tensors)


def test_half_precision_and_autocast_give_float32():
    ball, tensors = ours.PoincareBall(), inputs(dtype=torch.bfloat16)
    right = ball.dist2plane(*(t.float() for t in tensors))
    with torch.autocast("cpu"):
        for found in ball.dist2plane(*tensors), ball.dist2plane(*(t.float() for t in tensors)):
            torch.testing.assert_close(found, right, rtol=0, atol=0)


def test_second_derivatives():
    ball = both("PoincareBall", 0.7)[0]
    tensors = leaves(inputs((2, 1, 2), (2, 2), (2, 2)))
    assert torch.autograd.gradgradcheck(lambda *t: ball.dist2plane(*t, scaled=True), tensors)


def test_it_compiles_as_one_graph():
    assert_compiles(ours.PoincareBall(0.7).dist2plane, inputs())
