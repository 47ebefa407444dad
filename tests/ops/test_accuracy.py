"""The accuracy contract, against mpmath on hard inputs."""

import math
from functools import cache

import pytest
import torch

import hyperbolic
from tests.ops import exact
from tests.ops.samples import GRADIENT_TOLERANCE, VALUE_TOLERANCE, assert_near, both_passes, points

pytestmark = pytest.mark.usefixtures("backend")
WIDTH = 6
RADII = [1e-20, 0.02, 0.7, 0.999, 1 - 1e-6]
CURVATURES = [0, 1e-9, 0.3, 1, 1e4]
_oracle = cache(lambda key: {})  # The back ends share their inputs, and so the slow answers.


def check(request, ours, formula, tensors, c, *, at=(), is_map=False):
    """`at` are the inputs that are points, whose margins scale float64's tolerance."""
    dtype = tensors[0].dtype
    tensors = [*tensors, torch.tensor(c, dtype=torch.float64)]
    shape = ours(*tensors).shape
    grad = torch.linspace(-1, 2, shape.numel()).view(shape).to(dtype)
    known = _oracle((request.function, grad.device, *(str(t.tolist()) for t in tensors)))
    if not known:
        known["results"] = exact.evaluate(formula, tensors, grad)
    right, *right_gradients = known["results"]
    value, *gradients = both_passes(ours, tensors, grad)

    margins = [1 - c * x.double().square().sum().item() for x in at]
    slack = max([1, *(1e-3 / margin for margin in margins)]) if dtype == torch.float64 else 1
    assert_near(value, right, slack * VALUE_TOLERANCE[dtype])
    scale = grad.norm() if is_map else None
    for found, expected in zip(gradients[:-1], right_gradients[:-1], strict=True):
        assert_near(found, expected, slack * GRADIENT_TOLERANCE[dtype], scale)
    if is_map:
        # By scaling, 2c dc = sum(v . dv) - grad . out, and these terms may cancel. 1 / c is about
        # the squared size of a point wherever c matters.
        terms = sum(
            v.norm() * dv.norm() for v, dv in zip(tensors[:-1], right_gradients, strict=False)
        )
        scale = right.norm() ** 2 * max(grad.norm() * right.norm(), terms if at else 0)
        if formula is exact.logmap:  # The shares of the two margins cancel for close points.
            scale = max(scale, grad.norm() * right.norm() * at[0].double().norm() ** 2)
    assert_near(gradients[-1], right_gradients[-1], slack * GRADIENT_TOLERANCE[dtype], scale)


def in_ball(radius, c, dtype):
    return points(WIDTH, dtype=dtype, radius=radius / (c if c >= 0.1 else 1) ** 0.5)


def pair(radius, apart, c, dtype):
    x = in_ball(radius, c, dtype)
    return [x, ((1 - apart) * x.double() + apart * in_ball(radius, c, torch.float64)).to(dtype)]


@pytest.mark.parametrize("c", CURVATURES)
@pytest.mark.parametrize("radius", RADII)
@pytest.mark.parametrize("apart", [1, 0.2, 1e-4, 3e-7])
@pytest.mark.parametrize("name", ["cdist", "dist"])
def test_distance(request, dtype, c, radius, apart, name):
    x, y = pair(radius, apart, c, dtype)

    def ours(x, y, c):
        return getattr(hyperbolic, name)(x[None], y[None], c=c).view(1)

    check(request, ours, exact.dist, [x, y], c, at=[x, y])


@pytest.mark.parametrize("c", [0, 1e-9, 0.3, 1])
@pytest.mark.parametrize("radius", RADII)
@pytest.mark.parametrize("apart", [1, 0.2, 1e-4, 3e-7])
def test_logmap(request, dtype, c, radius, apart):
    def ours(x, y, c):
        return hyperbolic.logmap(x, y, c=c)

    points = pair(radius, apart, c, dtype)
    check(request, ours, exact.logmap, points, c, at=points, is_map=True)


