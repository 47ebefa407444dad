"""The ops on the hyperboloid (the Lorentz model) of curvature `-c`.

A point is stored as its space coordinates alone, and so is a tangent vector. Every finite vector is
therefore a point, nothing is clipped, and any optimiser works. At `c = 0` a distance is `|x - y|`.
Dtypes and derivatives are as for the ball's ops.
"""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor

from hyperbolic._ops.arguments import Reduction
from hyperbolic._ops.attention.arguments import attend
from hyperbolic._ops.cdist import all_pairs
from hyperbolic._ops.composed import on_rows
from hyperbolic._ops.cone_angles import all_angles
from hyperbolic._ops.cross_entropy import contrastive_loss
from hyperbolic._ops.indexed_dist import listed_distances
from hyperbolic._ops.knn import search
from hyperbolic._ops.logsumexp import row_logsumexp
from hyperbolic._ops.midpoint import weighted_midpoint
from hyperbolic._ops.pairwise_loss import padded_loss
from hyperbolic._ops.ranks import rank_pairs
from hyperbolic._ops.residual import weighted_sum
from hyperbolic._ops.rows import angle_beyond_cone, apply, measure
from hyperbolic._ops.sentence_loss import Penalty
from hyperbolic._ops.softmax import Temperature
from hyperbolic._ops.tree_cross_entropy import softmax_over_trees
from hyperbolic._ops.tree_loss import packed_loss
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.reference import ball, hyperboloid
from hyperbolic.trees import Trees

__all__ = [
    "attention",
    "cdist",
    "cone_angles",
    "cone_energy",
    "cross_entropy",
    "dist",
    "dist0",
    "expmap",
    "expmap0",
    "from_ball",
    "gyroadd",
    "indexed_dist",
    "knn",
    "logmap",
    "logmap0",
    "logsumexp",
    "midpoint",
    "pairwise_loss",
    "ranks",
    "residual",
    "time",
    "to_ball",
    "tree_cross_entropy",
    "tree_loss",
]


def cdist(
    x: Tensor, y: Tensor | None = None, *, c: CurvatureLike = 1.0, squared: bool = False
) -> Tensor:
    """Return the hyperbolic distance from each point of `x` to each point of `y`.

    Args:
        x: Points of the hyperboloid, `(..., N, D)`.
        y: Points of the hyperboloid, `(..., M, D)`. The batch dimensions broadcast. Without it, `x`
            is paired with itself in half the time, and the result is exactly symmetric.
        c: Minus the curvature, at least 0: a number, a `Curvature`, or a tensor that broadcasts to
            the batch shape `(...)`, which gives each head or item its own.
        squared: Whether to return the squared distances.

    Returns:
        The distances, `(..., N, M)`. They are float64 for float64 points, and otherwise float32.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> x = torch.tensor([[0.0, 0.0], [3.0, 0.0]])
        >>> lorentz.cdist(x)
        tensor([[0.0000, 1.8184],
                [1.8184, 0.0000]])
        >>> heads = x.expand(3, 2, 2)  # Each of three heads has a curvature of its own.
        >>> lorentz.cdist(heads, c=torch.tensor([0.0, 1.0, 4.0]))[:, 0, 1]
        tensor([3.0000, 1.8184, 1.2459])
    """
    return all_pairs(x, y, c, "lorentz", squared)


def indexed_dist(x: Tensor, y: Tensor, pairs: Tensor, *, c: CurvatureLike = 1.0) -> Tensor:
    """Return the distance of each listed pair of points, such as the edges of a graph.

    This is `dist(x[..., pairs[0], :], y[..., pairs[1], :])` without those two copies. Neither pass
    makes an array of `K × D`, and the gradients have the same bits on every run.

    Args:
        x: Points of the hyperboloid, `(..., N, D)`.
        y: Points of the hyperboloid, `(..., M, D)`, or `x` again. The batch dimensions broadcast.
        pairs: The index in `x` and the index in `y` of each pair, `(2, K)`, for every item of the
            batch. They may come in any order, and may repeat.
        c: Minus the curvature, at least 0: a number, a `Curvature`, or a tensor that broadcasts to
            the batch shape `(...)`, which gives each head or item its own.

    Returns:
        The distances, `(..., K)`.

    Raises:
        ValueError: An index is out of range. On a GPU, that pair's distance is NaN instead.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> x = torch.tensor([[0.0, 0.0], [0.5, 0.0], [-0.5, 0.0]])
        >>> lorentz.indexed_dist(x, x, torch.tensor([[0, 1], [1, 2]]))
        tensor([0.4812, 0.9624])
    """
    return listed_distances(x, y, pairs, c, "lorentz")


