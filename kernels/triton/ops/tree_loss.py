"""`tree_loss`: the loss of `sentence_loss.py`, for packed trees against their path lengths."""

from typing import Any

from torch import Tensor

from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.ops.sentence_loss import run_loss
from hyperbolic.kernels.triton.pairs.layouts import packed
from hyperbolic.kernels.triton.targets.tree_paths import TreePaths


@host_function
def tree_loss(*, order: Tensor, depth: Tensor, offsets: Tensor, **shared: Any) -> None:
    run_loss(
        TreePaths(), None, skips_negative=False, layout=packed, segments=len(offsets) - 1,
        indices=(offsets.contiguous(), order.contiguous()), target_source=depth.contiguous(),
        **shared,
    )  # fmt: skip
