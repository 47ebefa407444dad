"""The weights of `midpoint`: a dense or a sparse matrix, with a row for each midpoint."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from hyperbolic._core import checks, modes
from hyperbolic._ops.cdist import all_pairs
from hyperbolic._ops.float64.lifting import lift
from hyperbolic._ops.float64.matmul import matmul
from hyperbolic._ops.float64.means import dense_means, from_sums
from hyperbolic._ops.indexed_dist import listed_distances
from hyperbolic._ops.sparse import Pattern
from hyperbolic.kernels.interface import Geometry
from hyperbolic.kernels.reference import ball, hyperboloid
from hyperbolic.kernels.reference.parts import nan_unless


class Weights(ABC):
    """A matrix (..., N, M). An array "of its entries" is laid out as its `values` are."""

    @abstractmethod
    def times(self, table: Tensor) -> Tensor:
        """Return the matrix times a table (..., M, D), in float64."""

    def means(self, x: Tensor, c: Tensor, geometry: Geometry) -> Tensor:
        """Return the midpoints by the textbook formula, which is exact enough near the origin."""
        return from_sums(self.times(lift(x, c, geometry)), c, geometry)

    @abstractmethod
    def normalised(self) -> tuple["Weights", Tensor]:
        """Return the matrix with rows that sum to 1, and which rows (..., N, 1) are all zeros.

        The row sums count as constants. A row with a negative weight becomes NaN.
        """

    @abstractmethod
    def squared_distances(self, of_rows: Tensor, of_columns: Tensor, c: Tensor) -> Tensor:
        """Return an array of its entries, for two sets of points on the hyperboloid.

        The points of the rows are constants.
        """

    @abstractmethod
    def row_sums(self, of_entries: Tensor) -> Tensor:
        """Return each row's weighted sum (..., N, 1) of an array of its entries."""


class _Dense(Weights):
    def __init__(self, values: Tensor) -> None:
        self.values = values

    def times(self, table: Tensor) -> Tensor:
        return matmul(self.values, table)

    def means(self, x: Tensor, c: Tensor, geometry: Geometry) -> Tensor:
        return dense_means(self.values, x, c, geometry)

    def normalised(self) -> tuple[Weights, Tensor]:
        values = self.values.double()
        total = nan_unless((values >= 0).all(-1, True), values.detach().sum(-1, keepdim=True))
        return _Dense(values / torch.where(total == 0, math.inf, total)), total == 0

    def squared_distances(self, of_rows: Tensor, of_columns: Tensor, c: Tensor) -> Tensor:
        return all_pairs(of_rows, of_columns, c, "lorentz", squared=True)

    def row_sums(self, of_entries: Tensor) -> Tensor:
        return (self.values * of_entries).sum(-1, keepdim=True)


class _Sparse(Weights):
    """One matrix (N, M) that serves every item of the batch. Its `values` are (K,), in float64."""

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern, self.values = pattern, values

    def times(self, table: Tensor) -> Tensor:
        return _along_rows(self.pattern, self.values, table)

    def normalised(self) -> tuple[Weights, Tensor]:
        values = nan_unless(self.values >= 0, self.values)
        total = self.pattern.multiply(values.detach(), values.new_ones(self.pattern.columns, 1))
        divisors = torch.where(total == 0, math.inf, total)[self.pattern.pairs[0], 0]
        return _Sparse(self.pattern, values / divisors), total == 0

    def squared_distances(self, of_rows: Tensor, of_columns: Tensor, c: Tensor) -> Tensor:
        distances = listed_distances(of_rows, of_columns, self.pattern.pairs, c, "lorentz")
        # Where two points meet, the square of `distances` lacks its second derivative in the second
        # point. This term has that derivative, and its value and its gradient are 0.
        point, moved = of_columns.detach(), of_columns - of_columns.detach()
        radial = hyperboloid.dot(point, moved) / hyperboloid.height(point, c)
        curved = (ball.norm2(moved) - c * radial * radial)[..., self.pattern.pairs[1], 0]
        return distances.square() + torch.where(distances == 0, curved, 0)

    def row_sums(self, of_entries: Tensor) -> Tensor:
        """This is a product with a wider matrix, which has a column for each entry."""
        rows, count = self.pattern.pairs[0], len(self.values)
        pairs = torch.stack([rows, torch.arange(count, device=rows.device)])
        return _along_rows(
            Pattern(pairs, self.pattern.rows, count), self.values, of_entries[..., None]
        )


