"""Checks each tensor that a kernel, or one of torch's fused steps, gets from a caller.

Such code takes an address and trusts that the tensor's values lie there. They do not for a
subclass that wraps other tensors, for a view that is negated lazily, or after the storage was
freed, as FSDP frees it between passes.
"""

from collections.abc import Iterable
from operator import mul

from torch import Tensor


def is_backed(tensor: Tensor) -> bool:
    """Return whether the tensor has an address, and a storage that holds its last element."""
    last = tensor.storage_offset()
    if tensor.is_contiguous():
        needed = last * tensor.itemsize + tensor.nbytes if last else tensor.nbytes
    else:
        strides = tensor.stride()
        if any(strides):  # The gradient of a sum, which is one number expanded, has none.
            last += sum(map(mul, tensor.shape, strides)) - sum(strides)
        needed = (last + 1) * tensor.itemsize
    return needed <= tensor.untyped_storage().nbytes() and tensor.data_ptr() != 0


def are_backed(tensors: Iterable[Tensor | None]) -> bool:
    """Return whether a kernel can read these ordinary tensors. If not, `check` says why."""
    for tensor in tensors:
        # A number on the CPU, such as c, goes to a kernel by value.
        if tensor is None or (not tensor.ndim and tensor.is_cpu):
            continue
        if not is_backed(tensor) and tensor.numel():
            return False
    return True


def check(name: str, tensor: Tensor) -> None:
    """Raise a `TypeError` unless every element can be read from the tensor's own memory."""
    try:
        if is_backed(tensor) or not tensor.numel():
            return
    except RuntimeError:  # A tensor inside a transform of `torch.func` has no storage at all.
        pass
    if not (tensor.is_cpu or tensor.is_cuda):  # No kernel takes an address on another device.
        return
    raise TypeError(
        f"{name}, a {type(tensor).__name__} of shape {tuple(tensor.shape)}, has no memory of its "
        "own for its elements: it wraps another tensor, or its storage was freed or shrunk"
    )


def check_arguments(op: str, arguments: Iterable[object]) -> None:
    """Check the tensors that reach an op through the dispatcher, which resolves lazy views."""
    for argument in arguments:
        if isinstance(argument, Tensor):
            check(f"an input of {op}", argument)


def check_plain(name: str, tensor: Tensor) -> None:
    """Do as `check` where no dispatcher comes first, so that a subclass would be passed over."""
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise TypeError(
            f"{name} is a {type(tensor).__name__}, which defines its own operations, and a fused "
            "step would write past them: use a plain tensor"
        )
    check(name, tensor)
