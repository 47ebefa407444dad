"""`indexed_dist`: the distances of listed pairs. `knn` and `ranks` measure their pairs with it too.

The kernels read each pair's points where they lie, so nothing has the size K × D. For a gradient,
the pairs are sorted by their point on one side, and a kernel adds each point's terms in that order.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic._core import checks
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._ops.arguments import c_gradient, flat_batch, folded, for_kernel
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Tensors, working_dtype
from hyperbolic.kernels.reference import indexed_dist as reference
from hyperbolic.kernels.reference.parts import Computation


class IndexedDist(NamedTuple):
    """The result is the distance of each pair, (B, K). The pairs come in one of two forms."""

    x: Tensor  # (B, N, D)
    y: Tensor | None  # (B, M, D); without it, x is on both sides
    pairs: Tensor | None  # (2, K) in int64: the rows and the columns, for every item
    neighbours: Tensor | None  # (B, N, k) in int64: the columns of each row, so that K is N k
    c: Tensor  # 0-d or (B,)
    geometry: Geometry


def _other_side(call: IndexedDist) -> Tensor:
    return call.x if call.y is None else call.y


def _listed(call: IndexedDist) -> tuple[Tensor | None, Tensor]:
    """Return the rows and the columns, each (B, K) or (1, K). Neighbours need no rows."""
    if call.pairs is None:
        assert call.neighbours is not None
        return None, call.neighbours.flatten(1).contiguous()
    rows, columns = call.pairs.contiguous()[:, None]
    return rows, columns


def _rows_and_columns(call: IndexedDist) -> tuple[Tensor, Tensor]:
    """Do as `_listed` does, but write out the rows of neighbours too."""
    rows, columns = _listed(call)
    if rows is None:
        every = torch.arange(columns.shape[1], device=columns.device)
        rows = every[None] // max(columns.shape[1] // max(call.x.shape[1], 1), 1)
    return rows, columns


def stored_points(backend: Backend, x: Tensor) -> Tensor:
    """Do as `Backend.points` does, but leave half precision to a back end that reads it."""
    return x if backend.scans_tables and x.stride(-1) == 1 else backend.points(x)


def sort_stably(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Sort each row of (B, K) integers. torch takes its fast radix sort only in one dimension."""
    values, order = keys.squeeze(0).sort(stable=True)
    return values.view_as(keys), order.view_as(keys)


def measure_pairs(backend: Backend, call: IndexedDist, dtype: torch.dtype) -> Tensor:
    """Return the distances in float32 or float64. They are computed in float64 in either case."""
    (rows, columns), batch = _listed(call), call.x.shape[0]
    out = call.x.new_empty(batch, columns.shape[1], dtype=dtype)
    if out.numel():
        x = stored_points(backend, call.x)
        backend.run(
            "indexed_dist", x=x, y=x if call.y is None else stored_points(backend, call.y),
            c=for_kernel(call.c), geometry=call.geometry, columns=columns.expand(batch, -1),
            rows=None if rows is None else rows.expand(batch, -1), out=out,
        )  # fmt: skip
    return out


def _gradient_of_rows(
    backend: Backend, call: IndexedDist, points: tuple[Tensor, Tensor],
    indices: tuple[Tensor, Tensor], grad: Tensor, grad_c: Tensor | None,
) -> Tensor:  # fmt: skip
    """Return the gradient of the first of two sides, and write each pair's into `grad_c`."""
    (x, y), (rows, columns), batch, starts = points, indices, len(grad), None
    columns = columns.expand(batch, -1)
    if not backend.sorts_pairs:
        rows, order = sort_stably(rows)
        every = torch.arange(x.shape[1] + 1, device=x.device).expand(len(rows), -1)
        starts = torch.searchsorted(rows, every.contiguous()).expand(batch, -1)
        columns, grad = (v.gather(1, order.expand(batch, -1)) for v in (columns, grad))
    grad_x = x.new_empty(x.shape, dtype=working_dtype(x))
    backend.run(
        "indexed_dist_backward", x=x, y=y, c=for_kernel(call.c), geometry=call.geometry,
        rows=rows.expand(batch, -1), columns=columns, starts=starts, grad=grad.contiguous(),
        grad_x=grad_x, grad_c=grad_c,
    )  # fmt: skip
    return grad_x


