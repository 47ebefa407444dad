"""geoopt's calls on the ball of c. Each gives None where only geoopt's own code will do."""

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

MinusK = Tensor | float | None  # None for a sphere, or for several curvatures
_LEAST_TOTAL = 1e-10  # geoopt's, for a midpoint's denominator


def is_constant(stored: Tensor) -> bool:
    """Whether its value is all that matters of this number, and is at hand.

    While a CUDA graph is captured, the values that it takes later matter too.
    """
    is_fixed_number = stored.is_cpu and not stored.ndim and not stored.requires_grad
    return is_fixed_number and modes.are_ordinary((stored,)) and not modes.is_capturing()


def curvature_of(k: Tensor) -> MinusK:
    if modes.may_bypass() and is_constant(k):
        return abs(value) if (value := k.item()) <= 0 else None
    return -k if k.numel() == 1 and k <= 0 else None


def _eps(x: Tensor, project: bool | float) -> float:
    """`project` may be the clip margin itself."""
    if type(project) is float:
        return project
    return 0.0 if not project else 4e-3 if x.dtype == torch.float32 else 1e-5


def row_op(
    op: str, c: MinusK, inputs: dict[str, Tensor], dim: int, project: bool | float = False
) -> Tensor | None:
    x, *others = inputs.values()
    is_usual = type(c) is float and dim == -1 and x.ndim > 0
    for y in others:
        is_usual = is_usual and y.dtype == x.dtype and y.shape == x.shape
    if not is_usual:
        if (found := routing.for_kernel(c, (x, *others), dim)) is None:
            return None
        c, (x, *others) = found
        inputs = dict(zip(inputs, (x, *others), strict=True))
    assert c is not None
    return rows.apply(op, inputs, c, dim, "ball", _eps(x, project), True, op in ("dist", "dist0"))


def mobius_matvec(c: MinusK, m: Tensor, x: Tensor, dim: int, project: bool) -> Tensor | None:
    is_plain = m.ndim == 2 and dim in (-1, x.ndim - 1)
    if not is_plain or (found := routing.for_kernel(c, (m, x), -1)) is None:
        return None
    c, (m, x) = found
    return matvec.multiply(m, x, c, _eps(x, project), tangent=False, floored=True)


def dist2plane(
    c: MinusK, x: Tensor, p: Tensor, a: Tensor, dim: int, *, signed: bool, scaled: bool
) -> Tensor | None:
    found = routing.for_kernel(c, (x, p, a), dim)
    if found is None or not planes.are_many(x, p, a):
        return None
    c, (x, p, a) = found
    return planes.distances(x, p, a, c, dim, signed=signed, scaled=scaled)


def pointwise_mul(c: MinusK, w: Tensor, x: Tensor, dim: int, project: bool) -> Tensor | None:
    """It is the plain product, at the origin."""
    if (found := routing.for_kernel(c, (x,), dim)) is None:
        return None
    c, (x,) = found
    shape = torch.broadcast_shapes(getattr(w, "shape", ()), x.shape)
    if shape[dim] != x.shape[dim] or (dim >= 0 and len(shape) > x.ndim):
        return None
    tangent = w * rows.apply("logmap0", {"x": x.to(working_dtype(x))}, c, dim, "ball", floored=True)
    tangent = tangent.to(torch.result_type(w, x))
    return rows.apply(
        "expmap0", {"u": tangent}, c, dim, "ball", _eps(tangent, project), floored=True
    )


def scalar_mul(c: MinusK, r: Tensor, x: Tensor, dim: int, project: bool) -> Tensor | None:
    """geoopt makes something else of an r that varies along `dim`."""
    shape, at = getattr(r, "shape", ()), dim - x.ndim if dim >= 0 else dim
    return None if len(shape) >= -at and shape[at] != 1 else pointwise_mul(c, r, x, dim, project)


def _composed(
    formula: Callable[..., Tensor], c: MinusK, inputs: dict[str, Tensor], dim: int
) -> Tensor | None:
    if (found := routing.for_kernel(c, tuple(inputs.values()), dim)) is None:
        return None
    c, tensors = found
    out = on_rows(formula, dict(zip(inputs, tensors, strict=True)), c, dim, "ball")
    return out.to(tensors[0].dtype).contiguous()


def transp(c: MinusK, x: Tensor, y: Tensor, v: Tensor, dim: int) -> Tensor | None:
    return _composed(ball_transport, c, {"x": x, "y": y, "v": v}, dim)


def _rescaled(
    c: MinusK, x: Tensor, v: Tensor, dim: int, of_margin: Callable[[Tensor], Tensor]
) -> Tensor | None:
    """v times a function of x's margin, which alone needs float64."""
    if (found := routing.for_kernel(c, (x, v), dim)) is None:
        return None
    c, (x, v) = found
    factor = on_rows(lambda x, c: of_margin(margin(x, c, floored=True)), {"x": x}, c, dim, "ball")
    return (v * factor.to(working_dtype(v))).to(v.dtype)


def transp0(c: MinusK, y: Tensor, v: Tensor, dim: int) -> Tensor | None:
    return _rescaled(c, y, v, dim, torch.positive)


def transp0back(c: MinusK, x: Tensor, v: Tensor, dim: int) -> Tensor | None:
    return _rescaled(c, x, v, dim, torch.reciprocal)


def egrad2rgrad(c: MinusK, x: Tensor, grad: Tensor, dim: int) -> Tensor | None:
    return _rescaled(c, x, grad, dim, lambda margin: (margin / 2).square())


def weighted_midpoint(
    c: MinusK,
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
    """einsum makes a matrix product of weights that broadcast, as attention's or a graph's do."""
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
    weights, every = weights.double()[(None,) * (rank - 1 - weights.ndim)], list(range(rank))

    def total(weights: Tensor, values: Tensor) -> Tensor:
        kept = [at for at in every if at not in summed]
        return torch.einsum(weights, every[:-1], values, every, kept)

    gamma, sizes = 2 / margin(x, c, floored=True), weights.abs() if posweight else weights
    below = total(sizes, gamma - 1)
    doubled = total(weights, gamma * x) / (below + torch.where(below < 0, -1.0, 1.0) * _LEAST_TOTAL)
    factor = 0.5 * total(sizes, torch.ones_like(gamma)) if lincomb else 0.5
    tangent = (factor * rows.apply("logmap0", {"x": doubled}, c, -1, "ball", floored=True)).to(
        dtype
    )
    out = rows.apply("expmap0", {"u": tangent}, c, -1, "ball", _eps(tangent, project), floored=True)
    for at in summed if keepdim else ():
        out = out.unsqueeze(at)
    return out
