"""The signed distances from points to hyperplanes.

A lifted point's product with a plane's normal is sinh(sqrt(c) d) / sqrt(c), for its distance d. The
product is taken in float64, since it cancels for a point near the plane.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from hyperbolic._ops import rows
from hyperbolic._ops.float64 import eager
from hyperbolic._ops.float64.lifting import ROUGH_BELOW, Lifting, lift
from hyperbolic.kernels.interface import Geometry, working_dtype

# The CPU takes the points in runs whose float64 arrays have about this many numbers, and so stay in
# its cache. A run of fewer points than the second number would not repay reading the normals.
_RUN_ELEMENTS, _LEAST_RUN = 1 << 19, 512


def distances(x: Tensor, normals: Tensor, c: Tensor, geometry: Geometry) -> Tensor:
    """Return (R, K) in the working dtype, for points (R, D) and float64 normals (K, 1 + D)."""
    kernels = eager.kernels_for(x, normals, c)
    if kernels is None:
        return _definition(geometry, x, normals, c).to(working_dtype(x))
    needs = [torch.is_grad_enabled() and tensor.requires_grad for tensor in (x, normals, c)]
    out: Tensor = _Distances.apply(eager.as_float(x), normals, c, kernels, geometry, needs)  # type: ignore[no-untyped-call]
    return out


def _definition(geometry: Geometry, x: Tensor, normals: Tensor, c: Tensor) -> Tensor:
    """In one dimension, the hyperboloid's logarithmic map takes a sinh to its distance."""
    sinh = lift(x, c, geometry) @ normals.T
    return rows.apply("logmap0", {"sinh": sinh[..., None]}, c, -1, "lorentz")[..., 0]


def _runs(x: Tensor, normals: Tensor) -> list[slice]:
    step = max(_RUN_ELEMENTS // sum(normals.shape), _LEAST_RUN)
    return [slice(start, start + step) for start in range(0, len(x), step)]


class _Distances(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, normals: Tensor, c: Tensor, kernels: eager.Kernels, geometry: Geometry,
        needs: list[bool],
    ) -> Tensor:  # fmt: skip
        """It saves each distance's derivative in its sinh, and if that is needed in c."""
        out = x.new_empty(len(x), len(normals))
        slopes = torch.empty_like(out) if any(needs) else None
        of_c = torch.empty_like(out, dtype=torch.float64) if needs[2] else None
        for run in _runs(x, normals):
            lifted = Lifting(kernels, x[run], c.item(), geometry).points()
            results = {"out": out, "slopes": slopes, "of_c": of_c}
            kernels.run(
                "asinh", x=kernels.matmul(lifted, normals.T, torch.float64).view(-1), c=c.item(),
                **{name: t if t is None else t[run].view(-1) for name, t in results.items()},
            )  # fmt: skip
        ctx.geometry = geometry
        ctx.save_for_backward(x, normals, c, slopes, of_c)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (*inputs, slopes, of_c), needs, unused = (
            ctx.saved_tensors,
            ctx.needs_input_grad[:3],
            [None] * 3,
        )
        kernels = eager.kernels_for_backward(grad, *inputs)
        if kernels is None:
            return *eager.gradients_of(
                partial(_definition, ctx.geometry), inputs, needs, grad
            ), *unused

        x, normals, c = inputs
        grad_x = x.new_empty(x.shape) if needs[0] else None
        grad_normals = torch.zeros_like(normals) if needs[1] else None
        grad_c = (grad * of_c).sum() if needs[2] else None
        # The length of a normal's space coordinates is the height of its plane.
        highest = normals[:, 1:].norm(dim=1).max() if len(normals) else 1
        for run in _runs(x, normals):
            lifting, of_sinh = (
                Lifting(kernels, x[run], c.item(), ctx.geometry),
                grad[run] * slopes[run],
            )
            is_rough = x.dtype == torch.float32 and bool(
                lifting.heights.max() * highest < ROUGH_BELOW
            )
            if grad_normals is not None:
                grad_normals += kernels.matmul(of_sinh.T, lifting.points(), torch.float64, is_rough)
            if needs[0] or needs[2]:
                dtype = torch.float32 if is_rough else torch.float64
                of_x, part = lifting.gradients(kernels.matmul(of_sinh, normals, dtype, is_rough))
                if grad_x is not None:
                    grad_x[run] = of_x
                if grad_c is not None:
                    grad_c += part
        return grad_x, grad_normals, grad_c, *unused
