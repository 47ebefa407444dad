"""The 0-d tensors that stand in a call for the plain numbers that users give, such as `c=1.0`."""

import torch
from torch import Tensor

_ATTRIBUTE = "_hyperbolic_constant"


def tensor_of(number: float) -> Tensor:
    """Return a number as a 0-d float64 tensor on the CPU. Nothing may change that tensor."""
    with torch.inference_mode(False):
        tensor = torch.full((), float(number), dtype=torch.float64, device="cpu")
    setattr(tensor, _ATTRIBUTE, float(number))
    return tensor


def number_in(tensor: Tensor) -> float | None:
    """Return the value of a 0-d tensor on the CPU, or None for any other tensor.

    One from `tensor_of` knows its value, which spares the call of `item` and torch's dispatcher.
    """
    number: float | None = getattr(tensor, _ATTRIBUTE, None)
    if number is None and not tensor.ndim and tensor.is_cpu:
        return tensor.item()
    return number
