"""The row ops: maps and distances that take each point, or each aligned pair of points, alone.

They all share one op here, and one kernel in each back end, which takes the formula's name.
"""

import math
from typing import NamedTuple

from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks, modes
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._core.settings import settings
from hyperbolic._ops import arguments, broadcast_dist
from hyperbolic._ops.arguments import for_kernel
from hyperbolic._ops.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import CEILINGS, Backend, Geometry, Tensors, working_dtype
from hyperbolic.kernels.reference import rows as reference
from hyperbolic.kernels.reference.parts import Computation

_POINTS = "x", "y", "parent", "child"  # `strict` checks the inputs of these names.


class Rows(NamedTuple):
    """The result is (R, 1) in the working dtype if the op gives a number, and else is like x."""

    x: Tensor  # (R, D)
    y: Tensor | None  # (R, D), for an op on two vectors
    c: Tensor  # 0-d or (R,)
    changing_eps: Tensor | None  # This 0-d tensor takes the place of `eps`. See `clip_arguments`.
    op: str  # the formula's name, such as "expmap0"
    gives_number: bool
    geometry: Geometry
    floored: bool = False
    eps: float = 0.0  # Above 0, a point that the op gives is clipped to radius (1 - eps) / sqrt(c).
    min_radius: float = 0.0  # This sets the apertures of entailment cones.
    aperture_scale: float = 1.0  # This multiplies them.


def clip_arguments(eps: float | None, x: Tensor) -> tuple[Tensor | None, float]:
    """Check `eps`, and return a call's `changing_eps` and `eps`.

    torch.compile fixes the value of an op's float argument, and would compile again for each new
    one. So once it has seen `eps` change, the value travels in a tensor.
    """
    eps = checks.clip_margin(eps, x)
    if modes.is_symbolic(eps) and not modes.in_forward_mode():
        return modes.number_as_tensor(eps, x.device), 0.0
    return None, eps


