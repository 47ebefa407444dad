"""Passes numbers to a kernel exactly, and without a new binary for each value.

Triton compiles a kernel anew when an integer in a tuple becomes 1, a multiple of 16 or wider than
32 bits, whatever `do_not_specialize` says. It also rounds a float to float32. So the host encodes a
length, a stride or the bits of a float64 as an odd integer far from 0, and the kernel decodes it.

Triton 3.6 has a fault with integers that are not encoded. Beside an inner tuple that holds one, a
tuple may hold only other tuples, and None after it. Otherwise the integer arrives as None whenever
it is 1. tests/gpu/launches.py checks every launch for that.
"""

import math
import struct
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.interface import MARGIN_FLOOR
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile

INF = tl.constexpr(math.inf)


def encode(number: int) -> Encoded:
    """Encode 0 <= number < 2⁶³. Without the flipped bit, the float 2.0 would be encoded as 1."""
    return 2 * (number ^ 2**61) + 1 - 2**63


@triton.jit
def decode(encoded: Encoded) -> Tile:
    return ((tl.cast(encoded, tl.int64) >> 1) + 2**62) ^ 2**61


def encode_float(number: float) -> Encoded:
    """Encode a float64. There is no bit left for a sign, so a negative number arrives as NaN."""
    (bits,) = struct.unpack("q", struct.pack("d", abs(number) if number >= 0 else math.nan))
    return encode(bits)


@triton.jit
def decode_float(encoded: Encoded) -> Tile:
    return decode(encoded).to(tl.float64, bitcast=True)


class Scalar(NamedTuple):
    """A float64 argument, such as c. One of the fields is set, and the others are None."""

    value: Encoded
    shared: Pointer  # the address of one value
    per_item: Pointer  # the address of a value for each segment, or for each row of a row op


def scalar(number: float | Tensor) -> Scalar:
    """Return the kernel's argument for a float, or for a contiguous float64 tensor."""
    if not isinstance(number, Tensor):
        return Scalar(encode_float(number), None, None)
    return Scalar(None, None, number) if number.ndim else Scalar(None, number, None)


@triton.jit
def read_scalar(number: Scalar, item: Tile) -> Tile:
    """Return the value for this item, or for a tile of items. Each must be in range."""
    if number.value is not None:
        value = decode_float(number.value)
    else:
        value = tl.load(number.shared if number.per_item is None else number.per_item + item)
    return value


class SpaceArgument(NamedTuple):
    """A `Space` as the host passes it."""

    c: Scalar
    margin_floor: Encoded


class Space(NamedTuple):
    c: Tile
    margin_floor: Tile  # A point that is not inside the ball gets this margin, which may be NaN.


_NO_FLOOR, _FLOOR = encode_float(math.nan), encode_float(MARGIN_FLOOR)


def space_argument(c: float | Tensor, floored: bool) -> SpaceArgument:
    return SpaceArgument(scalar(c), _FLOOR if floored else _NO_FLOOR)


@triton.jit
def read_space(space: SpaceArgument, item: Tile) -> Space:
    """Return an item's space. The host cannot check a c on the device, so a bad one becomes NaN."""
    c = read_scalar(space.c, item)
    c = tl.where((c >= 0) & (c < INF), tl.abs(c), float("nan"))
    return Space(c, decode_float(space.margin_floor))
