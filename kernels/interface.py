"""What every back end offers. Back ends allocate and compute; they know nothing of autograd.

Their arguments are already checked and in the shapes given here, with any strides. Points may be
float64, or any mix of float32, float16 and bfloat16. `c` is a 0-d float64 tensor, on the CPU or
beside the points. `needs` says which gradients are wanted, and the others come back as None.
A gradient may be wider in dtype than its input. With `floored`, a point that is not inside the ball
has the margin MARGIN_FLOOR, where it would have had NaN.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

Gradients = tuple[Tensor | None, ...]
# A loss, its gradient in x, and each sentence's share of its gradient in c. With a `divisor` of 0
# the loss is one per sentence; with any other it is 0-d, their sum over the divisor.
LossWithGradients = tuple[Tensor, Tensor | None, Tensor | None]

# Row ops that give one number per row. The rest give a vector.
MEASURING_OPS = frozenset({"dist0", "dist"})

MARGIN_FLOOR = 1e-15  # geoopt's, and kMarginFloor in csrc/formulas/real.h

# Up to this many outputs, a row of a matvec fits one tensor-core tile.
FUSED_MATVEC_WIDTH = 128

# The largest radius, over the ball's, that is still below 1 after rounding to each dtype.
CEILINGS = {
    torch.float64: 1 - 2**-48,
    torch.float32: 1 - 2**-22,
    torch.float16: 1 - 2**-10,
    torch.bfloat16: 1 - 2**-8,
}


class BackendUnavailableError(RuntimeError):
    """A back end cannot run on this machine, or on these tensors."""


def working_dtype(x: Tensor) -> torch.dtype:
    """The dtype of the arithmetic, and of distances and losses."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def empty_row_result(op: str, x: Tensor) -> Tensor:
    if op in MEASURING_OPS:
        return x.new_empty(x.shape[0], 1, dtype=working_dtype(x))
    return x.new_empty(x.shape)


def empty_gradient(x: Tensor | None, is_needed: bool) -> Tensor | None:
    if x is None or not is_needed:
        return None
    return torch.empty_like(x, memory_format=torch.contiguous_format)


class Backend(Protocol):
    def accepts(self, device: torch.device) -> bool:
        """Whether it has kernels for this kind of device."""

    def check(self, device: torch.device) -> None:
        """Raise `BackendUnavailableError` unless they run on this very one. Touches no other."""
        return

    def room_for_gaps(self, x: Tensor, y: Tensor | None) -> Tensor | None:
        """Memory in which `cdist` can leave its `gaps` for `cdist_backward`, if that saves time."""
        return None

    def cdist(
        self,
        x: Tensor,
        y: Tensor | None,
        c: Tensor,
        squared: bool,
        floored: bool,
        *,
        gaps: Tensor | None = None,
    ) -> Tensor:
        """(B, N, D) and (B, M, D) -> (B, N, M). Without y, x is paired with itself."""

    def cdist_backward(
        self,
        grad: Tensor,
        x: Tensor,
        y: Tensor | None,
        c: Tensor,
        squared: bool,
        floored: bool,
        *,
        needs: Sequence[bool],
        gaps: Tensor | None = None,
    ) -> Gradients:
        """The gradients of x, y and c."""

    def nearest(self, x: Tensor, y: Tensor, c: Tensor, k: int) -> Tensor:
        """(B, N, D) and (B, M, D) -> (B, N, k) indices, in any order. 0 < k <= M; NaN is last."""

    def pairwise_loss(
        self,
        x: Tensor,
        target: Tensor,
        lengths: Tensor | None,
        c: Tensor,
        squared: bool,
        l2: bool,
        divisor: int,
        *,
        needs: Sequence[bool],
    ) -> LossWithGradients:
        """(B, N, D), (B, N, N) and int64 (B,) -> (B,), (B, N, D) and float64 (B,)."""

    def tree_loss(
        self,
        x: Tensor,
        order: Tensor,
        depth: Tensor,
        offsets: Tensor,
        c: Tensor,
        squared: bool,
        l2: bool,
        divisor: int,
        *,
        needs: Sequence[bool],
    ) -> LossWithGradients:
        """(W, D) and the int64 arrays of `Trees` -> (B,), (W, D) and float64 (B,)."""

    def rows(
        self, x: Tensor, y: Tensor | None, c: Tensor, op: str, eps: float, floored: bool
    ) -> Tensor:
        """The row op called `op`: (R, D) and perhaps (R, D) -> (R, D) or (R, 1)."""

    def rows_backward(
        self,
        grad: Tensor,
        x: Tensor,
        y: Tensor | None,
        c: Tensor,
        op: str,
        eps: float,
        floored: bool,
        *,
        needs: Sequence[bool],
    ) -> Gradients:
        """The gradients of x, y and c."""

    def mobius_matvec(
        self,
        m: Tensor,
        x: Tensor,
        c: Tensor,
        eps: float,
        tangent: bool,
        floored: bool,
        *,
        keep_product: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """(O, D) and (R, D) -> the result (R, O), and if kept `product` = x mᵀ, for backward."""

    def mobius_matvec_backward(
        self,
        grad: Tensor,
        product: Tensor,
        m: Tensor,
        x: Tensor,
        c: Tensor,
        eps: float,
        tangent: bool,
        floored: bool,
        *,
        needs: Sequence[bool],
    ) -> Gradients:
        """The gradients of m, x and c."""
