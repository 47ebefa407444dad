"""Gathers the steps of a group's parameters into batches, each of which is one kernel call.

`updates.py` adds the parameters one by one. Those that have the same space, dtype, device and rule
share a batch. The results are those of stepping them in order, because the batches are run early
whenever a later parameter depends on one that is waiting: a learned curvature, or itself again.
"""

from collections import defaultdict
from types import TracebackType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from typing_extensions import Self

from hyperbolic import curvature
from hyperbolic._core import checks, memory
from hyperbolic._ops import arguments
from hyperbolic._ops.step import take_step
from hyperbolic._parameters import spaces
from hyperbolic._parameters.arrays import (
    Arrays,
    State,
    Traits,
    for_kernel,
    sparse_rows,
    suits_kernel,
    traits_of,
)
from hyperbolic._parameters.spaces import Space
from hyperbolic.kernels.interface import CEILINGS, working_dtype
from hyperbolic.kernels.steps import Step, StepRule, TensorList

# At radius r, rounding moves a point of the hyperboloid sideways by up to sinh(r) times its dtype's
# precision, and turns that fraction of its momentum sideways too. Points stop at these margins,
# which are about 1 / sinh(r), so that the fraction stays below a sixteenth. float64 has a wider
# margin than that, since its steps have no wider dtype to be computed in.
_HYPERBOLOID_MARGINS = {
    torch.float64: 1e-12,
    torch.float32: 1e-6,
    torch.float16: 2**-7,
    torch.bfloat16: 2**-4,
}
# Arrays that are strided or in half precision take their step in copies. Once those have this many
# elements, the batches are run, so that a large model is never copied whole.
_MOST_COPIED_ELEMENTS = 1 << 24


class _Kind(NamedTuple):
    """What the tensors of one batch have in common."""

    space: Space  # Its c is a float, or a float64 tensor on the device.
    rule: StepRule  # Its rates are multiples of the learning rate.
    dtype: torch.dtype  # of the parameters
    device: torch.device
    is_variance_wide: bool
    has_momentum_time: bool


