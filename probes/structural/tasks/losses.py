"""Defines the losses that a run can name, and computes the softmax loss in any space.

A loss has one or both of two terms: the softmax over each word's distances, and `Task.loss`. To
offer another for the distance task, add it to `DISTANCE_LOSSES`.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic import Trees
from hyperbolic.probes.structural import recipe
from hyperbolic.probes.structural.spaces import FusedSpace, Space, in_row_blocks
from hyperbolic.probes.structural.tasks.paths import path_lengths_from

SOFTMAX, L1, LIKELIHOOD, CUSTOM = "softmax", "l1", "likelihood", "custom"
# The op raises an error for a temperature of 0 or NaN. A probe that diverges must not stop those
# that are trained with it, so its temperature is kept in range, and its loss shows the failure.
_MAX_LOG_TEMPERATURE = 40.0


class Loss(NamedTuple):
    """The terms that a loss adds up.

    Attributes:
        meaning: The definition that a sweep's report gives.
        has_softmax: Whether it has the softmax term, for which a probe learns a temperature.
        has_task_loss: Whether it has `Task.loss`, which puts predictions on the targets' scale.
    """

    meaning: str
    has_softmax: bool = False
    has_task_loss: bool = True

    def compute(
        self,
        task_loss: Callable[[Space, Tensor, Trees], Tensor],
        space: Space,
        points: Tensor,
        trees: Trees,
        log_temperature: Tensor | None,
    ) -> Tensor:
        """Return the mean loss of packed sentences. With no temperature, use the initial one."""
        if not self.has_softmax:
            return task_loss(space, points, trees)
        temperature: Tensor | float = recipe.TEMPERATURE
        if log_temperature is not None:
            limit = _MAX_LOG_TEMPERATURE
            temperature = log_temperature.nan_to_num().clamp(-limit, limit).exp()
        loss = softmax_loss(space, points, trees, temperature)
        return loss + task_loss(space, points, trees) if self.has_task_loss else loss

    def floor(self, trees: Trees) -> float:
        """Return the mean loss that perfect predictions would have on these trees."""
        return _target_entropy(trees) if self.has_softmax else 0.0


DISTANCE_LOSSES: Mapping[str, Loss] = {
    SOFTMAX: Loss(
        "The softmax loss is the cross-entropy between a softmax over each word's negative squared "
        "distances and a target that falls exponentially with the path length. It attends to near "
        "words, and does not make squared distances equal to path lengths.",
        has_softmax=True,
        has_task_loss=False,
    ),
    L1: Loss(
        "The l1 loss is the mean absolute difference between the predictions and their targets, "
        "such as squared distances and path lengths, as in Hewitt and Manning (2019)."
    ),
}
LOSSES: Mapping[str, Loss] = {
    **DISTANCE_LOSSES,
    LIKELIHOOD: Loss("The likelihood loss is the negative log-likelihood of a sentence's tree."),
    CUSTOM: Loss("The custom loss is the one that a custom task's class defines."),
}


def softmax_loss(space: Space, points: Tensor, trees: Trees, temperature: Tensor | float) -> Tensor:
    """Return the mean of `tree_cross_entropy` over packed sentences, in any space.

    A sentence of one word counts with the loss 0, as it does under the L1 loss. So a mean over a
    data set does not depend on how that is cut into batches.
    """
    if isinstance(space, FusedSpace):
        first, *others = (
            space.tree_cross_entropy(x, group, temperature, sharpness)
            for x, group, sharpness in _by_sharpness(points, trees)
        )
        total = sum(others, first)
    else:
        total = points[:0].sum()  # This zero has a gradient, even if no sentence has two words.
        for x, tree in zip(points.split(trees.lengths), trees.split(1), strict=True):
            if len(x) > 1:
                of_rows = partial(_summed_cross_entropy, space, x, tree, temperature)
                total = total + sum(in_row_blocks(of_rows, len(x), x.numel())) / len(x)
    return total / max(trees.nonempty, 1)


def _by_sharpness(points: Tensor, trees: Trees) -> Iterator[tuple[Tensor, Trees, float]]:
    """Cut a batch into runs of sentences that have the same sharpness. Most batches are one run."""
    runs = [(s, len([*run])) for s, run in groupby(map(recipe.sharpness_for, trees.lengths))]
    if len(runs) <= 1:
        yield points, trees, runs[0][0] if runs else recipe.SHARPNESS
        return
    groups = trees.split([count for _, count in runs])
    parts = points.split([sum(group.lengths) for group in groups])
    yield from zip(parts, groups, (sharpness for sharpness, _ in runs), strict=True)


def _summed_cross_entropy(
    space: Space, x: Tensor, tree: Trees, temperature: Tensor | float, rows: slice
) -> Tensor:
    """Return the sum of the cross-entropies of some words of one tree, whose points are `x`."""
    paths = path_lengths_from(tree, torch.arange(len(x), device=x.device)[rows])
    logits, is_self = space.squared_distances(x[rows], x) / -temperature, paths == 0
    weights = math.exp(-recipe.sharpness_for(len(x))) ** (paths - 1).to(logits.dtype)
    weights = weights.masked_fill(is_self, 0)
    log_p = logits.masked_fill(is_self, -math.inf).log_softmax(-1).masked_fill(is_self, 0)
    return -(weights / weights.sum(-1, keepdim=True) * log_p).sum()


def _target_entropy(trees: Trees) -> float:
    """Return the entropy of the softmax loss's target, averaged as that loss is, in linear time.

    For each word, another at the path length t has the weight decay^(t - 1). `total` sums those
    weights, and `moment` sums each weight times t - 1. A pass towards the root collects them from
    each word's descendants, and a pass away from it adds the rest of the tree.
    """
    lengths = [length for length in trees.lengths for _ in range(length)]
    sharpnesses, depths = list(map(recipe.sharpness_for, lengths)), trees.preorder_depths.tolist()
    latest_at_depth, edges = {}, []
    for word, depth in enumerate(depths):
        latest_at_depth[depth] = word
        if depth:
            edges.append((word, latest_at_depth[depth - 1], math.exp(-sharpnesses[word])))
    total, moment = [0.0] * len(depths), [0.0] * len(depths)
    for word, parent, decay in reversed(edges):
        total[parent] += 1 + decay * total[word]
        moment[parent] += decay * (moment[word] + total[word])
    for word, parent, decay in edges:
        other_total = total[parent] - 1 - decay * total[word]
        other_moment = moment[parent] - decay * (moment[word] + total[word])
        total[word] += 1 + decay * other_total
        moment[word] += decay * (other_moment + other_total)
    words = zip(total, moment, sharpnesses, lengths, strict=True)
    # An infinite sharpness gives a moment of 0, and their product would be NaN.
    entropies = ((math.log(z) + (s * m / z if m else 0)) / n for z, m, s, n in words if n > 1)
    return math.fsum(entropies) / max(trees.nonempty, 1)
