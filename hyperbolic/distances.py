"""Distances between all pairs of points."""

import math
from collections.abc import Sequence

from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks, choice
from hyperbolic._core.bypass import register_in_both
from hyperbolic._core.library import Op
from hyperbolic._core.schema import Schema
from hyperbolic._core.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Cdist, Geometry, Gradients, Space, working_dtype
from hyperbolic.kernels.reference import pairs
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import Tuning


class _Cdist(Op[Cdist]):
    schema = Schema(
        "cdist",
        Cdist,
        tensors=("Tensor x", "Tensor? y", "Tensor c"),
        options=("bool squared", "bool floored"),
        differentiable=("x", "y", "c"),
        batched=("x", "y"),
    )

    def prefers_triton(self, call: Cdist, tuning: Tuning) -> bool:
        return choice.triton_for_cdist(call, tuning)

    def reference(self, call: Cdist) -> Computation:
        return pairs.cdist(call)

    def allocate(self, call: Cdist, needs: Sequence[bool]) -> Gradients:
        return (call.x.new_empty(call.shape, dtype=working_dtype(call.x)),)

    def forward(self, backend: Backend, call: Cdist, needs: Sequence[bool]) -> Gradients:
        return (backend.cdist(call),)

    def eager_forward(self, backend: Backend, call: Cdist, needs: Sequence[bool]) -> Gradients:
        gaps = backend.room_for_gaps(call.x, call.y)
        return backend.cdist(call, gaps=gaps), gaps

    def backward(
        self, backend: Backend, call: Cdist, needs: Sequence[bool], grad: Tensor, saved: Gradients
    ) -> Gradients:
        return backend.cdist_backward(call, grad, needs=needs, gaps=saved[0] if saved else None)


_cdist = register_in_both(_Cdist())


def as_batch(x: Tensor, batch: Sequence[int]) -> Tensor:
    if x.ndim == 3 and len(batch) == 1 and x.shape[0] == batch[0]:
        return x
    return x.expand(*batch, *x.shape[-2:]).reshape(math.prod(batch), *x.shape[-2:])


def cdist(
    x: Tensor, y: Tensor | None = None, *, c: CurvatureLike = 1.0, squared: bool = False
) -> Tensor:
    """Poincaré distances from each point of x (..., N, D) to each of y (..., M, D): (..., N, M).

    Batch dimensions broadcast. Without y, x is paired with itself in half the time, and the result
    is exactly symmetric.
    """
    return all_pairs(x, y, c, bool(squared), floored=False)


def checked_batch(x: Tensor, y: Tensor | None) -> Sequence[int]:
    """The batch shape of two sets of points that are to be paired."""
    checks.points("x", x, "(..., N, D)")
    if y is None:
        return x.shape[:-2]
    checks.points("y", y, "(..., M, D)")
    checks.alike("y", y, x)
    checks.same_width("y", y, x)
    return checks.broadcast("the batch of y", y.shape[:-2], x.shape[:-2])


def all_pairs(
    x: Tensor,
    y: Tensor | None,
    c: CurvatureLike | Space,
    squared: bool,
    floored: bool,
    geometry: Geometry = "ball",
) -> Tensor:
    batch = checked_batch(x, y)
    c = after_checking(curvature.as_tensor(c, x), geometry, x=x, y=y)
    x, y = as_batch(x, batch), None if y is None else as_batch(y, batch)
    out = _cdist[geometry](Cdist(x, y, Space(c, 0.0, floored, geometry), squared))
    return out if len(batch) == 1 else out.view(*batch, *out.shape[1:])
