"""Launches kernels with little time on the host, and keeps Triton's cache of binaries right.

Block sizes follow from the width and from `kernels/tuning.py`. Nothing is tuned at run time.
"""

import importlib
import inspect
import os
import pkgutil
import shutil
import warnings
from collections.abc import Hashable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import triton
from torch import Tensor

from hyperbolic.kernels.interface import BackendUnavailableError


@triton.jit
def empty_kernel() -> None:
    pass


_JITTED = type(empty_kernel)
IS_INTERPRETED = not isinstance(empty_kernel, triton.JITFunction)
_COMPILERS = "gcc", "clang"
# Triton takes longer to find a binary than to launch it, so each is kept here under `key_of`.
binaries: dict[Hashable, Any] = {}


def options(warps: int) -> dict[str, Any]:
    """Return the compiler's options. With more warps, each thread needs fewer registers."""
    return {"num_warps": warps, "enable_fp_fusion": True}


def kind_of(*arguments: Any) -> tuple[object, ...]:
    """Return all that Triton specialises on, in arguments that are not `tl.constexpr`."""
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
    """Return a key under which launches share a binary. Every kernel takes its constants last."""
    first_constant = kernel.constexprs[0]
    kind = kind or kind_of(*arguments[:first_constant])
    return kernel.fn, device, kind, warps, arguments[first_constant:]


def run(
    kernel: Any, programs: int, device: torch.device, *arguments: Any,
    warps: int, kind: Hashable = None,
) -> None:  # fmt: skip
    """Launch this many programs of a kernel, each with this many warps.

    Launches that share most of their arguments can save time by giving `kind`, which then stands
    for `kind_of` those that are not constants.
    """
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


def import_modules() -> list[ModuleType]:
    """Import every module of this back end, in the order of their names, and return them."""
    found = pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}.")
    return [importlib.import_module(module.name) for module in found]


def jitted_in(namespace: object) -> Iterator[Any]:
    """Yield the Triton functions of an object, or of a module and its classes, in order of name."""
    for _, member in inspect.getmembers(namespace):
        if isinstance(member, _JITTED):
            yield member
        elif inspect.isclass(member) and inspect.getmodule(member) is namespace:
            yield from jitted_in(member)


def hash_in_fixed_order(modules: list[ModuleType]) -> None:
    """Make the keys of Triton's cache the same in every process, whichever op it runs first.

    Triton 3.6 adds to a function's hash the constants of those callees that it has hashed before.
    """
    for module in modules:
        for function in jitted_in(module):
            if isinstance(function, triton.JITFunction):
                _ = function.cache_key


def try_out(device: torch.device) -> None:
    """Find a missing compiler, header or driver now, while another back end can still be chosen."""
    # Triton 3.6 needs a compiler for each new kernel, even if the trial kernel is in its cache.
    if not (triton.knobs.build.impl or "CC" in os.environ or any(map(shutil.which, _COMPILERS))):
        raise BackendUnavailableError("Triton needs a C compiler: install gcc or clang, or set CC")
    try:
        with torch.cuda.device(device):
            empty_kernel[(1,)](enable_fp_fusion=True)
    except Exception as error:  # Its builder, compiler and driver raise different types.
        cause = " ".join(str(error).split())
        raise BackendUnavailableError(f"Triton cannot launch a kernel: {cause}") from error


def block_size(width: int, least: int, most: int) -> int:
    """Return the first power of two that holds `width`, kept between `least` and `most`."""
    return min(max(1 << max(width - 1, 0).bit_length(), least), most)
