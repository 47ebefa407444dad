"""Riemannian Adam and SGD. Each step is one pass over a row.

The weights of our embedding layers and geoopt's `ManifoldParameter` bring their space with them.
Any other tensor is Euclidean, unless its group says `{"space": "ball" or "lorentz", "c": 1.0}`. A
point is a last dimension. With a sparse gradient, only its rows move.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from hyperbolic import curvature
from hyperbolic._core import checks
from hyperbolic._parameters import homes, updates
from hyperbolic._parameters.homes import Home

__all__ = ["RiemannianAdam", "RiemannianSGD"]

_FORMAT = 1  # of a `state_dict`
# These options of torch's optimisers change the step, and would otherwise be passed over.
_UNSUPPORTED = "amsgrad", "maximize", "decoupled_weight_decay", "differentiable"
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


def _check_supported(group: Group) -> None:
    for name in _UNSUPPORTED:
        if group.get(name):
            other = "; hyperbolic.geoopt.optim has it" if name == "amsgrad" else ""
            raise ValueError(f"a group sets {name}, which these optimisers do not have{other}")


def _with_saved_choices(live: Group, saved: Group) -> Group:
    """Return the group that loading makes. The model's space and a c that it learns stay."""
    group, space = live | saved, saved.get("space")
    if space is not None and live["space"] not in {None, space}:
        raise ValueError(
            f"this state is for the space {space!r}, but its group has {live['space']!r}"
        )
    if space is not None and live["space"] is None and "c" not in saved:
        raise ValueError(
            f"this state is for the space {space!r} with a c that it does not hold: "
            'give its group that "space" and "c"'
        )
    if space is None or not checks.is_number(live["c"]):
        group |= {"space": live["space"], "c": live["c"]}
    return group


class _Riemannian(torch.optim.Optimizer, ABC):
    _own_options: ClassVar[set[str]]  # They tell this method's groups from another's.
    _state_keys: ClassVar[set[str]]

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        super().__init__(params, defaults | {"space": None, "c": 1.0, "format": _FORMAT})

    @abstractmethod
    def _check(self, group: Group) -> None: ...

    @abstractmethod
    def _move(self, x: Tensor, home: Home, group: Group) -> None: ...

    def _check_group(self, group: Group) -> None:
        if group["space"] is not None:
            checks.choice("a group's space", group["space"], ("ball", "lorentz"))
        for name in "lr", "weight_decay":
            _check_range(name, group[name])
        _check_supported(group)
        self._check(group)

    def add_param_group(self, param_group: Group) -> None:
        group = self.defaults | param_group
        # The groups of another optimiser come with the defaults: no space, and a c of 1.
        has_defaults = "space" in param_group and checks.is_number(group["c"]) and group["c"] == 1
        if "c" in param_group and group["space"] is None and not has_defaults:
            raise ValueError('a group with a "c" needs a "space" too: "ball" or "lorentz"')
        self._check_group(group)
        super().add_param_group(param_group)
        homes.refresh()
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
        updates.run_eagerly(self._move_all)
        return loss

    def _move_all(self) -> None:
        for group in self.param_groups:
            _check_supported(group)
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

    def _check_origin(self, state_dict: dict[str, Any]) -> None:
        """Refuse a state that a later release, or another method, has stored."""
        foreign = f"this state is another optimiser's than {type(self).__name__}'s"
        for group in state_dict["param_groups"]:
            if group.get("format", _FORMAT) > _FORMAT:
                raise ValueError("this optimiser's state is of a later release: upgrade hyperbolic")
            _check_supported(group)
            if missing := self._own_options - group.keys():
                raise ValueError(f"{foreign}: a group has no {', '.join(sorted(missing))}")
        for state in state_dict["state"].values():
            if unknown := state.keys() - self._state_keys:
                raise ValueError(f"{foreign}: it holds {', '.join(sorted(unknown))}")

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Also that of geoopt's or torch's optimiser. A choice that it lacks stays as it is."""
        self._check_origin(state_dict)
        saved, live = state_dict["param_groups"], self.param_groups
        for earlier, stored in zip(live, saved, strict=False):  # torch compares their lengths.
            self._check_group(_with_saved_choices(earlier, stored))
        super().load_state_dict(state_dict)
        for group, earlier, stored in zip(self.param_groups, live, saved, strict=True):
            group.update(_with_saved_choices(earlier, group))
            for x, number in zip(group["params"], stored["params"], strict=True):
                # torch has rounded the state to the parameter's dtype.
                for name, value in state_dict["state"].get(number, {}).items():
                    if x.element_size() < 4 and isinstance(value, Tensor):
                        self.state[x][name] = value.to(x.device, torch.float32, copy=True)


class RiemannianAdam(_Riemannian):
    """Adam with one variance for each point (Bécigneul and Ganea, 2019)."""

    _own_options: ClassVar = {"betas"}
    _state_keys: ClassVar = {"step", "exp_avg", "exp_avg_sq"}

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
        updates.adam_step(x, home, group, self.state[x], as_geoopt=False)


class RiemannianSGD(_Riemannian):
    """SGD whose momentum is carried along with the point."""

    _own_options: ClassVar = {"momentum", "dampening"}
    _state_keys: ClassVar = {"momentum_buffer", "momentum_time"}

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
        updates.sgd_step(x, home, group, self.state[x], as_geoopt=False)
