"""Losses over all pairs of words. The forward kernel makes the gradient; backward scales it."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from hyperbolic import _checks, curvature
from hyperbolic._autograd import register
from hyperbolic._library import Op, fills_gram_tiles
from hyperbolic._settings import settings
from hyperbolic._strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Gradients, working_dtype
from hyperbolic.kernels.reference import pairs
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.trees import Trees

Penalty = Literal["l1", "l2"]
Reduction = Literal["mean", "sum", "none"]


class _Loss(Op):
    """A `divisor` of 0 gives each sentence's loss; any other, their sum over it.

    Reducing here spares two autograd nodes, which cost as much as a batch of short sentences.
    """

    options = ("bool squared", "bool l2", "SymInt divisor")
    saved = ("unit_grad_x", "unit_grad_c")

    @abstractmethod
    def sentences(self, *arguments: Any) -> int: ...

    @abstractmethod
    def per_word(self, grad: Tensor, *arguments: Any) -> Tensor:
        """Spread a value per sentence so that it broadcasts against x."""

    def suits_tensor_cores(self, *arguments: Any) -> bool:
        x = arguments[0]
        return fills_gram_tiles(
            x.shape[:-1].numel() / max(self.sentences(*arguments), 1), x.shape[-1]
        )

    def allocate(self, needs: Sequence[bool], *arguments: Any) -> Gradients:
        x, count = arguments[0], self.sentences(*arguments)
        return (
            x.new_empty((count,) if arguments[-1] == 0 else (), dtype=working_dtype(x)),
            x.new_empty(x.shape, dtype=working_dtype(x)) if needs[0] else None,
            x.new_empty(count, dtype=torch.float64) if needs[1] else None,
        )

    def backward(self, backend: Backend, needs: Sequence[bool], *given: Any) -> Gradients:
        grad, of_x, of_c, *arguments = given
        return (
            of_x * (self.per_word(grad, *arguments) if grad.ndim else grad) if needs[0] else None,
            (of_c * grad).sum() if needs[1] else None,
        )


class _PairwiseLoss(_Loss):
    name = "pairwise_loss"
    tensors = ("Tensor x", "Tensor target", "Tensor? lengths", "Tensor c")
    differentiable = (0, 3)

    def reference(self, *arguments: Any) -> Computation:
        return pairs.pairwise_loss(*arguments)

    def sentences(self, *arguments: Any) -> int:
        count: int = arguments[0].shape[0]
        return count

    def per_word(self, grad: Tensor, *arguments: Any) -> Tensor:
        return grad[:, None, None]

    def forward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        x, target, lengths, *rest = arguments
        if lengths is not None and lengths.is_cpu:
            padded = x.shape[1]
            for sentence, length in enumerate(lengths.tolist()):
                if not 0 <= length <= padded:
                    raise ValueError(
                        f"lengths must be from 0 to {padded}, but sentence {sentence} has {length}"
                    )
            lengths = lengths.to(x.device, non_blocking=True)
        return backend.pairwise_loss(x, target, lengths, *rest, needs=needs)


class _TreeLoss(_Loss):
    name = "tree_loss"
    tensors = ("Tensor x", "Tensor order", "Tensor depth", "Tensor offsets", "Tensor c")
    differentiable = (0, 4)

    def reference(self, *arguments: Any) -> Computation:
        return pairs.tree_loss(*arguments)

    def sentences(self, *arguments: Any) -> int:
        count: int = arguments[3].shape[0] - 1
        return count

    def per_word(self, grad: Tensor, *arguments: Any) -> Tensor:
        x, _, _, offsets = arguments[:4]
        return grad.repeat_interleave(offsets.diff(), output_size=len(x))[:, None]

    def forward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        return backend.tree_loss(*arguments, needs=needs)


_pairwise_loss = register(_PairwiseLoss())
_tree_loss = register(_TreeLoss())


def _check_options(penalty: str, reduction: str) -> None:
    _checks.choice("penalty", penalty, ("l1", "l2"))
    _checks.choice("reduction", reduction, ("mean", "sum", "none"))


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
    _check_options(penalty, reduction)
    _checks.points("x", x, "(B, N, D)")
    _checks.tensor("target", target, _checks.TARGET_DTYPES)
    _checks.same_device("target", target, x)
    batch, padded = x.shape[:2]
    if target.shape != (batch, padded, padded):
        raise ValueError(
            f"target must have shape {(batch, padded, padded)}, got {tuple(target.shape)}"
        )
    if target.requires_grad and torch.is_grad_enabled():
        raise ValueError("target gets no gradient: detach it, or write the loss with cdist")
    words = x
    if lengths is not None:
        lengths = _checks.integers("lengths", lengths)
        if not lengths.is_cpu:
            _checks.same_device("lengths", lengths, x)
        if lengths.shape[0] != batch:
            raise ValueError(f"lengths has {lengths.shape[0]} entries, but x has {batch} sentences")
        if settings.strict:
            is_word = torch.arange(padded, device=x.device) < lengths.to(x.device)[:, None]
            words = torch.where(is_word[..., None], x, 0)
    c = after_checking(curvature.as_tensor(c, x), x=words)
    arguments = x, target, lengths, c, bool(squared), penalty == "l2"
    if reduction == "mean" and lengths is not None:  # The count may be on the device.
        return _pairwise_loss(*arguments, 1) / lengths.count_nonzero().clamp(min=1)
    if reduction == "mean" and torch.jit.is_tracing():  # A trace would fix the op's divisor.
        sentences = x.new_ones(batch, dtype=torch.int64).sum()
        return _pairwise_loss(*arguments, 1) / sentences.clamp(min=1)
    return _pairwise_loss(*arguments, _divisor(reduction, batch))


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
    _check_options(penalty, reduction)
    _checks.points("x", x, "(words, D)")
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
    c = after_checking(curvature.as_tensor(c, x), x=x)
    arrays = trees.order, trees.preorder_depths, trees.offsets
    divisor = _divisor(reduction, trees.nonempty)
    return _tree_loss(x, *arrays, c, bool(squared), penalty == "l2", divisor)
