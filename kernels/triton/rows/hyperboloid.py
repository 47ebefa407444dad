"""The formulas of the row ops on the hyperboloid. `structs.py` names their vectors.

Of the `Ball` that they get, they read only c. Throughout, z is sqrt(c) times a length, and zz is
its square. `geometries/hyperboloid.py` explains the s and the S of a pair of points.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.geometries import hyperboloid
from hyperbolic.kernels.triton.geometries.hyperboloid import asinh_ratio, cosh_of, pair
from hyperbolic.kernels.triton.rows import radial, row_op
from hyperbolic.kernels.triton.rows.radial import Radial, multiple, radial_map, radial_of
from hyperbolic.kernels.triton.rows.ray import ray_k, ray_parts
from hyperbolic.kernels.triton.rows.structs import Ball, Coefficients, GDots, Norms, SDots, Vector
from hyperbolic.kernels.triton.types import Tile


@triton.jit
def _capped(z: Tile) -> Tile:
    """Cap z. Beyond this a point is out of range, and an infinite scale would turn 0 into NaN."""
    return tl.where(z > 350, 350.0, z)


@triton.jit
def _sinh_ratio_series(zz: Tile) -> Tile:
    """Return sinh(z) / z, for a small z."""
    return 1 + zz * (1 / 6 + zz * (1 / 120 + zz * (1 / 5040 + zz * (1 / 362880))))


@triton.jit
def _sinh_bend_series(zz: Tile) -> Tile:
    """Return the derivative of sinh(z) / z in z², for a small z."""
    return 1 / 6 + zz * (1 / 60 + zz * (1 / 1680 + zz * (1 / 90720)))


@triton.jit
def sinh_scale(length: Tile, ball: Ball) -> Radial:
    """Return the exponential map at the origin, for a vector of this length."""
    z = ball.root_c * length
    zz, growth = z * z, tl.exp(_capped(z))
    near, series = _sinh_ratio_series(zz), _sinh_bend_series(zz)
    scale = tl.where(zz < 2.0**-10, near, 0.5 * (growth - 1 / growth) / z)
    return radial_of(scale, 0.5 * (growth + 1 / growth), zz < 2.0**-10, series, length, ball.c)


@triton.jit
def asinh_scale(length: Tile, ball: Ball) -> Radial:
    """Return the logarithmic map at the origin, for a point of this length."""
    z = ball.root_c * length
    zz, cosh = z * z, cosh_of(z)
    series = -1 / 6 + zz * (3 / 20 + zz * (-15 / 112 + zz * (35 / 288 - zz * (315 / 2816))))
    return radial_of(asinh_ratio(z, cosh), 1 / cosh, zz < 2.0**-10, series, length, ball.c)


@row_op(gives="x")
def lorentz_expmap0(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    exp = sinh_scale(norms.x_length, ball)
    return radial_map(exp, exp.scale, g)


@row_op(gives="x")
def lorentz_logmap0(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    log = asinh_scale(norms.x_length, ball)
    return radial_map(log, log.scale, g)


@row_op(gives="number")
def lorentz_dist0(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    return radial.distance_to_origin(asinh_scale(norms.x_length, ball), norms.x_length, g, 1)


@triton.jit
def height_k(ball: Ball, norms: Norms) -> Tile:
    """Return the k with which s measures the distance of x and y."""
    return pair(ball, norms.xx, norms.yy).k


@row_op(gives="number", k=height_k)
def lorentz_dist(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    heights = pair(ball, norms.xx, norms.yy)
    found, corrected = hyperboloid.exact(ball, heights, dots.s_length, dots.ys)
    of_x, nothing = g.x * found.per_gap * found.prescale, tl.zeros_like(found.d)
    # The combination for x's gradient has no term in y, so y is written as (s - x) / k.
    of_y, shift = of_x * corrected.k, corrected.shift / corrected.k
    return Coefficients(
        result=multiple(found.d),
        grad_x=Vector(nothing, -of_x * shift, of_x + of_x * shift),
        grad_y=Vector(nothing, of_y * corrected.shift, of_y),
        grad_c=g.x * found.slope_in_c,
    )


@row_op(gives="x", k=height_k)
def lorentz_logmap(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    """Return (y - cosh x) asinh(z) / z, where z = sqrt(c) S and cosh = sqrt(1 + z²).

    In terms of the true s nothing cancels: y - cosh x = -(g_y / g_x) (s + c (x · s) x).
    """
    heights = pair(ball, norms.xx, norms.yy)
    true, c, k = hyperboloid.correct(ball, heights, dots.s_length, dots.ys), ball.c, heights.k
    z, ss = ball.root_c * true.sinh, true.across * true.across + true.along * true.along
    zz, cosh, ratio, shift = z * z, cosh_of(z), -1 / k, true.shift / k
    shortening = asinh_ratio(z, cosh)
    of_x, of_s = -ratio * (c * (ss - k * true.ys) - shift), -ratio * (1 + shift)

    series = -1 / 3 + zz * (2 / 15 + zz * (-8 / 105 + zz * (16 / 315 - zz * (128 / 3465))))
    bend = tl.where(z < 1 / 16, series, (1 - shortening * cosh) / z / z)
    turn = (of_x * g.x + of_s * g.s) * bend - shortening * g.x
    along_s = c * turn * ratio
    return Coefficients(
        result=Vector(tl.zeros_like(z), shortening * of_x, shortening * of_s),
        grad_x=Vector(-shortening * cosh, -along_s * shift, along_s * (1 + shift)),
        grad_y=Vector(shortening, -c * turn * true.shift, -c * turn),
        grad_c=0.5 * turn * ratio * ss,
    )


@triton.jit
def _is_far(ball: Ball, norms: Norms) -> Tile:
    return (ball.c * norms.xx > 1) & (ball.c * norms.yy > 1)


@triton.jit
def _expmap_k(ball: Ball, norms: Norms) -> Tile:
    return tl.where(_is_far(ball, norms), ray_k(ball, norms), 1.0)


@triton.jit
def _sinh(z: Tile) -> Tile:
    """Return sinh(z). Near 0, only its absolute error is small."""
    return 0.5 * (tl.exp(z) - tl.exp(-z))


@row_op(gives="x", k=_expmap_k)
def lorentz_expmap(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    """Return cosh(z) x + y sinh(z) / z, where z is sqrt(c) times the length of the step y at x.

    Far from the origin, a radial step has coordinates much larger than its length, beside which its
    sideways part would be lost. There y is taken in its parts along the ray through x and across it
    (`ray.py`). Elsewhere s is just x + y.
    """
    c, is_far, k, length = ball.c, _is_far(ball, norms), _expmap_k(ball, norms), norms.x_length
    u, height2 = ray_parts(norms, dots, k), 1 + c * norms.xx
    height, lean = tl.sqrt(height2), c * norms.xy / height2
    # `outward` is the length of the step's part along the ray.
    outward, across2 = u.along / height, u.across * u.across
    step2 = tl.where(is_far, across2 + outward * outward, norms.yy - lean * norms.xy)
    step = tl.sqrt(tl.where(step2 < 0, 0.0, step2))
    z = ball.root_c * step
    zz, capped = z * z, _capped(z)
    cosh = 0.5 * (tl.exp(capped) + tl.exp(-capped))
    growth = tl.where(zz < 2.0**-10, _sinh_ratio_series(zz), _sinh(capped) / z)
    bend = tl.where(zz < 2.0**-10, _sinh_bend_series(zz), 0.5 * (cosh - growth) / zz)

    # On a long step inward the two terms cancel, so what is left along the ray is found directly.
    radius = ball.root_c * length * asinh_ratio(ball.root_c * length, height)
    sideways = across2 / (step - outward) * height * growth
    inward = _sinh(radius - capped) / ball.root_c + sideways
    ahead = tl.where((outward < 0) & (z > 1), inward, cosh * length + growth * u.along)
    of_x = tl.where(is_far, ahead / length + growth * u.of_x, cosh - growth)

    # w is half the gradient in y of the step's squared length.
    w_x = tl.where(is_far, u.of_x + u.along / (height2 * length), -1 - lean)
    w_s_beside_y = tl.where(is_far, u.of_s + w_x, -lean)
    ww = tl.where(is_far, across2 + outward * outward / height2, step2 - lean * norms.xy / height2)
    grad_zz = 0.5 * growth * g.x + bend * g.y
    of_w = 2 * c * grad_zz
    return Coefficients(
        result=Vector(tl.zeros_like(z), of_x, growth * u.of_s),
        grad_x=Vector(cosh, -of_w * lean * w_x, -of_w * lean * u.of_s),
        grad_y=Vector(growth, -of_w * k * w_x, of_w * w_s_beside_y),
        grad_c=grad_zz * ww,
    )
