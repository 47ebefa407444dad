"""The target that reads each pair's number from an array: a loss's target, or a gradient."""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs.choices import Target
from hyperbolic.kernels.triton.pairs.matrix import Matrix, element_at
from hyperbolic.kernels.triton.pairs.structs import PairIndices, Work
from hyperbolic.kernels.triton.tiles import as_dtype
from hyperbolic.kernels.triton.types import Tile


class Stored(Target):
    """Its argument is a `Matrix` of any dtype."""

    @staticmethod
    @triton.jit
    def read(
        target: Matrix, cursor: Tile, work: Work, at: PairIndices,
        DTYPE: tl.constexpr, PLAN: tl.constexpr,
    ) -> tuple[Tile, Tile]:  # fmt: skip
        stored = tl.load(element_at(target, work.rows.index, at.i, at.j), at.is_pair, 0)
        mirrored = stored
        if PLAN.is_symmetric:
            mirrored = tl.load(element_at(target, work.rows.index, at.j, at.i), at.is_pair, 0)
        return as_dtype(stored, DTYPE), as_dtype(mirrored, DTYPE)
