"""Checks the arrays of one parameter before an optimiser's step, which writes through addresses.

For a `DTensor`, each function gives the part that this process holds.
"""

from typing import Any

import torch
from torch import Tensor

from hyperbolic._core import checks, memory
from hyperbolic._parameters import shards
from hyperbolic.kernels.interface import CEILINGS, working_dtype

State = dict[str, Any]
# These are one parameter's x, grad, momentum, variance and momentum_time, as `Step` names them.
Arrays = tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]
# A batch needs to know this of them: the address, the dtype and the device of x, and whether
# Adam's variance has more than one number for each point.
Traits = tuple[int, torch.dtype, torch.device, bool]

KERNEL_DTYPES = torch.float32, torch.float64
_PLAIN_DISPATCH = Tensor.__torch_dispatch__


def traits_of(arrays: Arrays, has_points: bool) -> Traits:
    x, _, _, variance, _ = arrays
    is_wide = has_points and variance is not None and variance.shape[-1] != 1
    return x.data_ptr(), x.dtype, x.device, is_wide


def traits_if_ready(
    x: Tensor, others: tuple[Tensor, ...], per_point: Tensor | None = None
) -> Traits | None:
    """Return the traits if all the arrays pass the checks below, and suit a kernel as they are.

    That is the usual case, and for a small tensor those checks take far longer than its step. So
    here they are in one piece, which reads each property once and looks for no cause. The one of
    `others` that is `per_point` may have the shape (..., 1).
    """
    arrays = x, *others
    for array in arrays:
        if type(array).__torch_dispatch__ is not _PLAIN_DISPATCH:
            return None
    try:
        dtype, shape, address = x.dtype, x.shape, x.data_ptr()
        size, index, is_wide = shape.numel(), x.get_device(), per_point is not None
        if not (size and address and dtype in KERNEL_DTYPES):
            return None
        itemsize = dtype.itemsize
        for array in arrays:
            elements = size
            if array is not x:
                # Only the CPU and "meta" share an index, and a meta tensor has no address.
                if array.dtype is not dtype or array.get_device() != index or not array.data_ptr():
                    return None
                if array is per_point and shape and array.shape == (*tuple(shape)[:-1], 1):
                    elements, is_wide = size // shape[-1], False
                elif array.shape != shape:
                    return None
            if (
                not array.is_contiguous()
                or array.is_neg()
                or (array.storage_offset() + elements) * itemsize > array.untyped_storage().nbytes()
            ):
                return None
    except RuntimeError:  # A tensor that is sparse, or inside a transform, lacks some of those.
        return None
    return address, dtype, x.device, is_wide


def new_state(x: Tensor) -> Tensor:
    """Return zeros in the dtype of a state, which are sharded if x is."""
    return torch.zeros_like(x, dtype=working_dtype(x), memory_format=torch.contiguous_format)


def checked_parameter(x: Tensor, grad: Tensor, has_points: bool) -> tuple[Tensor, Tensor]:
    """Return the part of x that this process steps, and the gradient of that part."""
    if x.dtype not in CEILINGS or x.layout != torch.strided:
        checks.tensor("a parameter", x, tuple(CEILINGS))
    if shards.is_sharded(x):
        shards.check_steppable(x, has_points=has_points)
        x, grad = shards.local_part("a parameter", x, x), shards.local_gradient(x)
    memory.check_plain("a parameter", x)
    _check_matches("the gradient", grad, x)
    if grad.layout == torch.strided:
        memory.check_plain("the gradient", grad)
    return x, grad


def checked_state(
    state: State, key: str, x: Tensor, local: Tensor, per_point: bool = False
) -> Tensor:
    """Return this process's part of `state[key]`, which goes with `local`, its part of x."""
    array: Tensor = state[key]
    if array.layout != torch.strided:
        raise TypeError(f"{key} must be a dense tensor")
    if local is not x:
        _check_matches(key, array, x, per_point)
        array = shards.local_part(key, array, x)
    _check_matches(key, array, local, per_point)
    memory.check_plain(key, array)
    return array


def _check_matches(name: str, array: Tensor, x: Tensor, per_point: bool = False) -> None:
    """Check that an array has the device and the shape of x, or with `per_point` (..., 1)."""
    shape, wanted = array.shape, x.shape
    if shape != wanted and not (per_point and shape == (*wanted[:-1], 1)):
        raise ValueError(
            f"{name} has shape {tuple(shape)}, but its parameter has {tuple(wanted)}: "
            "it was made for another parameter, or for one in another space"
        )
    if array.device != x.device:
        raise ValueError(f"{name} is on {array.device}, but its parameter is on {x.device}")


def sparse_rows(grad: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices of the rows that a sparse gradient has, and their dense values."""
    grad = grad.coalesce()
    rows = grad.indices()[0]
    if rows.is_cpu:
        checks.index_values("a row of a sparse gradient", rows, len(grad))
    if grad.sparse_dim() == 1:
        return rows, grad.values()
    rows = rows.unique_consecutive()
    return rows, grad.index_select(0, rows).to_dense()


def suits_kernel(array: Tensor | None, dtype: torch.dtype) -> bool:
    """Return whether a kernel that computes on this dtype can take the array as it is."""
    return array is None or (array.dtype == dtype and array.is_contiguous() and not array.is_neg())


def for_kernel(array: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the array, or a copy of it that suits a kernel."""
    return array if suits_kernel(array, dtype) else array.resolve_neg().to(dtype).contiguous()