@pytest.mark.parametrize("c", [0, 1e-9, 0.3, 1])
@pytest.mark.parametrize("radius", RADII)
@pytest.mark.parametrize(("apart", "eps"), [(1, 0), (1, 0.4), (0.2, 0), (1e-4, 0), (3e-7, 0)])
def test_mobius_add(request, dtype, c, radius, apart, eps):
    x, y = pair(radius, apart, c, dtype)
    check(
        request,
        lambda x, y, c: hyperbolic.mobius_add(x, y, c=c, eps=eps),
        lambda x, y, c: exact.clip(exact.mobius_add(x, y, c), c, eps),
        [x * (1 - eps / 8), -y],
        c,
        at=[x, y],
        is_map=True,
    )


@pytest.mark.parametrize("c", CURVATURES)
@pytest.mark.parametrize("radius", RADII)
def test_logmap0(request, dtype, c, radius):
    x = in_ball(radius, c, dtype)
    check(
        request, lambda x, c: hyperbolic.logmap0(x, c=c), exact.logmap0, [x], c, at=[x], is_map=True
    )


@pytest.mark.parametrize("c", CURVATURES)
@pytest.mark.parametrize("length", [1e-20, 0.9, 0.999, 1.5, 1e3])
def test_project(request, dtype, c, length):
    check(
        request,
        lambda x, c: hyperbolic.project(x, c=c, eps=4e-3),
        lambda x, c: exact.clip(x, c, 4e-3),
        [in_ball(length, c, dtype)],
        c,
        is_map=True,
    )


@pytest.mark.parametrize("c", CURVATURES)
@pytest.mark.parametrize("radius", RADII)
def test_dist0(request, dtype, c, radius):
    x = in_ball(radius, c, dtype)
    check(request, lambda x, c: hyperbolic.dist0(x, c=c), exact.dist0, [x], c, at=[x])


@pytest.mark.parametrize("c", CURVATURES)
@pytest.mark.parametrize("length", [1e-20, 0.03, 0.11, 2, 7, 40])
@pytest.mark.parametrize("eps", [0, 4e-3])
def test_expmap0(request, dtype, c, length, eps):
    check(
        request,
        lambda u, c: hyperbolic.expmap0(u, c=c, eps=eps),
        lambda u, c: exact.clip(exact.expmap0(u, c), c, eps),
        [in_ball(length * (1 + eps), c, dtype)],
        c,
        is_map=True,
    )


@pytest.mark.parametrize("c", [0, 1e-9, 0.3, 1])
@pytest.mark.parametrize("radius", RADII)
@pytest.mark.parametrize("step", ["tiny", "sideways", "inward", "across", "clipped"])
def test_expmap(request, dtype, c, radius, step):
    x = in_ball(radius, c, dtype)
    margin = 1 - c * x.double().square().sum()
    back = -x.double() * margin * torch.tensor(radius, dtype=torch.float64).atanh() / radius
    aside = in_ball(1, c, torch.float64) * margin
    u = {"tiny": 1e-9 * aside, "inward": 0.9 * back, "across": 2.5 * back}.get(step, aside)
    eps = 0.5 if step == "clipped" else 0
    check(
        request,
        lambda x, u, c: hyperbolic.expmap(x, u, c=c, eps=eps),
        lambda x, u, c: exact.clip(exact.expmap(x, u, c), c, eps),
        [x, (u * (1 + eps)).to(dtype)],
        c,
        at=[x],
        is_map=True,
    )


@pytest.mark.parametrize("c", [0.3, 1])
@pytest.mark.parametrize("width", [3, 1500])
@pytest.mark.parametrize("gap", [1e-5, 1e-8, 1e-11])
def test_a_float64_step_from_the_boundary_back_to_the_centre(c, width, gap):
    """Its length multiplies the rounding of the margin."""
    x = points(4, width, dtype=torch.float64, radius=(1 - gap) / c**0.5)
    u = x * -2 * gap * math.atanh(1 - gap)
    for found, *inputs in zip(hyperbolic.expmap(x, u, c=c), x.tolist(), u.tolist(), strict=True):
        right = exact.expmap(*([exact.mp.mpf(v) for v in row] for row in inputs), exact.mp.mpf(c))
        right = x.new_tensor([float(v) for v in right])
        assert_near(found, right, 1e-12 * 1e-3 / (2 * gap), scale=c**-0.5)


