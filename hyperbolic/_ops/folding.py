"""Folds the batch into the rows of x wherever its items all meet the same y.

A pairwise op on x (128, 8, D) and one y (M, D) is the same op on x (1024, D). Broadcasting instead
would prepare y 128 times, give it 128 gradients to add up, and leave most of each tile empty.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic._core import checks, modes


class Folding(NamedTuple):
    """Says which dimensions of a call's batch join the rows. The others stay a batch."""

    batch: list[int]  # the user's batch shape
    kept: list[int]
    folded: list[int]

    @property
    def copies(self) -> int:
        """The number of items whose rows are joined."""
        return math.prod([self.batch[at] for at in self.folded])

    def of_rows(self, values: Tensor, dims: int = 2) -> Tensor:
        """Fold a tensor whose last `dims` dimensions belong to one item, with its rows first."""
        rank, (rows, *rest) = len(self.batch), values.shape[-dims:]
        order = [*self.kept, *self.folded, *range(rank, rank + dims)]
        values = values.expand(*self.batch, rows, *rest).permute(order)
        return values.reshape(*values.shape[: len(self.kept)], self.copies * rows, *rest)

    def of_shared(self, values: Tensor, dims: int = 2) -> Tensor:
        """Drop the folded dimensions from a tensor that does not vary along them, such as y."""
        return values[(None,) * (len(self.batch) + dims - values.ndim)].squeeze(self.folded)

    def of_pairs(self, name: str, pairs: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Check the pairs (2, K) of the user's x and y, and repeat them for each item.

        Where they cannot be read, a row that is out of range stays out of range.
        """
        pairs, rows = checks.pairs(name, pairs, x), x.shape[-2]
        if modes.is_readable(pairs):  # The message must speak of the user's rows.
            checks.pair_values(name, pairs, rows, y.shape[-2])
        i, j = pairs.unbind()
        firsts = rows * torch.arange(self.copies, device=pairs.device)[:, None]
        i = torch.where((i >= 0) & (i < rows), firsts + i, -1)
        return torch.stack([i, j.expand_as(i)]).flatten(1)

    def unfold(self, result: Tensor) -> Tensor:
        """Give a result the user's batch shape again."""
        rank, at = len(self.batch), len(self.kept)
        sizes = [*(self.batch[dim] for dim in self.folded), result.shape[at] // self.copies]
        result, order = result.unflatten(at, sizes), [*self.kept, *self.folded]
        return result.permute(
            [*map(order.index, range(rank)), *range(rank, result.ndim)]
        ).contiguous()


def find_folding(x: Tensor, y: Tensor, c_shape: Sequence[int] = ()) -> Folding | None:
    """Return the folding for x (..., N, D) and y (..., M, D), or None if no items share a y.

    Items with different curvatures stay apart. `c_shape` is the shape of c as the user gave it.
    """
    if x.ndim == 2 or x.shape[:-2] == y.shape[:-2]:
        return None
    batch = checks.broadcast("the batch of y", y.shape[:-2], x.shape[:-2])
    dims = range(len(batch))

    def varies(shape: Sequence[int], at: int) -> bool:
        return len(batch) - at <= len(shape) and shape[at - len(batch)] != 1

    kept = [at for at in dims if batch[at] < 2 or varies(y.shape[:-2], at) or varies(c_shape, at)]
    folded = [at for at in dims if at not in kept]
    return Folding(batch, kept, folded) if folded else None
