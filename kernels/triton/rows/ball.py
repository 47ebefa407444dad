"""The formulas of the row ops on the Poincaré ball. `structs.py` names their vectors.

Each takes dot products, and returns the coefficients of its result and of its gradients. A point's
margin m is 1 - c|x|², and a = 1 / m.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import floored, margin_of, unit_distance
from hyperbolic.kernels.triton.rows import radial, row_op
from hyperbolic.kernels.triton.rows.radial import Radial, cap_scale, exp_scale, log_scale, multiple
from hyperbolic.kernels.triton.rows.structs import Ball, Coefficients, GDots, Norms, SDots, Vector
from hyperbolic.kernels.triton.scalars import INF
from hyperbolic.kernels.triton.types import Tile


class _SumGradient(NamedTuple):
    """The gradients of the three numbers that a `_MobiusSum` depends on."""

    q: Tile
    margin_x: Tile
    margin_z: Tile


class _MobiusSum(NamedTuple):
    """The point of_x x + of_s s."""

    of_x: Tile
    of_s: Tile
    point: Vector  # the same sum, shrunk if rounding would put it outside the ball
    grad: _SumGradient


@row_op(gives="x")
def expmap0(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    inside = exp_scale(norms.x_length, ball, tl.minimum(ball.clip, ball.ceiling))
    return radial.radial_map(exp_scale(norms.x_length, ball, ball.clip), inside.scale, g)


@row_op(gives="x")
def logmap0(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    log = log_scale(norms.x_length, norms.xx, ball)
    return radial.radial_map(log, log.scale, g)


@row_op(gives="x")
def project(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    inside = cap_scale(norms.x_length, ball, tl.minimum(ball.clip, ball.ceiling))
    return radial.radial_map(cap_scale(norms.x_length, ball, ball.clip), inside.scale, g)


@row_op(gives="number")
def dist0(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    log = log_scale(norms.x_length, norms.xx, ball)
    return radial.distance_to_origin(log, norms.x_length, g, 2)


@triton.jit
def _matvec(inner: Radial, ball: Ball, length: Tile, g: GDots) -> Coefficients:
    """Turn the ordinary product y = m x into the Möbius product, expmap0(inner.scale y).

    `inner` is the scale of logmap0 at x. For a tangent x that map undoes expmap0, and only the clip
    is left. `length` is |y|.
    """
    outer = exp_scale(inner.scale * length, ball, ball.clip)
    scale, grad_inner, grad_outer = inner.scale * outer.scale, g.y * outer.slope, g.y * inner.scale
    of_y = 2 * grad_outer * outer.d_norm2 * inner.scale * inner.scale
    return Coefficients(
        result=multiple(scale * radial.keep_inside(scale * length, ball)),
        grad_x=multiple(2 * grad_inner * inner.d_norm2),
        grad_y=Vector(scale, of_y, tl.zeros_like(scale)),
        grad_c=grad_inner * inner.d_c + grad_outer * outer.d_c,
    )


@row_op(gives="y")
def point_matvec(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    return _matvec(log_scale(norms.x_length, norms.xx, ball), ball, norms.y_length, g)


@row_op(gives="y")
def tangent_matvec(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    return _matvec(cap_scale(norms.x_length, ball, ball.tangent_clip), ball, norms.y_length, g)


@triton.jit
def _mobius_sum(
    margin_x: Tile, margin_z: Tile, ball: Ball, xx: Tile, dots: SDots, g: GDots
) -> _MobiusSum:
    """Return the Möbius sum of x and z, from s = x + z and the two margins.

    With q = c|s|², it is (m_x s + q x) / (m_x m_z + q), in which no sum cancels. c times its
    squared norm is q over that denominator, which decides whether it is clipped.
    """
    q = ball.c * dots.ss
    denominator = margin_x * margin_z + q
    denominator = tl.where(denominator <= 0, ball.margin_floor, denominator)
    clipped, inverse = q > ball.clip * ball.clip * denominator, 1 / denominator
    factor = tl.where(clipped, ball.clip / tl.sqrt(q * denominator), inverse)
    of_x, of_s = factor * q, factor * margin_x
    shrink = radial.keep_inside(
        tl.sqrt(of_x * of_x * xx + of_s * (2 * of_x * dots.xs + of_s * dots.ss)), ball
    )
    along = of_s * g.s + of_x * g.x
    grad_denominator = -tl.where(clipped, 0.5 * along, along) * inverse
    grad = _SumGradient(
        q=factor * g.x + grad_denominator - tl.where(clipped, 0.5 * along / q, 0.0),
        margin_x=factor * g.s + grad_denominator * margin_z,
        margin_z=grad_denominator * margin_x,
    )
    return _MobiusSum(of_x, of_s, Vector(tl.zeros_like(q), of_x * shrink, of_s * shrink), grad)


@triton.jit
def _expmap_k(ball: Ball, norms: Norms) -> Tile:
    """Return the k for which k y is the step. A long one takes the form that rounds least."""
    a = 1 / floored(norms.x_margin, ball.margin_floor).value
    step, zz = exp_scale(a * norms.y_length, ball, INF), ball.c * norms.yy
    is_long = (step.slope < 0.5) & (zz * 2.0**-900 < 1)
    return tl.where(is_long, tl.sqrt((1 - step.slope) / zz), a * step.scale)


@row_op(gives="x", k=_expmap_k)
def expmap(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    """Return the Möbius sum of x and the step expmap0(a y), whose margin is that map's slope."""
    c, length, margin = ball.c, norms.y_length, floored(norms.x_margin, ball.margin_floor)
    a = 1 / margin.value
    step = exp_scale(a * length, ball, INF)
    total = _mobius_sum(margin.signed_value, step.slope, ball, norms.xx, dots, g)
    # The gradient of s is of_g g + of_s s.
    k, of_g, of_s = a * step.scale, total.of_s, 2 * c * total.grad.q
    grad_k = of_g * g.y + of_s * dots.ys
    grad_zz = -total.grad.margin_z * step.slope * step.scale
    grad_a = grad_k * step.slope + 2 * grad_zz * c * a * length * length
    grad_margin = total.grad.margin_x - grad_a * a * a * margin.slope
    grad_yy = (grad_k * step.d_norm2 * a + grad_zz * c) * a * a
    of_step = (grad_k * step.d_c + grad_zz * a * length * length) * a
    return Coefficients(
        result=total.point,
        grad_x=Vector(of_g + total.of_x, -2 * c * grad_margin, of_s),
        grad_y=Vector(k * of_g, 2 * grad_yy, k * of_s),
        grad_c=total.grad.q * dots.ss + of_step - grad_margin * norms.xx,
    )


