"""The keys and values that an attention layer keeps between the calls of decoding."""

import operator
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from hyperbolic._core import checks, modes


class KeyValueCache:
    """The keys and values of the tokens that one `LorentzAttention` has seen so far.

    Without gradients, its memory doubles when it is full, so a token is appended in amortised
    constant time. With gradients, or in compiled code, each call copies the cache, and gradients
    reach the earlier calls. Appending without gradients detaches it from those, and so does a
    pickle. A call that raises an error leaves it as it was. It cannot be used under activation
    checkpointing, which would append each token twice.

    Args:
        static: Whether it keeps the keys and values of its first call, and appends none. Later
            calls use those in place of their own, which serves cross-attention to an encoder.

    Example:
        >>> import torch, hyperbolic
        >>> layer, cache = hyperbolic.nn.LorentzAttention(8, 2), hyperbolic.nn.KeyValueCache()
        >>> for tokens in torch.randn(5, 8), torch.randn(1, 8):
        ...     out = layer(tokens, is_causal=True, cache=cache)
        >>> cache.length
        6
    """

    def __init__(self, *, static: bool = False) -> None:
        self.static = static
        self._length = 0
        self._buffers: list[Tensor] = []  # the keys and the values, each (..., heads, capacity, D)
        self._may_write = False  # It is False where autograd may have saved the buffers.
        self._layer_id: int | None = None

    @property
    def length(self) -> int:
        """The number of tokens that it holds."""
        return self._length

    def truncate(self, length: SupportsIndex) -> None:
        """Forget the later tokens, as after a rejected draft.

        Args:
            length: How many tokens to keep, from 0 to the number that it holds.
        """
        length = operator.index(length)
        if not 0 <= length <= self._length:
            raise ValueError(f"length must be an integer from 0 to {self._length}, got {length}")
        self._length = length

    def select(self, indices: Tensor) -> None:
        """Keep these sequences, in this order, as in a beam search.

        Args:
            indices: Indices into the first dimension of the batch, `(K,)`. They may repeat.
        """
        if not self._length or self._buffers[0].ndim < 4:
            raise ValueError("the cache holds no batch of sequences to select from")
        indices = checks.integers("indices", indices).to(self._buffers[0].device)
        if modes.is_readable(indices):
            checks.index_values("indices", indices, len(self._buffers[0]))
        self._buffers = [buffer.index_select(0, indices) for buffer in self._buffers]
        self._may_write = not torch.is_grad_enabled()

    def __getstate__(self) -> dict[str, Any]:
        """A copy may serve a copy of the layer. It leaves out the unused part of the buffers."""
        held = [points.detach().clone() for points in self._held()]
        return vars(self) | {"_layer_id": None, "_buffers": held}

    def __copy__(self) -> "KeyValueCache":
        """Two caches must not write into the same memory."""
        other = KeyValueCache(static=self.static)
        other._length, other._buffers = self._length, [held.clone() for held in self._held()]
        return other

    def _held(self) -> list[Tensor]:
        return [buffer[..., : self._length, :] for buffer in self._buffers]

    def _check_call(self, layer: object) -> None:
        """Compiled code skips this, since it would compile again for each layer."""
        if torch.compiler.is_compiling():
            return
        from torch.utils.module_tracker import ModuleTracker  # `import torch` does not load it.

        if self._layer_id not in (None, id(layer)):
            raise ValueError("the cache is another layer's: give each layer a cache of its own")
        if ModuleTracker().is_bw:
            raise RuntimeError(
                "a backward pass calls the layer again, as activation checkpointing does, but its "
                "cache already holds these tokens: checkpoint only calls that have no cache"
            )
        if self.static and torch.is_grad_enabled():  # Autograd cannot save an inference tensor.
            self._buffers = [t.clone() if t.is_inference() else t for t in self._buffers]

    def _with(self, keys: Tensor, values: Tensor, layer: object) -> "KeyValueCache":
        """Return a cache that also holds these. It may lie in the unused part of this one."""
        longer, start = KeyValueCache(static=self.static), self._length
        longer._length = end = start + keys.shape[-2]
        longer._may_write = not torch.is_grad_enabled() and modes.may_bypass()
        longer._layer_id = None if torch.compiler.is_compiling() else id(layer)
        for at, new in enumerate([keys, values]):
            buffer = self._buffers[at] if start else new[..., :0, :]
            _check_alike(buffer, new)
            if not longer._may_write:
                buffer = torch.cat([buffer[..., :start, :], new], -2)
            else:
                is_locked = buffer.is_inference() and not torch.is_inference_mode_enabled()
                if buffer.shape[-2] < end or is_locked or not self._may_write:
                    capacity = end if self.static else 2 * end
                    held, buffer = buffer, new.new_empty(*new.shape[:-2], capacity, new.shape[-1])
                    buffer[..., :start, :] = held[..., :start, :]
                buffer[..., start:end, :] = new
            longer._buffers.append(buffer)
        return longer

    def _become(self, other: "KeyValueCache") -> None:
        self._length, self._buffers = other._length, other._buffers
        self._may_write, self._layer_id = other._may_write, other._layer_id


def _check_alike(held: Tensor, new: Tensor) -> None:
    def described(points: Tensor) -> str:
        *batch, heads, _, width = points.shape
        kind = f"{points.dtype} on {points.device}"
        return f"the batch {tuple(batch)} and {heads} heads of width {width}, in {kind}"

    has_shape = held.shape[:-2] == new.shape[:-2] and held.shape[-1] == new.shape[-1]
    if not has_shape or held.dtype != new.dtype or held.device != new.device:
        raise ValueError(f"the cache has {described(held)}, but this call has {described(new)}")
