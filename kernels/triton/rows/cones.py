"""The formulas of `cone_energy`: the angle by which a child y lies outside its parent x's cone.

The cone's axis is the ray from the origin through x. The geodesic to y leaves x in the direction
(outward, across), relative to that ray. `across` is y's part across the ray (`ray.py`), and each
geometry has its formula for `outward`. The energy is the angle of that direction, less the cone's
half aperture, and is never negative.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import margin_of
from hyperbolic.kernels.triton.geometries.hyperboloid import cosh_of, hypotenuse, pair
from hyperbolic.kernels.triton.rows import row_op
from hyperbolic.kernels.triton.rows.radial import multiple
from hyperbolic.kernels.triton.rows.ray import RayParts, ray_k, ray_parts
from hyperbolic.kernels.triton.rows.structs import Ball, Coefficients, GDots, Norms, SDots, Vector
from hyperbolic.kernels.triton.types import Tile


class _Outward(NamedTuple):
    """The outward part of the direction from x to y, and what its gradient needs."""

    value: Tile
    in_along: Tile  # its derivative in y's part along the ray
    in_length: Tile  # its derivative in |x|
    in_c: Tile  # its derivative in c, divided by |x|
    in_across: Tile  # its derivative in y's part across the ray, divided by that part
    in_turn: Tile  # its derivative as the ray turns towards y, divided by the same part
    reach: Tile  # the norm that the parent has on the hyperboloid
    log_reach_in_length: Tile  # the derivative of log(reach) in |x|
    log_reach_in_c: Tile  # the derivative of log(reach) in c


@triton.jit
def _angle_of(cosine: Tile, sine: Tile) -> Tile:
    """Return the angle of a unit vector whose sine is not negative.

    The half-angle formula, used three times, brings it within reach of the arctangent's series.
    """
    t = sine / (1 + tl.abs(cosine))
    t = t / (1 + tl.sqrt(1 + t * t))
    t = t / (1 + tl.sqrt(1 + t * t))
    tt = t * t
    tail = -1 / 11 + tt * (1 / 13 + tt * (-1 / 15 + tt * (1 / 17 + tt * (-1 / 19 + tt * (1 / 21)))))
    acute = 8 * t * (1 + tt * (-1 / 3 + tt * (1 / 5 + tt * (-1 / 7 + tt * (1 / 9 + tt * tail)))))
    return tl.where(cosine < 0, 3.141592653589793 - acute, acute)


@triton.jit
def _if_outside(excess: Tile, value: Tile) -> Tile:
    """Return the value for a child that is outside the cone, and otherwise 0."""
    return tl.where(excess <= 0, 0.0, value)


@triton.jit
def _energy(outward: _Outward, y: RayParts, ball: Ball, norms: Norms, grad: Tile) -> Coefficients:
    """Return the energy, which is `excess` where that is positive, and its gradients.

    `opening` is the sine of the half aperture, before the op's factor multiplies that angle.
    `widening` is the product's derivative in -log(sqrt(c) reach). The origin's cone holds every
    point.
    """
    extent, radius = hypotenuse(outward.value, y.across), 2 * ball.min_radius
    cosine, sine, reach = outward.value / extent, y.across / extent, ball.root_c * outward.reach
    opening = tl.where(radius == 0, 0.0, tl.where(reach > radius, radius / reach, 1.0))
    rest = tl.sqrt((1 - opening) * (1 + opening))
    widening = tl.where(rest > 0, ball.factor * opening / rest, 0.0)
    aperture = ball.factor * _angle_of(rest, opening)
    excess = tl.where(extent == 0, 0.0, _angle_of(cosine, sine) - aperture)
    is_origin = norms.x_length * 2.0**330 < 1
    excess = tl.where(is_origin, 0 * (outward.reach + norms.yy + ball.c), excess)

    grad_outward, per_length = -grad * sine / extent, 1 / norms.x_length
    grad_across = tl.where(y.across == 0, 0.0, grad * cosine / extent / y.across)
    y_across = grad_across + grad_outward * outward.in_across
    x_across = (grad_outward * outward.in_turn - grad_across * y.along) * per_length
    grad_length = grad_outward * outward.in_length + grad * widening * outward.log_reach_in_length
    x_along = x_across * y.of_x + grad_length * per_length
    y_along = y_across * y.of_x + grad_outward * outward.in_along * per_length
    of_aperture = tl.where(widening == 0, 0.0, widening * (0.5 / ball.c + outward.log_reach_in_c))
    nothing, of_y = tl.zeros_like(excess), _if_outside(excess, -ray_k(ball, norms) * y_along)
    return Coefficients(
        result=multiple(_if_outside(excess, excess)),
        grad_x=Vector(
            nothing, _if_outside(excess, x_along), _if_outside(excess, x_across * y.of_s)
        ),
        grad_y=Vector(nothing, of_y, _if_outside(excess, y_across * y.of_s + y_along)),
        grad_c=_if_outside(
            excess, grad_outward * norms.x_length * outward.in_c + grad * of_aperture
        ),
    )


@row_op(gives="number", k=ray_k)
def cone_energy(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    y, length = ray_parts(norms, dots, ray_k(ball, norms)), norms.x_length
    a = 1 / (margin_of(ball, norms.xx).value + 0 * margin_of(ball, norms.yy).value)
    pull, growth = ball.c * length * a, (1 + ball.c * norms.xx) * a
    gap2, in_along = y.beyond * y.beyond + y.across * y.across, 1 - 2 * pull * y.beyond
    outward = _Outward(
        value=y.beyond - pull * gap2,
        in_along=in_along,
        in_length=-in_along - gap2 * ball.c * growth * a,
        in_c=-gap2 * a * a,
        in_across=-2 * pull,
        in_turn=1 + 2 * pull * length,
        reach=2 * length * a,
        log_reach_in_length=growth / length,
        log_reach_in_c=norms.xx * a,
    )
    return _energy(outward, y, ball, norms, g.x)


@row_op(gives="number", k=ray_k)
def lorentz_cone_energy(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    """Here outward = along g_x - |x| g_y, with the heights g.

    That cancels on the parent's side of the origin, where a factored form takes over.
    """
    y, length = ray_parts(norms, dots, ray_k(ball, norms)), norms.x_length
    heights, across2 = pair(ball, norms.xx, norms.yy), y.across * y.across
    forth, back = y.along * heights.g_x, length * heights.g_y
    per_sum = 1 / (forth + back)
    factored = y.beyond * ((y.along + length) * per_sum) - ball.c * norms.xx * per_sum * across2
    value = tl.where(y.along > 0, factored, forth - back)
    cosh = cosh_of(ball.root_c * hypotenuse(value, y.across))
    outward = _Outward(
        value=value,
        in_along=cosh / heights.g_y,
        in_length=-cosh / heights.g_x,
        in_c=-0.5 * (across2 + y.along * (value / heights.g_x)) / heights.g_y,
        in_across=-ball.c * length / heights.g_y,
        in_turn=heights.g_x,
        reach=length,
        log_reach_in_length=1 / length,
        log_reach_in_c=tl.zeros_like(length),
    )
    return _energy(outward, y, ball, norms, g.x)