class IndexedDistOp(Op[IndexedDist]):
    name, call = "indexed_dist", IndexedDist
    differentiable, batched = ("x", "y", "c"), ("x", "y", "neighbours", "c")

    def reference(self, call: IndexedDist) -> Computation:
        x, y, _, _, c, geometry = call
        return reference.indexed_dist(x, y, *_rows_and_columns(call), c, geometry)

    def allocate(self, call: IndexedDist, needs: Needs) -> Tensors:
        count = _listed(call)[1].shape[1]
        return (call.x.new_empty(call.x.shape[0], count, dtype=working_dtype(call.x)),)

    def check_values(self, call: IndexedDist) -> None:
        pairs, rows, columns = call.pairs, call.x.shape[1], _other_side(call).shape[1]
        if pairs is None or not pairs.numel():
            return
        if pairs.is_cpu:  # One pass over the indices is enough unless one of them is wrong.
            least, most = (ends.tolist() for ends in (pairs.amin(1), pairs.amax(1)))
            if min(least) >= 0 and most[0] < rows and most[1] < columns:
                return
        if pairs.is_cpu or not rows * columns:  # With no points, no index is in range.
            checks.pair_values("pairs", pairs, rows, columns)

    def forward(self, backend: Backend, call: IndexedDist, needs: Needs) -> Tensors:
        return (measure_pairs(backend, call, working_dtype(call.x)),)

    def backward(
        self, backend: Backend, call: IndexedDist, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        """The kernel serves one side at a time. Either side gives the whole gradient of c."""
        if not grad.numel():
            inputs = zip((call.x, call.y, call.c), needs, strict=True)
            return tuple([None if v is None or not n else v.new_zeros(v.shape) for v, n in inputs])
        (rows, columns), x = _rows_and_columns(call), stored_points(backend, call.x)
        y = x if call.y is None else stored_points(backend, call.y)
        if call.y is None:  # One pass serves both sides if it has each pair in both orders.
            rows, columns = torch.cat([rows, columns], 1), torch.cat([columns, rows], 1)
            grad = torch.cat([grad, grad], 1)
        of_pairs = grad.new_empty(grad.shape, dtype=torch.float64) if needs[2] else None
        grad_x = grad_y = grad_c = None
        if needs[0] or not needs[1]:
            grad_x = _gradient_of_rows(backend, call, (x, y), (rows, columns), grad, of_pairs)
        if needs[1]:
            left = None if needs[0] else of_pairs
            grad_y = _gradient_of_rows(backend, call, (y, x), (columns, rows), grad, left)
        if of_pairs is not None:
            grad_c = c_gradient(of_pairs.sum(1) / (2 if call.y is None else 1), call.c)
        return grad_x if needs[0] else None, grad_y, grad_c


INDEXED_DIST_OP = IndexedDistOp()
indexed_dist_op = register(INDEXED_DIST_OP)


def listed_distances(
    x: Tensor, y: Tensor, pairs: Tensor, c: CurvatureLike, geometry: Geometry
) -> Tensor:
    """Check the arguments of `indexed_dist`, and return its result."""
    checks.points("y", y, "(..., M, D)")
    if one := folded(x, y, c, geometry):
        pairs = one.folding.of_pairs("pairs", pairs, x, y)
        return one.folding.unfold(listed_distances(one.x, one.y, pairs, one.c, geometry))
    batch, x, y, c = flat_batch(x, None if y is x else y, c, geometry)
    pairs = checks.pairs("pairs", pairs, x)
    return indexed_dist_op(IndexedDist(x, y, pairs, None, c, geometry)).view(*batch, pairs.shape[1])
