"""The table through which one launch of an optimiser's step (`ops/step.py`) reaches many tensors.

A kernel cannot index its arguments, so the table lies in the device's memory. A small kernel writes
it there from its own arguments. A CUDA graph keeps those with the launch, so every replay writes
the same table again, and no memory on the host has to outlive the call.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.scalars import decode, encode
from hyperbolic.kernels.triton.types import Encoded, Pointer, Struct, Tile


class Entry(NamedTuple):
    """One tensor's row of the table. Each field is an int64. An absent array has the address 0."""

    x: Tile
    grad: Tile
    momentum: Tile
    numbers: Tile  # the address of Adam's variances, or of the time coordinates of SGD's momentum
    counter: Tile  # the number of earlier steps, or the address of that number in float32
    rows: Tile  # These two are the shape of the gradient. In Euclidean space the width is 1.
    width: Tile
    first_program: Tile


_FIELDS = tl.constexpr(len(Entry._fields))
# Each of these numbers of entries has a binary. The last fills most of the 4 KiB of arguments that
# every driver takes.
_ENTRIES_PER_LAUNCH = 1, 8, 60


@triton.jit
def table_kernel(table: Pointer, words: Struct, COUNT: tl.constexpr) -> None:
    for at in tl.static_range(COUNT):
        tl.store(table + at, words[at])


def write(entries: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """Queue the launches that write a table of these entries, and return that table."""
    most = _ENTRIES_PER_LAUNCH[-1]
    size = next(size for size in _ENTRIES_PER_LAUNCH if size >= min(len(entries), most))
    count, launches = size * len(Entry._fields), -(-len(entries) // size)
    words: list[Any] = [encode(word) for entry in entries for word in entry]
    words += [encode(0)] * (launches * count - len(words))
    table = torch.empty(len(words), dtype=torch.int64, device=device)
    for start in range(0, len(words), count):
        part = table[start:] if start else table
        given = tuple(words[start : start + count])
        launch.run(table_kernel, 1, device, part, given, count, warps=1, kind="encoded")
    return table


@triton.jit
def _field(table: Pointer, index: Tile, FIELD: tl.constexpr) -> Tile:
    return decode(tl.load(table + index * _FIELDS + FIELD))


@triton.jit
def my_entry(table: Pointer, entries: Encoded) -> Entry:
    """Return the entry of this program's tensor, by binary search."""
    high = decode(entries)
    low = high * 0
    while high - low > 1:
        middle = (low + high) >> 1
        is_reached = _field(table, middle, _FIELDS - 1) <= tl.program_id(0)
        low, high = tl.where(is_reached, middle, low), tl.where(is_reached, high, middle)
    return Entry(
        _field(table, low, 0), _field(table, low, 1), _field(table, low, 2), _field(table, low, 3),
        _field(table, low, 4), _field(table, low, 5), _field(table, low, 6), _field(table, low, 7),
    )  # fmt: skip


@triton.jit
def pointer_to(address: Tile, DTYPE: tl.constexpr, ALIGNED: tl.constexpr = False) -> Pointer:
    """Return an address as a pointer. With `ALIGNED`, Triton may load 16 bytes at a time."""
    pointer = address.to(tl.pointer_type(DTYPE))
    if ALIGNED:
        pointer = tl.multiple_of(pointer, 16)
    return pointer
