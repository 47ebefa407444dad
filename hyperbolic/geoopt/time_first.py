"""The hyperboloid's maps in geoopt's layout: the time, then space, along the last dimension.

A point's time follows from its space coordinates. It is written but never read, since after
rounding it would contradict them. Each function takes c last, as a 0-d float64 tensor. <u, v> is
the Minkowski inner product, in which the time's term has a minus sign.
"""

import torch
from torch import Tensor

from hyperbolic import lorentz
from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference.ball import norm2
from hyperbolic.kernels.reference.hyperboloid import dot

# A few steps of arithmetic leave a tangent vector this many rounding errors from orthogonal.
_TANGENT_ULPS = 8
_MIN_SQUARED_LENGTH = 1e-30  # For a vector this short, sinh(z) / z rounds to 1.


def dist(x: Tensor, y: Tensor, c: Tensor) -> Tensor:
    return lorentz.dist(x[..., 1:], y[..., 1:], c=c, keepdim=True)


def dist0(x: Tensor, c: Tensor) -> Tensor:
    return lorentz.dist0(x[..., 1:], c=c, keepdim=True)


def expmap0(u: Tensor, c: Tensor) -> Tensor:
    """Map vectors at the origin to points, even if they are not tangent.

    A tangent vector at the origin has the time 0, but geoopt accepts any, and models rely on that.
    The time then shortens the vector's Minkowski length, and that length sets the factor by which
    its space coordinates grow. So only the length goes through our map.
    """
    dtype = working_dtype(u)
    space = u[..., 1:].to(dtype)
    squared = norm2(space).double()
    length = (squared - u[..., :1].double().square()).clamp(min=_MIN_SQUARED_LENGTH).sqrt()
    growth = (lorentz.expmap0(length, c=c) / length).clamp(max=torch.finfo(dtype).max)
    time = (1 / c + squared * growth * growth).sqrt()
    return torch.cat([time.to(dtype), space * growth.to(dtype)], -1).to(u.dtype)


def logmap0(y: Tensor, c: Tensor) -> Tensor:
    return torch.nn.functional.pad(lorentz.logmap0(y[..., 1:], c=c), (1, 0))


def expmap(x: Tensor, u: Tensor, c: Tensor, *, is_tangent: bool) -> Tensor:
    """Follow the geodesic from x along u. Unless `is_tangent`, first project u to be tangent."""
    start = x[..., 1:].double()
    step = u[..., 1:].double() if is_tangent else _projected(_point(start, c), u, c)
    return _point(lorentz.expmap(start, step, c=c), c).to(x.dtype)


def logmap(x: Tensor, y: Tensor, c: Tensor) -> Tensor:
    start = x[..., 1:].double()
    step = lorentz.logmap(start, y[..., 1:].double(), c=c)
    return _tangent(_point(start, c), step).to(x.dtype)


def transp(x: Tensor, y: Tensor, v: Tensor, c: Tensor) -> Tensor:
    """Carry v from x to y, as v + <y, v> (x + y) / (1 / c - <x, y>), which is finite at y = x."""
    start, end = _point(x[..., 1:].double(), c), _point(y[..., 1:].double(), c)
    # <x, v> is 0, so y - x may stand for y, and keeps the terms small on a short step.
    along = _inner(end - start, _tangent(start, _projected(start, v, c)))
    minus_inner = (c.sqrt() * dist(start, end, c)).cosh() / c
    return (v + along / (1 / c + minus_inner) * (start + end)).to(v.dtype)


def egrad2rgrad(x: Tensor, grad: Tensor, c: Tensor) -> Tensor:
    point, wide = _point(x[..., 1:].double(), c), grad.double()
    return _tangent(point, wide[..., 1:] + c * dot(point, wide) * point[..., 1:]).to(grad.dtype)


def excess(u: Tensor, v: Tensor, expected: Tensor | float) -> Tensor:
    """Return how much further <u, v> is from `expected` than rounding can explain, in float64.

    Far from the origin, the rounding of the product's terms is much larger than the product. Unlike
    the maps, this reads the time.
    """
    u, v = (t if t.is_floating_point() else t.double() for t in (u, v))
    wide_u, wide_v = u.detach().double(), v.detach().double()
    # A time is computed from a sum over the coordinates, whose error grows with their number.
    rounding = max(
        _TANGENT_ULPS / 2 * torch.finfo(t.dtype).eps
        + u.shape[-1] ** 0.5 * torch.finfo(working_dtype(t)).eps
        for t in (u, v)
    )
    terms = (wide_u * wide_v).abs().sum(-1, keepdim=True)
    return (_inner(wide_u, wide_v) - expected).abs() - rounding * terms


def _inner(u: Tensor, v: Tensor) -> Tensor:
    return dot(u[..., 1:], v[..., 1:]) - u[..., :1] * v[..., :1]


def _point(space: Tensor, c: Tensor) -> Tensor:
    """Return the point that has these space coordinates, with its time first."""
    return torch.cat([lorentz.time(space, c=c, keepdim=True), space], -1)


def _tangent(x: Tensor, space: Tensor) -> Tensor:
    """Return the tangent vector at x that has these space coordinates."""
    return torch.cat([dot(x[..., 1:], space) / x[..., :1], space], -1)


def _projected(x: Tensor, v: Tensor, c: Tensor) -> Tensor:
    """Return the space coordinates of the part of v that is tangent at x, in float64 as x is."""
    wide = v.double()
    excess = _inner(x, wide)
    # The projection would multiply mere rounding by x's time squared, so that much counts as 0.
    terms = (x.detach() * wide.detach()).abs().sum(-1, keepdim=True)
    is_rounding = excess.abs() <= _TANGENT_ULPS * torch.finfo(v.dtype).eps * terms
    excess = excess - torch.where(is_rounding, excess.detach(), 0)
    return wide[..., 1:] + c * excess * x[..., 1:]
