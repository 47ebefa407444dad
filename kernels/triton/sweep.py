"""The host's side of the pairwise ops: it allocates, and launches their kernels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels.interface import Gradients, LossWithGradients, working_dtype
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.gram import closeness
from hyperbolic.kernels.triton.pairs import pair_kernel
from hyperbolic.kernels.triton.prepare import STATS, prepare_kernel
from hyperbolic.kernels.triton.segments import BLOCK, slot_count, sum_kernel

ENOUGH_PROGRAMS = 512


def _gram_block(width: int) -> int:
    return launch.block_size(width, 32, 64)


def _padded(width: int) -> int:
    return max(-(-width // _gram_block(width)), 1) * _gram_block(width)


class Points(NamedTuple):
    """Contiguous points, and what `prepare_kernel` made of them."""

    x: Tensor
    centred: Tensor | None
    stats: Tensor
    norm2: Tensor


@dataclass
class Sweep:
    """A task, and how its points fall into segments: a padded batch, or with `offsets` trees."""

    task: str
    segments: int
    c: Tensor
    squared: bool = False
    floored: bool = False
    l2: bool = False
    divisor: int = 0
    k: int = 0
    lengths: Tensor | None = None
    offsets: Tensor | None = None
    order: Tensor | None = None
    depth: Tensor | None = None

    def prepare(self, x: Tensor, anchor: Points | None = None) -> Points:
        x = x.contiguous()
        size, width = x.shape[-2:]
        positions, padded = math.prod(x.shape[:-1]), _padded(width)
        stats = x.new_empty(positions, STATS.value, dtype=torch.float32)
        centred = None if x.dtype == torch.float64 else stats.new_empty(positions, padded)
        points = Points(x, centred, stats, x.new_empty(positions, dtype=torch.float64))
        launch.run(
            prepare_kernel, self._slots(x),
            x, None if anchor is None else anchor.x, *points[1:],
            self.segments, size, 0 if anchor is None else anchor.x.shape[-2],
            width, padded, closeness(width),
            self.lengths, self.offsets, self.order, self.depth, *launch.curvature(self.c),
        )  # fmt: skip
        return points

    def prepare_both(self, x: Tensor, y: Tensor | None) -> tuple[Points, Points | None]:
        rows = self.prepare(x)
        return rows, None if y is None else self.prepare(y, rows)

    def run(
        self,
        x: Points,
        y: Points | None,
        matrix: Tensor | None,
        needs: Sequence[bool] = (False, False),
    ) -> Gradients:
        """Each row of x against its columns: the loss by program, x's gradient, c's by program."""
        slots, (size, width) = self._slots(x.x), x.x.shape[-2:]
        columns, is_loss = (y or x).x.shape[-2], self.task.endswith("loss")
        splits = 1
        if self.k and matrix is not None:
            splits = matrix.shape[2] // (2 * self.k)
        elif slots and not is_loss:  # Too few rows to fill the device share their columns out.
            splits = max(min(ENOUGH_PROGRAMS // slots, columns // (2 * BLOCK.value)), 1)
        loss = x.norm2.new_empty(slots) if is_loss else None
        grad = x.x.new_zeros(splits, *x.x.shape, dtype=working_dtype(x.x)) if needs[0] else None
        grad_c = x.norm2.new_empty(slots * splits) if needs[1] else None
        marks = x.x.new_empty(slots * splits, dtype=torch.int64)
        block = _gram_block(width)
        for is_exact in (True,) if x.centred is None else (False, True):
            launch.run(
                pair_kernel, slots * splits,
                *x, *(y or x), matrix, *((0, 0, 0) if matrix is None else matrix.stride()),
                loss, grad, grad_c, marks, self.segments, size, columns, splits, self.divisor,
                self.k, width, _padded(width), self.lengths, self.offsets, self.order,
                *launch.curvature(self.c), launch.floor_bits(self.floored),
                TASK=self.task, SYMMETRIC=y is None, SQUARED=self.squared, L2=self.l2,
                BLOCK_D=block, WIDE=width > block, EXACT=is_exact, num_stages=1,
                COLUMNS=16 if needs[0] or self.k else 32,  # The most that does not spill.
            )  # fmt: skip
        if grad is not None:
            grad = grad.sum(0) if splits > 1 else grad.view(x.x.shape)
        return loss, grad, grad_c

    def loss(self, x: Tensor, target: Tensor | None, needs: Sequence[bool]) -> LossWithGradients:
        def add_up(parts: Tensor | None, dtype: torch.dtype, is_total: bool) -> Tensor:
            assert parts is not None
            out = x.new_empty(() if is_total else self.segments, dtype=dtype)
            layout = len(parts), x.shape[-2], self.offsets
            launch.run(sum_kernel, out.numel(), parts, out, *layout, is_total)
            return out

        loss, grad_x, grad_c = self.run(self.prepare(x), None, target, needs)
        loss = add_up(loss, working_dtype(x), self.divisor != 0)
        return loss, grad_x, None if grad_c is None else add_up(grad_c, torch.float64, False)

    def _slots(self, x: Tensor) -> int:
        return slot_count(self.segments, x.shape[-2], self.offsets is not None)
