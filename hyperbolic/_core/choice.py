"""When "auto" takes Triton's tensor cores, and when CUDA C++.

Triton takes longer on the host, so a call must be large enough to win that back on the card. The
limits that depend on the card are in kernels/tuning.py.
"""

from hyperbolic.kernels.interface import (
    FUSED_MATVEC_WIDTH,
    Cdist,
    Logsumexp,
    Matvec,
    Nearest,
    PairwiseLoss,
    TreeLoss,
)
from hyperbolic.kernels.tuning import Tuning

_LEAST_POINTS = 64  # of a sentence, or of one side: fewer leave a tile partly empty
_LEAST_QUERIES = 16  # A search shares its columns out instead, but a product needs some rows.
_MOST_NEIGHBOURS = 32  # Triton keeps them in registers, where CUDA C++ has a heap.
WIDE = 256  # From this width on, points have a limit of their own.


def _pairs_pay(tuning: Tuning, pairs: float, width: int) -> bool:
    least_work = tuning.least_wide_work if width >= WIDE else tuning.least_work
    return width >= tuning.least_width and pairs * width >= least_work


def triton_for_cdist(call: Cdist, tuning: Tuning) -> bool:
    (batch, rows, columns), width = call.shape, call.x.shape[2]
    fills_tiles = min(rows, columns) >= _LEAST_POINTS
    return fills_tiles and _pairs_pay(tuning, batch * rows * columns, width)


def triton_for_logsumexp(call: Logsumexp, tuning: Tuning) -> bool:
    return triton_for_cdist(Cdist(call.x, call.y, call.space, call.squared), tuning)


def triton_for_loss(call: PairwiseLoss | TreeLoss, tuning: Tuning) -> bool:
    """The lengths may be on the card, so each sentence is taken to have its share of x's rows."""
    words = call.x.shape[:-1].numel()
    length = words / max(call.sentences, 1)
    return length >= _LEAST_POINTS and _pairs_pay(tuning, words * length, call.x.shape[-1])


def triton_for_nearest(call: Nearest, tuning: Tuning) -> bool:
    (batch, queries, width), columns = call.x.shape, call.y.shape[1]
    fits = call.k <= _MOST_NEIGHBOURS and queries >= _LEAST_QUERIES and columns >= _LEAST_POINTS
    return fits and _pairs_pay(tuning, batch * queries * columns, width)


def triton_for_matvec(call: Matvec, tuning: Tuning) -> bool:
    """Triton's one kernel spares the product a trip through memory."""
    rows, outputs = call.x.shape[0], call.m.shape[0]
    is_large = rows * outputs >= tuning.least_matvec_outputs
    return outputs <= FUSED_MATVEC_WIDTH and is_large
