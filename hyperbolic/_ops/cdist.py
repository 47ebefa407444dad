"""`cdist`: the distance from each point of one set to each point of another."""

from typing import Any, NamedTuple

from torch import Tensor

from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._ops import arguments
from hyperbolic._ops.arguments import for_kernel
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Tensors, working_dtype
from hyperbolic.kernels.reference import pairs
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import Tuning

# A gap is the squared Euclidean distance of a pair. The CPU can keep the gaps of the forward pass,
# which saves the backward pass one matrix product of three.
_LEAST_WIDTH_TO_KEEP = 32  # Below this, computing a gap again costs no more than loading it.
_MOST_GAPS_PER_COORDINATE = 8  # This bound keeps the memory linear in the points.


class Cdist(NamedTuple):
    """The result is (B, N, M)."""

    x: Tensor  # (B, N, D)
    y: Tensor | None  # (B, M, D); without it, x is paired with itself
    c: Tensor  # 0-d or (B,)
    geometry: Geometry
    squared: bool
    floored: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        batch, rows, _ = self.x.shape
        return batch, rows, rows if self.y is None else self.y.shape[1]


def has_room_for_gaps(rows: int, columns: int, width: int) -> bool:
    """Return whether keeping the gaps saves time, and takes little memory beside the points."""
    is_small = rows * columns <= _MOST_GAPS_PER_COORDINATE * (rows + columns) * width
    return width >= _LEAST_WIDTH_TO_KEEP and is_small


class CdistOp(Op[Cdist]):
    name, call = "cdist", Cdist
    differentiable = batched = "x", "y", "c"

    def reference(self, call: Cdist) -> Computation:
        return pairs.cdist(*call)

    def allocate(self, call: Cdist, needs: Needs) -> Tensors:
        return (call.x.new_empty(call.shape, dtype=working_dtype(call.x)),)

    def forward(self, backend: Backend, call: Cdist, needs: Needs) -> Tensors:
        """An eager call that needs a gradient may also save the gaps, which are (B, N, M)."""
        x, y, c, geometry, squared, floored = call
        x, y, shape = backend.points(x), y if y is None else backend.points(y), call.shape
        out, gaps = x.new_empty(shape, dtype=working_dtype(x)), None
        if backend.keeps_gaps and any(needs) and has_room_for_gaps(*shape[1:], x.shape[2]):
            gaps = out.new_empty(shape)
        backend.run(
            "cdist", x=x, y=y, c=for_kernel(c), geometry=geometry, floored=floored,
            squared=squared, out=out, gaps=gaps,
        )  # fmt: skip
        return (out,) if gaps is None else (out, gaps)

    def backward(
        self, backend: Backend, call: Cdist, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        """The kernel takes `grad` in any float dtype, with any strides."""
        x, y, c, geometry, squared, floored = call
        x, y = backend.points(x), y if y is None else backend.points(y)
        grad_x, grad_y = (
            arguments.empty_gradient(x, needs[0]),
            arguments.empty_gradient(y, needs[1]),
        )
        grad_c = arguments.empty_c_gradient(x, x.shape[0], needs[2])
        backend.run(
            "cdist_backward", x=x, y=y, c=for_kernel(c), geometry=geometry, floored=floored,
            squared=squared, grad=grad, gaps=saved[0] if saved else None,
            grad_x=grad_x, grad_y=grad_y, grad_c=grad_c,
        )  # fmt: skip
        return grad_x, grad_y, arguments.c_gradient(grad_c, c)

    def prefers_triton(self, call: Cdist, tuning: Tuning) -> bool:
        return tuning.matrix_favours_triton(*call.shape, call.x.shape[2])

    def small_values(self, call: Cdist, x: Tensor, y: Tensor) -> dict[str, Any]:
        return {"x": (y if call.y is None else x)[None], "y": y[None]}


cdist_op = register(CdistOp())


def all_pairs(
    x: Tensor,
    y: Tensor | None,
    c: CurvatureLike,
    geometry: Geometry,
    squared: bool = False,
    floored: bool = False,
) -> Tensor:
    """Check the arguments of `cdist`, and return its result."""
    if y is not None and (one := arguments.folded(x, y, c, geometry)):
        return one.folding.unfold(all_pairs(one.x, one.y, one.c, geometry, squared, floored))
    batch, x, y, c = arguments.flat_batch(x, y, c, geometry)
    out = cdist_op(Cdist(x, y, c, geometry, bool(squared), floored))
    return out if len(batch) == 1 else out.view(*batch, *out.shape[1:])
