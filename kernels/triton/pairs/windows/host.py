"""Chooses the windows, allocates their arrays, and launches the kernels. See `__init__.py`."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.pairs import structs
from hyperbolic.kernels.triton.pairs.plan import MOST_CHUNK, Plan
from hyperbolic.kernels.triton.pairs.structs import Partials, Points, Problem
from hyperbolic.kernels.triton.pairs.windows import gradients, measure, visits
from hyperbolic.kernels.triton.pairs.windows.window import SQUARE, Range, Splits, Sums, Window
from hyperbolic.kernels.triton.scalars import encode
from hyperbolic.kernels.tuning import Tuning

# All lengths in this file are counted in blocks of points.
_BLOCK = structs.BLOCK.value
_SQUARE = SQUARE.value // _BLOCK
_MOST_VISIT_SPLITS = 64  # Each leaves a partial result for every point.
_LEAST_PRODUCT = (
    4  # A shorter split of a gradient's product would not pay for its copy of the sums.
)


def _ceil(count: int, divisor: int) -> int:
    return -(-count // divisor)


def _whole(count: int, unit: int) -> int:
    """Round up to a multiple of `unit` that is not 0."""
    return max(_ceil(count, unit), 1) * unit


def least_splits(tuning: Tuning, y: Tensor) -> int:
    """Return into how many splits `Engine.visit_both` needs the points y divided.

    A reduction's state cannot outlast a launch, so a window is made of whole splits. With fewer of
    them, the windows of large sets would leave the device idle, or outgrow `window_pairs`.
    """
    if y.shape[-1] <= MOST_CHUNK:
        return 1
    per_split = max(math.isqrt(tuning.window_pairs) // 4, SQUARE.value)
    return min(_ceil(y.shape[-2], per_split), _MOST_VISIT_SPLITS)


class _Part(NamedTuple):
    """One window, as the host sees it. Each pair of numbers has that of x, and then that of y."""

    window: Window
    segments: int
    firsts: tuple[int, int]
    lengths: tuple[int, int]


class Windows:
    """Runs the windows of one call.

    Args:
        x, y: The prepared points, whose `rows` are (segments, size, width).
        plan, tuning, kind: Those of the `Engine`.
    """

    def __init__(self, x: Points, y: Points, plan: Plan, tuning: Tuning, kind: Any) -> None:
        self._points, self._plan, self._tuning, self._kind = (x, y), plan, tuning, kind
        self._like: Tensor = x.rows
        self._blocks = _ceil(x.rows.shape[1], _BLOCK), _ceil(y.rows.shape[1], _BLOCK)
        self._area = max(tuning.window_pairs // _BLOCK**2, 1)

    def visit_both(self, of_x: Problem, x_splits: int, of_y: Problem, y_splits: int) -> None:
        """Pass every pair to the reduction, once with x as the rows and once with y."""
        # The splits of x divide the points of y, and those of y the points of x.
        totals = y_splits, x_splits
        units = [_whole(_ceil(*both), _SQUARE) for both in zip(self._blocks, totals, strict=True)]
        kind = launch.kind_of(of_x.target, of_x.reduction, of_y.target, of_y.reduction)
        for part in self._parts(self._shape(*units)):
            splits, programs = [], []
            for side, other in (0, 1), (1, 0):
                first, length, unit = part.firsts[other], part.lengths[other], units[other]
                # The last window also has the empty splits, which must still store their states.
                is_last = first + length == self._blocks[other]
                count = totals[other] - first // unit if is_last else length // unit
                splits.append(Splits(encode(first // unit), encode(count), encode(unit)))
                programs.append(part.segments * part.lengths[side] * count)
            self._measure(part, None, None)
            arguments = of_x, of_y, part.window, *splits, encode(programs[0])
            self._run(visits.visit_kernel, sum(programs), arguments, kind, self._tuning.pair_warps)
            of_both = *arguments, True, True
            self._run(visits.exact_kernel, sum(programs), of_both, kind, self._tuning.close_warps)

    def product_splits(self, transposed: bool) -> int:
        """Return how many splits the product for one side's gradient needs to fill the device."""
        segments, *lengths = self._shape(_SQUARE, _SQUARE)
        rows, columns = reversed(lengths) if transposed else lengths
        programs = segments * _ceil(rows, _SQUARE) * _ceil(self._like.shape[2], SQUARE.value)
        # A multiprocessor holds one of these programs, where it holds two of a visit.
        return max(min(self._tuning.pair_programs // (2 * programs), columns // _LEAST_PRODUCT), 1)

    def gradients(
        self, weights: Problem, products: list[Partials], exact: list[Problem | None],
        exact_splits: list[int],
    ) -> None:  # fmt: skip
        """Fill in the partial gradients. Each list has an entry for x, and one for y.

        `weights` is the problem with x as the rows. `products` receive the fast and the near pairs.
        The problems in `exact` are None for a side whose gradient is not wanted.
        """
        shape, tuned = self._shape(_SQUARE, _SQUARE), self._tuning
        most = min(tuned.pair_programs // (shape[0] * shape[1]), shape[2])
        weight_splits, pieces = max(most, 1), _ceil(self._like.shape[2], SQUARE.value)
        sums = [
            None if exact[side] is None else self._sums(shape, side, parts, products[side])
            for side, parts in enumerate([weight_splits, shape[1]])
        ]
        sides = [problem and (problem.target, problem.reduction) for problem in (weights, *exact)]
        kind = launch.kind_of(*sides, *products)
        wanted = [problem is not None for problem in exact]
        for part in self._parts(shape):
            (rows, columns), window = part.lengths, part.window
            if sums[1] is not None:  # Each block of x leaves one part of the sums of y.
                sums[1] = sums[1]._replace(parts=encode(rows))
            self._measure(part, *sums)

            splits = _splits(columns, exact_splits[0]), _splits(rows, exact_splits[1])
            programs = [part.segments * part.lengths[side] * exact_splits[side] for side in (0, 1)]
            arguments: tuple[Any, ...] = *exact, window, *splits, encode(programs[0]), *wanted
            self._run(visits.exact_kernel, sum(programs), arguments, kind, tuned.close_warps)

            arguments = weights, window, _splits(columns, weight_splits), *sums, *wanted
            count = part.segments * rows * weight_splits
            self._run(visits.weigh_kernel, count, arguments, kind, tuned.pair_warps)

            programs = [
                part.segments * _ceil(length, _SQUARE) * pieces * self.product_splits(side == 1)
                if sums[side] else 0
                for side, length in enumerate(part.lengths)
            ]  # fmt: skip
            arguments = *self._points, window, *sums, *products, encode(programs[0])
            arguments += *wanted, tuned.product_stages
            self._run(
                gradients.gradient_kernel, sum(programs), arguments, kind, tuned.product_warps
            )

    def _shape(self, row_unit: int, column_unit: int) -> tuple[int, int, int]:
        """Return the segments, rows and columns of the largest window, in multiples of these units.

        It is as near to a square as the sides allow, and the last window is not much smaller.
        """

        def length(blocks: int, most: int, unit: int) -> int:
            windows = max(_ceil(blocks, max(most // unit, 1) * unit), 1)
            return _whole(_ceil(blocks, windows), unit)

        (x, y), area = self._blocks, self._area
        rows = length(x, max(math.isqrt(area), area // _whole(y, column_unit)), row_unit)
        columns = length(y, area // rows, column_unit)
        return max(min(area // (rows * columns), len(self._like)), 1), rows, columns

    def _parts(self, shape: tuple[int, int, int]) -> Iterator[_Part]:
        """Yield the windows in order. A side without points still has one, of length 0."""
        area, like = math.prod(shape), self._like
        pairs, close = (like.new_empty(area * _BLOCK**2, dtype=torch.float32) for _ in range(2))
        kinds = like.new_empty(area // _SQUARE**2, dtype=torch.int32)
        (segments, rows, columns), (x, y) = shape, self._blocks
        starts = range(0, len(like), segments), range(0, x or 1, rows), range(0, y or 1, columns)
        for segment, row, column in product(*starts):
            lengths = min(rows, x - row), min(columns, y - column)
            of_x = Range(encode(row), encode(lengths[0]))
            of_y = Range(encode(column), encode(lengths[1]))
            window = Window(encode(segment), of_x, of_y, pairs, close, kinds)
            yield _Part(window, min(segments, len(like) - segment), (row, column), lengths)

    def _sums(self, shape: tuple[int, int, int], side: int, parts: int, to: Partials) -> Sums:
        size, like = shape[0] * parts * shape[1 + side] * _BLOCK, self._like
        grad_c = None if to.grad_c is None else like.new_empty(size, dtype=torch.float32)
        is_close = like.new_empty(math.prod(shape) * _BLOCK, dtype=torch.int64)
        return Sums(encode(parts), like.new_empty(size, dtype=torch.float32), grad_c, is_close)

    def _measure(self, part: _Part, *sums: Sums | None) -> None:
        squares = part.segments * math.prod(_ceil(length, _SQUARE) for length in part.lengths)
        wanted = [of_side is not None for of_side in sums]  # Triton 3.6 cannot test that itself.
        arguments = *self._points, part.window, *sums, *wanted, self._tuning.product_stages
        kind = launch.kind_of(*sums)
        self._run(measure.measure_kernel, squares, arguments, kind, self._tuning.product_warps)

    def _run(
        self, kernel: Any, programs: int, arguments: tuple[Any, ...], kind: Any, warps: int
    ) -> None:
        device, kind = self._like.device, (self._kind, kind)
        launch.run(kernel, programs, device, *arguments, self._plan, kind=kind, warps=warps)


def _splits(blocks: int, count: int) -> Splits:
    """Return the splits of a gradient, which divide the columns of each window anew."""
    return Splits(encode(0), encode(count), encode(_ceil(blocks, max(count, 1))))
