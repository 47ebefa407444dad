"""Laws of the geometry, on seeded random points."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hyperbolic as h
from tests.ops.samples import assert_near, points

pytestmark = pytest.mark.usefixtures("backend")


@st.composite
def balls(draw, dtype=torch.float64):
    """Some points, and the curvature of their ball."""
    torch.manual_seed(draw(st.integers(0, 2**32)))
    c = draw(st.sampled_from([0.01, 1.0, 2.5]))
    return points(draw(st.integers(2, 12)), draw(st.integers(1, 20)), dtype=dtype) / c**0.5, c


def scalar_product(r, x, c):
    return h.mobius_matvec(r * torch.eye(x.shape[-1], dtype=x.dtype), x, c=c, eps=0)


@given(balls(torch.float32))
def test_distance_is_a_metric(ball):
    x, c = ball
    d = h.cdist(x, c=c)
    assert torch.equal(d, d.T)
    assert torch.equal(d == 0, (x[:, None] == x).all(-1))
    assert (d[:, None, :] <= (d[:, :, None] + d[None]) * (1 + 2e-5)).all()
    assert_near(h.cdist(x, x.clone(), c=c), d, 1e-5)


@pytest.mark.slow_on_triton(where=lambda **_: True)
@given(balls())
def test_rotations_and_scalings_are_isometries(ball):
    x, c = ball
    rotation = torch.linalg.qr(torch.randn(x.shape[1], x.shape[1], dtype=x.dtype)).Q
    assert_near(h.mobius_matvec(rotation, x, c=c), x @ rotation.T, 1e-12)
    assert_near(h.cdist(x @ rotation, c=c), h.cdist(x, c=c), 1e-11)
    assert_near(h.cdist(x * c**0.5) / c**0.5, h.cdist(x, c=c), 1e-11)


@pytest.mark.slow_on_triton(where=lambda **_: True)
@given(balls())
def test_expmap_travels_the_length_of_its_vector(ball):
    x, c = ball
    u = x.flip(0) / 4
    length = 2 * u.norm(dim=-1) / (1 - c * x.square().sum(-1))
    assert_near(h.cdist(x, h.expmap(x, u, c=c, eps=0), c=c).diagonal(), length, 1e-11)
    assert_near(h.dist0(h.expmap0(u, c=c), c=c), 2 * u.norm(dim=-1), 1e-12)
    assert_near(h.expmap(0 * x, u, c=c), h.expmap0(u, c=c), 1e-12)


@given(balls(), st.floats(0.1, 1.5), st.floats(-1.5, -0.1))
def test_scalar_multiplication_associates_and_scales_distance(ball, r, s):
    x, c = ball
    assert_near(scalar_product(r, scalar_product(s, x, c), c), scalar_product(r * s, x, c), 1e-11)
    assert_near(h.dist0(scalar_product(s, x, c), c=c), -s * h.dist0(x, c=c), 1e-11)


@given(balls())
def test_matvecs_compose(ball):
    x, c = ball
    a, b = points(3, 4, dtype=x.dtype), points(4, x.shape[1], dtype=x.dtype)
    twice = h.mobius_matvec(a, h.mobius_matvec(b, x, c=c, eps=0), c=c, eps=0)
    assert_near(twice, h.mobius_matvec(a @ b, x, c=c, eps=0), 1e-11)


@given(balls())
def test_a_tangent_matvec_is_expmap0_and_then_matvec(ball):
    x, c = ball
    m, options = points(3, x.shape[1], dtype=x.dtype), {"c": c, "eps": 0.01}
    expected = h.mobius_matvec(m, h.expmap0(6 * x, **options), **options)
    assert_near(h.mobius_matvec(m, 6 * x, tangent=True, **options), expected, 1e-11)


@pytest.mark.slow_on_triton(where=lambda **_: True)
@given(balls())
def test_the_gyrogroup_laws(ball):
    x, c = ball
    y, z, add = x.flip(0), x.roll(1, 1), partial(h.mobius_add, c=c, eps=0)
    assert torch.equal(add(-x, x), torch.zeros_like(x))
    assert_near(add(0 * x, x), x, 1e-12)
    assert_near(add(-x, add(x, y)), y, 1e-11)
    assert_near(add(-x, -y), -add(x, y), 1e-12)
    assert_near(add(x, add(y, add(x, z))), add(add(x, add(y, x)), z), 1e-9)
    assert_near(h.dist(add(z, x), add(z, y), c=c), h.dist(x, y, c=c), 1e-10)
    assert_near(add(x, x), scalar_product(2, x, c), 1e-12)


@given(balls())
def test_logmap_undoes_expmap(ball):
    x, c = ball
    y = x.flip(0)
    assert_near(h.expmap(x, h.logmap(x, y, c=c), c=c, eps=0), y, 1e-11)
    assert_near(h.expmap0(h.logmap0(x, c=c), c=c), x, 1e-12)
    assert_near(h.dist(x, y, c=c), h.cdist(x, y, c=c).diagonal(), 1e-11)
