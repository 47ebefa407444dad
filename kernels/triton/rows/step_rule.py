"""Passes the rule of an optimiser's step (`ops/step.py`) to a kernel, where it becomes a `Rule`.

The kernel reads the count of steps and any learning rate in a tensor, so that each replay of a CUDA
graph finds their current values.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.steps import StepRule
from hyperbolic.kernels.triton.rows.step_table import pointer_to
from hyperbolic.kernels.triton.scalars import decode_float, encode_float
from hyperbolic.kernels.triton.types import Encoded, Pointer, Struct, Tile


class Rule(NamedTuple):
    """A `StepRule` in float64, with the learning rate and Adam's bias corrections applied."""

    weight_decay: Tile
    momentum_decay: Tile
    gradient_weight: Tile
    gradient_rate: Tile
    momentum_rate: Tile
    variance_decay: Tile
    variance_eps: Tile
    variance_scale: Tile  # It multiplies the variance under the square root.


class _Signed(NamedTuple):
    """A number as the difference of two, since an encoded float has no sign."""

    positive: Encoded
    negative: Encoded


def rule_argument(rule: StepRule) -> StepRule:
    """Return the rule with each number as a `_Signed`."""
    return StepRule._make(_Signed(encode_float(max(n, 0)), encode_float(max(-n, 0))) for n in rule)


@triton.jit
def _value(number: Struct) -> Tile:
    return decode_float(number.positive) - decode_float(number.negative)


@triton.jit
def _bias_correction(decay: Tile, count: Tile) -> Tile:
    """Return 1 - decay^count, by repeated squaring. No difference from 1 cancels."""
    lost = 1 - decay
    total = lost * 0
    while count > 0:
        total = tl.where((count & 1) == 1, total + lost * (1 - total), total)
        lost, count = lost * (2 - lost), count >> 1
    return total


@triton.jit
def read_rule(
    given: StepRule, lr: Pointer, count: Tile, IS_ADAM: tl.constexpr, COUNT_IN_MEMORY: tl.constexpr
) -> Rule:
    """Return the rule for a tensor that has taken `count` steps, or whose count lies there."""
    gradient_rate, momentum_rate = _value(given.gradient_rate), _value(given.momentum_rate)
    momentum_decay, variance_decay = _value(given.momentum_decay), _value(given.variance_decay)
    variance_scale = variance_decay * 0 + 1
    if lr is not None:
        rate = tl.load(lr).to(tl.float64)
        gradient_rate, momentum_rate = gradient_rate * rate, momentum_rate * rate
    if COUNT_IN_MEMORY:
        count = tl.load(pointer_to(count, tl.float32)).to(tl.int64)
    if IS_ADAM:
        momentum_rate /= _bias_correction(momentum_decay, count + 1)
        variance_scale /= _bias_correction(variance_decay, count + 1)
    return Rule(
        _value(given.weight_decay), momentum_decay, _value(given.gradient_weight), gradient_rate,
        momentum_rate, variance_decay, _value(given.variance_eps), variance_scale,
    )  # fmt: skip
