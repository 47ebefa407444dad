"""Losses over all pairs of words. The forward kernel makes the gradient; backward scales it."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal, TypeVar

import torch
from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks, choice
from hyperbolic._core.bypass import register_in_both
from hyperbolic._core.library import Op
from hyperbolic._core.schema import Schema
from hyperbolic._core.settings import settings
from hyperbolic._core.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import (
    Backend,
    Geometry,
    Gradients,
    PairwiseLoss,
    Space,
    TreeLoss,
    working_dtype,
)
from hyperbolic.kernels.reference import pairs
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import Tuning
from hyperbolic.trees import Trees

Penalty = Literal["l1", "l2"]
Reduction = Literal["mean", "sum", "none"]
Loss = TypeVar("Loss", bound=PairwiseLoss | TreeLoss)


_OPTIONS = "bool squared", "bool l2", "SymInt divisor"
_SAVED = "unit_grad_x", "unit_grad_c"


class _Loss(Op[Loss]):
    """The op also reduces: two more autograd nodes would cost as much as a short batch does."""

    has_backward_kernel = False  # The forward kernel has computed the gradient.

    @abstractmethod
    def per_word(self, call: Loss, grad: Tensor) -> Tensor:
        """Spread a value per sentence so that it broadcasts against x."""

    def prefers_triton(self, call: Loss, tuning: Tuning) -> bool:
        return choice.triton_for_loss(call, tuning)

    def allocate(self, call: Loss, needs: Sequence[bool]) -> Gradients:
        x = call.x
        return (
            x.new_empty((call.sentences,) if call.divisor == 0 else (), dtype=working_dtype(x)),
            x.new_empty(x.shape, dtype=working_dtype(x)) if needs[0] else None,
            x.new_empty(call.sentences, dtype=torch.float64) if needs[1] else None,
        )

    def backward(
        self, backend: Backend, call: Loss, needs: Sequence[bool], grad: Tensor, saved: Gradients
    ) -> Gradients:
        unit_grad_x, unit_grad_c = saved
        grad_x = grad_c = None
        if needs[0]:
            assert unit_grad_x is not None
            grad_x = unit_grad_x * (self.per_word(call, grad) if grad.ndim else grad)
        if needs[1]:
            assert unit_grad_c is not None
            grad_c = (unit_grad_c * grad).sum()
        return grad_x, grad_c


class _PairwiseLoss(_Loss[PairwiseLoss]):
    schema = Schema(
        "pairwise_loss",
        PairwiseLoss,
        tensors=("Tensor x", "Tensor target", "Tensor? lengths", "Tensor c"),
        options=_OPTIONS,
        differentiable=("x", "c"),
        saved=_SAVED,
    )

    def reference(self, call: PairwiseLoss) -> Computation:
        return pairs.pairwise_loss(call)

    def per_word(self, call: PairwiseLoss, grad: Tensor) -> Tensor:
        return grad[:, None, None]

    def forward(self, backend: Backend, call: PairwiseLoss, needs: Sequence[bool]) -> Gradients:
        if call.lengths is not None and call.lengths.is_cpu:
            padded = call.x.shape[1]
            for sentence, length in enumerate(call.lengths.tolist()):
                if not 0 <= length <= padded:
                    raise ValueError(
                        f"lengths must be from 0 to {padded}, but sentence {sentence} has {length}"
                    )
            if not call.x.is_cpu:
                call = call._replace(lengths=call.lengths.to(call.x.device, non_blocking=True))
        return backend.pairwise_loss(call, needs=needs)


class _TreeLoss(_Loss[TreeLoss]):
    schema = Schema(
        "tree_loss",
        TreeLoss,
        tensors=("Tensor x", "Tensor order", "Tensor depth", "Tensor offsets", "Tensor c"),
        options=_OPTIONS,
        differentiable=("x", "c"),
        saved=_SAVED,
    )

    def reference(self, call: TreeLoss) -> Computation:
        return pairs.tree_loss(call)

    def per_word(self, call: TreeLoss, grad: Tensor) -> Tensor:
        return grad.repeat_interleave(call.offsets.diff(), output_size=len(call.x))[:, None]

    def forward(self, backend: Backend, call: TreeLoss, needs: Sequence[bool]) -> Gradients:
        return backend.tree_loss(call, needs=needs)


_pairwise_loss = register_in_both(_PairwiseLoss())
_tree_loss = register_in_both(_TreeLoss())


def _check_options(penalty: str, reduction: str) -> None:
    checks.choice("penalty", penalty, ("l1", "l2"))
    checks.choice("reduction", reduction, ("mean", "sum", "none"))


def _divisor(reduction: str, nonempty: int) -> int:
    return max(nonempty, 1) if reduction == "mean" else int(reduction == "sum")


def pairwise_loss(
    x: Tensor,
    target: Tensor,
    lengths: Tensor | Sequence[int] | None = None,
    *,
    c: CurvatureLike = 1.0,
    squared: bool = True,
    penalty: Penalty = "l1",
    reduction: Reduction = "mean",
) -> Tensor:
    """Per sentence of n words, the sum over ordered pairs of penalty(d² - target), over n².

    x is padded, (B, N, D), and `target` is (B, N, N), float or integer. A negative target leaves
    its pair out. Padding may hold anything, and its gradient is 0. An empty sentence gives 0 and
    does not count in the mean.
    """
    return padded_loss(x, target, lengths, c, squared, penalty, reduction, "ball")


def padded_loss(
    x: Tensor,
    target: Tensor,
    lengths: Tensor | Sequence[int] | None,
    c: CurvatureLike,
    squared: bool,
    penalty: Penalty,
    reduction: Reduction,
    geometry: Geometry,
) -> Tensor:
    _check_options(penalty, reduction)
    checks.points("x", x, "(B, N, D)")
    checks.tensor("target", target, checks.TARGET_DTYPES)
    checks.same_device("target", target, x)
    batch, padded = x.shape[:2]
    if target.shape != (batch, padded, padded):
        raise ValueError(
            f"target must have shape {(batch, padded, padded)}, got {tuple(target.shape)}"
        )
    if target.requires_grad and torch.is_grad_enabled():
        raise ValueError("target gets no gradient: detach it, or write the loss with cdist")
    words = x
    if lengths is not None:
        lengths = checks.beside_or_on_cpu("lengths", checks.integers("lengths", lengths), x)
        if lengths.shape[0] != batch:
            raise ValueError(f"lengths has {lengths.shape[0]} entries, but x has {batch} sentences")
        if settings.strict:
            is_word = torch.arange(padded, device=x.device) < lengths.to(x.device)[:, None]
            words = torch.where(is_word[..., None], x, 0)
    space = Space(after_checking(curvature.as_tensor(c, x), geometry, x=words), geometry=geometry)

    def loss(divisor: int) -> Tensor:
        call = PairwiseLoss(x, target, lengths, space, bool(squared), penalty == "l2", divisor)
        return _pairwise_loss[geometry](call)

    if reduction == "mean" and lengths is not None:  # The count may be on the device.
        return loss(1) / lengths.count_nonzero().clamp(min=1)
    if reduction == "mean" and torch.jit.is_tracing():  # A trace would fix the op's divisor.
        sentences = x.new_ones(batch, dtype=torch.int64).sum()
        return loss(1) / sentences.clamp(min=1)
    return loss(_divisor(reduction, batch))


def tree_loss(
    x: Tensor,
    trees: Trees,
    *,
    c: CurvatureLike = 1.0,
    squared: bool = True,
    penalty: Penalty = "l1",
    reduction: Reduction = "mean",
) -> Tensor:
    """`pairwise_loss` on packed x (words, D), with the path lengths in `trees` as the targets.

    No array over pairs exists at any time.
    """
    return packed_loss(x, trees, c, squared, penalty, reduction, "ball")


def packed_loss(
    x: Tensor,
    trees: Trees,
    c: CurvatureLike,
    squared: bool,
    penalty: Penalty,
    reduction: Reduction,
    geometry: Geometry,
) -> Tensor:
    _check_options(penalty, reduction)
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
    space = Space(after_checking(curvature.as_tensor(c, x), geometry, x=x), geometry=geometry)
    arrays = trees.order, trees.preorder_depths, trees.offsets
    divisor = _divisor(reduction, trees.nonempty)
    return _tree_loss[geometry](
        TreeLoss(x, *arrays, space, bool(squared), penalty == "l2", divisor)
    )
