"""Multi-head attention on the hyperboloid."""

import math
from numbers import Integral
from typing import Literal

import torch
from torch import Tensor, nn

from hyperbolic import lorentz
from hyperbolic._core import checks
from hyperbolic._ops.attention.call import SCORES
from hyperbolic._ops.attention.masks import plain_mask
from hyperbolic.curvature import Curvature, Curved
from hyperbolic.kernels.interface import working_dtype
from hyperbolic.nn.cache import KeyValueCache
from hyperbolic.nn.linear import LorentzLinear


class LorentzAttention(Curved):
    """Multi-head attention on the hyperboloid, through `lorentz.attention`.

    A `LorentzLinear` gives the space coordinates of the queries, which are cut into one point for
    each head, and so for the keys and the values. The space coordinates of the heads' results are
    concatenated, and go through a fourth one. The parameters are Euclidean, so any optimiser works.

    Args:
        features: The width of the queries and of the result, which `heads` must divide.
        heads: The number of heads. Each has points of the width `D = features / heads`.
        kv_heads: The number of heads of the keys and the values, which must divide `heads`. Each
            serves a group of consecutive heads of the queries. By default it is `heads`.
        key_features: The width of the keys that `forward` takes, by default `features`.
        value_features: The same for the values, by default `key_features`.
        bias: Whether the four linear layers have a bias.
        c: Minus the curvature: a number that is at least 0, or a `Curvature`.
        score: `"lorentzian"` or `"distance"`, as in `lorentz.attention`.
        head_curvatures: Whether each of the `kv_heads` learns a curvature of its own, as a multiple
            of `c`. The layer's inputs and its result keep `c`.
        rotary_base: If it is given, such as 10000, queries and keys get rotary positions: for the
            token at `p`, coordinates `i` and `i + D / 2` turn by `p / rotary_base ** (2 i / D)`.
            A call's queries and its keys both count on from the cache's length, or from 0.

    Attributes:
        query: The `LorentzLinear` of the queries. `key`, `value` and `output` are the others.
        log_scale: The logarithm of each head's scale over `1 / sqrt(D)`, `(heads,)`.
        log_curvature: The logarithm of each head's curvature over `c`, `(kv_heads,)`, or None.

    Example:
        >>> import torch, hyperbolic
        >>> layer = hyperbolic.nn.LorentzAttention(16, 4, kv_heads=2)
        >>> layer(torch.randn(3, 10, 16), is_causal=True).shape
        torch.Size([3, 10, 16])
    """

    def __init__(
        self,
        features: int,
        heads: int,
        *,
        kv_heads: int | None = None,
        key_features: int | None = None,
        value_features: int | None = None,
        bias: bool = True,
        c: float | Curvature = 1.0,
        score: Literal["lorentzian", "distance"] = "lorentzian",
        head_curvatures: bool = False,
        rotary_base: float | None = None,
    ) -> None:
        super().__init__(c)
        kv_heads = heads if kv_heads is None else kv_heads
        key_features = features if key_features is None else key_features
        value_features = key_features if value_features is None else value_features
        _check_sizes(
            features=features, heads=heads, kv_heads=kv_heads, key_features=key_features,
            value_features=value_features,
        )  # fmt: skip
        _check_divides("heads", heads, "features", features)
        _check_divides("kv_heads", kv_heads, "heads", heads)
        checks.choice("score", score, SCORES)
        width = features // heads
        if head_curvatures and c == 0:
            raise ValueError("head_curvatures are multiples of c, so c must be > 0")
        if rotary_base is not None and not 1 < rotary_base < math.inf:
            raise ValueError(f"rotary_base must be finite and > 1, got {rotary_base}")
        if rotary_base is not None and width % 2:
            raise ValueError(f"rotary positions need heads of an even width, got {width}")
        self.features, self.heads, self.kv_heads, self.head_width = features, heads, kv_heads, width
        self.score, self.rotary_base = score, rotary_base
        self.query = LorentzLinear(features, features, bias, c=c)
        self.key = LorentzLinear(key_features, kv_heads * width, bias, c=c)
        self.value = LorentzLinear(value_features, kv_heads * width, bias, c=c)
        self.output = LorentzLinear(features, features, bias, c=c)
        self.log_scale = nn.Parameter(torch.zeros(heads))
        self.log_curvature = nn.Parameter(torch.zeros(kv_heads)) if head_curvatures else None

    def reset_parameters(self) -> None:
        """Draw the linear layers again, and give each head the scale `1 / sqrt(D)` and `c`."""
        for layer in self.query, self.key, self.value, self.output:
            layer.reset_parameters()
        for logarithm in self.parameters(recurse=False):
            nn.init.zeros_(logarithm)

    @property
    def scale(self) -> Tensor:
        """Each head's factor on its scores, `(heads,)`."""
        return self.log_scale.double().exp() / math.sqrt(self.head_width)

    @property
    def head_c(self) -> float | Tensor:
        """Minus the curvature within the heads: `c`, or with `head_curvatures` `(heads,)`."""
        if self.log_curvature is None:
            return self.c
        multiples = self.log_curvature.double().exp()
        return self.c * multiples.repeat_interleave(self.heads // self.kv_heads)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        *,
        attn_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        is_causal: bool = False,
        cache: KeyValueCache | None = None,
    ) -> Tensor:
        """Apply the layer. Its linear layers follow autocast.

        Below, `M` counts all the keys: first those in the cache, and then those of this call.

        Args:
            query: Points of the hyperboloid, `(..., N, features)`.
            key: Points `(..., length, key_features)`. Without them, `query` attends to itself.
            value: Points `(..., length, value_features)`, by default `key`.
            attn_mask: A mask `(N, M)`, or one that broadcasts to `(..., heads, N, M)` and has all
                those dimensions. A boolean one is True where a query may see a key, which is the
                opposite of `torch.nn.MultiheadAttention`. A floating one is added to the logits.
            key_mask: Booleans or integers `(..., M)`, which are False or 0 for padding.
            is_causal: Whether query i sees only the cached keys, and this call's keys up to i.
            cache: The earlier keys and values, to which those of this call are appended.

        Returns:
            Points of the hyperboloid, `(..., N, features)`. They have the dtype of the input, or
            under autocast the dtype that `torch.nn.Linear` would give.
        """
        key = query if key is None else key
        value = key if value is None else value
        self._check_inputs(query, key, value)
        past = 0 if cache is None else self._checked_length(cache, key, is_causal)
        q = self._rotated(self._split(self.query(query)), past)
        longer = cache
        if cache is None or not (cache.static and past):
            k, v = self._rotated(self._split(self.key(key)), past), self._split(self.value(value))
            longer = None if cache is None else cache._with(k, v, self)
        if longer is not None:
            k, v = longer._held()
        heads = lorentz.attention(
            q, k, v, _joined_mask(attn_mask, key_mask, past if is_causal else 0, q, k),
            is_causal=is_causal and past == 0, scale=self.scale, c=self.head_c, score=self.score,
            enable_gqa=True,
        )  # fmt: skip
        out: Tensor = self.output(heads.transpose(-3, -2).flatten(-2))
        if cache is not None and longer is not None:
            cache._become(longer)  # This comes last, so that a call that fails changes nothing.
        return out

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        inputs = ("query", query, self.query), ("key", key, self.key), ("value", value, self.value)
        for name, points, layer in inputs:
            shape = f"(..., length, {layer.in_features})"
            checks.points(name, points, shape)
            checks.alike("the layer's weight", layer.weight, points, name)
            if points.shape[-1] != layer.in_features:
                raise ValueError(f"{name} must have shape {shape}, got {tuple(points.shape)}")
        checks.broadcast("the batch of key", key.shape[:-2], query.shape[:-2], "that of query")
        if key.shape[:-1] != value.shape[:-1]:
            raise ValueError(
                "key and value must have the same batch and length, "
                f"but have the shapes {tuple(key.shape)} and {tuple(value.shape)}"
            )

    def _checked_length(self, cache: KeyValueCache, key: Tensor, is_causal: bool) -> int:
        if not isinstance(cache, KeyValueCache):
            raise TypeError(f"cache must be a KeyValueCache, got {type(cache).__name__}")
        cache._check_call(self)
        if cache.static and (is_causal or self.rotary_base is not None):
            raise ValueError(
                "a static cache does not count the queries, so it cannot serve is_causal or "
                "rotary positions"
            )
        if cache.static and cache.length:
            *batch, _, length, _ = cache._held()[0].shape
            if key.shape[:-1] != (*batch, length):
                raise ValueError(
                    f"the static cache holds {length} keys for the batch {tuple(batch)}, but key "
                    f"has shape {tuple(key.shape)}: pass the same key in each call, and after "
                    "`select` the same selection of it"
                )
        return cache.length

    def _split(self, x: Tensor) -> Tensor:
        """Turn (..., N, heads * D) into (..., heads, N, D)."""
        return torch.unflatten(x, -1, (-1, self.head_width)).transpose(-3, -2)

    def _rotated(self, x: Tensor, start: int) -> Tensor:
        """A rotation is an isometry, so a score depends only on the difference of the positions."""
        if self.rotary_base is None:
            return x
        half, wide = self.head_width // 2, working_dtype(x)
        rates = self.rotary_base ** (torch.arange(half, device=x.device).double() / -half)
        angles = torch.arange(start, start + x.shape[-2], device=x.device)[:, None] * rates
        cos, sin = angles.cos().to(wide), angles.sin().to(wide)
        turned = x * torch.cat([cos, cos], -1) + x.roll(half, -1) * torch.cat([-sin, sin], -1)
        return turned.to(x.dtype)

    def extra_repr(self) -> str:
        return (
            f"{self.features}, {self.heads}, kv_heads={self.kv_heads}, score={self.score!r}, "
            f"head_curvatures={self.log_curvature is not None}, rotary_base={self.rotary_base}"
        )


