"""What `logsumexp`, `cross_entropy` and `tree_cross_entropy` share.

Each takes an online softmax of -d / temperature, where d is a distance, or with `squared` its
square. For each row, the pass over the pairs keeps three statistics:

- the running minimum of d;
- the sum of the terms exp((minimum - d) / temperature), none of which exceeds 1;
- the moment: the sum of each term times its exponent, -log2(term).

A finishing kernel merges those of the splits in float64. Beside the result, it writes what the
backward pass needs, for a gradient of 1:

- The weights, (..., K, points) in the working dtype. A point's first is its minimum. The others are
  factors from which the backward kernel forms the gradient in each d.
- The slopes, in float64, which are the derivatives of the points' results in the temperature. A
  reduced loss has two instead: its own derivative, and the factor 1 / count of a mean, or else 1.
"""

from functools import lru_cache
from typing import TypeAlias

import torch
from torch import Tensor

from hyperbolic._core import checks, constants, modes
from hyperbolic.kernels.interface import working_dtype

Temperature: TypeAlias = float | Tensor
_constant = lru_cache(maxsize=64)(constants.tensor_of)  # All eager calls share these tensors.


def checked_temperature(temperature: Temperature, x: Tensor) -> Tensor:
    """Return a 0-d float64 tensor. A tensor's value is checked later, by the op or its kernel."""
    if isinstance(temperature, Tensor):
        return checks.one_number("temperature", temperature, x)
    if not checks.is_number(temperature):
        kind = type(temperature).__name__
        raise TypeError(f"temperature must be a number or a tensor, got {kind}")
    checks.temperature_value(temperature)
    return as_constant(temperature, x)


def as_constant(number: float, x: Tensor) -> Tensor:
    """Return a checked number as the 0-d float64 tensor that a call on the points x takes."""
    if modes.may_bypass():
        return _constant(number)
    # An input on the CPU would keep a compiled graph out of CUDA graphs.
    return modes.number_as_tensor(number, x.device if torch.compiler.is_compiling() else "cpu")


def check_temperature_value(temperature: Tensor) -> None:
    """Check a temperature on the CPU. A bad one elsewhere makes the results NaN."""
    if temperature.is_cpu:
        checks.temperature_value(temperature.item())


def empty_loss(x: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    """Return where a kernel writes the loss and the slopes of the points x, (..., D).

    A loss that is not reduced has a value for each point, in float64.
    """
    if reduction != "none":
        return x.new_empty((), dtype=working_dtype(x)), x.new_empty(2, dtype=torch.float64)
    shape = x.shape[:-1]
    return x.new_empty(shape, dtype=torch.float64), x.new_empty(shape, dtype=torch.float64)


def times_gradient(factors: Tensor, grad: Tensor) -> Tensor:
    """Return their product. It is 0 wherever one of them is, even if the other is NaN."""
    return (factors * grad).masked_fill_(factors.logical_and(grad).logical_not_(), 0)


def scaled_weights(weights: Tensor, grad: Tensor) -> Tensor:
    """Return the weights (..., K, points) for results whose gradient is `grad`, (..., points)."""
    scaled = times_gradient(weights, grad.unsqueeze(-2))
    scaled[..., 0, :] = weights[..., 0, :]
    return scaled


def temperature_gradient(slopes: Tensor, grad: Tensor) -> Tensor:
    """Return the temperature's gradient. `grad` is that of a reduced loss, or of each point."""
    return times_gradient(slopes, grad).sum() if grad.ndim else slopes[0] * grad
