"""The back end over a compiled module. `_cpu` and `_cuda` have the same functions."""

from abc import abstractmethod
from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from hyperbolic.kernels.blas import BlasMatvec
from hyperbolic.kernels.interface import (
    CEILINGS,
    Cdist,
    Gradients,
    Logsumexp,
    LossWithGradients,
    Nearest,
    PairwiseLoss,
    Ranks,
    Rows,
    Space,
    Step,
    TreeLoss,
    empty_gradient,
)
from hyperbolic.kernels.ranks import Bars, CountedRanks
from hyperbolic.kernels.search import HeapSearch
from hyperbolic.kernels.softmax import Excluded, TalliedSoftmax, empty_tallies, excluded_by

# In the order of `Dtype` in csrc/problems.h.
_DTYPES = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)
_DTYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_OPTION_TYPES = frozenset({str, bool, int, float, type(None)})  # `isinstance` takes longer.
_MOST_SHARED_COUNTS = 1 << 22


def _points(x: Tensor) -> Tensor:
    """Rows of adjacent elements in the working dtype."""
    if x.element_size() < 4:
        x = x.float()
    return x if x.is_contiguous() or x.stride(-1) == 1 else x.contiguous()


def _optional_points(x: Tensor | None) -> Tensor | None:
    return None if x is None else _points(x)


def _curvature_gradients(x: Tensor, count: int, is_needed: bool) -> Tensor | None:
    return x.new_empty(count, dtype=torch.float64) if is_needed else None


def _total(parts: Tensor | None) -> Tensor | None:
    return None if parts is None else parts.sum()


