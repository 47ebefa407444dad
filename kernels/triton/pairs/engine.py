"""The host's side of the pair engine. It allocates scratch memory, and launches the kernels.

An op makes an `Engine`, and calls `visit` for a result or `gradients` for a backward pass.
`__init__.py` explains the engine and its terms.
"""

from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.geometries import ball, hyperboloid
from hyperbolic.kernels.triton.pairs import structs
from hyperbolic.kernels.triton.pairs.choices import Reduction, Target
from hyperbolic.kernels.triton.pairs.close import close_kernel
from hyperbolic.kernels.triton.pairs.fast import fast_kernel
from hyperbolic.kernels.triton.pairs.finish import Gradient, finish_kernel
from hyperbolic.kernels.triton.pairs.layouts import padded
from hyperbolic.kernels.triton.pairs.plan import MOST_CHUNK, plan
from hyperbolic.kernels.triton.pairs.prepare import prepare_kernel
from hyperbolic.kernels.triton.pairs.structs import Partials, Points, Problem
from hyperbolic.kernels.triton.scalars import encode, space_argument
from hyperbolic.kernels.tuning import Tuning, for_device

_GEOMETRIES = {"ball": ball, "lorentz": hyperboloid}
_MOST_SPLIT_COLUMNS = 1 << 17  # Over more columns, the float32 sums of a gradient would drift.
_BLOCK, _SMALL_BLOCK, _VECTOR = structs.BLOCK.value, structs.SMALL_BLOCK.value, structs.VECTOR.value
_NO_GRADIENT = Gradient(Partials(encode(1)), None, None)

# These are the target's arguments and the reduction's, as the kernels get them.
Arguments = tuple[Any, Any]


class Side(NamedTuple):
    """The points of x or of y, and their sizes."""

    points: Points
    positions: int
    blocks: int
    small_blocks: int


def _least_tiles(tuned: Tuning, width: int) -> int:
    return tuned.pair_least_wide_tiles if width > MOST_CHUNK else tuned.pair_least_tiles


