"""What the values in a Triton function are, for its annotations."""

from typing import TypeAlias

import triton.language as tl

Tile: TypeAlias = tl.tensor  # of any rank, so a scalar too
Pointer: TypeAlias = tl.tensor  # or a tile of them; a tensor on the host; None if it is not wanted
Sealed: TypeAlias = tl.tensor  # an integer as `seal` leaves it
Group: TypeAlias = tl.tuple  # a NamedTuple that only one choice of the pair engine knows, or None
