"""`tree_loss`: the loss of packed sentences against the path lengths in their trees."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import backends, checks, memory, modes
from hyperbolic._core.bypass import register, shortcut
from hyperbolic._core.constants import number_in
from hyperbolic._core.op import Needs
from hyperbolic._core.settings import settings
from hyperbolic._ops.arguments import Reduction, for_kernel
from hyperbolic._ops.sentence_loss import (
    PENALTIES,
    Penalty,
    SentenceLossOp,
    check_options,
    divisor_for,
)
from hyperbolic._ops.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.cpu import CpuBackend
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


def _usual_forward(backend: Backend, call: TreeLoss) -> Tensors:
    """Do as `TreeLossOp.forward` does, for a call that `_usual_loss` has accepted."""
    x, order, depth, offsets, c, geometry, squared, l2, divisor = call
    loss, grad_x = x.new_empty(()), x.new_empty(x.shape)
    backend.run(
        "tree_loss", x=x, c=number_in(c), geometry=geometry, order=order, depth=depth,
        offsets=offsets, squared=squared, l2=l2, divisor=divisor,
        loss=loss, grad_x=grad_x, grad_c=None,
    )  # fmt: skip
    return loss, grad_x, None


_op = TreeLossOp()
_tree_loss, _record_usual = register(_op), shortcut(_op, _usual_forward)
_USUAL_DTYPES = torch.float32, torch.float64


def _usual_loss(
    x: Tensor, trees: Trees, c: float, squared: bool, l2: bool, geometry: Geometry
) -> Tensor | None:
    """Return the mean loss of an eager training step on the CPU, or None for any other call.

    The general path goes through some twenty more Python functions. Between other calls of torch
    they run from cold caches (see `_core/bypass.py`), and add a tenth or more to a batch of short
    sentences. Bad points or trees are left to the general path, which names the fault.
    """
    if not (modes.may_bypass() and isinstance(x, Tensor) and isinstance(trees, Trees)):
        return None
    tensors = x, trees.order, trees.preorder_depths, trees.offsets
    is_usual = (
        x.is_cpu and x.requires_grad and torch.is_grad_enabled() and not settings.strict
        and x.dtype in _USUAL_DTYPES and not x.is_nested and trees.order.is_cpu
        and modes.are_ordinary(tensors) and memory.are_backed(tensors)
        and x.ndim == 2 and x.is_contiguous() and x.shape[0] == trees.order.shape[0]
    )  # fmt: skip
    if not is_usual:
        return None
    backend = backends.choose(settings.backend, backends.CPU, False)
    if type(backend) is not CpuBackend:
        return None
    constant = curvature.as_tensor(c, x)
    call = TreeLoss(*tensors, constant, geometry, bool(squared), l2, trees.nonempty or 1)
    return _record_usual((backend, call), x, constant)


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
    if type(c) is float and penalty in PENALTIES and reduction == "mean":
        loss = _usual_loss(x, trees, c, squared, penalty == "l2", geometry)
        if loss is not None:
            return loss
    check_options(penalty, reduction)
    c = checked_curvature_of_trees(x, trees, c, geometry)
    options = geometry, bool(squared), penalty == "l2", divisor_for(reduction, trees.nonempty)
    return _tree_loss(TreeLoss(x, trees.order, trees.preorder_depths, trees.offsets, c, *options))
