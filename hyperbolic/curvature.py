"""The argument `c` of every op: a number, a tensor of one element, or a `Curvature`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import torch
from torch import Tensor, nn

from hyperbolic._core import checks, modes


class Curvature(nn.Module):
    """A positive c, stored as the inverse of its softplus. Calling it gives c as a 0-d tensor."""

    initial_c = 1.0  # The pickles of earlier releases have none of their own.

    def __init__(self, c: float = 1.0, *, learnable: bool = True) -> None:
        super().__init__()
        if not 0 < c < math.inf:
            raise ValueError(f"c, which is minus the curvature, must be finite and > 0, got {c}")
        self.initial_c = float(c)
        self.isp_c = nn.Parameter(torch.empty(()), learnable)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to the c that the constructor was given."""
        nn.init.constant_(self.isp_c, self.initial_c + math.log(-math.expm1(-self.initial_c)))

    def forward(self) -> Tensor:
        isp_c = self.isp_c.double()  # so that every layer rounds it alike, under autocast too
        return nn.functional.softplus(isp_c, threshold=40).clamp(min=1e-30)


class Curved(nn.Module):
    """A layer whose c is a number, or a `Curvature` that others may share."""

    def __init__(self, c: float | Curvature) -> None:
        super().__init__()
        if isinstance(c, Tensor):
            raise TypeError("c must be a number, or to learn it a Curvature, but got a tensor")
        if not isinstance(c, Curvature):
            checks.curvature_value(c)
        self.curvature = c

    @property
    def c(self) -> float | Tensor:
        return self.curvature() if isinstance(self.curvature, Curvature) else self.curvature


CurvatureLike: TypeAlias = float | Tensor | Curvature


def as_tensor(c: CurvatureLike, x: Tensor, batch: Sequence[int] = ()) -> Tensor:
    """Return c as a float64 tensor. A tensor's values are checked later, by the op or its kernel.

    One number becomes a 0-d tensor. If the points x have the batch shape `batch`, then c may also
    have a value for each item, and is returned in that shape.
    """
    if type(c) is float and modes.may_bypass():
        return _constant(c)
    if isinstance(c, Curvature):
        return as_tensor(c(), x)
    if isinstance(c, Tensor):
        if len(batch) and c.numel() != 1:
            return checks.number_per_item("the curvature c", c, x, batch)
        return checks.one_number("the curvature c", c, x)
    if not checks.is_number(c):
        raise TypeError(
            f"the curvature c must be a number, a tensor or a Curvature, got {type(c).__name__}"
        )
    if modes.may_bypass():
        return _constant(c)
    checks.curvature_value(c)
    # A CPU input would keep a compiled graph out of CUDA graphs.
    return modes.number_as_tensor(c, x.device if torch.compiler.is_compiling() else "cpu")


@lru_cache(maxsize=64)
def _constant(c: float) -> Tensor:
    checks.curvature_value(c)
    with torch.inference_mode(False):
        return torch.full((), float(c), dtype=torch.float64, device="cpu")
