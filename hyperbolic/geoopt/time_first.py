"""The hyperboloid's maps in geoopt's layout: the time, then space, along the last dimension.

A point's time follows from its space coordinates. It is written but never read, since after
rounding it would contradict them. Each function takes c last, as a 0-d float64 tensor. <u, v> is
the Minkowski inner product, in which the time's term has a minus sign.
"""

import torch
from torch import Tensor

from hyperbolic import lorentz
from hyperbolic._ops.composed import checked_curvature
from hyperbolic._ops.float64.combination import Coefficients, Formula, combine
from hyperbolic._ops.float64.lifting import are_low
from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference.ball import norm2
from hyperbolic.kernels.reference.hyperboloid import dot

# A few steps of arithmetic leave a tangent vector this many rounding errors from orthogonal.
_TANGENT_ULPS = 8
_MIN_SQUARED_LENGTH = 1e-30  # For a vector this short, sinh(z) / z rounds to 1.
_LONGEST_STEP = 350  # The square of a longer step's cosh would overflow.
_LOW = 64  # The textbook formulas lose up to the fourth power of a point's height in precision.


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

    def formula(xx: Tensor, xu: Tensor, uu: Tensor, u_time: Tensor, c: Tensor) -> Coefficients:
        """The step is u + k x, and the result cosh(z) x + the step times sinh(z) / z."""
        time = _time(xx, c)
        k = 0.0 if is_tangent else c * _excess(xx, xu, uu, time, u_time, u.dtype)
        along = xu + k * xx
        step_time = along / time
        squared = uu + k * (xu + along) - step_time * step_time
        z = (c * squared).clamp(_MIN_SQUARED_LENGTH, _LONGEST_STEP**2).sqrt()
        cosh, growth = z.cosh(), z.sinh() / z
        return Coefficients([cosh + growth * k, growth], cosh * time + growth * step_time)

    if _has_digits_to_spare(x, c):
        return _combined(formula, [x, u], c, x.dtype)
    start = x.double()
    step = u[..., 1:].double() if is_tangent else _projected(start, u, c)
    return _point(lorentz.expmap(start[..., 1:], step, c=c), c, x.dtype)


def logmap(x: Tensor, y: Tensor, c: Tensor) -> Tensor:
    dtype = working_dtype(x) if _has_digits_to_spare(x, c) else torch.float64
    start = x[..., 1:].to(dtype)
    return _tangent(start, lorentz.logmap(start, y[..., 1:].to(dtype), c=c), c, x.dtype)


def transp(x: Tensor, y: Tensor, v: Tensor, c: Tensor) -> Tensor:
    """Carry v from x to y, as v + <y, v> (x + y) / (1 / c - <x, y>), which is finite at y = x."""

    def formula(
        xx: Tensor, xy: Tensor, xv: Tensor, yy: Tensor, yv: Tensor, vv: Tensor, v_time: Tensor,
        c: Tensor,
    ) -> Coefficients:  # fmt: skip
        """The tangent part of v is v + k x."""
        x_time, y_time = _time(xx, c), _time(yy, c)
        k = c * _excess(xx, xv, vv, x_time, v_time, v.dtype)
        along = (yv - xv) + k * (xy - xx) - (y_time - x_time) * (xv + k * xx) / x_time
        factor = along / (1 / c + x_time * y_time - xy)
        return Coefficients([factor, factor, 1.0], v_time + factor * (x_time + y_time))

    if _has_digits_to_spare(x, c) and _has_digits_to_spare(y, c):
        return _combined(formula, [x, y, v], c, v.dtype)
    start, end = _point(x[..., 1:], c), _point(y[..., 1:], c)
    space = start[..., 1:]
    # <x, v> is 0, so y - x may stand for y, and keeps the terms small on a short step.
    along = _inner(end - start, _tangent(space, _projected(start, v, c), c))
    minus_inner = (c.sqrt() * dist(start, end, c)).cosh() / c
    return (v + along / (1 / c + minus_inner) * (start + end)).to(v.dtype)


