"""A linear combination of up to three rows, whose coefficients follow from their dot products.

Most maps of hyperbolic space have this form. The caller's formula works on a few numbers for each
row, and torch differentiates it. Only the work here grows with the width.
"""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic._ops.float64 import eager


class Coefficients(NamedTuple):
    """What a formula returns. Each tensor is in float64, and broadcasts to (..., 1)."""

    of_vectors: Sequence[Tensor | float]
    first: Tensor | None = None  # If it is given, it precedes the combination, as a time does.


Formula = Callable[..., Coefficients]


def combine(
    formula: Formula, vectors: Sequence[Tensor], numbers: Sequence[Tensor], dtype: torch.dtype,
    have_times: bool = False,
) -> Tensor:  # fmt: skip
    """Return the combination of the vectors, computed in float64 and rounded to `dtype`.

    Args:
        formula: It takes the dot products, which are uu, uv and vv for two vectors, and then the
            numbers. It must get every tensor that may need a gradient in that way.
        vectors: Arrays (..., D) that broadcast.
        numbers: Arrays in float64, which are either 0-d or (..., 1).
        dtype: The result's dtype.
        have_times: Whether each vector starts with a time coordinate, which takes no part in the
            products or the combination. The formula gets the last one's, before the numbers.
    """
    if len(vectors) > 1:
        vectors = torch.broadcast_tensors(*vectors)
    plan, kernels = _Plan(formula, len(vectors), have_times), eager.kernels_for(*vectors, *numbers)
    if kernels is None:
        return plan.definition(*vectors, *numbers).to(dtype)
    inputs = *map(eager.as_float, vectors), *numbers
    out: Tensor = _Combination.apply(plan, kernels, dtype, *inputs)  # type: ignore[no-untyped-call]
    return out.to(dtype)


class _Plan(NamedTuple):
    formula: Formula
    count_of_vectors: int
    have_times: bool

    def split(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Return the vectors without any time, and the formula's numbers."""
        vectors, numbers = inputs[: self.count_of_vectors], inputs[self.count_of_vectors :]
        if not self.have_times:
            return [*vectors], [*numbers]
        return [vector[..., 1:] for vector in vectors], [vectors[-1][..., :1].double(), *numbers]

    def definition(self, *inputs: Tensor) -> Tensor:
        vectors, numbers = self.split([tensor.double() for tensor in inputs])
        dots = [(u * v).sum(-1, keepdim=True) for at, u in enumerate(vectors) for v in vectors[at:]]
        of_vectors, first = self.formula(*dots, *numbers)
        out = of_vectors[0] * vectors[0]
        for at in range(1, len(vectors)):
            out = out + of_vectors[at] * vectors[at]
        return out if first is None else torch.cat([first.expand_as(dots[0]), out], -1)


class _Combination(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, plan: _Plan, kernels: eager.Kernels, dtype: torch.dtype, *inputs: Tensor
    ) -> Tensor:
        vectors, numbers = plan.split(inputs)
        dots = [kernels.dots(u, v) for u, v in combinations_with_replacement(vectors, 2)]
        ctx.plan = plan
        ctx.save_for_backward(*dots, *inputs)
        of_vectors, first = plan.formula(*dots, *numbers)
        terms = [*zip(of_vectors, vectors, strict=True)]
        return kernels.combination(terms, first, eager.written_dtype(dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        stored, plan, needs = ctx.saved_tensors, ctx.plan, ctx.needs_input_grad[3:]
        count, unused = plan.count_of_vectors, (None,) * 3
        pairs = [*combinations_with_replacement(range(count), 2)]
        dots, inputs = stored[: len(pairs)], stored[len(pairs) :]
        kernels = eager.kernels_for_backward(grad, *inputs)
        if kernels is None:
            return *unused, *eager.gradients_of(plan.definition, inputs, needs, grad)

        vectors, numbers = plan.split(inputs)
        of_sum = grad[..., grad.shape[-1] - vectors[0].shape[-1] :]
        # The result's product with `grad` is a function of numbers alone, with the same gradients.
        leaves = [number.detach().requires_grad_() for number in (*dots, *numbers)]
        for leaf, need in zip(reversed(leaves), reversed(needs[count:]), strict=False):
            leaf.requires_grad_(need)
        with_grad = [kernels.dots(of_sum, vector) for vector in vectors]
        with torch.enable_grad():
            of_vectors, first = plan.formula(*leaves)
            parts = [a * dot for a, dot in zip(of_vectors, with_grad, strict=True)]
            total = sum(parts[1:], parts[0])
            total = total if first is None else total + first * grad[..., :1]
            wanted = [leaf for leaf in leaves if leaf.requires_grad]
            found = iter(torch.autograd.grad(total.sum(), wanted, materialize_grads=True))
        of_dots = {pair: next(found) for pair in pairs}
        of_time = next(found) if plan.have_times else None

        def of_vector(at: int) -> Tensor:
            """The gradient of u is a_u grad + 2 g_uu u + g_uv v, and so on."""
            terms = [(of_vectors[at], of_sum)]
            for other, vector in enumerate(vectors):
                of_dot = of_dots[min(at, other), max(at, other)]
                terms.append((2 * of_dot if other == at else of_dot, vector))
            time = of_time if of_time is None or at == count - 1 else torch.zeros_like(of_time)
            return kernels.combination(terms, time, vectors[at].dtype)

        of_numbers = [next(found) if need else None for need in needs[count:]]
        return *unused, *(of_vector(at) if needs[at] else None for at in range(count)), *of_numbers
