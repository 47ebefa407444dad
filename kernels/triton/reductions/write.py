"""Every value goes to its place in an array."""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs.matrix import Matrix, element_at
from hyperbolic.kernels.triton.pairs.places import Job, Pairs
from hyperbolic.kernels.triton.reductions import gradient
from hyperbolic.kernels.triton.types import Tile

MIRRORS = True  # Tensor cores round (i, j) and (j, i) differently, so one must serve for both.
start, finish = gradient.start, gradient.finish


@triton.jit
def add(out: Matrix, state: Tile, job: Job, pairs: Pairs, PLAN: tl.constexpr) -> tuple[Tile, Tile]:
    is_own = pairs.is_pair
    if PLAN.is_symmetric:
        mirrored = element_at(out, job.rows.index, pairs.j, pairs.i)
        tl.store(mirrored, pairs.value, is_own & (pairs.i < pairs.j))
        is_own &= pairs.i <= pairs.j
    tl.store(element_at(out, job.rows.index, pairs.i, pairs.j), pairs.value, is_own)
    return state, pairs.target
