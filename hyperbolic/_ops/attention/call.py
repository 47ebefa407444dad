"""The call of `lorentz.attention`."""

from typing import NamedTuple

from torch import Tensor

SCORES = ("lorentzian", "distance")


class Attention(NamedTuple):
    """The result is (B, N, E). An item of the batch is one head of the queries.

    G divides B, and each run of B / G items shares its keys and its values. A call has a `mask` or
    a `bias` or neither. Item b takes the matrix `b // mask_run % K` of that, and a matrix that has
    one row or one column stands for N or M equal ones.
    """

    x: Tensor  # (B, N, D): the queries
    k: Tensor  # (G, M, D)
    v: Tensor  # (G, M, E)
    mask: Tensor | None  # (K, N or 1, M or 1) in bool: whether a query sees a key
    bias: Tensor | None  # (K, N or 1, M or 1): what is added to the logits; -inf hides a key
    scale: Tensor  # 0-d or (B,)
    c: Tensor  # 0-d or (B,)
    mask_run: int
    score: str
    is_causal: bool  # If it is True, query i also sees no key after key i.
