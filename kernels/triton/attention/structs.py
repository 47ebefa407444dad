"""The arguments of attention's kernels, and the limits beyond which a row needs float64."""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import Curvature, fast_curvature
from hyperbolic.kernels.triton.scalars import (
    INF,
    Scalar,
    SpaceArgument,
    decode,
    read_scalar,
    read_space,
)
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile

# These repeat `AttentionLimits` of csrc/ops/attention.h, which explains them.
LOGIT_SIZE = tl.constexpr(512)
LARGEST_LOGIT = tl.constexpr(128)
CANCELLATION = tl.constexpr(12)
HIDING_BIAS = tl.constexpr(-8192)
HIDDEN_NORM2 = tl.constexpr(2.0**-46)
MOST_NORM2_IN_FLOAT64 = tl.constexpr(1e150)
CLOSE_IN_FLOAT32, CLOSE_IF_STEEP = tl.constexpr(2.0**-8), tl.constexpr(2.0**-16)
STEEP_LOGIT = tl.constexpr(2.0**31)
# These differ from it. A row that needs float64 also has its backward pass in float64 here.
GRADIENT_ERROR = tl.constexpr(1e-4)  # It holds for every gradient.
CLOSE_IN_FLOAT64 = tl.constexpr(2.0**-36)  # It holds for both scores.
LEAST_WIDTH = 16  # Tensor cores round a narrower product no better than one of this width.
HUGE = tl.constexpr(2.0**60)  # It bounds |x|², c|x|², c and scale², so t (1 + c t) fits float32.

# A pass over points takes this many in each program, and so does a fast pass over pairs.
BLOCK = tl.constexpr(64)

# A point has these attributes for each item, since they depend on c. A point that is out of
# range has those of the origin, and the unit 0. In float64 every other unit is 1.
UNIT, HEIGHT, PER_HEIGHT, RISE = map(tl.constexpr, range(4))
MARKED_RISE = tl.constexpr(4)  # This is NaN for such a point, and for the key of such a value.
KLEIN_NORM = tl.constexpr(5)  # |x| / height
ATTRIBUTES = tl.constexpr(6)
# A row's seed is the gradient of its sum S. Beside a unit, it has the gradients of T and of the
# weights' total, that of c with the sums held fixed, and the row's largest logit.
OF_HEIGHT, OF_TOTAL, OF_C, LARGEST = map(tl.constexpr, range(1, 5))
# In float64 this is 0 if one key has all of the row's weight, and 1 otherwise. The gradients of
# that row's logits would be nothing but rounding, which a huge point magnifies.
LOGIT_FACTOR = tl.constexpr(5)


class Plan(NamedTuple):
    """What the kernels are compiled for."""

    width: int  # D
    value_width: int  # E
    chunk: int
    is_wide: bool  # whether D or E exceeds a chunk
    is_distance: bool
    has_dense_mask: bool  # whether the mask has the stride 1 along the keys
    is_exact: bool  # whether the launch computes in float64
    own: int  # A program of a pass over pairs holds this many points,
    others: int  # and visits this many at a time.
    stages: int
    run: int  # The forward pass adds up this many keys before it adds them to the rest.
    gives_float64: bool
    root_width: float  # A logit's rounding error grows with this.
    slack: int


class Points(NamedTuple):
    """A batch of queries, keys, values or seeds. The arrays that we make are padded to BLOCK."""

    coordinates: Pointer
    item_stride: Encoded  # Both strides count whole points.
    point_stride: Encoded
    count: Encoded
    sharers: Encoded  # This many consecutive items have the same points.
    halves: Pointer  # (items / sharers, count, 2, width in whole chunks), or None for float64
    singles: Pointer  # (items, ATTRIBUTES, count) in float32, or None for float64
    doubles: Pointer  # the same in float64


class Mask(NamedTuple):
    entries: Pointer  # It is None if there is no mask.
    matrix_stride: Encoded
    row_stride: Encoded
    key_stride: Encoded
    matrices: Encoded
    run: Encoded


class Problem(NamedTuple):
    x: Points
    k: Points
    v: Points
    mask: Mask
    scale: Scalar
    space: SpaceArgument
    lead: Encoded  # Row i sees only the keys before i + lead, so this is 1 for a causal mask.
    retakes: Pointer  # the lists of `retakes.py`, or None if the launch takes every row


class Head(NamedTuple):
    """An item's numbers, in the dtype of the launch."""

    scale: Tile
    c: Tile
    curvature: Curvature
    mask_offset: Tile


@triton.jit
def working(values: Tile, PLAN: tl.constexpr) -> Tile:
    """Convert the values to the dtype of the launch."""
    return values.to(tl.float64 if PLAN.is_exact else tl.float32)


@triton.jit
def zeros(COLUMNS: tl.constexpr, PLAN: tl.constexpr) -> Tile:
    """Return a row of zeros for each of a program's own points."""
    return tl.full((PLAN.own, COLUMNS), 0.0, tl.float64 if PLAN.is_exact else tl.float32)


@triton.jit
def row_sums(values: Tile) -> Tile:
    return tl.sum(values, 1, keep_dims=True)


@triton.jit
def read_head(problem: Problem, item: Tile, PLAN: tl.constexpr) -> Head:
    """The host cannot check a scale on the device, so a bad one becomes NaN, as a bad c does."""
    space, scale = read_space(problem.space, item), read_scalar(problem.scale, item)
    scale = tl.where((scale >= 0) & (scale < INF), scale, float("nan"))
    mask = problem.mask
    matrix = item // decode(mask.run) % decode(mask.matrices)
    return Head(
        working(scale, PLAN), working(space.c, PLAN), fast_curvature(space),
        matrix * decode(mask.matrix_stride),
    )  # fmt: skip


@triton.jit
def place(count: Encoded, COUNT: tl.constexpr, parts: Tile) -> tuple[Tile, Tile, Tile]:
    """Return this program's item or group, its first point, and its part of their work.

    The last points come first, since under a causal mask the last rows take longest.
    """
    program, tiles = tl.program_id(0), tl.cdiv(decode(count).to(tl.int32), COUNT)
    tile = program // parts
    return (tile // tiles).to(tl.int64), (tiles - 1 - tile % tiles) * COUNT, program % parts
