"""Launching, and the scalar arguments that all kernels share.

Block sizes follow from the width alone, and no size that depends on a sentence is specialised, so a
new length never compiles anything. There is no autotuning.
"""

import math
import os
import shutil
import struct
import warnings
from typing import Any

import torch
import triton
from torch import Tensor

from hyperbolic.kernels.interface import MARGIN_FLOOR, BackendUnavailableError
from hyperbolic.kernels.triton.segments import sum_kernel

IS_INTERPRETED = not isinstance(sum_kernel, triton.JITFunction)
_COMPILERS = "gcc", "clang"


def run(kernel: Any, programs: int, *arguments: Any, **options: Any) -> None:
    if programs == 0:
        return
    if IS_INTERPRETED:
        # NumPy warns of the NaN and infinity in branches that are not taken.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            kernel[(programs,)](*arguments, **options)
    else:
        with torch.cuda.device(next(a for a in arguments if isinstance(a, Tensor)).device):
            kernel[(programs,)](*arguments, **options, enable_fp_fusion=True)


@triton.jit
def empty_kernel() -> None:
    pass


def try_out(device: torch.device) -> None:
    """Find a missing compiler, header or driver now, while another back end can still be chosen."""
    # A cached trial would pass without a compiler, which Triton 3.6 needs for each new kernel.
    if not (triton.knobs.build.impl or "CC" in os.environ or any(map(shutil.which, _COMPILERS))):
        raise BackendUnavailableError("Triton needs a C compiler: install gcc or clang, or set CC")
    try:
        with torch.cuda.device(device):
            empty_kernel[(1,)](enable_fp_fusion=True)
    except Exception as error:  # Its builder, its compiler and its driver each have their own.
        cause = " ".join(str(error).split())
        raise BackendUnavailableError(f"Triton cannot launch a kernel: {cause}") from error


def bits(value: float) -> int:
    packed: int = struct.unpack("q", struct.pack("d", value))[0]
    return packed


def curvature(c: Tensor) -> tuple[Tensor | None, int]:
    return (None, bits(c.item())) if c.is_cpu else (c, 0)


def floor_bits(floored: bool) -> int:
    return bits(MARGIN_FLOOR if floored else math.nan)


def block_size(width: int, least: int, most: int) -> int:
    return min(max(1 << max(width - 1, 0).bit_length(), least), most)
