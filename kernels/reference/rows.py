"""Row ops and Möbius matvec."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from hyperbolic.kernels.interface import CEILINGS, MEASURING_OPS, working_dtype
from hyperbolic.kernels.reference import ball
from hyperbolic.kernels.reference.parts import Computation, Part


def expmap0(u: Tensor, c: Tensor) -> Tensor:
    return ball.exp0(u, c)


def expmap(x: Tensor, u: Tensor, c: Tensor) -> Tensor:
    margin = ball.margin(x, c)
    step = u / margin
    return ball.add(x, margin, ball.exp0(step, c), ball.exp0_margin(step, c), c)


def dist0(x: Tensor, c: Tensor) -> Tensor:
    return ball.distance(x, ball.margin(x, c), c, squared=False)


_ROW_OPS: dict[str, Callable[..., Tensor]] = {op.__name__: op for op in (expmap0, expmap, dist0)}


def _clipped(point: Tensor, c: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    """Clip, and leave room to round without reaching the boundary. Only the clip is in the map."""
    if eps > 0:
        point = ball.cap(point, c, 1 - eps)
    return point + (ball.cap(point, c, CEILINGS[dtype]) - point).detach()


def rows(x: Tensor, y: Tensor | None, c: Tensor, op: str, eps: float) -> Computation:
    measures = op in MEASURING_OPS
    dtype = working_dtype(x) if measures else x.dtype

    def compute(x: Tensor, y: Tensor | None, c: Tensor) -> Tensor:
        result = _ROW_OPS[op](x, c) if y is None else _ROW_OPS[op](x, y, c)
        return result if measures else _clipped(result, c, eps, dtype)

    shape = (x.shape[0], 1 if measures else x.shape[1])
    return Computation((x, y, c), shape, dtype, [Part(compute)])


def mobius_matvec(m: Tensor, x: Tensor, c: Tensor, eps: float, tangent: bool) -> Computation:
    def compute(m: Tensor, u: Tensor, c: Tensor) -> Tensor:
        if not tangent:
            u = ball.log0(u, ball.margin(u, c), c)
        elif eps > 0:
            u = ball.cap(u, c, 0.5 * math.log((2 - eps) / eps))  # artanh(1 - eps)
        return _clipped(ball.exp0(u @ m.T, c), c, eps, x.dtype)

    return Computation((m, x, c), (x.shape[0], m.shape[0]), x.dtype, [Part(compute)])
