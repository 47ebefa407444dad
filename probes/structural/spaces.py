"""The spaces in which a probe's points lie."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import ClassVar, cast, final

from torch import Tensor

import hyperbolic
from hyperbolic import lorentz

_BLOCK_NUMBERS = 1 << 23


class Space(ABC):
    """Yours needs only `squared_distances`."""

    @abstractmethod
    def squared_distances(self, x: Tensor, y: Tensor) -> Tensor:
        """(..., n, rank) and (..., m, rank) -> (..., n, m)"""

    def squared_norms(self, x: Tensor) -> Tensor:
        """(..., n, rank) -> (..., n): from the origin."""
        return self.squared_distances(x, x.new_zeros(*x.shape[:-2], 1, x.shape[-1]))[..., 0]

    def all_pairs(self, x: Tensor) -> Tensor:
        """(..., n, rank) -> (..., n, n), some rows at a time, which bounds a formula's memory."""
        count, step = x.shape[-2], max(_BLOCK_NUMBERS // x.numel(), 1)
        if count <= step:
            return self.squared_distances(x, x)
        pairs = x.new_empty(*x.shape[:-1], count)
        for rows in (slice(start, start + step) for start in range(0, count, step)):
            pairs[..., rows, :] = self.squared_distances(x[..., rows, :], x)
        return pairs


@dataclass(frozen=True)
class FusedSpace(Space):
    """A space of curvature -c that has fused kernels. `ops` is the module that holds its ops."""

    c: float
    ops: ClassVar[ModuleType]

    def squared_distances(self, x: Tensor, y: Tensor) -> Tensor:
        return cast(Tensor, self.ops.cdist(x, y, c=self.c, squared=True))

    def squared_norms(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.ops.dist0(x, c=self.c)).square()

    def all_pairs(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.ops.cdist(x, c=self.c, squared=True))

    def tree_loss(self, x: Tensor, trees: hyperbolic.Trees) -> Tensor:
        """Return the L1 loss of the packed points `x` (words, rank) against their path lengths."""
        return cast(Tensor, self.ops.tree_loss(x, trees, c=self.c))

    def in_ball(self, x: Tensor) -> Tensor:
        """Return the points `x` (..., rank) in the coordinates of the Poincaré ball."""
        return x


@final
class Ball(FusedSpace):
    """The Poincaré ball of curvature -c, with fused kernels. At c = 0, d is 2|x - y|."""

    ops: ClassVar[ModuleType] = hyperbolic


@final
class Hyperboloid(FusedSpace):
    """The space coordinates of the hyperboloid of curvature -c, with fused kernels."""

    ops: ClassVar[ModuleType] = lorentz

    def in_ball(self, x: Tensor) -> Tensor:
        return lorentz.to_ball(x.double(), c=self.c)
