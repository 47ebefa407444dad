"""Riemannian Adam and SGD. They take geoopt's steps, each in one pass over a row.

The weights of our embedding layers and geoopt's `ManifoldParameter` bring their space with them.
Any other tensor is Euclidean, unless its group says `{"space": "ball" or "lorentz", "c": 1.0}`. A
point is a last dimension. With a sparse gradient, only its rows move.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from hyperbolic import curvature
from hyperbolic._core import checks, homes, steps
from hyperbolic._core.homes import Home

__all__ = ["RiemannianAdam", "RiemannianSGD"]

_FORMAT = 1  # of a `state_dict`
Group = dict[str, Any]


def _home_of(x: Tensor, group: Group) -> Home:
    if home := homes.marked(x):
        return home
    if (manifold := getattr(x, "manifold", None)) is None:
        return Home(group["space"], group["c"])
    if home := homes.of_manifold(manifold):
        return home
    raise TypeError(
        f"a parameter lies on {type(manifold).__name__}, and these optimisers know the ball and "
        "the hyperboloid of one curvature: use hyperbolic.geoopt.optim, which knows every manifold"
    )


def _check_range(name: str, value: Any, below: float = math.inf) -> None:
    if not (checks.is_number(value) or isinstance(value, Tensor)):
        raise TypeError(f"{name} must be a number, got {type(value).__name__}")
    if not 0 <= value < below:
        limit = "finite" if below == math.inf else f"below {below}"
        raise ValueError(f"{name} must be at least 0 and {limit}, got {value}")


class _Riemannian(torch.optim.Optimizer, ABC):
    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        super().__init__(params, defaults | {"space": None, "c": 1.0, "format": _FORMAT})

    @abstractmethod
    def _check(self, group: Group) -> None: ...

    @abstractmethod
    def _move(self, x: Tensor, home: Home, group: Group) -> None: ...

    def add_param_group(self, param_group: Group) -> None:
        if "c" in param_group and param_group.get("space") is None:
            raise ValueError('a group with a "c" needs a "space" too: "ball" or "lorentz"')
        group = self.defaults | param_group
        if group["space"] is not None:
            checks.choice("a group's space", group["space"], ("ball", "lorentz"))
        for name in "lr", "weight_decay":
            _check_range(name, group[name])
        self._check(group)
        super().add_param_group(param_group)
        try:
            for x in param_group["params"]:
                if (home := _home_of(x, param_group)).geometry:
                    checks.points("a parameter", x)
                    curvature.as_tensor(home.c, x)
        except (TypeError, ValueError):
            self.param_groups.pop()
            raise

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        steps.run_eagerly(self._move_all)
        return loss

    def _move_all(self) -> None:
        for group in self.param_groups:
            for x in group["params"]:
                if x.grad is not None:
                    self._move(x, _home_of(x, group), group)

    def state_dict(self) -> dict[str, Any]:
        """Without a c that is a tensor or a `Curvature`, which belongs to the model."""
        saved = super().state_dict()
        for group in saved["param_groups"]:
            if not checks.is_number(group["c"]):
                del group["c"]
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Also that of geoopt's optimiser. A choice that it lacks stays as it is."""
        saved, live = state_dict["param_groups"], self.param_groups
        for group in saved:
            if group.get("format", _FORMAT) > _FORMAT:
                raise ValueError("this optimiser's state is of a later release: upgrade hyperbolic")
            if group.get("amsgrad"):
                raise ValueError("this state is AMSGrad's, which hyperbolic.geoopt.optim has")
        super().load_state_dict(state_dict)
        for group, earlier, stored in zip(self.param_groups, live, saved, strict=True):
            group.update(earlier | group)
            for x, number in zip(group["params"], stored["params"], strict=True):
                # torch has rounded the state to the parameter's dtype.
                for name, value in state_dict["state"].get(number, {}).items():
                    if x.element_size() < 4 and isinstance(value, Tensor):
                        self.state[x][name] = value.to(x.device, torch.float32, copy=True)


class RiemannianAdam(_Riemannian):
    """Adam with one variance for each point (Bécigneul and Ganea, 2019)."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _check(self, group: Group) -> None:
        _check_range("eps", group["eps"])
        if len(group["betas"]) != 2:
            raise ValueError(f"betas must be two numbers, got {group['betas']}")
        for beta in group["betas"]:
            _check_range("each of betas", beta, below=1)

    def _move(self, x: Tensor, home: Home, group: Group) -> None:
        steps.adam_step(x, home, group, self.state[x], narrow=True)


class RiemannianSGD(_Riemannian):
    """SGD whose momentum is carried along with the point."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor,
        momentum: float = 0,
        weight_decay: float = 0,
        *,
        dampening: float = 0,
        nesterov: bool = False,
    ) -> None:
        options = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(params, lr=lr, weight_decay=weight_decay, **options)

    def _check(self, group: Group) -> None:
        for name in "momentum", "dampening":
            _check_range(name, group[name])
        if group["nesterov"] and (group["dampening"] or not group["momentum"]):
            raise ValueError("nesterov needs a momentum, and no dampening")

    def _move(self, x: Tensor, home: Home, group: Group) -> None:
        steps.sgd_step(x, home, group, self.state[x])
