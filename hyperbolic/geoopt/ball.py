"""geoopt's operations on the ball, computed by our ops, for `manifolds.py` and `ball_math.py`.

Each public function has the meaning of its namesake in geoopt. It returns None if our ops cannot
serve the call, and the caller then falls back to geoopt's code.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from hyperbolic._core import modes
from hyperbolic._ops import mobius_matvec as matvec
from hyperbolic._ops import rows
from hyperbolic._ops.composed import checked_curvature, on_rows
from hyperbolic.geoopt import planes, routing
from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference.ball import margin
from hyperbolic.kernels.reference.steps import ball_transport

# This is our c, which is minus geoopt's k. None stands for a sphere, or for several curvatures.
OptionalC = Tensor | float | None
_MIN_DENOMINATOR = 1e-10  # geoopt moves a midpoint's denominator this far away from 0.


def is_constant(stored: Tensor) -> bool:
    """Return whether a tensor may be replaced by its value: it is 0-d, on the CPU, and not learned.

    It may not be while a CUDA graph is captured, since the values that it takes later matter too.
    """
    is_fixed_number = stored.is_cpu and not stored.ndim and not stored.requires_grad
    return is_fixed_number and modes.are_ordinary((stored,)) and not modes.is_capturing()


def curvature_of(k: Tensor) -> OptionalC:
    """Return c for geoopt's curvature k, or None if k is positive or is not a single number."""
    if modes.may_bypass() and is_constant(k):
        return abs(value) if (value := k.item()) <= 0 else None
    return -k if k.numel() == 1 and k <= 0 else None


def _eps(x: Tensor, project: bool | float) -> float:
    """Return `project` if it is a margin, else geoopt's margin for x if it is true, or else 0."""
    if type(project) is float:
        return project
    return 0.0 if not project else 4e-3 if x.dtype == torch.float32 else 1e-5


def row_op(
    op: str, c: OptionalC, inputs: dict[str, Tensor], dim: int, project: bool | float = False
) -> Tensor | None:
    """Run the row op named `op`. Inputs of one shape and dtype skip the routing, to save time."""
    x, *others = inputs.values()
    needs_no_routing = type(c) is float and dim == -1 and x.ndim > 0
    for y in others:
        needs_no_routing = needs_no_routing and y.dtype == x.dtype and y.shape == x.shape
    if not needs_no_routing:
        if (found := routing.for_kernel(c, (x, *others), dim)) is None:
            return None
        c, (x, *others) = found
        inputs = dict(zip(inputs, (x, *others), strict=True))
    assert c is not None
    return rows.apply(op, inputs, c, dim, "ball", _eps(x, project), True, op in ("dist", "dist0"))


def mobius_matvec(c: OptionalC, m: Tensor, x: Tensor, dim: int, project: bool) -> Tensor | None:
    is_plain = m.ndim == 2 and dim in (-1, x.ndim - 1)
    if not is_plain or (found := routing.for_kernel(c, (m, x), -1)) is None:
        return None
    c, (m, x) = found
    return matvec.multiply(m, x, c, _eps(x, project), tangent=False, floored=True)


def dist2plane(
    c: OptionalC, x: Tensor, p: Tensor, a: Tensor, dim: int, *, signed: bool, scaled: bool
) -> Tensor | None:
    found = routing.for_kernel(c, (x, p, a), dim)
    if found is None or not planes.meet_several_planes(x, p, a):
        return None
    c, (x, p, a) = found
    return planes.distances(x, p, a, c, dim, signed=signed, scaled=scaled)


def _scaled_at_origin(
    w: Tensor | float, x: Tensor, c: Tensor | float, dim: int, dtype: torch.dtype, project: bool
) -> Tensor:
    """Return expmap0(w * logmap0(x)) in `dtype`."""
    u = (w * rows.apply("logmap0", {"x": x}, c, dim, "ball", floored=True)).to(dtype)
    return rows.apply("expmap0", {"u": u}, c, dim, "ball", _eps(u, project), floored=True)


def pointwise_mul(c: OptionalC, w: Tensor, x: Tensor, dim: int, project: bool) -> Tensor | None:
    """Multiply the coordinates of x by w, in the tangent space at the origin."""
    if (found := routing.for_kernel(c, (x,), dim)) is None:
        return None
    c, (x,) = found
    shape = torch.broadcast_shapes(getattr(w, "shape", ()), x.shape)
    if shape[dim] != x.shape[dim] or (dim >= 0 and len(shape) > x.ndim):
        return None
    return _scaled_at_origin(w, x.to(working_dtype(x)), c, dim, torch.result_type(w, x), project)


