"""Interprets many programs of one launch at once, which is far faster than one after another.

Each array of the interpreter gets a last axis along the programs, of length 1 if they all have the
same value. This works while the programs take the same path. Where they part, their stores are
undone and they start again in smaller batches. What cannot be batched is left to the caller.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar
from unittest.mock import patch

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

_BATCH = 64
_MOST_RESTARTS = 2  # Programs that keep parting follow their data, and are cheaper one by one.
Result = TypeVar("Result")


class _Parted(BaseException):
    """The programs differ in a branch's condition or in a loop's bound, which has these values."""

    def __init__(self, values: Any) -> None:
        self.values = values


def in_batches(
    run: Callable[[], Result], grid: tuple[int, ...], programs: list[int]
) -> Iterator[tuple[list[int], Result]]:
    """Yield each batch of programs that has run to its end, with the result of its one `run`."""
    waiting = [(np.array(programs[at : at + _BATCH]), 0) for at in range(0, len(programs), _BATCH)]
    for batch, restarts in waiting:
        try:
            with _along(batch, grid), _undoing_on_failure(len(batch)):
                result = run()
        except _Parted as parted:
            parts = [batch[parted.values == value] for value in np.unique(parted.values)]
            if restarts < _MOST_RESTARTS:
                waiting += [(part, restarts + 1) for part in parts if len(part) > 1]
        except Exception:
            return  # A true fault of the kernel is raised again when a program runs alone.
        else:
            yield batch.tolist(), result


def _refuse(*_: object) -> NoReturn:
    raise NotImplementedError


def _dims(type: Any) -> tuple[int, ...]:
    return type.dims if type.is_block() else ()  # `remember_types` provides them.


def _like(handle: Any, data: Any) -> Any:
    return TensorHandle(data, handle.dtype.scalar)


def _expanded(handle: Any, dims: Any) -> Any:
    return _like(handle, np.broadcast_to(handle.data, (*dims, handle.data.shape[-1])))


def _broadcast(_: Any, *pair: Any) -> tuple[Any, ...]:
    if _dims(pair[0].type) == _dims(pair[1].type):
        return pair
    dims = [*np.broadcast_shapes(*(_dims(one.type) for one in pair))]
    return tuple(tl.tensor(_expanded(x.handle, dims), tl.block_type(x.dtype, dims)) for x in pair)


def _dot(_: Any, left: Any, right: Any, total: Any, *__: Any) -> Any:
    factors = (np.moveaxis(x.data, -1, 0).astype(total.data.dtype, "C") for x in (left, right))
    return _like(total, np.moveaxis(np.matmul(*factors), 0, -1) + total.data)


def _reduced(_: Any, data: Any, dtype: Any) -> Any:
    handle = TensorHandle(data.astype(interpreter._get_np_dtype(dtype)), dtype.scalar)
    return tl.tensor(handle, tl.block_type(dtype, [*data.shape[:-1]]) if data.ndim > 1 else dtype)


def _common_value(scalar: Any) -> int:
    """Triton also takes a tile for a condition, when it only asks whether it was given one."""
    if (values := scalar.handle.data).size != values.shape[-1]:
        return 1
    if (values != values.flat[0]).any():
        raise _Parted(values.ravel())
    return int(values.flat[0])


_CONVERSIONS = {"__index__": _common_value, "__bool__": lambda x: bool(_common_value(x))}
_ON_SHAPES = {
    "create_make_range": lambda _, __, start, stop: TensorHandle(
        np.arange(start, stop, dtype=np.int32)[:, None], tl.int32
    ),
    "create_splat": lambda _, type, x: _expanded(x, type.dims),
    "create_broadcast": lambda _, x, dims: _expanded(x, dims),
    "create_reshape": lambda _, x, dims, __: _like(x, x.data.reshape(*dims, -1)),
    "create_trans": lambda _, x, order: _like(x, x.data.transpose(*order, -1)),
    "create_join": lambda _, x, y: _like(x, np.stack(np.broadcast_arrays(x.data, y.data), -2)),
    "create_split": lambda _, x: (_like(x, x.data[..., 0, :]), _like(x, x.data[..., 1, :])),
    "create_dot": _dot,
} | dict.fromkeys(("create_atomic_rmw", "create_atomic_cas", "create_histogram"), _refuse)


@contextmanager
def _along(batch: Any, grid: tuple[int, ...]) -> Iterator[None]:
    """Give the interpreter's arrays their last axis."""
    ids = [axis.astype(np.int32) for axis in np.unravel_index(batch, grid, "F")]
    new_tensor, reduce = tl.tensor.__init__, interpreter.ReduceOps.apply_impl
    operands = TritonSemantic.binary_op_type_checking_impl
    patch_tensor = interpreter._patch_lang_tensor

    def checked_tensor(self: Any, handle: Any, type: Any) -> None:
        if handle is not None and handle.data.shape[:-1] != _dims(type):
            raise NotImplementedError("an op has not kept the axis along the programs")
        new_tensor(self, handle, type)

    def reduce_within_programs(self: Any, inputs: Any) -> Any:
        rank = len(_dims(inputs[0].type))
        self.axis = tuple(range(rank)) if self.axis is None else self.axis % rank
        return reduce(self, inputs)

    def broadcast_operands(self: Any, left: Any, right: Any, *flags: Any, **named: Any) -> Any:
        if isinstance(left, tl.tensor) and isinstance(right, tl.tensor):
            left, right = _broadcast(self, left, right)
        return operands(self, left, right, *flags, **named)

    def keep_conversions(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)
        for name, convert in _CONVERSIONS.items():
            scope.set_attr(tensor, name, convert)

    with (
        patch.multiple(
            InterpreterBuilder,
            create_get_program_id=lambda _, axis: TensorHandle(ids[axis], tl.int32),
            **_ON_SHAPES,
        ),
        patch.multiple(
            TritonSemantic,
            broadcast_impl_value=_broadcast,
            binary_op_type_checking_impl=broadcast_operands,
        ),
        patch.multiple(
            interpreter.ReduceOps, apply_impl=reduce_within_programs, generic_reduce=_refuse
        ),
        patch.object(interpreter.ReduceScanOpInterface, "to_tensor", _reduced),
        patch.object(interpreter.ScanOps, "apply_impl", _refuse),
        patch.multiple(tl.tensor, __init__=checked_tensor, **_CONVERSIONS),
        patch.object(interpreter, "_patch_lang_tensor", keep_conversions),
    ):
        yield


@contextmanager
def _undoing_on_failure(programs: int) -> Iterator[None]:
    """Let every program make its own loads and stores, and undo the stores if the batch fails."""
    load, store = InterpreterBuilder.create_masked_load, InterpreterBuilder.create_masked_store
    memory, overwritten = interpreter._interpreter, []

    def for_each(*handles: Any) -> list[Any]:
        shape = *handles[0].data.shape[:-1], programs
        return [
            x if x is None else TensorHandle(np.broadcast_to(x.data, shape).copy(), x.dtype)
            for x in handles
        ]

    def on_load(self: Any, pointers: Any, mask: Any, other: Any, *rest: Any) -> Any:
        return load(self, *for_each(pointers, mask, other), *rest)

    def on_store(self: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        pointers, value, mask = for_each(pointers, value, mask)
        old = memory.load(pointers.data, mask.data, value.data, value.data.dtype)
        overwritten.append((pointers.data, old, mask.data))
        return store(self, pointers, value, mask, *rest)

    try:
        with patch.multiple(
            InterpreterBuilder, create_masked_load=on_load, create_masked_store=on_store
        ):
            yield
    except BaseException:
        for arguments in reversed(overwritten):
            memory.store(*arguments)
        raise
