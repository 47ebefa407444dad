"""The drop-ins for geoopt's Adam and SGD, which take our fused step where it matches theirs."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import geoopt
from torch import Tensor

from hyperbolic._parameters import shards, spaces, updates
from hyperbolic._parameters.arrays import KERNEL_DTYPES, State
from hyperbolic._parameters.spaces import Space
from hyperbolic._parameters.updates import Group
from hyperbolic.geoopt import fallbacks
from hyperbolic.geoopt.replacing import ORIGINALS, ReplacementMeta, replacement


class _Fused:
    """The `step` of all four optimisers, which chooses our kernel or geoopt for each parameter."""

    # A stored optimiser may be of geoopt's class where the user's code checks for ours.
    _always_accepts_original = True
    _is_sparse = False
    _default_manifold: Any
    param_groups: list[Group]
    state: dict[Tensor, State]
    stabilize_group: Callable[[Group], None]
    _method: type[updates.Method]
    # This counts a group's step, and gives the counts by which geoopt decides when to stabilize.
    _count_step: Callable[..., list[int]]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Move each parameter that has a gradient. The fused step leaves that gradient as it was.

        Args:
            closure: A function that computes the loss and its gradients, which is called first.

        Returns:
            What the closure returned, or None without one.

        Raises:
            TypeError: A parameter is a `DTensor`, which has lost its manifold.
            RuntimeError: A CUDA graph is being captured, which would freeze the count and the rate.
        """
        return updates.run_step(self._step_groups, closure)

    def _step_groups(self) -> None:
        if updates.is_capturing():
            raise RuntimeError(
                "this step cannot be captured in a CUDA graph, since the graph would freeze its "
                "count and its rate: use hyperbolic.optim with capturable=True"
            )
        for group in self.param_groups:
            moved = []
            with self._method(group, as_geoopt=True) as method:
                for x in group["params"]:
                    if (grad := x.grad) is None:
                        continue
                    moved.append(x)
                    if space := self._space_of(x, grad, group, method):
                        method.step(x, grad, space, self.state[x])
                    else:
                        method.make_way()
                        self._step_as_geoopt(x, group)
            counts, period = self._count_step(group, moved), group["stabilize"]
            if period is not None and any(count % period == 0 for count in counts):
                self.stabilize_group(group)

    def _space_of(
        self, x: Tensor, grad: Tensor, group: Group, method: updates.Method
    ) -> Space | None:
        """Return the space of x, or None to leave x to geoopt, which also reports bad gradients."""
        if shards.is_sharded(x):
            raise TypeError(
                "a parameter is a DTensor, and sharding drops the manifold that geoopt's "
                "optimisers go by: use hyperbolic.optim"
            )
        if isinstance(x, geoopt.ManifoldTensor):
            manifold = x.manifold
        else:
            manifold = self._default_manifold
            table = spaces.of_table_weight(x)
            if table is not None and table.geometry == "ball":
                raise TypeError(
                    f"the weight of a BallEmbedding has become a {type(x).__name__}, which has no "
                    "manifold: use hyperbolic.optim"
                )
        if grad.is_sparse != self._is_sparse or group.get("amsgrad"):
            return None
        if x.dtype not in KERNEL_DTYPES:
            return None
        space = method.space_of_manifold(manifold)
        return None if space is None or (space.geometry and not x.ndim) else space

    def _step_as_geoopt(self, x: Tensor, group: Group) -> None:
        """Run geoopt's step on x alone, without torch's wrapper, whose hooks have run already."""
        original: Any = next(ORIGINALS[kind] for kind in type(self).__mro__ if kind in ORIGINALS)
        view = SimpleNamespace(
            param_groups=[group | {"params": [x], "stabilize": None}],
            state=self.state,
            _default_manifold=self._default_manifold,
        )
        fallbacks.call(f"optim.{original.__name__}.step", inspect.unwrap(original.step), view)


class _Adam(_Fused):
    _method = updates.Adam

    def _count_step(self, group: Group, moved: list[Tensor]) -> list[int]:
        return [self.state[x]["step"] for x in moved]


class _Sgd(_Fused):
    _method = updates.Sgd

    def _count_step(self, group: Group, moved: list[Tensor]) -> list[int]:
        group["step"] = group.get("step", 0) + 1
        return [group["step"]]


@replacement
class RiemannianAdam(_Adam, geoopt.optim.RiemannianAdam, metaclass=ReplacementMeta):
    """geoopt's `RiemannianAdam`, with its arguments and its state.

    It takes the fused step for float32 and float64 parameters on a ball, on `Lorentz` or in
    Euclidean space. It falls back to geoopt's code for any other manifold, a curvature for each
    row, a subclass that overrides the retraction or the transport, and `amsgrad`.
    """


@replacement
class RiemannianSGD(_Sgd, geoopt.optim.RiemannianSGD, metaclass=ReplacementMeta):
    """geoopt's `RiemannianSGD`, with the fused step in the same cases as `RiemannianAdam`.

    As in geoopt, and unlike in `hyperbolic.optim`, the momentum starts as the Euclidean gradient.
    """


@replacement
class SparseRiemannianAdam(_Adam, geoopt.optim.SparseRiemannianAdam, metaclass=ReplacementMeta):
    """geoopt's `SparseRiemannianAdam`, with the fused step where `RiemannianAdam` takes it."""

    _is_sparse = True


@replacement
class SparseRiemannianSGD(_Sgd, geoopt.optim.SparseRiemannianSGD, metaclass=ReplacementMeta):
    """geoopt's `SparseRiemannianSGD`, with the fused step where `RiemannianAdam` takes it."""

    _is_sparse = True