def scalar_mul(c: OptionalC, r: Tensor, x: Tensor, dim: int, project: bool) -> Tensor | None:
    """Scale x by r. An r that varies along `dim` is no scalar, so it falls back to geoopt."""
    shape, at = getattr(r, "shape", ()), dim - x.ndim if dim >= 0 else dim
    return None if len(shape) >= -at and shape[at] != 1 else pointwise_mul(c, r, x, dim, project)


def transp(c: OptionalC, x: Tensor, y: Tensor, v: Tensor, dim: int) -> Tensor | None:
    """Carry v from x to y. This has no kernel, and is computed in float64 by PyTorch."""
    if (found := routing.for_kernel(c, (x, y, v), dim)) is None:
        return None
    c, (x, y, v) = found
    out = on_rows(ball_transport, {"x": x, "y": y, "v": v}, c, dim, "ball")
    return out.to(x.dtype).contiguous()


def _rescaled(
    c: OptionalC, x: Tensor, v: Tensor, dim: int, of_margin: Callable[[Tensor], Tensor]
) -> Tensor | None:
    """Return v times a function of x's margin, 1 - c|x|². Only that factor needs float64."""
    if (found := routing.for_kernel(c, (x, v), dim)) is None:
        return None
    c, (x, v) = found
    factor = on_rows(lambda x, c: of_margin(margin(x, c, floored=True)), {"x": x}, c, dim, "ball")
    return (v * factor.to(working_dtype(v))).to(v.dtype)


def transp0(c: OptionalC, y: Tensor, v: Tensor, dim: int) -> Tensor | None:
    return _rescaled(c, y, v, dim, torch.positive)


def transp0back(c: OptionalC, x: Tensor, v: Tensor, dim: int) -> Tensor | None:
    return _rescaled(c, x, v, dim, torch.reciprocal)


def egrad2rgrad(c: OptionalC, x: Tensor, grad: Tensor, dim: int) -> Tensor | None:
    return _rescaled(c, x, grad, dim, lambda margin: (margin / 2).square())


def weighted_midpoint(
    c: OptionalC,
    xs: Tensor,
    weights: Tensor | None,
    reducedim: Sequence[int] | None,
    dim: int,
    *,
    keepdim: bool,
    lincomb: bool,
    posweight: bool,
    project: bool,
) -> Tensor | None:
    """Return the midpoint of xs over the dimensions `reducedim`.

    The sums go through einsum, which turns weights that broadcast, as those of attention or of a
    graph do, into a matrix product.
    """
    weights = xs.new_ones(()) if weights is None else weights
    rank = max(xs.ndim, weights.ndim + 1)
    reducedim = range(xs.ndim - 1) if reducedim is None else reducedim
    summed = sorted({at % rank for at in reducedim if -rank <= at < rank} - {rank - 1})
    is_last = dim == -1 or dim == weights.ndim == xs.ndim - 1
    found = routing.for_kernel(c, (xs,), dim)
    if found is None or not is_last or not 0 < len(summed) == len(reducedim):
        return None
    c, (xs,) = found
    dtype = torch.result_type(xs, weights)
    c, x = checked_curvature(c, xs), xs.double()[(None,) * (rank - xs.ndim)]
    weights, all_dims = weights.double()[(None,) * (rank - 1 - weights.ndim)], list(range(rank))

    def total(weights: Tensor, values: Tensor) -> Tensor:
        kept = [at for at in all_dims if at not in summed]
        return torch.einsum(weights, all_dims[:-1], values, all_dims, kept)

    gamma, sizes = 2 / margin(x, c, floored=True), weights.abs() if posweight else weights
    denominator = total(sizes, gamma - 1)
    denominator = denominator + torch.where(denominator < 0, -1.0, 1.0) * _MIN_DENOMINATOR
    doubled = total(weights, gamma * x) / denominator
    factor = 0.5 * total(sizes, torch.ones_like(gamma)) if lincomb else 0.5
    out = _scaled_at_origin(factor, doubled, c, -1, dtype, project)
    for at in summed if keepdim else ():
        out = out.unsqueeze(at)
    return out
