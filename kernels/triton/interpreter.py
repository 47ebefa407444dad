"""Corrects a fault of Triton's interpreter, which runs the kernels under `TRITON_INTERPRET=1`.

The interpreter labels the result of a comparison with the dtype of its operands. So when it
broadcasts a scalar condition, as in `is_row & (offset == 0)`, it makes a block of numbers and not
of booleans. A store then refuses that block as its mask. The compiler has no such fault.
"""

from functools import cache
from typing import Any


@cache
def keep_conditions_boolean() -> None:
    """Make the interpreter broadcast a scalar condition to booleans, from now on."""
    from triton.runtime.interpreter import InterpreterBuilder

    splat = InterpreterBuilder.create_splat

    def create_splat(builder: Any, block_type: Any, scalar: Any) -> Any:
        block = splat(builder, block_type, scalar)
        if scalar.data.dtype == bool:
            block.data = block.data.astype(bool)
        return block

    InterpreterBuilder.create_splat = create_splat
