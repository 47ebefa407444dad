"""The target that is the length of the path between two words of a tree, from their depths.

The pair engine (`pairs/__init__.py`) calls this class through the methods of `pairs/choices.py`.
With the words in depth-first preorder, the lowest common ancestor of i and j > i lies one level
above the shallowest of the words i+1 .. j. So the path from i to j has the length

    depth[i] + depth[j] + max(term[i+1 .. j]),   where term = 2 - 2 depth.

That maximum over a range is the greatest of a few stored numbers, as in a disjoint sparse table. A
block is BLOCK consecutive words. If i and j lie in different blocks, the numbers are the maximum
after i in its block, that up to j in its block, and that of the blocks between, which the `Cursor`
carries from tile to tile. Within one block, the range is cut where the highest bit in which i and j
differ turns to 1. For example, i = 20 and j = 37 differ in the bit of 32, so 21..37 is cut into
21..31 and 32..37. Each word stores the maximum between itself and each such cut.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import clamp
from hyperbolic.kernels.triton.pairs import structs
from hyperbolic.kernels.triton.pairs.choices import Target
from hyperbolic.kernels.triton.pairs.indexing import attribute, attribute_at, has_attributes
from hyperbolic.kernels.triton.pairs.structs import BLOCK, SMALL_BLOCK, Indices, Segment, Work
from hyperbolic.kernels.triton.scalars import INF
from hyperbolic.kernels.triton.types import Pointer, Tile

# These are the indices of the numbers that `prepare` stores for each word, its attributes. UP_TO is
# the greatest term in its block up to and including the word, and AFTER the greatest after it. For
# each of the LEVELS low bits of its index, TO_CUT + level is the greatest term between the word and
# the cut at which that bit turns from 0 to 1.
DEPTH, UP_TO, AFTER, TO_CUT = (tl.constexpr(structs.FIRST_OF_TARGET.value + n) for n in range(4))
LEVELS = tl.constexpr(BLOCK.value.bit_length() - 1)


class Cursor(NamedTuple):
    """What a program, which has one block of rows, keeps from one tile of columns to the next."""

    depth: Tile  # The first three are the attributes of the rows.
    up_to: Tile
    after: Tile
    between: Tile  # the greatest term in the blocks between the rows and the columns


@triton.jit
def _greatest(terms: Tile, is_on_the_way: Tile) -> Tile:
    return tl.max(tl.where(is_on_the_way, terms, -INF), 1, keep_dims=True)


class TreePaths(Target):
    """Gives each pair of a tree's words their path length, which is 0 only on the diagonal.

    An op passes the words' depths, in preorder, to the `Engine` as `target_source`, and None as the
    target's argument.
    """

    ATTRIBUTES = 3 + LEVELS.value

    @staticmethod
    @triton.jit
    def prepare(depths: Pointer, segment: Segment, first: Tile, PLAN: tl.constexpr) -> None:
        i = first + tl.arange(0, SMALL_BLOCK)[:, None]
        k = first // BLOCK * BLOCK + tl.arange(0, BLOCK)[None, :]  # all the words of i's block
        terms = 2 - 2 * tl.load(depths + segment.start + k, k < segment.count, 0).to(tl.float32)
        mask = has_attributes(segment, i)
        depth = tl.load(depths + segment.start + i, i < segment.count, 0).to(tl.float32)
        tl.store(attribute_at(segment, i, DEPTH, PLAN), depth, mask)
        tl.store(attribute_at(segment, i, UP_TO, PLAN), _greatest(terms, k <= i), mask)
        tl.store(attribute_at(segment, i, AFTER, PLAN), _greatest(terms, k > i), mask)
        for level in range(LEVELS):
            # The cut lies before a word whose bit is 1, and after a word whose bit is 0.
            is_towards = (k <= i) == (i >> level & 1 == 1)
            term = _greatest(terms, is_towards & (k >> level == i >> level))
            tl.store(attribute_at(segment, i, TO_CUT + level, PLAN), term, mask)

    @staticmethod
    @triton.jit
    def start(work: Work, first_column: Tile, PLAN: tl.constexpr) -> Cursor:
        """Return the cursor for a first tile, from the last UP_TO of each block on the way."""
        between = tl.full((), -INF, tl.float32)
        block = clamp(first_column, 0, work.rows.count) // BLOCK * BLOCK
        end = tl.minimum(tl.maximum(work.first_row, block), work.rows.count)
        for first in range(tl.minimum(work.first_row, block) + BLOCK, end, BLOCK * BLOCK):
            last = first + tl.arange(0, BLOCK) * BLOCK + (BLOCK - 1)  # the last word of each block
            terms = tl.load(attribute_at(work.rows, last, UP_TO, PLAN), last < end, -INF)
            between = tl.maximum(between, tl.max(terms))
        i = work.first_row + tl.arange(0, BLOCK)[:, None]
        return Cursor(
            depth=attribute(work.rows, i, DEPTH, PLAN),
            up_to=attribute(work.rows, i, UP_TO, PLAN),
            after=attribute(work.rows, i, AFTER, PLAN),
            between=between,
        )

    @staticmethod
    @triton.jit
    def read(
        target: None, cursor: Cursor, work: Work, at: Indices,
        DTYPE: tl.constexpr, PLAN: tl.constexpr,
    ) -> tuple[Tile, Tile]:  # fmt: skip
        """Return the path lengths twice, since that of (j, i) is that of (i, j)."""
        is_after = at.first_column > work.first_row
        of_row = tl.maximum(tl.where(is_after, cursor.after, cursor.up_to), cursor.between)
        of_column = attribute(work.rows, at.j, tl.where(is_after, UP_TO, AFTER), PLAN)
        term = tl.maximum(of_row, of_column)
        if at.MAY_BE_DIAGONAL and at.first_column // BLOCK == work.first_row // BLOCK:
            term = tl.broadcast_to(-2 * cursor.depth, term.shape)  # This gives 0 where i = j.
            for level in range(LEVELS):  # The highest bit in which i and j differ decides.
                of_i = attribute(work.rows, at.i, TO_CUT + level, PLAN)
                of_j = attribute(work.rows, at.j, TO_CUT + level, PLAN)
                term = tl.where(at.i >> level != at.j >> level, tl.maximum(of_i, of_j), term)
        path = (cursor.depth + attribute(work.rows, at.j, DEPTH, PLAN) + term).to(DTYPE)
        return path, path

    @staticmethod
    @triton.jit
    def advance(cursor: Cursor, work: Work, first_column: Tile, PLAN: tl.constexpr) -> Cursor:
        """Update `between` after a block's last tile.

        The blocks of columns lead from the diagonal to the tree's end, and then from just before
        the diagonal back to its start. At the first block of either run, no block lies between.
        """
        end = first_column + PLAN.columns
        between = tl.maximum(cursor.between, attribute(work.rows, end - 1, UP_TO, PLAN))
        restarts = (end == work.first_row + BLOCK) | (end >= work.rows.count)
        between = tl.where(end % BLOCK != 0, cursor.between, tl.where(restarts, -INF, between))
        return Cursor(cursor.depth, cursor.up_to, cursor.after, between)
