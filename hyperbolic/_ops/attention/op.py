"""Runs `lorentz.attention` on a back end's kernels."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from hyperbolic._core import checks, constants, small_calls
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._ops import arguments
from hyperbolic._ops.arguments import for_kernel
from hyperbolic._ops.attention import blocks
from hyperbolic._ops.attention.call import Attention
from hyperbolic._ops.indexed_dist import stored_points
from hyperbolic.kernels.interface import Backend, Tensors, working_dtype
from hyperbolic.kernels.reference import attention as reference
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import Tuning

# A result that is rounded to half precision can afford so many times the error of one in float32.
_HALF_PRECISION_SLACK = 16


def _for_kernels(backend: Backend, call: Attention) -> dict[str, Any]:
    """Return the arguments that both passes take. The mask is in uint8 if it is no bias."""
    mask = call.bias if call.mask is None else call.mask.view(torch.uint8)
    x, k, v = (stored_points(backend, points) for points in call[:3])
    return {
        "x": x, "k": k, "v": v, "scale": for_kernel(call.scale), "c": for_kernel(call.c),
        "mask": None if mask is None else mask.expand(-1, x.shape[1], k.shape[1]),
        "mask_run": call.mask_run, "score": call.score, "is_causal": call.is_causal,
        "slack": _HALF_PRECISION_SLACK if max(p.element_size() for p in call[:3]) < 4 else 1,
    }  # fmt: skip


def _bias_gradient(of_items: Tensor, call: Attention) -> Tensor:
    """Add up the gradients (B, N, M) of the logits that share an element of the bias."""
    assert call.bias is not None
    count, rows, columns = call.bias.shape
    by_matrix: Tensor = of_items.unflatten(0, (-1, count, call.mask_run))
    return by_matrix.sum_to_size(1, count, 1, rows, columns).view(call.bias.shape)


class AttentionOp(Op[Attention]):
    name, call = "attention", Attention
    differentiable = "x", "k", "v", "bias", "scale", "c"
    batched = "x", "k", "v", "scale", "c"
    saved = "midpoints", "statistics"

    def reference(self, call: Attention) -> Computation:
        return reference.attention(*call)

    def allocate(self, call: Attention, needs: Needs) -> Tensors:
        """The backward pass has a copy of the result, so that the user may change theirs."""
        shape = (*call.x.shape[:2], call.v.shape[2])
        out = call.x.new_empty(shape, dtype=working_dtype(call.x))
        if not any(needs):
            return out, None, None
        return out, torch.empty_like(out), out.new_empty(*shape[:2], 2)

    def check_values(self, call: Attention) -> None:
        scale = call.scale
        if (value := constants.number_in(scale)) is not None:
            checks.non_negative("scale", value)
        elif scale.is_cpu and scale.numel():
            for extreme in scale.aminmax():
                checks.non_negative("scale", extreme.item())

    def forward(self, backend: Backend, call: Attention, needs: Needs) -> Tensors:
        outputs = self.allocate(call, needs)
        out, midpoints, statistics = outputs
        assert out is not None
        if not (out.numel() and call.k.shape[1]):
            return tuple([None if t is None else t.zero_() for t in outputs])
        if not backend.has("attention"):
            unused = [None if t is None else t.zero_() for t in outputs[1:]]
            return blocks.forward(backend, call, out), *unused
        backend.run(
            "attention", **_for_kernels(backend, call),
            out=out, midpoints=midpoints, statistics=statistics,
        )  # fmt: skip
        return outputs

    def backward(
        self, backend: Backend, call: Attention, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        """The kernel always gives all three gradients of points, since it judges them together."""
        x, k, v, _, bias, scale, c = call[:7]
        if not (grad.numel() and k.shape[1]):
            inputs = zip((x, k, v, bias, scale, c), needs, strict=True)
            return tuple([t.new_zeros(t.shape) if t is not None and n else None for t, n in inputs])
        (items, rows, _), dtype = x.shape, working_dtype(x)
        grad_x, grad_k, grad_v = (t.new_empty(t.shape, dtype=dtype) for t in (x, k, v))
        grad_mask = x.new_zeros(items, rows, k.shape[1], dtype=dtype) if needs[3] else None
        grad_scale, grad_c = (arguments.empty_c_gradient(x, items, need) for need in needs[4:])
        gradients: dict[str, Any] = {
            "grad_x": grad_x, "grad_k": grad_k, "grad_v": grad_v, "grad_mask": grad_mask,
            "grad_scale": grad_scale, "grad_c": grad_c,
        }  # fmt: skip
        if backend.has("attention"):
            backend.run(
                "attention_backward", **_for_kernels(backend, call), grad=backend.points(grad),
                midpoints=saved[0], statistics=saved[1], **gradients,
            )  # fmt: skip
        else:
            blocks.backward(backend, call, grad, **gradients)
        return (
            *[
                g if need else None
                for g, need in zip((grad_x, grad_k, grad_v), needs, strict=False)
            ],
            None if grad_mask is None else _bias_gradient(grad_mask, call),
            arguments.c_gradient(grad_scale, scale),
            arguments.c_gradient(grad_c, c),
        )

    def prefers_triton(self, call: Attention, tuning: Tuning) -> bool:
        """CUDA C++ has no fused kernel, so Triton wins at every size."""
        return True

    def small_values(self, call: Attention, x: Tensor, y: Tensor) -> dict[str, Any]:
        """The values fall as the keys move out, so the gradients of scale and c cannot cancel."""
        ramp, width = torch.linspace(0, 1, len(y))[:, None], call.v.shape[2]
        k = y * (1 + 8 * ramp)
        v = small_calls.made_up_points(len(y), width, seed=1) + (1 - ramp) / max(width, 1) ** 0.5
        x[len(x) // 2] *= 1e5  # This row is taken again in float64.

        def matrices(real: Tensor) -> Tensor:
            expanded = real.expand(-1, call.x.shape[1], call.k.shape[1])
            return small_calls.matrix_like(expanded, len(x), len(y))

        return {
            "x": x[None], "k": k[None], "v": v[None], "mask": matrices, "bias": matrices,
            "scale": x.new_ones((1,) if call.scale.ndim else ()),
        }  # fmt: skip

    def variant(self, call: Attention) -> Hashable:
        mask = call.bias if call.mask is None else call.mask
        return call.v.shape[2], mask is not None and mask.shape[2] < call.k.shape[1]


attention_op = register(AttentionOp())
