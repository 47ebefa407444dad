"""The pairs that an op leaves out, in the form that its kernels take: compressed sparse rows."""

import torch
from torch import Tensor

# The first tensor, (rows + 1,), says where each row's run begins in the second, which holds the
# columns that are left out, rising within a run. Both are None if no pair is left out.
Exclusions = tuple[Tensor | None, Tensor | None]
NO_EXCLUSIONS: Exclusions = None, None


def sorted_keys(pairs: Tensor, columns: int) -> Tensor:
    """Return each pair (2, K) as one number, its row times `columns` plus its column, in order."""
    return torch.add(pairs[1], pairs[0], alpha=max(columns, 1)).sort().values


def from_keys(keys: Tensor, rows: int, columns: int) -> Exclusions:
    """Return the exclusions for the result of `sorted_keys`."""
    firsts = torch.arange(rows + 1, device=keys.device) * max(columns, 1)
    return torch.searchsorted(keys, firsts), keys % max(columns, 1)


def from_pairs(pairs: Tensor | None, rows: int, columns: int) -> Exclusions:
    """Return the exclusions for the rows and columns (2, K) that the user gave, if any."""
    if pairs is None or pairs.shape[1] == 0:
        return NO_EXCLUSIONS
    return from_keys(sorted_keys(pairs, columns), rows, columns)


def small_like(pairs: Tensor | None, rows: Tensor) -> Tensor:
    """Return the pairs that a small call with these rows leaves out, if the real call has any."""
    small = torch.stack([rows, rows + 1])
    return small if pairs is not None and pairs.numel() else small[:, :0]
