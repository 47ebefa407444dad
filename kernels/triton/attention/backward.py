"""The backward pass: each row's seed, and from it the gradients of the queries and of the keys.

The two kernels over pairs compute the same weights, so that each gradient is summed by the one
program that owns it. In float32, both also leave the margins that `retakes.py` judges.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.attention import panels, prepare, retakes, scores, structs
from hyperbolic.kernels.triton.attention.panels import Panel, attribute, load_panel, view_of
from hyperbolic.kernels.triton.attention.retakes import Margins
from hyperbolic.kernels.triton.attention.scores import Pairs, Pull
from hyperbolic.kernels.triton.attention.structs import (
    BLOCK,
    HEIGHT,
    KLEIN_NORM,
    OF_HEIGHT,
    PER_HEIGHT,
    RISE,
    Head,
    Points,
    Problem,
    row_sums,
    zeros,
)
from hyperbolic.kernels.triton.scalars import INF, decode, read_space
from hyperbolic.kernels.triton.tiles import folded, load_folded, store_folded, sum_folded, widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile

# In float32, a term of a gradient is taken to be off by the first fraction of itself, and a score
# by the second fraction of its size.
_ROUNDING, _SCORE_ROUNDING = tl.constexpr(2.0**-21), tl.constexpr(2.0**-23)


class Gradients(NamedTuple):
    """The last three are None if they are not wanted."""

    x: Pointer
    k: Pointer
    v: Pointer
    bias: Pointer
    scale: Pointer  # (B, N) in float64: each row's part
    c: Pointer  # the same


class _Weighed(NamedTuple):
    weight: Tile
    grad_logit: Tile
    terms: Tile  # the size of the terms of `grad_logit`


class _RowSums(NamedTuple):
    """What a row adds up besides its pull. The compiler drops those that are not used."""

    grad_scale: Tile
    grad_c: Tile
    residual: Tile  # the sum of the logits' gradients, which would be 0 without rounding
    terms2: Tile  # the sum of their terms' squares
    grad_logit2: Tile
    total: Tile  # of the weights
    # The rest are weighted sums. A lever is the size of the terms by which a logit's gradient
    # enters another gradient.
    score: Tile
    per_c: Tile  # the logit's derivative in c
    size: Tile
    x_lever: Tile
    k_lever: Tile
    c_lever: Tile


@triton.jit
def attention_seeds_kernel(
    problem: Problem, seeds: Points, grad: Points, midpoints: Pointer, statistics: Pointer,
    totals: Pointer, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Write the gradients of each row's sums. Float32 gives no weight to a row that it left out."""
    item, first, _ = structs.place(problem.x.count, BLOCK, 1)
    taken = retakes.rows_taken(problem, item)
    if first >= taken:
        return
    rows = retakes.rows_at(problem, item, first, taken, BLOCK, PLAN)
    row, is_row = rows.index[:, None], rows.is_row[:, None]
    view = view_of(seeds, item, PLAN.value_width, PLAN)
    incoming = view_of(grad, item, PLAN.value_width, PLAN)
    at = item * view.count + row
    largest = tl.load(statistics + 2 * at, is_row, 0.0)
    per_n = widen(tl.load(statistics + 2 * at + 1, is_row, 0.0))
    is_kept = is_row if PLAN.is_exact else is_row & (per_n >= 0)
    per_n, results = tl.where(is_kept, per_n, 0.0), midpoints + at * PLAN.value_width

    oo, a, gg = tl.zeros_like(per_n), tl.zeros_like(per_n), tl.zeros_like(per_n)
    for offset in range(0, PLAN.value_width, PLAN.chunk):
        column = offset + folded(PLAN.chunk)
        o = widen(load_folded(results + column, is_kept & (column < PLAN.value_width)))
        g = widen(prepare.load_points(incoming, row, column))
        oo, a, gg = oo + sum_folded(o * o), a + sum_folded(g * o), gg + sum_folded(g * g)
    c = read_space(problem.space, item).c
    # Where rounding hid n, the result was the plain mean S / total.
    is_mean = c * oo * structs.HIDDEN_NORM2 > 1
    of_total, a = tl.where(is_mean, -a * per_n, 0.0), tl.where(is_mean, 0.0, a)
    unit, per_unit = prepare.unit_of((gg + c * a * a * (2 + c * oo)) * per_n * per_n)

    for offset in range(0, PLAN.value_width, PLAN.chunk):
        column = offset + folded(PLAN.chunk)
        is_there = is_kept & (column < PLAN.value_width)
        o = widen(load_folded(results + column, is_there))
        seed = (widen(prepare.load_points(incoming, row, column)) + c * a * o) * per_n
        if PLAN.is_exact:
            store_folded(view.coordinates + row * view.stride + column, seed, is_there)
        else:
            prepare.store_halves(view, row, column, seed.to(tl.float32) * per_unit)
    to, step = view.attributes + row, view.padded_count
    is_written = is_row if PLAN.is_exact else row >= 0  # Float32 reads the padding too.
    tl.store(to + structs.UNIT * step, 1.0 if PLAN.is_exact else unit, is_written)
    tl.store(to + OF_HEIGHT * step, -a * tl.sqrt(1 + c * oo) * per_n, is_written)
    tl.store(to + structs.OF_TOTAL * step, of_total, is_written)
    tl.store(to + structs.OF_C * step, 0.5 * a * oo, is_written)
    tl.store(to + structs.LARGEST * step, tl.where(is_kept, largest, INF), is_written)
    if PLAN.is_exact:
        tl.store(to + structs.LOGIT_FACTOR * step, tl.load(totals + at) != 1, is_row)


