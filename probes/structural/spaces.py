"""Defines the spaces in which a probe's points lie, and through which tasks measure distances."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import ClassVar, cast, final

from torch import Tensor

import hyperbolic
from hyperbolic import lorentz

# `Space.all_pairs` sizes its blocks so that a (rows, n, rank) tensor has about this many elements.
_BLOCK_NUMBERS = 1 << 23


class Space(ABC):
    """The base class of the spaces in which a probe's points lie.

    A subclass needs to define only `squared_distances`.

    Example:
        >>> import torch
        >>> from hyperbolic import probes
        >>> class Manhattan(probes.Space):
        ...     def squared_distances(self, x, y):
        ...         return torch.cdist(x, y, p=1).square()
        >>> Manhattan().squared_norms(torch.tensor([[1.0, 2.0]]))
        tensor([9.])
    """

    @abstractmethod
    def squared_distances(self, x: Tensor, y: Tensor) -> Tensor:
        """Compute the squared distance from each point of `x` to each point of `y`.

        Args:
            x: Points of shape (..., n, rank).
            y: Points of shape (..., m, rank).

        Returns:
            The squared distances, of shape (..., n, m).
        """

    def squared_norms(self, x: Tensor) -> Tensor:
        """Compute each point's squared distance from the origin.

        Args:
            x: Points of shape (..., n, rank).

        Returns:
            The squared distances, of shape (..., n).
        """
        return self.squared_distances(x, x.new_zeros(*x.shape[:-2], 1, x.shape[-1]))[..., 0]

    def all_pairs(self, x: Tensor) -> Tensor:
        """Compute the squared distances between all pairs of points.

        A large input is computed in blocks of rows, which bounds the size of the intermediate
        tensors in `squared_distances`.

        Args:
            x: Points of shape (..., n, rank).

        Returns:
            The squared distances, of shape (..., n, n).
        """
        count, step = x.shape[-2], max(_BLOCK_NUMBERS // x.numel(), 1)
        if count <= step:
            return self.squared_distances(x, x)
        pairs = x.new_empty(*x.shape[:-1], count)
        for rows in (slice(start, start + step) for start in range(0, count, step)):
            pairs[..., rows, :] = self.squared_distances(x[..., rows, :], x)
        return pairs


@dataclass(frozen=True)
class FusedSpace(Space):
    """The base class of the spaces whose distances and loss are computed by fused kernels.

    Attributes:
        c: The space has the curvature -c.
        ops: The module that holds the space's `cdist`, `dist0` and `tree_loss`.
    """

    c: float
    ops: ClassVar[ModuleType]

    def squared_distances(self, x: Tensor, y: Tensor) -> Tensor:
        return cast(Tensor, self.ops.cdist(x, y, c=self.c, squared=True))

    def squared_norms(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.ops.dist0(x, c=self.c)).square()

    def all_pairs(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.ops.cdist(x, c=self.c, squared=True))

    def tree_loss(self, x: Tensor, trees: hyperbolic.Trees) -> Tensor:
        """Compute the distance task's loss without storing the matrix of distances.

        Args:
            x: The points of all sentences, packed into the shape (words, rank).
            trees: The trees of those sentences.

        Returns:
            A scalar: the mean over the sentences of the mean absolute difference between squared
            distances and path lengths.
        """
        return cast(Tensor, self.ops.tree_loss(x, trees, c=self.c))

    def in_ball(self, x: Tensor) -> Tensor:
        """Convert points to the coordinates of the Poincaré ball.

        Args:
            x: Points of shape (..., rank).

        Returns:
            The same points in the ball of curvature -c, of shape (..., rank).
        """
        return x


@final
class Ball(FusedSpace):
    """The Poincaré ball, as a `Space` with fused kernels.

    Args:
        c: The ball has the curvature -c. At `c = 0` it is flat, and the distance is 2|x - y|.

    Example:
        >>> import torch
        >>> from hyperbolic import probes
        >>> probes.Ball(0).squared_norms(torch.tensor([[3.0, 4.0]]))
        tensor([100.])
    """

    ops: ClassVar[ModuleType] = hyperbolic


@final
class Hyperboloid(FusedSpace):
    """The hyperboloid, as a `Space` with fused kernels.

    A point holds only its space coordinates, as in `hyperbolic.lorentz`.

    Args:
        c: The hyperboloid has the curvature -c.
    """

    ops: ClassVar[ModuleType] = lorentz

    def in_ball(self, x: Tensor) -> Tensor:
        """Convert points to the coordinates of the Poincaré ball.

        Args:
            x: Points of shape (..., rank).

        Returns:
            The same points in the ball of curvature -c, of shape (..., rank) and in float64.
        """
        return lorentz.to_ball(x.double(), c=self.c)
