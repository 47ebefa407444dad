"""The row ops of csrc/formulas/, where their derivations are, on float64 numbers per row.

Each op maps
    ball = (c, clip, tangent_clip, ceiling, floor),    norms = (xx, |x|, yy, |y|, 1 - c xx),
    mix = (ss, xs, ys, |s|) for s = x + k y,    g = (g·x, g·y, g·s), or g itself for a number,
to the coefficients of (g, x, y, s) in its result and in the two gradients, and the gradient of c.
The compiler drops what a pass does not use.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import (
    INF,
    cap_scale,
    exact_pair,
    exp_scale,
    floored,
    inverse_root,
    log_scale,
    margin_of,
    unit_distance,
)
from hyperbolic.kernels.triton.types import Group, Tile


@triton.jit
def _keep_inside(length: Tile, ball: Group) -> Tile:
    radius = tl.sqrt(ball[0]) * length
    return tl.where(radius > ball[3], ball[3] / radius, 1.0)


@triton.jit
def _radial_map(radial: Group, shrink: Tile, g: Group) -> Group:
    scale, o = radial[0], tl.zeros_like(radial[0])
    result = o, scale * shrink, o, o
    return result, (scale, 2 * g[0] * radial[2], o, o), (o, o, o, o), g[0] * radial[3]


@triton.jit
def expmap0(ball: Group, norms: Group, mix: Group, g: Group) -> Group:
    radial = exp_scale(norms[1], ball[0], ball[1])
    return _radial_map(radial, _keep_inside(radial[0] * norms[1], ball), g)


@triton.jit
def logmap0(ball: Group, norms: Group, mix: Group, g: Group) -> Group:
    return _radial_map(log_scale(norms[1], norms[0], ball[0], ball[4]), 1.0, g)


@triton.jit
def project(ball: Group, norms: Group, mix: Group, g: Group) -> Group:
    radial = cap_scale(norms[1], ball[0], ball[1])
    return _radial_map(radial, _keep_inside(radial[0] * norms[1], ball), g)


@triton.jit
def dist0(ball: Group, norms: Group, mix: Group, g: Group) -> Group:
    length, o = norms[1], tl.zeros_like(norms[1])
    scale, slope, _, d_c = log_scale(length, norms[0], ball[0], ball[4])
    along = tl.where(length == 0, 0.0, 2 * g[0] * slope / length)
    return (o, 2 * length * scale, o, o), (o, along, o, o), (o, o, o, o), 2 * g[0] * length * d_c


@triton.jit
def _matvec(inner: Group, ball: Group, norms: Group, g: Group) -> Group:
    length, o = norms[3], tl.zeros_like(norms[3])
    outer = exp_scale(inner[0] * length, ball[0], ball[1])
    scale, grad_inner, grad_outer = inner[0] * outer[0], g[1] * outer[1], g[1] * inner[0]
    return (
        (o, o, scale * _keep_inside(scale * length, ball), o),
        (o, 2 * grad_inner * inner[2], o, o),
        (scale, o, 2 * grad_outer * outer[2] * inner[0] * inner[0], o),
        grad_inner * inner[3] + grad_outer * outer[3],
    )


@triton.jit
def point_matvec(ball: Group, norms: Group, mix: Group, g: Group) -> Group:
    return _matvec(log_scale(norms[1], norms[0], ball[0], ball[4]), ball, norms, g)


@triton.jit
def tangent_matvec(ball: Group, norms: Group, mix: Group, g: Group) -> Group:
    return _matvec(cap_scale(norms[1], ball[0], ball[2]), ball, norms, g)


@triton.jit
def _mobius_sum(
    margin_x: Tile, margin_z: Tile, ball: Group, xx: Tile, mix: Group, g: Group
) -> Group:
    """The coefficients of x and s, those after rounding, and the gradients of q and the margins."""
    q = ball[0] * mix[0]
    denominator = margin_x * margin_z + q
    denominator = tl.where(denominator <= 0, ball[4], denominator)
    clipped = q > ball[1] * ball[1] * denominator
    factor = tl.where(clipped, ball[1] * inverse_root(q * denominator), 1 / denominator)
    of_x, of_s = factor * q, factor * margin_x
    shrink = _keep_inside(
        tl.sqrt(of_x * of_x * xx + of_s * (2 * of_x * mix[1] + of_s * mix[0])), ball
    )
    along = of_s * g[2] + of_x * g[0]
    grad_denominator = -tl.where(clipped, 0.5 * along, along) / denominator
    grad_q = factor * g[0] + grad_denominator - tl.where(clipped, 0.5 * along / q, 0.0)
    grads = grad_q, factor * g[2] + grad_denominator * margin_z, grad_denominator * margin_x
    o = tl.zeros_like(q)
    return of_x, of_s, (o, of_x * shrink, o, of_s * shrink), grads


@triton.jit
def expmap_k(ball: Group, norms: Group) -> Tile:
    a = 1 / floored(norms[4], ball[4])[0]
    scale, slope, _, _ = exp_scale(a * norms[3], ball[0], INF)
    zz = ball[0] * norms[2]
    return tl.where((slope < 0.5) & (zz * 2.0**-900 < 1), tl.sqrt((1 - slope) / zz), a * scale)


@triton.jit
def expmap(ball: Group, norms: Group, mix: Group, g: Group) -> Group:
    c, xx, length, o = ball[0], norms[0], norms[3], tl.zeros_like(norms[0])
    margin = floored(norms[4], ball[4])
    a = 1 / margin[0]
    scale, slope, d_norm2, d_c = exp_scale(a * length, c, INF)
    of_x, of_g, result, grads = _mobius_sum(margin[2], slope, ball, xx, mix, g)
    k, of_s = a * scale, 2 * c * grads[0]
    grad_k = of_g * g[1] + of_s * mix[2]
    grad_zz = -grads[2] * slope * scale
    grad_a = grad_k * slope + 2 * grad_zz * c * a * length * length
    grad_margin = grads[1] - grad_a * a * a * margin[1]
    grad_yy = (grad_k * d_norm2 * a + grad_zz * c) * a * a
    return (
        result,
        (of_g + of_x, -2 * c * grad_margin, o, of_s),
        (k * of_g, o, 2 * grad_yy, k * of_s),
        grads[0] * mix[0] + (grad_k * d_c + grad_zz * a * length * length) * a - grad_margin * xx,
    )


@triton.jit
def _plus_one(ball: Group, norms: Group) -> Tile:
    return tl.full(norms[0].shape, 1, tl.float64)


@triton.jit
def _minus_one(ball: Group, norms: Group) -> Tile:
    return tl.full(norms[0].shape, -1, tl.float64)


@triton.jit
def _two_points(
    result: Group, of_x: Tile, of_s: Tile, grads: Group, c: Tile, norms: Group, ss: Tile,
    SIGN: tl.constexpr,
) -> Group:  # fmt: skip
    """`grads` are those of q and of the two margins, and s = x + SIGN y."""
    along_s, o = 2 * c * grads[0], tl.zeros_like(ss)
    return (
        result,
        (of_s + of_x, -2 * c * grads[1], o, along_s),
        (SIGN * of_s, o, -2 * c * grads[2], SIGN * along_s),
        grads[0] * ss - grads[1] * norms[0] - grads[2] * norms[2],
    )


@triton.jit
def mobius_add(ball: Group, norms: Group, mix: Group, g: Group) -> Group:
    c = ball[0]
    m_x, m_y = margin_of(c, norms[0], ball[4])[2], margin_of(c, norms[2], ball[4])[2]
    of_x, of_s, result, grads = _mobius_sum(m_x, m_y, ball, norms[0], mix, g)
    return _two_points(result, of_x, of_s, grads, c, norms, mix[0], 1)


@triton.jit
def logmap(ball: Group, norms: Group, mix: Group, g: Group) -> Group:
    c, q, o = ball[0], ball[0] * mix[0], tl.zeros_like(mix[0])
    m_x, slope_x, _ = margin_of(c, norms[0], ball[4])
    m_y, slope_y, _ = margin_of(c, norms[2], ball[4])
    u = q / (m_x * m_y)
    d, slope, slope_in_c = unit_distance(u)
    h = 0.5 * d * slope
    factor, along = -h / m_y, m_x * g[2] + q * g[0]
    grad_u = -along * 0.5 * slope * (slope_in_c - h * slope) / m_y
    grads = (
        factor * g[0] + grad_u / (m_x * m_y),
        slope_x * (factor * g[2] - grad_u * u / m_x),
        -slope_y * (factor * along + grad_u * u) / m_y,
    )
    of_x, of_s = factor * q, factor * m_x
    return _two_points((o, of_x, o, of_s), of_x, of_s, grads, c, norms, mix[0], -1)


@triton.jit
def dist(ball: Group, norms: Group, mix: Group, g: Group) -> Group:
    gap, o = mix[3], tl.zeros_like(mix[3])
    d, along, of_x, of_y, of_c = exact_pair(gap, norms[0], norms[2], ball[0], ball[4])
    along = tl.where(gap == 0, 0.0, g[0] * along / gap)
    return (o, d, o, o), (o, g[0] * of_x, o, along), (o, o, g[0] * of_y, -along), g[0] * of_c


class RowOp(NamedTuple):
    """`gives` is what the result is a multiple of: "x", "y" or "number". With `k`, s exists."""

    coefficients: Any
    gives: str
    k: Any = None


ROW_OPS = {
    "expmap0": RowOp(expmap0, "x"),
    "logmap0": RowOp(logmap0, "x"),
    "project": RowOp(project, "x"),
    "dist0": RowOp(dist0, "number"),
    "expmap": RowOp(expmap, "x", expmap_k),
    "logmap": RowOp(logmap, "x", _minus_one),
    "mobius_add": RowOp(mobius_add, "x", _plus_one),
    "dist": RowOp(dist, "number", _minus_one),
    "point_matvec": RowOp(point_matvec, "y"),
    "tangent_matvec": RowOp(tangent_matvec, "y"),
}
