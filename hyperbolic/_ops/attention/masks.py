"""Checks the mask of `lorentz.attention`, and flattens its batch with as few copies as it can."""

import math
from typing import Any

import torch
from torch import Tensor

from hyperbolic._core import checks

_DTYPES = (torch.bool, torch.float32, torch.float64, torch.float16, torch.bfloat16)


def unexpanded(t: Tensor, dims: int) -> Tensor:
    """Undo an `expand` along the first `dims` dimensions, which a reshape would copy."""
    strides = t.stride()[:dims]
    if t.requires_grad or all(stride != 0 for stride in strides):
        return t
    return t[tuple([slice(1 if stride == 0 else None) for stride in strides])]


def causal_offset(mask: Any, rows: int, columns: int) -> int | None:
    """For a `CausalBias` of torch's, return how many keys past its own a query sees, or else None.

    Such an object is a tensor in name only. Importing its class would import torch's compiler.
    """
    if type(mask).__name__ != "CausalBias":
        return None
    if (mask.seq_len_q, mask.seq_len_kv) != (rows, columns):
        raise ValueError(
            f"attn_mask is for {mask.seq_len_q} queries and {mask.seq_len_kv} keys, "
            f"but there are {rows} and {columns}"
        )
    return columns - rows if mask.variant.name == "LOWER_RIGHT" else 0


def plain_mask(mask: Tensor, q: Tensor, k: Tensor, q_name: str) -> Tensor:
    """Return a mask as a tensor of booleans or floats that can be used with the queries."""
    rows, columns = q.shape[-2], k.shape[-2]
    if (offset := causal_offset(mask, rows, columns)) is not None:
        return q.new_ones(rows, columns, dtype=torch.bool).tril(offset)
    checks.tensor("attn_mask", mask, _DTYPES)
    checks.same_device("attn_mask", mask, q, q_name)
    if mask.dtype == torch.float64:
        checks.alike("attn_mask", mask, q, q_name)
    return mask


def checked_mask(mask: Tensor, q: Tensor, k: Tensor, batch: list[int]) -> Tensor:
    """Return the mask with as many dimensions as the logits have."""
    mask, shape = plain_mask(mask, q, k, "q"), (*batch, q.shape[-2], k.shape[-2])
    if not checks.broadcasts_to(mask.shape, shape):
        raise ValueError(
            f"attn_mask must broadcast to (..., N, M), which is {shape} here, "
            f"but has shape {tuple(mask.shape)}"
        )
    return unexpanded(mask[(None,) * (len(shape) - mask.ndim)], len(shape))


def flat_mask(mask: Tensor, batch: list[int]) -> tuple[Tensor, int]:
    """Return the mask's distinct matrices, and how many consecutive items take the same one.

    The mask is not repeated along its leading or its trailing batch dimensions, so one for each
    sequence, or for each head, is never copied.
    """
    varying = [dim for dim, size in enumerate(mask.shape[:-2]) if size != 1]
    first, end = (varying[0], varying[-1] + 1) if varying else (0, 0)
    sizes = [size if first <= dim < end else -1 for dim, size in enumerate(batch)]
    matrices = mask.expand(*sizes, -1, -1).reshape(math.prod(batch[first:end]), *mask.shape[-2:])
    return matrices, math.prod(batch[end:]) if varying else 1
