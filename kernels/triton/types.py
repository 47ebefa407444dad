"""Names for the values in a Triton function. They serve only its annotations."""

from typing import TypeAlias

import triton.language as tl

Tile: TypeAlias = tl.tensor  # It may have any rank, so a scalar is one too.
# The host passes a tensor for a pointer, or None if the array is absent or not wanted.
Pointer: TypeAlias = tl.tensor
Encoded: TypeAlias = tl.tensor  # This is an integer as `scalars.encode` returns it.
# The fields of this named tuple are known only to one geometry, layout, target or reduction.
Struct: TypeAlias = tl.tuple
