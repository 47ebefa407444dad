"""Maps of the form v -> scale(|v|, c) v, which move a point along its ray from the origin.

Throughout, `length` is |v|, z = sqrt(c) |v|, and zz is its square.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import log1p, margin_of
from hyperbolic.kernels.triton.rows.structs import Ball, Coefficients, GDots, Vector
from hyperbolic.kernels.triton.types import Tile


class Radial(NamedTuple):
    scale: Tile
    slope: Tile  # the derivative of scale × |v| in |v|
    d_norm2: Tile  # the scale's derivative in |v|²
    d_c: Tile  # the scale's derivative in c


@triton.jit
def radial_of(
    scale: Tile, slope: Tile, use_series: Tile, series: Tile, length: Tile, c: Tile
) -> Radial:
    """Complete a `Radial`. Every scale depends on zz alone, so its slope gives its derivatives.

    For a small zz that formula cancels, and `series` is the scale's derivative in zz.
    """
    bend = 0.5 * (slope - scale)
    d_norm2 = tl.where(use_series, c * series, bend / (length * length))
    return Radial(scale, slope, d_norm2, tl.where(use_series, length * length * series, bend / c))


@triton.jit
def multiple(base: Tile) -> Vector:
    """Return the combination that has only the base vector."""
    return Vector(tl.zeros_like(base), base, tl.zeros_like(base))


@triton.jit
def radial_map(radial: Radial, scale: Tile, g: GDots) -> Coefficients:
    """Return the coefficients of a map. Only the result takes `scale`, which obeys the ceiling."""
    grad_x = Vector(radial.scale, 2 * g.x * radial.d_norm2, tl.zeros_like(radial.scale))
    return Coefficients(multiple(scale), grad_x, grad_x, g.x * radial.d_c)


@triton.jit
def distance_to_origin(log: Radial, length: Tile, g: GDots, UNIT: tl.constexpr) -> Coefficients:
    """Return the length of a point's logmap0. At the origin, lengths are UNIT times the norm."""
    grad_x = multiple(tl.where(length == 0, 0.0, UNIT * g.x * log.slope / length))
    result, grad_c = multiple(UNIT * length * log.scale), UNIT * g.x * length * log.d_c
    return Coefficients(result, grad_x, grad_x, grad_c)


@triton.jit
def exp_scale(length: Tile, ball: Ball, clip: Tile) -> Radial:
    """Return the scale of the ball's expmap0, tanh(z) / z, with tanh(z) capped at `clip`."""
    z = ball.root_c * length
    zz, left = z * z, tl.exp(-2 * z)
    series = -1 / 3 + zz * (4 / 15 + zz * (-17 / 105 + zz * (248 / 2835)))
    near = 1 + zz * (-1 / 3 + zz * (2 / 15 + zz * (-17 / 315 + zz * (62 / 2835))))
    clipped = 1 - left > clip * (1 + left)
    use_series = (zz < 2.0**-10) & ~clipped
    far = tl.where(clipped, clip, 1 - left) / tl.where(clipped, z, z + left * z)
    scale = tl.where(use_series, near, far)
    slope = tl.where(clipped, 0.0, 4 * left / ((1 + left) * (1 + left)))
    return radial_of(scale, slope, use_series, series, length, ball.c)


@triton.jit
def log_scale(length: Tile, norm2: Tile, ball: Ball) -> Radial:
    """Return the scale of the ball's logmap0, artanh(z) / z, as asinh(z / sqrt(margin)) / z."""
    margin, z = margin_of(ball, norm2), ball.root_c * length
    zz, a, root = z * z, 1 / margin.value, tl.where(margin.slope == 0, z, 1.0)
    scale = tl.where(z < 2.0**-30, 1.0, log1p(2 * z * (root + z) * a) / (2 * z))
    slope = 1 / tl.where(margin.slope == 0, z + 0 * a, margin.value)
    series = 1 / 3 + zz * (2 / 5 + zz * (3 / 7 + zz * (4 / 9 + zz * (5 / 11))))
    return radial_of(scale, slope, zz < 2.0**-10, series, length, ball.c)


@triton.jit
def cap_scale(length: Tile, ball: Ball, limit: Tile) -> Radial:
    """Return the scale that caps z at `limit`."""
    z = ball.root_c * length
    within = z <= limit
    scale = tl.where(within, 1.0, limit / z)
    return radial_of(scale, within.to(z.dtype), within, tl.zeros_like(z), length, ball.c)


@triton.jit
def keep_inside(length: Tile, ball: Ball) -> Tile:
    """Return the factor that keeps a point of this length inside the ball once it is rounded.

    It is no part of any map, so it has no derivative.
    """
    radius = ball.root_c * length
    return tl.where(radius > ball.ceiling, ball.ceiling / radius, 1.0)
