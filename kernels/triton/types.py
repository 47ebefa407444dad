"""What the values in a Triton function are, for its annotations."""

from typing import TypeAlias

import triton.language as tl

Tile: TypeAlias = tl.tensor  # of any rank, so a scalar too
Pointer: TypeAlias = tl.tensor  # one or a tile of them; None where the array is not wanted
Group: TypeAlias = tl.tuple
