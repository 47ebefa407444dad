"""Pairwise distances and the losses on them, from explicit differences."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise, product

import torch
from torch import Tensor

from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference import ball
from hyperbolic.kernels.reference.parts import Computation, Part
from hyperbolic.kernels.reference.rows import dist

PART_ELEMENTS = 1 << 20  # of the differences that exist at one time


def _blocks(batch: int, rows: int, columns: int, width: int) -> Iterator[tuple[slice, slice]]:
    """Slices of the batch and of its rows; at least one pair, even of nothing."""
    row_step = max(PART_ELEMENTS // max(columns * width, 1), 1)
    batch_step = max(row_step // max(rows, 1), 1)
    for b, r in product(range(0, max(batch, 1), batch_step), range(0, max(rows, 1), row_step)):
        yield slice(b, b + batch_step), slice(r, r + row_step)


def cdist(x: Tensor, y: Tensor | None, c: Tensor, squared: bool, floored: bool) -> Computation:
    def compute(rows: slice, x: Tensor, y: Tensor | None, c: Tensor) -> Tensor:
        x, y = x[:, rows, None], (x if y is None else y)[:, None]  # (B, n, 1, D), (B, 1, M, D)
        return dist(x, y, c, floored, squared)[..., 0]

    shape = (x.shape[0], x.shape[1], (x if y is None else y).shape[1])
    parts = [
        Part(partial(compute, rows), items, (items, rows))
        for items, rows in _blocks(*shape, x.shape[2])
    ]
    return Computation((x, y, c), shape, working_dtype(x), parts)


def nearest_first(distances: Tensor) -> Tensor:
    """The order of the last dimension. A GPU's sort would put a NaN with its sign bit set first."""
    return distances.detach().nan_to_num(math.inf, math.inf).argsort(dim=-1, stable=True)


def nearest(x: Tensor, y: Tensor, c: Tensor, k: int) -> Computation:
    def compute(part: Part, *inputs: Tensor) -> Tensor:
        return nearest_first(part.compute(*inputs))[..., :k]

    distances = cdist(x, y, c, squared=False, floored=False)
    parts = [part._replace(compute=partial(compute, part)) for part in distances.parts]
    return Computation((x, y, c), (*x.shape[:2], k), torch.int64, parts)


def indexed_dist(x: Tensor, y: Tensor, indices: Tensor, c: Tensor) -> Computation:
    def compute(items: slice, rows: slice, x: Tensor, y: Tensor, c: Tensor) -> Tensor:
        item = torch.arange(len(y), device=y.device)[:, None, None]
        return dist(x[:, rows, None], y[item, indices[items, rows]], c, floored=False)[..., 0]

    batch, count, k = indices.shape
    parts = [
        Part(partial(compute, items, rows), items, (items, rows))
        for items, rows in _blocks(batch, count, k, x.shape[2])
    ]
    return Computation((x, y, c), indices.shape, working_dtype(x), parts)


def _penalty_sum(
    x: Tensor, y: Tensor, target: Tensor, c: Tensor, squared: bool, l2: bool
) -> Tensor:
    """(..., n, D), (..., M, D), (..., n, M) -> (...). A pair with a negative target is left out.

    It is masked at the inputs: a NaN that is only masked afterwards still spoils the gradients.
    """
    counts = ~(target < 0)[..., None]  # (..., n, M, 1)
    x = torch.where(counts.any(-2), x, 0)[..., :, None, :]
    y = torch.where(counts.any(-3), y, 0)[..., None, :, :]
    margin_x, margin_y = (
        ball.inside(torch.where(counts, 1 - c * ball.norm2(v), 1)) for v in (x, y)
    )
    value = ball.distance(torch.where(counts, x - y, 0), margin_x * margin_y, c, squared)
    residual = value - torch.where(counts, target[..., None], 0)
    return (residual * (residual if l2 else residual.sign())).sum((-1, -2, -3))


def pairwise_loss(
    x: Tensor,
    target: Tensor,
    lengths: Tensor | None,
    c: Tensor,
    squared: bool,
    l2: bool,
    divisor: int,
) -> Computation:
    batch, padded, width = x.shape
    counts = torch.full((batch,), padded) if lengths is None else lengths
    counts = counts.to(x.device, torch.float64)
    is_word = torch.arange(padded, device=x.device) < counts[:, None]
    pairs = ball.nan_unless((counts >= 0) & (counts <= padded), counts.clamp(min=1) ** 2)

    def compute(items: slice, rows: slice, x: Tensor, c: Tensor) -> Tensor:
        is_pair = is_word[items, rows, None] & is_word[items, None, :]
        targets = torch.where(is_pair, target[items, rows].double(), -1)
        return _penalty_sum(x[:, rows], x, targets, c, squared, l2) / pairs[items]

    parts = [
        Part(partial(compute, items, rows), items, items)
        for items, rows in _blocks(batch, padded, padded, width)
    ]
    return Computation((x, c), (batch,), working_dtype(x), parts).reduced(divisor)


def paths_to_later_words(depth: Tensor, rows: slice) -> Tensor:
    """Path lengths in preorder, with -1 for each pair that runs backward."""
    position = torch.arange(len(depth), device=depth.device)
    ahead = position - position[rows, None]
    lowest = torch.where(ahead > 0, depth, len(depth)).cummin(-1).values
    paths = depth[rows, None] + depth - 2 * (lowest - 1)
    return torch.where(ahead > 0, paths, ahead.clamp(min=-1))


def tree_loss(
    x: Tensor,
    order: Tensor,
    depth: Tensor,
    offsets: Tensor,
    c: Tensor,
    squared: bool,
    l2: bool,
    divisor: int,
) -> Computation:
    def compute(words: slice, rows: slice, x: Tensor, c: Tensor) -> Tensor:
        x = x[order[words] - words.start]
        paths = paths_to_later_words(depth[words], rows)
        total = 2 * _penalty_sum(x[rows], x, paths, c, squared, l2) / max(len(x), 1) ** 2
        return total.expand(min(len(offsets) - 1, 1))  # With no trees, the one part has no entry.

    bounds = [int(offset) for offset in offsets]
    parts = [
        Part(partial(compute, slice(start, end), rows), slice(start, end), slice(tree, tree + 1))
        for tree, (start, end) in enumerate(pairwise(bounds if len(bounds) > 1 else [0, 0]))
        for _, rows in _blocks(1, end - start, end - start, x.shape[1])
    ]
    return Computation((x, c), (len(bounds) - 1,), working_dtype(x), parts).reduced(divisor)
