"""A named case for each branch of the GPU kernels, as measured by their line coverage.

Each runs on the current back end, and holds it to the reference one element or one row at a time,
so that a fault in a rare branch cannot hide in a norm.
"""

# Importing these modules adds their cases to CASES.
from tests.gpu.branches import distances, layers, losses, rows, searches, softmaxes, steps
from tests.gpu.branches.common import CASES

__all__ = [
    "ACROSS_TILES",
    "CASES",
    "distances",
    "layers",
    "losses",
    "rows",
    "searches",
    "softmaxes",
    "steps",
]

# The cases that cross the edges of tiles, and so depend on the tuning table's `tile_columns`.
ACROSS_TILES = ["softmax", "a tree across blocks", "one set across blocks", "wide points"]
ACROSS_TILES += ["a tree splits its columns", "exact pairs in several tiles", "ranks"]
ACROSS_TILES += ["tree softmax"]
