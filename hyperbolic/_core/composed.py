"""Ops that are written in PyTorch, with the checks and the dtypes of those that have kernels.

They compute in float64, which autocast leaves alone, and torch gives every derivative.
"""

from collections.abc import Callable

from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks, modes
from hyperbolic._core.rows import checked_dim, with_dim_last
from hyperbolic._core.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Geometry
from hyperbolic.kernels.reference.parts import nan_unless


def checked_curvature(c: CurvatureLike, x: Tensor) -> Tensor:
    """0-d, in float64, beside x. A bad value that cannot be read here makes every result NaN."""
    c = curvature.as_tensor(c, x)
    if modes.is_readable(c):
        checks.curvature_value(c.item())
    else:
        c = nan_unless((c >= 0) & c.isfinite(), c)
    # As a summand it travels with the launch. `to`, which `where` would call, waits for the device.
    return c if c.device == x.device else x.new_zeros((), dtype=c.dtype) + c


def on_rows(
    formula: Callable[..., Tensor],
    inputs: dict[str, Tensor],
    c: CurvatureLike,
    dim: int,
    geometry: Geometry,
) -> Tensor:
    """`formula(*inputs, c)` along `dim`, in float64. As in `apply`, `x` and `y` are points."""
    rank, dim = checked_dim(inputs, dim)
    inputs = with_dim_last(inputs, rank, dim)
    (_, x), *others = inputs.items()
    for name, other in others:
        checks.alike(name, other, x)
        checks.same_width(name, other, x)
        checks.broadcast(name, other.shape, x.shape)
    c = after_checking(checked_curvature(c, x), geometry, x=inputs.get("x"), y=inputs.get("y"))
    return formula(*[value.double() for value in inputs.values()], c).movedim(-1, dim)
