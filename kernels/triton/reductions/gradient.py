"""The backward pass of `write`: the targets are the weights, and there is no state.

Other reductions borrow the steps in which they do nothing too.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs.places import Job, Pairs, Segment
from hyperbolic.kernels.triton.types import Group, Tile

MIRRORS = LEAVES_OUT = False


@triton.jit
def start(reduction: Group, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> Tile:
    return tl.zeros((), tl.int32)


@triton.jit
def add(
    reduction: None, state: Tile, job: Job, pairs: Pairs, PLAN: tl.constexpr
) -> tuple[Tile, Tile]:
    return state, pairs.target + pairs.mirrored_target if PLAN.is_symmetric else pairs.target


@triton.jit
def finish(reduction: Group, state: Tile, job: Job, PASS: tl.constexpr, PLAN: tl.constexpr) -> None:
    pass


@triton.jit
def merge(
    reduction: Group, layout: Group, segment: Segment, first: Tile, PLAN: tl.constexpr
) -> None:
    pass


@triton.jit
def scale(reduction: None, segment: Segment) -> Tile:
    return tl.full((), 1, tl.float64)