class RowsOp(Op[Rows]):
    name, call = "rows", Rows
    differentiable = batched = "x", "y", "c"

    def reference(self, call: Rows) -> Computation:
        x, y, c, changing_eps, op, gives_number, geometry, floored, eps, *of_cones = call
        eps = eps if changing_eps is None else changing_eps.item()
        return reference.rows(x, y, c, op, gives_number, geometry, floored, eps, *of_cones)

    def allocate(self, call: Rows, needs: Needs) -> Tensors:
        x = call.x
        if call.gives_number:
            return (x.new_empty(x.shape[0], 1, dtype=working_dtype(x)),)
        return (x.new_empty(x.shape),)

    def forward(self, backend: Backend, call: Rows, needs: Needs) -> tuple[Tensor]:
        """The kernel keeps a point below the radius `ceiling`, so that rounding leaves it inside.

        The result has the width of y, if there is one, since a matvec passes its product as y.
        """
        given, y, c, changing_eps, op, gives_number, geometry, floored, eps, min_radius, scale = (
            call
        )
        x, y = backend.points(given), y if y is None else backend.points(y)
        dtype = working_dtype(x) if gives_number else given.dtype
        if gives_number:
            out = x.new_empty(x.shape[0], 1, dtype=dtype)
        else:
            out = x.new_empty((x if y is None else y).shape)
        backend.run(
            "rows", op=op, x=x, y=y, c=for_kernel(c), geometry=geometry, floored=floored,
            eps=eps if changing_eps is None else for_kernel(changing_eps), min_radius=min_radius,
            ceiling=CEILINGS[dtype], out=out, **({"factor": scale} if op == "cone_energy" else {}),
        )  # fmt: skip
        return (out if out.dtype == dtype else out.to(dtype),)

    def backward(
        self, backend: Backend, call: Rows, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        x, y, c, changing_eps, op, _, geometry, floored, eps, min_radius, scale = call
        x, y = backend.points(x), y if y is None else backend.points(y)
        grad_x = x.new_empty(x.shape) if needs[0] else None
        grad_y = y.new_empty(y.shape) if needs[1] and y is not None else None
        grad_c = arguments.empty_c_gradient(x, x.shape[0], needs[2])
        backend.run(
            "rows_backward", op=op, x=x, y=y, c=for_kernel(c), geometry=geometry, floored=floored,
            eps=eps if changing_eps is None else for_kernel(changing_eps), min_radius=min_radius,
            grad=backend.points(grad), grad_x=grad_x, grad_y=grad_y, grad_c=grad_c,
            **({"factor": scale, "grad_factor": None} if op == "cone_energy" else {}),
        )  # fmt: skip
        return grad_x, grad_y, arguments.c_gradient(grad_c, c)


ROWS_OP = RowsOp()
rows_op = register(ROWS_OP)


def distance_call(x: Tensor, y: Tensor | None, c: Tensor, geometry: Geometry) -> Rows:
    """Return the call for the distances between the rows of x and y, or from x to the origin."""
    return Rows(x, y, c, None, "dist0" if y is None else "dist", True, geometry)


def as_rows(x: Tensor) -> Tensor:
    """Return (..., D) as a matrix."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def checked_dim(inputs: dict[str, Tensor], dim: int) -> tuple[int, int]:
    """Return the inputs' greatest rank, and `dim` counted from the end, where their shapes meet."""
    rank = 0
    for name, value in inputs.items():
        checks.points(name, value)
        rank = max(rank, value.ndim)
    if not -rank <= dim < rank:
        raise IndexError(f"dim must be from {-rank} to {rank - 1}, got {dim}")
    return rank, dim % rank - rank


def with_dim_last(inputs: dict[str, Tensor], rank: int, dim: int) -> dict[str, Tensor]:
    """Return the inputs at the same rank, with their coordinates in the last dimension."""
    moved = {name: v[(None,) * (rank - v.ndim)].movedim(dim, -1) for name, v in inputs.items()}
    widths = [value.shape[-1] for value in moved.values()]
    if dim != -1 and widths[0] != widths[-1]:  # Later messages would show the moved shapes.
        shapes = " and ".join(f"{name} has shape {tuple(v.shape)}" for name, v in inputs.items())
        raise ValueError(
            f"the coordinates are at dimension {dim} from the end, where the sizes must match, "
            f"but {shapes}; shapes are aligned at their ends, as in broadcasting"
        )
    return moved


def apply(
    op: str,
    inputs: dict[str, Tensor],
    c: CurvatureLike,
    dim: int,
    geometry: Geometry,
    eps: float | None = 0.0,
    floored: bool = False,
    gives_number: bool = False,
    min_radius: float = 0.0,
    aperture_scale: float = 1.0,
) -> Tensor:
    """Check the arguments of a row op, and return its result. Errors use the names in `inputs`."""
    rank, dim = checked_dim(inputs, dim)
    if op == "dist":
        inputs = broadcast_dist.without_repeats(inputs, dim)
    if dim != -1:
        inputs = with_dim_last(inputs, rank, dim)

    (_, x), *others = inputs.items()
    c = curvature.as_tensor(c, x)
    if settings.strict:
        c = after_checking(c, geometry, **{name: inputs.get(name) for name in _POINTS})
    y = None
    for name, y in others:
        checks.alike(name, y, x)
        checks.same_width(name, y, x)
        if y.shape != x.shape:
            shape = checks.broadcast(name, y.shape, x.shape)
            out = broadcast_dist.distances(x, y, c, geometry, floored) if op == "dist" else None
            if out is not None:
                return out.movedim(-1, dim)
            x, y = x.expand(shape), y.expand(shape)
        y = as_rows(y)

    changing_eps, eps = clip_arguments(eps, x)
    options = op, gives_number, geometry, floored, eps, min_radius, aperture_scale
    out = rows_op(Rows(as_rows(x), y, c, changing_eps, *options))
    if rank != 2:
        out = out.view(*x.shape[:-1], out.shape[1])
    return out if dim == -1 else out.movedim(-1, dim)


def measure(
    op: str,
    inputs: dict[str, Tensor],
    c: CurvatureLike,
    dim: int,
    geometry: Geometry,
    keepdim: bool,
) -> Tensor:
    """Do as `apply` does, for a row op that gives one number for each row."""
    out = apply(op, inputs, c, dim, geometry, gives_number=True)
    return out if keepdim else out.squeeze(dim)


def angle_beyond_cone(
    parent: Tensor,
    child: Tensor,
    c: CurvatureLike,
    min_radius: float,
    geometry: Geometry,
    aperture_scale: float,
) -> Tensor:
    """Check the arguments of `cone_energy`, and return its result."""
    for name, value in ("min_radius", min_radius), ("aperture_scale", aperture_scale):
        if not checks.is_number(value):
            raise TypeError(f"{name} must be a number, got {type(value).__name__}")
        checks.non_negative(name, value)
    out = apply(
        "cone_energy", {"parent": parent, "child": child}, c, -1, geometry, gives_number=True,
        min_radius=float(min_radius), aperture_scale=float(aperture_scale),
    )  # fmt: skip
    return out.squeeze(-1)
