"""Gives ops that are written in PyTorch the same checks as those that have kernels.

They compute in float64, which autocast leaves alone, and torch gives every derivative.
"""

from collections.abc import Callable

from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks, modes
from hyperbolic._ops.rows import checked_dim, with_dim_last
from hyperbolic._ops.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Geometry
from hyperbolic.kernels.reference.parts import nan_unless


def checked_curvature(c: CurvatureLike, x: Tensor) -> Tensor:
    """Return c as a 0-d float64 tensor beside x. A bad value that cannot be read becomes NaN."""
    c = curvature.as_tensor(c, x)
    if modes.is_readable(c):
        checks.curvature_value(c.item())
    else:
        c = nan_unless((c >= 0) & c.isfinite(), c)
    # Copying c to a GPU would wait for it. Adding c to a zero there does not.
    return c if c.device == x.device else x.new_zeros((), dtype=c.dtype) + c


def on_rows(
    formula: Callable[..., Tensor],
    inputs: dict[str, Tensor],
    c: CurvatureLike,
    dim: int,
    geometry: Geometry,
) -> Tensor:
    """Return `formula(*inputs, c)` along `dim`, in float64. `strict` checks inputs `x` and `y`."""
    rank, dim = checked_dim(inputs, dim)
    inputs = with_dim_last(inputs, rank, dim)
    (_, x), *others = inputs.items()
    for name, other in others:
        checks.alike(name, other, x)
        checks.same_width(name, other, x)
        checks.broadcast(name, other.shape, x.shape)
    c = after_checking(checked_curvature(c, x), geometry, x=inputs.get("x"), y=inputs.get("y"))
    return formula(*[value.double() for value in inputs.values()], c).movedim(-1, dim)
