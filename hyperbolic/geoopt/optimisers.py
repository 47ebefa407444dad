"""geoopt's Adam and SGD, with a fused step for each parameter where that gives their result."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import geoopt
import torch
from torch import Tensor

from hyperbolic._parameters import homes, shards, updates
from hyperbolic._parameters.homes import Home
from hyperbolic.geoopt import unserved
from hyperbolic.geoopt.replacing import ORIGINALS, StandIn, replacement

Group = dict[str, Any]


class _Fused:
    # Earlier releases gave geoopt's classes under these names, and their pickles still hold those.
    _always_stands_in = True
    _is_sparse = False
    _default_manifold: Any
    param_groups: list[Group]
    state: dict[Tensor, updates.State]
    stabilize_group: Callable[[Group], None]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        updates.run_eagerly(self._step_groups)
        return loss

    def _step_groups(self) -> None:
        for group in self.param_groups:
            self._step_group(group)

    def _step_group(self, group: Group) -> None:
        raise NotImplementedError

    def _home_of(self, x: Tensor, group: Group) -> Home | None:
        """None leaves the parameter to geoopt, which also has the errors for a wrong gradient."""
        assert x.grad is not None
        if shards.is_sharded(x):
            raise TypeError(
                "a parameter is a DTensor, and sharding drops the manifold that geoopt's "
                "optimisers go by: use hyperbolic.optim"
            )
        if not isinstance(x, geoopt.ManifoldTensor):
            table = homes.marked(x)
            if table is not None and table.geometry == "ball":
                raise TypeError(
                    f"the weight of a BallEmbedding has become a {type(x).__name__}, which has no "
                    "manifold: use hyperbolic.optim"
                )
        if x.grad.is_sparse != self._is_sparse or group.get("amsgrad"):
            return None
        if x.dtype not in {torch.float32, torch.float64}:
            return None
        manifold = x.manifold if isinstance(x, geoopt.ManifoldTensor) else self._default_manifold
        home = homes.of_manifold(manifold)
        return None if home is None or (home.geometry and not x.ndim) else home

    def _step_as_geoopt(self, x: Tensor, group: Group) -> None:
        """Past torch's wrapper of `step`, whose hooks have run already."""
        original: Any = next(ORIGINALS[kind] for kind in type(self).__mro__ if kind in ORIGINALS)
        alone = SimpleNamespace(
            param_groups=[group | {"params": [x], "stabilize": None}],
            state=self.state,
            _default_manifold=self._default_manifold,
        )
        unserved.call(f"optim.{original.__name__}.step", inspect.unwrap(original.step), alone)


class _Adam(_Fused):
    def _step_group(self, group: Group) -> None:
        moved = [x for x in group["params"] if x.grad is not None]
        for x in moved:
            if home := self._home_of(x, group):
                updates.adam_step(x, home, group, self.state[x], as_geoopt=True)
            else:
                self._step_as_geoopt(x, group)
        every = group["stabilize"]
        if every is not None and any(self.state[x]["step"] % every == 0 for x in moved):
            self.stabilize_group(group)


class _Sgd(_Fused):
    def _step_group(self, group: Group) -> None:
        group["step"] = group.get("step", 0) + 1
        for x in group["params"]:
            if x.grad is None:
                continue
            if home := self._home_of(x, group):
                updates.sgd_step(x, home, group, self.state[x], as_geoopt=True)
            else:
                self._step_as_geoopt(x, group)
        if group["stabilize"] is not None and group["step"] % group["stabilize"] == 0:
            self.stabilize_group(group)


@replacement
class RiemannianAdam(_Adam, geoopt.optim.RiemannianAdam, metaclass=StandIn):
    """As geoopt's."""


@replacement
class RiemannianSGD(_Sgd, geoopt.optim.RiemannianSGD, metaclass=StandIn):
    """As geoopt's."""


@replacement
class SparseRiemannianAdam(_Adam, geoopt.optim.SparseRiemannianAdam, metaclass=StandIn):
    """As geoopt's."""

    _is_sparse = True


@replacement
class SparseRiemannianSGD(_Sgd, geoopt.optim.SparseRiemannianSGD, metaclass=StandIn):
    """As geoopt's."""

    _is_sparse = True
