"""The Triton back end. Each pairwise op is a choice of geometry, layout, target and reduction."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hyperbolic.kernels.blas import BlasMatvec
from hyperbolic.kernels.interface import (
    FUSED_MATVEC_WIDTH,
    BackendUnavailableError,
    Cdist,
    Gradients,
    LossWithGradients,
    Matvec,
    Nearest,
    PairwiseLoss,
    Rows,
    TreeLoss,
    empty_gradient,
    working_dtype,
)
from hyperbolic.kernels.reference.pairs import nearest_first
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.geometries import ball
from hyperbolic.kernels.triton.layouts import packed, padded
from hyperbolic.kernels.triton.pairs.engine import Engine, Inputs
from hyperbolic.kernels.triton.pairs.finish import NO_GRADIENT
from hyperbolic.kernels.triton.pairs.matrix import matrix
from hyperbolic.kernels.triton.pairs.plan import Choices, Options
from hyperbolic.kernels.triton.reductions import gradient, loss, nearest, write
from hyperbolic.kernels.triton.rows.matvec import fused_matvec
from hyperbolic.kernels.triton.rows.skeleton import Outputs, run_rows
from hyperbolic.kernels.triton.space import seal
from hyperbolic.kernels.triton.targets import incoming, no_target, stored, tree_paths

_SORTED_DISTANCES = 1 << 22  # at one time


def _require_tensor_cores(capability: tuple[int, int]) -> None:
    if capability < (8, 0):
        found = "{}.{}".format(*capability)
        raise BackendUnavailableError(f"it needs compute capability 8.0 or later, not {found}")


def _loss(engine: Engine, target: Any, divisor: int, needs: Sequence[bool]) -> LossWithGradients:
    side = engine.x
    x, splits = side.points.rows, engine.splits(side, side)
    # With no points nothing is launched, and float64 has no first pass.
    allocate = x.new_empty if side.runs and x.dtype != torch.float64 else x.new_zeros
    out = allocate(() if divisor else engine.segments, dtype=working_dtype(x))
    shares = allocate(side.blocks * splits * 2, dtype=torch.float64)
    reduction = loss.Arguments(out, seal(divisor), shares, seal(splits))
    of_x = engine.visit(side, side, target, reduction, needs)
    engine.finish(reduction, of_x)
    return out, of_x.grad_x, engine.by_segment(of_x.grad_c) if needs[1] else None


class TritonBackend(BlasMatvec):
    def __init__(self) -> None:
        if launch.IS_INTERPRETED:
            return
        if not torch.cuda.is_available() or torch.version.hip:
            raise BackendUnavailableError(
                "there is no CUDA GPU (TRITON_INTERPRET=1 runs the kernels on the CPU, slowly)"
            )
        cards = range(torch.cuda.device_count())
        _require_tensor_cores(max(map(torch.cuda.get_device_capability, cards)))

    def accepts(self, device: torch.device) -> bool:
        return device.type == "cuda" or (launch.IS_INTERPRETED and device.type == "cpu")

    def check(self, device: torch.device) -> None:
        if not launch.IS_INTERPRETED:
            _require_tensor_cores(torch.cuda.get_device_capability(device))
            launch.try_out(device)

    def cdist(self, call: Cdist, *, gaps: Tensor | None = None) -> Tensor:
        inputs = Inputs(call.space, call.x.shape[0], call.x, call.y)
        engine = Engine(Choices(ball, padded, no_target, write), Options(call.squared), inputs)
        out = call.x.new_empty(call.shape, dtype=working_dtype(call.x))
        engine.visit(engine.x, engine.y, None, matrix(out))
        return out

    def cdist_backward(
        self, call: Cdist, grad: Tensor, *, needs: Sequence[bool], gaps: Tensor | None = None
    ) -> Gradients:
        inputs = Inputs(call.space, call.x.shape[0], call.x, call.y)
        engine = Engine(Choices(ball, padded, incoming, gradient), Options(call.squared), inputs)
        (needs_x, needs_y, needs_c), of_x, of_y = needs, NO_GRADIENT, NO_GRADIENT
        if needs_x or needs_c:
            of_x = engine.visit(engine.x, engine.y, matrix(grad), None, (needs_x, needs_c))
        if call.y is not None and (needs_y or needs_c):
            transposed = matrix(grad, transposed=True)
            of_y = engine.visit(engine.y, engine.x, transposed, None, (needs_y, needs_c))
        engine.finish(None, of_x, of_y)
        shares = [of.grad_c for of in (of_x, of_y) if of.grad_c is not None]
        return of_x.grad_x, of_y.grad_x, torch.cat(shares).sum() if needs_c else None

    def nearest(self, call: Nearest) -> Tensor:
        if call.k > nearest.MOST:
            return self._nearest_by_sorting(call)
        inputs = Inputs(call.space, call.x.shape[0], call.x, call.y)
        options = Options(kept=launch.block_size(call.k, 16, nearest.MOST))
        engine = Engine(Choices(ball, padded, no_target, nearest), options, inputs)
        lists = nearest.empty_lists(call.x, call.k, engine.splits(engine.x, engine.y))
        engine.visit(engine.x, engine.y, None, lists)
        return nearest.merge_lists(lists, call.k)

    def _nearest_by_sorting(self, call: Nearest) -> Tensor:
        """Long lists do not fit the registers."""
        x, y, space, k = call
        indices = x.new_empty(*x.shape[:2], k, dtype=torch.int64)
        rows = max(_SORTED_DISTANCES // max(y.shape[0] * y.shape[1], 1), 1)
        for some, found in zip(x.split(rows, 1), indices.split(rows, 1), strict=True):
            distances = self.cdist(Cdist(some, y, space, squared=False))
            found.copy_(nearest_first(distances)[..., :k])
        return indices

    def pairwise_loss(self, call: PairwiseLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        lengths = None if call.lengths is None else call.lengths.contiguous()
        inputs = Inputs(call.space, call.sentences, call.x, indices=(lengths,))
        engine = Engine(Choices(ball, padded, stored, loss), Options(call.squared, call.l2), inputs)
        return _loss(engine, matrix(call.target), call.divisor, needs)

    def tree_loss(self, call: TreeLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        indices, depth = (
            (call.offsets.contiguous(), call.order.contiguous()),
            call.depth.contiguous(),
        )
        options = Options(call.squared, call.l2)
        inputs = Inputs(call.space, call.sentences, call.x, indices=indices, for_target=depth)
        engine = Engine(Choices(ball, packed, tree_paths, loss), options, inputs)
        return _loss(engine, None, call.divisor, needs)

    def rows_into(self, call: Rows, out: Tensor) -> Tensor:
        run_rows(call, None, Outputs(result=out))
        return out

    def rows_backward(self, call: Rows, grad: Tensor, *, needs: Sequence[bool]) -> Gradients:
        grad_x, grad_y = empty_gradient(call.x, needs[0]), empty_gradient(call.y, needs[1])
        grad_c = grad.new_empty(len(grad), dtype=torch.float64) if needs[2] else None
        run_rows(call, grad, Outputs(None, grad_x, grad_y, grad_c))
        return grad_x, grad_y, None if grad_c is None else grad_c.sum()

    def mobius_matvec(self, call: Matvec, *, keep_product: bool) -> tuple[Tensor, Tensor | None]:
        if call.x.dtype == torch.float64 or len(call.m) > FUSED_MATVEC_WIDTH:
            return super().mobius_matvec(call, keep_product=keep_product)
        return fused_matvec(call, keep_product)
