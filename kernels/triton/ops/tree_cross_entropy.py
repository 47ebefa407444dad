"""`tree_cross_entropy` and its backward pass, on the pair engine (`pairs/__init__.py`).

`hyperbolic/_ops/tree_cross_entropy.py` defines the loss, which a finishing kernel (`softmax.py`)
computes from five statistics of each word. The first three are those of the online softmax in
`logsumexp.py`. The others are the sum of the word's target weights decay^(path length - 1), and the
sum of each times its pair's value.

The engine's target is the path length. It is 0 only on the diagonal, so the softmax, which counts
the pairs whose target is positive, leaves out each word's pair with itself.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton.formulas import add_compensated
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.ops.logsumexp import Logsumexp, exponent_rate, final_term
from hyperbolic.kernels.triton.ops.softmax import (
    POINTS,
    Loss,
    Results,
    WeightScale,
    merge_parts,
    prepare_statistics,
    read_temperature,
    store_results,
    weight_scale,
)
from hyperbolic.kernels.triton.pairs.choices import Reduction
from hyperbolic.kernels.triton.pairs.engine import Engine
from hyperbolic.kernels.triton.pairs.indexing import attribute, attribute_at, has_attributes
from hyperbolic.kernels.triton.pairs.layouts import packed
from hyperbolic.kernels.triton.pairs.structs import (
    BLOCK,
    FIRST_OF_TARGET,
    SMALL_BLOCK,
    Pairs,
    Segment,
    Work,
)
from hyperbolic.kernels.triton.scalars import (
    Scalar,
    decode,
    decode_float,
    encode,
    encode_float,
    scalar,
)
from hyperbolic.kernels.triton.targets.tree_paths import TreePaths
from hyperbolic.kernels.triton.types import Encoded, Pointer, Struct, Tile

# A Triton function can call a global function, but cannot look one up in a class.
_start_softmax, _add_to_softmax = Logsumexp.start, Logsumexp.add
_prepare_paths = TreePaths.prepare
# This is the index of the first attribute after those of `TreePaths`.
_FIRST_GIVEN = tl.constexpr(FIRST_OF_TARGET.value + TreePaths.ATTRIBUTES)
# This stands for -log2(0). It makes every weight but a neighbour's underflow to 0, whereas infinity
# would turn the neighbour's exponent of 0 into NaN.
_STEEPEST_RATE = 2048.0


class _Arguments(NamedTuple):
    temperature: Scalar
    decay_rate: Encoded  # the float -log2(decay)
    words: Encoded  # the number of words in all trees
    # The forward pass writes the statistics here, as (splits, 2 passes, 5, words) in float64. The
    # backward pass reads (3, words): each word's minimum, and the factors of its terms and of its
    # target weights. The words are in preorder.
    per_word: Pointer


class _Source(NamedTuple):
    depths: Pointer
    reduction: _Arguments


class _Statistics(NamedTuple):
    softmax: Struct  # the state of `Logsumexp`
    decay_rate: Tile
    weight: Tile  # the sum of the target weights
    weighted: Tile  # the sum of each target weight times its pair's value
    weight_error: Tile  # These are the rounding errors of the two sums so far.
    weighted_error: Tile


class _Rates(NamedTuple):
    softmax: Tile  # 1 / (temperature ln 2)
    decay: Tile  # -log2(decay)


@triton.jit
def _target_weights(pairs: Pairs, decay_rate: Tile) -> Tile:
    """Return decay^(path length - 1), which has a meaning only for a pair that counts."""
    return tl.exp2((1 - pairs.target.to(decay_rate.dtype)) * decay_rate)


@dataclass(frozen=True)
class TreeStatistics(Reduction):
    """Keeps the five statistics of each row. Each split stores its result for each pass."""

    is_double: bool  # whether the points, and so the statistics, are in float64

    @staticmethod
    @triton.jit
    def start(reduction: _Arguments, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> _Statistics:
        softmax = _start_softmax(reduction, DTYPE, PLAN)
        decay_rate = decode_float(reduction.decay_rate).to(softmax.rate.dtype)
        zeros = tl.zeros((BLOCK, 1), decay_rate.dtype)
        return _Statistics(softmax, decay_rate, zeros, zeros, zeros, zeros)

    @staticmethod
    @triton.jit
    def add(
        reduction: _Arguments, state: _Statistics, work: Work, pairs: Pairs, PLAN: tl.constexpr
    ) -> tuple[_Statistics, Tile]:
        softmax, unread = _add_to_softmax(reduction, state.softmax, work, pairs, PLAN)
        counts = pairs.is_computed & (pairs.target > 0)
        weights = tl.where(counts, _target_weights(pairs, state.decay_rate), 0.0)
        products = tl.where(counts, weights * pairs.value.to(weights.dtype), 0.0)
        weight, weight_error = add_compensated(
            state.weight, state.weight_error, tl.sum(weights, 1, keep_dims=True)
        )
        weighted, weighted_error = add_compensated(
            state.weighted, state.weighted_error, tl.sum(products, 1, keep_dims=True)
        )
        sums = _Statistics(
            softmax, state.decay_rate, weight, weighted, weight_error, weighted_error
        )
        return sums, unread

    @staticmethod
    @triton.jit
    def store(
        reduction: _Arguments, state: _Statistics, work: Work, PASS: tl.constexpr,
        PLAN: tl.constexpr,
    ) -> None:  # fmt: skip
        i, words = work.first_row + tl.arange(0, BLOCK)[:, None], decode(reduction.words)
        at = reduction.per_word + (work.split * 2 + PASS) * 5 * words + work.rows.start + i
        is_word = i < work.rows.count
        tl.store(at, state.softmax.minimum, is_word)
        tl.store(at + words, state.softmax.total, is_word)
        tl.store(at + 2 * words, state.softmax.moment, is_word)
        tl.store(at + 3 * words, state.weight, is_word)
        tl.store(at + 4 * words, state.weighted, is_word)


@triton.jit
def _load_given(reduction: _Arguments, tree: Segment, index: Tile, which: Tile) -> Tile:
    """Return, for these words, one of the three numbers that the backward pass is given."""
    at = reduction.per_word + which * decode(reduction.words) + tree.start + index
    return tl.load(at, index < tree.count, 0.0)


class PathsAndFactors(TreePaths):
    """Also copies the three numbers that each word is given into its attributes.

    All attributes of a tile are loaded from one address, so the fast pass needs fewer registers.
    """

    ATTRIBUTES = TreePaths.ATTRIBUTES + 3

    @staticmethod
    @triton.jit
    def prepare(source: _Source, segment: Segment, first: Tile, PLAN: tl.constexpr) -> None:
        _prepare_paths(source.depths, segment, first, PLAN)
        i = first + tl.arange(0, SMALL_BLOCK)[:, None]
        for which in tl.static_range(3):
            at = attribute_at(segment, i, _FIRST_GIVEN + which, PLAN)
            given = _load_given(source.reduction, segment, i, which)
            tl.store(at, given, has_attributes(segment, i))


@triton.jit
def _given(
    reduction: _Arguments, tree: Segment, index: Tile, which: Tile, PLAN: tl.constexpr
) -> Tile:
    if PLAN.reduction.is_double:  # An attribute has been rounded to float32.
        given = _load_given(reduction, tree, index, which)
    else:
        given = attribute(tree, index, _FIRST_GIVEN + which, PLAN)
    return given


@triton.jit
def _weights_from(
    reduction: _Arguments, tree: Segment, index: Tile, values: Tile, targets: Tile, rate: Tile,
    PLAN: tl.constexpr,
) -> Tile:  # fmt: skip
    """Return the gradient in the pairs' values of the losses of the words `index`.

    A term is finite even for a NaN value or minimum, so a word whose factors are 0 gives exactly 0.
    """
    terms = final_term(values, _given(reduction, tree, index, 0, PLAN), rate)
    weights = _given(reduction, tree, index, 1, PLAN) * terms
    return weights + _given(reduction, tree, index, 2, PLAN) * targets


@dataclass(frozen=True)
class TreeWeights(Reduction):
    """Weighs each pair by the gradients of the losses of both of its words."""

    is_double: bool
    SKIPS_ZERO_WEIGHTS = True
    scale = staticmethod(weight_scale)

    @staticmethod
    @triton.jit
    def start(reduction: _Arguments, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> _Rates:
        rate = exponent_rate(reduction.temperature, PLAN)
        return _Rates(rate, decode_float(reduction.decay_rate).to(rate.dtype))

    @staticmethod
    @triton.jit
    def add(
        reduction: _Arguments, rates: _Rates, work: Work, pairs: Pairs, PLAN: tl.constexpr
    ) -> tuple[_Rates, Tile]:
        rate, tree = rates.softmax, work.rows
        values, targets = pairs.value.to(rate.dtype), _target_weights(pairs, rates.decay)
        weights = _weights_from(reduction, tree, pairs.i, values, targets, rate, PLAN)
        weights += _weights_from(reduction, tree, pairs.j, values, targets, rate, PLAN)
        return rates, tl.where(pairs.is_computed & (pairs.target > 0), weights, 0.0)


@triton.jit
def tree_words_kernel(
    results: Results, layout: Struct, statistics: Pointer, given_parts: Encoded,
    given_temperature: Scalar, weights: Pointer, WORDS: tl.constexpr,
) -> None:  # fmt: skip
    """Finish a block of the words of a tree, whose loss is the mean over its words."""
    tree, words = packed.segment_of(layout, tl.program_id(0), WORDS), decode(layout.size)
    start, count, _, is_valid = packed.extent(layout, tree)
    before = tl.maximum(tl.program_id(0) - packed.first_block(layout, tree, WORDS), 0)
    i = before * WORDS + tl.arange(0, WORDS)
    at, is_word, parts = start + i, i < count, decode(given_parts)
    temperature = read_temperature(given_temperature)
    softmax = merge_parts(statistics + at, is_word, words, parts, temperature, 5)
    weight, weighted = tl.zeros((WORDS,), tl.float64), tl.zeros((WORDS,), tl.float64)
    for part in range(parts):
        weight += tl.load(statistics + (5 * part + 3) * words + at, is_word, 0.0)
        weighted += tl.load(statistics + (5 * part + 4) * words + at, is_word, 0.0)

    has_pairs = is_word & (count > 1)
    share = tl.where(is_valid, 1 / count.to(tl.float64), float("nan"))
    scale = share / temperature
    tl.store(weights + at, softmax.minimum, is_word)
    tl.store(weights + words + at, tl.where(has_pairs, -scale / softmax.total, 0.0), is_word)
    tl.store(weights + 2 * words + at, tl.where(has_pairs, scale / weight, 0.0), is_word)
    # This is the mean of (value - minimum) / temperature under the target's probabilities.
    excess = (weighted / weight - softmax.minimum) / temperature
    loss = tl.where(has_pairs, share * (excess + tl.log(softmax.total)), 0.0)
    slope = tl.where(has_pairs, scale * (softmax.mean_excess - excess), 0.0)
    store_results(results, at, is_word, loss, slope, has_pairs & (i == 0))


def _arguments(per_word: Tensor, temperature: float | Tensor, decay: float) -> _Arguments:
    decay_rate = encode_float(-math.log2(decay) if decay else _STEEPEST_RATE)
    return _Arguments(scalar(temperature), decay_rate, encode(per_word.shape[-1]), per_word)


def _engine(
    target: TreePaths, reduction: type[TreeStatistics | TreeWeights], *, order: Tensor,
    offsets: Tensor, **pairs: Any,
) -> Engine:  # fmt: skip
    return Engine(
        target, reduction(pairs["x"].dtype == torch.float64), layout=packed,
        indices=(offsets.contiguous(), order.contiguous()), segments=len(offsets) - 1, **pairs,
    )  # fmt: skip


@host_function
def tree_cross_entropy(
    *, depth: Tensor, temperature: float | Tensor, decay: float, statistics: Tensor, reduction: str,
    loss: Tensor, slopes: Tensor, weights: Tensor, **inputs: Any,
) -> None:  # fmt: skip
    """Write the loss, the slopes and the weights. Each split takes two parts of `statistics`."""
    engine = _engine(TreePaths(), TreeStatistics, target_source=depth.contiguous(), **inputs)
    # The engine is right with any number of splits. The op made room for those of one long tree,
    # and many short trees fill the device with fewer.
    splits = min(engine.splits(), len(statistics) // 2)
    prepare_statistics(statistics, inputs["x"])
    engine.visit((None, _arguments(statistics, temperature, decay)), splits)

    offsets, words = inputs["offsets"].contiguous(), statistics.shape[2]
    layout = packed.Arguments(encode(len(offsets) - 1), encode(words), offsets, None)
    Loss(reduction, loss, slopes, 0.0).finish(
        tree_words_kernel, packed.count_blocks(len(offsets) - 1, words, POINTS),
        layout, statistics, encode(2 * splits), scalar(temperature), weights, POINTS,
    )  # fmt: skip


@host_function
def tree_cross_entropy_backward(
    *, depth: Tensor, temperature: float | Tensor, decay: float, weights: Tensor,
    grad: Tensor | None, slopes: Tensor | None, grad_x: Tensor | None, grad_c: Tensor | None,
    **inputs: Any,
) -> None:  # fmt: skip
    """Write the gradients, given the three numbers of each word that `_Arguments` describes."""
    reduction = _arguments(weights.contiguous(), temperature, decay)
    source = _Source(depth.contiguous(), reduction)
    engine = _engine(PathsAndFactors(), TreeWeights, target_source=source, **inputs)
    lacking = WeightScale(grad, slopes)
    engine.gradients((None, reduction), grad_x=grad_x, grad_c=grad_c, merging=lacking)
