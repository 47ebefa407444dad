"""When "auto" takes Triton's tensor cores, and when CUDA C++.

Triton takes longer on the host, so a call must be large enough to win that back on the card. Every
number here is an estimate from instruction counts and data sheets: none was timed on a GPU.
"""

from functools import cache
from typing import NamedTuple

import torch

from hyperbolic.kernels.interface import (
    FUSED_MATVEC_WIDTH,
    Cdist,
    Logsumexp,
    Matvec,
    Nearest,
    PairwiseLoss,
    TreeLoss,
)

# Where the two break even on an H100, which has this many multiprocessors.
_H100_MULTIPROCESSORS = 132
_EVEN_PAIR_WORK = 10**7 * 64  # pairs times their width
_EVEN_MATVEC_OUTPUTS = 1 << 22

_LEAST_POINTS = 64  # of a sentence, or of one side: fewer leave a tile partly empty
_LEAST_QUERIES = 16  # A search shares its columns out instead, but a product needs some rows.
_MOST_NEIGHBOURS = 32  # Triton keeps them in registers, where CUDA C++ has a heap.
_LEAST_WIDTH = 32  # In fewer dimensions there is little product, and many pairs need repair.
# CUDA C++ spreads pairs over the card, and never coordinates. So from this width on, the few pairs
# that make up the even work leave much of the card idle, and products pay this many times sooner.
_WIDE, _WIDE_LEAD = 256, 4

# A100, H100 and B200 have float64 at half of float32's rate, and tensor cores at 16 times it or
# more. Other cards, such as GeForce and L4, mostly have 1/64, and 2 to 4 times. On those the
# products gain less, and the float64 work on each point, of which Triton has more, costs more.
_DATA_CENTRE_CAPABILITIES = (8, 0), (9, 0), (10, 0)
_OTHER_CARDS_LEAST_WIDTH, _OTHER_CARDS_HANDICAP = 64, 4


class Card(NamedTuple):
    least_width: int
    even_share: float  # where the two break even, as a share of the work at which an H100 does


@cache
def card_of(device: torch.device) -> Card:
    """A smaller card takes longer over the same work, and so wins the host's time back sooner."""
    properties = torch.cuda.get_device_properties(device)
    size = properties.multi_processor_count / _H100_MULTIPROCESSORS
    if (properties.major, properties.minor) in _DATA_CENTRE_CAPABILITIES:
        return Card(_LEAST_WIDTH, size)
    return Card(_OTHER_CARDS_LEAST_WIDTH, size * _OTHER_CARDS_HANDICAP)


def _pairs_pay(card: Card, pairs: float, width: int) -> bool:
    work = pairs * width * (_WIDE_LEAD if width >= _WIDE else 1)
    return width >= card.least_width and work >= _EVEN_PAIR_WORK * card.even_share


def triton_for_cdist(call: Cdist, card: Card) -> bool:
    (batch, rows, columns), width = call.shape, call.x.shape[2]
    return min(rows, columns) >= _LEAST_POINTS and _pairs_pay(card, batch * rows * columns, width)


def triton_for_logsumexp(call: Logsumexp, card: Card) -> bool:
    return triton_for_cdist(Cdist(call.x, call.y, call.space, call.squared), card)


def triton_for_loss(call: PairwiseLoss | TreeLoss, card: Card) -> bool:
    """The lengths may be on the card, so each sentence is taken to have its share of x's rows."""
    words = call.x.shape[:-1].numel()
    length = words / max(call.sentences, 1)
    return length >= _LEAST_POINTS and _pairs_pay(card, words * length, call.x.shape[-1])


def triton_for_nearest(call: Nearest, card: Card) -> bool:
    (batch, queries, width), columns = call.x.shape, call.y.shape[1]
    fits = call.k <= _MOST_NEIGHBOURS and queries >= _LEAST_QUERIES and columns >= _LEAST_POINTS
    return fits and _pairs_pay(card, batch * queries * columns, width)


def triton_for_matvec(call: Matvec, card: Card) -> bool:
    """Triton's one kernel spares the product a trip through memory."""
    rows, outputs = call.x.shape[0], call.m.shape[0]
    is_large = rows * outputs >= _EVEN_MATVEC_OUTPUTS * card.even_share
    return outputs <= FUSED_MATVEC_WIDTH and is_large
