"""`tree_cross_entropy`: for each word, a softmax over its distances, against its tree.

For a word i, the sums below run over the other words j of its tree. With d for their distance
(squared, if `squared` is set) and t for their path length, the loss is the cross-entropy

    Σ q_j d_j / temperature + log Σ exp(-d_j / temperature),    where q_j ∝ decay^(t_j - 1).

`decay` is exp(-sharpness), so a neighbour's weight is 1, even if `decay` is 0. The forward kernel
keeps five statistics for each word. The first three are those of `logsumexp.py`. The last two are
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
from hyperbolic._ops import arguments, logsumexp, tree_loss
from hyperbolic._ops.arguments import Reduction, for_kernel
from hyperbolic._ops.logsumexp import Temperature
from hyperbolic._ops.sentence_loss import sentences_favour_triton
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Tensors, working_dtype
from hyperbolic.kernels.reference import tree_cross_entropy as reference
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import Tuning
from hyperbolic.trees import Trees


class TreeCrossEntropy(NamedTuple):
    """The result is each tree's loss, (B,) in float64. The first four are as in `TreeLoss`."""

    x: Tensor
    order: Tensor
    depth: Tensor
    offsets: Tensor
    temperature: Tensor  # 0-d
    c: Tensor  # 0-d or (B,)
    geometry: Geometry
    squared: bool
    decay: float  # from 0 to 1


def _kernel_inputs(backend: Backend, call: TreeCrossEntropy) -> dict[str, Any]:
    """Return the arguments that both kernels take."""
    numbers = {"c": for_kernel(call.c), "temperature": for_kernel(call.temperature)}
    return call._asdict() | numbers | {"x": backend.points(call.x)}


class TreeCrossEntropyOp(Op[TreeCrossEntropy]):
    name, call = "tree_cross_entropy", TreeCrossEntropy
    differentiable, saved = ("x", "temperature", "c"), ("statistics",)

    def reference(self, call: TreeCrossEntropy) -> Computation:
        return reference.tree_cross_entropy(*call)

    def allocate(self, call: TreeCrossEntropy, needs: Needs) -> Tensors:
        shapes = (call.offsets.shape[0] - 1,), (5, call.x.shape[0])
        return tuple(call.x.new_empty(shape, dtype=torch.float64) for shape in shapes)

    def check_values(self, call: TreeCrossEntropy) -> None:
        if call.temperature.is_cpu:
            checks.temperature_value(call.temperature.item())

    def forward(self, backend: Backend, call: TreeCrossEntropy, needs: Needs) -> Tensors:
        """The kernel fills (splits, 5, W). A split that it leaves alone counts as empty."""
        x, temperature, lengths = call.x, call.temperature, call.offsets.diff()
        mean_length = len(x) // max(len(lengths), 1)  # A word meets only the words of its tree.
        splits = backend.splits(x[None], x[None, :mean_length])
        parts = logsumexp.empty_statistics(x[None], splits, count=5)[0]
        backend.run("tree_cross_entropy", **_kernel_inputs(backend, call), statistics=parts)
        statistics = parts[0]
        if splits > 1:
            softmax = logsumexp.merged(parts[None, :, :3], temperature)[0]
            statistics = torch.cat([softmax, parts[:, 3:].sum(0)])
        minimum, total, _, weight, weighted = statistics.unbind()
        losses = (weighted / weight - minimum) / temperature + total.log()
        if not len(lengths):  # torch cannot reduce over no segments.
            return x.new_zeros(0, dtype=torch.float64), statistics
        sums = torch.segment_reduce(losses, "sum", offsets=call.offsets, unsafe=True)
        return torch.where(lengths > 1, sums / lengths, 0), statistics

    def backward(
        self, backend: Backend, call: TreeCrossEntropy, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        """The kernel takes three weights for each word, (3, W), in the working dtype.

        They are its minimum d, a factor for its softmax terms, and one for its target weights. A
        pair's d has the gradient that those two products add up to, for each of its two words.
        """
        (needs_x, needs_temperature, needs_c), (statistics,) = needs, saved
        assert statistics is not None
        x, temperature, lengths = call.x, call.temperature, call.offsets.diff()
        minimum, total, moment, weight, weighted = statistics.unbind()
        of_trees = torch.where(lengths > 1, grad / (lengths * temperature), 0)
        scale = tree_loss.per_word(of_trees, call.offsets, len(x))
        has_none = scale == 0  # Such a word has no gradient, even if its statistics hold NaN.
        grad_x, grad_temperature = arguments.empty_gradient(x, needs_x), None
        grad_c = arguments.empty_c_gradient(x, len(lengths), needs_c)
        if needs_temperature:  # It is proportional to the mean d under the softmax, less that of q.
            excess = (minimum - weighted / weight) / temperature + math.log(2) * moment / total
            grad_temperature = torch.where(has_none, 0, scale * excess).sum()
        if needs_x or needs_c:
            weights = torch.stack([minimum, -scale / total, scale / weight])
            weights[1:].masked_fill_(has_none, 0)
            backend.run(
                "tree_cross_entropy_backward", **_kernel_inputs(backend, call),
                weights=weights.to(working_dtype(x)), grad_x=grad_x, grad_c=grad_c,
            )  # fmt: skip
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
    temperature, decay = logsumexp.checked_temperature(temperature, x), math.exp(-sharpness)
    call = TreeCrossEntropy(x, *arrays, temperature, c, geometry, bool(squared), decay)
    losses = _tree_cross_entropy(call)
    if reduction != "none":
        losses = losses.sum()
    if reduction == "mean":
        losses = losses / (trees.offsets.diff() > 1).sum().clamp(min=1)
    return losses.to(working_dtype(x))
