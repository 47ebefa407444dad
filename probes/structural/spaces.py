"""Defines the spaces in which a probe's points lie, and through which tasks measure distances."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import ClassVar, cast, final

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import hyperbolic
from hyperbolic import lorentz

# A block of rows is sized so that a (rows, n, rank) tensor has about this many elements.
_BLOCK_NUMBERS = 1 << 23


def in_row_blocks(
    compute: Callable[[slice], Tensor], rows: int, numbers_per_row: int
) -> Iterator[Tensor]:
    """Yield `compute` of each block of rows, holding one block's intermediate tensors at a time.

    If there are several blocks, the backward pass computes each of them again.
    """
    step = max(_BLOCK_NUMBERS // max(numbers_per_row, 1), 1)
    is_recomputed = rows > step and torch.is_grad_enabled()
    for block in (slice(start, start + step) for start in range(0, rows, step)):
        yield checkpoint(compute, block, use_reentrant=False) if is_recomputed else compute(block)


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
        """Compute the squared distances between all pairs of points, as `distance_matrix` does.

        Args:
            x: Points of shape (..., n, rank).

        Returns:
            The squared distances, of shape (..., n, n).
        """
        return self.distance_matrix(x, x)

    def distance_matrix(self, x: Tensor, y: Tensor) -> Tensor:
        """Compute `squared_distances` in blocks of rows, which bounds its intermediate tensors.

        Args:
            x: Points of shape (..., n, rank).
            y: Points of shape (..., m, rank), with the same leading dimensions.

        Returns:
            The squared distances, of shape (..., n, m).
        """
        count = x.shape[-2]
        if count * y.numel() <= _BLOCK_NUMBERS:
            return self.squared_distances(x, y)
        blocks = in_row_blocks(
            lambda rows: self.squared_distances(x[..., rows, :], y), count, y.numel()
        )
        if torch.is_grad_enabled():  # Each write in place would copy the whole gradient.
            return torch.cat(list(blocks), -2)
        pairs, start = x.new_empty(*x.shape[:-1], y.shape[-2]), 0
        for block in blocks:
            pairs[..., start : start + block.shape[-2], :] = block
            start += block.shape[-2]
        return pairs


@dataclass(frozen=True)
class FusedSpace(Space):
    """The base class of the spaces whose distances and loss are computed by fused kernels.

    Attributes:
        c: The space has the curvature -c.
        ops: The module that holds the space's `cdist`, `dist0` and losses.
    """

    c: float
    ops: ClassVar[ModuleType]

    def squared_distances(self, x: Tensor, y: Tensor) -> Tensor:
        return cast(Tensor, self.ops.cdist(x, y, c=self.c, squared=True))

    def squared_norms(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.ops.dist0(x, c=self.c)).square()

    def all_pairs(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.ops.cdist(x, c=self.c, squared=True))

    def distance_matrix(self, x: Tensor, y: Tensor) -> Tensor:
        return self.squared_distances(x, y)

    def tree_cross_entropy(
        self, x: Tensor, trees: hyperbolic.Trees, temperature: Tensor | float, sharpness: float
    ) -> Tensor:
        """Compute the distance task's softmax loss without storing the matrix of distances.

        Args:
            x: The points of all sentences, packed into the shape (words, rank).
            trees: The trees of those sentences.
            temperature: The divisor of the squared distances in the softmax.
            sharpness: How fast the target falls with the path length.

        Returns:
            A scalar: the sum over the sentences of the mean cross-entropy of their words.
        """
        options = {"temperature": temperature, "sharpness": sharpness, "reduction": "sum"}
        return cast(Tensor, self.ops.tree_cross_entropy(x, trees, c=self.c, **options))

    def tree_loss(self, x: Tensor, trees: hyperbolic.Trees) -> Tensor:
        """Compute the distance task's L1 loss without storing the matrix of distances.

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
