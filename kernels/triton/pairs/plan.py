"""All that a pair kernel knows when it is compiled."""

import hashlib
from dataclasses import dataclass, fields
from functools import cache, cached_property
from types import ModuleType
from typing import NamedTuple

import triton

from hyperbolic.kernels.triton.launch import block_size
from hyperbolic.kernels.triton.pairs.places import BLOCK, FIRST_TARGET_STAT

MOST_CHUNK = 64


def closeness(width: int) -> float:
    """The least squared gap, over the centred squared norms, that a Gram tile may serve.

    The first term is for the sum over one chunk, the second for the sum of the chunks.
    tests/gpu/test_tensor_cores.py holds the bit-level model that they come from.
    """
    return 0.16 + width // (8 * MOST_CHUNK) / 50


class Choices(NamedTuple):
    """Each is a module of the folder that is named after it."""

    geometry: ModuleType
    layout: ModuleType
    target: ModuleType
    reduction: ModuleType


class Options(NamedTuple):
    squared: bool = False  # whether a pair's value is d², or d
    l2: bool = False  # for a loss
    kept: int = 0  # room for so many neighbours
    is_double: bool = False  # for a softmax: whether the points are float64


@dataclass(frozen=True, eq=False)  # `plan` makes each only once.
class Plan:
    geometry: ModuleType
    layout: ModuleType
    target: ModuleType
    reduction: ModuleType
    squared: bool
    l2: bool
    kept: int
    is_double: bool
    is_symmetric: bool  # x is paired with itself
    chunk: int  # coordinates in a product
    is_wide: bool  # whether points have more than that
    closeness: float
    columns: int  # of a tile

    @cached_property
    def tiles_per_block(self) -> int:
        count: int = BLOCK.value // self.columns
        return count

    @cached_property
    def stats(self) -> int:
        count: int = FIRST_TARGET_STAT.value + self.target.STATS + self.geometry.STRETCHES
        return count

    @cached_property
    def has_doubts(self) -> bool:
        return hasattr(self.reduction, "doubts")

    @cached_property
    def least_tiles(self) -> int:
        """In a split. Fewer tiles would not pay for its start and its copy of the gradient."""
        return 1 if self.is_wide else 4

    @cached_property
    def cache_key(self) -> str:
        """Triton's cache follows the functions that a kernel names, but not those of a choice."""
        choices = self.geometry, self.layout, self.target, self.reduction
        parts = [
            value.cache_key if isinstance(value, triton.JITFunction) else f"{name}={value}"
            for choice in choices
            for name, value in vars(choice).items()
            if isinstance(value, triton.JITFunction | int)
        ]
        return hashlib.sha256(f"{self!r}{self.least_tiles}{parts}".encode()).hexdigest()

    def __repr__(self) -> str:
        """Triton puts this into the names of functions."""
        values = (getattr(self, field.name) for field in fields(self))
        names = (v.__name__.split(".")[-1] if isinstance(v, ModuleType) else str(v) for v in values)
        return "_".join(names)


_shared = cache(Plan)


@cache
def plan(choices: Choices, options: Options, width: int, is_symmetric: bool, columns: int) -> Plan:
    chunk = block_size(width, 16, MOST_CHUNK)
    return _shared(
        *choices, *options, is_symmetric, chunk, width > chunk, closeness(width), columns
    )
