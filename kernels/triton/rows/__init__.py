"""The row ops, which take each point, or each aligned pair of points, alone.

Every result and gradient of a row op is a linear combination of a few vectors, whose coefficients
depend only on their dot products. So one kernel (`kernel.py`) takes the dot products, calls the
op's formula in float64, and writes the combinations. `structs.py` names the vectors.

A new op is one function with the decorator `row_op`, in `ball.py`, `hyperboloid.py` or a new file
here. `moves.py` holds the formulas of an optimiser's step, which works in the same way.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import triton


class RowOp(NamedTuple):
    formula: Any  # a Triton function of (Ball, Norms, SDots, GDots) that returns Coefficients
    gives: Literal["x", "y", "number"]  # the result's base vector, unless the result is a number
    k: Any  # a Triton function of (Ball, Norms) that returns k, or None if the op has no s


ROW_OPS: dict[str, RowOp] = {}


def row_op(gives: Literal["x", "y", "number"], k: Any = None) -> Callable[[Any], Any]:
    """Return a decorator that does as `triton.jit` does, and registers the formula by its name.

    The name of a formula for the hyperboloid starts with `lorentz_`.
    """

    def register(function: Any) -> Any:
        ROW_OPS[function.__name__] = op = RowOp(triton.jit(function), gives, k)
        return op.formula

    return register
