"""The vmap rule of every op.

Where it gives the same result, vmap's dimension is folded into the op's own batch dimension, and
the op runs once. Otherwise the op runs once for each item.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# Given the packed needs and the positions of the 0-d tensors, this returns the positions of the
# arguments into whose first dimension vmap's can be folded.
Foldable = Callable[[int, set[int]], set[int]]


def rule(
    op: Callable[..., Any],
    foldable: Foldable,
    info: Any,
    dims: Sequence[int | None],
    *arguments: Any,
) -> tuple[Any, Any]:
    """Run `op` on arguments of which some have vmap's dimension, at the place that `dims` gives."""
    mapped = {
        at: value.movedim(dim, 0)
        for at, (value, dim) in enumerate(zip(arguments, dims, strict=True))
        if dim is not None
    }
    ranks = {at: v.ndim - (at in mapped) for at, v in enumerate(arguments) if isinstance(v, Tensor)}
    positions = foldable(arguments[-1], {at for at, rank in ranks.items() if rank == 0})
    if (count := info.batch_size) > 0 and mapped.keys() <= positions:
        folded = list(arguments)
        for at in positions:
            if (value := arguments[at]) is not None:
                folded[at] = mapped.get(at, value.expand(count, *value.shape)).flatten(0, 1)
        results = [out.unflatten(0, (count, len(out) // count)) for out in _as_tuple(op(*folded))]
    else:
        if count == 0:  # There is no item, so one of zeros runs to give the results' shapes.
            mapped = {at: value.new_zeros(1, *value.shape[1:]) for at, value in mapped.items()}
        calls = [
            op(*(mapped[at][item] if at in mapped else value for at, value in enumerate(arguments)))
            for item in range(max(count, 1))
        ]
        results = [torch.stack(outs)[:count] for outs in zip(*map(_as_tuple, calls), strict=True)]
    return (results[0], 0) if len(results) == 1 else (tuple(results), (0,) * len(results))


def _as_tuple(result: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else result
