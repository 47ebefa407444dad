"""Named cases for the softmax over two sets of points, and over a tree."""

from functools import partial

import torch

import hyperbolic
from hyperbolic import lorentz
from tests.gpu.branches.common import CASES, DOUBLE, SINGLE, case, compare
from tests.ops.samples import make_op, points, random_trees


def softmax(rows, columns, width, dtype=SINGLE, symmetric=True, reduction="none"):
    """With a close pair, and with runs of excluded pairs that cross the tiles."""
    x, y = points(2, rows, width, dtype=dtype), points(2, columns, width, dtype=dtype)
    y[:, -1] = x[:, 0] * 0.999
    x[:, -1], y[:, -2] = 1e-30 * points(2, 2, width)  # and one too close to square
    exclude = (torch.rand(rows, columns - 2) < 0.4).nonzero().T
    target = torch.randint(columns - 1, (2, rows))

    def loss(x, y, c):
        options = {"symmetric": symmetric, "exclude": exclude, "reduction": reduction}
        losses = hyperbolic.cross_entropy(x, y, target, c=c, temperature=c / 2, **options)
        return losses.sum(-1)

    compare(loss, [x, y])


@case
def softmax_on_the_diagonal():
    """Some columns lie beyond the last row."""
    op = partial(lorentz.cross_entropy, symmetric=True)
    compare(lambda x, y, c: op(x, y, c=c, temperature=c / 2), [points(3, 4), points(5, 4)])


@case
def logsumexp():
    for dtype in SINGLE, DOUBLE:
        op, tensors = make_op("logsumexp", 3, 4, dtype)
        compare(lambda *inputs, op=op: op(*inputs).exp(), tensors)  # A result may be near 0.


CASES |= {
    "softmax": partial(softmax, 35, 70, 12),
    "softmax in splits": partial(softmax, 2, 260, 12, symmetric=False),
    "float64 softmax": partial(softmax, 3, 5, 3, DOUBLE, reduction="sum"),
}


def tree_softmax(lengths, width, dtype=SINGLE, c=0.8, sharpness=0.5, reduction="none"):
    """The first and the last word of each tree are too close to square, and make an exact pair."""
    trees, x = random_trees(lengths), points(sum(lengths), width, dtype=dtype)
    for words in x.split(lengths):
        words[[0, -1]] = 1e-30 * points(2, width, dtype=dtype)

    def loss(x, c):
        options = {"temperature": c.sum() / 2, "sharpness": sharpness, "reduction": reduction}
        return hyperbolic.tree_cross_entropy(x, trees, c=c, **options)

    compare(loss, [x], c)


CASES |= {
    "tree softmax": partial(tree_softmax, [4, 70], 12),
    "tree softmax in splits": partial(tree_softmax, [260], 4, reduction="mean"),
    "tree softmax with a curvature for each": partial(tree_softmax, [5, 9], 70, c=[0.9, 0.1]),
    "float64 tree softmax": partial(tree_softmax, [7], 3, DOUBLE, sharpness=torch.inf),
}
