"""The host's side of the pair engine: it allocates, and launches the four kernels in turn."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.interface import Space, working_dtype
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.pairs import places
from hyperbolic.kernels.triton.pairs.close import close_kernel
from hyperbolic.kernels.triton.pairs.fast import fast_kernel
from hyperbolic.kernels.triton.pairs.finish import (
    NO_GRADIENT,
    Gradient,
    finish_kernel,
    segment_sums_kernel,
)
from hyperbolic.kernels.triton.pairs.places import Partials, Points, Problem
from hyperbolic.kernels.triton.pairs.plan import Choices, Options, plan
from hyperbolic.kernels.triton.pairs.prepare import prepare_kernel
from hyperbolic.kernels.triton.space import seal, seal_space

_MOST_COLUMNS = 1 << 17  # of a split: the float32 sums of a gradient would drift over more
_BLOCK, _FEW, _GRAIN = places.BLOCK.value, places.FEW.value, places.GRAIN.value


class Inputs(NamedTuple):
    space: Space
    segments: int
    x: Tensor
    y: Tensor | None = None  # Without it, x is paired with itself.
    indices: tuple[Tensor | None, ...] = (None,)  # the layout's arrays
    for_target: Tensor | None = None  # what the target prepares its stats from


class Side(NamedTuple):
    points: Points
    size: int  # No segment has more points.
    mean_size: int
    positions: int
    blocks: int  # runs of BLOCK points
    runs: int  # and of FEW


class Engine:
    """Prepares x and y. Then come `visit`, once for each side that has results, and `finish`."""

    def __init__(self, choices: Choices, options: Options, inputs: Inputs) -> None:
        x, y, width = inputs.x, inputs.y, inputs.x.shape[-1]
        self.tuning = tuning.for_device(x.device)
        self.plan = plan(choices, options, width, y is None, self.tuning.tile_columns)
        self.space, self.segments, self.device = seal_space(inputs.space), inputs.segments, x.device
        self.padded_width = max(-(-width // self.plan.chunk), 1) * self.plan.chunk
        self.x = self._side(x, inputs.indices)
        self.y = self.x if y is None else self._side(y, inputs.indices)
        self.kind = launch.kind_of(self.x.points, y is None or self.y.points, self.space)
        self._over_points(prepare_kernel, y is not None, inputs.for_target)

    def splits(self, rows: Side, columns: Side) -> int:
        """Too few rows to fill the device share their columns out."""
        most = columns.size // (self.plan.least_tiles * self.plan.columns)
        least = -(-columns.mean_size // _MOST_COLUMNS)
        return max(min(self.tuning.pair_programs // max(rows.blocks, 1), most), least, 1)

    def visit(
        self,
        rows: Side,
        columns: Side,
        target: Any,
        reduction: Any,
        needs: Sequence[bool] = (False, False),
    ) -> Gradient:
        """`needs` says whether the gradients of the rows' points and of c are wanted."""
        x, splits = rows.points.rows, self.splits(rows, columns)
        has_gram, programs = rows.points.halves is not None, rows.blocks * splits
        gradient = self._gradient(rows, splits, needs)
        # For each program, where the first pass leaves pairs for the second.
        marks = x.new_empty(programs, dtype=torch.int32) if has_gram else None
        sides = rows.points, columns.points
        problem = Problem(*sides, self.space, target, reduction, gradient.partials)
        kind = self.kind, rows is self.x, launch.kind_of(target, reduction, gradient.partials)
        arguments = programs, self.device, problem, marks, self.plan
        if has_gram:
            launch.run(fast_kernel, *arguments, kind=kind, warps=self.tuning.pair_warps)
        launch.run(close_kernel, *arguments, kind=kind)
        return gradient

    def finish(self, reduction: Any, of_x: Gradient, of_y: Gradient = NO_GRADIENT) -> None:
        self._over_points(finish_kernel, of_y is not NO_GRADIENT, reduction, of_x, of_y)

    def by_segment(self, by_run: Tensor) -> Tensor:
        sums = by_run.new_empty(self.segments)
        arguments = by_run, sums, self.x.points.layout, self.plan
        launch.run(segment_sums_kernel, self.segments, self.device, *arguments)
        return sums

    def _over_points(self, kernel: Any, includes_y: bool, *arguments: Any) -> None:
        runs = self.x.runs + (self.y.runs if includes_y else 0)
        shared = self.x.points, self.y.points, seal(self.x.runs), self.space
        kind = self.kind, launch.kind_of(*arguments)
        launch.run(kernel, runs, self.device, *shared, *arguments, self.plan, kind=kind)

    def _side(self, x: Tensor, indices: Sequence[Tensor | None]) -> Side:
        x, layout, segments = x.contiguous(), self.plan.layout, self.segments
        size, width = x.shape[-2:]
        positions = layout.runs(segments, size, _GRAIN) * _GRAIN
        halves = None
        if x.dtype != torch.float64:
            halves = x.new_empty(positions * 2 * self.padded_width, dtype=torch.float16)
        points = Points(
            rows=x,
            width=width,
            layout=layout.Arguments(seal(segments), seal(size), *indices),
            halves=halves,
            stats=x.new_empty(positions * self.plan.stats, dtype=torch.float32),
            norm2=x.new_empty(positions, dtype=torch.float64),
        )
        blocks, runs = layout.runs(segments, size, _BLOCK), layout.runs(segments, size, _FEW)
        return Side(points, size, positions // max(segments, 1), positions, blocks, runs)

    def _gradient(self, side: Side, splits: int, needs: Sequence[bool]) -> Gradient:
        if not any(needs):
            return Gradient(Partials(seal(splits), None, None, None, None, None), None, None)
        x, count, dtype = side.points.rows, side.positions * splits, working_dtype(side.points.rows)
        # The second pass only adds, and float64 has no first.
        allocate = x.new_zeros if side.points.halves is None else x.new_empty
        size = count * self.padded_width
        partials = Partials(
            splits=seal(splits),
            grad_p=allocate(size, dtype=dtype),
            excess=x.new_empty(size, dtype=dtype),
            grad_log_a=allocate(count, dtype=torch.float64),
            grad_c=allocate(count, dtype=torch.float64) if needs[1] and side is self.x else None,
            exact_grad=x.new_zeros(size, dtype=dtype) if self.plan.geometry.STRETCHES else None,
        )
        return Gradient(
            partials=partials,
            grad_x=x.new_empty(x.shape, dtype=dtype) if needs[0] else None,
            grad_c=x.new_empty(side.runs, dtype=torch.float64) if needs[1] else None,
        )
