"""The row ops of csrc/formulas/hyperboloid_ops.h. Of the ball that they get, they read only c."""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.geometries.hyperboloid import asinh_ratio, cosh_of, exact, pair
from hyperbolic.kernels.triton.rows.radial import Radial, multiple, radial_map, radial_of
from hyperbolic.kernels.triton.rows.shapes import (
    Ball,
    Coefficients,
    Combination,
    GradDots,
    MixDots,
    Norms,
)
from hyperbolic.kernels.triton.types import Tile


@triton.jit
def _sinh_scale(length: Tile, ball: Ball) -> Radial:
    z = ball.root_c * length
    # Beyond 690 the result overflows anyway, and an infinite scale would make NaN of each 0.
    zz, growth = z * z, tl.exp(tl.where(z > 690, 690.0, z))
    near = 1 + zz * (1 / 6 + zz * (1 / 120 + zz * (1 / 5040 + zz * (1 / 362880))))
    series = 1 / 6 + zz * (1 / 60 + zz * (1 / 1680 + zz * (1 / 90720)))
    scale = tl.where(zz < 2.0**-10, near, 0.5 * (growth - 1 / growth) / z)
    return radial_of(scale, 0.5 * (growth + 1 / growth), zz < 2.0**-10, series, length, ball.c)


@triton.jit
def _asinh_scale(length: Tile, ball: Ball) -> Radial:
    z = ball.root_c * length
    zz, cosh = z * z, cosh_of(z)
    series = -1 / 6 + zz * (3 / 20 + zz * (-15 / 112 + zz * (35 / 288 - zz * (315 / 2816))))
    return radial_of(asinh_ratio(z, cosh), 1 / cosh, zz < 2.0**-10, series, length, ball.c)


@triton.jit
def lorentz_expmap0(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    radial = _sinh_scale(norms.x_length, ball)
    return radial_map(radial, radial.scale, g)


@triton.jit
def lorentz_logmap0(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    radial = _asinh_scale(norms.x_length, ball)
    return radial_map(radial, radial.scale, g)


@triton.jit
def lorentz_dist0(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    length = norms.x_length
    log = _asinh_scale(length, ball)
    grad_x = multiple(tl.where(length == 0, 0.0, g.x * log.slope / length))
    return Coefficients(multiple(length * log.scale), grad_x, grad_x, g.x * length * log.d_c)


@triton.jit
def lorentz_dist_k(ball: Ball, norms: Norms) -> Tile:
    return pair(ball, norms.xx, norms.yy).k


@triton.jit
def lorentz_dist(ball: Ball, norms: Norms, mix: MixDots, g: GradDots) -> Coefficients:
    found, mended = exact(ball, pair(ball, norms.xx, norms.yy), mix.s_length, mix.ys)
    of_x, nothing = g.x * found.per_gap * found.lift, tl.zeros_like(found.d)
    # x's gradient cannot name y, which is (s - x) / k.
    of_y, shift = of_x * mended.k, mended.shift / mended.k
    return Coefficients(
        result=multiple(found.d),
        grad_x=Combination(nothing, -of_x * shift, of_x + of_x * shift),
        grad_y=Combination(nothing, of_y * mended.shift, of_y),
        grad_c=g.x * found.slope_in_c,
    )
