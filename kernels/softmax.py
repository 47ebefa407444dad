"""`logsumexp` and its gradients, for back ends whose kernels tally and weigh the pairs.

A point's tally is three numbers over its pairs: the least value, the sum of the terms
exp((least - value) / temperature), and the sum of the terms times their halvings, -log2(term).
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels.interface import Backend, Gradients, Logsumexp, working_dtype


class Excluded(NamedTuple):
    """For each point of one side, the other side's points that are left out, in rising order."""

    starts: Tensor | None = None  # (points + 1,): where its run of `others` begins
    others: Tensor | None = None


def excluded_by(call: Logsumexp, side: int) -> Excluded:
    """Side 0 is x, and side 1 is y."""
    if call.exclude is None or call.exclude.shape[1] == 0:
        return Excluded()
    counts = call.x.shape[1], call.y.shape[1]
    step = max(counts[1 - side], 1)
    keys = (call.exclude[side] * step + call.exclude[1 - side]).sort().values
    return excluded_at(keys, counts[side], step)


def excluded_at(keys: Tensor, points: int, step: int) -> Excluded:
    """Each of the sorted `keys` is a point's index times `step`, plus that of the other point."""
    firsts = torch.arange(points + 1, device=keys.device) * step
    return Excluded(torch.searchsorted(keys, firsts), keys % step)


def empty_tallies(points: Tensor, shares: int) -> Tensor:
    """(B, shares, 3, N). The least value starts finite, so that it can be subtracted."""
    batch, count, _ = points.shape
    tallies = points.new_zeros(batch, shares, 3, count, dtype=torch.float64)
    tallies[:, :, 0] = torch.finfo(working_dtype(points)).max
    return tallies


def _joined(shares: Tensor, temperature: Tensor) -> Tensor:
    if shares.shape[1] == 1:
        return shares[:, 0]
    leasts, sums, moments = shares.unbind(2)
    least = leasts.amin(1, keepdim=True)
    halvings = ((leasts - least) / (temperature * math.log(2))).clamp(max=2048)
    weights = torch.exp2(-halvings)
    moment = ((moments + halvings * sums) * weights).sum(1)
    return torch.stack([least[:, 0], (sums * weights).sum(1), moment], 1)


class TalliedSoftmax(Backend):
    @abstractmethod
    def tally(self, call: Logsumexp) -> Sequence[Tensor]:
        """As `empty_tallies`, filled: for x, and then for y if the call goes both ways."""

    @abstractmethod
    def weigh(self, call: Logsumexp, weights: Sequence[Tensor], needs: Sequence[bool]) -> Gradients:
        """The gradients of x, y and c.

        For those same sides, `weights` are (B, 2, N): a point's least value, and the gradient of
        that value. Its other pairs have that gradient times their terms.
        """

    def logsumexp(self, call: Logsumexp) -> tuple[Tensor, Tensor]:
        tallies = torch.cat([_joined(shares, call.temperature) for shares in self.tally(call)], 2)
        least, total, _ = tallies.unbind(1)
        return total.log() - least / call.temperature, tallies

    def logsumexp_backward(
        self, call: Logsumexp, grad: Tensor, tallies: Tensor, *, needs: Sequence[bool]
    ) -> Gradients:
        (needs_x, needs_y, needs_temperature, needs_c), temperature = needs, call.temperature
        least, total, moment = tallies.unbind(1)
        is_idle = (grad == 0) | (total == 0)
        grad_x = grad_y = grad_temperature = grad_c = None
        if needs_temperature:
            mean_logit = least / temperature + math.log(2) * moment / total
            grad_temperature = torch.where(is_idle, 0, grad * mean_logit).sum() / temperature
        if needs_x or needs_y or needs_c:
            weight = torch.where(is_idle, 0, grad / (total * -temperature))
            both = torch.stack([least, weight], 1).to(working_dtype(call.x))
            rows = call.x.shape[1]
            weights = [both[..., :rows], both[..., rows:]][: 1 + call.both_ways]
            grad_x, grad_y, grad_c = self.weigh(call, weights, (needs_x, needs_y, needs_c))
        return grad_x, grad_y, grad_temperature, grad_c
