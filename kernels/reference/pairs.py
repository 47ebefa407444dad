"""Pairwise distances and the losses on them, from explicit differences."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise, product

import torch
from torch import Tensor

from hyperbolic.kernels.interface import (
    Cdist,
    IndexedDist,
    Nearest,
    PairwiseLoss,
    Space,
    TreeLoss,
    working_dtype,
)
from hyperbolic.kernels.reference.geometry import Points, geometry_of
from hyperbolic.kernels.reference.parts import Computation, Part, nan_unless

PART_ELEMENTS = 1 << 20  # of the differences that exist at one time


def blocks(batch: int, rows: int, columns: int, width: int) -> Iterator[tuple[slice, slice]]:
    """Slices of the batch and of its rows; at least one pair, even of nothing."""
    row_step = max(PART_ELEMENTS // max(columns * width, 1), 1)
    batch_step = max(row_step // max(rows, 1), 1)
    for b, r in product(range(0, max(batch, 1), batch_step), range(0, max(rows, 1), row_step)):
        yield slice(b, b + batch_step), slice(r, r + row_step)


def _distances(x: Tensor, y: Tensor, c: Tensor, space: Space, squared: bool) -> Tensor:
    """(..., D) and (..., D) -> (...). `c` stands for the space's, and is being differentiated."""
    geometry = geometry_of(space)
    of_x, of_y = (Points(v, geometry.scale(v, c)) for v in (x, y))
    return geometry.distance(of_x, of_y, c, squared)[..., 0]


def cdist(call: Cdist) -> Computation:
    def compute(rows: slice, x: Tensor, y: Tensor | None, c: Tensor) -> Tensor:
        x, y = x[:, rows, None], (x if y is None else y)[:, None]  # (B, n, 1, D), (B, 1, M, D)
        return _distances(x, y, c, call.space, call.squared)

    parts = [
        Part(partial(compute, rows), items, (items, rows))
        for items, rows in blocks(*call.shape, call.x.shape[2])
    ]
    return Computation((call.x, call.y, call.space.c), call.shape, working_dtype(call.x), parts)


def nearest_first(distances: Tensor) -> Tensor:
    """The order of the last dimension. A GPU's sort would put a NaN with its sign bit set first."""
    return distances.detach().nan_to_num(math.inf, math.inf).argsort(dim=-1, stable=True)


def nearest(call: Nearest) -> Computation:
    def compute(part: Part, *inputs: Tensor) -> Tensor:
        return nearest_first(part.compute(*inputs))[..., : call.k]

    distances = cdist(Cdist(call.x, call.y, call.space, squared=False))
    parts = [part._replace(compute=partial(compute, part)) for part in distances.parts]
    return Computation(distances.inputs, (*call.x.shape[:2], call.k), torch.int64, parts)


def indexed_dist(call: IndexedDist) -> Computation:
    x, y, indices, space = call

    def compute(items: slice, rows: slice, x: Tensor, y: Tensor, c: Tensor) -> Tensor:
        item = torch.arange(len(y), device=y.device)[:, None, None]
        return _distances(x[:, rows, None], y[item, indices[items, rows]], c, space, squared=False)

    batch, count, k = indices.shape
    parts = [
        Part(partial(compute, items, rows), items, (items, rows))
        for items, rows in blocks(batch, count, k, x.shape[2])
    ]
    return Computation((x, y, space.c), indices.shape, working_dtype(x), parts)


def values_where(
    counts: Tensor, x: Tensor, y: Tensor, c: Tensor, space: Space, squared: bool
) -> Tensor:
    """(..., n, M), (..., n, D), (..., M, D) -> (..., n, M), with 0 for a pair that does not count.

    Both its points become the origin: a NaN that is only masked afterwards spoils the gradients.
    """
    geometry, counts = geometry_of(space), counts[..., None]
    x = torch.where(counts.any(-2), x, 0)[..., :, None, :]
    y = torch.where(counts.any(-3), y, 0)[..., None, :, :]
    of_x, of_y = (
        Points(torch.where(counts, v, 0), torch.where(counts, geometry.scale(v, c), 1))
        for v in (x, y)
    )
    return geometry.distance(of_x, of_y, c, squared)[..., 0]


def _penalty_sum(
    x: Tensor, y: Tensor, target: Tensor, c: Tensor, loss: PairwiseLoss | TreeLoss
) -> Tensor:
    """(..., n, D), (..., M, D), (..., n, M) -> (...). A pair with a negative target is left out."""
    counts = ~(target < 0)
    value = values_where(counts, x, y, c, loss.space, loss.squared)
    residual = value - torch.where(counts, target, 0)
    return (residual * (residual if loss.l2 else residual.sign())).sum((-1, -2))


def pairwise_loss(call: PairwiseLoss) -> Computation:
    x, target, lengths = call.x, call.target, call.lengths
    batch, padded, width = x.shape
    counts = torch.full((batch,), padded) if lengths is None else lengths
    counts = counts.to(x.device, torch.float64)
    is_word = torch.arange(padded, device=x.device) < counts[:, None]
    pairs = nan_unless((counts >= 0) & (counts <= padded), counts.clamp(min=1) ** 2)

    def compute(items: slice, rows: slice, x: Tensor, c: Tensor) -> Tensor:
        is_pair = is_word[items, rows, None] & is_word[items, None, :]
        targets = torch.where(is_pair, target[items, rows].double(), -1)
        return _penalty_sum(x[:, rows], x, targets, c, call) / pairs[items]

    parts = [
        Part(partial(compute, items, rows), items, items)
        for items, rows in blocks(batch, padded, padded, width)
    ]
    return Computation((x, call.space.c), (batch,), working_dtype(x), parts).reduced(call.divisor)


def paths_to_later_words(depth: Tensor, rows: slice) -> Tensor:
    """Path lengths in preorder, with -1 for each pair that runs backward."""
    position = torch.arange(len(depth), device=depth.device)
    ahead = position - position[rows, None]
    lowest = torch.where(ahead > 0, depth, len(depth)).cummin(-1).values
    paths = depth[rows, None] + depth - 2 * (lowest - 1)
    return torch.where(ahead > 0, paths, ahead.clamp(min=-1))


def tree_loss(call: TreeLoss) -> Computation:
    x, order, depth, offsets = call.x, call.order, call.depth, call.offsets

    def compute(words: slice, rows: slice, x: Tensor, c: Tensor) -> Tensor:
        x = x[order[words] - words.start]
        paths = paths_to_later_words(depth[words], rows)
        total = 2 * _penalty_sum(x[rows], x, paths, c, call) / max(len(x), 1) ** 2
        return total.expand(min(call.sentences, 1))  # With no trees, the one part has no entry.

    bounds = [int(offset) for offset in offsets]
    parts = [
        Part(partial(compute, slice(start, end), rows), slice(start, end), slice(tree, tree + 1))
        for tree, (start, end) in enumerate(pairwise(bounds if len(bounds) > 1 else [0, 0]))
        for _, rows in blocks(1, end - start, end - start, x.shape[1])
    ]
    losses = Computation((x, call.space.c), (call.sentences,), working_dtype(x), parts)
    return losses.reduced(call.divisor)
