"""A tile's squared gaps from tensor cores, and which of them are accurate."""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import INF
from hyperbolic.kernels.triton.prepare import BOUND, CENTRED, STATS
from hyperbolic.kernels.triton.types import Group, Tile

# Tensor cores truncate as they accumulate, so short runs are summed apart.
RUN = tl.constexpr(32)


def closeness(width: int) -> float:
    """The least squared gap, over the centred squared norms, that a Gram tile may serve.

    The first term is for one run, the second for the sum of the runs. tests/gpu/test_tf32.py holds
    the bit-level model of the tensor cores that they come from.
    """
    runs: float = width / RUN.value
    return 0.125 + runs / 800


@triton.jit
def centred_rows(side: Group, index: Tile, at: Tile, WIDTH: tl.constexpr) -> Tile:
    """`side` is a segment's (centred points, stats, count, row stride)."""
    rows_ptr = side[0] + index.to(tl.int64) * side[3] + at
    return tl.load(
        rows_ptr[:, None] + tl.arange(0, WIDTH)[None, :], (index < side[2])[:, None], 0.0
    )


@triton.jit
def stat(side: Group, index: Tile, which: tl.constexpr, other: Tile) -> Tile:
    return tl.load(side[1] + index.to(tl.int64) * STATS + which, index < side[2], other)


@triton.jit
def fast_gaps(x: Group, y: Group, i: Tile, j: Tile, SYMMETRIC: tl.constexpr) -> Group:
    dots = tl.zeros((i.shape[0], j.shape[0]), tl.float32)
    for at in tl.range(0, x[3], RUN, disable_licm=True):
        columns = tl.trans(centred_rows(y, j, at, RUN))
        dots += tl.dot(centred_rows(x, i, at, RUN), columns, input_precision="tf32x3")
    gap2 = stat(x, i, CENTRED, 0.0)[:, None] + stat(y, j, CENTRED, 0.0)[None, :] - 2 * dots
    bound = stat(x, i, BOUND, INF)
    is_fast = gap2 >= bound[:, None] + stat(y, j, BOUND, INF)[None, :]
    if SYMMETRIC:
        is_self = (i[:, None] == j[None, :]) & (bound < INF)[:, None]
        gap2, is_fast = tl.where(is_self, 0.0, gap2), is_fast | is_self
    return gap2, is_fast