def count_splits(
    tuned: Tuning, x: Tensor, y: Tensor, layout: ModuleType, segments: int, least_columns: int
) -> int:
    """Return how many splits fill the device, with x as the rows, or more if accuracy needs it."""
    rows, (columns, width) = x.shape[-2], y.shape[-2:]
    wanted = tuned.pair_programs // max(layout.count_blocks(segments, rows, _BLOCK), 1)
    most = columns // max(_least_tiles(tuned, width) * tuned.tile_columns, least_columns)
    mean_columns = layout.count_blocks(segments, columns, _VECTOR) * _VECTOR // max(segments, 1)
    return max(min(wanted, most), -(-mean_columns // _MOST_SPLIT_COLUMNS), 1)


class Engine:
    """Runs one call of a pairwise op. Making it launches the kernel that prepares the points.

    Args:
        target: What each pair is compared with.
        reduction: What becomes of the pairs.
        x, y, c, geometry, floored: As in `kernels/interface.py`. Without y, x is paired with
            itself. An op passes these on as it got them.
        squared: Whether a pair's value is its squared distance.
        layout: A module of `layouts/`.
        indices: The arrays of the layout's `Arguments`.
        segments: The number of segments, if that is not the length of x.
        target_source: What the target's `prepare` reads.
    """

    def __init__(
        self, target: Target, reduction: Reduction, *, x: Tensor, y: Tensor | None = None,
        c: float | Tensor, geometry: str, floored: bool = False, squared: bool = False,
        layout: ModuleType = padded, indices: tuple[Tensor | None, ...] = (None,),
        segments: int | None = None, target_source: Any = None,
    ) -> None:  # fmt: skip
        self.device, self.segments = x.device, x.shape[0] if segments is None else segments
        self.tuning = tuned = for_device(self.device)
        width, self.space = x.shape[-1], space_argument(c, floored)
        self.plan = plan(
            _GEOMETRIES[geometry], layout, target, reduction, squared, y is None, width,
            tuned.tile_columns, _least_tiles(tuned, width), tuned.pair_stages,
        )  # fmt: skip
        self.padded_width = max(-(-width // self.plan.chunk), 1) * self.plan.chunk
        self.x = self._side(x, indices)
        self.y = self.x if y is None else self._side(y, indices)
        self.kind = launch.kind_of(self.x.points, y is None or self.y.points, self.space)
        self._over_points(prepare_kernel, y is not None, target_source)

    def splits(self, transposed: bool = False) -> int:
        """Return the number of splits. Each leaves a partial result in each of the two passes."""
        x, y = (self.y, self.x) if transposed else (self.x, self.y)
        layout = self.plan.layout
        return count_splits(self.tuning, x.points.rows, y.points.rows, layout, self.segments, 0)

    def visit(self, arguments: Arguments, splits: int, transposed: bool = False) -> None:
        """Pass every pair to the reduction. With `transposed`, the points of y are the rows."""
        self._over_pairs(arguments, Partials(encode(splits)), splits, transposed)

    def gradients(
        self, arguments: Arguments, transposed_arguments: Arguments | None = None, *,
        grad_x: Tensor | None, grad_y: Tensor | None = None, grad_c: Tensor | None,
        merging: Any = None,
    ) -> None:  # fmt: skip
        """Visit the pairs, merge the reduction's results, and write the gradients that are wanted.

        A visit gives the gradient of its rows alone, so y takes a second one, with its points as
        the rows and `transposed_arguments`. A symmetric problem is visited even with no gradient.
        `merging` is the argument of the reduction's `merge` and `scale`.
        """
        of_x = of_y = _NO_GRADIENT
        has_y, c_by_block = self.y is not self.x, None
        if grad_c is not None:
            c_by_block = grad_c.new_empty(self._small_blocks(has_y))
        if grad_x is not None or grad_c is not None or not has_y:
            of_x = self._gradient(arguments, False, grad_x, c_by_block)
        if has_y and (grad_y is not None or grad_c is not None):
            assert transposed_arguments is not None
            of_y = self._gradient(transposed_arguments, True, grad_y, c_by_block)
        self._over_points(finish_kernel, of_y is not _NO_GRADIENT, merging, of_x, of_y)
        if grad_c is not None:
            self.plan.layout.sum_by_segment(self.x.points.layout, c_by_block, _SMALL_BLOCK, grad_c)

    def _gradient(
        self, arguments: Arguments, transposed: bool, grad: Tensor | None, c_by_block: Tensor | None
    ) -> Gradient:
        side, splits = self.y if transposed else self.x, self.splits(transposed)
        partials = Partials(encode(splits))
        if grad is not None or c_by_block is not None:
            x, count = side.points.rows, side.positions * splits
            size, dtype = count * self.padded_width, working_dtype(x)
            # The close pass only adds to these sums, and float64 has no fast pass to start them.
            allocate = x.new_zeros if side.points.halves is None else x.new_empty
            has_c = c_by_block is not None and not transposed
            partials = Partials(
                splits=partials.splits,
                grad_p=allocate(size, dtype=dtype),
                compensation=x.new_empty(size, dtype=dtype),
                grad_log_a=allocate(count, dtype=torch.float64),
                grad_c=allocate(count, dtype=torch.float64) if has_c else None,
                close_grad_x=None if self.plan.geometry.P_IS_X else x.new_zeros(size, dtype=dtype),
            )
        self._over_pairs(arguments, partials, splits, transposed)
        return Gradient(partials, grad, c_by_block)

    def _over_pairs(
        self, arguments: Arguments, partials: Partials, splits: int, transposed: bool
    ) -> None:
        rows, columns = (self.y, self.x) if transposed else (self.x, self.y)
        has_fast_pass, programs = rows.points.halves is not None, rows.blocks * splits
        # Here the fast pass tells the close pass which of each program's tiles to revisit.
        masks = rows.points.rows.new_empty(programs, dtype=torch.int32) if has_fast_pass else None
        problem = Problem(rows.points, columns.points, self.space, *arguments, partials)
        kind = self.kind, transposed, launch.kind_of(*arguments, partials)
        shared = programs, self.device, problem, masks, self.plan
        if has_fast_pass:
            launch.run(fast_kernel, *shared, kind=kind, warps=self.tuning.pair_warps)
        launch.run(close_kernel, *shared, kind=kind, warps=self.tuning.close_warps)

    def _over_points(self, kernel: Any, includes_y: bool, *arguments: Any) -> None:
        launch.run(
            kernel, self._small_blocks(includes_y), self.device, self.x.points, self.y.points,
            encode(self.x.small_blocks), self.space, *arguments, self.plan,
            kind=(self.kind, launch.kind_of(*arguments)), warps=self.tuning.point_warps,
        )  # fmt: skip

    def _small_blocks(self, includes_y: bool) -> int:
        return self.x.small_blocks + (self.y.small_blocks if includes_y else 0)

    def _side(self, x: Tensor, indices: tuple[Tensor | None, ...]) -> Side:
        x, count, segments = x.contiguous(), self.plan.layout.count_blocks, self.segments
        size, width = x.shape[-2:]
        positions, halves = count(segments, size, _VECTOR) * _VECTOR, None
        if x.dtype != torch.float64:
            halves = x.new_empty(positions * 2 * self.padded_width, dtype=torch.float16)
        layout = self.plan.layout.Arguments(encode(segments), encode(size), *indices)
        attributes = x.new_empty(positions * self.plan.attributes, dtype=torch.float32)
        norm2 = x.new_empty(positions, dtype=torch.float64)
        blocks = count(segments, size, _BLOCK), count(segments, size, _SMALL_BLOCK)
        return Side(Points(x, width, layout, halves, attributes, norm2), positions, *blocks)
