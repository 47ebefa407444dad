"""Ops on single points or aligned pairs of them. Inputs broadcast; `dim` holds the coordinates.

A map that is given an `eps` clips its result to radius (1 - eps) / sqrt(c). With or without one,
the result lies strictly inside the ball after it is rounded to its dtype.
"""

from torch import Tensor

from hyperbolic._core.checks import PROJECTION_MARGIN, margin_if_given
from hyperbolic._core.rows import apply
from hyperbolic.curvature import CurvatureLike


def expmap0(
    u: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, eps: float | None = None
) -> Tensor:
    """The exponential map at the origin, clipped only if `eps` is given."""
    return apply("expmap0", {"u": u}, c, dim, margin_if_given(eps))


def expmap(
    x: Tensor, u: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, eps: float | None = None
) -> Tensor:
    """The exponential map of the tangent vector u at x, clipped only if `eps` is given."""
    return apply("expmap", {"x": x, "u": u}, c, dim, margin_if_given(eps))


def logmap0(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """The tangent vector at the origin that `expmap0` takes to x."""
    return apply("logmap0", {"x": x}, c, dim)


def logmap(x: Tensor, y: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """The tangent vector at x that `expmap` takes to y."""
    return apply("logmap", {"x": x, "y": y}, c, dim)


def mobius_add(
    x: Tensor, y: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, eps: float | None = None
) -> Tensor:
    """x ⊕ y, clipped only if `eps` is given."""
    return apply("mobius_add", {"x": x, "y": y}, c, dim, margin_if_given(eps))


def project(
    x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, eps: float | None = None
) -> Tensor:
    """x clipped to radius (1 - eps) / sqrt(c), with 1e-5 for no `eps`. x may lie outside."""
    return apply("project", {"the input x": x}, c, dim, PROJECTION_MARGIN if eps is None else eps)


def dist(
    x: Tensor, y: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, keepdim: bool = False
) -> Tensor:
    """The distance between aligned points. A broadcast of each x against each y runs as `cdist`."""
    out = apply("dist", {"x": x, "y": y}, c, dim)
    return out if keepdim else out.squeeze(dim)


def dist0(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, keepdim: bool = False) -> Tensor:
    """The distance from the origin."""
    out = apply("dist0", {"x": x}, c, dim)
    return out if keepdim else out.squeeze(dim)
