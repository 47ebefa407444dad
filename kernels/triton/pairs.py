"""All pairwise ops, in one pass over tiles. A program owns BLOCK rows and sweeps their columns.

For a gradient it visits both triangles. In exchange it alone writes its rows' gradients, so there
are no atomics and every run gives the same bits.

The kernel runs twice. The fast pass takes the pairs that a Gram tile serves, and marks the
stretches of columns that had others. The EXACT pass returns to those stretches, if any. As one
kernel, the two would not fit in the registers.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import (
    INF,
    curvature_of,
    distance,
    distance_slope_in_c,
    from_bits,
)
from hyperbolic.kernels.triton.gram import centred_rows, fast_gaps, stat
from hyperbolic.kernels.triton.prepare import BOUND, SHARE, STATS, A
from hyperbolic.kernels.triton.repair import add_to_rows, repair_tile
from hyperbolic.kernels.triton.segments import BLOCK, locate, rows_at
from hyperbolic.kernels.triton.tasks import pass_block, tile_paths, visit
from hyperbolic.kernels.triton.types import Group, Pointer, Tile

_STRETCHES = tl.constexpr(62)  # per program, each with a bit in an int64
_CHUNK = tl.constexpr(16)


@triton.jit
def _weigh(
    x: Group, y: Group, i: Tile, j: Tile, gap2: Tile, is_fast: Tile, paths: Tile, matrix: Group,
    curvature: Group,
    TASK: tl.constexpr, SYMMETRIC: tl.constexpr, SQUARED: tl.constexpr, L2: tl.constexpr,
) -> Group:  # fmt: skip
    """The weights w of x_i - x_j, and per row: the loss, c's gradient, and that of log t."""
    a_ij = stat(x, i, A, 0.0)[:, None] * stat(y, j, A, 0.0)[None, :]
    t = tl.where(is_fast, gap2 * a_ij, 0.0)
    d, slope = distance(t, curvature[0], curvature[1], curvature[2])
    value = d * d if SQUARED else d
    loss, weight = visit(value, paths, matrix, i[:, None], j[None, :], is_fast, TASK, SYMMETRIC, L2)
    grad_d = 2 * d * weight if SQUARED else weight
    grad_t = grad_d * slope
    shares = stat(x, i, SHARE, 0.0)[:, None] + stat(y, j, SHARE, 0.0)[None, :]
    of_c = grad_d * distance_slope_in_c(t, d, slope, curvature[0]) + grad_t * t * shares
    of_c = tl.where(is_fast, of_c, 0.0)
    return 2 * grad_t * a_ij, tl.sum(loss, 1), tl.sum(of_c, 1), tl.sum(grad_t * t, 1)


@triton.jit
def _finish_gradient(
    x: Group, i: Tile, x_rows: Pointer, grad_rows: Pointer, width: Tile, weight_sum: Tile,
    radial: Tile, pulled: Tile, scale: Tile,
) -> None:  # fmt: skip
    """The fast pairs give row i weight_sum x'_i - pulled + radial x_i, where x' is centred."""
    is_fast = stat(x, i, BOUND, INF) < INF
    add_to_rows(grad_rows, is_fast, 0, width, -scale * pulled)
    for at in range(0, width, _CHUNK):
        column = at + tl.arange(0, _CHUNK)[None, :]
        point = tl.load(x_rows[:, None] + column, is_fast[:, None] & (column < width), 0.0)
        total = weight_sum[:, None] * centred_rows(x, i, at, _CHUNK)
        total += radial[:, None] * point.to(tl.float32)
        add_to_rows(grad_rows, is_fast, at, width, scale * total)


@triton.jit
def _pull(w: Tile, y: Group, j: Tile, at: Tile, BLOCK_D: tl.constexpr) -> Tile:
    return tl.dot(w, centred_rows(y, j, at, BLOCK_D), input_precision="tf32x3")


