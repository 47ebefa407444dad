"""The vmap rule of every op: one call on a larger batch where that is the same, else a loop."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def rule(
    op: Callable[..., Any],
    foldable: Callable[[int], Sequence[int]],
    info: Any,
    dims: Sequence[int | None],
    *arguments: Any,
) -> tuple[Any, Any]:
    """`foldable(needs)` gives the positions of the arguments that have a batch dimension."""
    count, positions = info.batch_size, foldable(arguments[-1])
    mapped = {
        at: value.movedim(dim, 0)
        for at, (value, dim) in enumerate(zip(arguments, dims, strict=True))
        if dim is not None
    }
    if count > 0 and mapped.keys() <= set(positions):
        folded = list(arguments)
        for at in positions:
            if (value := arguments[at]) is not None:
                folded[at] = mapped.get(at, value.expand(count, *value.shape)).flatten(0, 1)
        results = [out.unflatten(0, (count, len(out) // count)) for out in _as_tuple(op(*folded))]
    else:
        if count == 0:  # One item of zeros shows the shapes.
            mapped = {at: value.new_zeros(1, *value.shape[1:]) for at, value in mapped.items()}
        calls = [
            op(*(mapped[at][item] if at in mapped else value for at, value in enumerate(arguments)))
            for item in range(max(count, 1))
        ]
        results = [torch.stack(outs)[:count] for outs in zip(*map(_as_tuple, calls), strict=True)]
    return (results[0], 0) if len(results) == 1 else (tuple(results), (0,) * len(results))


def _as_tuple(result: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else result
