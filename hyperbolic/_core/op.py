"""The base class of every op. An op's schema for torch's dispatcher follows from its call."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Generic, Protocol, TypeVar, get_type_hints

import torch
from torch import Tensor

from hyperbolic.kernels.interface import Backend, Geometry, Tensors
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import Tuning

REFERENCE = Backend()

# These are the annotations that a call's fields may have, and the dispatcher's type for each.
_SCHEMA_TYPES: dict[object, str] = {Tensor: "Tensor", Tensor | None: "Tensor?"}
_SCHEMA_TYPES |= {bool: "bool", int: "SymInt", float: "float", str: "str", Geometry: "str"}


class AnyCall(Protocol):
    """A call is a named tuple of an op's arguments, with the tensors first. It has x and c."""

    @property
    def x(self) -> Tensor: ...

    @property
    def c(self) -> Tensor: ...


Call = TypeVar("Call", bound=AnyCall)
Needs = Sequence[bool]  # For each differentiable tensor, this says whether its gradient is wanted.


class Op(ABC, Generic[Call]):
    """An op's definition, and the way to run it on a back end's kernels.

    A subclass sets the attributes below and writes the abstract methods. `register` then turns an
    instance into a differentiable function of the call.
    """

    name: str  # The dispatcher knows the op as `hyperbolic::<name>`.
    call: type[Call]
    differentiable: tuple[str, ...] = ()  # These fields of the call have gradients, with c last.
    # The first dimension of these fields runs along that of the result, so vmap can fold its own
    # dimension into it. A 0-d tensor is shared by all items instead.
    batched: tuple[str, ...] = ()
    saved: tuple[str, ...] = ()  # `forward` leaves tensors of these names for `backward`.
    has_backward_kernel = True  # If it is False, `backward` is plain PyTorch on the saved tensors.
    # If it is True, the saved tensors are the gradients for a result whose own gradient is 1.
    # Autograd sums each to the shape of its input.
    saves_gradients = False

    def __init__(self) -> None:
        fields = {name: _SCHEMA_TYPES[kind] for name, kind in get_type_hints(self.call).items()}
        self.parameters = [f"{kind} {name}" for name, kind in fields.items()]
        self.tensor_count = sum(kind.startswith("Tensor") for kind in fields.values())
        self.differentiable_at = tuple(map([*fields].index, self.differentiable))
        self.batched_at = tuple(map([*fields].index, self.batched))

    @abstractmethod
    def reference(self, call: Call) -> Computation:
        """Return the op's definition in plain PyTorch, which has derivatives of every order."""

    @abstractmethod
    def allocate(self, call: Call, needs: Needs) -> Tensors:
        """Return empty tensors with the shapes and dtypes of those that `forward` returns."""

    @abstractmethod
    def forward(self, backend: Backend, call: Call, needs: Needs) -> Tensors:
        """Run the kernels, and return the result followed by the `saved` tensors."""

    def backward(
        self, backend: Backend, call: Call, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        """Return the gradients of the differentiable tensors, with None for one not needed.

        `grad` is the gradient of the result. A gradient may have a wider dtype than its input.
        """
        raise NotImplementedError(f"{self.name} has no gradient")

    def check_values(self, call: Call) -> None:
        """Raise a `ValueError` for a bad value in a tensor on the CPU.

        This runs below the dispatcher, which is the only place where a compiled or transformed
        program has values. Reading a tensor on a GPU would wait for it, so those go unchecked.
        """
        return

    def prefers_triton(self, call: Call, tuning: Tuning) -> bool:
        """Return whether "auto" should take Triton rather than CUDA C++ for these shapes."""
        return False

    def small_values(self, call: Call, x: Tensor, y: Tensor) -> dict[str, Any] | None:
        """Return the fields of a small call like this one, on which "auto" first tests Triton.

        x and y are two matrices of points for it to use. Only an op that multiplies on tensor cores
        needs the test, and the others return None.
        """
        return None

    def variant(self, call: Call) -> Hashable:
        """Return any size or integer, besides the width, for which Triton compiles anew."""
        return None

    def comparable(self, call: Call, result: Tensor) -> Tensor:
        """Return a small call's result in a form on which all correct back ends agree."""
        return result

    def bind(self, arguments: Sequence[Any]) -> Call:
        """Return the call that has these arguments, in the order of its fields."""
        call: Call = tuple.__new__(self.call, arguments)  # type: ignore[type-var]
        return call

    def run_forward(self, backend: Backend, call: Call, needs: Needs) -> Tensors:
        """Do as `forward` does, on any back end. The reference has no use for saved tensors."""
        self.check_values(call)
        if backend is not REFERENCE:
            return self.forward(backend, call, needs)
        unused = [t if t is None else t.zero_() for t in self.allocate(call, needs)[1:]]
        return self.reference(call).value(), *unused

    def run_backward(
        self, backend: Backend, call: Call, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        """Do as `backward` does, on any back end."""
        if backend is not REFERENCE:
            return self.backward(backend, call, needs, grad, saved)
        # Inside an op the dispatcher has switched autograd off, but the reference relies on it.
        keys = torch._C.DispatchKey
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch._C._SetExcludeDispatchKeyGuard(keys.AutogradFunctionality, False),
            torch._C._SetExcludeDispatchKeyGuard(keys.ADInplaceOrView, False),
        ):
            return self.reference(call).gradients(grad, needs)
