"""Our replacements for the functions of `geoopt.manifolds.stereographic.math`.

Each returns None where geoopt's function is to run. As in geoopt, only `project` clips its result.
"""

from collections.abc import Sequence

from geoopt.manifolds.stereographic import math as geoopt_math
from torch import Tensor

from hyperbolic.geoopt import ball
from hyperbolic.geoopt.ball import curvature_of, row_op
from hyperbolic.geoopt.replacing import replacement_in
from hyperbolic.geoopt.routing import squeezed

replaces = replacement_in(geoopt_math)


@replaces
def project(x: Tensor, *, k: Tensor, dim: int = -1, eps: float = -1) -> Tensor | None:
    if eps >= 1:
        return None
    return row_op("project", curvature_of(k), {"the input x": x}, dim, eps < 0 or float(eps))


@replaces
def dist(x: Tensor, y: Tensor, *, k: Tensor, keepdim: bool = False, dim: int = -1) -> Tensor | None:
    return squeezed(row_op("dist", curvature_of(k), {"x": x, "y": y}, dim), dim, keepdim)


@replaces
def dist0(x: Tensor, *, k: Tensor, keepdim: bool = False, dim: int = -1) -> Tensor | None:
    return squeezed(row_op("dist0", curvature_of(k), {"x": x}, dim), dim, keepdim)


@replaces
def dist2plane(
    x: Tensor,
    p: Tensor,
    a: Tensor,
    *,
    k: Tensor,
    keepdim: bool = False,
    signed: bool = False,
    scaled: bool = False,
    dim: int = -1,
) -> Tensor | None:
    out = ball.dist2plane(curvature_of(k), x, p, a, dim, signed=signed, scaled=scaled)
    return squeezed(out, dim, keepdim)


@replaces
def expmap(x: Tensor, u: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return row_op("expmap", curvature_of(k), {"x": x, "u": u}, dim)


@replaces
def expmap0(u: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return row_op("expmap0", curvature_of(k), {"u": u}, dim)


@replaces
def logmap(x: Tensor, y: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return row_op("logmap", curvature_of(k), {"x": x, "y": y}, dim)


@replaces
def logmap0(y: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return row_op("logmap0", curvature_of(k), {"y": y}, dim)


@replaces
def mobius_add(x: Tensor, y: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return row_op("mobius_add", curvature_of(k), {"x": x, "y": y}, dim)


@replaces
def mobius_sub(x: Tensor, y: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return row_op("mobius_add", curvature_of(k), {"x": x, "y": -y}, dim)


@replaces
def mobius_matvec(m: Tensor, x: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return ball.mobius_matvec(curvature_of(k), m, x, dim, project=False)


@replaces
def mobius_scalar_mul(r: Tensor, x: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return ball.scalar_mul(curvature_of(k), r, x, dim, project=False)


@replaces
def mobius_pointwise_mul(w: Tensor, x: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return ball.pointwise_mul(curvature_of(k), w, x, dim, project=False)


@replaces
def parallel_transport(
    x: Tensor, y: Tensor, v: Tensor, *, k: Tensor, dim: int = -1
) -> Tensor | None:
    return ball.transp(curvature_of(k), x, y, v, dim)


@replaces
def parallel_transport0(y: Tensor, v: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return ball.transp0(curvature_of(k), y, v, dim)


@replaces
def parallel_transport0back(x: Tensor, v: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return ball.transp0back(curvature_of(k), x, v, dim)


@replaces
def egrad2rgrad(x: Tensor, grad: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return ball.egrad2rgrad(curvature_of(k), x, grad, dim)


@replaces
def weighted_midpoint(
    xs: Tensor,
    weights: Tensor | None = None,
    *,
    k: Tensor,
    reducedim: Sequence[int] | None = None,
    dim: int = -1,
    keepdim: bool = False,
    lincomb: bool = False,
    posweight: bool = False,
) -> Tensor | None:
    options = {"keepdim": keepdim, "lincomb": lincomb, "posweight": posweight, "project": False}
    return ball.weighted_midpoint(curvature_of(k), xs, weights, reducedim, dim, **options)
