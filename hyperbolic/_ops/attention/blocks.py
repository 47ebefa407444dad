"""`lorentz.attention` on a back end that has no kernel for it, a block of rows at a time.

The back end's `cdist` gives the distances, and torch does the rest, all in float64. The formulas
are those of csrc/ops/attention.h. Nothing waits for the device, and the blocks follow from the
shapes alone, so a hidden key cannot change a row's rounding.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from hyperbolic._ops.attention.call import Attention
from hyperbolic._ops.cdist import Cdist, CdistOp
from hyperbolic.kernels.interface import Backend
from hyperbolic.kernels.reference.attention import finite_points, softmax_where
from hyperbolic.kernels.reference.ball import norm2
from hyperbolic.kernels.reference.hyperboloid import dot, height
from hyperbolic.kernels.reference.parts import nan_unless

_BLOCK_PAIRS = 1 << 20
_LEAST_ROWS = 32  # A block with fewer would leave part of each CUDA tile idle.
_HIDDEN_NORM2 = 2.0**-46  # This is kHiddenNorm2 of csrc/ops/attention.h.
_CDIST = CdistOp()


class _Heads:
    """One item of each group, so that every item has keys of its own. Its numbers are (G, 1, 1)."""

    def __init__(self, call: Attention, items: slice) -> None:
        self.call, self.items = call, items
        sides = [finite_points(t.double().contiguous()) for t in (call.x[items], call.k, call.v)]
        (self.x, self.is_query), (self.k, is_key), (self.v, is_value) = sides
        self.is_key = is_key & is_value
        ones = self.x.new_ones(len(call.x))
        scale, self.c = ((ones * number)[items, None, None] for number in (call.scale, call.c))
        self.scale = nan_unless((scale >= 0) & scale.isfinite(), scale)
        self.heights = height(self.v, self.c)

    def part_of(self, matrices: Tensor, rows: slice, keys: slice) -> Tensor:
        """Return these rows and keys of each item's mask or bias."""
        item = torch.arange(len(self.call.x), device=self.x.device)[self.items]
        whole = matrices.expand(-1, self.x.shape[1], self.k.shape[1])
        return whole[:, rows, keys][item // self.call.mask_run % len(matrices)]


class _Block:
    """The forward pass of some rows, over the keys that they may see."""

    def __init__(self, backend: Backend, heads: _Heads, rows: slice) -> None:
        call, c = heads.call, heads.c
        self.heads, self.rows = heads, rows
        self.keys = keys = slice(rows.stop if call.is_causal else None)
        self.v, self.heights = heads.v[:, keys], heads.heights[:, keys]
        self.pairs = Cdist(heads.x[:, rows], heads.k[:, keys], c.flatten(), "lorentz", False)

        # A point that is not finite gives NaN, but only to the rows that see it.
        is_finite = heads.is_query[:, rows, None] & heads.is_key[:, None, keys]
        logits = torch.where(is_finite, 0, math.nan).double()
        is_seen = torch.ones_like(is_finite)
        if call.is_causal:
            is_seen = is_seen.tril(rows.start)
        if call.mask is not None:
            is_seen &= heads.part_of(call.mask, rows, keys)
        if call.bias is not None:
            logits += heads.part_of(call.bias, rows, keys)
            is_seen &= heads.part_of(call.bias, rows, keys) != -math.inf

        (distances,) = _CDIST.forward(backend, self.pairs, ())
        assert distances is not None
        self.scores = distances.masked_fill_(~is_seen, 0)
        self.slopes: Tensor | float = 1  # These are the scores' derivatives in the distances.
        if call.score == "lorentzian":
            z = distances * (c.sqrt() / 2)
            chords = distances * torch.where(z > 0, z.sinh() / z, 1)
            self.scores, self.slopes = chords.square(), 2 * chords * z.cosh()
        self.weights = softmax_where(is_seen, logits - heads.scale * self.scores)

        space, time = self.weights @ self.v, self.weights @ self.heights
        rest = 1 - c * norm2(space / time)
        self.has_norm = rest >= _HIDDEN_NORM2  # A row that sees nothing has none either.
        self.norm = torch.where(self.has_norm, time * rest.sqrt(), 1)
        self.out, self.out_heights = space / self.norm, time / self.norm


def _blocks(backend: Backend, call: Attention) -> Iterator[_Block]:
    (items, rows, _), (groups, keys, _) = call.x.shape, call.k.shape
    step = max(_BLOCK_PAIRS // (groups * keys), _LEAST_ROWS)
    for member in range(items // groups):
        heads = _Heads(call, slice(member, None, items // groups))
        for first in range(0, rows, step):
            yield _Block(backend, heads, slice(first, min(first + step, rows)))


def forward(backend: Backend, call: Attention, out: Tensor) -> Tensor:
    """Write the result into `out`, and return that. There must be a query and a key."""
    for block in _blocks(backend, call):
        out[block.heads.items, block.rows] = block.out
    return out


def _lorentzian_slopes_in_c(x: Tensor, k: Tensor, c: Tensor) -> Tensor:
    g_x, g_k = height(x, c), height(k, c)
    climbs = norm2(x) / (1 + g_x) - (norm2(k) / (1 + g_k)).mT
    return -(climbs / g_x) * (climbs / g_k.mT)


def backward(
    backend: Backend, call: Attention, grad: Tensor, *, grad_x: Tensor, grad_k: Tensor,
    grad_v: Tensor, grad_mask: Tensor | None, grad_scale: Tensor | None, grad_c: Tensor | None,
) -> None:  # fmt: skip
    """Write the gradients that the kernel "attention_backward" would. Each block is taken again."""
    of_k, of_v = (torch.zeros_like(t, dtype=torch.float64) for t in (grad_k, grad_v))
    for total in grad_scale, grad_c:
        if total is not None:
            total.zero_()
    for block in _blocks(backend, call):
        heads, rows, keys, weights = block.heads, block.rows, block.keys, block.weights
        items, c, v, heights = heads.items, heads.c, block.v, block.heights
        of_out = grad[items, rows].double().contiguous()
        along = torch.where(block.has_norm, dot(of_out, block.out), 0)
        of_space = (of_out + c * along * block.out) / block.norm
        of_time = -along * block.out_heights / block.norm
        of_squares = weights.mT @ of_time / (2 * heights)  # This is the gradient of each c|v|².
        of_v[:, keys] += weights.mT @ of_space + 2 * c * of_squares * v

        # The mean is 0 but for its rounding, which a huge score would magnify, or a hidden norm.
        of_weights = of_space @ v.mT + of_time * heights.mT
        of_logits = weights * (of_weights - dot(weights, of_weights))
        of_scores = -heads.scale * of_logits
        needs = True, True, grad_c is not None and call.score == "distance"
        of_x, of_keys, of_c = _CDIST.backward(
            backend, block.pairs, needs, of_scores * block.slopes, ()
        )
        assert of_x is not None
        assert of_keys is not None
        grad_x[items, rows] = of_x
        of_k[:, keys] += of_keys
        if grad_mask is not None:
            grad_mask[items, rows, keys] = of_logits
        if grad_scale is not None:
            grad_scale[items] -= (of_logits * block.scores).sum((1, 2))
        if grad_c is not None:
            if of_c is None:
                slopes = _lorentzian_slopes_in_c(block.pairs.x, heads.k[:, keys], c)
                of_c = (of_scores * slopes).sum((1, 2))
            grad_c[items] += of_c + (of_squares * norm2(v)).sum((1, 2))
            grad_c[items] += (along * norm2(block.out)).sum((1, 2)) / 2
    grad_k.copy_(of_k)
    grad_v.copy_(of_v)
