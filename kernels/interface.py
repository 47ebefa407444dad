"""What every back end offers. Back ends allocate and compute; they know nothing of autograd.

Each op's arguments are one named tuple, its `call`. They are already checked and in the shapes
given here, with any strides. Points may be float64, or any mix of float32, float16 and bfloat16.
`needs` says which gradients are wanted, and the others come back as None. A gradient may be wider
in dtype than its input.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

Geometry = Literal["ball", "lorentz"]
Gradients = tuple[Tensor | None, ...]
# A loss, its gradient in x, and in float64 each sentence's share of its gradient in c.
LossWithGradients = tuple[Tensor, Tensor | None, Tensor | None]

# Row ops that give one number per row. The rest give a vector.
MEASURING_OPS = frozenset({"dist0", "dist", "cone_energy"})

MARGIN_FLOOR = 1e-15  # geoopt's, and kMarginFloor in csrc/geometries/ball.h

# Up to this many outputs, a row of a matvec fits one tensor-core tile.
FUSED_MATVEC_WIDTH = 128

# The largest radius, over the ball's, that is still below 1 after rounding to each dtype.
CEILINGS = {
    torch.float64: 1 - 2**-48,
    torch.float32: 1 - 2**-22,
    torch.float16: 1 - 2**-10,
    torch.bfloat16: 1 - 2**-8,
}


class Space(NamedTuple):
    """Where the points lie."""

    c: Tensor  # minus the curvature: 0-d, float64, on the CPU or beside the points
    eps: float = 0.0  # a point that an op gives is clipped to radius (1 - eps) / sqrt(c)
    floored: bool = False  # a point not inside the ball has the margin MARGIN_FLOOR, and not NaN
    geometry: Geometry = "ball"  # The hyperboloid has no boundary, and so neither of those two.
    min_radius: float = 0.0  # sets the apertures of entailment cones


class Cdist(NamedTuple):
    """The distance from each x to each y: (B, N, M)."""

    x: Tensor  # (B, N, D)
    y: Tensor | None  # (B, M, D); without it, x is paired with itself
    space: Space
    squared: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        batch, rows, _ = self.x.shape
        return batch, rows, rows if self.y is None else self.y.shape[1]


class Nearest(NamedTuple):
    """For each x, the indices of the k nearest y, in any order: (B, N, k). NaN is farthest."""

    x: Tensor  # (B, N, D)
    y: Tensor  # (B, M, D)
    space: Space
    k: int  # 0 < k <= M


class IndexedDist(NamedTuple):
    """The distance from each x to each y that it names: (B, N, k). The row op `dist` serves it."""

    x: Tensor  # (B, N, D)
    y: Tensor  # (B, M, D)
    indices: Tensor  # (B, N, k) int64, below M
    space: Space


class PairwiseLoss(NamedTuple):
    """The loss of padded sentences against stored targets."""

    x: Tensor  # (B, N, D)
    target: Tensor  # (B, N, N), float or integer; a negative one leaves its pair out
    lengths: Tensor | None  # (B,) int64; without it, every sentence has N words
    space: Space
    squared: bool  # whether the target is for d², or for d
    l2: bool  # whether the penalty is the residual's square, or its magnitude
    divisor: int  # 0 gives each sentence's loss, (B,); any other, their sum over it, 0-d

    @property
    def sentences(self) -> int:
        return self.x.shape[0]


class TreeLoss(NamedTuple):
    """The loss of packed sentences against the path lengths in their trees."""

    x: Tensor  # (W, D)
    order: Tensor  # (W,) int64: the word at each position of a depth-first preorder
    depth: Tensor  # (W,) int64: the depth at each of those positions
    offsets: Tensor  # (B + 1,) int64: where each sentence starts
    space: Space
    squared: bool  # these three are as in PairwiseLoss
    l2: bool
    divisor: int

    @property
    def sentences(self) -> int:
        return self.offsets.shape[0] - 1


class Logsumexp(NamedTuple):
    """For each x, and with `both_ways` then each y, log Σ exp(-d / temperature), in float64."""

    x: Tensor  # (B, N, D)
    y: Tensor  # (B, M, D)
    skipped: Tensor | None  # (B, N) int64: for each row, a column to leave out, unless negative
    exclude: Tensor | None  # (2, K) int64: rows and columns of more pairs to leave out
    temperature: Tensor  # as c
    space: Space
    squared: bool
    both_ways: bool

    @property
    def shape(self) -> tuple[int, int]:
        batch, rows, _ = self.x.shape
        return batch, rows + self.y.shape[1] if self.both_ways else rows


class Ranks(NamedTuple):
    """For each pair, 1 + how many other pairs of its row are at least as near: (B, K) in int64."""

    x: Tensor  # (B, N, D), with B > 0
    y: Tensor  # (B, M, D)
    pairs: Tensor  # (2, K) int64: rows and columns, with K > 0
    exclude: Tensor | None  # as in Logsumexp
    space: Space


class Rows(NamedTuple):
    """An op on each row alone: (R, 1) for MEASURING_OPS, and (R, D) for the rest."""

    x: Tensor  # (R, D)
    y: Tensor | None  # (R, D), for an op on two vectors
    space: Space
    op: str  # its name, such as "expmap0"

    @property
    def kernel(self) -> str:
        return name_in(self.space.geometry, self.op)


class Matvec(NamedTuple):
    """The Möbius product of m with each row of x: (R, O)."""

    m: Tensor  # (O, D)
    x: Tensor  # (R, D)
    space: Space
    tangent: bool  # whether x holds tangent vectors at the origin, or points


class StepRule(NamedTuple):
    """The momentum becomes `keep` times itself plus `admit` times the Riemannian gradient.

    The point moves against those two at their rates, which Adam divides by
    sqrt(variance_scale variance) + eps.
    """

    weight_decay: float
    keep: float
    admit: float
    gradient_rate: float
    momentum_rate: float
    variance_keep: float = 0.0
    variance_scale: float = 0.0
    eps: float = 0.0


class Step(NamedTuple):
    """An optimiser's step, in place. Its arrays are all float32 or all float64, with dense rows.

    On the hyperboloid, each vector may come with its time. geoopt starts SGD's momentum as the
    Euclidean gradient, so a momentum with a time may hold a multiple of the point, which is kept.

    `space.eps` bounds the hyperboloid too. A point stops, and loses its momentum, where its image
    in the ball would be clipped. One that starts beyond that radius goes no farther out.
    """

    x: Tensor  # (R, D)
    grad: Tensor  # (K, D), Euclidean
    rows: Tensor | None  # (K,) int64, all different: the points that move; without it, all do
    momentum: Tensor | None  # (R, D)
    variance: Tensor | None  # Adam's: (R, any width), alike throughout a row
    space: Space  # floored
    rule: StepRule
    follows_geodesic: bool = False  # on the ball, where a step is otherwise added to the point
    x_time: Tensor | None = None  # (R, 1); written, and never read
    grad_time: Tensor | None = None  # (K, 1)
    momentum_time: Tensor | None = None  # (R, 1)


class BackendUnavailableError(RuntimeError):
    """A back end cannot run on this machine, or on these tensors."""


def name_in(geometry: Geometry, op: str) -> str:
    return op if geometry == "ball" else f"{geometry}_{op}"


def working_dtype(x: Tensor) -> torch.dtype:
    """The dtype of the arithmetic, and of distances and losses."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def empty_row_result(op: str, x: Tensor) -> Tensor:
    if op in MEASURING_OPS:
        return x.new_empty(x.shape[0], 1, dtype=working_dtype(x))
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def empty_gradient(x: Tensor | None, is_needed: bool) -> Tensor | None:
    if x is None or not is_needed:
        return None
    return torch.empty_like(x, memory_format=torch.contiguous_format)


