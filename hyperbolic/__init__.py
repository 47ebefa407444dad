"""Fast, exact ops on the Poincaré ball, for PyTorch. `hyperbolic.lorentz` has the hyperboloid's.

The ball has the curvature `-c` and the radius `1 / sqrt(c)`. At `c = 0` it is flat, and a distance
is `2 |x - y|`. A point that is not inside the ball gives NaN in just the results that depend on it.

Points may be float32, float64, float16 or bfloat16, with any strides. Half precision is computed in
float32, and may be mixed with it. The ops are differentiable to any order, in `c` too.
"""

from collections.abc import Sequence

from torch import Tensor

from hyperbolic import lorentz, nn, optim
from hyperbolic._core.checks import PROJECTION_MARGIN, margin_if_given
from hyperbolic._core.settings import strict, use_backend
from hyperbolic._ops.arguments import Reduction
from hyperbolic._ops.cdist import all_pairs
from hyperbolic._ops.cross_entropy import contrastive_loss
from hyperbolic._ops.knn import search
from hyperbolic._ops.logsumexp import Temperature, row_logsumexp
from hyperbolic._ops.midpoint import weighted_midpoint
from hyperbolic._ops.mobius_matvec import multiply
from hyperbolic._ops.pairwise_loss import padded_loss
from hyperbolic._ops.ranks import rank_pairs
from hyperbolic._ops.rows import angle_beyond_cone, apply, measure
from hyperbolic._ops.sentence_loss import Penalty
from hyperbolic._ops.tree_cross_entropy import softmax_over_trees
from hyperbolic._ops.tree_loss import packed_loss
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import BackendUnavailableError
from hyperbolic.trees import Trees

__version__ = "0.2.0"

__all__ = [
    "BackendUnavailableError",
    "Trees",
    "cdist",
    "cone_energy",
    "cross_entropy",
    "dist",
    "dist0",
    "expmap",
    "expmap0",
    "knn",
    "logmap",
    "logmap0",
    "logsumexp",
    "lorentz",
    "midpoint",
    "mobius_add",
    "mobius_matvec",
    "nn",
    "optim",
    "pairwise_loss",
    "project",
    "ranks",
    "strict",
    "tree_cross_entropy",
    "tree_loss",
    "use_backend",
]


