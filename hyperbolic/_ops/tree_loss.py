"""`tree_loss`: the loss of packed sentences against the path lengths in their trees."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs
from hyperbolic._core.settings import settings
from hyperbolic._ops.arguments import Reduction, for_kernel
from hyperbolic._ops.sentence_loss import Penalty, SentenceLossOp, check_options, divisor_for
from hyperbolic._ops.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Tensors
from hyperbolic.kernels.reference import losses
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.trees import Trees


class TreeLoss(NamedTuple):
    x: Tensor  # (W, D): the words of all B sentences, one after another
    order: Tensor  # (W,) in int64: the word at each position of a depth-first preorder
    depth: Tensor  # (W,) in int64: the depth at each of those positions
    offsets: Tensor  # (B + 1,) in int64: where each sentence starts
    c: Tensor  # 0-d or (B,)
    geometry: Geometry
    squared: bool  # whether a path length is the target for the squared distance
    l2: bool  # whether the penalty is the residual's square, or its absolute value
    divisor: int

    @property
    def sentences(self) -> int:
        return self.offsets.shape[0] - 1


def per_word(values: Tensor, offsets: Tensor, words: int) -> Tensor:
    """Repeat each sentence's value for each of its words."""
    return values.repeat_interleave(offsets.diff(), output_size=words)


def small_tree(x: Tensor) -> dict[str, Any]:
    """Return a small call's fields for one tree, where chains of five words hang from the root."""
    words = torch.arange(len(x))
    depth = ((words - 1) % 5 + 1) * words.sign()
    return {"x": x, "order": words, "depth": depth, "offsets": torch.tensor([0, len(x)])}


class TreeLossOp(SentenceLossOp[TreeLoss]):
    name, call = "tree_loss", TreeLoss

    def reference(self, call: TreeLoss) -> Computation:
        return losses.tree_loss(*call)

    def per_word(self, call: TreeLoss, grad: Tensor) -> Tensor:
        return per_word(grad, call.offsets, len(call.x))[:, None]

    def forward(self, backend: Backend, call: TreeLoss, needs: Needs) -> Tensors:
        x, order, depth, offsets, c, geometry, squared, l2, divisor = call
        loss, grad_x, grad_c = outputs = self.allocate(call, needs)
        backend.run(
            "tree_loss", x=backend.points(x), c=for_kernel(c), geometry=geometry,
            order=order, depth=depth, offsets=offsets, squared=squared, l2=l2, divisor=divisor,
            loss=loss, grad_x=grad_x, grad_c=grad_c,
        )  # fmt: skip
        return outputs

    def small_values(self, call: TreeLoss, x: Tensor, y: Tensor) -> dict[str, Any]:
        return small_tree(y)


_tree_loss = register(TreeLossOp())


def checked_curvature_of_trees(
    x: Tensor, trees: Trees, c: CurvatureLike, geometry: Geometry
) -> Tensor:
    """Check that x holds the words of these trees, and return c, which is 0-d or one per tree."""
    checks.points("x", x, "(words, D)")
    if not isinstance(trees, Trees):
        raise TypeError(f"trees must be a Trees, got {type(trees).__name__}")
    if trees.device != x.device:
        raise ValueError(
            f"trees are on device {trees.device}, but x is on {x.device}: use trees.to"
        )
    if trees.order.shape[0] != x.shape[0]:
        raise ValueError(
            f"x has {x.shape[0]} rows, but the trees have {trees.order.shape[0]} words"
        )
    c = curvature.as_tensor(c, x, (trees.offsets.shape[0] - 1,))
    if not settings.strict:
        return c
    return after_checking(c, geometry, per_word(c, trees.offsets, len(x)) if c.ndim else c, x=x)


def packed_loss(
    x: Tensor,
    trees: Trees,
    c: CurvatureLike,
    squared: bool,
    penalty: Penalty,
    reduction: Reduction,
    geometry: Geometry,
) -> Tensor:
    """Check the arguments of `tree_loss`, and return its result."""
    check_options(penalty, reduction)
    c = checked_curvature_of_trees(x, trees, c, geometry)
    options = geometry, bool(squared), penalty == "l2", divisor_for(reduction, trees.nonempty)
    return _tree_loss(TreeLoss(x, trees.order, trees.preorder_depths, trees.offsets, c, *options))
