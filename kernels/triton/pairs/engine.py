"""The host's side of the pair engine. It allocates scratch memory, and launches the kernels.

An op makes an `Engine`, and calls `visit` or `visit_both` for a result, or `gradients` for a
backward pass. `__init__.py` explains the engine and its terms.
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
from hyperbolic.kernels.triton.pairs.windows.host import Windows
from hyperbolic.kernels.triton.scalars import encode, space_argument
from hyperbolic.kernels.tuning import Tuning, for_device

_GEOMETRIES = {"ball": ball, "lorentz": hyperboloid}
_MOST_SPLIT_TILES = 1 << 12  # Over more tiles, the float32 sums of a gradient would drift.
_BLOCK, _SMALL_BLOCK, _VECTOR = structs.BLOCK.value, structs.SMALL_BLOCK.value, structs.VECTOR.value
_NO_PARTIALS = Partials(encode(1))
_NO_GRADIENT = Gradient(_NO_PARTIALS, _NO_PARTIALS, None, None)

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
    return max(min(wanted, most), -(-mean_columns // (_MOST_SPLIT_TILES * tuned.tile_columns)), 1)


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
        # A window needs the sizes of the segments on the host, and products to store.
        has_windows = (
            y is not None and width > MOST_CHUNK and x.dtype != torch.float64
            and layout is padded and indices[0] is None and not reduction.HAS_BORDERLINE
        )  # fmt: skip
        self.plan = plan(
            _GEOMETRIES[geometry], layout, target, reduction, squared, y is None, has_windows,
            width, tuned.tile_columns, _least_tiles(tuned, width), tuned.pair_stages,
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
        partials = Partials(encode(splits))
        self._over_pairs(arguments, partials, partials, splits, transposed)

    def visit_both(
        self, row_arguments: Arguments, row_splits: int,
        column_arguments: Arguments, column_splits: int,
    ) -> None:  # fmt: skip
        """Do a visit and a transposed one. For wide points, the two share their products.

        The reduction must place its results by `Work`, and not by the number of its program. The
        splits should be those of `Backend.splits`, which are short enough for the windows.
        """
        if self.plan.has_windows:
            of_x = self._problem(row_arguments, _NO_PARTIALS, False)
            of_y = self._problem(column_arguments, _NO_PARTIALS, True)
            self._windows().visit_both(of_x, row_splits, of_y, column_splits)
        else:
            self.visit(row_arguments, row_splits)
            self.visit(column_arguments, column_splits, transposed=True)

    def gradients(
        self, arguments: Arguments, transposed_arguments: Arguments | None = None, *,
        grad_x: Tensor | None, grad_y: Tensor | None = None, grad_c: Tensor | None,
        merging: Any = None,
    ) -> None:  # fmt: skip
        """Visit the pairs, merge the reduction's results, and write the gradients that are wanted.

        A symmetric problem is visited once, even with no gradient. `merging` is the argument of the
        reduction's `merge` and `scale`.

        With two sets, `transposed_arguments` serve the visits that have the points of y as their
        rows. The reduction must give a pair the same weight from either side, and must store no
        result, since the engine chooses from which sides and in which splits a pair is visited.
        """
        has_y, c_by_block = self.y is not self.x, None
        if grad_c is not None:
            self.plan = self.plan.for_grad_c
            c_by_block = grad_c.new_empty(self._small_blocks(has_y))
        of_x = self._gradient(False, grad_x, c_by_block)
        of_y = self._gradient(True, grad_y, c_by_block) if has_y else _NO_GRADIENT
        sides = [(arguments, of_x, False)] if of_x is not _NO_GRADIENT or not has_y else []
        if of_y is not _NO_GRADIENT:
            assert transposed_arguments is not None
            sides.append((transposed_arguments, of_y, True))
        if not self.plan.has_windows:
            for given, gradient, transposed in sides:
                splits = self.splits(transposed)
                if gradient is _NO_GRADIENT:
                    self.visit(given, splits)
                else:
                    self._over_pairs(given, gradient.fast, gradient.close, splits, transposed)
        elif sides:
            exact: list[Problem | None] = [None, None]
            exact_splits = [0, 0]
            for given, gradient, transposed in sides:
                exact[transposed] = self._problem(given, gradient.close, transposed)
                exact_splits[transposed] = self.splits(transposed)
            weights = self._problem(arguments, _NO_PARTIALS, False)
            self._windows().gradients(weights, [of_x.fast, of_y.fast], exact, exact_splits)
        self._over_points(finish_kernel, of_y is not _NO_GRADIENT, merging, of_x, of_y)
        if grad_c is not None:
            self.plan.layout.sum_by_segment(self.x.points.layout, c_by_block, _SMALL_BLOCK, grad_c)

    def _gradient(
        self, transposed: bool, grad: Tensor | None, c_by_block: Tensor | None
    ) -> Gradient:
        """Allocate one side's partial gradients. The kernels start them, so none is filled."""
        if grad is None and c_by_block is None:
            return _NO_GRADIENT
        side, splits = self.y if transposed else self.x, self.splits(transposed)
        x, has_c = side.points.rows, c_by_block is not None and not transposed

        def partials(splits: int, is_close: bool) -> Partials:
            count = side.positions * splits
            size, dtype = count * self.padded_width, working_dtype(x)
            return Partials(
                splits=encode(splits),
                grad=x.new_empty(size, dtype=dtype),
                grad_log_a=x.new_empty(count, dtype=torch.float64),
                grad_c=x.new_empty(count, dtype=torch.float64) if has_c else None,
                is_written=x.new_empty(count, dtype=torch.int32) if is_close else None,
                compensation=x.new_empty(size, dtype=dtype) if is_close else None,
            )

        fast = _NO_PARTIALS
        if self.plan.has_windows:
            fast = partials(self._windows().product_splits(transposed), is_close=False)
        elif side.points.halves is not None:
            fast = partials(splits, is_close=False)
        return Gradient(fast, partials(splits, is_close=True), grad, c_by_block)

    def _windows(self) -> Windows:
        return Windows(self.x.points, self.y.points, self.plan, self.tuning, self.kind)

    def _problem(self, arguments: Arguments, partials: Partials, transposed: bool) -> Problem:
        rows, columns = (self.y, self.x) if transposed else (self.x, self.y)
        return Problem(rows.points, columns.points, self.space, *arguments, partials)

    def _over_pairs(
        self, arguments: Arguments, fast: Partials, close: Partials, splits: int, transposed: bool
    ) -> None:
        rows, tuned, masks = self.y if transposed else self.x, self.tuning, None
        programs = rows.blocks * splits
        kind = self.kind, transposed, launch.kind_of(*arguments, close)

        def run(kernel: Any, partials: Partials, warps: int) -> None:
            problem = self._problem(arguments, partials, transposed)
            launch.run(
                kernel, programs, self.device, problem, masks, self.plan, kind=kind, warps=warps
            )

        if rows.points.halves is not None:
            # Here the fast pass tells the close pass which of each program's tiles to revisit.
            masks = rows.points.rows.new_empty(programs, dtype=torch.int32)
            run(fast_kernel, fast, tuned.pair_warps)
        run(close_kernel, close, tuned.close_warps)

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
