"""The definition of `cross_entropy`, from all the distances of a few rows, or columns, at a time.

A row and a column take the same softmax over their pairs, of which some are right answers. A row
has one of those, and a column has one for each row whose target it is.
"""

from functools import partial

import torch
from torch import Tensor

from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference import logsumexp, pairs
from hyperbolic.kernels.reference.parts import Computation, Part, nan_unless

IGNORED = -100  # As in torch, this target leaves its row out.


def _losses_of_pairs(logits: Tensor, is_right: Tensor, is_wrong: Tensor) -> Tensor:
    """Return -log of each right answer's probability along the last dimension, and 0 elsewhere.

    The wrong answers are summed apart, so that a small loss keeps its digits.
    """
    rights = logsumexp.logsumexp_where(is_right, logits)[..., None]
    wrongs = logsumexp.logsumexp_where(is_wrong, logits)[..., None]
    has_right, has_wrong = is_right.any(-1, keepdim=True), is_wrong.any(-1, keepdim=True)
    rights = torch.where(has_right, rights, 0)
    # Beyond 40, log(1 + exp(z)) equals z to the last bit.
    of_all = torch.nn.functional.softplus(torch.where(has_wrong, wrongs - rights, 0), threshold=40)
    # This is 0 for a single right answer. As a branch of its own, it has exactly that gradient too.
    of_rights = torch.where(is_right, logits, 0)
    among_rights = logsumexp.logsumexp_where(is_right, of_rights)[..., None] - of_rights
    return torch.where(is_right, torch.where(has_wrong, of_all, 0) + among_rights, 0)


def cross_entropy(
    x: Tensor, y: Tensor, target: Tensor | None, exclude: Tensor | None, temperature: Tensor,
    c: Tensor, geometry: str, squared: bool, symmetric: bool, reduction: str,
) -> Computation:  # fmt: skip
    (batch, rows, width), columns = x.shape, y.shape[1]
    all_rows, all_columns = (torch.arange(count, device=x.device) for count in (rows, columns))
    answers = all_rows.expand(batch, rows) if target is None else target

    def losses_of_pairs(
        is_right: Tensor, is_kept: Tensor, x: Tensor, y: Tensor, temperature: Tensor, c: Tensor
    ) -> Tensor:
        """A point without a right answer has no loss, and may hold anything."""
        is_wrong = is_kept & ~is_right & is_right.any(-1, keepdim=True)
        d = pairs.distances_where(is_right | is_wrong, x, y, c, geometry, squared)
        losses = _losses_of_pairs(logsumexp.logits_of(d, temperature), is_right, is_wrong)
        return losses / 2 if symmetric else losses

    def of_rows(
        items: slice, run: slice, x: Tensor, y: Tensor, temperature: Tensor, c: Tensor
    ) -> Tensor:
        answer, c = answers[items, run], pairs.of_items(c, items)
        is_right = answer[..., None] == all_columns
        is_kept = logsumexp.not_excluded(exclude, all_rows[run], columns)
        losses = losses_of_pairs(is_right, is_kept, x[:, run], y, temperature, c).sum(-1)
        return nan_unless(is_right.any(-1) | (answer == IGNORED), losses)

    def of_columns(
        items: slice, run: slice, x: Tensor, y: Tensor, temperature: Tensor, c: Tensor
    ) -> Tensor:
        is_right, c = answers[items, None] == all_columns[run, None], pairs.of_items(c, items)
        flipped = None if exclude is None else exclude.flip(0)
        is_kept = logsumexp.not_excluded(flipped, all_columns[run], rows)
        return losses_of_pairs(is_right, is_kept, y[:, run], x, temperature, c).sum(-2)

    parts = [
        Part(partial(of_rows, items, run), items, (items, run))
        for items, run in pairs.blocks(batch, rows, columns, width)
    ]
    if symmetric:
        blocks = pairs.blocks(batch, columns, rows, width)
        parts += [Part(partial(of_columns, items, run), items, items) for items, run in blocks]
    losses = Computation((x, y, temperature, c), (batch, rows), torch.float64, parts)
    return logsumexp.reduced(losses, reduction, (answers != IGNORED).sum(), working_dtype(x))
