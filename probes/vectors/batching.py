"""Which inputs may share a batch, so that none has other vectors than it would have alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_MOST_PIECES, _LEAST_PIECES, _PIECES_A_THREAD = 2048, 512, 256
TRIAL_PIECES = 96  # Few sentences are longer.

# From a batch of inputs to their states at one layer: (inputs, pieces, width).
Run = Callable[[Sequence[Sequence[int]]], Tensor]


@dataclass(frozen=True)
class Batching:
    """Inputs of one length go together if it `shares`. Others are padded, up to `padded_to`."""

    shares: bool = False
    padded_to: int = 0

    def batches(self, lengths: Sequence[int], pieces: int = _MOST_PIECES) -> Iterator[list[int]]:
        """Yield the inputs' numbers from the longest down, in batches of up to `pieces`."""
        order, start = sorted(range(len(lengths)), key=lambda i: -lengths[i]), 0
        while start < len(order):
            longest = lengths[order[start]]
            batch = order[start : start + max(self.shares * pieces // longest, 1)]
            shortest = longest * 7 // 8 if longest <= self.padded_to else longest
            yield (batch := [i for i in batch if lengths[i] >= shortest])
            start += len(batch)


def batch_pieces(device: torch.device) -> int:
    """Return the size of a batch. On a few cores, a small one is faster: it stays in the cache."""
    if device.type != "cpu":
        return _MOST_PIECES
    return min(max(_PIECES_A_THREAD * torch.get_num_threads(), _LEAST_PIECES), _MOST_PIECES)


def find_batching(run: Run, pieces: Sequence[int], tolerance: float) -> Batching:
    """By trial on parts of `pieces`. Inputs longer than those are never padded."""
    short, middling = pieces[-5:], pieces[len(pieces) // 3 :]
    alone = [run([own])[0] for own in (short, middling)]
    padded = run([short, middling, pieces])
    if all(is_near(padded[i, : len(own)], own, tolerance) for i, own in enumerate(alone)):
        return Batching(True, len(pieces))
    return Batching(is_near(run([short[::-1], short])[1], alone[0], tolerance))


def is_near(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Each row against its own length, since one row may be a thousand times the others."""
    if found.shape != expected.shape:
        return False
    return bool(((found - expected).norm(dim=-1) <= tolerance * expected.norm(dim=-1)).all())
