"""Each op's inputs, with every implementation that computes it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

import hyperbolic
from bench import baselines, faiss, keops
from examples import hierarchy

Function = Callable[..., Tensor]
WIDTH = 64
EUCLIDEAN: dict[str, Function] = {"expmap0": torch.tanh, "mobius_matvec": lambda m, x: x @ m.T}


@dataclass
class Inputs:
    tensors: tuple[Tensor, ...]  # all get gradients
    ours: Function
    plain: Function
    geoopt: Callable[[Any], Function] | None = None  # from a PoincareBall
    others: dict[str, Function] = field(default_factory=dict)


def points(*shape: int, device: str, data: str = "float32") -> Tensor:
    """Directions are uniform and radii run from 0.3 to 0.9; a cluster is 1e-4 wide."""
    directions = torch.nn.functional.normalize(torch.randn(shape), dim=-1)
    x = directions * (0.3 + 0.6 * torch.rand(*shape[:-1], 1))
    if data == "cluster":
        x = 0.7 / shape[-1] ** 0.5 + 1e-4 * x
    return x.to(device, torch.float64 if data == "float64" else torch.float32)


def random_trees(lengths: list[int], are_chains: bool = False) -> hyperbolic.Trees:
    def parents(n: int) -> Tensor:
        words = torch.arange(n)
        return words - 1 if are_chains else (torch.rand(n) * words).long() - (words == 0).long()

    return hyperbolic.Trees(torch.cat([parents(n) for n in lengths]), lengths)


def taxonomy(nodes: int) -> Tensor:
    """The parents of a tree like WordNet's: most nodes are leaves, at about seven levels down."""
    depths = 1 + torch.binomial(torch.full((nodes - 1,), 13.0), torch.tensor(0.45)).long()
    parents, start = [torch.tensor([-1])], 0
    for count in depths.unique(return_counts=True)[1].tolist():
        appeal = torch.randn(len(parents[-1])).mul(2).exp()  # A few nodes get most of the children.
        chosen = start + torch.multinomial(appeal, count, replacement=True)
        start += len(parents[-1])
        parents.append(chosen)
    return torch.cat(parents)


@cache
def _trained_hierarchy(nodes: int, width: int) -> tuple[Tensor, hyperbolic.Trees]:
    with torch.random.fork_rng([]), torch.enable_grad(), hyperbolic.use_backend("cpu"):
        # The share of close pairs varies a hundredfold from tree to tree. This one has a few times
        # the share of a WordNet subtree of its size, so it is not the easier case.
        torch.default_generator.manual_seed(2)
        parents = taxonomy(nodes)
        trees = hyperbolic.Trees(parents)
        # Training magnifies rounding: in float32, each kind of CPU would end at other points.
        tangents = hierarchy.random_walks(parents, trees.depths, width, torch.float64)
        list(hierarchy.train(tangents, trees, steps=30))
        return hierarchy.as_points(tangents.detach().float()), trees


def trained_hierarchy(
    nodes: int = 4096, width: int = WIDTH, device: str = "cpu"
) -> tuple[Tensor, hyperbolic.Trees]:
    """Points (nodes, width) after the 30 steps of examples/hierarchy.py, and their one tree.

    Unlike random points, they lie near the boundary, and relatives are close beside their norms.
    Their loss has `squared=False`. They are trained on the CPU, from a seed of their own.
    """
    x, trees = _trained_hierarchy(nodes, width)
    return x.to(device, copy=True), trees.to(device)


def _broadcast_dist(ball: Any, x: Tensor, y: Tensor) -> Tensor:
    distances: Tensor = ball.dist(x[..., :, None, :], y[..., None, :, :])
    return distances


def loss(op: str, words: int, width: int, data: str, batch: int, device: str) -> Inputs:
    x = points(batch, words, width, device=device, data=data)
    trees = random_trees([words] * batch, data == "chains").to(device)
    target = torch.stack([trees.path_lengths(i).to(x.dtype) for i in range(batch)])
    if op == "tree_loss":
        tensor, ours = x.flatten(0, 1), partial(hyperbolic.tree_loss, trees=trees)
    else:
        tensor, ours = x, partial(hyperbolic.pairwise_loss, target=target)

    def by_geoopt(ball: Any, x: Tensor) -> Tensor:
        x = x.view(batch, words, width)
        return baselines.l1_of_squares(_broadcast_dist(ball, x, x), target)

    # The loss's 3 N² D operations a sentence, in a shape at which BLAS is at its best.
    side, depth = words // 4, 24 * width * batch
    factors = cache(lambda: (torch.randn(side, depth), torch.randn(depth, side)))
    for_onednn = cache(lambda: (factors()[0].to_mkldnn(), factors()[1].T.contiguous().to_mkldnn()))
    product = x.new_empty(side, side)
    return Inputs(
        (tensor,),
        ours,
        lambda x: baselines.gram_loss(x.view(batch, words, width), target),
        lambda ball: partial(by_geoopt, ball),
        {
            "keops": lambda x: keops.chain_loss(x.view(batch, words, width)),
            "mm": lambda x: torch.mm(*factors(), out=product),
            "onednn": lambda x: torch.nn.functional.linear(*for_onednn()),
        },
    )


