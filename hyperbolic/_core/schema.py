"""The one place where a named call becomes the dispatcher's flat arguments, and back again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import Any, Generic, TypeAlias, TypeVar

from hyperbolic.kernels.interface import (
    Cdist,
    Geometry,
    IndexedDist,
    Logsumexp,
    Matvec,
    Nearest,
    PairwiseLoss,
    Ranks,
    Rows,
    Space,
    TreeLoss,
    name_in,
)

_OverPairs: TypeAlias = Cdist | Logsumexp | Nearest | PairwiseLoss | Ranks | TreeLoss
Call = TypeVar("Call", bound=_OverPairs | IndexedDist | Matvec | Rows)


@dataclass
class Schema(Generic[Call]):
    """An op as the dispatcher sees it. Exported programs hold this, so it must never change.

    Each parameter is named after a field of the call, or of its space. The flat arguments are the
    tensors, c last, and then the options.
    """

    name: str
    call: type[Call]
    tensors: tuple[str, ...]  # such as "Tensor x" or "Tensor? y"
    options: tuple[str, ...]  # such as "bool squared"
    differentiable: tuple[str, ...] = ()
    batched: tuple[str, ...] = ()  # the tensors whose first dimension runs along the result's
    saved: tuple[str, ...] = ()  # what the forward kernel leaves for the backward kernel
    geometry: Geometry = "ball"  # The op's name says it, so it is no argument.
    reads_on_host: bool = False  # whether each call reads a CPU tensor, which no CUDA graph can do

    def __post_init__(self) -> None:
        names = [parameter.split()[1] for parameter in (*self.tensors, *self.options)]
        self._names = tuple(names)
        self.differentiable_at = tuple(map(names.index, self.differentiable))
        self.batched_at = tuple(map(names.index, self.batched))
        # Eager calls go through these getters, since a loop in Python would show in a small op.
        self.flatten_eagerly = attrgetter(
            *(f"space.{n}" if n in Space._fields else n for n in names)
        )
        self._defaults = tuple((Space._field_defaults | {"geometry": self.geometry}).values())
        self._space_fields = itemgetter(*map([*names, *Space._field_defaults].index, Space._fields))
        self._call_fields = itemgetter(*map([*names, "space"].index, self.call._fields))

    def on_hyperboloid(self) -> "Schema[Call]":
        """The same op under a name of its own, less the options of the ball's boundary."""
        options = tuple(o for o in self.options if o not in {"float eps", "bool floored"})
        name = name_in("lorentz", self.name)
        return replace(self, name=name, options=options, geometry="lorentz")

    def flatten(self, call: Call) -> list[Any]:
        """In a form that torch.compile can trace."""
        return [getattr(call.space if n in Space._fields else call, n) for n in self._names]

    def bind(self, arguments: Sequence[Any]) -> Call:
        space = tuple.__new__(Space, self._space_fields((*arguments, *self._defaults)))
        return tuple.__new__(self.call, self._call_fields((*arguments, space)))

    def bind_fake(self, arguments: Sequence[Any]) -> Call:
        """For tensors that have shapes but no values."""
        return self.bind(arguments)