def knn(x: Tensor, y: Tensor, k: int, *, c: CurvatureLike = 1.0) -> tuple[Tensor, Tensor]:
    """Return the `k` nearest points of `y` for each point of `x`, nearest first.

    No array over all pairs exists at any time. As in `torch.topk`, a NaN distance ranks last.

    Args:
        x: The queries, `(..., N, D)`.
        y: The points to search, `(..., M, D)`. The batch dimensions broadcast.
        k: How many neighbours to find, from 0 to `M`.
        c: Minus the curvature, at least 0: a number, a `Curvature`, or a tensor that broadcasts to
            the batch shape `(...)`, which gives each head or item its own.

    Returns:
        The neighbours' distances, which are differentiable, and their indices in `y`. Both are
        `(..., N, k)`.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> y = torch.tensor([[0.9, 0.0], [0.1, 0.0], [0.5, 0.0]])
        >>> distances, indices = lorentz.knn(torch.zeros(1, 2), y, 2)
        >>> indices
        tensor([[1, 2]])
    """
    return search(x, y, k, c, "lorentz")


def ranks(
    x: Tensor, y: Tensor, pairs: Tensor, *, c: CurvatureLike = 1.0, exclude: Tensor | None = None
) -> Tensor:
    """Return where each given pair ranks among the distances of its row.

    The rank of the pair `(i, j)` is 1 plus the number of other points of `y` that are at least as
    near to `x[i]` as `y[j]` is. So a tie counts against the pair, and points that have collapsed
    into one get the worst score. A pair with a NaN distance ranks last, at `M`. No array over all
    pairs exists at any time.

    Args:
        x: Points of the hyperboloid, `(..., N, D)`.
        y: Points of the hyperboloid, `(..., M, D)`. The batch dimensions broadcast.
        pairs: The rows and columns of the pairs to rank, `(2, K)`, for every item of the batch.
        c: Minus the curvature, at least 0: a number, a `Curvature`, or a tensor that broadcasts to
            the batch shape `(...)`, which gives each head or item its own.
        exclude: The rows and columns of pairs that never count against another, `(2, E)`. They may
            still be ranked, so `exclude=pairs` gives the filtered ranks of link prediction.

    Returns:
        The ranks, `(..., K)`, in int64.

    Raises:
        ValueError: An index is out of range. On a GPU, that makes every rank 0 instead.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> y = torch.tensor([[0.9, 0.0], [0.1, 0.0], [0.5, 0.0]])
        >>> lorentz.ranks(torch.zeros(1, 2), y, torch.tensor([[0, 0], [0, 1]]))
        tensor([3, 1])
    """
    return rank_pairs(x, y, pairs, c, exclude, "lorentz")