def _along_rows(pattern: Pattern, values: Tensor, table: Tensor) -> Tensor:
    """Multiply a batch of tables (..., M, D) by one sparse matrix, as a single wide table."""
    table = table.movedim(-2, 0)
    product = pattern.multiply(values, table.flatten(1))
    return product.view(pattern.rows, *table.shape[1:]).movedim(0, -2)


def checked(weights: Tensor, x: Tensor) -> Weights:
    """Check the user's weights. A negative one that cannot be read makes its row NaN later."""
    if isinstance(weights, Tensor) and weights.layout != torch.strided:
        return _checked_sparse(weights, x)
    _check_dtype(weights, x)
    _check_shape(weights, x)
    if (index := _first_negative(weights)) is not None:
        raise _negative_weight(index, weights[tuple(index)])
    return _Dense(weights)


def _checked_sparse(weights: Tensor, x: Tensor) -> Weights:
    """Entries that a COO matrix repeats are added up, as everywhere in torch."""
    if weights.ndim != 2 or weights.dense_dim():
        raise ValueError(
            "sparse weights must be one matrix (N, M) with no dense dimension, but have shape "
            f"{tuple(weights.shape)}: put a batch of graphs along the diagonal of one matrix"
        )
    _check_shape(weights, x)
    weights = weights.to_sparse_coo().coalesce()
    pairs, values = weights.indices(), weights.values()
    _check_dtype(values, x)
    if modes.is_readable(pairs):  # torch makes a sparse tensor without looking at its indices.
        checks.pair_values("the indices of weights", pairs, *weights.shape)
    if (index := _first_negative(values)) is not None:
        raise _negative_weight(pairs[:, index[0]].tolist(), values[index[0]])
    if values.requires_grad:
        values.register_hook(_refuse_second_derivative)
    return _Sparse(Pattern(pairs, *weights.shape), values.double())


def _refuse_second_derivative(_: Tensor) -> None:
    """torch's sparse tensors would silently treat the gradient of their values as a constant."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            "the gradient of sparse weights cannot be taken with create_graph=True, because torch "
            "cannot differentiate it again: pass dense weights, or detach them"
        )


def _check_dtype(values: Tensor, x: Tensor) -> None:
    checks.tensor("weights", values, (*checks.TARGET_DTYPES, torch.bool))
    if values.is_floating_point():
        checks.alike("weights", values, x)
    checks.same_device("weights", values, x)


def _check_shape(weights: Tensor, x: Tensor) -> None:
    if weights.ndim < 2 or weights.shape[-1] != x.shape[-2]:
        raise ValueError(
            f"weights must have shape (..., N, {x.shape[-2]}), with a row for each midpoint and a "
            f"column for each point, but have {tuple(weights.shape)} and x has {tuple(x.shape)}"
        )
    checks.broadcast("the batch of weights", weights.shape[:-2], x.shape[:-2])


def _first_negative(values: Tensor) -> list[int] | None:
    """Return the index of the first negative value, if they can be read and there is one."""
    if not (modes.is_readable(values) and values.numel()) or values.detach().min() >= 0:
        return None
    indices = (values < 0).nonzero()  # It is empty if the minimum was only NaN.
    return indices[0].tolist() if len(indices) else None


def _negative_weight(index: list[int], value: Tensor) -> ValueError:
    return ValueError(f"weights must be >= 0, but weights{index} is {value.item():g}")
