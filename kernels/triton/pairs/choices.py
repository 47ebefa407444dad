"""The base classes of targets and reductions, which an op plugs into the pair engine.

A subclass overrides the static methods that it needs. Their first argument is whatever the op
passed to the `Engine` for that target or reduction, which is usually a named tuple.

A subclass with options is a frozen dataclass too. Its fields are known at compile time, and a
method reads them from `PLAN.target` or `PLAN.reduction`.
"""

from dataclasses import dataclass

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs.structs import Indices, Pairs, Segment, Work
from hyperbolic.kernels.triton.types import Struct, Tile


@dataclass(frozen=True)
class Target:
    """Gives each pair a number to be compared with. This base class gives 0.

    A program may carry a cursor from one tile to the next, to spare `read` some work.
    """

    ATTRIBUTES = 0  # `prepare` stores this many attributes for each point.

    @staticmethod
    @triton.jit
    def prepare(source: Struct, segment: Segment, first: Tile, PLAN: tl.constexpr) -> None:
        """Store the attributes of a small block of points, from the engine's `target_source`."""

    @staticmethod
    @triton.jit
    def start(work: Work, first_column: Tile, PLAN: tl.constexpr) -> Struct:
        """Return the cursor for the tile at this column."""
        return tl.zeros((), tl.int32)

    @staticmethod
    @triton.jit
    def read(
        target: Struct, cursor: Struct, work: Work, at: Indices,
        DTYPE: tl.constexpr, PLAN: tl.constexpr,
    ) -> tuple[Tile, Tile]:  # fmt: skip
        """Return the targets of the pairs (i, j), and in a symmetric problem those of (j, i)."""
        return tl.zeros((), DTYPE), tl.zeros((), DTYPE)

    @staticmethod
    @triton.jit
    def advance(cursor: Struct, work: Work, first_column: Tile, PLAN: tl.constexpr) -> Struct:
        """Return the cursor for the tile after the one at this column."""
        return cursor


@dataclass(frozen=True)
class Reduction:
    """Decides what becomes of the pairs. It keeps a state for the rows of a program.

    This base class keeps nothing, and takes each pair's target for its weight. So it is the
    backward pass of an op whose targets are the incoming gradients.
    """

    ONE_TRIANGLE = False  # With it, a symmetric problem leaves out the blocks below the diagonal.
    SKIPS_ZERO_WEIGHTS = False  # With it, a weight of 0 adds no gradient even at a NaN distance.
    # With it, the method `is_borderline(reduction, work, i, t)` says which pairs of a fast tile
    # must go to the close pass instead, which then computes them in float64.
    HAS_BORDERLINE = False

    @staticmethod
    @triton.jit
    def start(reduction: Struct, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> Struct:
        """Return the state before any pair."""
        return tl.zeros((), tl.int32)

    @staticmethod
    @triton.jit
    def add(
        reduction: Struct, state: Struct, work: Work, pairs: Pairs, PLAN: tl.constexpr
    ) -> tuple[Struct, Tile]:
        """Return the state after these pairs, and their weights, which only a gradient reads.

        In a symmetric problem, the weight of (i, j) must include that of (j, i).
        """
        return state, pairs.target + pairs.mirrored_target if PLAN.is_symmetric else pairs.target

    @staticmethod
    @triton.jit
    def store(
        reduction: Struct, state: Struct, work: Work, PASS: tl.constexpr, PLAN: tl.constexpr
    ) -> None:
        """Store the program's partial result. PASS is 0 in the fast pass, and 1 in the other."""

    @staticmethod
    @triton.jit
    def merge(
        reduction: Struct, layout: Struct, segment: Segment, first: Tile, PLAN: tl.constexpr
    ) -> None:
        """Join the partial results. `finish.py` calls this for each small block of rows."""

    @staticmethod
    @triton.jit
    def scale(reduction: Struct, segment: Segment) -> Tile:
        """Return the factor that all weights of this segment still lack."""
        return tl.full((), 1, tl.float64)