def transp0(y: Tensor, v: Tensor, c: Tensor) -> Tensor:
    """Do as `transp` does, from the origin. There a tangent vector is its space coordinates."""

    def formula(yy: Tensor, yv: Tensor, _: Tensor, v_time: Tensor, c: Tensor) -> Coefficients:
        return Coefficients([c * yv / (1 + (1 + c * yy).sqrt()), 1.0], v_time + c.sqrt() * yv)

    return _combined(formula, [y, v], c, v.dtype)


def transp0back(x: Tensor, v: Tensor, c: Tensor) -> Tensor:
    """Do as `transp` does, to the origin. Its product with a vector needs only that one's time."""

    def formula(xx: Tensor, xv: Tensor, vv: Tensor, v_time: Tensor, c: Tensor) -> Coefficients:
        height, root_c = (1 + c * xx).sqrt(), c.sqrt()
        of_x = c * _excess(xx, xv, vv, height / root_c, v_time, v.dtype)
        along = (xv + of_x * xx) / height  # This is the tangent part's time over sqrt(c).
        return Coefficients([-c * along / (1 + height), 1.0], v_time - root_c * along)

    return _combined(formula, [x, v], c, v.dtype)


def egrad2rgrad(x: Tensor, grad: Tensor, c: Tensor) -> Tensor:
    def formula(xx: Tensor, xv: Tensor, _: Tensor, v_time: Tensor, c: Tensor) -> Coefficients:
        time = _time(xx, c)
        of_x = c * (xv + time * v_time)
        return Coefficients([of_x, 1.0], (xv + of_x * xx) / time)

    return _combined(formula, [x, grad], c, grad.dtype)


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


def _time(xx: Tensor, c: Tensor) -> Tensor:
    return (1 / c + xx).sqrt()


def _point(space: Tensor, c: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    """Return the point that has these space coordinates, with its time first."""
    c = checked_curvature(c, space)
    return combine(lambda xx, c: Coefficients([1.0], _time(xx, c)), [space], [c], dtype)


def _tangent(x: Tensor, v: Tensor, c: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    """Return the tangent vector at a point, given the space coordinates of both."""

    def formula(xx: Tensor, xv: Tensor, _: Tensor, c: Tensor) -> Coefficients:
        return Coefficients([0.0, 1.0], xv / _time(xx, c))

    return combine(formula, [x, v], [checked_curvature(c, x)], dtype)


def _projected(x: Tensor, v: Tensor, c: Tensor) -> Tensor:
    """Return the space coordinates of the part of v that is tangent at x."""

    def formula(xx: Tensor, xv: Tensor, vv: Tensor, v_time: Tensor, c: Tensor) -> Coefficients:
        return Coefficients([c * _excess(xx, xv, vv, _time(xx, c), v_time, v.dtype), 1.0])

    return _combined(formula, [x, v], c, torch.float64)


def _excess(
    xx: Tensor, xv: Tensor, vv: Tensor, time: Tensor, v_time: Tensor, dtype: torch.dtype
) -> Tensor:
    """Return <x, v>, which is 0 for a tangent vector, from products of the space coordinates."""
    of_times = time * v_time
    inner = xv - of_times
    # The projection would multiply mere rounding by x's time squared, so that much counts as 0.
    with torch.no_grad():
        terms = xx.sqrt() * vv.sqrt() + of_times.abs()
        rounding = inner * (inner.abs() <= _TANGENT_ULPS * torch.finfo(dtype).eps * terms)
    return inner - rounding.detach()


def _combined(formula: Formula, vectors: list[Tensor], c: Tensor, dtype: torch.dtype) -> Tensor:
    """Combine some points and then a tangent vector. The formula also gets its time, and c."""
    return combine(formula, vectors, [checked_curvature(c, vectors[0])], dtype, have_times=True)


def _has_digits_to_spare(x: Tensor, c: Tensor) -> bool:
    """Return whether the textbook formulas, in float64, are exact in the dtype of these points."""
    return x.dtype != torch.float64 and are_low(x[..., 1:], c, "lorentz", _LOW)
