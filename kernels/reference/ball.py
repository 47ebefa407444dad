"""The reference formulas of the Poincaré ball, on float64 vectors along the last dimension.

A number that belongs to a vector keeps that dimension, as (..., 1). The margin of a point x is
1 - c|x|², which is 1 at the origin and 0 on the boundary.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels.interface import CEILINGS, MARGIN_FLOOR
from hyperbolic.kernels.reference.parts import nan_unless

# These are the coefficients of asinh(z) / z and tanh(z) / z as power series in z². The series are
# used for z² below `_SERIES_BELOW`, where the quotients' derivatives cancel. That includes c = 0.
_SERIES_BELOW = 1e-2
ASINH = [(-1) ** k * math.comb(2 * k, k) / (4**k * (2 * k + 1)) for k in range(9)]
_TANH = [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075]
_TANH += [-929569 / 638512875, 6404582 / 10854718875]


class Size(NamedTuple):
    """A vector's size in two forms: `squared` is smooth at 0, and `length` never overflows."""

    squared: Tensor
    length: Tensor

    def times(self, factor: Tensor) -> "Size":
        """Return the size of the vector times a factor that is at least 0."""
        return Size(self.squared * factor * factor, self.length * factor)


def norm2(v: Tensor) -> Tensor:
    """Return the squared Euclidean length of v."""
    return (v * v).sum(-1, keepdim=True)


def size(v: Tensor) -> Size:
    """Return the size of v. The length is found from a rescaled v, and has the gradient 0 at 0."""
    unit = v.detach().abs().sum(-1, keepdim=True)
    is_zero = unit == 0
    length = (norm2(v / (unit + is_zero)) + is_zero).sqrt() * unit
    return Size(norm2(v), length)


def inside(margin: Tensor, floored: bool = False) -> Tensor:
    """Replace a margin that is not positive by NaN, or with `floored` by `MARGIN_FLOOR`."""
    if floored:
        return torch.where(margin <= 0, MARGIN_FLOOR, margin)
    return nan_unless(margin > 0, margin)


def margin(x: Tensor, c: Tensor, floored: bool) -> Tensor:
    """Return 1 - c|x|². For a point that is not inside the ball, see `inside`."""
    return inside(1 - c * norm2(x), floored)


def _leading_bits(value: Tensor, extent: Tensor) -> Tensor:
    """Round to a grid of about 2⁻²⁵ `extent`, on which products and their sums are exact."""
    return (value + 2**28 * extent) - 2**28 * extent


def signed_margin(x: Tensor, c: Tensor, floored: bool) -> Tensor:
    """Return 1 - c|x|² without the rounding of |x|², which a long step of `expmap` would magnify.

    With `floored` the result may be negative. Otherwise a point outside the ball gives NaN.
    """
    rough, x, c = 1 - c * norm2(x), x.detach(), c.detach()
    part = _leading_bits(x, size(x).length)
    high, low = norm2(part), ((x - part) * (x + part)).sum(-1, keepdim=True)
    c_part, top = _leading_bits(c, c), _leading_bits(high, high)
    exact = (1 - c_part * top) - (c_part * (high - top) + (c - c_part) * high + c * low)
    signed = exact + (rough - rough.detach())
    return signed if floored else inside(signed)


def _scaled_length(v: Size, c: Tensor, is_used: Tensor) -> Tensor:
    """Return z = sqrt(c) |v|, but 1 where it is unused: its derivatives are infinite at 0."""
    return torch.where(is_used, c, 1).sqrt() * torch.where(is_used, v.length, 1)


def ratio_of(f: Callable[[Tensor], Tensor], series: Sequence[float], v: Size, c: Tensor) -> Tensor:
    """Return f(z) / z for z = sqrt(c) |v|. For a small z, evaluate `series` in z² instead."""
    is_small = c * v.length * v.length < _SERIES_BELOW
    zz = c * torch.where(is_small & v.squared.isfinite(), v.squared, 0)
    near_zero = torch.zeros_like(zz)
    for coefficient in reversed(series):
        near_zero = near_zero * zz + coefficient
    z = _scaled_length(v, c, ~is_small)
    return torch.where(is_small, near_zero, f(z) / z)


def distance(gap: Tensor, margins: Tensor, c: Tensor, squared: bool) -> Tensor:
    """Return the distance of x and y, from their gap x - y and the product of their margins."""
    r = size(gap).times(margins.rsqrt())
    ratio = 2 * ratio_of(torch.asinh, ASINH, r, c)
    return r.squared * ratio * ratio if squared else r.length * ratio


def exp0(u: Tensor, c: Tensor) -> Tensor:
    """Return the exponential map at the origin, which is u tanh(z) / z for z = sqrt(c) |u|."""
    return u * ratio_of(torch.tanh, _TANH, size(u), c)


def exp0_margin(u: Tensor, c: Tensor) -> Tensor:
    """Return the margin of exp0(u), which is sech² z, even where exp0(u) rounds to the boundary."""
    is_small = c * norm2(u) < _SERIES_BELOW
    decay = torch.exp(-2 * _scaled_length(size(u), c, ~is_small))
    return torch.where(is_small, 1 - c * norm2(exp0(u, c)), 4 * decay / (1 + decay) ** 2)


def log0(x: Tensor, margin_x: Tensor, c: Tensor) -> Tensor:
    """Return the logarithmic map at the origin, by artanh z = asinh(z / sqrt(1 - z²))."""
    stretch = margin_x.rsqrt()
    return x * stretch * ratio_of(torch.asinh, ASINH, size(x).times(stretch), c)


def log(x: Tensor, margin_x: Tensor, y: Tensor, margin_y: Tensor, c: Tensor) -> Tensor:
    """Return the logarithmic map of y at x.

    Its direction is that of -x ⊕ y. Its length comes from the gap and the margins, as a distance
    does, since -x ⊕ y itself may round to the boundary.
    """
    q, margins = c * norm2(y - x), margin_x * margin_y
    ratio = ratio_of(torch.asinh, ASINH, size(y - x).times(margins.rsqrt()), c)
    return (margin_x * (y - x) - q * x) * ratio / (margin_y * (1 + q / margins).sqrt())


def add(
    x: Tensor, margin_x: Tensor, y: Tensor, margin_y: Tensor, c: Tensor, floored: bool
) -> Tensor:
    """Return x ⊕ y, in a form in which no sum cancels. It holds for negative margins too."""
    q = c * norm2(x + y)
    return (margin_x * (x + y) + q * x) / inside(margin_x * margin_y + q, floored)


def cap(v: Tensor, c: Tensor, limit: float) -> Tensor:
    """Shorten v so that sqrt(c) |v| is at most `limit`."""
    extent = size(v)
    is_over = c.sqrt() * extent.length > limit
    return v * torch.where(is_over, limit / _scaled_length(extent, c, is_over), 1)


def keep_inside(point: Tensor, c: Tensor, dtype: torch.dtype) -> Tensor:
    """Leave room to round to `dtype`. That is no part of any map, so it has no derivative."""
    return point + (cap(point, c, CEILINGS[dtype]) - point).detach()
