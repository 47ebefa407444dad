"""Evaluates and differentiates an op one part at a time, so that its memory stays bounded."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import EllipsisType
from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels.interface import Tensors

Index = slice | tuple[slice, ...] | EllipsisType


class Part(NamedTuple):
    """One piece of an op's work: `out[target] += compute(*inputs)`.

    Each input of points is first cut down to `source`. A 0-d input, and c, are passed whole.
    """

    compute: Callable[..., Tensor]
    source: Index = ...
    target: Index = ...


@dataclass
class Computation:
    """An op's differentiable inputs, with c last, and the parts that add up to its result.

    There is always at least one part, even for an empty result.
    """

    inputs: Sequence[Tensor | None]
    shape: Sequence[int]
    dtype: torch.dtype
    parts: Sequence[Part]

    def value(self) -> Tensor:
        """Return the result."""
        out = None
        for part in self.parts:
            piece = _compute(part, *self._sources(part))
            out = _add(out, self.shape, part.target, piece)
        assert out is not None
        return out.to(self.dtype)

    def reduced(self, divisor: int) -> "Computation":
        """Return the sum of this result over `divisor`, or for 0 the result itself."""
        if divisor == 0:
            return self

        def total(part: Part, *inputs: Tensor) -> Tensor:
            return part.compute(*inputs).sum() / divisor

        parts = [Part(partial(total, part), part.source) for part in self.parts]
        return Computation(self.inputs, (), self.dtype, parts)

    def gradients(self, grad: Tensor, needs: Sequence[bool]) -> Tensors:
        """Return the gradients of the needed inputs, given `grad`, which is that of the result."""
        totals: list[Tensor | None] = [None] * len(self.inputs)
        for part in self.parts:
            pieces = _pull_back(
                partial(_compute, part), self._sources(part), needs, grad[part.target]
            )
            self._add_gradients(totals, part, pieces)
        return tuple(totals)

    def second_gradients(self, grad: Tensor, outer: Tensors) -> Tensors:
        """Differentiate `gradients`, whose results have the gradients `outer`.

        Returns the gradient of `grad`, followed by those of the inputs.
        """
        needs = [cotangent is not None for cotangent in outer]
        of_grad = None
        totals: list[Tensor | None] = [None] * len(self.inputs)
        for part in self.parts:
            weights = _cut(outer, part.source)

            def weighted(grad: Tensor, *sources: Tensor | None) -> Tensor:
                first = _pull_back(partial(_compute, part), sources, needs, grad)  # noqa: B023
                pairs = zip(first, weights, strict=True)  # noqa: B023
                terms = [(g * w).sum() for g, w in pairs if g is not None and w is not None]
                return sum(terms[1:], terms[0])

            arguments = [grad[part.target].double(), *self._sources(part)]
            piece, *pieces = _pull_back(
                weighted, arguments, [a is not None for a in arguments], None
            )
            assert piece is not None
            of_grad = _add(of_grad, grad.shape, part.target, piece)
            self._add_gradients(totals, part, pieces)
        return of_grad, *totals

    def _sources(self, part: Part) -> list[Tensor | None]:
        return [None if t is None else t.double() for t in _cut(self.inputs, part.source)]

    def _add_gradients(
        self, totals: list[Tensor | None], part: Part, pieces: Sequence[Tensor | None]
    ) -> None:
        for i, (tensor, piece) in enumerate(zip(self.inputs, pieces, strict=True)):
            if tensor is not None and piece is not None:
                is_cut = tensor.ndim and i < len(self.inputs) - 1
                totals[i] = _add(totals[i], tensor.shape, part.source if is_cut else ..., piece)


def nan_unless(condition: Tensor, value: Tensor) -> Tensor:
    """Return `value`, with NaN in it and in its derivatives wherever `condition` is false."""
    return value * torch.where(condition, 1.0, math.nan)


def _compute(part: Part, *inputs: Tensor | None) -> Tensor:
    *points, c = inputs
    assert c is not None
    return part.compute(*points, nan_unless((c >= 0) & c.isfinite(), c))


def _cut(tensors: Sequence[Tensor | None], index: Index) -> list[Tensor | None]:
    *points, c = tensors
    return [*(t if t is None or t.ndim == 0 else t[index] for t in points), c]


def _add(total: Tensor | None, shape: Sequence[int], index: Index, piece: Tensor) -> Tensor:
    if total is None:
        total = piece.new_zeros(shape)
    total[index] += piece
    return total


def _pull_back(
    function: Callable[..., Tensor],
    arguments: Sequence[Tensor | None],
    needs: Sequence[bool],
    cotangent: Tensor | None,
) -> list[Tensor | None]:
    """Return the gradients of the needed arguments. With no cotangent, the result is summed."""

    def of_needed(needed: dict[int, Tensor]) -> Tensor:
        return function(*(needed.get(i, argument) for i, argument in enumerate(arguments)))

    needed = {i: a for i, a in enumerate(arguments) if a is not None and needs[i]}
    value, pull_back = torch.func.vjp(of_needed, needed)[:2]
    (found,) = pull_back(torch.ones_like(value) if cotangent is None else cotangent.to(value.dtype))
    return [found.get(i) for i in range(len(arguments))]
