"""`knn`: a search that has no gradient, and then the distances to the points that it found."""

import math
import operator
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic._core import checks
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._core.small_calls import in_float64_on_cpu
from hyperbolic._ops.arguments import flat_batch, for_kernel
from hyperbolic._ops.rows import ROWS_OP, Rows, distance_call
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Tensors, working_dtype
from hyperbolic.kernels.reference import knn as reference
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import MOST_NEIGHBOURS, Tuning

_GATHERED_ELEMENTS = 1 << 20  # At most this many coordinates are copied at a time.


class Nearest(NamedTuple):
    """The result is each x's k nearest y as indices, (B, N, k), in any order. NaN is farthest."""

    x: Tensor  # (B, N, D)
    y: Tensor  # (B, M, D)
    c: Tensor  # 0-d or (B,)
    geometry: Geometry
    k: int  # 0 < k <= M


class NearestOp(Op[Nearest]):
    name, call = "nearest", Nearest
    batched = "x", "y", "c"

    def reference(self, call: Nearest) -> Computation:
        return reference.nearest(*call)

    def allocate(self, call: Nearest, needs: Needs) -> Tensors:
        return (call.x.new_empty(*call.x.shape[:2], call.k, dtype=torch.int64),)

    def forward(self, backend: Backend, call: Nearest, needs: Needs) -> Tensors:
        """Triton writes the indices. The other kernels fill a heap for each row and split.

        An entry of a heap is a number that rises with the distance, followed by the column.
        """
        x, y, k = backend.points(call.x), backend.points(call.y), call.k
        shared = {"x": x, "y": y, "c": for_kernel(call.c), "geometry": call.geometry, "k": k}
        if backend.has("nearest"):
            (indices,) = self.allocate(call, needs)
            backend.run("nearest", **shared, indices=indices)
            return (indices,)
        splits = backend.splits(x, y, least_columns=4 * k)
        heaps = x.new_full((*x.shape[:2], splits * k, 2), math.inf, dtype=torch.float64)
        backend.run("nearest_heaps", **shared, heaps=heaps.flatten(2))
        keys, indices = heaps.unbind(-1)
        if splits > 1:
            indices = indices.gather(-1, keys.argsort(dim=-1, stable=True)[..., :k])
        return (indices.long(),)

    def prefers_triton(self, call: Nearest, tuning: Tuning) -> bool:
        (batch, queries, width), columns = call.x.shape, call.y.shape[1]
        fills_tiles = queries >= tuning.least_queries and columns >= tuning.least_points
        fits = fills_tiles and call.k <= MOST_NEIGHBOURS
        return fits and tuning.pairs_favour_triton(batch * queries * columns, width)

    def small_values(self, call: Nearest, x: Tensor, y: Tensor) -> dict[str, Any]:
        return {"x": x[None], "y": y[None], "k": lambda k: min(k, len(y))}

    def variant(self, call: Nearest) -> Hashable:
        return call.k

    def comparable(self, call: Nearest, result: Tensor) -> Tensor:
        """Rounding may swap two neighbours that nearly tie, so their distances are compared."""
        x, y, c, indices = map(in_float64_on_cpu, (call.x, call.y, call.c, result))
        found = reference.indexed_dist(x, y, indices.clamp(0, y.shape[1] - 1), c, call.geometry)
        return found.value().sort().values


class IndexedDist(NamedTuple):
    """The result is the distance from each x to each y that it names, (B, N, k)."""

    x: Tensor  # (B, N, D)
    y: Tensor  # (B, M, D)
    indices: Tensor  # (B, N, k) in int64, each below M
    c: Tensor  # 0-d or (B,)
    geometry: Geometry


def _runs(call: IndexedDist) -> Iterator[tuple[slice, tuple[Tensor, Tensor, Tensor], Rows]]:
    """Cut the flattened pairs into runs, each of which is one call of the row op `dist`.

    With each run come its pairs' rows in the flattened x and y, and their items in the batch.
    """
    (_, rows, k), (_, columns, width) = call.indices.shape, call.y.shape
    flat, step = call.indices.flatten(), max(_GATHERED_ELEMENTS // max(width, 1), 1)
    x, y, dtype = call.x.flatten(0, 1), call.y.flatten(0, 1), working_dtype(call.x)
    for start in range(0, len(flat), step):
        run = slice(start, min(start + step, len(flat)))
        i = torch.arange(run.start, run.stop, device=y.device) // k
        items = i // rows
        j, c = items * columns + flat[run], call.c[items] if call.c.ndim else call.c
        points = x.index_select(0, i).to(dtype), y.index_select(0, j).to(dtype)
        yield run, (i, j, items), distance_call(*points, c, call.geometry)


class IndexedDistOp(Op[IndexedDist]):
    name, call = "indexed_dist", IndexedDist
    differentiable, batched = ("x", "y", "c"), ("x", "y", "indices", "c")

    def reference(self, call: IndexedDist) -> Computation:
        return reference.indexed_dist(*call)

    def allocate(self, call: IndexedDist, needs: Needs) -> tuple[Tensor]:
        return (call.x.new_empty(call.indices.shape, dtype=working_dtype(call.x)),)

    def forward(self, backend: Backend, call: IndexedDist, needs: Needs) -> Tensors:
        (out,) = self.allocate(call, needs)
        for run, _, rows in _runs(call):
            (out.view(-1, 1)[run],) = ROWS_OP.forward(backend, rows, needs)
        return (out,)

    def backward(
        self, backend: Backend, call: IndexedDist, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        x, y, _, c, _ = call
        shapes, dtypes = (x.shape, y.shape, c.shape), (grad.dtype, grad.dtype, torch.float64)
        totals = [
            x.new_zeros(shape, dtype=dtype) if need else None
            for shape, dtype, need in zip(shapes, dtypes, needs, strict=True)
        ]
        grad = grad.reshape(-1, 1)
        for run, places, rows in _runs(call):
            parts = ROWS_OP.backward(backend, rows, needs, grad[run], ())
            for total, at, part in zip(totals, places, parts, strict=True):
                if total is None or part is None:
                    continue
                if total.ndim:
                    (total.flatten(0, 1) if total.ndim > 1 else total).index_add_(0, at, part)
                else:
                    total += part
        return tuple(totals)


_nearest, _indexed_dist = register(NearestOp()), register(IndexedDistOp())


def search(
    x: Tensor, y: Tensor, k: int, c: CurvatureLike, geometry: Geometry
) -> tuple[Tensor, Tensor]:
    """Check the arguments of `knn`, and return its result."""
    checks.points("y", y, "(..., M, D)")
    batch, x, y, c = flat_batch(x, y, c, geometry)
    if not isinstance(k, int | torch.SymInt):
        try:
            k = operator.index(k)
        except TypeError:
            raise TypeError(f"k must be an integer, got {type(k).__name__}") from None
    if not 0 <= k <= y.shape[-2]:
        raise ValueError(f"k must be from 0 to {y.shape[-2]}, the number of points in y, got {k}")
    if k == 0:
        indices = x.new_zeros(*x.shape[:2], 0, dtype=torch.int64)
    else:  # The indices are sorted first, so that neighbours that tie come in their order in y.
        indices = _nearest(Nearest(x.detach(), y.detach(), c.detach(), geometry, k)).sort().values
    distances = _indexed_dist(IndexedDist(x, y, indices, c, geometry))
    order, shape = reference.nearest_first(distances), (*batch, x.shape[1], k)
    return distances.gather(-1, order).view(shape), indices.gather(-1, order).view(shape)
