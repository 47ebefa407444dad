"""The host's side of the pair engine: it allocates, and launches the four kernels in turn."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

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
from hyperbolic.kernels.triton.pairs.plan import Plan
from hyperbolic.kernels.triton.pairs.prepare import prepare_kernel
from hyperbolic.kernels.triton.space import seal, seal_space

ENOUGH_PROGRAMS = 264  # An H100 runs two at a time on each of its 132 multiprocessors.
_BLOCK, _FEW, _GRAIN = places.BLOCK.value, places.FEW.value, places.GRAIN.value


class Side(NamedTuple):
    points: Points
    size: int  # No segment has more points.
    positions: int
    blocks: int  # runs of BLOCK points
    runs: int  # and of FEW


class Engine:
    """Prepares x and y. Then come `visit`, once for each side that has results, and `finish`."""

    def __init__(
        self,
        plan: Plan,
        space: Space,
        segments: int,
        x: Tensor,
        y: Tensor | None = None,
        *,
        indices: Sequence[Tensor | None] = (None,),
        target: Any = None,
    ) -> None:
        """`indices` are the layout's arrays, and `target` is what the target prepares from."""
        self.plan, self.space, self.segments, self.device = (
            plan,
            seal_space(space),
            segments,
            x.device,
        )
        self.padded_width = max(-(-x.shape[-1] // plan.chunk), 1) * plan.chunk
        self.x = self._side(x, indices)
        self.y = self.x if y is None else self._side(y, indices)
        runs = self.x.runs + (0 if y is None else self.y.runs)
        arguments = self.x.points, self.y.points, seal(self.x.runs), self.space, target, plan
        launch.run(prepare_kernel, runs, self.device, *arguments)

    def splits(self, rows: Side, columns: Side) -> int:
        """Too few rows to fill the device share their columns out."""
        most = columns.size // (self.plan.least_tiles * places.COLUMNS.value)
        return max(min(ENOUGH_PROGRAMS // max(rows.blocks, 1), most), 1)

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
        has_gram, count = rows.points.halves is not None, rows.positions * splits
        allocate = x.new_empty if has_gram else x.new_zeros  # The second pass only adds.
        partials = Partials(
            splits=seal(splits),
            grad_p=allocate(count * self.padded_width, dtype=working_dtype(x))
            if any(needs)
            else None,
            grad_log_a=allocate(count, dtype=torch.float64) if any(needs) else None,
            grad_c=allocate(count, dtype=torch.float64) if needs[1] and rows is self.x else None,
        )
        programs = rows.blocks * splits
        marks = x.new_empty(programs, dtype=torch.int64) if has_gram else None
        problem = Problem(
            rows.points, columns.points, self.space, target, reduction, partials, marks
        )
        if has_gram:
            launch.run(fast_kernel, programs, self.device, problem, self.plan)
        launch.run(close_kernel, programs, self.device, problem, self.plan)
        grad_x = x.new_empty(x.shape, dtype=working_dtype(x)) if needs[0] else None
        return Gradient(
            partials, grad_x, x.new_empty(rows.runs, dtype=torch.float64) if needs[1] else None
        )

    def finish(self, reduction: Any, of_x: Gradient, of_y: Gradient = NO_GRADIENT) -> None:
        runs = self.x.runs + (0 if of_y is NO_GRADIENT else self.y.runs)
        sides = self.x.points, self.y.points, seal(self.x.runs)
        launch.run(
            finish_kernel, runs, self.device, *sides, self.space, reduction, of_x, of_y, self.plan
        )

    def by_segment(self, by_run: Tensor) -> Tensor:
        sums = by_run.new_empty(self.segments)
        launch.run(
            segment_sums_kernel,
            self.segments,
            self.device,
            by_run,
            sums,
            self.x.points.layout,
            self.plan,
        )
        return sums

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
        return Side(
            points,
            size,
            positions,
            layout.runs(segments, size, _BLOCK),
            layout.runs(segments, size, _FEW),
        )
