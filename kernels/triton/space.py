"""The space as a kernel's argument, and numbers that must not take part in specialisation.

Triton compiles a kernel anew when an integer in a tuple becomes 1, a multiple of 16 or wider than
32 bits, whatever `do_not_specialize` says, and it rounds a float to float32. So a length, a stride
or the bits of a float64 travel sealed: as an odd integer that is far from 0.

Beside an inner tuple that holds an unsealed integer, a tuple may hold only other tuples, and
None after it. Otherwise Triton 3.6 reads that integer as None whenever it is 1.
"""

import math
import struct
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels import interface
from hyperbolic.kernels.triton.types import Pointer, Sealed, Tile

INF = tl.constexpr(math.inf)


def seal(number: int) -> Sealed:
    """For 0 <= number < 2⁶³. Without the flipped bit, c = 2.0 would become 1, and a constant."""
    return 2 * (number ^ 2**61) + 1 - 2**63


@triton.jit
def unseal(sealed: Sealed) -> Tile:
    return ((tl.cast(sealed, tl.int64) >> 1) + 2**62) ^ 2**61


def seal_float(number: float) -> Sealed:
    """A negative number arrives as NaN."""
    (bits,) = struct.unpack("q", struct.pack("d", abs(number) if number >= 0 else math.nan))
    return seal(bits)


@triton.jit
def unseal_float(sealed: Sealed) -> Tile:
    return unseal(sealed).to(tl.float64, bitcast=True)


class SealedNumber(NamedTuple):
    on_device: Pointer
    value: Sealed  # if it is not


def seal_number(number: Tensor) -> SealedNumber:
    """From a 0-d float64 tensor."""
    if number.is_cpu:
        return SealedNumber(None, seal_float(number.item()))
    return SealedNumber(number, seal(0))


@triton.jit
def unseal_number(number: SealedNumber) -> Tile:
    return unseal_float(number.value) if number.on_device is None else tl.load(number.on_device)


class SealedSpace(NamedTuple):
    c: SealedNumber
    floor: Sealed


class Space(NamedTuple):
    c: Tile
    floor: Tile  # the margin of a point that is not inside the ball


_FLOORS = seal_float(math.nan), seal_float(interface.MARGIN_FLOOR)


def seal_space(space: interface.Space) -> SealedSpace:
    return SealedSpace(seal_number(space.c), _FLOORS[space.floored])


@triton.jit
def unseal_space(space: SealedSpace) -> Space:
    """A negative or infinite c that the host could not see makes every result NaN."""
    c = unseal_number(space.c)
    return Space(tl.where((c >= 0) & (c < INF), tl.abs(c), float("nan")), unseal_float(space.floor))
