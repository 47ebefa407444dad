"""`pairwise_loss`: the loss of `sentence_loss.py`, for padded sentences with stored targets."""

from typing import Any

from torch import Tensor

from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.ops.sentence_loss import run_loss
from hyperbolic.kernels.triton.targets.stored import Stored, matrix


@host_function
def pairwise_loss(*, target: Tensor, lengths: Tensor | None, **shared: Any) -> None:
    run_loss(Stored(), matrix(target), skips_negative=True, indices=(lengths,), **shared)
