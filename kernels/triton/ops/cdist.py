"""`cdist` and its backward pass, on the pair engine (`pairs/__init__.py`).

The forward pass stores each pair's value. The backward pass computes the distances again, and takes
the incoming gradient for their weights. In both, `pairs` holds the arguments for `Engine`.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.pairs.choices import Reduction, Target
from hyperbolic.kernels.triton.pairs.engine import Engine
from hyperbolic.kernels.triton.pairs.structs import Pairs, Work
from hyperbolic.kernels.triton.targets.stored import Matrix, Stored, element_at, matrix
from hyperbolic.kernels.triton.types import Tile


class Write(Reduction):
    """Stores every value in a `Matrix`. The close pass overwrites those that were not computed."""

    # Tensor cores round (i, j) and (j, i) differently, so one of them is stored in both places.
    ONE_TRIANGLE = True

    @staticmethod
    @triton.jit
    def add(
        out: Matrix, state: Tile, work: Work, pairs: Pairs, PLAN: tl.constexpr
    ) -> tuple[Tile, Tile]:
        is_stored = pairs.is_pair
        if PLAN.is_symmetric:
            mirrored = element_at(out, work.rows.index, pairs.j, pairs.i)
            tl.store(mirrored, pairs.value, is_stored & (pairs.i < pairs.j))
            is_stored &= pairs.i <= pairs.j
        tl.store(element_at(out, work.rows.index, pairs.i, pairs.j), pairs.value, is_stored)
        return state, pairs.target


@host_function
def cdist(*, out: Tensor, gaps: None = None, **pairs: Any) -> None:
    """Write the distances into `out` (B, N, M). This back end never keeps `gaps`."""
    engine = Engine(Target(), Write(), **pairs)
    engine.visit((None, matrix(out)), engine.splits())


@host_function
def cdist_backward(
    *, grad: Tensor, gaps: None,
    grad_x: Tensor | None, grad_y: Tensor | None, grad_c: Tensor | None, **pairs: Any,
) -> None:  # fmt: skip
    """Write the gradients, given `grad` (B, N, M), which is that of the distances."""
    sides = (matrix(grad), None), (matrix(grad, transposed=True), None)
    engine = Engine(Stored(), Reduction(), **pairs)
    engine.gradients(*sides, grad_x=grad_x, grad_y=grad_y, grad_c=grad_c)
