"""The reference formulas of the hyperboloid, on float64 space coordinates along the last dimension.

A number that belongs to a point keeps that dimension, as (..., 1). `g` is a point's `height`. Far
from the origin the textbook formulas cancel. So these split a vector into its part along the ray
from the origin through a point and its part across that ray, and treat the two separately.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels.reference.ball import ASINH, margin, norm2, ratio_of, size

_SINH = [1 / math.factorial(2 * k + 1) for k in range(7)]  # the series of sinh(z) / z in z²
_FLAT = 2.0**-130  # Up to this c|x|², float64 cannot tell the space from a flat one.
_LONGEST_STEP = 350  # Beyond this a point is out of range, and infinity would make NaN of each 0.


class Offset(NamedTuple):
    """Where x lies as seen from y, as two vectors of length sinh(sqrt(c) d) / sqrt(c)."""

    at_origin: Tensor  # the point x, after the translation that takes y to the origin
    at_y: Tensor  # the tangent vector at y


def dot(u: Tensor, v: Tensor) -> Tensor:
    """Return the Euclidean inner product of u and v."""
    return (u * v).sum(-1, keepdim=True)


def height(x: Tensor, c: Tensor) -> Tensor:
    """Return g = sqrt(1 + c|x|²), which is sqrt(c) times the time coordinate."""
    return (1 + c * norm2(x)).sqrt()


def _split_mantissa(value: Tensor) -> tuple[Tensor, Tensor]:
    """Split a number into two terms of 26 bits each, whose products are exact (Dekker's method)."""
    high = (value * (2**27 + 1)) - (value * (2**27 + 1) - value)
    return high, value - high


def _minus_multiple(x: Tensor, k: Tensor, y: Tensor) -> Tensor:
    """Return x - k y, without the rounding error of the product."""
    product = k * y
    (k_high, k_low), (y_high, y_low) = _split_mantissa(k.detach()), _split_mantissa(y.detach())
    error = (k_high * y_high - product.detach()) + k_high * y_low + k_low * y_high + k_low * y_low
    return (x - product) - error


def split_along(v: Tensor, k: Tensor, ray: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the ray's length and direction, and the parts of v - k ray along it and across it.

    The caller chooses k so that little of v is left. The part across is then accurate even if it is
    tiny beside v.
    """
    length, rest = norm2(ray).sqrt(), _minus_multiple(v, k, ray)
    direction = ray / length
    along = dot(rest, direction)
    return length, direction, along, rest - along * direction


def offset(x: Tensor, g_x: Tensor, y: Tensor, g_y: Tensor, c: Tensor) -> Offset:
    """Return where x lies as seen from y, given the heights of both."""
    k = g_x / g_y
    s = x - k * y
    ys = dot(y, s)
    apart = Offset(s + y * (c * ys / (1 + g_y)), s + y * (c * ys))
    if y.shape[-1] == 0:  # Points of width 0 have no ray to be split along.
        return apart

    # For a close pair, the rounding of k can be most of s. That error lies along y, so the part of
    # the offset along y is found again, in a form that does not cancel.
    is_near = (norm2(s) < k * k * norm2(y)) & (c * norm2(y) > _FLAT)
    x, y = torch.where(is_near, x, 1), torch.where(is_near, y, 1)
    g_x, g_y, k = (torch.where(is_near, v, 1) for v in (g_x, g_y, k.detach()))
    length, direction, along, across = split_along(x, k, y)
    x_along, beyond = along + k * length, along + (k - 1) * length
    spread = x_along * g_y + length * g_x
    radial = beyond * ((x_along + length) / spread) - c * length * (length / spread) * norm2(across)
    near = Offset(across + radial * direction, across + g_y * radial * direction)
    return Offset(*(torch.where(is_near, *both) for both in zip(near, apart, strict=True)))


def offset_between(x: Tensor, y: Tensor, c: Tensor) -> Offset:
    """Return where x lies as seen from y."""
    return offset(x, height(x, c), y, height(y, c), c)


def add(x: Tensor, y: Tensor, c: Tensor) -> Tensor:
    """Return the gyro-sum x ⊕ y, which is y after the translation that takes -x to the origin."""
    return offset_between(y, -x, c).at_origin


def residual(x: Tensor, y: Tensor, weight: Tensor, c: Tensor) -> Tensor:
    """Return the midpoint of x and y, with the weights 1 and `weight`."""
    sinh2 = c * norm2(offset_between(x, y, c).at_origin)  # of sqrt(c) times their distance
    of_x, of_y = 1 / (1 + weight), weight / (1 + weight)
    cosh_less_1 = sinh2 / (1 + (1 + sinh2).sqrt())
    return (of_x * x + of_y * y) / (1 + 2 * of_x * of_y * cosh_less_1).sqrt()


def _distance_per_length(x: Tensor, c: Tensor) -> Tensor:
    """Return the distance of x from the origin, divided by |x|."""
    return ratio_of(_asinh, ASINH, size(x), c)


def _asinh(z: Tensor) -> Tensor:
    """Return asinh(z). torch's derivative squares z, which overflows, so a huge z takes log(2z)."""
    return torch.where(z < 1e100, z.clamp(max=1e100).asinh(), (2 * z).log())


def distance_from_origin(x: Tensor, c: Tensor, squared: bool) -> Tensor:
    """Return the distance of x from the origin, or its square."""
    ratio, extent = _distance_per_length(x, c), size(x)
    distance = extent.length * ratio
    if not squared:
        return distance
    is_zero = extent.length == 0  # There only the sum of squares has the second derivative.
    return torch.where(is_zero, norm2(torch.where(is_zero, x, 0)), distance * distance)


def log0(x: Tensor, c: Tensor) -> Tensor:
    """Return the logarithmic map at the origin."""
    return x * _distance_per_length(x, c)


def log(x: Tensor, y: Tensor, c: Tensor) -> Tensor:
    """Return the logarithmic map of y at x."""
    seen = offset_between(y, x, c)
    return seen.at_y * _distance_per_length(seen.at_origin, c)


def _sinh(z: Tensor) -> Tensor:
    return z.clamp(max=_LONGEST_STEP).sinh()


def exp0(u: Tensor, c: Tensor) -> Tensor:
    """Return the exponential map at the origin, which is u sinh(z) / z for z = sqrt(c) |u|."""
    return u * ratio_of(_sinh, _SINH, size(u), c)


def exp(x: Tensor, u: Tensor, c: Tensor) -> Tensor:
    """Return cosh(z) x + u sinh(z) / z, where z is sqrt(c) times the length of u at x."""
    if x.shape[-1] == 0:
        return x + c * u
    g, xu = height(x, c), dot(x, u)
    # Far out, a radial unit step has coordinates of size g, beside which a sideways one is small.
    is_far = g > 2
    ray, far_g, far_c = (torch.where(is_far, v, 1) for v in (x, g, c))
    k = (xu / norm2(ray)).detach()
    length, direction, along, across = split_along(u, k, ray)
    radial = (along + k * length) / far_g
    # This is u carried to the origin, where its Euclidean length is its length at x.
    step = torch.where(is_far, across + radial * direction, u - x * (c * xu / (g * (1 + g))))

    # A step that would overflow is shortened to the longest that does not.
    z = (c.sqrt() * size(step).length).detach()
    cut = torch.where(z > _LONGEST_STEP, _LONGEST_STEP / z, 1)
    u, step, across, radial = (v * cut for v in (u, step, across, radial))

    extent = size(step)
    growth = ratio_of(_sinh, _SINH, extent, c)
    half = exp0(step / 2, c)
    plain = x * (1 + 2 * c * norm2(half)) + u * growth

    # On a long step inward those two terms cancel. With r for the radius of x, what is left along
    # its ray is sinh(r - z) + (1 - cos(angle)) cosh(r) sinh(z).
    is_inward = is_far & (radial < 0) & (c * extent.length**2 > 1)
    root_c, span = far_c.sqrt(), torch.where(is_inward, extent.length, 1)
    versine = norm2(across) / span / (span + radial.abs())
    back = -_sinh(root_c * span - _asinh(root_c * length)) / root_c
    inward = across * growth + direction * (back + versine * far_g * span * growth)
    return torch.where(is_inward, inward, plain)


def to_ball(x: Tensor, c: Tensor) -> Tensor:
    """Return the point of the Poincaré ball that corresponds to x."""
    return x / (1 + height(x, c))


def from_ball(x: Tensor, c: Tensor) -> Tensor:
    """Return the point of the hyperboloid for a point x of the ball, or NaN if x is outside."""
    return 2 * x / margin(x, c, floored=False)