class NativeBackend(BlasMatvec, CountedRanks, HeapSearch, TalliedSoftmax):
    sweeps_each_side = True  # whether the columns' results take a pass of their own

    def __init__(self, module: ModuleType) -> None:
        self.module = module

    @abstractmethod
    def context(self, device: torch.device) -> tuple[object, ...]:
        """Where the module is to run: its last argument."""

    def _run(self, function: str, *arguments: object) -> None:
        """Call the module, which can check all about a tensor but its device."""
        views, device, is_cpu = list(arguments), None, False
        for at, argument in enumerate(arguments):
            if type(argument) not in _OPTION_TYPES and isinstance(argument, Tensor):
                if device is None:
                    device, is_cpu = argument.device, argument.is_cpu
                elif not (is_cpu and argument.is_cpu) and argument.device != device:
                    raise ValueError(f"{function} got tensors on {device} and on {argument.device}")
                dtype = _DTYPE_CODES[argument.dtype]
                views[at] = argument.data_ptr(), dtype, argument.shape, argument.stride()
        assert device is not None
        self._call(function, views, device)

    def _call(self, function: str, views: list[object], device: torch.device) -> None:
        getattr(self.module, function)(*views, self.context(device))

    def _number(self, value: Tensor) -> Tensor | float:
        return value.item() if value.is_cpu else value

    def cdist(self, call: Cdist, *, gaps: Tensor | None = None) -> Tensor:
        x, y, space = _points(call.x), _optional_points(call.y), call.space
        out = x.new_empty(call.shape)
        inputs = x, y, self._number(space.c), call.squared, space.floored
        self._run("cdist", space.geometry, *inputs, out, gaps)
        return out

    def cdist_backward(
        self, call: Cdist, grad: Tensor, *, needs: Sequence[bool], gaps: Tensor | None = None
    ) -> Gradients:
        x, y, space = _points(call.x), _optional_points(call.y), call.space
        grad_x, grad_y = empty_gradient(x, needs[0]), empty_gradient(y, needs[1])
        grad_c = _curvature_gradients(x, x.shape[0], needs[2])
        inputs = grad, gaps, x, y, self._number(space.c), call.squared, space.floored
        self._run("cdist_backward", space.geometry, *inputs, grad_x, grad_y, grad_c)
        return grad_x, grad_y, _total(grad_c)

    def fill_heaps(self, call: Nearest, heaps: Tensor) -> None:
        c = self._number(call.space.c)
        self._run(
            "nearest", call.space.geometry, _points(call.x), _points(call.y), c, call.k, heaps
        )

    def count_below(self, call: Ranks, bars: Bars, excluded: Excluded) -> Tensor:
        (batch, count), x, y = bars.roots.shape, _points(call.x), _points(call.y)
        shares = min(self.shares(x, y.shape[1]), max(_MOST_SHARED_COUNTS // (batch * count), 1))
        counts = call.pairs.new_zeros(batch, shares, count)
        inputs = x, y, self._number(call.space.c), *excluded, *bars
        self._run("count", call.space.geometry, *inputs, counts)
        return counts.sum(1)

    def pairwise_loss(self, call: PairwiseLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        lengths = None if call.lengths is None else call.lengths.contiguous()
        return self._loss("pairwise_loss", call, (call.target, lengths), needs)

    def tree_loss(self, call: TreeLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        return self._loss("tree_loss", call, (call.order, call.depth, call.offsets), needs)

    def _loss(
        self,
        function: str,
        call: PairwiseLoss | TreeLoss,
        targets: tuple[Tensor | None, ...],
        needs: Sequence[bool],
    ) -> LossWithGradients:
        x, sentences = _points(call.x), call.sentences
        loss, grad_x = x.new_empty(() if call.divisor else sentences), empty_gradient(x, needs[0])
        grad_c = _curvature_gradients(x, sentences, needs[1])
        options = self._number(call.space.c), call.squared, call.l2, call.divisor
        self._run(function, call.space.geometry, x, *targets, *options, loss, grad_x, grad_c)
        return loss, grad_x, grad_c

    def tally(self, call: Logsumexp) -> Sequence[Tensor]:
        sides = [(call.x, call.y), (call.y, call.x)][: 1 + call.both_ways]
        tallies = [empty_tallies(own, self.shares(own, other.shape[1])) for own, other in sides]
        flat = [of_side.flatten(1, 2) for of_side in tallies]
        self._run("logsumexp", *self._softmax_inputs(call, flat))
        return tallies

    def weigh(self, call: Logsumexp, weights: Sequence[Tensor], needs: Sequence[bool]) -> Gradients:
        call = call._replace(x=_points(call.x), y=_points(call.y))
        grad_x, grad_y = empty_gradient(call.x, needs[0]), empty_gradient(call.y, needs[1])
        grad_c = _curvature_gradients(call.x, call.x.shape[0], needs[2])
        self._run(
            "logsumexp_backward", *self._softmax_inputs(call, weights), grad_x, grad_y, grad_c
        )
        return grad_x, grad_y, _total(grad_c)

    def _softmax_inputs(self, call: Logsumexp, of_sides: Sequence[Tensor]) -> tuple[object, ...]:
        c, temperature = self._number(call.space.c), self._number(call.temperature)
        skipped = None if call.skipped is None else call.skipped.contiguous().view(-1)
        return (
            *(call.space.geometry, _points(call.x), _points(call.y), c, call.squared, temperature),
            *(skipped, *excluded_by(call, 0), of_sides[0]),
            *(excluded_by(call, 1) if self.sweeps_each_side else Excluded()),
            of_sides[1] if call.both_ways else None,
        )

    def step(self, call: Step) -> None:
        arrays = call.x, call.grad, call.rows, call.momentum, call.variance
        times = call.x_time, call.grad_time, call.momentum_time
        options = self._number(call.space.c), call.space.eps, call.follows_geodesic, call.rule
        self._run("step", call.space.geometry, *arrays, *times, *options)

    def _for_rows(self, space: Space) -> tuple[object, ...]:
        return self._number(space.c), space.eps, space.floored, space.min_radius

    def rows_into(self, call: Rows, out: Tensor) -> Tensor:
        wide = out if out.element_size() >= 4 else torch.empty_like(out, dtype=torch.float32)
        inputs = _points(call.x), _optional_points(call.y), *self._for_rows(call.space)
        self._run("rows", call.kernel, *inputs, CEILINGS[out.dtype], wide)
        return out if wide is out else out.copy_(wide)

    def rows_backward(self, call: Rows, grad: Tensor, *, needs: Sequence[bool]) -> Gradients:
        x, y = _points(call.x), _optional_points(call.y)
        grad_x, grad_y = empty_gradient(x, needs[0]), empty_gradient(y, needs[1])
        grad_c = _curvature_gradients(x, x.shape[0], needs[2])
        inputs = _points(grad), x, y, *self._for_rows(call.space)
        self._run("rows_backward", call.kernel, *inputs, grad_x, grad_y, grad_c)
        return grad_x, grad_y, _total(grad_c)
