"""The definitions of the row ops and of the Möbius matvec. `rows` finds a formula by its name."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference import ball, cones, hyperboloid
from hyperbolic.kernels.reference.parts import Computation, Part, nan_unless


def expmap0(u: Tensor, c: Tensor, floored: bool) -> Tensor:
    return ball.exp0(u, c)


def logmap0(x: Tensor, c: Tensor, floored: bool) -> Tensor:
    return ball.log0(x, ball.margin(x, c, floored), c)


def project(x: Tensor, c: Tensor, floored: bool) -> Tensor:
    """Pass on a NaN in x or c, which the clip that follows would hide. That clip does the rest."""
    return nan_unless((c * x).isfinite().all(-1, keepdim=True), x)


def dist0(x: Tensor, c: Tensor, floored: bool) -> Tensor:
    return ball.distance(x, ball.margin(x, c, floored), c, squared=False)


def expmap(x: Tensor, u: Tensor, c: Tensor, floored: bool) -> Tensor:
    margin = ball.signed_margin(x, c, floored)
    step = u / ball.inside(margin, floored)
    target = ball.exp0(step, c), ball.exp0_margin(step, c)
    return ball.add(x, margin, *target, c, floored)


def logmap(x: Tensor, y: Tensor, c: Tensor, floored: bool) -> Tensor:
    return ball.log(x, ball.margin(x, c, floored), y, ball.margin(y, c, floored), c)


def mobius_add(x: Tensor, y: Tensor, c: Tensor, floored: bool) -> Tensor:
    margin_x, margin_y = (ball.signed_margin(point, c, floored) for point in (x, y))
    return ball.add(x, margin_x, y, margin_y, c, floored)


def dist(x: Tensor, y: Tensor, c: Tensor, floored: bool) -> Tensor:
    margins = ball.margin(x, c, floored) * ball.margin(y, c, floored)
    return ball.distance(x - y, margins, c, squared=False)


def lorentz_expmap0(u: Tensor, c: Tensor, floored: bool) -> Tensor:
    return hyperboloid.exp0(u, c)


def lorentz_logmap0(x: Tensor, c: Tensor, floored: bool) -> Tensor:
    return hyperboloid.log0(x, c)


def lorentz_dist0(x: Tensor, c: Tensor, floored: bool) -> Tensor:
    return hyperboloid.distance_from_origin(x, c, squared=False)


def lorentz_dist(x: Tensor, y: Tensor, c: Tensor, floored: bool) -> Tensor:
    return lorentz_dist0(hyperboloid.offset_between(x, y, c).at_origin, c, floored)


def lorentz_expmap(x: Tensor, u: Tensor, c: Tensor, floored: bool) -> Tensor:
    return hyperboloid.exp(x, u, c)


def lorentz_logmap(x: Tensor, y: Tensor, c: Tensor, floored: bool) -> Tensor:
    return hyperboloid.log(x, y, c)


def lorentz_gyroadd(x: Tensor, y: Tensor, c: Tensor, floored: bool) -> Tensor:
    return hyperboloid.add(x, y, c)


_GIVES_POINT: list[Callable[..., Tensor]] = [expmap0, project, expmap, mobius_add]
_ALL: list[Callable[..., Tensor]] = [*_GIVES_POINT, logmap0, dist0, logmap, dist]
_ALL += [lorentz_expmap0, lorentz_logmap0, lorentz_dist0, lorentz_dist]
_ALL += [lorentz_expmap, lorentz_logmap, lorentz_gyroadd]
_ROW_OPS = {op.__name__: op for op in _ALL}


def _clipped(point: Tensor, c: Tensor, eps: float, dtype: torch.dtype, may_leave: bool) -> Tensor:
    """Clip the point, and keep it inside after rounding. Only the clip is differentiated."""
    if eps > 0 or may_leave:
        point = ball.cap(point, c, 1 - eps)
    return ball.keep_inside(point, c, dtype)


def rows(
    x: Tensor,
    y: Tensor | None,
    c: Tensor,
    op: str,
    gives_number: bool,
    geometry: str,
    floored: bool,
    eps: float,
    min_radius: float,
    aperture_scale: float,
) -> Computation:
    dtype = working_dtype(x) if gives_number else x.dtype

    def compute(x: Tensor, y: Tensor | None, c: Tensor) -> Tensor:
        c = c[:, None] if c.ndim else c
        if op == "cone_energy":
            assert y is not None
            return cones.energy(x, y, c, geometry, min_radius, aperture_scale)
        function = _ROW_OPS[op if geometry == "ball" else f"{geometry}_{op}"]
        result = function(x, c, floored) if y is None else function(x, y, c, floored)
        if function not in _GIVES_POINT:
            return result
        return _clipped(result, c, eps, dtype, may_leave=floored or function is project)

    shape = (x.shape[0], 1 if gives_number else x.shape[1])
    return Computation((x, y, c), shape, dtype, [Part(compute)])


def residual(x: Tensor, y: Tensor, weight: Tensor, c: Tensor) -> Computation:
    def compute(x: Tensor, y: Tensor, weight: Tensor, c: Tensor) -> Tensor:
        weight = nan_unless(weight >= 0, weight)
        weight, c = (v[:, None] if v.ndim else v for v in (weight, c))
        return hyperboloid.residual(x, y, weight, c)

    return Computation((x, y, weight, c), x.shape, x.dtype, [Part(compute)])


def mobius_matvec(
    m: Tensor, x: Tensor, c: Tensor, eps: float, tangent: bool, floored: bool
) -> Computation:
    def compute(m: Tensor, u: Tensor, c: Tensor) -> Tensor:
        if not tangent:
            u = logmap0(u, c, floored)
        elif eps > 0:
            u = ball.cap(u, c, 0.5 * math.log((2 - eps) / eps))  # artanh(1 - eps)
        return _clipped(ball.exp0(u @ m.T, c), c, eps, x.dtype, may_leave=False)

    return Computation((m, x, c), (x.shape[0], m.shape[0]), x.dtype, [Part(compute)])
