"""What a back end offers to the ops: kernels, which are found by name and take named arguments.

An op allocates its results and calls `Backend.run`. The kernel of that name fills them in, and
knows nothing of autograd. The op's file in `hyperbolic/_ops/` gives the shape of each argument.
These arguments mean the same in every kernel:

- `x` and `y` are points, as `Backend.points` returned them.
- `geometry` is "ball" or "lorentz".
- `c` is minus the curvature. It is a float, a 0-d float64 tensor on the GPU, or a contiguous
  float64 tensor beside the points, with one value for each item of their first dimension (for
  packed trees, one for each tree). A value that is negative or not finite gives NaN.
- `temperature` and `eps` are floats, or 0-d float64 tensors on the GPU.
- With `floored`, a point that is not inside the ball is given the margin `MARGIN_FLOOR`, as in
  geoopt. Otherwise it gives NaN. A point's margin is 1 - c|x|².
- `grad_x`, `grad_y` and `grad_c` receive gradients, and are None if those are not needed. `grad_c`
  is in float64, with one value for each item, whether or not the items share their c.
"""

from typing import Any, Literal

import torch
from torch import Tensor

Geometry = Literal["ball", "lorentz"]
Tensors = tuple[Tensor | None, ...]

MARGIN_FLOOR = 1e-15  # This is geoopt's value. csrc/geometries/ball.h repeats it.

# For each dtype, this is the largest fraction of the ball's radius that still rounds to below 1.
CEILINGS = {
    torch.float64: 1 - 2**-48,
    torch.float32: 1 - 2**-22,
    torch.float16: 1 - 2**-10,
    torch.bfloat16: 1 - 2**-8,
}


class BackendUnavailableError(RuntimeError):
    """A back end cannot run on this machine, or on these tensors. The message says why."""


def working_dtype(x: Tensor) -> torch.dtype:
    """Return the dtype in which the points x are computed on, and their distances returned."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


class Backend:
    """A set of kernels for one kind of device.

    This base class has none, and accepts every device. It stands for the reference back end, on
    which an op evaluates its definition in `kernels/reference/` instead.
    """

    # This says whether `cdist` can leave its squared Euclidean distances for its backward pass.
    keeps_gaps = False
    # This says whether one pass over the pairs gives results for the columns as well as the rows.
    reduces_both_sides = False
    # This says whether it has the kernels that `hyperbolic/_ops/float64/` calls.
    has_float64_steps = False
    # This says whether a few queries can scan y where it lies. That kernel and `indexed_dist` then
    # read half precision, whatever `points` does with it.
    scans_tables = False
    # This says whether the backward kernel of `indexed_dist` sorts its pairs itself.
    sorts_pairs = False

    def accepts(self, device: torch.device) -> bool:
        """Return whether the back end has kernels for this type of device."""
        return True

    def check(self, device: torch.device) -> None:
        """Raise `BackendUnavailableError` unless the kernels run on this device. Touch no other."""

    def has(self, kernel: str) -> bool:
        """Return whether the back end has a kernel of this name."""
        return False

    def points(self, x: Tensor) -> Tensor:
        """Return x, or a copy of it, in a dtype and a layout that the kernels can read."""
        return x

    def splits(self, x: Tensor, y: Tensor, least_columns: int = 0, both_sides: bool = False) -> int:
        """Return into how many parts the columns of each row are to be split (split-K).

        When x (B, N, D) has too few rows to fill the device, each row's pairs with y (B, M, D) are
        reduced in several parts side by side, and the op merges the partial results. A part gets
        at least `least_columns` columns. `both_sides` says that the same kernel also reduces the
        columns, for which a back end may need more parts.
        """
        raise NotImplementedError

    def run(self, kernel: str, **arguments: Any) -> None:
        """Launch the kernel of this name, which writes its results into some of the arguments."""
        raise NotImplementedError
