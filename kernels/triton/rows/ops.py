"""The row ops of csrc/formulas/, where their derivations are."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import floored, margin_of, unit_distance
from hyperbolic.kernels.triton.rows import cones, hyperboloid
from hyperbolic.kernels.triton.rows.radial import (
    Radial,
    cap_scale,
    exp_scale,
    keep_inside,
    log_scale,
    multiple,
    radial_map,
)
from hyperbolic.kernels.triton.rows.ray import ray_k
from hyperbolic.kernels.triton.rows.shapes import (
    Ball,
    Coefficients,
    Combination,
    GradDots,
    MixDots,
    Norms,
)
from hyperbolic.kernels.triton.space import INF
from hyperbolic.kernels.triton.types import Tile


class _SumGradient(NamedTuple):
    q: Tile
    margin_x: Tile
    margin_z: Tile


class _MobiusSum(NamedTuple):
    of_x: Tile
    of_s: Tile
    point: Combination  # the same, kept inside
    grad: _SumGradient


@triton.jit
def expmap0(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    inside = exp_scale(norms.x_length, ball, tl.minimum(ball.clip, ball.ceiling))
    return radial_map(exp_scale(norms.x_length, ball, ball.clip), inside.scale, g)


@triton.jit
def logmap0(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    radial = log_scale(norms.x_length, norms.xx, ball)
    return radial_map(radial, radial.scale, g)


@triton.jit
def project(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    inside = cap_scale(norms.x_length, ball, tl.minimum(ball.clip, ball.ceiling))
    return radial_map(cap_scale(norms.x_length, ball, ball.clip), inside.scale, g)


@triton.jit
def dist0(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    length = norms.x_length
    log = log_scale(length, norms.xx, ball)
    grad_x = multiple(tl.where(length == 0, 0.0, 2 * g.x * log.slope / length))
    return Coefficients(
        multiple(2 * length * log.scale), grad_x, grad_x, 2 * g.x * length * log.d_c
    )


@triton.jit
def _matvec(inner: Radial, ball: Ball, length: Tile, g: GradDots) -> Coefficients:
    outer = exp_scale(inner.scale * length, ball, ball.clip)
    scale, grad_inner, grad_outer = inner.scale * outer.scale, g.y * outer.slope, g.y * inner.scale
    of_y = 2 * grad_outer * outer.d_norm2 * inner.scale * inner.scale
    return Coefficients(
        result=multiple(scale * keep_inside(scale * length, ball)),
        grad_x=multiple(2 * grad_inner * inner.d_norm2),
        grad_y=Combination(scale, of_y, tl.zeros_like(scale)),
        grad_c=grad_inner * inner.d_c + grad_outer * outer.d_c,
    )


@triton.jit
def point_matvec(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    return _matvec(log_scale(norms.x_length, norms.xx, ball), ball, norms.y_length, g)


@triton.jit
def tangent_matvec(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    return _matvec(cap_scale(norms.x_length, ball, ball.tangent_clip), ball, norms.y_length, g)


@triton.jit
def _mobius_sum(
    margin_x: Tile, margin_z: Tile, ball: Ball, xx: Tile, mix: MixDots, g: GradDots
) -> _MobiusSum:
    q = ball.c * mix.ss
    denominator = margin_x * margin_z + q
    denominator = tl.where(denominator <= 0, ball.floor, denominator)
    clipped, inverse = q > ball.clip * ball.clip * denominator, 1 / denominator
    factor = tl.where(clipped, ball.clip / tl.sqrt(q * denominator), inverse)
    of_x, of_s = factor * q, factor * margin_x
    shrink = keep_inside(
        tl.sqrt(of_x * of_x * xx + of_s * (2 * of_x * mix.xs + of_s * mix.ss)), ball
    )
    along = of_s * g.s + of_x * g.x
    grad_denominator = -tl.where(clipped, 0.5 * along, along) * inverse
    grad = _SumGradient(
        q=factor * g.x + grad_denominator - tl.where(clipped, 0.5 * along / q, 0.0),
        margin_x=factor * g.s + grad_denominator * margin_z,
        margin_z=grad_denominator * margin_x,
    )
    return _MobiusSum(of_x, of_s, Combination(tl.zeros_like(q), of_x * shrink, of_s * shrink), grad)


@triton.jit
def _expmap_k(ball: Ball, norms: Norms) -> Tile:
    a = 1 / floored(norms.x_margin, ball.floor).value
    step, zz = exp_scale(a * norms.y_length, ball, INF), ball.c * norms.yy
    is_long = (step.slope < 0.5) & (zz * 2.0**-900 < 1)
    return tl.where(is_long, tl.sqrt((1 - step.slope) / zz), a * step.scale)


@triton.jit
def expmap(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    c, length, margin = ball.c, norms.y_length, floored(norms.x_margin, ball.floor)
    a = 1 / margin.value
    step = exp_scale(a * length, ball, INF)
    total = _mobius_sum(margin.signed_value, step.slope, ball, norms.xx, mix, g)
    # The gradient of s is of_g g + of_s s.
    k, of_g, of_s = a * step.scale, total.of_s, 2 * c * total.grad.q
    grad_k = of_g * g.y + of_s * mix.ys
    grad_zz = -total.grad.margin_z * step.slope * step.scale
    grad_a = grad_k * step.slope + 2 * grad_zz * c * a * length * length
    grad_margin = total.grad.margin_x - grad_a * a * a * margin.slope
    grad_yy = (grad_k * step.d_norm2 * a + grad_zz * c) * a * a
    of_step = (grad_k * step.d_c + grad_zz * a * length * length) * a
    return Coefficients(
        result=total.point,
        grad_x=Combination(of_g + total.of_x, -2 * c * grad_margin, of_s),
        grad_y=Combination(k * of_g, 2 * grad_yy, k * of_s),
        grad_c=total.grad.q * mix.ss + of_step - grad_margin * norms.xx,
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
    grad = total.grad
    along_s = 2 * c * grad.q
    return Coefficients(
        result=total.point,
        grad_x=Combination(total.of_s + total.of_x, -2 * c * grad.margin_x, along_s),
        grad_y=Combination(K * total.of_s, -2 * c * grad.margin_z, K * along_s),
        grad_c=grad.q * ss - grad.margin_x * norms.xx - grad.margin_z * norms.yy,
    )


@triton.jit
def mobius_add(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    of_x, of_y = margin_of(ball, norms.xx), margin_of(ball, norms.yy)
    total = _mobius_sum(of_x.signed_value, of_y.signed_value, ball, norms.xx, mix, g)
    return _two_points(total, ball.c, norms, mix.ss, 1)


@triton.jit
def logmap(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    q, margin_x, margin_y = ball.c * mix.ss, margin_of(ball, norms.xx), margin_of(ball, norms.yy)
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
    total = _MobiusSum(of_x, of_s, Combination(tl.zeros_like(q), of_x, of_s), grad)
    return _two_points(total, ball.c, norms, mix.ss, -1)


@triton.jit
def dist(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    gap, margin_x, margin_y = mix.s_length, margin_of(ball, norms.xx), margin_of(ball, norms.yy)
    a_x, a_y = margin_x.slope / margin_x.value, margin_y.slope / margin_y.value
    stretch = 1 / tl.sqrt(margin_x.value * margin_y.value)
    r = gap * stretch
    unit = unit_distance(ball.c * r * r)
    along = tl.where(gap == 0, 0.0, 2 * g.x * unit.slope * stretch / gap)
    grad_log_a, nothing = g.x * unit.slope * r, tl.zeros_like(r)
    return Coefficients(
        result=multiple(r * unit.d),
        grad_x=Combination(nothing, 2 * ball.c * grad_log_a * a_x, along),
        grad_y=Combination(nothing, 2 * ball.c * grad_log_a * a_y, -along),
        grad_c=g.x * r * r * r * unit.slope_in_c + grad_log_a * (a_x * norms.xx + a_y * norms.yy),
    )


class RowOp(NamedTuple):
    coefficients: Any
    gives: str  # what the result takes after: "x", "y" or "number"
    k: Any = None  # With it, s exists.


ROW_OPS = {
    "expmap0": RowOp(expmap0, "x"),
    "logmap0": RowOp(logmap0, "x"),
    "project": RowOp(project, "x"),
    "dist0": RowOp(dist0, "number"),
    "expmap": RowOp(expmap, "x", _expmap_k),
    "logmap": RowOp(logmap, "x", _minus_one),
    "mobius_add": RowOp(mobius_add, "x", _plus_one),
    "dist": RowOp(dist, "number", _minus_one),
    "point_matvec": RowOp(point_matvec, "y"),
    "tangent_matvec": RowOp(tangent_matvec, "y"),
    "lorentz_expmap0": RowOp(hyperboloid.lorentz_expmap0, "x"),
    "lorentz_logmap0": RowOp(hyperboloid.lorentz_logmap0, "x"),
    "lorentz_dist0": RowOp(hyperboloid.lorentz_dist0, "number"),
    "lorentz_dist": RowOp(hyperboloid.lorentz_dist, "number", hyperboloid.height_k),
    "lorentz_logmap": RowOp(hyperboloid.lorentz_logmap, "x", hyperboloid.height_k),
    "lorentz_expmap": RowOp(hyperboloid.lorentz_expmap, "x", hyperboloid.lorentz_expmap_k),
    "cone_energy": RowOp(cones.cone_energy, "number", ray_k),
    "lorentz_cone_energy": RowOp(cones.lorentz_cone_energy, "number", ray_k),
}
