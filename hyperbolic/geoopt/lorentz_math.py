"""Our replacements for the functions of `geoopt.manifolds.lorentz.math`.

Each returns None where geoopt's function is to run. No point's time is read, so zeros can stand for
the origin.
"""

from functools import partial

from geoopt.manifolds.lorentz import math as geoopt_math
from torch import Tensor, zeros_like

from hyperbolic.geoopt import time_first
from hyperbolic.geoopt.lorentz import along
from hyperbolic.geoopt.replacing import replacement_in
from hyperbolic.geoopt.routing import squeezed

replaces = replacement_in(geoopt_math)


@replaces
def dist(x: Tensor, y: Tensor, *, k: Tensor, keepdim: bool = False, dim: int = -1) -> Tensor | None:
    return squeezed(along(time_first.dist, k, {"x": x, "y": y}, dim), dim, keepdim)


@replaces
def dist0(x: Tensor, *, k: Tensor, keepdim: bool = False, dim: int = -1) -> Tensor | None:
    return squeezed(along(time_first.dist0, k, {"x": x}, dim), dim, keepdim)


@replaces
def expmap(x: Tensor, u: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return along(partial(time_first.expmap, is_tangent=True), k, {"x": x, "u": u}, dim)


@replaces
def expmap0(u: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return along(time_first.expmap0, k, {"u": u}, dim)


@replaces
def logmap(x: Tensor, y: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return along(time_first.logmap, k, {"x": x, "y": y}, dim)


@replaces
def logmap0(y: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return along(time_first.logmap0, k, {"y": y}, dim)


@replaces
def logmap0back(x: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return along(time_first.logmap, k, {"x": x, "y": zeros_like(x)}, dim)


@replaces
def parallel_transport(
    x: Tensor, y: Tensor, v: Tensor, *, k: Tensor, dim: int = -1
) -> Tensor | None:
    return along(time_first.transp, k, {"x": x, "y": y, "v": v}, dim)


@replaces
def parallel_transport0(y: Tensor, v: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return along(time_first.transp0, k, {"y": y, "v": v}, dim)


@replaces
def parallel_transport0back(x: Tensor, v: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return along(time_first.transp0back, k, {"x": x, "v": v}, dim)


@replaces
def egrad2rgrad(x: Tensor, grad: Tensor, *, k: Tensor, dim: int = -1) -> Tensor | None:
    return along(time_first.egrad2rgrad, k, {"x": x, "grad": grad}, dim)
