"""One file for each op, with the host functions that `Backend.run` calls.

A host function takes the arguments that the op's file in `hyperbolic/_ops/` passes, by name, and
launches the Triton kernels that fill in the results. The back end imports every file here, so a new
one needs no entry in any list. `cdist.py` is the shortest example of a pairwise op.
"""

from collections.abc import Callable
from typing import TypeVar

HostFunction = TypeVar("HostFunction", bound=Callable[..., None])
KERNELS: dict[str, Callable[..., None]] = {}


def host_function(function: HostFunction) -> HostFunction:
    """Offer the function to the ops, as the kernel of its name."""
    KERNELS[function.__name__] = function
    return function