def tree_cross_entropy(words: int, has_baseline: bool, batch: int, device: str) -> Inputs:
    trees = random_trees([words] * batch).to(device)
    q = diagonal = torch.empty(0)
    if has_baseline:  # Its matrices would not fit beside the longest tree.
        paths = torch.stack([trees.path_lengths(i).float() for i in range(batch)])
        diagonal = torch.eye(words, dtype=torch.bool, device=device)
        q = (-2 * paths).masked_fill(diagonal, -torch.inf).softmax(-1)
    return Inputs(
        (points(batch * words, WIDTH, device=device),),
        partial(hyperbolic.tree_cross_entropy, trees=trees),
        lambda x: baselines.gram_tree_cross_entropy(x.view(batch, words, WIDTH), q, diagonal),
    )


def uneven_loss(longest: int, batch: int, device: str) -> Inputs:
    """The baseline weighs one matrix over all the words, which is far smaller than padding."""
    lengths = [longest, *torch.randint(1, 33, (batch - 1,)).tolist()]
    trees = random_trees(lengths).to(device)
    target = torch.block_diag(*(trees.path_lengths(i).float() for i in range(batch)))
    weight = torch.block_diag(*(target.new_full((n, n), 1 / (n * n * batch)) for n in lengths))
    return Inputs(
        (points(sum(lengths), WIDTH, device=device),),
        partial(hyperbolic.tree_loss, trees=trees),
        partial(baselines.weighted_gram_loss, target=target, weight=weight),
    )


def trained_loss(nodes: int, device: str) -> Inputs:
    x, trees = trained_hierarchy(nodes, WIDTH, device)
    target = trees.path_lengths().float()
    return Inputs(
        (x,),
        partial(hyperbolic.tree_loss, trees=trees, squared=False),
        lambda x: (baselines.gram_cdist(x, x) - target).abs().mean(),
    )


def cdist(count: int, width: int, data: str, batch: int, device: str) -> Inputs:
    x, y = (points(batch, count, width, device=device, data=data) for _ in "xy")
    return Inputs(
        (x, y),
        hyperbolic.cdist,
        baselines.gram_cdist,
        lambda ball: partial(_broadcast_dist, ball),
        {"euclidean": lambda x, y: x.new_ones(batch, count, count)},
    )


def knn(count: int, k: int, queries: int, device: str) -> Inputs:
    return Inputs(
        (points(queries, WIDTH, device=device), points(count, WIDTH, device=device)),
        lambda x, y: hyperbolic.knn(x, y, k)[0],
        partial(baselines.gram_knn, k=k),
        others={"keops": partial(keops.knn, k=k), "faiss": partial(faiss.knn, k=k)},
    )


def row_op(op: str, width: int, rows: int, device: str) -> Inputs:
    x, y = points(2, rows, width, device=device)
    tensors = {
        "expmap": (x, y / 4),
        "project": (1.5 * x,),
        "mobius_matvec": (points(width, width, device=device), x),
    }.get(op, (x, y) if op in {"dist", "logmap", "mobius_add"} else (x,))
    gives_points = op in {"expmap0", "expmap", "mobius_add", "mobius_matvec", "project"}
    return Inputs(
        tuple(tensor.clone() for tensor in tensors),
        partial(getattr(hyperbolic, op), **({"eps": baselines.EPS} if gives_points else {})),
        getattr(baselines, op),
        lambda ball: getattr(ball, "projx" if op == "project" else op),
        {"euclidean": EUCLIDEAN[op]} if op in EUCLIDEAN else {},
    )


def through_the_class(build: Callable[[int, str], Inputs], count: int, device: str) -> Inputs:
    from hyperbolic.geoopt import PoincareBall

    inputs = build(count, device)
    assert inputs.geoopt is not None
    return replace(inputs, ours=inputs.geoopt(PoincareBall()))
