"""What `pairwise_loss` and `tree_loss` share, on the pair engine (`pairs/__init__.py`).

A pair's residual is its value less its target. A segment's loss is the mean penalty of the
residuals of its n² ordered pairs. One visit gives the loss and its gradient together.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton.formulas import add_compensated, sign
from hyperbolic.kernels.triton.pairs.choices import Reduction, Target
from hyperbolic.kernels.triton.pairs.engine import Engine
from hyperbolic.kernels.triton.pairs.structs import BLOCK, Pairs, Segment, Work
from hyperbolic.kernels.triton.scalars import decode, encode
from hyperbolic.kernels.triton.tiles import sum_range
from hyperbolic.kernels.triton.types import Encoded, Pointer, Struct, Tile


class _Arguments(NamedTuple):
    out: Pointer  # (segments), or () with a divisor
    divisor: Encoded  # The sum of all losses is divided by this. With 0, each is stored apart.
    partial_sums: Pointer  # (programs, 2 passes) float64
    splits: Encoded


class _Sums(NamedTuple):
    total: Tile
    error: Tile  # its rounding error so far


@triton.jit
def _penalty(pairs: Pairs, target: Tile, PLAN: tl.constexpr) -> tuple[Tile, Tile]:
    """Return the penalty of each residual, and its derivative."""
    counts = pairs.is_computed
    if PLAN.reduction.skips_negative:
        counts &= ~(target < 0)
    residual = tl.where(counts, pairs.value - target, 0.0)
    if PLAN.reduction.l2:
        loss, weight = residual * residual, 2 * residual
    else:
        loss, weight = tl.abs(residual), sign(residual)
    return loss, weight


@triton.jit
def _scale(reduction: _Arguments, segment: Segment) -> Tile:
    """Return 1 / (n² divisor), or NaN if the segment's length was out of range."""
    count = tl.maximum(segment.count, 1).to(tl.float64)
    pairs = count * count * tl.maximum(decode(reduction.divisor), 1).to(tl.float64)
    return tl.where(segment.is_valid, 1 / pairs, float("nan"))


@dataclass(frozen=True)
class Loss(Reduction):
    """Adds up the penalties. Each pair also gets its mirror image's weight, for the gradient."""

    l2: bool  # whether the penalty is the residual's square, or its absolute value
    skips_negative: bool  # whether a negative target leaves its pair out
    SKIPS_ZERO_WEIGHTS = True
    scale = staticmethod(_scale)

    @staticmethod
    @triton.jit
    def start(reduction: _Arguments, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> _Sums:
        return _Sums(tl.zeros((BLOCK, 1), DTYPE), tl.zeros((BLOCK, 1), DTYPE))

    @staticmethod
    @triton.jit
    def add(
        reduction: _Arguments, state: _Sums, work: Work, pairs: Pairs, PLAN: tl.constexpr
    ) -> tuple[_Sums, Tile]:
        loss, weight = _penalty(pairs, pairs.target, PLAN)
        total, error = add_compensated(state.total, state.error, tl.sum(loss, 1, keep_dims=True))
        return _Sums(total, error), weight + _penalty(pairs, pairs.mirrored_target, PLAN)[1]

    @staticmethod
    @triton.jit
    def store(
        reduction: _Arguments, state: _Sums, work: Work, PASS: tl.constexpr, PLAN: tl.constexpr
    ) -> None:
        partial_sum = _scale(reduction, work.rows) * tl.sum(state.total.to(tl.float64))
        tl.store(reduction.partial_sums + tl.program_id(0).to(tl.int64) * 2 + PASS, partial_sum)

    @staticmethod
    @triton.jit
    def merge(
        reduction: _Arguments, layout: Struct, segment: Segment, first: Tile, PLAN: tl.constexpr
    ) -> None:
        """Add up the sums in each segment's first program, or with a divisor in just one."""
        is_total = decode(reduction.divisor) != 0
        if tl.where(is_total, tl.program_id(0), first) == 0:
            following = tl.where(is_total, decode(layout.segments), segment.index + 1)
            per_block = 2 * decode(reduction.splits)
            begin = PLAN.layout.first_block(layout, segment.index, BLOCK) * per_block
            end = PLAN.layout.first_block(layout, following, BLOCK) * per_block
            tl.store(reduction.out + segment.index, sum_range(reduction.partial_sums, begin, end))


def run_loss(
    target: Target, target_argument: Any, *, skips_negative: bool, l2: bool, divisor: int,
    loss: Tensor, grad_x: Tensor | None, grad_c: Tensor | None, **pairs: Any,
) -> None:  # fmt: skip
    """Write the loss against this target, and its gradients. `pairs` goes to `Engine`."""
    engine = Engine(target, Loss(l2, skips_negative), **pairs)
    if not engine.x.blocks:  # With no points, nothing is launched.
        loss.zero_()
    splits = engine.splits()
    # float64 has no fast pass to write half of the sums.
    allocate = loss.new_zeros if loss.dtype == torch.float64 else loss.new_empty
    sums = allocate(engine.x.blocks * splits * 2, dtype=torch.float64)
    reduction = _Arguments(loss, encode(divisor), sums, encode(splits))
    engine.gradients((target_argument, reduction), grad_x=grad_x, grad_c=grad_c, merging=reduction)
