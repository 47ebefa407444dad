"""Nearest neighbours: a search that has no gradient, then the distances to what it found."""

import operator
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks, choice
from hyperbolic._core.bypass import register_in_both
from hyperbolic._core.library import Op, define_forward
from hyperbolic._core.schema import Schema
from hyperbolic._core.settings import settings
from hyperbolic._core.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.distances import as_batch, checked_batch
from hyperbolic.kernels.interface import (
    Backend,
    Geometry,
    Gradients,
    IndexedDist,
    Nearest,
    Rows,
    Space,
    working_dtype,
)
from hyperbolic.kernels.reference import pairs
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import Tuning

_GATHERED_ELEMENTS = 1 << 20  # at one time


class _Nearest(Op[Nearest]):
    schema = Schema(
        "nearest",
        Nearest,
        tensors=("Tensor x", "Tensor y", "Tensor c"),
        options=("SymInt k",),
        batched=("x", "y"),
    )

    def prefers_triton(self, call: Nearest, tuning: Tuning) -> bool:
        return choice.triton_for_nearest(call, tuning)

    def reference(self, call: Nearest) -> Computation:
        return pairs.nearest(call)

    def allocate(self, call: Nearest, needs: Sequence[bool]) -> Gradients:
        return (call.x.new_empty(*call.x.shape[:2], call.k, dtype=torch.int64),)

    def forward(self, backend: Backend, call: Nearest, needs: Sequence[bool]) -> Gradients:
        return (backend.nearest(call),)

    def backward(
        self, backend: Backend, call: Nearest, needs: Sequence[bool], grad: Tensor, saved: Gradients
    ) -> Gradients:
        raise NotImplementedError("indices have no gradient")


def _pairs(indices: Tensor, y: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Runs of the flattened pairs, each with its rows in the flattened x and y."""
    _, rows, k = indices.shape
    flat, step = indices.flatten(), max(_GATHERED_ELEMENTS // max(y.shape[2], 1), 1)
    for start in range(0, len(flat), step):
        run = slice(start, min(start + step, len(flat)))
        of_x = torch.arange(run.start, run.stop, device=y.device) // k
        yield run, of_x, of_x // rows * y.shape[1] + flat[run]


class _IndexedDist(Op[IndexedDist]):
    schema = Schema(
        "indexed_dist",
        IndexedDist,
        tensors=("Tensor x", "Tensor y", "Tensor indices", "Tensor c"),
        options=(),
        differentiable=("x", "y", "c"),
        batched=("x", "y", "indices"),
    )

    def reference(self, call: IndexedDist) -> Computation:
        return pairs.indexed_dist(call)

    def allocate(self, call: IndexedDist, needs: Sequence[bool]) -> Gradients:
        return (call.x.new_empty(call.indices.shape, dtype=working_dtype(call.x)),)

    def forward(self, backend: Backend, call: IndexedDist, needs: Sequence[bool]) -> Gradients:
        x, y, indices, space = call
        out = x.new_empty(indices.shape, dtype=working_dtype(x))
        x_rows, y_rows = x.flatten(0, 1), y.flatten(0, 1)
        for run, i, j in _pairs(indices, y):
            points = x_rows.index_select(0, i), y_rows.index_select(0, j)
            out.view(-1, 1)[run] = backend.rows(Rows(*points, space, "dist"))
        return (out,)

    def backward(
        self,
        backend: Backend,
        call: IndexedDist,
        needs: Sequence[bool],
        grad: Tensor,
        saved: Gradients,
    ) -> Gradients:
        x, y, indices, space = call
        totals = [
            t.new_zeros(t.shape, dtype=grad.dtype) if need else None
            for t, need in zip((x, y), needs, strict=False)
        ]
        grad_c = x.new_zeros((), dtype=torch.float64) if needs[2] else None
        grad, x_rows, y_rows = grad.reshape(-1, 1), x.flatten(0, 1), y.flatten(0, 1)
        for run, i, j in _pairs(indices, y):
            points = x_rows.index_select(0, i).to(grad), y_rows.index_select(0, j).to(grad)
            *parts, of_c = backend.rows_backward(
                Rows(*points, space, "dist"), grad[run], needs=needs
            )
            for total, at, part in zip(totals, (i, j), parts, strict=True):
                if total is not None and part is not None:
                    total.flatten(0, 1).index_add_(0, at, part.to(total))
            if grad_c is not None and of_c is not None:
                grad_c += of_c
        return *totals, grad_c


_nearest = {
    schema.geometry: define_forward(_Nearest(), schema)
    for schema in (_Nearest.schema, _Nearest.schema.on_hyperboloid())
}
_indexed_dist = register_in_both(_IndexedDist())


def knn(x: Tensor, y: Tensor, k: int, *, c: CurvatureLike = 1.0) -> tuple[Tensor, Tensor]:
    """For each point of x (..., N, D), its k nearest in y (..., M, D), nearest first.

    Returns their distances, which are differentiable, and their indices, both (..., N, k). No array
    over all pairs exists at any time. As in `torch.topk`, a NaN distance ranks last.
    """
    return search(x, y, k, c, "ball")


def search(
    x: Tensor, y: Tensor, k: int, c: CurvatureLike, geometry: Geometry
) -> tuple[Tensor, Tensor]:
    checks.points("y", y, "(..., M, D)")
    batch = checked_batch(x, y)
    if not isinstance(k, int | torch.SymInt):
        try:
            k = operator.index(k)
        except TypeError:
            raise TypeError(f"k must be an integer, got {type(k).__name__}") from None
    if not 0 <= k <= y.shape[-2]:
        raise ValueError(f"k must be from 0 to {y.shape[-2]}, the number of points in y, got {k}")
    c = after_checking(curvature.as_tensor(c, x), geometry, x=x, y=y)
    x, y = as_batch(x, batch), as_batch(y, batch)
    if k == 0:
        indices = x.new_zeros(*x.shape[:2], 0, dtype=torch.int64)
    else:
        found = _nearest[geometry](x.detach(), y.detach(), c.detach(), k, settings.backend, 0)
        indices = found.sort().values
    distances = _indexed_dist[geometry](IndexedDist(x, y, indices, Space(c, geometry=geometry)))
    order, shape = pairs.nearest_first(distances), (*batch, x.shape[1], k)
    return distances.gather(-1, order).view(shape), indices.gather(-1, order).view(shape)
