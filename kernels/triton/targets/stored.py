"""Each pair's target is in an array."""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs.matrix import Matrix, element_at
from hyperbolic.kernels.triton.pairs.places import Job, Place
from hyperbolic.kernels.triton.targets import no_target
from hyperbolic.kernels.triton.tiles import as_dtype
from hyperbolic.kernels.triton.types import Tile

STATS, LEAVES_OUT = 0, True
prepare, start, advance = no_target.prepare, no_target.start, no_target.advance


@triton.jit
def read(
    target: Matrix, cursor: Tile, job: Job, place: Place, DTYPE: tl.constexpr, PLAN: tl.constexpr
) -> tuple[Tile, Tile]:
    own = tl.load(element_at(target, job.rows.index, place.i, place.j), place.is_pair, 0)
    mirrored = own
    if PLAN.is_symmetric:
        mirrored = tl.load(element_at(target, job.rows.index, place.j, place.i), place.is_pair, 0)
    return as_dtype(own, DTYPE), as_dtype(mirrored, DTYPE)
