"""Checks the arguments of `lorentz.attention`, and gives them a single batch dimension."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks
from hyperbolic._ops.arguments import flattened
from hyperbolic._ops.attention.call import SCORES, Attention
from hyperbolic._ops.attention.masks import causal_offset, checked_mask, flat_mask, unexpanded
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
    if causal_offset(attn_mask, q.shape[-2], k.shape[-2]) == 0:
        attn_mask, is_causal = None, True
    mask = None if attn_mask is None else checked_mask(attn_mask, q, k, batch)
    k, v = unexpanded(k, k.ndim - 2), unexpanded(v, v.ndim - 2)
    if min(_heads(k), _heads(v)) > 1 and _heads(k) != _heads(v):
        # The op groups both alike, so groups of two sizes are given up.
        k, v = (points.repeat_interleave(batch[-1] // _heads(points), -3) for points in (k, v))
    options = score, bool(is_causal)
    if (order := _shared_keys_last(batch, k, v)) is None:
        return _attend(q, k, v, mask, scale, c, batch, *options)

    def reordered(t: Tensor, dims: int) -> Tensor:
        """`dims` counts the dimensions that follow the batch."""
        return t[(None,) * (len(batch) + dims - t.ndim)].permute(*order, *range(-dims, 0))

    q, k, v = (reordered(points, 2) for points in (q, k, v))
    scale, c = (reordered(number, 0) if number.ndim else number for number in (scale, c))
    mask = None if mask is None else reordered(mask, 2)
    out = _attend(q, k, v, mask, scale, c, [batch[dim] for dim in order], *options)
    return out.movedim([*range(len(batch))], order).contiguous()


def _attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: Tensor, c: Tensor,
    batch: list[int], score: str, is_causal: bool,
) -> Tensor:  # fmt: skip
    """Flatten the batch of checked arguments, and run the op."""
    bias, mask_run = None, 1
    if mask is not None:
        mask, mask_run = flat_mask(mask, batch)
        if mask.dtype != torch.bool:
            mask, bias = None, mask
    key_batch = _key_batch(batch, k, v)
    call = Attention(
        flattened(q, batch), flattened(k, key_batch), flattened(v, key_batch), mask, bias,
        scale.flatten() if scale.ndim else scale, c.flatten() if c.ndim else c,
        mask_run, score, is_causal,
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


def _shared_keys_last(batch: list[int], k: Tensor, v: Tensor) -> list[int] | None:
    """Return an order of the batch's dimensions in which items that share keys are consecutive.

    It is None if they already are. Otherwise a prompt that a batch shares would be copied for each.
    """
    if k.ndim - 2 == len(batch) and k.shape[:-3] == tuple(batch[:-1]):
        return None
    dims = range(-len(batch), 0)
    shared = [dim for dim in dims if batch[dim] > 1 and _sizes(dim, k, v) == [1, 1]]
    order = [*(dim for dim in dims if dim not in shared), *shared]
    return None if order == [*dims] else [dim + len(batch) for dim in order]


def _sizes(dim: int, k: Tensor, v: Tensor) -> list[int]:
    """Return their sizes along a dimension of the batch, which is counted from its end."""
    return [points.shape[dim - 2] if points.ndim >= 2 - dim else 1 for points in (k, v)]


def _key_batch(batch: list[int], k: Tensor, v: Tensor) -> list[int]:
    """Return the least batch shape for k and v in which consecutive items of q share an item."""
    shape = [*batch]
    for dim in range(-1, -len(batch) - 1, -1):
        if (sizes := _sizes(dim, k, v)) != [1, 1]:
            shape[dim] = sizes[0] if sizes[1] == 1 else sizes[1]
            break
        shape[dim] = 1
    return shape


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
