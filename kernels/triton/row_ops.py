"""The row ops of csrc/formulas/rows.h, where their derivations are, on float64 numbers per row.

Each op maps
    ball = (c, clip, tangent_clip, ceiling),    norms = (xx, |x|, yy, |y|),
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
    exp_scale,
    inverse_root,
    log_scale,
    margin_of,
)


@triton.jit
def _keep_inside(length, ball):
    radius = tl.sqrt(ball[0]) * length
    return tl.where(radius > ball[3], ball[3] / radius, 1.0)


@triton.jit
def expmap0(ball, norms, mix, g):
    length, o = norms[1], tl.zeros_like(norms[1])
    scale, _, d_norm2, d_c = exp_scale(length, ball[0], ball[1])
    result = o, scale * _keep_inside(scale * length, ball), o, o
    return result, (scale, 2 * g[0] * d_norm2, o, o), (o, o, o, o), g[0] * d_c


@triton.jit
def dist0(ball, norms, mix, g):
    length, o = norms[1], tl.zeros_like(norms[1])
    scale, slope, _, d_c = log_scale(length, margin_of(ball[0], norms[0]), ball[0])
    along = tl.where(length == 0, 0.0, 2 * g[0] * slope / length)
    return (o, 2 * length * scale, o, o), (o, along, o, o), (o, o, o, o), 2 * g[0] * length * d_c


@triton.jit
def _matvec(inner, ball, norms, g):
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
def point_matvec(ball, norms, mix, g):
    return _matvec(log_scale(norms[1], margin_of(ball[0], norms[0]), ball[0]), ball, norms, g)


@triton.jit
def tangent_matvec(ball, norms, mix, g):
    return _matvec(cap_scale(norms[1], ball[0], ball[2]), ball, norms, g)


@triton.jit
def _mobius_sum(margin_x, margin_z, ball, xx, mix, g):
    """The coefficients of x and s, those after rounding, and the gradients of q and the margins."""
    q = ball[0] * mix[0]
    denominator = margin_x * margin_z + q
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
def expmap_k(ball, norms):
    a = 1 / margin_of(ball[0], norms[0])
    return a * exp_scale(a * norms[3], ball[0], INF)[0]


@triton.jit
def expmap(ball, norms, mix, g):
    c, xx, length, o = ball[0], norms[0], norms[3], tl.zeros_like(norms[0])
    margin = margin_of(c, xx)
    a = 1 / margin
    scale, slope, d_norm2, d_c = exp_scale(a * length, c, INF)
    of_x, of_g, result, grads = _mobius_sum(margin, slope, ball, xx, mix, g)
    k, of_s = a * scale, 2 * c * grads[0]
    grad_k = of_g * g[1] + of_s * mix[2]
    grad_zz = -grads[2] * slope * scale
    grad_margin = grads[1] - (grad_k * slope + 2 * grad_zz * c * a * length * length) * a * a
    grad_yy = (grad_k * d_norm2 * a + grad_zz * c) * a * a
    return (
        result,
        (of_g + of_x, -2 * c * grad_margin, o, of_s),
        (k * of_g, o, 2 * grad_yy, k * of_s),
        grads[0] * mix[0] + (grad_k * d_c + grad_zz * a * length * length) * a - grad_margin * xx,
    )


class RowOp(NamedTuple):
    """`gives` is what the result is a multiple of: "x", "y" or "number". With `k`, s exists."""

    coefficients: Any
    gives: str
    k: Any = None


ROW_OPS = {
    "expmap0": RowOp(expmap0, "x"),
    "expmap": RowOp(expmap, "x", expmap_k),
    "dist0": RowOp(dist0, "number"),
    "point_matvec": RowOp(point_matvec, "y"),
    "tangent_matvec": RowOp(tangent_matvec, "y"),
}
