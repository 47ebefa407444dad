"""Distances between all pairs of points."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from hyperbolic import _checks, curvature
from hyperbolic._autograd import register
from hyperbolic._library import Op, fills_gram_tiles
from hyperbolic._strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Gradients, working_dtype
from hyperbolic.kernels.reference import pairs
from hyperbolic.kernels.reference.parts import Computation


class _Cdist(Op):
    name = "cdist"
    tensors = ("Tensor x", "Tensor? y", "Tensor c")
    options = ("bool squared", "bool floored")
    differentiable = (0, 1, 2)
    batched = (0, 1)

    def suits_tensor_cores(self, *arguments: Any) -> bool:
        x, y = arguments[:2]
        return fills_gram_tiles(min(x.shape[1], (x if y is None else y).shape[1]), x.shape[2])

    def reference(self, *arguments: Any) -> Computation:
        return pairs.cdist(*arguments)

    def allocate(self, needs: Sequence[bool], *arguments: Any) -> Gradients:
        x, y = arguments[:2]
        columns = (x if y is None else y).shape[1]
        return (x.new_empty(*x.shape[:2], columns, dtype=working_dtype(x)),)

    def forward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        return (backend.cdist(*arguments),)

    def backward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        return backend.cdist_backward(*arguments, needs=needs)

    def eager_forward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        gaps = backend.room_for_gaps(*arguments[:2])
        return backend.cdist(*arguments, gaps=gaps), gaps

    def eager_backward(self, backend: Backend, needs: Sequence[bool], *given: Any) -> Gradients:
        grad, gaps, *arguments = given
        return backend.cdist_backward(grad, *arguments, needs=needs, gaps=gaps)


_cdist = register(_Cdist())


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
    _checks.points("x", x, "(..., N, D)")
    if y is None:
        return x.shape[:-2]
    _checks.points("y", y, "(..., M, D)")
    _checks.alike("y", y, x)
    _checks.same_width("y", y, x)
    return _checks.broadcast("the batch of y", y.shape[:-2], x.shape[:-2])


def all_pairs(
    x: Tensor, y: Tensor | None, c: CurvatureLike, squared: bool, floored: bool
) -> Tensor:
    batch = checked_batch(x, y)
    c = after_checking(curvature.as_tensor(c, x), x=x, y=y)
    out = _cdist(as_batch(x, batch), None if y is None else as_batch(y, batch), c, squared, floored)
    return out if len(batch) == 1 else out.view(*batch, *out.shape[1:])