def pairwise_loss(
    x: Tensor,
    target: Tensor,
    lengths: Tensor | Sequence[int] | None = None,
    *,
    c: CurvatureLike = 1.0,
    squared: bool = True,
    penalty: Penalty = "l1",
    reduction: Reduction = "mean",
) -> Tensor:
    """Return how far the distances within each padded sentence are from stored targets.

    For a sentence of `n` words, the loss is the mean over all `n²` ordered pairs of `penalty(d² -
    target)`. This is the loss of Hewitt and Manning's structural probe. No array of distances
    exists at any time.

    Args:
        x: Points of the hyperboloid, `(B, N, D)`: `B` sentences, each padded to `N` words. The
            padding may hold anything, and its gradient is 0.
        target: A target for each pair, `(B, N, N)`, in any float or integer dtype. A negative one
            leaves its pair out of the sum. Targets get no gradient.
        lengths: Each sentence's number of words, `(B,)`. Without it, every sentence has `N`.
        c: Minus the curvature, at least 0: a number, a `Curvature`, or a tensor of one element or
            of shape `(B,)`, which gives each sentence its own.
        squared: Whether a target is for the squared distance, or for the distance itself.
        penalty: `"l1"` takes the absolute value of each residual, and `"l2"` its square.
        reduction: `"mean"` or `"sum"` over the sentences, or `"none"`. An empty sentence has the
            loss 0, and does not count in the mean.

    Returns:
        The loss, which is 0-d, or `(B,)` for `reduction="none"`.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> x = torch.zeros(1, 2, 8)  # Two words lie on one point, but should be 1 apart.
        >>> lorentz.pairwise_loss(x, torch.tensor([[[0, 1], [1, 0]]]))
        tensor(0.5000)
    """
    return padded_loss(x, target, lengths, c, squared, penalty, reduction, "lorentz")


def tree_loss(
    x: Tensor,
    trees: Trees,
    *,
    c: CurvatureLike = 1.0,
    squared: bool = True,
    penalty: Penalty = "l1",
    reduction: Reduction = "mean",
) -> Tensor:
    """Return how far the distances within each sentence are from its tree's path lengths.

    This is `pairwise_loss` with the path lengths as the targets, and with no padding. The kernel
    works them out as it goes, so the memory is linear in the words.

    Args:
        x: Points of the hyperboloid, `(words, D)`: the words of all `B` sentences, one after
            another.
        trees: The sentences' trees, on the same device as `x`.
        c: Minus the curvature, at least 0: a number, a `Curvature`, or a tensor of one element or
            of shape `(B,)`, which gives each sentence its own.
        squared: Whether a target is for the squared distance, or for the distance itself.
        penalty: `"l1"` takes the absolute value of each residual, and `"l2"` its square.
        reduction: `"mean"` or `"sum"` over the sentences, or `"none"`. An empty sentence has the
            loss 0, and does not count in the mean.

    Returns:
        The loss, which is 0-d, or `(B,)` for `reduction="none"`.

    Example:
        >>> import torch, hyperbolic
        >>> from hyperbolic import lorentz
        >>> trees = hyperbolic.Trees([-1, 0, 0])  # The first word is the parent of the others.
        >>> lorentz.tree_loss(torch.zeros(3, 8), trees)
        tensor(0.8889)
    """
    return packed_loss(x, trees, c, squared, penalty, reduction, "lorentz")


def tree_cross_entropy(
    x: Tensor,
    trees: Trees,
    *,
    c: CurvatureLike = 1.0,
    temperature: Temperature = 1.0,
    sharpness: float = 2.0,
    squared: bool = True,
    reduction: Reduction = "mean",
) -> Tensor:
    """Return how badly a softmax over each word's distances picks out its neighbours in the tree.

    For each word, this is the cross-entropy between `q ∝ exp(-sharpness t)`, where `t` is the path
    length, and `p ∝ exp(-d² / temperature)`, over the other words of its tree. A tree's loss is the
    mean over its words. It attends to near pairs, so it works on long trees, where `tree_loss`
    spends itself on far ones. The memory is linear in the words.

    Args:
        x: Points of the hyperboloid, `(words, D)`: the words of all `B` trees, one after another.
        trees: The trees, on the same device as `x`.
        c: Minus the curvature, at least 0: a number, a `Curvature`, or a tensor of one element or
            of shape `(B,)`, which gives each tree its own.
        temperature: A number above 0, or a tensor of one element, which may require a gradient.
        sharpness: How fast the target falls with the path length, at least 0. With `math.inf`, it
            is spread evenly over the word's neighbours alone.
        squared: Whether the logits come from the squared distance, or from the distance itself.
        reduction: `"mean"` or `"sum"` over the trees, or `"none"`. A tree of fewer than two words
            has the loss 0, and does not count in the mean.

    Returns:
        The loss, which is 0-d, or `(B,)` for `reduction="none"`.

    Raises:
        ValueError: The temperature or the sharpness is out of range. A temperature on a GPU gives
            NaN instead.

    Example:
        >>> import torch, hyperbolic
        >>> from hyperbolic import lorentz
        >>> trees = hyperbolic.Trees([-1, 0, 0, 1, 1])
        >>> lorentz.tree_cross_entropy(torch.zeros(5, 8), trees)  # All guesses are equal: log 4.
        tensor(1.3863)
    """
    return softmax_over_trees(x, trees, c, temperature, sharpness, squared, reduction, "lorentz")


