"""Checks the arguments of `lorentz.attention`, and gives them a single batch dimension."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks
from hyperbolic._ops.arguments import flattened
from hyperbolic._ops.attention.call import SCORES, Attention
from hyperbolic._ops.attention.op import attention_op
from hyperbolic._ops.softmax import as_constant
from hyperbolic.curvature import CurvatureLike


def attend(
    q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor | None, is_causal: bool,
    scale: float | Tensor | None, c: CurvatureLike, score: str, enable_gqa: bool,
) -> Tensor:  # fmt: skip
    """Check the arguments of `attention`, and return its result."""
    _check_points(q, k, v)
    checks.choice("score", score, SCORES)
    batch = _batch_shape(q, k, v, enable_gqa)
    scale, c = _checked_scale(scale, q, batch), curvature.as_tensor(c, q, batch)
    mask, bias, mask_run = None, None, 1
    if attn_mask is not None:
        matrices, mask_run = _flat_mask(attn_mask, q, [*batch, q.shape[-2], k.shape[-2]])
        mask, bias = (matrices, None) if matrices.dtype == torch.bool else (None, matrices)
    key_batch = _key_batch(batch, k, v)
    call = Attention(
        flattened(q, batch), _flat_heads(k, key_batch), _flat_heads(v, key_batch), mask, bias,
        scale.flatten() if scale.ndim else scale, c.flatten() if c.ndim else c,
        mask_run, score, bool(is_causal),
    )  # fmt: skip
    return attention_op(call).view(*batch, q.shape[-2], v.shape[-1]).to(v.dtype)


def _check_points(q: Tensor, k: Tensor, v: Tensor) -> None:
    checks.points("q", q, "(..., N, D)")
    for name, points, shape in (("k", k, "(..., M, D)"), ("v", v, "(..., M, E)")):
        checks.points(name, points, shape)
        checks.alike(name, points, q, "q")
    if k.shape[-1] != q.shape[-1]:
        raise ValueError(f"q and k must have the same width, but {_shapes(q=q, k=k)}")
    if v.shape[-2] != k.shape[-2]:
        raise ValueError(f"k and v must have the same length, but {_shapes(k=k, v=v)}")


def _shapes(**tensors: Tensor) -> str:
    return " and ".join([f"{name} has shape {tuple(t.shape)}" for name, t in tensors.items()])


def _heads(points: Tensor) -> int:
    return points.shape[-3] if points.ndim > 2 else 1


def _batch_shape(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> list[int]:
    """Return the batch shape of the result, whose last size is the number of heads."""
    batch, heads = [*q.shape[:-2]], _heads(q)
    for name, points in (("k", k), ("v", v)):
        shape, count = [*points.shape[:-2]], _heads(points)
        is_grouped = count > 0 and heads % count == 0
        if count != heads and count != 1:
            if enable_gqa and is_grouped:
                shape[-1] = heads
            elif enable_gqa:
                found = _shapes(q=q, **{name: points})
                raise ValueError(f"the heads of {name} must divide those of q, but {found}")
            elif is_grouped:
                found = _shapes(q=q, **{name: points})
                raise ValueError(f"{found}: for grouped heads, pass enable_gqa=True")
        batch = checks.broadcast(f"the batch of {name}", shape, batch, "that of q")
    return batch


def _key_batch(batch: list[int], k: Tensor, v: Tensor) -> list[int]:
    """Return the least batch shape for k and v in which consecutive items of q share an item."""
    shape = [*batch]
    for dim in range(-1, -len(batch) - 1, -1):
        sizes = [points.shape[dim - 2] if points.ndim >= 2 - dim else 1 for points in (k, v)]
        if sizes != [1, 1]:
            if min(sizes) > 0 and max(sizes) % min(sizes) == 0:
                shape[dim] = max(sizes)
            break
        shape[dim] = 1
    return shape


def _flat_heads(points: Tensor, batch: Sequence[int]) -> Tensor:
    if 1 < _heads(points) < (batch[-1] if batch else 1):  # k and v are in groups of two sizes.
        points = points.repeat_interleave(batch[-1] // _heads(points), -3)
    return flattened(points, batch)


def _checked_scale(scale: float | Tensor | None, q: Tensor, batch: Sequence[int]) -> Tensor:
    """Return the scale in float64, 0-d or in the batch's shape. The op checks a tensor's values."""
    if isinstance(scale, Tensor):
        if len(batch) and scale.numel() != 1:
            return checks.number_per_item("scale", scale, q, batch)
        return checks.one_number("scale", scale, q)
    if scale is None:
        return as_constant(max(q.shape[-1], 1) ** -0.5, q)
    if not checks.is_number(scale):
        raise TypeError(f"scale must be a number, a tensor or None, got {type(scale).__name__}")
    checks.non_negative("scale", scale)
    return as_constant(scale, q)


def _flat_mask(mask: Tensor, q: Tensor, shape: list[int]) -> tuple[Tensor, int]:
    """Return the mask's distinct matrices, and how many consecutive items take the same one.

    `shape` is that of the logits. The mask is not repeated along its leading or its trailing batch
    dimensions, so one for each sequence, or for each head, is never copied.
    """
    checks.tensor("attn_mask", mask, checks.MASK_DTYPES)
    checks.same_device("attn_mask", mask, q, "q")
    if mask.dtype == torch.float64:
        checks.alike("attn_mask", mask, q, "q")
    if not checks.broadcasts_to(mask.shape, shape):
        raise ValueError(
            f"attn_mask must broadcast to (..., N, M), which is {tuple(shape)} here, "
            f"but has shape {tuple(mask.shape)}"
        )
    mask = mask[(None,) * (len(shape) - mask.ndim)]
    if not mask.requires_grad:  # The user's own `expand` is undone.
        mask = mask[tuple([slice(1 if stride == 0 else None) for stride in mask.stride()])]
    varying = [dim for dim, size in enumerate(mask.shape[:-2]) if size != 1]
    first, end = (varying[0], varying[-1] + 1) if varying else (0, 0)
    sizes = [size if first <= dim < end else -1 for dim, size in enumerate(shape)]
    matrices = mask.expand(sizes).reshape(math.prod(shape[first:end]), *mask.shape[-2:])
    return matrices, math.prod(shape[end:-2]) if varying else 1
