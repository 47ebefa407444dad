"""Ops on single points or aligned pairs of them. Inputs broadcast; `dim` holds the coordinates."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from hyperbolic import _checks
from hyperbolic._autograd import register
from hyperbolic._library import Op
from hyperbolic._strict import after_checking
from hyperbolic.kernels.interface import Backend, Gradients, empty_row_result
from hyperbolic.kernels.reference import rows
from hyperbolic.kernels.reference.parts import Computation


class _Rows(Op):
    name = "rows"
    tensors = ("Tensor x", "Tensor? y", "Tensor c")
    options = ("str op", "float eps")
    differentiable = (0, 1, 2)
    batched = (0, 1)

    def reference(self, *arguments: Any) -> Computation:
        return rows.rows(*arguments)

    def allocate(self, needs: Sequence[bool], *arguments: Any) -> Gradients:
        x, _, _, op, _ = arguments
        return (empty_row_result(op, x),)

    def forward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        return (backend.rows(*arguments),)

    def backward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        return backend.rows_backward(*arguments, needs=needs)


_rows = register(_Rows())


def as_rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _apply(
    op: str, inputs: dict[str, Tensor], c: float | Tensor, dim: int, eps: float | None = 0.0
) -> Tensor:
    """Run a row op. By their names, `u` is any vector, and `x` and `y` must be in the ball."""
    for name, value in inputs.items():
        _checks.points(name, value)
    rank = max([value.ndim for value in inputs.values()])
    if not -rank <= dim < rank:
        raise IndexError(f"dim must be from {-rank} to {rank - 1}, got {dim}")
    dim = dim % rank - rank  # counted from the end, where broadcast shapes line up
    if dim != -1:
        inputs = {n: v[(None,) * (rank - v.ndim)].movedim(dim, -1) for n, v in inputs.items()}

    (_, x), *others = inputs.items()
    c = after_checking(_checks.curvature(c, x), x=inputs.get("x"), y=inputs.get("y"))
    y = None
    for name, y in others:
        _checks.alike(name, y, x)
        _checks.same_width(name, y, x)
        if y.shape != x.shape:
            shape = _checks.broadcast(name, y.shape, x.shape)
            x, y = x.expand(shape), y.expand(shape)
        y = as_rows(y)

    out = _rows(as_rows(x), y, c, op, _checks.clip_margin(eps, x))
    if rank != 2:
        out = out.view(*x.shape[:-1], out.shape[1])
    return out if dim == -1 else out.movedim(-1, dim)


def expmap0(
    u: Tensor, *, c: float | Tensor = 1.0, dim: int = -1, eps: float | None = None
) -> Tensor:
    """The exponential map at the origin, clipped to radius (1 - eps) / sqrt(c)."""
    return _apply("expmap0", {"u": u}, c, dim, eps)


def expmap(
    x: Tensor, u: Tensor, *, c: float | Tensor = 1.0, dim: int = -1, eps: float | None = None
) -> Tensor:
    """The exponential map of the tangent vector u at x, clipped to radius (1 - eps) / sqrt(c)."""
    return _apply("expmap", {"x": x, "u": u}, c, dim, eps)


def dist0(x: Tensor, *, c: float | Tensor = 1.0, dim: int = -1, keepdim: bool = False) -> Tensor:
    """The distance from the origin."""
    out = _apply("dist0", {"x": x}, c, dim)
    return out if keepdim else out.squeeze(dim)
