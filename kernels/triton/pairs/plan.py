"""All that a pair kernel knows when it is compiled. The kernels call it PLAN."""

import hashlib
import inspect
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from types import ModuleType

from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.pairs.choices import Reduction, Target
from hyperbolic.kernels.triton.pairs.structs import (
    A_LEAST_GAP2,
    A_LEAST_GAP2_FOR_C,
    BLOCK,
    FIRST_OF_TARGET,
)

# Tensor cores truncate as they add, so a longer product would need a higher `closeness`.
MOST_CHUNK = 64


def closeness(width: int) -> float:
    """Return the threshold below which a pair is close.

    It bounds the pair's squared gap, divided by the sum of the squared norms of its centred points.
    Narrow points have an almost exact product (`gram.py`). For wide ones, the first term allows for
    the error of the sum within one chunk, and the second for the sum of the chunks.
    tests/gpu/test_tensor_cores.py holds the bit-level model that these numbers come from.
    """
    return 1 / 16 if width <= MOST_CHUNK else 0.16 + width // (8 * MOST_CHUNK) / 50


@dataclass(frozen=True, eq=False)  # `plan` makes each only once, so identity is equality.
class Plan:
    geometry: ModuleType
    layout: ModuleType
    target: Target
    reduction: Reduction
    squared: bool  # whether a pair's value is d², rather than d
    is_symmetric: bool  # whether x is paired with itself
    chunk: int  # the number of coordinates in one product
    is_wide: bool  # whether the points have more coordinates than that
    has_windows: bool  # whether gradients and `visit_both` store their products (`windows/`)
    closeness: float
    columns: int  # the number of columns in a tile
    tiles_per_block: int  # how many tiles make BLOCK columns
    least_tiles: int  # the fewest tiles in a split
    stages: int  # the depth of the pipeline of loads
    attributes: int  # how many each point has
    has_least_gap: bool  # whether a fast pair must also reach the geometry's `least_gap2`
    least_gap: int  # the attribute that holds the one in force, counted back from `attributes`

    @cached_property
    def cache_key(self) -> str:
        """Triton's cache follows the functions that a kernel names, but not those in a plan."""
        parts: list[object] = [self]
        for choice in self.geometry, self.layout, self.target, self.reduction:
            parts += [function.cache_key for function in launch.jitted_in(choice)]
            parts += inspect.getmembers(choice, lambda member: isinstance(member, int))
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    @cached_property
    def for_grad_c(self) -> "Plan":
        """The plan for the passes that give the gradient of c."""
        return replace(self, least_gap=A_LEAST_GAP2_FOR_C.value) if self.has_least_gap else self

    def __repr__(self) -> str:
        """Triton tells plans apart by this, and puts it into the names of functions."""
        return "_".join(_name(getattr(self, field.name)) for field in fields(self))


def _name(value: object) -> str:
    if isinstance(value, Target | Reduction):
        parts = inspect.getmodule(value), type(value).__name__, *vars(value).values()
        return "_".join(map(_name, parts))
    if isinstance(value, ModuleType):
        return value.__name__.rpartition(".")[2]
    return str(value).replace("-", "minus")


_shared = cache(Plan)


@cache
def plan(
    geometry: ModuleType, layout: ModuleType, target: Target, reduction: Reduction, squared: bool,
    is_symmetric: bool, has_windows: bool, width: int, columns: int, least_tiles: int, stages: int,
) -> Plan:  # fmt: skip
    """Return the plan for these choices. Widths that need no different code share one."""
    chunk = launch.block_size(width, 16, MOST_CHUNK)  # `tl.dot` needs at least 16.
    # If p is not x, then some pairs cannot be measured through p, whatever the centre.
    has_least_gap = not geometry.P_IS_X
    return _shared(
        geometry, layout, target, reduction, squared, is_symmetric, chunk, is_wide=width > chunk,
        has_windows=has_windows, closeness=closeness(width), columns=columns,
        tiles_per_block=BLOCK.value // columns, least_tiles=least_tiles, stages=stages,
        attributes=FIRST_OF_TARGET.value + target.ATTRIBUTES + (3 if has_least_gap else 0),
        has_least_gap=has_least_gap, least_gap=A_LEAST_GAP2.value,
    )  # fmt: skip
