"""`pairwise_loss`: the loss of padded sentences against a stored target for each pair of words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs
from hyperbolic._core.settings import settings
from hyperbolic._core.small_calls import matrix_like
from hyperbolic._ops.arguments import Reduction, for_kernel
from hyperbolic._ops.sentence_loss import Penalty, SentenceLossOp, check_options, divisor_for
from hyperbolic._ops.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Tensors
from hyperbolic.kernels.reference import losses
from hyperbolic.kernels.reference.parts import Computation


class PairwiseLoss(NamedTuple):
    x: Tensor  # (B, N, D)
    target: Tensor  # (B, N, N), in any dtype and with any strides; a negative one is left out
    lengths: Tensor | None  # (B,) in int64; without it, every sentence has N words
    c: Tensor  # 0-d or (B,)
    geometry: Geometry
    squared: bool  # whether the target is for the squared distance
    l2: bool  # whether the penalty is the residual's square, or its absolute value
    divisor: int

    @property
    def sentences(self) -> int:
        return self.x.shape[0]


class PairwiseLossOp(SentenceLossOp[PairwiseLoss]):
    name, call = "pairwise_loss", PairwiseLoss

    def reference(self, call: PairwiseLoss) -> Computation:
        return losses.pairwise_loss(*call)

    def per_word(self, call: PairwiseLoss, grad: Tensor) -> Tensor:
        return grad[:, None, None]

    def check_values(self, call: PairwiseLoss) -> None:
        if call.lengths is not None and call.lengths.is_cpu:
            padded = call.x.shape[1]
            for sentence, length in enumerate(call.lengths.tolist()):
                if not 0 <= length <= padded:
                    raise ValueError(
                        f"lengths must be from 0 to {padded}, but sentence {sentence} has {length}"
                    )

    def forward(self, backend: Backend, call: PairwiseLoss, needs: Needs) -> Tensors:
        x, target, lengths, c, geometry, squared, l2, divisor = call
        if lengths is not None:
            lengths = (
                lengths if x.is_cpu else lengths.to(x.device, non_blocking=True)
            ).contiguous()
        loss, grad_x, grad_c = outputs = self.allocate(call, needs)
        backend.run(
            "pairwise_loss", x=backend.points(x), c=for_kernel(c), geometry=geometry,
            target=target, lengths=lengths, squared=squared, l2=l2, divisor=divisor,
            loss=loss, grad_x=grad_x, grad_c=grad_c,
        )  # fmt: skip
        return outputs

    def small_values(self, call: PairwiseLoss, x: Tensor, y: Tensor) -> dict[str, Any]:
        words = len(y)
        values = {"x": y[None], "lengths": torch.tensor([words - 3])}
        return values | {"target": lambda target: matrix_like(target, words, words)}


_pairwise_loss = register(PairwiseLossOp())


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
    """Check the arguments of `pairwise_loss`, and return its result."""
    check_options(penalty, reduction)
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
    if lengths is not None:
        lengths = checks.beside_or_on_cpu("lengths", checks.integers("lengths", lengths), x)
        if lengths.shape[0] != batch:
            raise ValueError(f"lengths has {lengths.shape[0]} entries, but x has {batch} sentences")
    c = curvature.as_tensor(c, x, (batch,))
    if settings.strict:
        words = x
        if lengths is not None:  # The padding may hold anything.
            is_word = torch.arange(padded, device=x.device) < lengths.to(x.device)[:, None]
            words = torch.where(is_word[..., None], x, 0)
        c = after_checking(c, geometry, c[:, None] if c.ndim else c, x=words)

    def loss(divisor: int) -> Tensor:
        options = geometry, bool(squared), penalty == "l2", divisor
        return _pairwise_loss(PairwiseLoss(x, target, lengths, c, *options))

    if reduction == "mean" and lengths is not None:  # The count may be on the device.
        return loss(1) / lengths.count_nonzero().clamp(min=1)
    if reduction == "mean" and torch.jit.is_tracing():  # A trace would fix the op's divisor.
        sentences = x.new_ones(batch, dtype=torch.int64).sum()
        return loss(1) / sentences.clamp(min=1)
    return loss(divisor_for(reduction, batch))
