"""Checks of users' arguments, each with an error that names the cause."""

import math
import numbers
from collections.abc import Sequence

import torch
from torch import Tensor

from hyperbolic._core import modes

_POINT_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGER_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
TARGET_DTYPES = (*_POINT_DTYPES, *INTEGER_DTYPES)
PROJECTION_MARGIN = 1e-5  # This is the `eps` at which `project` and our optimisers stop a point.


def tensor(name: str, value: object, dtypes: Sequence[torch.dtype]) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.dtype not in dtypes:
        allowed = ", ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
        raise TypeError(f"{name} has dtype {value.dtype}, but must be one of {allowed}")
    if value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} must be a dense tensor")


def points(name: str, x: Tensor, shape: str = "(..., D)") -> None:
    """Check that x holds points, with the rank that `shape` shows, or with "..." at least that."""
    tensor(name, x, _POINT_DTYPES)
    rank = shape.count(",") + 1
    if x.ndim < rank - 1 if "..." in shape else x.ndim != rank:
        raise ValueError(f"{name} must have shape {shape}, got {tuple(x.shape)}")


def same_device(name: str, value: Tensor, x: Tensor, x_name: str = "x") -> None:
    if value.device != x.device:
        raise ValueError(f"{name} is on device {value.device}, but {x_name} is on {x.device}")


def alike(name: str, value: Tensor, x: Tensor, x_name: str = "x") -> None:
    """Check that two tensors can be used together. Float64 mixes with no other dtype."""
    same_device(name, value, x, x_name)
    if (value.dtype == torch.float64) != (x.dtype == torch.float64):
        raise TypeError(f"{name} has dtype {value.dtype}, but {x_name} has {x.dtype}")


def same_width(name: str, value: Tensor, x: Tensor) -> None:
    if value.shape[-1] != x.shape[-1]:
        raise ValueError(
            f"the last dimensions must match, but {name} has shape {tuple(value.shape)} "
            f"and x has shape {tuple(x.shape)}"
        )


def broadcast(
    name: str, shape: Sequence[int], x_shape: Sequence[int], x_name: str = "x"
) -> list[int]:
    """Return the broadcast shape. torch's own function for that would import sympy."""
    rank = max(len(shape), len(x_shape))
    result = [1] * (rank - len(x_shape)) + list(x_shape)
    for at, size in enumerate(shape, rank - len(shape)):
        if result[at] == 1:
            result[at] = size
        elif size != 1 and size != result[at]:
            raise ValueError(
                f"the shapes do not broadcast: {tuple(shape)} for {name}, "
                f"{tuple(x_shape)} for {x_name}"
            )
    return result


def broadcasts_to(shape: Sequence[int], target: Sequence[int]) -> bool:
    sizes = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size == 1 or size == wanted for size, wanted in sizes)


def non_negative(name: str, value: float) -> None:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and >= 0, got {value}")


def curvature_value(c: float) -> None:
    if not 0 <= c < math.inf:
        raise ValueError(f"c, which is minus the curvature, must be finite and >= 0, got {c}")


def temperature_value(temperature: float) -> None:
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be finite and > 0, got {temperature}")


def is_number(value: object) -> bool:
    return isinstance(value, (float, int, numbers.Real)) and not isinstance(value, bool)


def beside_or_on_cpu(name: str, value: Tensor, x: Tensor) -> Tensor:
    """Return an argument that may be on the CPU, in a form that every call reads afresh.

    A kernel takes such an argument with its launch, which a CUDA graph records only once. So in
    compiled code it is copied to x's device, and torch keeps that copy out of its CUDA graphs.
    """
    if not value.is_cpu:
        same_device(name, value, x)
    elif not x.is_cpu:
        if torch.compiler.is_compiling():
            return value.to(x.device)
        if modes.is_capturing(x.device):
            raise RuntimeError(
                f"{name} is on the CPU, where the CUDA graph that is being captured would never "
                f"read it again: make it a tensor on {x.device} before the capture"
            )
    return value


def one_number(name: str, value: Tensor, x: Tensor) -> Tensor:
    """Return a tensor of one element as a 0-d tensor in float64."""
    tensor(name, value, TARGET_DTYPES)
    if value.ndim and value.numel() != 1:
        raise ValueError(f"{name} must be one number, got shape {tuple(value.shape)}")
    value = beside_or_on_cpu(name, value, x)
    return (value.reshape(()) if value.ndim else value).double()


def number_per_item(name: str, value: Tensor, x: Tensor, batch: Sequence[int]) -> Tensor:
    """Return a tensor that broadcasts to the batch shape of x, in that shape and in float64."""
    tensor(name, value, TARGET_DTYPES)
    if not broadcasts_to(value.shape, batch):
        raise ValueError(
            f"{name} must be one number, or broadcast to the batch shape {tuple(batch)}, "
            f"but has shape {tuple(value.shape)}"
        )
    same_device(name, value, x)
    return value.double().expand(*batch)


def index_values(name: str, indices: Tensor, count: int, allowed: int | None = None) -> None:
    """Check that each index is from 0 to `count` - 1, or is the one other value `allowed`."""
    is_wrong = (indices < 0) | (indices >= count)
    if allowed is not None:
        is_wrong &= indices != allowed
    if is_wrong.any():
        raise ValueError(f"{name} must be from 0 to {count - 1}, got {indices[is_wrong][0].item()}")


def pairs(name: str, indices: Tensor, x: Tensor) -> Tensor:
    """Return a (2, K) tensor of rows and columns in int64."""
    tensor(name, indices, INTEGER_DTYPES)
    same_device(name, indices, x)
    if indices.ndim != 2 or indices.shape[0] != 2:
        raise ValueError(f"{name} must have shape (2, K), got {tuple(indices.shape)}")
    return indices.long()


def pair_values(name: str, indices: Tensor, rows: int, columns: int) -> None:
    index_values(f"a row in {name}", indices[0], rows)
    index_values(f"a column in {name}", indices[1], columns)


def are_pairs(indices: Tensor, rows: int, columns: int) -> Tensor:
    """Return whether all pairs are in range, as a tensor, so as not to wait for the device."""
    return ((indices >= 0).all(0) & (indices[0] < rows) & (indices[1] < columns)).all()


def clip_margin(eps: float | None, x: Tensor) -> float:
    """Return a checked `eps`. For None, return geoopt's default for the dtype of x."""
    if eps is None:
        return 1e-5 if x.dtype == torch.float64 else 4e-3
    if not isinstance(eps, (float, int, numbers.Real)):
        raise TypeError(f"eps must be a number or None, got {type(eps).__name__}")
    if not 0 <= eps < 1:
        raise ValueError(f"eps must be at least 0 and below 1, got {eps}")
    return float(eps)


def margin_if_given(eps: float | None) -> float:
    """Return a map's clip margin. Without an `eps` that is 0, which turns the clip off."""
    return 0.0 if eps is None else eps


def choice(name: str, value: str, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(allowed)}, got {value!r}")


def integers(name: str, values: Tensor | Sequence[int]) -> Tensor:
    """Return a tensor or a sequence of integers as a 1-d tensor in int64."""
    if not isinstance(values, Tensor):
        try:
            values = torch.tensor(values, device="cpu", dtype=None if len(values) else torch.int64)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"{name} must be a flat sequence of integers: {error}") from None
    tensor(name, values, INTEGER_DTYPES)
    if values.ndim != 1:
        raise ValueError(f"{name} must be 1-d, got shape {tuple(values.shape)}")
    return values.long()
