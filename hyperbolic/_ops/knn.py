"""`knn`: a search that has no gradient, and the distances of `indexed_dist` to what it found.

The search takes three steps. A kernel finds k candidates for each row in each split of the columns.
`indexed_dist` measures all of them in float64. A last kernel puts each row's k nearest in order.
"""

import operator
from collections.abc import Hashable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from hyperbolic._core import checks, modes
from hyperbolic._core.bypass import register
from hyperbolic._core.op import REFERENCE, Needs, Op
from hyperbolic._core.small_calls import in_float64_on_cpu
from hyperbolic._ops.arguments import flat_batch, folded, for_kernel
from hyperbolic._ops.indexed_dist import (
    INDEXED_DIST_OP,
    IndexedDist,
    indexed_dist_op,
    measure_pairs,
    stored_points,
)
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Tensors, working_dtype
from hyperbolic.kernels.reference import knn as reference
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import MOST_NEIGHBOURS, Tuning

_MOST_SPLITS = 1024  # These fill a GPU even for one row, and more only add candidates.
# The CPU scans y in place for up to this many queries. More would pay for the pair kernel's copies,
# and more again for converting a y in half precision.
_MOST_SCANNING, _MOST_SCANNING_HALVES = 12, 64


class Nearest(NamedTuple):
    """The results are each x's k nearest y, (B, N, k), as indices and then as distances.

    The nearest comes first, and NaN last. Neighbours that tie come in their order in y.
    """

    x: Tensor  # (B, N, D)
    y: Tensor  # (B, M, D)
    c: Tensor  # 0-d or (B,)
    geometry: Geometry
    k: int  # 0 < k <= M


def _pairs_with(call: Nearest, indices: Tensor) -> IndexedDist:
    return IndexedDist(call.x, call.y, None, indices, call.c, call.geometry)


def _scans(backend: Backend, call: Nearest) -> bool:
    """Return whether the queries are so few that the back end should scan y where it lies."""
    most = _MOST_SCANNING_HALVES if call.y.element_size() < 4 else _MOST_SCANNING
    return backend.scans_tables and call.x.shape[1] <= most


def _candidates(backend: Backend, call: Nearest) -> Tensor:
    """Return (B, N, splits k) columns, among which are the nearest. An empty slot has M or more."""
    x, y, c, geometry, k = call
    kernel = "nearest_candidates"
    splits = backend.splits(x, y, least_columns=max(4 * k, y.shape[1] // _MOST_SPLITS))
    if _scans(backend, call):  # A scan drops the more pairs, the longer it has run.
        kernel, splits = "nearest_by_scanning", min(splits, -(-torch.get_num_threads() // len(x)))
    candidates = x.new_empty(*x.shape[:2], splits * k, dtype=torch.int64)
    keys = torch.empty_like(candidates, dtype=torch.float64)
    backend.run(
        kernel, x=x, y=y, c=for_kernel(c), geometry=geometry, k=k, keys=keys, candidates=candidates
    )
    return candidates


class NearestOp(Op[Nearest]):
    name, call = "nearest", Nearest
    batched, saved = ("x", "y", "c"), ("distances",)

    def reference(self, call: Nearest) -> Computation:
        return reference.nearest(*call)

    def allocate(self, call: Nearest, needs: Needs) -> tuple[Tensor, Tensor]:
        x, shape = call.x, (*call.x.shape[:2], call.k)
        return x.new_empty(shape, dtype=torch.int64), x.new_empty(shape, dtype=working_dtype(x))

    def run_forward(self, backend: Backend, call: Nearest, needs: Needs) -> Tensors:
        if backend is not REFERENCE:
            return self.forward(backend, call, needs)
        indices = self.reference(call).value()
        distances = INDEXED_DIST_OP.reference(_pairs_with(call, indices)).value()
        return indices, distances.view(indices.shape)

    def forward(self, backend: Backend, call: Nearest, needs: Needs) -> Tensors:
        indices, distances = self.allocate(call, needs)
        if not indices.numel():
            return indices, distances
        y = stored_points(backend, call.y) if _scans(backend, call) else backend.points(call.y)
        call = call._replace(x=backend.points(call.x), y=y)
        candidates = _candidates(backend, call)
        measured = measure_pairs(backend, _pairs_with(call, candidates), torch.float64)
        measured = measured.view(candidates.shape)
        # A GPU's kernel goes over the candidates about k times, which pays only for a small k.
        if call.k <= MOST_NEIGHBOURS or backend.scans_tables:
            backend.run(
                "nearest_first", x=measured.flatten(0, 1), candidates=candidates.flatten(0, 1),
                distances=distances.flatten(0, 1), indices=indices.flatten(0, 1),
            )  # fmt: skip
            return indices, distances
        candidates, by_column = candidates.sort()
        measured = measured.gather(2, by_column)
        order = reference.nearest_first(measured)[..., : call.k]
        return candidates.gather(2, order), distances.copy_(measured.gather(2, order))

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
        found = IndexedDist(*map(in_float64_on_cpu, _pairs_with(call, result)))
        return INDEXED_DIST_OP.reference(found).value()


_nearest = register(NearestOp())


def search(
    x: Tensor, y: Tensor, k: int, c: CurvatureLike, geometry: Geometry
) -> tuple[Tensor, Tensor]:
    """Check the arguments of `knn`, and return its result."""
    checks.points("y", y, "(..., M, D)")
    if one := folded(x, y, c, geometry):
        nearest, columns = search(one.x, one.y, k, one.c, geometry)
        return one.folding.unfold(nearest), one.folding.unfold(columns)
    batch, x, y, c = flat_batch(x, y, c, geometry)
    if not isinstance(k, int | torch.SymInt):
        try:
            k = operator.index(k)
        except TypeError:
            raise TypeError(f"k must be an integer, got {type(k).__name__}") from None
    if not 0 <= k <= y.shape[-2]:
        raise ValueError(f"k must be from 0 to {y.shape[-2]}, the number of points in y, got {k}")
    if k == 0:
        indices, distances = x.new_zeros(*x.shape[:2], 0, dtype=torch.int64), None
    else:
        found = _nearest(Nearest(x.detach(), y.detach(), c.detach(), geometry, k))
        indices, distances = cast(tuple[Tensor, Tensor], found)
    is_recorded = torch.is_grad_enabled() and (
        x.requires_grad or y.requires_grad or c.requires_grad
    )
    # The search's distances have no gradient. The same kernel gives them again, with the same bits.
    if distances is None or is_recorded or not modes.may_bypass():
        distances = indexed_dist_op(IndexedDist(x, y, None, indices, c, geometry))
    shape = *batch, x.shape[1], k
    return distances.view(shape), indices.view(shape)
