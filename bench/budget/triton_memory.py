"""Follows the loads and stores of interpreted programs: how many bytes, and whether they are known.

After a sampled launch, the memory that its other programs would have written is *unknown*, and so
is every value that is computed from it. Most such values change no count. If one decides a branch
or the length of a loop, `UnknownValue` is raised, so that more of that launch can be run.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import triton.language as tl
from torch import Tensor
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter


class UnknownValue(BaseException):
    """A count depends on what a launch's sample left unwritten.

    The interpreter would take an `Exception` for a fault of the kernel.
    """

    def __init__(self, launch: int) -> None:
        self.launch = launch


class _Allocation:
    """The storage of some tensors. Launches are numbered from 1."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage, self.start = storage, storage.data_ptr()  # Holding it keeps its address.
        self.end = self.start + storage.nbytes()
        # At the first byte of each element, this is the last launch that stored a known value. If
        # the value was unknown, it is minus the launch to blame.
        self.marks: Any = None
        # Each of these is a sampled launch, and the addresses of a tensor that it wrote to.
        self.sampled: list[tuple[int, range]] = []

    def mark(self, addresses: Any, mark: int) -> None:
        if self.marks is None:
            self.marks = np.zeros(self.end - self.start, np.int16)
        self.marks[addresses - self.start] = mark

    def blame(self, addresses: Any) -> int:
        """Return a launch that left one of these addresses unknown, or 0."""
        oldest = int(self.marks[addresses - self.start].min())
        if oldest < 0:
            return -oldest
        first = int(addresses[0])
        return max((n for n, span in self.sampled if n > oldest and first in span), default=0)


class Memory:
    """The tensors of one call's launches."""

    def __init__(self) -> None:
        self.bytes_moved = 0
        self._launch = 0
        self._allocations: dict[int, _Allocation] = {}
        self._starts: list[int] = []
        self._incomplete: set[_Allocation] = set()  # These may hold unknown values.
        self._tensors: list[Tensor] = []  # the arguments of this launch
        self._written: set[int] = set()  # the first address of each of this launch's stores
        self._of_program: list[tuple[_Allocation, Any]] = []

    def start_launch(self, tensors: Iterable[Tensor]) -> bool:
        """Return whether any of the launch's arguments may hold unknown values."""
        self._launch += 1
        self._tensors, self._written = [tensor for tensor in tensors if tensor.numel()], set()
        return not self._incomplete.isdisjoint([*map(self._allocation_of, self._tensors)])

    def end_launch(self, is_whole: bool) -> None:
        for tensor in () if is_whole else self._tensors:
            span, allocation = _span(tensor), self._allocation_of(tensor)
            if any(address in span for address in self._written):
                allocation.sampled.append((self._launch, span))
                self._incomplete.add(allocation)

    def start_program(self) -> None:
        self.bytes_moved, self._of_program = 0, []

    def abandon_program(self) -> None:
        """What a program has stored so far is not its result."""
        for allocation, addresses in self._of_program:
            allocation.mark(addresses, 0)

    def mark_as_known(self, tensor: Tensor) -> None:
        allocation = self._allocations.get(tensor.untyped_storage().data_ptr())
        if allocation in self._incomplete:
            span, start = _span(tensor), allocation.start
            allocation.marks[span.start - start : span.stop - start] = self._launch
            if len(span) == allocation.end - start:
                self._incomplete.remove(allocation)

    def load(self, pointers: Any, mask: Any) -> int:
        """Count a load, and return the launch to blame if its values are unknown, or else 0."""
        is_active = np.broadcast_to(mask.data, pointers.data.shape)
        count = np.count_nonzero(is_active)
        self.bytes_moved += count * _element_bytes(pointers)
        if count and self._incomplete:
            allocation = self._allocation_at(int(pointers.data.flat[is_active.argmax()]))
            if allocation in self._incomplete:
                return allocation.blame(pointers.data[is_active].view(np.int64))
        return 0

    def store(self, pointers: Any, mask: Any, blamed: int, is_atomic: bool = False) -> None:
        """Count a store. Other programs may add to an atomic one, so it makes nothing known."""
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)].view(np.int64)
        self.bytes_moved += addresses.size * _element_bytes(pointers)
        if addresses.size and (allocation := self._allocation_at(first := int(addresses[0]))):
            self._written.add(first)
            allocation.mark(addresses, -blamed or (0 if is_atomic else self._launch))
            self._of_program.append((allocation, addresses))
            if blamed:
                self._incomplete.add(allocation)

    def _allocation_of(self, tensor: Tensor) -> _Allocation:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._allocations:
            self._allocations[storage.data_ptr()] = _Allocation(storage)
            self._starts = sorted(self._allocations)
        return self._allocations[storage.data_ptr()]

    def _allocation_at(self, address: int) -> Any:
        """Return None for an address that a kernel found in a table of pointers."""
        at = bisect_right(self._starts, address)
        allocation = self._allocations[self._starts[at - 1]] if at else None
        return allocation if allocation and address < allocation.end else None


