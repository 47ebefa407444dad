"""Where given pairs rank among their rows' distances, with no array over all pairs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks
from hyperbolic._core.library import Op, define_forward
from hyperbolic._core.rows import apply
from hyperbolic._core.schema import Schema
from hyperbolic._core.settings import settings
from hyperbolic._core.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.distances import as_batch, checked_batch
from hyperbolic.kernels.interface import Backend, Geometry, Gradients, Ranks, Space
from hyperbolic.kernels.reference import ranks as reference
from hyperbolic.kernels.reference.parts import Computation


class _Ranks(Op[Ranks]):
    schema = Schema(
        "ranks",
        Ranks,
        tensors=("Tensor x", "Tensor y", "Tensor pairs", "Tensor? exclude", "Tensor c"),
        options=(),
        batched=("x", "y"),
    )

    def reference(self, call: Ranks) -> Computation:
        return reference.ranks(call)

    def allocate(self, call: Ranks, needs: Sequence[bool]) -> Gradients:
        return (call.pairs.new_empty(call.x.shape[0], call.pairs.shape[1]),)

    def forward(self, backend: Backend, call: Ranks, needs: Sequence[bool]) -> Gradients:
        """Reading indices would wait for a GPU, so there one out of range makes all ranks 0."""
        (batch, rows, _), columns, pairs = call.x.shape, call.y.shape[1], call.pairs
        given = {"pairs": pairs} | ({} if call.exclude is None else {"exclude": call.exclude})
        if pairs.is_cpu or not rows * columns:
            for name, indices in given.items():
                checks.pair_values(name, indices, rows, columns)
        if not batch * pairs.shape[1]:
            return self.allocate(call, needs)
        if pairs.is_cpu:
            return (backend.ranks(call),)
        is_sound = checks.are_pairs(torch.cat(list(given.values()), 1), rows, columns)
        return (backend.ranks(call._replace(pairs=pairs * is_sound)) * is_sound,)

    def backward(
        self, backend: Backend, call: Ranks, needs: Sequence[bool], grad: Tensor, saved: Gradients
    ) -> Gradients:
        raise NotImplementedError("ranks have no gradient")


_ranks = {
    schema.geometry: define_forward(_Ranks(), schema)
    for schema in (_Ranks.schema, _Ranks.schema.on_hyperboloid())
}


def ranks(
    x: Tensor, y: Tensor, pairs: Tensor, *, c: CurvatureLike = 1.0, exclude: Tensor | None = None
) -> Tensor:
    """For each pair (i, j), 1 + how many other points of y are at least as near to x[i] as y[j].

    x is (..., N, D), y is (..., M, D), and the result is (..., K) in int64. `pairs` (2, K) and
    `exclude` are rows and columns, alike for the whole batch. A tie counts against the pair, so
    points that have collapsed into one get the worst score. An excluded pair never counts against
    another, but may be ranked. A pair with a NaN distance ranks last, at M.
    """
    return rank_pairs(x, y, pairs, c, exclude, "ball")


def rank_pairs(
    x: Tensor,
    y: Tensor,
    pairs: Tensor,
    c: CurvatureLike,
    exclude: Tensor | None,
    geometry: Geometry,
) -> Tensor:
    checks.points("y", y, "(..., M, D)")
    batch, pairs = checked_batch(x, y), checks.pairs("pairs", pairs, x)
    exclude = None if exclude is None else checks.pairs("exclude", exclude, x)
    c = after_checking(curvature.as_tensor(c, x), geometry, x=x, y=y).detach()
    x, y = as_batch(x, batch).detach(), as_batch(y, batch).detach()
    found: Tensor = _ranks[geometry](x, y, pairs, exclude, c, settings.backend, 0)
    if found.numel():
        # No NaN counts against a pair, which alone would give diverged points a perfect score.
        is_lost = _is_lost(x, pairs[0], c, geometry) | _is_lost(y, pairs[1], c, geometry)
        found = torch.where(is_lost & (found > 0), y.shape[1], found)
    return found.view(*batch, pairs.shape[1])


def _is_lost(x: Tensor, indices: Tensor, c: Tensor, geometry: Geometry) -> Tensor:
    """Whether each of those points is outside the space. On a GPU no index has been checked."""
    radii = apply("dist0", {"x": x}, Space(c), -1, geometry=geometry).squeeze(-1)
    return ~radii.isfinite().index_select(1, indices.clamp(0, x.shape[1] - 1))
