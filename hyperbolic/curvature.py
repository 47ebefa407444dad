"""The argument `c` of the ops and layers, which is a number, a tensor or a `Curvature`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import torch
from torch import Tensor, nn

from hyperbolic._core import checks, constants, modes


class Curvature(nn.Module):
    """A value of `c` that can be learned, and that always stays positive.

    Pass it as the `c` of any op or layer. Layers that are given the same one share it. It then
    stands in the `state_dict` under several names, which safetensors' `save_file` refuses, and its
    `save_model` accepts.

    Args:
        c: The initial value of minus the curvature, finite and above 0.
        learnable: Whether the value requires a gradient.

    Attributes:
        isp_c: The parameter, which is 0-d: the inverse softplus of `c`.

    Example:
        >>> import hyperbolic
        >>> c = hyperbolic.nn.Curvature(0.5)
        >>> round(c().item(), 6)
        0.5
    """

    initial_c = 1.0  # This applies to a pickle that does not hold the attribute.

    def __init__(self, c: float = 1.0, *, learnable: bool = True) -> None:
        super().__init__()
        if not 0 < c < math.inf:
            raise ValueError(f"c, which is minus the curvature, must be finite and > 0, got {c}")
        self.initial_c = float(c)
        self.isp_c = nn.Parameter(torch.empty(()), learnable)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to the `c` that the constructor was given."""
        nn.init.constant_(self.isp_c, self.initial_c + math.log(-math.expm1(-self.initial_c)))

    def forward(self) -> Tensor:
        """Compute the current value of `c`.

        Returns:
            A 0-d float64 tensor, which is above 0.
        """
        # In float64, every layer gets the same value, even under autocast.
        return nn.functional.softplus(self.isp_c.double(), threshold=40).clamp(min=1e-30)


class Curved(nn.Module):
    """The base class of the layers, which holds their curvature.

    Args:
        c: Minus the curvature: a number that is at least 0, or a `Curvature`.

    Attributes:
        curvature: The number or the `Curvature`, as it was given.
    """

    def __init__(self, c: float | Curvature) -> None:
        super().__init__()
        if isinstance(c, Tensor):
            raise TypeError("c must be a number, or to learn it a Curvature, but got a tensor")
        if not isinstance(c, Curvature):
            checks.curvature_value(c)
        self.curvature = c

    @property
    def c(self) -> float | Tensor:
        """Minus the curvature, as a number or as the current 0-d tensor of a `Curvature`."""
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
    """Return a checked number as a 0-d tensor on the CPU, which all eager calls share."""
    checks.curvature_value(c)
    return constants.tensor_of(c)
