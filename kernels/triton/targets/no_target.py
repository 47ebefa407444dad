"""Pairs are compared with nothing. Other targets borrow the steps in which they do nothing too."""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs.places import Job, Place, Segment
from hyperbolic.kernels.triton.types import Group, Tile

STATS = 0


@triton.jit
def prepare(target: Group, segment: Segment, first: Tile, PLAN: tl.constexpr) -> None:
    pass


@triton.jit
def start(job: Job, first_column: Tile, PLAN: tl.constexpr) -> Tile:
    return tl.zeros((), tl.int32)


@triton.jit
def read(
    target: None, cursor: Tile, job: Job, place: Place, DTYPE: tl.constexpr, PLAN: tl.constexpr
) -> tuple[Tile, Tile]:
    return tl.zeros((), DTYPE), tl.zeros((), DTYPE)


@triton.jit
def advance(cursor: Tile, job: Job, first_column: Tile, PLAN: tl.constexpr) -> Tile:
    return cursor
