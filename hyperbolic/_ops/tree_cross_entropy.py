"""`tree_cross_entropy`: for each word, a softmax over its distances, against its tree.

For a word i, the sums below run over the other words j of its tree. With d for their distance
(squared, if `squared` is set) and t for their path length, the loss is the cross-entropy

    Σ q_j d_j / temperature + log Σ exp(-d_j / temperature),    where q_j ∝ decay^(t_j - 1).

`decay` is exp(-sharpness), so a neighbour's weight is 1, even if `decay` is 0. The forward kernel
keeps five statistics for each word. The first three are those of `softmax.py`. The last two are
the sum of the weights decay^(t - 1), and the sum of each weight times its d.

Arrays over the words follow the depth-first preorder, and not the order of the rows of x.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic._core import checks
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._ops import arguments, softmax, tree_loss
from hyperbolic._ops.arguments import Reduction, for_kernel
from hyperbolic._ops.sentence_loss import sentences_favour_triton
from hyperbolic._ops.softmax import Temperature
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Tensors, working_dtype
from hyperbolic.kernels.reference import tree_cross_entropy as reference
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import Tuning
from hyperbolic.trees import Trees


class TreeCrossEntropy(NamedTuple):
    """The result is 0-d, or for the reduction "none" it is each tree's loss, (B,) in float64."""

    x: Tensor  # These four fields are those of `TreeLoss`.
    order: Tensor
    depth: Tensor
    offsets: Tensor
    temperature: Tensor  # 0-d
    c: Tensor  # 0-d or (B,)
    geometry: Geometry
    squared: bool
    decay: float  # from 0 to 1
    reduction: str


def _kernel_inputs(backend: Backend, call: TreeCrossEntropy) -> dict[str, Any]:
    """Return the arguments that both kernels take."""
    x, order, depth, offsets, temperature, c, geometry, squared, decay, _ = call
    return {
        "x": backend.points(x), "order": order, "depth": depth, "offsets": offsets,
        "temperature": for_kernel(temperature), "c": for_kernel(c), "geometry": geometry,
        "squared": squared, "decay": decay,
    }  # fmt: skip


def _empty_outputs(call: TreeCrossEntropy) -> tuple[Tensor, Tensor, Tensor]:
    """Return where the forward kernel writes the loss, the slopes and the weights, (3, W)."""
    x = call.x
    weights = x.new_empty(3, x.shape[0], dtype=working_dtype(x))
    return *softmax.empty_loss(x, call.reduction), weights


class TreeCrossEntropyOp(Op[TreeCrossEntropy]):
    name, call = "tree_cross_entropy", TreeCrossEntropy
    differentiable, saved = ("x", "temperature", "c"), ("slopes", "weights")

    def reference(self, call: TreeCrossEntropy) -> Computation:
        return reference.tree_cross_entropy(*call)

    def allocate(self, call: TreeCrossEntropy, needs: Needs) -> Tensors:
        loss, slopes, weights = _empty_outputs(call)
        if call.reduction == "none":
            loss = loss.new_empty(call.offsets.shape[0] - 1)
        return loss, slopes, weights

    def check_values(self, call: TreeCrossEntropy) -> None:
        softmax.check_temperature_value(call.temperature)

    def forward(self, backend: Backend, call: TreeCrossEntropy, needs: Needs) -> Tensors:
        """The kernel keeps its statistics in (splits, 5, W).

        It writes three weights for each word: its minimum d, a factor for its softmax terms, and
        one for its target weights. Each of a pair's two words adds those two products to the
        gradient in its d.
        """
        x, words, trees, splits = call.x, call.x.shape[0], call.offsets.shape[0] - 1, 1
        if not backend.reduces_both_sides:  # A word meets only the words of its tree.
            splits = backend.splits(x[None], x[None, : words // max(trees, 1)])
        loss, slopes, weights = _empty_outputs(call)
        backend.run(
            "tree_cross_entropy", **_kernel_inputs(backend, call), reduction=call.reduction,
            statistics=slopes.new_empty(splits, 5, words),
            loss=loss, slopes=slopes, weights=weights,
        )  # fmt: skip
        if call.reduction == "none" and trees:  # torch cannot reduce over no segments.
            loss = torch.segment_reduce(loss, "sum", offsets=call.offsets, unsafe=True)
        return loss, slopes, weights

    def backward(
        self, backend: Backend, call: TreeCrossEntropy, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        (needs_x, needs_temperature, needs_c), (slopes, weights), x = needs, saved, call.x
        assert slopes is not None
        assert weights is not None
        grad_x = arguments.empty_gradient(x, needs_x)
        grad_c = arguments.empty_c_gradient(x, call.offsets.shape[0] - 1, needs_c)
        is_reduced = call.reduction != "none"
        if not is_reduced:
            grad = tree_loss.per_word(grad, call.offsets, x.shape[0])
            weights = softmax.scaled_weights(weights, grad.to(weights.dtype))
        if needs_x or needs_c:
            backend.run(
                "tree_cross_entropy_backward", **_kernel_inputs(backend, call), weights=weights,
                grad=grad if is_reduced else None, slopes=slopes if is_reduced else None,
                grad_x=grad_x, grad_c=grad_c,
            )  # fmt: skip
        grad_temperature = softmax.temperature_gradient(slopes, grad) if needs_temperature else None
        return grad_x, grad_temperature, arguments.c_gradient(grad_c, call.c)

    def prefers_triton(self, call: TreeCrossEntropy, tuning: Tuning) -> bool:
        return sentences_favour_triton(call.x, call.offsets.shape[0] - 1, tuning)

    def small_values(self, call: TreeCrossEntropy, x: Tensor, y: Tensor) -> dict[str, Any]:
        # The points lie at random, so the target has the mean d of all pairs. At a high temperature
        # the softmax would have it too, and the temperature's gradient would be mostly rounding.
        return tree_loss.small_tree(y) | {"temperature": y.new_tensor(0.02), "decay": lambda _: 0.2}


_tree_cross_entropy = register(TreeCrossEntropyOp())


def softmax_over_trees(
    x: Tensor,
    trees: Trees,
    c: CurvatureLike,
    temperature: Temperature,
    sharpness: float,
    squared: bool,
    reduction: Reduction,
    geometry: Geometry,
) -> Tensor:
    """Check the arguments of `tree_cross_entropy`, and return its result."""
    checks.choice("reduction", reduction, ("mean", "sum", "none"))
    if not checks.is_number(sharpness):
        raise TypeError(f"sharpness must be a number, got {type(sharpness).__name__}")
    if not sharpness >= 0:
        raise ValueError(f"sharpness must be >= 0, and may be infinite, got {sharpness}")
    c = tree_loss.checked_curvature_of_trees(x, trees, c, geometry)
    arrays = trees.order, trees.preorder_depths, trees.offsets
    temperature, decay = softmax.checked_temperature(temperature, x), math.exp(-sharpness)
    call = TreeCrossEntropy(x, *arrays, temperature, c, geometry, bool(squared), decay, reduction)
    loss = _tree_cross_entropy(call)
    return loss.to(working_dtype(x)) if reduction == "none" else loss