@triton.jit(
    do_not_specialize=[
        "segments", "x_size", "y_size", "splits", "divisor", "k", "c_bits", "floor_bits",
        "matrix_batch", "matrix_row", "matrix_column",
    ],
    do_not_specialize_on_alignment=["lengths_ptr", "offsets_ptr", "order_ptr", "matrix_ptr"],
)  # fmt: skip
def pair_kernel(
    x_ptr: Pointer, x_centred_ptr: Pointer, x_stats_ptr: Pointer, x_norm2_ptr: Pointer,
    y_ptr: Pointer, y_centred_ptr: Pointer, y_stats_ptr: Pointer, y_norm2_ptr: Pointer,
    matrix_ptr: Pointer, matrix_batch: tl.int64, matrix_row: tl.int64, matrix_column: tl.int64,
    loss_ptr: Pointer, grad_ptr: Pointer, grad_c_ptr: Pointer, marks_ptr: Pointer,
    segments: tl.int64, x_size: tl.int64, y_size: tl.int64,
    splits: Tile, divisor: tl.int64, k: Tile,
    width: Tile, padded_width: Tile, lengths_ptr: Pointer, offsets_ptr: Pointer, order_ptr: Pointer,
    c_ptr: Pointer, c_bits: tl.int64, floor_bits: tl.int64,
    TASK: tl.constexpr, SYMMETRIC: tl.constexpr, SQUARED: tl.constexpr, L2: tl.constexpr,
    BLOCK_D: tl.constexpr, WIDE: tl.constexpr, COLUMNS: tl.constexpr, EXACT: tl.constexpr,
) -> None:  # fmt: skip
    """Each of a slot's `splits` programs has a share of the columns, and its own copy of `grad`.

    float64 has no centred points and no fast pass: every pair is exact.
    """
    HAS_GRAM: tl.constexpr = x_centred_ptr is not None
    program = tl.program_id(0)
    slot, split = (program // splits).to(tl.int64), program % splits
    segment, x_start, rows, first_row, is_sound = locate(
        slot, segments, x_size, lengths_ptr, offsets_ptr
    )
    y_start, columns = x_start, rows
    if not SYMMETRIC:
        y_start, columns = segment * y_size, y_size.to(tl.int32)
    x_stats, y_stats = x_stats_ptr + x_start * STATS, y_stats_ptr + y_start * STATS
    if HAS_GRAM:
        x = x_centred_ptr + x_start * padded_width, x_stats, rows, padded_width
        y = y_centred_ptr + y_start * padded_width, y_stats, columns, padded_width
    corner = x_stats if matrix_ptr is None else matrix_ptr + segment * matrix_batch
    if TASK == "nearest":
        corner += 2 * k * split
    matrix = corner, matrix_row, matrix_column, k
    c = curvature_of(c_ptr, c_bits)
    root = tl.sqrt(c + 2.0**-100)
    curvature = c.to(tl.float32), root.to(tl.float32), (1 / root).to(tl.float32)
    scale = tl.full((), 1, tl.float64)
    if loss_ptr is not None:
        words = tl.maximum(rows, 1).to(tl.float64)
        pairs = words * words * tl.maximum(divisor, 1).to(tl.float64)
        scale = tl.where(is_sound, 1 / pairs, float("nan"))

    i = first_row + tl.arange(0, BLOCK)
    x_row = rows_at(order_ptr, x_start, rows, i)
    grad_rows = None if grad_ptr is None else grad_ptr + (split * segments * x_size + x_row) * width
    loss, grad_c = tl.zeros((BLOCK,), tl.float64), tl.zeros((BLOCK,), tl.float64)
    if order_ptr is not None:
        is_stray = (i < rows) & (tl.load(order_ptr + x_start + i, i < rows, 0) != x_row)
        loss = tl.where(is_stray, float("nan"), loss)
    weight_sum, radial = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    pulled = tl.zeros((BLOCK, BLOCK_D), tl.float32)
    marks = tl.full((), -1 if EXACT else 0, tl.int64)
    if EXACT and HAS_GRAM:
        marks = tl.load(marks_ptr + program)
    new_marks = tl.zeros((BLOCK,), tl.int64)

    blocks = tl.where((first_row < rows) & ((marks != 0) | (not EXACT)), tl.cdiv(columns, BLOCK), 0)
    home = first_row // BLOCK if SYMMETRIC else 0  # The sweep starts on the diagonal.
    between = tl.full((), INF, tl.float32)
    for step in range(split, blocks - home if TASK == "distances" else blocks, splits):
        block_start = tl.where(step < blocks - home, home + step, blocks - 1 - step) * BLOCK
        mark = tl.full((), 1, tl.int64) << (tl.cast(step, tl.int64) * _STRETCHES // blocks)
        block_end = tl.minimum(block_start + BLOCK, columns)
        if EXACT:
            block_end = tl.where((marks & mark) != 0, block_end, block_start)
        for first_column in tl.range(block_start, block_end, COLUMNS, disable_licm=True):
            j = first_column + tl.arange(0, COLUMNS)
            is_slow = (i < rows)[:, None] & (j < columns)[None, :]
            if HAS_GRAM:
                gap2, is_fast = fast_gaps(x, y, i, j, SYMMETRIC)
                is_slow &= ~is_fast
            paths = tl.zeros((BLOCK, COLUMNS), tl.float32)
            if TASK == "tree_loss":
                paths = tile_paths(x_stats, rows, first_row, j, block_start, between)
            if EXACT:
                x_rows, xx_ptr = x_ptr + x_row * width, x_norm2_ptr + x_start + i
                own = x_rows, xx_ptr, i, width, c, from_bits(floor_bits), scale
                other = y_ptr, y_norm2_ptr, y_start, columns, first_column
                sums = repair_tile(
                    is_slow, paths, own, other, grad_rows, order_ptr, matrix,
                    TASK, SYMMETRIC, SQUARED, L2,
                )  # fmt: skip
                loss, grad_c = loss + sums[0], grad_c + sums[1]
            else:
                new_marks |= tl.max(is_slow.to(tl.int32), 1).to(tl.int64) * mark
                w, terms, of_c, of_log_t = _weigh(
                    x, y, i, j, gap2, is_fast, paths, matrix, curvature,
                    TASK, SYMMETRIC, SQUARED, L2,
                )  # fmt: skip
                loss, grad_c = loss + terms.to(tl.float64), grad_c + of_c.to(tl.float64)
                if grad_ptr is not None:
                    weight_sum, radial = weight_sum + tl.sum(w, 1), radial + of_log_t
                    if WIDE:
                        for at in range(0, padded_width, BLOCK_D):
                            part = -scale.to(tl.float32) * _pull(w, y, j, at, BLOCK_D)
                            add_to_rows(grad_rows, i < rows, at, width, part)
                    else:
                        pulled += _pull(w, y, j, 0, BLOCK_D)
        if TASK == "tree_loss":
            between = pass_block(x_stats, rows, first_row, block_start, between)

    if not EXACT:
        bit = tl.arange(0, 64).to(tl.int64)
        is_marked = tl.max(new_marks[:, None] >> bit[None, :] & 1, 0)
        tl.store(marks_ptr + program, tl.sum(is_marked << bit, 0))
        if grad_ptr is not None:
            radial *= 2 * curvature[0] * stat(x, i, A, 0.0)
            _finish_gradient(
                x, i, x_ptr + x_row * width, grad_rows, width,
                weight_sum, radial, pulled, scale.to(tl.float32),
            )  # fmt: skip
    share = 0.5 * scale if SYMMETRIC else scale
    if loss_ptr is not None:
        _record(loss_ptr + program, share * tl.sum(loss, 0), EXACT and HAS_GRAM)
    if grad_c_ptr is not None:
        _record(grad_c_ptr + program, share * tl.sum(grad_c, 0), EXACT and HAS_GRAM)


@triton.jit
def _record(pointer: Pointer, value: Tile, ADD: tl.constexpr) -> None:
    tl.store(pointer, tl.load(pointer) + value if ADD else value)