@triton.jit
def _weigh(pairs: Pairs, dots: Tile, seeds: Panel, v: Panel, PLAN: tl.constexpr) -> _Weighed:
    """`dots` has the products of the seeds with the values."""
    excess = pairs.logit - attribute(seeds, structs.LARGEST)
    of_height = attribute(seeds, OF_HEIGHT) * attribute(v, HEIGHT)
    grad_weight = dots + of_height
    if PLAN.is_exact:
        # A huge logit could overflow, if this kernel rounded it otherwise than the forward one.
        excess = tl.where(excess > 1, 1.0, excess)
        grad_weight += attribute(seeds, structs.OF_TOTAL)
        grad_weight *= attribute(seeds, structs.LOGIT_FACTOR)
    weight = scores.exp(excess)
    return _Weighed(weight, weight * grad_weight, weight * (tl.abs(dots) + tl.abs(of_height)))


@triton.jit
def _add_row_sums(
    sums: _RowSums, weighed: _Weighed, pairs: Pairs, x: Panel, k: Panel, seeds: Panel, v: Panel,
    head: Head, WITH_C: tl.constexpr,
) -> _RowSums:  # fmt: skip
    weight, grad_logit, terms = weighed
    score, grad_c, per_c, c_lever = pairs.score, sums.grad_c, sums.per_c, sums.c_lever
    if WITH_C:
        bend = 0.25 * score.slope * attribute(x, PER_HEIGHT) * attribute(k, PER_HEIGHT) * pairs.drop
        norm = attribute(v, KLEIN_NORM)
        of_values = row_sums(weight * (0.5 * norm * norm * attribute(v, HEIGHT)))
        fall = bend * pairs.drop - score.slope_in_c  # This is minus the score's derivative in c.
        per_c += head.scale * row_sums(weight * fall)
        grad_c += head.scale * row_sums(grad_logit * fall)
        grad_c += attribute(seeds, OF_HEIGHT) * of_values
        rises = attribute(x, RISE) + attribute(k, RISE)
        c_lever += row_sums(weight * (tl.abs(bend) * rises + tl.abs(score.slope_in_c)))
    lever = weight * score.slope * (attribute(x, KLEIN_NORM) + attribute(k, KLEIN_NORM))
    return _RowSums(
        sums.grad_scale - row_sums(grad_logit * score.d),
        grad_c,
        sums.residual + row_sums(grad_logit),
        sums.terms2 + row_sums(terms * terms),
        sums.grad_logit2 + row_sums(grad_logit * grad_logit),
        sums.total + row_sums(weight),
        sums.score + row_sums(weight * score.d),
        per_c,
        sums.size + row_sums(weight * tl.where(pairs.size < INF, pairs.size, 0.0)),
        sums.x_lever + row_sums(lever * attribute(k, HEIGHT)),
        sums.k_lever + row_sums(lever),
        c_lever,
    )