@pytest.mark.parametrize("c", [0, 1e-9, 0.3, 1])
@pytest.mark.parametrize("radius", RADII)
@pytest.mark.parametrize("size", [0.05, 1])
def test_matvec(request, dtype, c, radius, size):
    m, x = size * points(3, WIDTH, dtype=dtype), in_ball(radius, c, dtype)
    check(
        request,
        lambda m, x, c: hyperbolic.mobius_matvec(m, x, c=c, eps=1e-2),
        lambda m, x, c: exact.clip(exact.mobius_matvec(m, x, c), c, 1e-2),
        [m, x],
        c,
        at=[x],
        is_map=True,
    )


@pytest.mark.parametrize("c", [0, 0.3])
@pytest.mark.parametrize("length", [1e-20, 1, 5.9, 30])
@pytest.mark.parametrize("eps", [0, 1e-5])
def test_tangent_matvec(request, dtype, c, length, eps):
    def formula(m, u, c):
        return exact.clip(
            exact.mobius_matvec(m, exact.clip(exact.expmap0(u, c), c, eps), c), c, eps
        )

    tensors = [points(3, WIDTH, dtype=dtype), in_ball(length * (1 + eps), c, dtype)]

    def ours(m, u, c):
        return hyperbolic.mobius_matvec(m, u, c=c, eps=eps, tangent=True)

    check(request, ours, formula, tensors, c, is_map=True)


@pytest.mark.parametrize("beside", [0, 0.6])
@pytest.mark.parametrize("name", ["cdist", "dist"])
def test_a_gap_too_small_to_square(dtype, beside, name):
    gap = {torch.float32: 1e-30, torch.float64: 1e-200}[dtype]
    x, y = (torch.tensor([[beside, v, 0, 0, 0]], dtype=dtype) for v in (gap, 0))
    value, grad_x, _ = both_passes(
        lambda x, y: getattr(hyperbolic, name)(x, y).sum(), [x, y], x.new_ones(())
    )
    conformal = 2 / (1 - x[0, 0].double() ** 2)
    assert_near(value, conformal * x[0, 1], VALUE_TOLERANCE[dtype])
    assert_near(grad_x[0], conformal * torch.eye(5)[1], GRADIENT_TOLERANCE[dtype])


@pytest.mark.parametrize("size", [1e-25, 1e-14, 1, 1e4, 1e25])
def test_flat_space_at_any_scale(size):
    x, y = size * torch.randn(5, 8), size * torch.randn(6, 8)
    expected = 2 * (x.double()[:, None] - y.double()).norm(dim=-1)
    torch.testing.assert_close(hyperbolic.cdist(x, y, c=0).double(), expected, rtol=1e-5, atol=0)


def test_a_margin_far_below_float32_precision(request):
    x = torch.tensor([1 - 2**-24, 2**-11.5 * (1 - 2**-12), 0, 0, 0])
    assert 0 < 1 - x.double().square().sum() < 1e-10
    check(request, lambda x, y, c: hyperbolic.cdist(x[None], y[None], c=c), exact.dist, [x, -x], 1)


@pytest.mark.parametrize("out_dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("c", [1, 0.37])
@pytest.mark.parametrize("eps", [0, 1e-9])
def test_outputs_are_strictly_inside(out_dtype, c, eps):
    u = points(24, 5, dtype=out_dtype, radius=300)
    edge = hyperbolic.expmap0(u, c=c, eps=eps)
    outputs = [
        edge,
        hyperbolic.expmap(edge, u.flip(0), c=c, eps=eps),
        hyperbolic.expmap(edge, -u, c=c, eps=eps),
        hyperbolic.project(u, c=c, eps=eps),
        hyperbolic.mobius_add(edge, edge.flip(0), c=c, eps=eps),
        hyperbolic.mobius_matvec(u, edge, c=c, eps=eps),
        hyperbolic.mobius_matvec(u, u, c=c, eps=eps, tangent=True),
    ]
    for out in outputs:
        assert out.dtype == out_dtype
        assert all(c * exact.dot(row, row) < 1 for row in out.tolist())
        assert hyperbolic.dist0(out, c=c).isfinite().all()
