"""A sparse matrix's products with dense ones, and their gradients.

For K entries and rows of D numbers, nothing here holds K x D numbers, or the dense matrix, as the
gradient of torch's sparse product does. No sum uses atomics, so the results repeat exactly.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

_GATHERED_ELEMENTS = 1 << 18  # At most this many numbers of each table are copied at a time.


class Pattern(NamedTuple):
    """Where the K entries of a matrix lie. Their rows are in ascending order."""

    pairs: Tensor  # (2, K): the row and the column of each
    rows: int
    columns: int

    def multiply(self, values: Tensor, table: Tensor) -> Tensor:
        """Return the matrix with these values (K,) times a table (columns, D)."""
        out: Tensor = _Product.apply(values, table, self)  # type: ignore[no-untyped-call]
        return out

    def multiply_transposed(self, values: Tensor, table: Tensor) -> Tensor:
        """Return the transpose of that matrix times a table (rows, D)."""
        order = self.pairs[1].argsort(stable=True)
        transposed = Pattern(self.pairs.flip(0)[:, order], self.columns, self.rows)
        return transposed.multiply(values[order], table)

    def dots(self, left: Tensor, right: Tensor) -> Tensor:
        """Return for each entry (i, j) the dot product of left[i] and right[j]."""
        out: Tensor = _Dots.apply(left, right, self)  # type: ignore[no-untyped-call]
        return out


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(values: Tensor, table: Tensor, pattern: Pattern) -> Tensor:
        if not (len(values) and table.numel()):
            return table.new_zeros(pattern.rows, table.shape[1])
        i, j = pattern.pairs.contiguous()
        starts = torch.searchsorted(i, torch.arange(pattern.rows, device=i.device))
        return torch.nn.functional.embedding_bag(
            j, table.detach().contiguous(), starts, mode="sum", per_sample_weights=values.detach()
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.pattern = inputs[2]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (values, table), needs = ctx.saved_tensors, ctx.needs_input_grad
        grad_values = ctx.pattern.dots(grad, table) if needs[0] else None
        return (
            grad_values,
            ctx.pattern.multiply_transposed(values, grad) if needs[1] else None,
            None,
        )


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(left: Tensor, right: Tensor, pattern: Pattern) -> Tensor:
        runs = pattern.pairs.split(max(_GATHERED_ELEMENTS // max(left.shape[1], 1), 1), 1)
        return torch.cat(
            [(left.index_select(0, i) * right.index_select(0, j)).sum(1) for i, j in runs]
        )

    setup_context = staticmethod(_Product.setup_context)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (left, right), needs = ctx.saved_tensors, ctx.needs_input_grad
        grad_left = ctx.pattern.multiply(grad, right) if needs[0] else None
        return grad_left, ctx.pattern.multiply_transposed(grad, left) if needs[1] else None, None
