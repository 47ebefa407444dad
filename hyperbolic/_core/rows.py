"""The one op behind all row ops, and the shaping of its inputs."""

import math
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks, outer
from hyperbolic._core.bypass import register_in_both
from hyperbolic._core.clipping import register_clipping
from hyperbolic._core.library import Op
from hyperbolic._core.schema import Schema
from hyperbolic._core.settings import settings
from hyperbolic._core.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Gradients, Rows, Space, empty_row_result
from hyperbolic.kernels.reference import rows
from hyperbolic.kernels.reference.parts import Computation

_POINTS = "x", "y", "parent", "child"


class _Rows(Op[Rows]):
    schema = Schema(
        "rows",
        Rows,
        tensors=("Tensor x", "Tensor? y", "Tensor c"),
        options=("str op", "float eps", "bool floored"),
        differentiable=("x", "y", "c"),
        batched=("x", "y"),
    )

    def reference(self, call: Rows) -> Computation:
        return rows.rows(call)

    def allocate(self, call: Rows, needs: Sequence[bool]) -> Gradients:
        return (empty_row_result(call.op, call.x),)

    def forward(self, backend: Backend, call: Rows, needs: Sequence[bool]) -> Gradients:
        return (backend.rows(call),)

    def backward(
        self, backend: Backend, call: Rows, needs: Sequence[bool], grad: Tensor, saved: Gradients
    ) -> Gradients:
        return backend.rows_backward(call, grad, needs=needs)


class _Cones(_Rows):
    schema = replace(_Rows.schema, name="cones", options=("str op", "float min_radius"))


_rows, _cones = register_in_both(_Rows(), register_clipping), register_in_both(_Cones())


def as_rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def checked_dim(inputs: dict[str, Tensor], dim: int) -> tuple[int, int]:
    """The inputs' greatest rank, and `dim` counted from the end, where broadcast shapes line up."""
    rank = 0
    for name, value in inputs.items():
        checks.points(name, value)
        rank = max(rank, value.ndim)
    if not -rank <= dim < rank:
        raise IndexError(f"dim must be from {-rank} to {rank - 1}, got {dim}")
    return rank, dim % rank - rank


def with_dim_last(inputs: dict[str, Tensor], rank: int, dim: int) -> dict[str, Tensor]:
    return {name: v[(None,) * (rank - v.ndim)].movedim(dim, -1) for name, v in inputs.items()}


def apply(
    op: str,
    inputs: dict[str, Tensor],
    c: CurvatureLike | Space,
    dim: int,
    eps: float | None = 0.0,
    floored: bool = False,
    geometry: Geometry = "ball",
    min_radius: float = 0.0,
) -> Tensor:
    """Run a row op. Inputs with the names of points must be in the ball, and others need not."""
    rank, dim = checked_dim(inputs, dim)
    if op == "dist":
        inputs = outer.without_repeats(inputs, dim)
    if dim != -1:
        inputs = with_dim_last(inputs, rank, dim)

    (_, x), *others = inputs.items()
    c = curvature.as_tensor(c, x)
    if settings.strict:
        c = after_checking(c, geometry, **{name: inputs.get(name) for name in _POINTS})
    y = None
    for name, y in others:
        checks.alike(name, y, x)
        checks.same_width(name, y, x)
        if y.shape != x.shape:
            shape = checks.broadcast(name, y.shape, x.shape)
            if op == "dist" and (out := outer.distances(x, y, c, floored, geometry)) is not None:
                return out.movedim(-1, dim)
            x, y = x.expand(shape), y.expand(shape)
        y = as_rows(y)

    space = Space(c, checks.clip_margin(eps, x), floored, geometry, min_radius)
    out = (_cones if op == "cone_energy" else _rows)[geometry](Rows(as_rows(x), y, space, op))
    if rank != 2:
        out = out.view(*x.shape[:-1], out.shape[1])
    return out if dim == -1 else out.movedim(-1, dim)