class Backend(Protocol):
    def accepts(self, device: torch.device) -> bool:
        """Whether it has kernels for this kind of device."""

    def check(self, device: torch.device) -> None:
        """Raise `BackendUnavailableError` unless they run on this very one. Touches no other."""
        return

    def room_for_gaps(self, x: Tensor, y: Tensor | None) -> Tensor | None:
        """Memory in which `cdist` can leave its `gaps` for `cdist_backward`, if that saves time."""
        return None

    def cdist(self, call: Cdist, *, gaps: Tensor | None = None) -> Tensor: ...

    def cdist_backward(
        self, call: Cdist, grad: Tensor, *, needs: Sequence[bool], gaps: Tensor | None = None
    ) -> Gradients:
        """The gradients of x, y and c."""

    def nearest(self, call: Nearest) -> Tensor: ...

    def pairwise_loss(self, call: PairwiseLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        """`needs` is for x and c."""

    def tree_loss(self, call: TreeLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        """`needs` is for x and c."""

    def logsumexp(self, call: Logsumexp) -> tuple[Tensor, Tensor]:
        """The result, and three `tallies` for each of its numbers: (B, 3, ...) in float64."""

    def logsumexp_backward(
        self, call: Logsumexp, grad: Tensor, tallies: Tensor, *, needs: Sequence[bool]
    ) -> Gradients:
        """The gradients of x, y, the temperature and c."""

    def ranks(self, call: Ranks) -> Tensor: ...

    def step(self, call: Step) -> None: ...

    def rows(self, call: Rows) -> Tensor: ...

    def rows_backward(self, call: Rows, grad: Tensor, *, needs: Sequence[bool]) -> Gradients:
        """The gradients of x, y and c."""

    def mobius_matvec(self, call: Matvec, *, keep_product: bool) -> tuple[Tensor, Tensor | None]:
        """The result, and if kept the `product` x mᵀ, which the backward pass takes."""

    def mobius_matvec_backward(
        self, call: Matvec, grad: Tensor, product: Tensor, *, needs: Sequence[bool]
    ) -> Gradients:
        """The gradients of m, x and c."""