@triton.jit
def _plus_one(ball: Ball, norms: Norms) -> Tile:
    return tl.full(norms.xx.shape, 1, tl.float64)


@triton.jit
def _minus_one(ball: Ball, norms: Norms) -> Tile:
    return tl.full(norms.xx.shape, -1, tl.float64)


@triton.jit
def _two_points(
    total: _MobiusSum, c: Tile, norms: Norms, ss: Tile, K: tl.constexpr
) -> Coefficients:
    """Return the coefficients of a sum whose z is K y, where K is 1 or -1."""
    grad = total.grad
    along_s = 2 * c * grad.q
    return Coefficients(
        result=total.point,
        grad_x=Vector(total.of_s + total.of_x, -2 * c * grad.margin_x, along_s),
        grad_y=Vector(K * total.of_s, -2 * c * grad.margin_z, K * along_s),
        grad_c=grad.q * ss - grad.margin_x * norms.xx - grad.margin_z * norms.yy,
    )


@row_op(gives="x", k=_plus_one)
def mobius_add(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    of_x, of_y = margin_of(ball, norms.xx), margin_of(ball, norms.yy)
    total = _mobius_sum(of_x.signed_value, of_y.signed_value, ball, norms.xx, dots, g)
    return _two_points(total, ball.c, norms, dots.ss, 1)


@row_op(gives="x", k=_minus_one)
def logmap(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    """With s = x - y, q = c|s|² and u = q / (m_x m_y), this is -(m_x s + q x) h / m_y.

    Here h = asinh(sqrt(u)) / sqrt(u (1 + u)).
    """
    q, margin_x, margin_y = ball.c * dots.ss, margin_of(ball, norms.xx), margin_of(ball, norms.yy)
    m_x, m_y = margin_x.value, margin_y.value
    u = q / (m_x * m_y)
    unit = unit_distance(u)
    h = 0.5 * unit.d * unit.slope
    factor, along = -h / m_y, m_x * g.s + q * g.x
    grad_u = -along * 0.5 * unit.slope * (unit.slope_in_c - h * unit.slope) / m_y
    grad = _SumGradient(
        q=factor * g.x + grad_u / (m_x * m_y),
        margin_x=margin_x.slope * (factor * g.s - grad_u * u / m_x),
        margin_z=-margin_y.slope * (factor * along + grad_u * u) / m_y,
    )
    of_x, of_s = factor * q, factor * m_x
    total = _MobiusSum(of_x, of_s, Vector(tl.zeros_like(q), of_x, of_s), grad)
    return _two_points(total, ball.c, norms, dots.ss, -1)


@row_op(gives="number", k=_minus_one)
def dist(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    """With s = x - y, the root of t is r = |s| / sqrt(m_x m_y), and d = r d(1, c r²)."""
    gap, margin_x, margin_y = dots.s_length, margin_of(ball, norms.xx), margin_of(ball, norms.yy)
    a_x, a_y = margin_x.slope / margin_x.value, margin_y.slope / margin_y.value
    root_a = 1 / tl.sqrt(margin_x.value * margin_y.value)
    r = gap * root_a
    unit = unit_distance(ball.c * r * r)
    along = tl.where(gap == 0, 0.0, 2 * g.x * unit.slope * root_a / gap)
    grad_log_a, nothing = g.x * unit.slope * r, tl.zeros_like(r)
    return Coefficients(
        result=multiple(r * unit.d),
        grad_x=Vector(nothing, 2 * ball.c * grad_log_a * a_x, along),
        grad_y=Vector(nothing, 2 * ball.c * grad_log_a * a_y, -along),
        grad_c=g.x * r * r * r * unit.slope_in_c + grad_log_a * (a_x * norms.xx + a_y * norms.yy),
    )