def logsumexp(
    x: Tensor,
    y: Tensor,
    *,
    c: CurvatureLike = 1.0,
    temperature: Temperature = 1.0,
    squared: bool = False,
    exclude: Tensor | None = None,
) -> Tensor:
    """Return `log Σ exp(-d / temperature)` over the points of `y`, for each point of `x`.

    No array over all pairs exists at any time, in the backward pass either.

    Args:
        x: Points of the hyperboloid, `(..., N, D)`.
        y: Points of the hyperboloid, `(..., M, D)`. The batch dimensions broadcast.
        c: Minus the curvature, at least 0: a number, a `Curvature`, or a tensor that broadcasts to
            the batch shape `(...)`, which gives each head or item its own.
        temperature: A number above 0, or a tensor of one element, which may require a gradient.
        squared: Whether to use the squared distance in place of the distance.
        exclude: The rows and columns of pairs to leave out, `(2, K)`, for every item of the batch.
            A row with nothing left gives minus infinity, and has the gradient 0.

    Returns:
        One number for each point of `x`, `(..., N)`.

    Raises:
        ValueError: The temperature or an index is out of range. On a GPU, that gives NaN instead.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> lorentz.logsumexp(torch.zeros(1, 8), torch.zeros(4, 8)).exp()
        tensor([4.])
    """
    return row_logsumexp(x, y, c, temperature, squared, exclude, "lorentz")