def cdist(
    x: Tensor, y: Tensor | None = None, *, c: CurvatureLike = 1.0, squared: bool = False
) -> Tensor:
    """Return the Poincaré distance from each point of `x` to each point of `y`.

    Args:
        x: Points of the ball, `(..., N, D)`.
        y: Points of the ball, `(..., M, D)`. The batch dimensions broadcast. Without it, `x` is
            paired with itself in half the time, and the result is exactly symmetric.
        c: Minus the curvature, at least 0: a number, a `Curvature`, or a tensor that broadcasts to
            the batch shape `(...)`, which gives each head or item its own.
        squared: Whether to return the squared distances.

    Returns:
        The distances, `(..., N, M)`. They are float64 for float64 points, and otherwise float32.

    Example:
        >>> import torch, hyperbolic
        >>> x = torch.tensor([[0.0, 0.0], [0.5, 0.0]])
        >>> hyperbolic.cdist(x)
        tensor([[0.0000, 1.0986],
                [1.0986, 0.0000]])
        >>> heads = x.expand(3, 2, 2)  # Each of three heads has a curvature of its own.
        >>> hyperbolic.cdist(heads, c=torch.tensor([0.0, 1.0, 2.0]))[:, 0, 1]
        tensor([1.0000, 1.0986, 1.2465])
    """
    return all_pairs(x, y, c, "ball", squared)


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
        >>> import torch, hyperbolic
        >>> y = torch.tensor([[0.9, 0.0], [0.1, 0.0], [0.5, 0.0]])
        >>> distances, indices = hyperbolic.knn(torch.zeros(1, 2), y, 2)
        >>> indices
        tensor([[1, 2]])
    """
    return search(x, y, k, c, "ball")


def ranks(
    x: Tensor, y: Tensor, pairs: Tensor, *, c: CurvatureLike = 1.0, exclude: Tensor | None = None
) -> Tensor:
    """Return where each given pair ranks among the distances of its row.

    The rank of the pair `(i, j)` is 1 plus the number of other points of `y` that are at least as
    near to `x[i]` as `y[j]` is. So a tie counts against the pair, and points that have collapsed
    into one get the worst score. A pair with a NaN distance ranks last, at `M`. No array over all
    pairs exists at any time.

    Args:
        x: Points of the ball, `(..., N, D)`.
        y: Points of the ball, `(..., M, D)`. The batch dimensions broadcast.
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
        >>> import torch, hyperbolic
        >>> y = torch.tensor([[0.9, 0.0], [0.1, 0.0], [0.5, 0.0]])
        >>> hyperbolic.ranks(torch.zeros(1, 2), y, torch.tensor([[0, 0], [0, 1]]))
        tensor([3, 1])
    """
    return rank_pairs(x, y, pairs, c, exclude, "ball")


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
        x: Points of the ball, `(B, N, D)`: `B` sentences, each padded to `N` words. The padding may
            hold anything, and its gradient is 0.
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
        >>> import torch, hyperbolic
        >>> x = torch.zeros(1, 2, 8)  # Two words lie on one point, but should be 1 apart.
        >>> hyperbolic.pairwise_loss(x, torch.tensor([[[0, 1], [1, 0]]]))
        tensor(0.5000)
    """
    return padded_loss(x, target, lengths, c, squared, penalty, reduction, "ball")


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
        x: Points of the ball, `(words, D)`: the words of all `B` sentences, one after another.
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
        >>> trees = hyperbolic.Trees([-1, 0, 0])  # The first word is the parent of the others.
        >>> hyperbolic.tree_loss(torch.zeros(3, 8), trees)
        tensor(0.8889)
    """
    return packed_loss(x, trees, c, squared, penalty, reduction, "ball")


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
        x: Points of the ball, `(words, D)`: the words of all `B` trees, one after another.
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
        >>> trees = hyperbolic.Trees([-1, 0, 0, 1, 1])
        >>> hyperbolic.tree_cross_entropy(torch.zeros(5, 8), trees)  # All guesses are equal: log 4.
        tensor(1.3863)
    """
    return softmax_over_trees(x, trees, c, temperature, sharpness, squared, reduction, "ball")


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
        x: Points of the ball, `(..., N, D)`.
        y: Points of the ball, `(..., M, D)`. The batch dimensions broadcast.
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
        >>> import torch, hyperbolic
        >>> hyperbolic.logsumexp(torch.zeros(1, 8), torch.zeros(4, 8)).exp()
        tensor([4.])
    """
    return row_logsumexp(x, y, c, temperature, squared, exclude, "ball")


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
        x: Points of the ball, `(..., N, D)`.
        y: Points of the ball, `(..., M, D)`. The batch dimensions broadcast.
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
        >>> import torch, hyperbolic
        >>> images, texts = torch.zeros(4, 8), torch.zeros(4, 8)  # Every guess is as good: log 4.
        >>> hyperbolic.cross_entropy(images, texts, symmetric=True)
        tensor(1.3863)
    """
    options = squared, symmetric, exclude, reduction
    return contrastive_loss(x, y, target, c, temperature, *options, "ball")


def dist(
    x: Tensor, y: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, keepdim: bool = False
) -> Tensor:
    """Return the distance between each point of `x` and the point of `y` in the same place.

    A broadcast that pairs each `x` with each `y`, as in `dist(x[:, None], y[None])`, runs as
    `cdist`, and makes no array of size `N × M × D`.

    Args:
        x: Points of the ball, `(..., D)`.
        y: Points of the ball, which broadcast with `x`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.
        keepdim: Whether the result keeps `dim`, with size 1.

    Returns:
        The distances, in the broadcast shape without `dim`.

    Example:
        >>> import torch, hyperbolic
        >>> hyperbolic.dist(torch.tensor([0.5, 0.0]), torch.tensor([-0.5, 0.0]))
        tensor(2.1972)
    """
    return measure("dist", {"x": x, "y": y}, c, dim, "ball", keepdim)