@triton.jit
def _mean_residual(sums: _RowSums) -> Tile:
    """Return the multiple of the weights by which the logits' gradients are too large."""
    return sums.residual / tl.where(sums.total > 0, sums.total, 1.0)


@triton.jit
def _grad_scale(sums: _RowSums) -> Tile:
    return sums.grad_scale + _mean_residual(sums) * sums.score


@triton.jit
def _squares(values: Tile) -> Tile:
    return tl.sum(widen(values) * widen(values))


@triton.jit
def _allowance(norm2: Tile, PLAN: tl.constexpr) -> Tile:
    """Return the square of the error that a gradient with this squared norm may have."""
    return norm2 * (structs.GRADIENT_ERROR * structs.GRADIENT_ERROR * PLAN.slack * PLAN.slack)


@triton.jit
def _store_margins(
    margins: Margins, gradients: Gradients, sums: _RowSums, grad_x: Tile, x: Panel, seeds: Panel,
    head: Head, is_first_chunk: Tile, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """A sum over the rows may be small by chance, so it is judged by the norm of its parts."""
    error = tl.abs(sums.residual) + _ROUNDING * tl.sqrt(sums.terms2)
    per_lever = error / tl.maximum(sums.total, 1.0)
    per_point_lever = tl.where(is_first_chunk, 0.5 * head.scale * per_lever, 0.0)
    for_x = _allowance(_squares(grad_x), PLAN) - _squares(per_point_lever * sums.x_lever)
    for_k = -_squares(per_point_lever * sums.k_lever * attribute(x, HEIGHT))
    for_logits, for_scale, for_c = 0.0, 0.0, 0.0
    if gradients.bias is not None or gradients.scale is not None:
        for_logits = _allowance(tl.sum(widen(sums.grad_logit2)), PLAN) - _squares(error)
    if gradients.scale is not None:
        score_error = _SCORE_ROUNDING * sums.size / tl.maximum(sums.total, 1.0)
        for_scale = _allowance(_squares(_grad_scale(sums)), PLAN)
        for_scale -= _squares(score_error * tl.sqrt(sums.grad_logit2))
    if gradients.c is not None:
        of_result = _ROUNDING * tl.abs(attribute(seeds, structs.OF_C))
        for_c = _allowance(_squares(sums.grad_c), PLAN)
        for_c -= _squares(head.scale * per_lever * sums.c_lever + of_result)
    to, step = margins.of_queries + tl.program_id(0), decode(margins.query_programs)
    tl.store(to + retakes.FOR_X * step, for_x)
    tl.store(to + retakes.FOR_K * step, for_k)
    tl.store(to + retakes.FOR_LOGITS * step, for_logits)
    tl.store(to + retakes.FOR_SCALE * step, for_scale)
    tl.store(to + retakes.FOR_C * step, for_c)


@triton.jit
def attention_queries_kernel(
    problem: Problem, seeds: Points, gradients: Gradients, margins: Margins, chunks: Encoded,
    PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Write the gradients that belong to a row: those of its query and bias, the scale and c."""
    item, first, part = structs.place(problem.x.count, PLAN.own, decode(chunks).to(tl.int32))
    offset, taken = part * PLAN.chunk, retakes.rows_taken(problem, item)
    if first >= taken:
        return
    rows = retakes.rows_at(problem, item, first, taken, PLAN.own, PLAN)
    head = structs.read_head(problem, item, PLAN)
    x = load_panel(view_of(problem.x, item, PLAN.width, PLAN), first, rows.index, 0, True, PLAN)
    of_rows = view_of(seeds, item, PLAN.value_width, PLAN)
    seed = load_panel(of_rows, first, rows.index, 0, True, PLAN)
    keys = view_of(problem.k, item, PLAN.width, PLAN)
    values = view_of(problem.v, item, PLAN.value_width, PLAN)
    at, is_row, none = item * x.view.count + x.at, rows.is_row[:, None], zeros(1, PLAN)

    pull = Pull(none, zeros(PLAN.chunk, PLAN))
    of_weights = pull  # This is the pull that the weights would give as the logits' gradients.
    grad_c = attribute(seed, structs.OF_C)
    sums = _RowSums(none, grad_c, none, none, none, none, none, none, none, none, none, none)
    for tile in tl.range(0, tl.cdiv(tl.max(rows.keys), PLAN.others), num_stages=PLAN.stages):
        first_key = tl.cast(tile, tl.int32) * PLAN.others
        key = first_key + tl.arange(0, PLAN.others)
        k = load_panel(keys, first_key, key, offset, False, PLAN)
        v = load_panel(values, first_key, key, 0, False, PLAN)
        sight = scores.sight_of(problem.mask, head, x.at, rows.keys[:, None], k.at, PLAN)
        pairs = scores.measure(x, k, panels.dots(x, k, PLAN), sight, head, RISE, PLAN)
        weighed = _weigh(pairs, panels.dots(seed, v, PLAN), seed, v, PLAN)
        if gradients.bias is not None:
            to = gradients.bias + at * keys.count + k.at
            tl.store(to, weighed.grad_logit, sight.is_seen & (offset == 0))
        sums = _add_row_sums(sums, weighed, pairs, x, k, seed, v, head, gradients.c is not None)
        pull = scores.add_pull(pull, weighed.grad_logit, pairs, x, k, head, offset, False, PLAN)
        if PLAN.is_exact:
            of_weights = scores.add_pull(
                of_weights, weighed.weight, pairs, x, k, head, offset, False, PLAN
            )

    if PLAN.is_exact:  # If the keys and the values are both tight clusters, the residual shows.
        mean = _mean_residual(sums)
        pull = Pull(pull.along - mean * of_weights.along, pull.toward - mean * of_weights.toward)
    column = offset + tl.arange(0, PLAN.chunk)[None, :]
    along = panels.multiple(pull.along * attribute(x, PER_HEIGHT), x.view, x.at, column, PLAN)
    grad_x = 0.5 * (along - pull.toward)
    tl.store(gradients.x + at * PLAN.width + column, grad_x, is_row & (column < PLAN.width))
    if gradients.scale is not None:
        tl.store(gradients.scale + at, _grad_scale(sums), is_row & (offset == 0))
    if gradients.c is not None:
        grad_c = sums.grad_c - _mean_residual(sums) * sums.per_c
        tl.store(gradients.c + at, grad_c, is_row & (offset == 0))
    if not PLAN.is_exact:
        _store_margins(margins, gradients, sums, grad_x, x, seed, head, offset == 0, PLAN)


@triton.jit
def _store_gradient(
    to: Pointer, gradient: Tile, view: panels.View, group: Tile, key: Tile, column: Tile,
    adds: Tile,
) -> None:  # fmt: skip
    at = to + (group * view.count + key) * view.width + column
    is_there = (key < view.count) & (column < view.width)
    if adds:
        gradient += tl.load(at, is_there, 0.0).to(gradient.dtype)
    tl.store(at, gradient, is_there)


@triton.jit
def attention_keys_kernel(
    problem: Problem, seeds: Points, gradients: Gradients, margins: Margins, chunks: Encoded,
    PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Write the gradients of some keys and values, from all the items of their group.

    An exact launch adds to what the fast one wrote, unless it takes all of the group's rows.
    """
    group, mirrored, part = structs.place(problem.k.count, PLAN.own, decode(chunks).to(tl.int32))
    # Under a causal mask it is the first keys that take longest.
    first = (decode(problem.k.count).to(tl.int32) - 1) // PLAN.own * PLAN.own - mirrored
    offset, sharers = part * PLAN.chunk, decode(problem.k.sharers)
    adds = tl.full((), 0, tl.int1)
    if problem.retakes is not None:
        listed = tl.full((), 0, tl.int64)
        for item in range(group * sharers, (group + 1) * sharers):
            listed += retakes.rows_taken(problem, item)
        if listed == 0:
            return
        adds = listed < sharers * decode(problem.x.count)

    key, first_row = first + tl.arange(0, PLAN.own), tl.maximum(first + 1 - decode(problem.lead), 0)
    of_key, toward = zeros(1, PLAN), zeros(PLAN.chunk, PLAN)
    of_value, seed_sum = zeros(1, PLAN), zeros(PLAN.chunk, PLAN)
    for member in range(sharers):
        item = group * sharers + member
        head, taken = structs.read_head(problem, item, PLAN), retakes.rows_taken(problem, item)
        k = load_panel(view_of(problem.k, item, PLAN.width, PLAN), first, key, 0, True, PLAN)
        v = load_panel(view_of(problem.v, item, PLAN.value_width, PLAN), first, key, 0, True, PLAN)
        queries = view_of(problem.x, item, PLAN.width, PLAN)
        of_rows = view_of(seeds, item, PLAN.value_width, PLAN)
        pull, grad_height = Pull(zeros(1, PLAN), toward), zeros(1, PLAN)
        begin = retakes.taken_before(problem, item, first_row) // PLAN.others
        for tile in tl.range(begin, tl.cdiv(taken, PLAN.others), num_stages=PLAN.stages):
            start = tl.cast(tile, tl.int32) * PLAN.others
            rows = retakes.rows_at(problem, item, start, taken, PLAN.others, PLAN)
            x = load_panel(queries, start, rows.index, offset, False, PLAN)
            seed = load_panel(of_rows, start, rows.index, offset, False, PLAN)
            sight = scores.sight_of(problem.mask, head, x.at, rows.keys[None, :], k.at, PLAN)
            pairs = scores.measure(x, k, panels.dots(k, x, PLAN), sight, head, RISE, PLAN)
            weighed = _weigh(pairs, panels.dots(v, seed, PLAN), seed, v, PLAN)
            grad_height += row_sums(weighed.weight * attribute(seed, OF_HEIGHT))
            seed_sum += panels.weighted_sum(weighed.weight, seed, PLAN)
            pull = scores.add_pull(pull, weighed.grad_logit, pairs, k, x, head, offset, True, PLAN)
        of_key, toward = of_key + pull.along * attribute(k, PER_HEIGHT), pull.toward
        of_value += head.c * grad_height * attribute(v, PER_HEIGHT)

    index, column = key[:, None], offset + tl.arange(0, PLAN.chunk)[None, :]
    keys = view_of(problem.k, group * sharers, PLAN.width, PLAN)
    values = view_of(problem.v, group * sharers, PLAN.value_width, PLAN)
    grad_k = 0.5 * (panels.multiple(of_key, keys, index, column, PLAN) - toward)
    grad_v = panels.multiple(of_value, values, index, column, PLAN) + seed_sum
    _store_gradient(gradients.k, grad_k, keys, group, index, column, adds)
    _store_gradient(gradients.v, grad_v, values, group, index, column, adds)
    if not PLAN.is_exact:
        norm2 = _squares(tl.where(column < PLAN.width, grad_k, 0.0))
        tl.store(margins.of_keys + tl.program_id(0), _allowance(norm2, PLAN))