def cross_entropy(
    x: Tensor,
    y: Tensor,
    target: Tensor | Sequence[int] | None = None,
    *,
    c: CurvatureLike = 1.0,
    temperature: Temperature = 1.0,
    squared: bool = False,
    symmetric: bool = False,
    exclude: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """Return torch's cross-entropy of the logits `-cdist(x, y) / temperature`.

    It serves as a contrastive loss, and as a classifier's loss against prototypes. The logits are
    never stored, so the memory is linear in the points.

    Args:
        x: Points of the hyperboloid, `(..., N, D)`.
        y: Points of the hyperboloid, `(..., M, D)`. The batch dimensions broadcast.
        target: The index in `y` of each row's right answer, `(..., N)`. By default, `x[i]` goes
            with `y[i]`. The value -100 leaves a row out of the loss and of the mean.
        c: Minus the curvature, at least 0: a number, a `Curvature`, or a tensor that broadcasts to
            the batch shape `(...)`, which gives each head or item its own.
        temperature: A number above 0, or a tensor of one element, which may require a gradient.
        squared: Whether to use the squared distance in place of the distance.
        symmetric: Whether to average each row's loss with that of its target's column, in which
            that row is the right answer. With the default target, this is CLIP's loss.
        exclude: The rows and columns of pairs to leave out, `(2, K)`, for every item of the batch.
            A row's target is never left out.
        reduction: `"mean"` or `"sum"` over all rows of the batch, or `"none"`.

    Returns:
        The loss, which is 0-d, or `(..., N)` for `reduction="none"`.

    Raises:
        ValueError: The temperature or an index is out of range. On a GPU, that gives NaN instead.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> images, texts = torch.zeros(4, 8), torch.zeros(4, 8)  # Every guess is as good: log 4.
        >>> lorentz.cross_entropy(images, texts, symmetric=True)
        tensor(1.3863)
    """
    options = squared, symmetric, exclude, reduction
    return contrastive_loss(x, y, target, c, temperature, *options, "lorentz")


def dist(
    x: Tensor, y: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, keepdim: bool = False
) -> Tensor:
    """Return the distance between each point of `x` and the point of `y` in the same place.

    A broadcast that pairs each `x` with each `y`, as in `dist(x[:, None], y[None])`, runs as
    `cdist`, and makes no array of size `N × M × D`.

    Args:
        x: Points of the hyperboloid, `(..., D)`.
        y: Points of the hyperboloid, which broadcast with `x`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.
        keepdim: Whether the result keeps `dim`, with size 1.

    Returns:
        The distances, in the broadcast shape without `dim`.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> lorentz.dist(torch.tensor([0.5, 0.0]), torch.tensor([-0.5, 0.0]))
        tensor(0.9624)
    """
    return measure("dist", {"x": x, "y": y}, c, dim, "lorentz", keepdim)


def dist0(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, keepdim: bool = False) -> Tensor:
    """Return each point's distance from the origin.

    Args:
        x: Points of the hyperboloid, `(..., D)`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.
        keepdim: Whether the result keeps `dim`, with size 1.

    Returns:
        The distances, in the shape of `x` without `dim`.
    """
    return measure("dist0", {"x": x}, c, dim, "lorentz", keepdim)


def expmap0(u: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """Map tangent vectors at the origin to points, by the exponential map.

    This is the usual way from a network's features into the space. The point lies in the direction
    of `u`, at the distance `|u|` from the origin. Its coordinates grow as `sinh(sqrt(c) |u|)`, so
    scale long features down first: results are accurate up to the distance `20 / sqrt(c)`, and
    float32 overflows from about `89 / sqrt(c)`.

    Args:
        u: Any vectors, `(..., D)`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.

    Returns:
        The points, in the shape and dtype of `u`.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> lorentz.dist0(lorentz.expmap0(torch.tensor([0.3, 0.4])))
        tensor(0.5000)
    """
    return apply("expmap0", {"u": u}, c, dim, "lorentz")


def logmap0(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """Return the tangent vectors at the origin that `expmap0` takes to these points.

    Args:
        x: Points of the hyperboloid, `(..., D)`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.

    Returns:
        The tangent vectors, in the shape and dtype of `x`.
    """
    return apply("logmap0", {"x": x}, c, dim, "lorentz")


def expmap(x: Tensor, u: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """Follow the geodesic from each point along a tangent vector, by the exponential map.

    Args:
        x: Points of the hyperboloid, `(..., D)`.
        u: Tangent vectors at `x`, as their space coordinates, which broadcast with it.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.

    Returns:
        The points reached, in the broadcast shape.
    """
    return apply("expmap", {"x": x, "u": u}, c, dim, "lorentz")


def logmap(x: Tensor, y: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """Return the tangent vectors at `x` that `expmap` takes to `y`.

    Args:
        x: Points of the hyperboloid, `(..., D)`.
        y: Points of the hyperboloid, which broadcast with `x`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.

    Returns:
        The tangent vectors, in the broadcast shape.
    """
    return apply("logmap", {"x": x, "y": y}, c, dim, "lorentz")


def gyroadd(x: Tensor, y: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """Return `x ⊕ y`, which is `y` after the translation that takes the origin to `x`.

    It is the ball's `mobius_add` on the hyperboloid, and is also known as a Lorentz boost. So
    `gyroadd(-x, y)` is where `y` lies as seen from `x`. At `c = 0` it is `x + y`.

    Args:
        x: Points of the hyperboloid, `(..., D)`.
        y: Points of the hyperboloid, which broadcast with `x`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.

    Returns:
        The points, in the broadcast shape.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> x = lorentz.expmap0(torch.tensor([1.0, 0.0]))
        >>> round(lorentz.dist0(lorentz.gyroadd(x, x)).item(), 4)  # Steps along a geodesic add up.
        2.0
    """
    return apply("gyroadd", {"x": x, "y": y}, c, dim, "lorentz")


def residual(
    x: Tensor, y: Tensor, weight: float | Tensor = 1.0, *, c: CurvatureLike = 1.0, dim: int = -1
) -> Tensor:
    """Return the midpoint of `x` and `y` with the weights 1 and `weight`: a residual connection.

    At `c = 0` it is `(x + weight y) / (1 + weight)`.

    Args:
        x: Points of the hyperboloid, `(..., D)`.
        y: Points of the hyperboloid, which broadcast with `x`.
        weight: The weight of `y`, at least 0. It is a number, or a tensor that may need a gradient
            and broadcasts to the points' shape, with `dim` left out or of size 1.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.

    Returns:
        The points, in the broadcast shape.

    Raises:
        ValueError: A weight is negative or not finite. In a tensor on a GPU, such a weight makes
            its points NaN instead.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> lorentz.residual(torch.tensor([3.0, 0.0]), torch.tensor([0.0, 3.0]))
        tensor([0.6396, 0.6396])
    """
    return weighted_sum(x, y, weight, c, dim)


def midpoint(x: Tensor, weights: Tensor | None = None, *, c: CurvatureLike = 1.0) -> Tensor:
    """Return the weighted Lorentzian centroid of the points, which is their hyperbolic mean.

    Args:
        x: Points of the hyperboloid, `(..., M, D)`.
        weights: One row of weights for each midpoint, `(..., N, M)`: floats, integers or a mask.
            They must be at least 0, and need not sum to 1. A row of zeros gives the origin, with
            the gradient 0. Without weights, all points count alike. A sparse matrix `(N, M)`, such
            as a graph's adjacency, costs time and memory only for its entries.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.

    Returns:
        The midpoints, `(..., N, D)`, or without weights the one midpoint, `(..., D)`.

    Raises:
        ValueError: A weight is negative. On a GPU, or in compiled code, that gives NaN instead.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> lorentz.midpoint(torch.tensor([[0.5, 0.0], [-0.5, 0.0]]))
        tensor([0., 0.])
    """
    return weighted_midpoint(x, weights, c, "lorentz")


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    *,
    is_causal: bool = False,
    scale: float | Tensor | None = None,
    c: CurvatureLike = 1.0,
    score: Literal["lorentzian", "distance"] = "lorentzian",
    enable_gqa: bool = False,
) -> Tensor:
    """Return for each query the midpoint of the values, weighted by a softmax over the keys.

    Row i is `midpoint(v, softmax(-scale * s(q[i], k)))`, where `s` is the score. No N × M matrix is
    stored. Masks and heads are those of torch's `scaled_dot_product_attention`, so the heads are
    the last dimension of the batch.

    Args:
        q: The queries, which are points of the hyperboloid, `(..., N, D)`.
        k: The keys, `(..., M, D)`.
        v: The values, `(..., M, E)`. The batches of all three broadcast.
        attn_mask: A tensor that broadcasts to `(..., N, M)`. A boolean one is True where a query
            may see a key. A floating one is added to the logits, and may need a gradient.
        is_causal: Whether query i sees only the keys up to i. A mask applies as well.
        scale: The factor on the scores, at least 0, and by default `1 / sqrt(D)`. A tensor may
            have a value for each head, `(heads,)`, and may need a gradient.
        c: Minus the curvature, at least 0: a number, a `Curvature`, or a tensor like `scale`.
        score: `"lorentzian"` for the squared Lorentzian distance, `2 (cosh(sqrt(c) d) - 1) / c`,
            or `"distance"` for the distance `d` itself.
        enable_gqa: Whether `k` and `v` may have fewer heads than `q`. Each of theirs then serves a
            group of consecutive heads of `q`.

    Returns:
        Points of the hyperboloid, `(..., N, E)`, in the dtype of `v`. A query that sees no key
        gives the origin, with the gradient 0.

    Raises:
        ValueError: The shapes do not fit, or `scale` is negative or not finite. For a tensor on a
            GPU, a bad `scale` gives NaN instead.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> x = torch.tensor([[0.5, 0.0], [-0.5, 0.0]])
        >>> lorentz.attention(x, x, x, is_causal=True, scale=0.0)
        tensor([[0.5000, 0.0000],
                [0.0000, 0.0000]])
    """
    return attend(q, k, v, attn_mask, is_causal, scale, c, score, enable_gqa)


def cone_angles(parents: Tensor, children: Tensor, *, c: CurvatureLike = 1.0) -> Tensor:
    """Return at each parent the angle between the outward direction and each child.

    It is `cone_energy` with no aperture, for all pairs, and needs no array of N × M × D. A child
    that lies straight beyond its parent has the angle 0, and one straight before it has π. The
    angle is also 0 for a child at its parent, and for a parent at the origin.

    Args:
        parents: Points of the hyperboloid, `(..., N, D)`.
        children: Points of the hyperboloid, `(..., M, D)`. The batch dimensions broadcast.
        c: Minus the curvature, at least 0: a number, a `Curvature`, or a tensor that has one
            element or a value for each item of the batch.

    Returns:
        The angles in radians, `(..., N, M)`.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> children = torch.tensor([[0.8, 0.0], [0.2, 0.0]])  # One lies beyond it, and one before.
        >>> lorentz.cone_angles(torch.tensor([[0.5, 0.0]]), children)
        tensor([[0.0000, 3.1416]])
    """
    return all_angles(parents, children, c, "lorentz")


def cone_energy(
    parent: Tensor,
    child: Tensor,
    *,
    c: CurvatureLike = 1.0,
    min_radius: float = 0.1,
    aperture_scale: float = 1.0,
) -> Tensor:
    """Return the angle by which each child misses its parent's entailment cone.

    A point's cone opens away from the origin (Ganea et al. 2018). The sine of its aperture is `2
    min_radius / (sqrt(c) |parent|)`, or at most 1, so cones narrow with depth. A cone holds its own
    apex, and the origin's cone holds every point.

    Args:
        parent: Points of the hyperboloid, `(..., D)`.
        child: Points of the hyperboloid, which broadcast with `parent`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        min_radius: The constant in the aperture, at least 0. A larger one gives wider cones.
        aperture_scale: A number, at least 0, that multiplies the angle between a cone's axis and
            its surface, as in HyCoCLIP.

    Returns:
        The angles in radians, `(...)`, with 0 for a child inside the cone.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> children = torch.tensor([[0.8, 0.0], [0.2, 0.0]])  # One lies beyond it, and one before.
        >>> lorentz.cone_energy(torch.tensor([0.5, 0.0]), children) > 0
        tensor([False,  True])
    """
    return angle_beyond_cone(parent, child, c, min_radius, "lorentz", aperture_scale)


def time(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, keepdim: bool = False) -> Tensor:
    """Return each point's time coordinate, `sqrt(1 / c + |x|²)`, which other libraries store.

    Args:
        x: Points of the hyperboloid, `(..., D)`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.
        keepdim: Whether the result keeps `dim`, with size 1.

    Returns:
        The times, in the shape of `x` without `dim`.
    """

    def formula(x: Tensor, c: Tensor) -> Tensor:
        return (1 / c + ball.norm2(x)).sqrt()

    out = on_rows(formula, {"x": x}, c, dim, "lorentz").to(x.dtype)
    return out if keepdim else out.squeeze(dim)


def to_ball(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """Return the same points in the Poincaré ball of the same `c`, where distances are equal.

    Args:
        x: Points of the hyperboloid, `(..., D)`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.

    Returns:
        The points, in the shape and dtype of `x`. They lie strictly inside the ball, even after
        rounding.

    Example:
        >>> import torch
        >>> from hyperbolic import lorentz
        >>> lorentz.to_ball(torch.tensor([0.75, 0.0]))
        tensor([0.3333, 0.0000])
    """

    def formula(wide: Tensor, c: Tensor) -> Tensor:
        return ball.keep_inside(hyperboloid.to_ball(wide, c), c, x.dtype)

    return on_rows(formula, {"x": x}, c, dim, "lorentz").to(x.dtype)


def from_ball(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """Return the points of the hyperboloid that `to_ball` takes to these points.

    Args:
        x: Points of the Poincaré ball, `(..., D)`. One that is not inside gives NaN.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.

    Returns:
        The points' space coordinates, in the shape and dtype of `x`.
    """
    return on_rows(hyperboloid.from_ball, {"x": x}, c, dim, "ball").to(x.dtype)
