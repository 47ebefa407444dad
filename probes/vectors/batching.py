"""Decides how a model's inputs may be batched and padded without changing their vectors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_MAX_PIECES, _MIN_PIECES, _PIECES_PER_THREAD = 2048, 512, 256
TRIAL_PIECES = 96  # This is the length of the test input. Few sentences are longer.

# A `Run` maps a batch of inputs to their hidden states at one layer: (inputs, pieces, width).
Run = Callable[[Sequence[Sequence[int]]], Tensor]


@dataclass(frozen=True)
class Batching:
    """What a model tolerates in a batch.

    Attributes:
        can_batch: Whether inputs of equal length may share a batch.
        padded_to: The greatest length to which shorter inputs may be padded.
    """

    can_batch: bool = False
    padded_to: int = 0

    def batches(self, lengths: Sequence[int], pieces: int = _MAX_PIECES) -> Iterator[list[int]]:
        """Yield batches of input indices, longest first, with up to `pieces` pieces in each."""
        order, start = sorted(range(len(lengths)), key=lambda i: -lengths[i]), 0
        while start < len(order):
            longest = lengths[order[start]]
            batch = order[start : start + (max(pieces // longest, 1) if self.can_batch else 1)]
            shortest = longest * 7 // 8 if longest <= self.padded_to else longest
            yield (batch := [i for i in batch if lengths[i] >= shortest])
            start += len(batch)


def batch_pieces(device: torch.device) -> int:
    """Return the pieces per batch. On a few cores a small batch is faster, as it fits the cache."""
    if device.type != "cpu":
        return _MAX_PIECES
    return min(max(_PIECES_PER_THREAD * torch.get_num_threads(), _MIN_PIECES), _MAX_PIECES)


def find_batching(run: Run, pieces: Sequence[int], tolerance: float) -> Batching:
    """Test whether padding or batching changes a model's vectors, on slices of `pieces`.

    Inputs that are longer than `pieces` are never padded, since the test does not cover them.
    """
    short, medium = pieces[-5:], pieces[len(pieces) // 3 :]
    alone = [run([ids])[0] for ids in (short, medium)]
    padded = run([short, medium, pieces])
    if all(is_near(padded[i, : len(ids)], ids, tolerance) for i, ids in enumerate(alone)):
        return Batching(True, len(pieces))
    return Batching(is_near(run([short[::-1], short])[1], alone[0], tolerance))


def is_near(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Return whether each row's error is within `tolerance` times that row's norm.

    The rows are compared separately, since one may be a thousand times as long as the others.
    """
    if found.shape != expected.shape:
        return False
    return bool(((found - expected).norm(dim=-1) <= tolerance * expected.norm(dim=-1)).all())