def _check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Integral) or size < 1:
            raise ValueError(f"{name} must be an integer and > 0, got {size!r}")


def _check_divides(name: str, divisor: int, of_name: str, multiple: int) -> None:
    if multiple % divisor:
        raise ValueError(f"{name} must divide {of_name}, got {divisor} and {multiple}")


def _joined_mask(
    attn_mask: Tensor | None, key_mask: Tensor | None, causal_past: int, q: Tensor, k: Tensor
) -> Tensor | None:
    """Join the user's masks with the causal mask of queries that follow `causal_past` tokens.

    The op's own causal mask starts at the first key, so it serves only where there is no past.
    """
    batch = checks.broadcast("the keys", k.shape[:-3], q.shape[:-3], "the queries")
    rows, columns = q.shape[-2], k.shape[-2]
    is_seen = None
    if key_mask is not None:
        checks.tensor("key_mask", key_mask, (torch.bool, *checks.INTEGER_DTYPES))
        checks.same_device("key_mask", key_mask, q, "query")
        shape = (*batch, columns)
        if key_mask.shape[-1:] != (columns,) or not checks.broadcasts_to(key_mask.shape, shape):
            raise ValueError(
                f"key_mask must have shape {shape}, with an entry for every key, any cached ones "
                f"included, but has shape {tuple(key_mask.shape)}"
            )
        is_seen = key_mask.bool()[..., None, None, :]
    if causal_past and columns > causal_past + 1:
        is_earlier = q.new_ones(rows, columns, dtype=torch.bool).tril(causal_past)
        is_seen = is_earlier if is_seen is None else is_seen & is_earlier
    if attn_mask is None:
        return is_seen
    attn_mask = plain_mask(attn_mask, q, k, "query")
    shape = (*batch, q.shape[-3], rows, columns)
    # A mask (batch, N, M) would otherwise pass for one of the heads, where the two sizes agree.
    if 2 < attn_mask.ndim < len(shape) or not checks.broadcasts_to(attn_mask.shape, shape):
        raise ValueError(
            f"attn_mask must have shape {shape[-2:]} or {shape}, where any size may be 1, "
            f"but has shape {tuple(attn_mask.shape)}"
        )
    if is_seen is None:
        return attn_mask
    return torch.where(is_seen, attn_mask, False if attn_mask.dtype == torch.bool else -math.inf)