def dist0(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, keepdim: bool = False) -> Tensor:
    """Return each point's distance from the origin.

    Args:
        x: Points of the ball, `(..., D)`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.
        keepdim: Whether the result keeps `dim`, with size 1.

    Returns:
        The distances, in the shape of `x` without `dim`.
    """
    return measure("dist0", {"x": x}, c, dim, "ball", keepdim)


def expmap0(
    u: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, eps: float | None = None
) -> Tensor:
    """Map tangent vectors at the origin to points, by the exponential map.

    This is the usual way from a network's features into the space. The point lies in the direction
    of `u`, at the distance `2|u|` from the origin.

    Args:
        u: Any vectors, `(..., D)`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.
        eps: If it is given, the result is clipped to radius `(1 - eps) / sqrt(c)`.

    Returns:
        The points, in the shape and dtype of `u`. They lie strictly inside the ball, even after
        rounding.

    Example:
        >>> import torch, hyperbolic
        >>> hyperbolic.dist0(hyperbolic.expmap0(torch.tensor([0.15, 0.2])))
        tensor(0.5000)
    """
    return apply("expmap0", {"u": u}, c, dim, "ball", margin_if_given(eps))


def logmap0(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """Return the tangent vectors at the origin that `expmap0` takes to these points.

    Args:
        x: Points of the ball, `(..., D)`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.

    Returns:
        The tangent vectors, in the shape and dtype of `x`.
    """
    return apply("logmap0", {"x": x}, c, dim, "ball")


def expmap(
    x: Tensor, u: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, eps: float | None = None
) -> Tensor:
    """Follow the geodesic from each point along a tangent vector, by the exponential map.

    Args:
        x: Points of the ball, `(..., D)`.
        u: Tangent vectors at `x`, which broadcast with it.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.
        eps: If it is given, the result is clipped to radius `(1 - eps) / sqrt(c)`.

    Returns:
        The points reached, in the broadcast shape. They lie strictly inside the ball, even after
        rounding.
    """
    return apply("expmap", {"x": x, "u": u}, c, dim, "ball", margin_if_given(eps))


def logmap(x: Tensor, y: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """Return the tangent vectors at `x` that `expmap` takes to `y`.

    Args:
        x: Points of the ball, `(..., D)`.
        y: Points of the ball, which broadcast with `x`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.

    Returns:
        The tangent vectors, in the broadcast shape.
    """
    return apply("logmap", {"x": x, "y": y}, c, dim, "ball")


def mobius_add(
    x: Tensor, y: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, eps: float | None = None
) -> Tensor:
    """Return the Möbius sum `x ⊕ y`: where `y` goes when the origin is moved to `x`.

    Args:
        x: Points of the ball, `(..., D)`.
        y: Points of the ball, which broadcast with `x`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.
        eps: If it is given, the result is clipped to radius `(1 - eps) / sqrt(c)`.

    Returns:
        The sums, in the broadcast shape. They lie strictly inside the ball, even after rounding.

    Example:
        >>> import torch, hyperbolic
        >>> x = torch.tensor([0.5, 0.0])
        >>> hyperbolic.mobius_add(x, x)
        tensor([0.8000, 0.0000])
    """
    return apply("mobius_add", {"x": x, "y": y}, c, dim, "ball", margin_if_given(eps))


def mobius_matvec(
    m: Tensor, x: Tensor, *, c: CurvatureLike = 1.0, eps: float | None = None, tangent: bool = False
) -> Tensor:
    """Return the Möbius product `m ⊗ x`, which is `expmap0(logmap0(x) @ m.T)`.

    Args:
        m: A matrix, `(out, in)`.
        x: Points of the ball, `(..., in)`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        eps: If it is given, the result is clipped to radius `(1 - eps) / sqrt(c)`.
        tangent: Whether `x` holds tangent vectors at the origin instead. The result is then that of
            `mobius_matvec(m, expmap0(x, eps=eps), eps=eps)`, without rounding in between.

    Returns:
        The points, `(..., out)`, in the dtype of `x`. They lie strictly inside the ball, even after
        rounding.

    Example:
        >>> import torch, hyperbolic
        >>> hyperbolic.mobius_matvec(2 * torch.eye(2), torch.tensor([0.5, 0.0]))
        tensor([0.8000, 0.0000])
    """
    return multiply(m, x, c, margin_if_given(eps), tangent)


def project(
    x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, eps: float | None = None
) -> Tensor:
    """Shorten each vector that is longer than `(1 - eps) / sqrt(c)` to that length.

    Args:
        x: Any vectors, `(..., D)`. They may lie outside the ball.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        dim: The dimension that holds the coordinates.
        eps: The margin to the boundary, as a fraction of the radius. None means 1e-5.

    Returns:
        Points of the ball, in the shape and dtype of `x`.
    """
    eps = PROJECTION_MARGIN if eps is None else eps
    return apply("project", {"the input x": x}, c, dim, "ball", eps)


def midpoint(x: Tensor, weights: Tensor | None = None, *, c: CurvatureLike = 1.0) -> Tensor:
    """Return the weighted gyromidpoint of the points, which is their hyperbolic mean.

    Args:
        x: Points of the ball, `(..., M, D)`.
        weights: One row of weights for each midpoint, `(..., N, M)`: floats, integers or a mask.
            They must be at least 0, and need not sum to 1. A row of zeros gives the origin, with
            the gradient 0. Without weights, all points count alike.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.

    Returns:
        The midpoints, `(..., N, D)`, or without weights the one midpoint, `(..., D)`.

    Raises:
        ValueError: A weight is negative. On a GPU, or in compiled code, that gives NaN instead.

    Example:
        >>> import torch, hyperbolic
        >>> hyperbolic.midpoint(torch.tensor([[0.5, 0.0], [-0.5, 0.0]]))
        tensor([0., 0.])
    """
    return weighted_midpoint(x, weights, c, "ball")


def cone_energy(
    parent: Tensor,
    child: Tensor,
    *,
    c: CurvatureLike = 1.0,
    min_radius: float = 0.1,
    aperture_scale: float = 1.0,
) -> Tensor:
    """Return the angle by which each child misses its parent's entailment cone.

    A point's cone opens away from the origin (Ganea et al. 2018). The sine of its aperture is
    `min_radius (1 - c|parent|²) / (sqrt(c) |parent|)`, or at most 1, so cones narrow with depth. A
    cone holds its own apex, and the origin's cone holds every point.

    Args:
        parent: Points of the ball, `(..., D)`.
        child: Points of the ball, which broadcast with `parent`.
        c: Minus the curvature, at least 0: a number, a tensor of one element, or a `Curvature`.
        min_radius: The constant in the aperture, at least 0. A larger one gives wider cones.
        aperture_scale: A number, at least 0, that multiplies the angle between a cone's axis and
            its surface, as in HyCoCLIP.

    Returns:
        The angles in radians, `(...)`, with 0 for a child inside the cone.

    Example:
        >>> import torch, hyperbolic
        >>> children = torch.tensor([[0.8, 0.0], [0.2, 0.0]])  # One lies beyond it, and one before.
        >>> hyperbolic.cone_energy(torch.tensor([0.5, 0.0]), children) > 0
        tensor([False,  True])
    """
    return angle_beyond_cone(parent, child, c, min_radius, "ball", aperture_scale)