class _Copies:
    """Copies of the arrays that a kernel cannot take, which are filled and read back together."""

    def __init__(self) -> None:
        self.elements = 0
        # These hold (array, copy), by whether a step changes the array, its dtype and its device.
        self._pairs: dict[tuple[Any, ...], list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def of(self, array: Tensor | None, dtype: torch.dtype, is_changed: bool) -> Any:
        """Return the array if it suits a kernel, and otherwise the place for its copy."""
        if array is None or suits_kernel(array, dtype):
            return array
        copy = array.new_empty(array.shape, dtype=dtype)
        self._pairs[is_changed, array.dtype, array.device].append((array, copy))
        self.elements += copy.numel()
        return copy

    def fill(self) -> None:
        for pairs in self._pairs.values():
            arrays, copies = zip(*pairs, strict=True)
            torch._foreach_copy_(copies, arrays)

    def read_back(self) -> None:
        for (is_changed, *_), pairs in self._pairs.items():
            if is_changed:
                arrays, copies = zip(*pairs, strict=True)
                torch._foreach_copy_(arrays, copies)


class Batches:
    """The steps of one group that are waiting to be taken. Leaving its `with` block takes them.

    Args:
        lr: The learning rate. With `is_capturable`, the kernels read a tensor on their device.
        is_capturable: Whether the counts of Adam's steps are tensors.
        as_geoopt: Whether points stop where geoopt stops them.
    """

    def __init__(self, lr: float | Tensor, *, is_capturable: bool, as_geoopt: bool) -> None:
        self._lr, self._is_capturable, self._as_geoopt = lr, is_capturable, as_geoopt
        # A key has the fields of `_Kind`, and an item those of `Arrays` and then the count.
        self._batches: dict[tuple[Any, ...], list[tuple[Any, ...]]] = defaultdict(list)
        self._copies = _Copies()
        self._parameters: list[Tensor] = []
        self._counted: list[State] = []
        self._addresses: set[int] = set()  # of the parameters that are waiting
        # Each curvature is computed once, until a tensor at one of `_curvature_addresses` moves.
        self._of_manifolds: dict[int, Space | None] = {}
        self._for_kernels: dict[tuple[Space, torch.device], Space] = {}
        self._curvature_addresses: set[int] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        self.run()  # If a parameter was refused, those before it still take their steps.

    def space_of_manifold(self, manifold: Any) -> Space | None:
        """Return what `spaces.of_manifold` would, had all the waiting steps been taken."""
        if id(manifold) not in self._of_manifolds:
            space = spaces.of_manifold(manifold)
            if space and space.geometry and self._catch_up(manifold):
                space = spaces.of_manifold(manifold)
            self._of_manifolds[id(manifold)] = space
        return self._of_manifolds[id(manifold)]

    def add(
        self, parameter: Tensor, arrays: Arrays, ready: Traits | None, space: Space, rule: StepRule,
        state: State | None,
    ) -> None:  # fmt: skip
        """Add the step of a parameter, whose arrays have been checked.

        `ready` is what `traits_if_ready` returned. Without it, the arrays may have any dtype and
        layout. `state` is Adam's, whose `"step"` goes up once the step has been taken.
        """
        x, has_points = arrays[0], space.geometry is not None
        address, dtype, device, is_wide = ready or traits_of(arrays, has_points)
        if address in self._addresses or self._copies.elements > _MOST_COPIED_ELEMENTS:
            self.run()
        if has_points:
            space = self._for_kernels.get((space, device)) or self._read_curvature(space, x)
        else:
            space = spaces.EUCLIDEAN
        kind = space, rule, dtype, device, is_wide, arrays[4] is not None
        count = 0 if state is None else state["step"]
        if ready:
            self._batches[kind].append((*arrays, count))
        elif any(a is not None and (a.layout != torch.strided or a.is_neg()) for a in arrays):
            self._step_alone(_Kind(*kind), arrays, count)  # torch copies no list of such tensors.
        elif x.numel():
            dtype = working_dtype(x)
            copies = [self._copies.of(a, dtype, is_changed=at != 1) for at, a in enumerate(arrays)]
            self._batches[kind].append((*copies, count))
        self._parameters.append(parameter)
        self._addresses.add(address)
        if state is not None:
            self._counted.append(state)
        if address in self._curvature_addresses:
            self._forget_curvatures()

    def run(self) -> None:
        """Take the waiting steps."""
        batches, copies, parameters, counted = (
            self._batches, self._copies, self._parameters, self._counted,
        )  # fmt: skip
        self._batches, self._copies = defaultdict(list), _Copies()
        self._parameters, self._counted, self._addresses = [], [], set()
        copies.fill()
        # The Euclidean batches go last, since one may hold the c that another reads on the device.
        for kind in sorted(map(_Kind._make, batches), key=lambda kind: not kind.space.geometry):
            self._call_kernel(kind, batches[kind])
        copies.read_back()
        torch.autograd.graph.increment_version(parameters)  # Autograd then notices the change.
        if self._is_capturable and counted:
            torch._foreach_add_([state["step"] for state in counted], 1)
        else:
            for state in counted:
                state["step"] += 1

    def make_way(self) -> None:
        """Prepare for other code to step a parameter, which may read or be a curvature."""
        self.run()
        self._forget_curvatures()

    def _forget_curvatures(self) -> None:
        self._of_manifolds.clear()
        self._for_kernels.clear()

    def _catch_up(self, source: Any) -> bool:
        """Take the waiting steps if one would move this tensor or module, and say if one did."""
        tensors = source.parameters() if isinstance(source, torch.nn.Module) else [source]
        addresses = {tensor.data_ptr() for tensor in tensors if isinstance(tensor, Tensor)}
        self._curvature_addresses |= addresses
        if is_waiting := not addresses.isdisjoint(self._addresses):
            self.run()
        return is_waiting

    def _read_curvature(self, space: Space, x: Tensor) -> Space:
        """Return the space with its checked c, in the form that a kernel takes."""
        c = space.c
        if type(c) is not float:
            self._catch_up(c)
            c = curvature.as_tensor(c, x)
            memory.check_plain("the curvature c", c)
            c = arguments.for_kernel(c.resolve_neg())
        if isinstance(c, float):
            checks.curvature_value(c)
        found = self._for_kernels[space, x.device] = space._replace(c=c)
        return found

    def _step_alone(self, kind: _Kind, arrays: Arrays, count: int | Tensor) -> None:
        """Take the step of one parameter at once. A sparse gradient moves only its rows."""
        x, grad, state = arrays[0], arrays[1], arrays[2:]
        rows, dtype, has_points = None, working_dtype(x), kind.space.geometry is not None
        if grad.is_sparse and (x.ndim > 1 or not has_points):
            rows, grad = sparse_rows(grad)
        grad = for_kernel(grad if grad.layout == torch.strided else grad.to_dense(), dtype)
        if not grad.numel():
            return
        changed = x, *state
        all_suit = all(suits_kernel(array, dtype) for array in changed)
        if all_suit and (rows is None or (has_points and x.ndim == 2)):
            self._call_kernel(kind, [(x, grad, *state, count)], rows)
            return
        at = ... if rows is None else rows
        copies = [array if array is None else for_kernel(array[at], dtype) for array in changed]
        self._call_kernel(kind, [(copies[0], grad, *copies[1:], count)])
        for whole, copy in zip(changed, copies, strict=True):
            if whole is not None and copy is not None:
                whole[at] = copy if rows is None else copy.to(whole.dtype)

    def _call_kernel(
        self, kind: _Kind, items: list[tuple[Any, ...]], rows: Tensor | None = None
    ) -> None:
        """Step some tensors. Each item has the fields of `Arrays`, and then the count."""
        x, grad, *state, counts = map(list, zip(*items, strict=True))
        momentum, variance, time = (None if arrays[0] is None else arrays for arrays in state)
        (geometry, c, has_time, follows_geodesic), rule, lr = kind.space, kind.rule, None
        assert isinstance(c, float | Tensor)
        if self._is_capturable and isinstance(self._lr, Tensor) and self._lr.device == kind.device:
            memory.check_plain("lr", self._lr)
            lr = for_kernel(self._lr.reshape(()), working_dtype(self._lr))
        else:
            rate = float(self._lr)
            rule = rule._replace(
                gradient_rate=rate * rule.gradient_rate, momentum_rate=rate * rule.momentum_rate
            )
        where = (
            geometry or "euclidean",
            c,
            self._clip_margin(kind, x[0]),
            follows_geodesic,
            has_time,
        )
        take_step(
            Step(TensorList(x), grad, momentum, variance, time, counts, rows, *where, rule, lr)
        )

    def _clip_margin(self, kind: _Kind, x: Tensor) -> float:
        """Return the `eps` at which points stop. `Step` says what it means on the hyperboloid."""
        if kind.space.geometry == "lorentz":
            return 0.0 if self._as_geoopt else _HYPERBOLOID_MARGINS[kind.dtype]
        if self._as_geoopt:
            return checks.clip_margin(None, x)
        return max(checks.PROJECTION_MARGIN, 1 - CEILINGS[kind.dtype])
