"""Launching. Block sizes follow from the width and the card, and nothing is tuned at run time."""

import os
import shutil
import sys
import warnings
from collections.abc import Hashable
from typing import Any

import torch
import triton
from torch import Tensor

from hyperbolic.kernels.interface import BackendUnavailableError


@triton.jit
def empty_kernel() -> None:
    pass


IS_INTERPRETED = not isinstance(empty_kernel, triton.JITFunction)
WARPS = 4  # of a program, unless the tuning table says otherwise
_COMPILERS = "gcc", "clang"
# Triton takes longer to find a binary than to launch it, so a kind of call asks only once.
binaries: dict[Hashable, Any] = {}


def options(warps: int) -> dict[str, Any]:
    """With more warps in a program, each of its threads needs fewer registers."""
    return {"num_warps": warps, "enable_fp_fusion": True}


def kind_of(*arguments: Any) -> tuple[object, ...]:
    """All that Triton specialises on, in arguments that are not `tl.constexpr`."""
    kinds: list[object] = []
    for argument in arguments:
        if argument is None:
            kinds.append(None)
        elif type(argument) is int:
            kinds += argument == 1, argument % 16 == 0, -(2**31) <= argument < 2**31
        elif isinstance(argument, tuple):
            kinds += kind_of(*argument)
        elif isinstance(argument, Tensor):
            kinds += argument.dtype, argument.data_ptr() % 16
        else:
            kinds.append(argument)
    return tuple(kinds)


def key_of(
    kernel: Any, device: torch.device, arguments: tuple[Any, ...], kind: Hashable, warps: int
) -> Hashable:
    """Launches with equal keys take the same binary. Every kernel takes its constants last."""
    first_constant = kernel.constexprs[0]
    kind = kind or kind_of(*arguments[:first_constant])
    return kernel.fn, device, kind, warps, arguments[first_constant:]


def run(
    kernel: Any, programs: int, device: torch.device, *arguments: Any,
    kind: Hashable = None, warps: int = WARPS,
) -> None:  # fmt: skip
    """Launches that share most of their arguments can save time by giving their `kind`."""
    if programs == 0:
        return
    if IS_INTERPRETED:
        # NumPy warns of the NaN and infinity in branches that are not taken.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            kernel[(programs,)](*arguments)
    elif device.index is not None and device.index != torch.cuda.current_device():
        with torch.cuda.device(device):
            run(kernel, programs, device, *arguments, kind=kind, warps=warps)
    else:
        key = key_of(kernel, device, arguments, kind, warps)
        if (binary := binaries.get(key)) is None:
            binaries[key] = kernel[(programs,)](*arguments, **options(warps))
        else:
            binary[programs, 1, 1](*arguments)


def hash_in_fixed_order() -> None:
    """Make the keys of Triton's cache the same in every process, whichever op it runs first.

    Triton 3.6 adds to a function's hash the constants of those callees that it has hashed before.
    """
    package = __name__.rpartition(".")[0]
    for name in sorted(name for name in list(sys.modules) if name.startswith(f"{package}.")):
        for function in vars(sys.modules[name]).values():
            if isinstance(function, triton.JITFunction):
                _ = function.cache_key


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


def block_size(width: int, least: int, most: int) -> int:
    return min(max(1 << max(width - 1, 0).bit_length(), least), most)
