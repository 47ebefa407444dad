"""The Triton back end. Each pairwise op is a choice of geometry, layout, target and reduction."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from hyperbolic.kernels.blas import BlasMatvec
from hyperbolic.kernels.interface import (
    FUSED_MATVEC_WIDTH,
    BackendUnavailableError,
    Cdist,
    Gradients,
    Logsumexp,
    LossWithGradients,
    Matvec,
    Nearest,
    PairwiseLoss,
    Ranks,
    Rows,
    Step,
    TreeLoss,
    empty_gradient,
    working_dtype,
)
from hyperbolic.kernels.ranks import Bars, CountedRanks
from hyperbolic.kernels.reference.pairs import nearest_first
from hyperbolic.kernels.softmax import Excluded, TalliedSoftmax, empty_tallies, excluded_by
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.geometries import ball, hyperboloid
from hyperbolic.kernels.triton.layouts import packed, padded
from hyperbolic.kernels.triton.pairs.engine import Engine, Inputs
from hyperbolic.kernels.triton.pairs.finish import NO_GRADIENT
from hyperbolic.kernels.triton.pairs.matrix import matrix
from hyperbolic.kernels.triton.pairs.plan import Choices, Options
from hyperbolic.kernels.triton.reductions import (
    count,
    gradient,
    logsumexp,
    loss,
    nearest,
    softmax,
    write,
)
from hyperbolic.kernels.triton.rows.matvec import fused_matvec
from hyperbolic.kernels.triton.rows.skeleton import Outputs, run_rows
from hyperbolic.kernels.triton.space import seal, seal_number
from hyperbolic.kernels.triton.steps.kernel import run_step
from hyperbolic.kernels.triton.targets import incoming, kept, no_target, stored, tree_paths

_SORTED_DISTANCES = 1 << 22  # at one time
_GEOMETRIES = {"ball": ball, "lorentz": hyperboloid}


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


def _two_sets(
    call: Cdist | Logsumexp | Nearest | Ranks,
    target: ModuleType,
    reduction: ModuleType,
    options: Options,
) -> Engine:
    choices = Choices(_GEOMETRIES[call.space.geometry], padded, target, reduction)
    return Engine(choices, options, Inputs(call.space, call.x.shape[0], call.x, call.y))


def _gradients(
    engine: Engine, needs: Sequence[bool], arguments: Callable[[int], tuple[Any, Any]]
) -> Gradients:
    """Of x, y and c. `arguments` are the target's and the reduction's, with x (0) or y as rows."""
    (needs_x, needs_y, needs_c), of_x, of_y = needs, NO_GRADIENT, NO_GRADIENT
    if needs_x or needs_c:
        of_x = engine.visit(engine.x, engine.y, *arguments(0), (needs_x, needs_c))
    if engine.y is not engine.x and (needs_y or needs_c):
        of_y = engine.visit(engine.y, engine.x, *arguments(1), (needs_y, needs_c))
    engine.finish(None, of_x, of_y)
    shares = [of.grad_c for of in (of_x, of_y) if of.grad_c is not None]
    return of_x.grad_x, of_y.grad_x, torch.cat(shares).sum() if needs_c else None


def _softmax_engine(call: Logsumexp, reduction: ModuleType) -> Engine:
    options = Options(call.squared, is_double=call.x.dtype == torch.float64)
    return _two_sets(call, kept, reduction, options)


def _kept(call: Logsumexp, side: int) -> kept.Arguments:
    skipped = None if call.skipped is None else call.skipped.contiguous()
    of_rows, of_columns = (None, skipped) if side else (skipped, None)
    return kept.Arguments(of_rows, of_columns, *excluded_by(call, side))


class TritonBackend(BlasMatvec, CountedRanks, TalliedSoftmax):
    def __init__(self) -> None:
        if launch.IS_INTERPRETED:
            return
        if not torch.cuda.is_available() or torch.version.hip:
            raise BackendUnavailableError(
                "there is no CUDA GPU (TRITON_INTERPRET=1 runs the kernels on the CPU, slowly)"
            )
        cards = range(torch.cuda.device_count())
        _require_tensor_cores(max(map(torch.cuda.get_device_capability, cards)))
        launch.hash_in_fixed_order()

    def accepts(self, device: torch.device) -> bool:
        return device.type == "cuda" or (launch.IS_INTERPRETED and device.type == "cpu")

    def check(self, device: torch.device) -> None:
        if not launch.IS_INTERPRETED:
            _require_tensor_cores(torch.cuda.get_device_capability(device))
            launch.try_out(device)

    def cdist(self, call: Cdist, *, gaps: Tensor | None = None) -> Tensor:
        engine = _two_sets(call, no_target, write, Options(call.squared))
        out = call.x.new_empty(call.shape, dtype=working_dtype(call.x))
        engine.visit(engine.x, engine.y, None, matrix(out))
        return out

    def cdist_backward(
        self, call: Cdist, grad: Tensor, *, needs: Sequence[bool], gaps: Tensor | None = None
    ) -> Gradients:
        engine = _two_sets(call, incoming, gradient, Options(call.squared))
        return _gradients(engine, needs, lambda side: (matrix(grad, transposed=side == 1), None))

    def nearest(self, call: Nearest) -> Tensor:
        if call.k > nearest.MOST:
            return self._nearest_by_sorting(call)
        options = Options(kept=launch.block_size(call.k, 16, nearest.MOST))
        engine = _two_sets(call, no_target, nearest, options)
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

    def count_below(self, call: Ranks, bars: Bars, excluded: Excluded) -> Tensor:
        engine, counts = (
            _two_sets(call, kept, count, Options()),
            call.pairs.new_zeros(bars.roots.shape),
        )
        target = kept.Arguments(None, None, *excluded)
        engine.visit(
            engine.x, engine.y, target, count.Arguments(*bars, counts, seal(counts.shape[1]))
        )
        return counts

    def pairwise_loss(self, call: PairwiseLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        lengths = None if call.lengths is None else call.lengths.contiguous()
        inputs = Inputs(call.space, call.sentences, call.x, indices=(lengths,))
        choices = Choices(_GEOMETRIES[call.space.geometry], padded, stored, loss)
        engine = Engine(choices, Options(call.squared, call.l2), inputs)
        return _loss(engine, matrix(call.target), call.divisor, needs)

    def tree_loss(self, call: TreeLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        indices, depth = (
            (call.offsets.contiguous(), call.order.contiguous()),
            call.depth.contiguous(),
        )
        options = Options(call.squared, call.l2)
        inputs = Inputs(call.space, call.sentences, call.x, indices=indices, for_target=depth)
        choices = Choices(_GEOMETRIES[call.space.geometry], packed, tree_paths, loss)
        return _loss(Engine(choices, options, inputs), None, call.divisor, needs)

    def tally(self, call: Logsumexp) -> Sequence[Tensor]:
        engine, found = _softmax_engine(call, logsumexp), []
        sides = [(engine.x, engine.y), (engine.y, engine.x)][: 1 + call.both_ways]
        for side, (rows, columns) in enumerate(sides):
            splits = engine.splits(rows, columns)
            found.append(empty_tallies(rows.points.rows, 2 * splits))
            reduction = logsumexp.Arguments(seal_number(call.temperature), found[-1], seal(splits))
            engine.visit(rows, columns, _kept(call, side), reduction)
        return found

    def weigh(self, call: Logsumexp, weights: Sequence[Tensor], needs: Sequence[bool]) -> Gradients:
        of_sides = weights[0].contiguous(), weights[1].contiguous() if call.both_ways else None

        def arguments(side: int) -> tuple[Any, Any]:
            own, other = of_sides[side], of_sides[1 - side]
            return _kept(call, side), softmax.Arguments(seal_number(call.temperature), own, other)

        return _gradients(_softmax_engine(call, softmax), needs, arguments)

    def step(self, call: Step) -> None:
        run_step(call)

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
