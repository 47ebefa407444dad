"""Which rows a program owns, and sums over a segment's programs.

Points have positions: their rows in a padded batch, or their places in the trees' preorder. Lengths
and tree indices are clamped, and one that was out of range makes the results NaN.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.types import Group, Pointer, Tile

BLOCK = tl.constexpr(64)  # points along each side of a tile of pairs


def slot_count(segments: int, size: int, is_tree: bool) -> int:
    """Each run of BLOCK rows has a slot. A tree's first slot depends only on its own offset."""
    block: int = BLOCK.value
    return size // block + segments if is_tree else -(-size // block) * segments


@triton.jit
def clamp(value: Tile, low: Tile, high: Tile) -> Tile:
    return tl.minimum(tl.maximum(value, low), high)


@triton.jit
def first_slot(segment: Tile, size: Tile, offsets_ptr: Pointer) -> Tile:
    if offsets_ptr is None:
        slot = segment * tl.cdiv(size, BLOCK)
    else:
        slot = clamp(tl.load(offsets_ptr + segment), 0, size) // BLOCK + segment
    return slot


@triton.jit
def locate(
    slot: Tile, segments: Tile, size: Tile, lengths_ptr: Pointer, offsets_ptr: Pointer
) -> Group:
    """The segment, its first position, its count, the slot's first row, and whether it is sound."""
    if offsets_ptr is None:
        segment = slot // tl.cdiv(size, BLOCK)
        start = segment * size
        stated = size if lengths_ptr is None else tl.load(lengths_ptr + segment)
        count = clamp(stated, 0, size)
    else:
        segment, last = slot * 0, segments.to(tl.int64) - 1
        while segment < last:
            middle = (segment + last + 1) // 2
            is_behind = first_slot(middle, size, offsets_ptr) <= slot
            segment, last = (
                tl.where(is_behind, middle, segment),
                tl.where(is_behind, last, middle - 1),
            )
        start = clamp(tl.load(offsets_ptr + segment), 0, size)
        stated = tl.load(offsets_ptr + segment + 1) - tl.load(offsets_ptr + segment)
        count = clamp(stated, 0, size - start)
    first_row = tl.maximum(slot - first_slot(segment, size, offsets_ptr), 0) * BLOCK
    return segment, start, count.to(tl.int32), first_row.to(tl.int32), stated == count


@triton.jit
def rows_at(order_ptr: Pointer, start: Tile, count: Tile, index: Tile) -> Tile:
    """The rows of x that hold a segment's points."""
    row = start + index
    if order_ptr is not None:
        row = clamp(tl.load(order_ptr + row, index < count, 0), start, start + count - 1)
    return row


@triton.jit(do_not_specialize=["slots", "size"], do_not_specialize_on_alignment=["offsets_ptr"])
def sum_kernel(
    parts_ptr: Pointer, out_ptr: Pointer, slots: tl.int64, size: tl.int64, offsets_ptr: Pointer,
    TOTAL: tl.constexpr,
) -> None:  # fmt: skip
    """Adds the slots of each segment, or all of them, in a fixed order."""
    segment = tl.program_id(0).to(tl.int64)
    begin, end = segment * 0, slots.to(tl.int64)
    if not TOTAL:
        begin = first_slot(segment, size, offsets_ptr)
        end = tl.minimum(first_slot(segment + 1, size, offsets_ptr), end)
    sums = tl.zeros((128,), tl.float64)
    for at in range(begin, end, 128):
        slot = at + tl.arange(0, 128)
        sums += tl.load(parts_ptr + slot, slot < end, 0.0)
    tl.store(out_ptr + segment, tl.sum(sums, 0))