def _span(tensor: Tensor) -> range:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


def _element_bytes(pointers: Any) -> int:
    return max(int(pointers.get_element_ty().primitive_bitwidth) // 8, 1)


def _blamed(*values: Any) -> int:
    """Return the launch to blame if any of these tensors or handles is unknown, or else 0."""
    for value in values:
        is_tuple = isinstance(value, tuple)
        if blamed := _blamed(*value) if is_tuple else getattr(_handle(value), "blamed", 0):
            return blamed
    return 0


def _handle(value: Any) -> Any:
    return value.handle if isinstance(value, tl.tensor) else value


def _blame(result: Any, launch: int) -> Any:
    for value in (result if isinstance(result, tuple) else (result,)) if launch else ():
        if isinstance(handle := _handle(value), interpreter.TensorHandle):
            handle.blamed = launch
    return result


@contextmanager
def following(memory: Memory) -> Iterator[None]:
    """Tell `memory` of every load, store and atomic operation."""
    builder = interpreter.InterpreterBuilder
    load, store = builder.create_masked_load, builder.create_masked_store
    update, swap = builder.create_atomic_rmw, builder.create_atomic_cas

    def on_load(self: Any, pointers: Any, mask: Any, *rest: Any) -> Any:
        return _blame(load(self, pointers, mask, *rest), memory.load(pointers, mask))

    def on_store(self: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        memory.store(pointers, mask, _blamed(pointers, value, mask))
        return store(self, pointers, value, mask, *rest)

    def on_update(self: Any, op: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        memory.store(pointers, mask, _blamed(pointers, value, mask), is_atomic=True)
        return update(self, op, pointers, value, mask, *rest)

    def on_swap(self: Any, pointers: Any, *rest: Any) -> Any:
        memory.store(pointers, self.get_int1(True), _blamed(pointers, *rest), is_atomic=True)
        return swap(self, pointers, *rest)

    with patch.multiple(
        builder,
        create_masked_load=on_load,
        create_masked_store=on_store,
        create_atomic_rmw=on_update,
        create_atomic_cas=on_swap,
    ):
        yield


@contextmanager
def tracking_unknowns() -> Iterator[None]:
    """Make what is computed from an unknown value unknown, and raise if one steers a program."""

    def from_any_operand(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *given, **named: _blame(function(*given, **named), _blamed(*given))

    def each_from_its_own(function: Callable[..., Any]) -> Callable[..., Any]:
        def of_two(self: Any, left: Any, right: Any, *flags: Any, **named: Any) -> Any:
            results = function(self, left, right, *flags, **named)
            return tuple(map(_blame, results, (_blamed(left), _blamed(right))))

        return of_two

    def if_known(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def checked(value: Any) -> Any:
            # Triton takes a whole tile for a condition only to ask whether it was given one.
            if value.handle.data.size == 1 and (launch := _blamed(value)):
                raise UnknownValue(launch)
            return convert(value)

        return checked

    def patch_tensor(tensor: Any, scope: Any) -> None:
        usual_patch(tensor, scope)
        for name in "__bool__", "__index__":
            scope.set_attr(tensor, name, if_known(getattr(tensor, name)))
        scope.set_attr(tensor, "T", property(from_any_operand(tensor.T.fget)))

    builder, usual_patch = interpreter.InterpreterBuilder, interpreter._patch_lang_tensor
    wrapped = [(builder, name, from_any_operand) for name in vars(builder) if "create_" in name]
    wrapped += [
        (interpreter.ReduceScanOpInterface, "apply", from_any_operand),
        (TritonSemantic, "broadcast_impl_value", each_from_its_own),
        (TritonSemantic, "binary_op_type_checking_impl", each_from_its_own),
    ]
    with ExitStack() as stack:
        stack.enter_context(patch.object(interpreter, "_patch_lang_tensor", patch_tensor))
        for owner, name, wrap in wrapped:
            stack.enter_context(patch.object(owner, name, wrap(getattr(owner, name))))
        yield
