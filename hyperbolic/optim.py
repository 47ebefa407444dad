"""Riemannian Adam and SGD, whose step is one pass over each point.

A point is the last dimension of a parameter. Its space is the first of these that applies:

1. The weight of a `BallEmbedding` or a `LorentzEmbedding` lies in its layer's space.
2. geoopt's `ManifoldParameter` lies on its manifold, which must be a ball, `Lorentz` or
   `Euclidean`, with one curvature. For any other, use `hyperbolic.geoopt.optim`.
3. A parameter in a group such as `{"params": [x], "space": "ball", "c": 1.0}` lies in that space.
   `"lorentz"` is the hyperboloid, in space coordinates. `c` may be a tensor or a `Curvature`.
4. Any other parameter is Euclidean, and takes torch's step, in its own precision.

A point's step computes in float64 and rounds once. On the ball it is added to the point, and on the
hyperboloid and `PoincareBallExact` it follows the geodesic. A point goes no farther from the origin
than its dtype can resolve. With a sparse gradient, only its rows move or decay. The parameters of a
group that share a space and a dtype are stepped together, whatever their shapes.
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
from hyperbolic._parameters import spaces, updates
from hyperbolic._parameters.spaces import Space
from hyperbolic._parameters.updates import Group

__all__ = ["RiemannianAdam", "RiemannianSGD"]

_FORMAT = 1  # Each group of a `state_dict` records this version under the key "format".
# These options of torch's optimisers change the step, so they are refused rather than ignored.
_UNSUPPORTED = "amsgrad", "maximize", "decoupled_weight_decay", "differentiable"


def _space_of(x: Tensor, of_group: Space, of_manifold: Callable[[Any], Space | None]) -> Space:
    """Return the space of a parameter, by the rules at the top of this module."""
    if space := spaces.of_table_weight(x):
        return space
    if (manifold := getattr(x, "manifold", None)) is None:
        return of_group
    if space := of_manifold(manifold):
        return space
    raise TypeError(
        f"a parameter lies on {type(manifold).__name__}, and these optimisers know the ball and "
        "the hyperboloid of one curvature: use hyperbolic.geoopt.optim, which knows every manifold"
    )


def _in_dtypes_of(groups: list[Group], state_dict: dict[str, Any]) -> dict[str, Any]:
    """Return a stored state whose moments have the dtypes of these groups' parameters.

    torch casts them so too, but from 2.16 on it warns that it will cease to.
    """
    states = dict(state_dict["state"])
    for group, stored in zip(groups, state_dict["param_groups"], strict=False):
        for x, number in zip(group["params"], stored["params"], strict=False):
            if number in states and x.is_floating_point():
                states[number] = {
                    name: value.to(x.dtype) if name != "step" and torch.is_tensor(value) else value
                    for name, value in states[number].items()
                }
    return {**state_dict, "state": states}


def _check_range(name: str, value: Any, below: float = math.inf) -> None:
    if not (checks.is_number(value) or isinstance(value, Tensor)):
        raise TypeError(f"{name} must be a number, got {type(value).__name__}")
    if isinstance(value, Tensor) and value.numel() != 1:
        raise ValueError(f"{name} must be one number, got shape {tuple(value.shape)}")
    if not 0 <= value < below:
        limit = "finite" if below == math.inf else f"below {below}"
        raise ValueError(f"{name} must be at least 0 and {limit}, got {value}")


def _check_supported(group: Group) -> None:
    for name in _UNSUPPORTED:
        if group.get(name):
            other = "; hyperbolic.geoopt.optim has it" if name == "amsgrad" else ""
            raise ValueError(f"a group sets {name}, which these optimisers do not have{other}")


def _merged_group(current: Group, saved: Group) -> Group:
    """Return a group with the saved options. It keeps its space, a learned c, and `capturable`."""
    group, space = current | saved, saved.get("space")
    group["capturable"] = current.get("capturable", False)
    if space is not None and current["space"] not in {None, space}:
        raise ValueError(
            f"this state is for the space {space!r}, but its group has {current['space']!r}"
        )
    if space is not None and current["space"] is None and "c" not in saved:
        raise ValueError(
            f"this state is for the space {space!r} with a c that it does not hold: "
            'give its group that "space" and "c"'
        )
    if space is None or not checks.is_number(current["c"]):
        group |= {"space": current["space"], "c": current["c"]}
    return group


class _Riemannian(torch.optim.Optimizer, ABC):
    """The base class of both optimisers, which checks their groups and loads their states."""

    _required_options: ClassVar[set[str]]  # A stored group that lacks one is another optimiser's.
    _state_keys: ClassVar[set[str]]  # So is a stored state that has a key besides these.
    _method: ClassVar[type[updates.Method]]  # This takes the step of one group.

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        super().__init__(params, defaults | {"space": None, "c": 1.0, "format": _FORMAT})

    @abstractmethod
    def _check(self, group: Group) -> None: ...

    def _check_group(self, group: Group) -> None:
        if group["space"] is not None:
            checks.choice("a group's space", group["space"], ("ball", "lorentz"))
        for name in "lr", "weight_decay":
            _check_range(name, group[name])
        _check_supported(group)
        self._check(group)

    def add_param_group(self, param_group: Group) -> None:
        """Check a group of parameters, and add it to the optimiser.

        Args:
            param_group: The `"params"`, with any of the optimiser's options, `"space"` and `"c"`.

        Raises:
            ValueError: An option is out of range, or is one that only torch's optimisers have:
                `amsgrad`, `maximize`, `decoupled_weight_decay` or `differentiable`.
            TypeError: A parameter lies on a manifold that has no kernel.
        """
        group = self.defaults | param_group
        # The groups of another optimiser come with the defaults: no space, and a c of 1.
        has_defaults = "space" in param_group and checks.is_number(group["c"]) and group["c"] == 1
        if "c" in param_group and group["space"] is None and not has_defaults:
            raise ValueError('a group with a "c" needs a "space" too: "ball" or "lorentz"')
        self._check_group(group)
        super().add_param_group(param_group)
        spaces.refresh_tables()
        try:
            of_group = Space(param_group["space"], param_group["c"])
            for x in param_group["params"]:
                if (space := _space_of(x, of_group, spaces.of_manifold)).geometry:
                    checks.points("a parameter", x)
                    curvature.as_tensor(space.c, x)
        except (TypeError, ValueError):
            self.param_groups.pop()
            raise

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Move each parameter that has a gradient. The step stays outside any compiled graph.

        Args:
            closure: A function that computes the loss and its gradients, which is called first.

        Returns:
            What the closure returned, or None without one.

        Raises:
            ValueError: A gradient or a state has another shape or device than its parameter.
            TypeError: A parameter is complex, has no memory, or is sharded along its coordinates.
            RuntimeError: A CUDA graph is being captured, and its replays would not be new steps,
                for example because a group is not `capturable`.
        """
        return updates.run_step(self._move_all, closure)

    def _move_all(self) -> None:
        if updates.is_capturing():
            for group in self.param_groups:
                self._method.check_capture(group, self.state)
        for group in self.param_groups:
            _check_supported(group)
            of_group = Space(group["space"], group["c"])
            with self._method(group, as_geoopt=False) as method:
                for x in group["params"]:
                    if (grad := x.grad) is not None:
                        space = _space_of(x, of_group, method.space_of_manifold)
                        method.step(x, grad, space, self.state[x])

    def state_dict(self) -> dict[str, Any]:
        """Collect the optimiser's state for storage.

        Returns:
            The state, in torch's layout. Each group has the version of its format in `"format"`.
            A `"c"` that is a tensor or a `Curvature` belongs to the model, and is left out.
        """
        saved = super().state_dict()
        for group in saved["param_groups"]:
            if not checks.is_number(group["c"]):
                del group["c"]
        return saved

    def _check_loadable(self, state_dict: dict[str, Any]) -> None:
        """Refuse a state that has a newer format, or that another kind of optimiser has stored."""
        foreign = f"this state is another optimiser's than {type(self).__name__}'s"
        for group in state_dict["param_groups"]:
            if group.get("format", _FORMAT) > _FORMAT:
                raise ValueError("this optimiser's state is of a later release: upgrade hyperbolic")
            _check_supported(group)
            if missing := self._required_options - group.keys():
                raise ValueError(f"{foreign}: a group has no {', '.join(sorted(missing))}")
        for state in state_dict["state"].values():
            if unknown := state.keys() - self._state_keys:
                raise ValueError(f"{foreign}: it holds {', '.join(sorted(unknown))}")

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load a state. An option or a space that it does not name stays as it is.

        So does `capturable`. A capturable group whose `lr` is a tensor keeps that tensor, with the
        stored value in it. The state gets new tensors, so load it before you capture a graph.

        Args:
            state_dict: The `state_dict()` of this optimiser, or of geoopt's or torch's of the same
                kind.

        Raises:
            ValueError: The state is for another kind of optimiser or another space, or has a newer
                format.
        """
        self._check_loadable(state_dict)
        saved, current = state_dict["param_groups"], self.param_groups
        for before, stored in zip(current, saved, strict=False):  # torch checks the lengths.
            self._check_group(_merged_group(before, stored))
        super().load_state_dict(_in_dtypes_of(current, state_dict))
        for group, before, stored in zip(self.param_groups, current, saved, strict=True):
            group.update(_merged_group(before, group))
            if group["capturable"] and isinstance(before["lr"], Tensor):
                before["lr"].detach().fill_(float(group["lr"]))
                group["lr"] = before["lr"]
            for x, number in zip(group["params"], stored["params"], strict=True):
                for name, value in state_dict["state"].get(number, {}).items():
                    if name == "step":
                        self.state[x][name] = updates.stored_count(value, x, group["capturable"])
                    elif x.element_size() < 4 and isinstance(value, Tensor):
                        # A parameter in half precision keeps its state in float32.
                        self.state[x][name] = value.to(x.device, torch.float32, copy=True)


class RiemannianAdam(_Riemannian):
    """Riemannian Adam (Bécigneul and Ganea, 2019), which keeps one variance for each point.

    A parameter's state is its `step`, its momentum `exp_avg`, and its variance `exp_avg_sq`, which
    for points `(..., D)` is `(..., 1)`. A parameter in half precision has its state in float32.
    With sparse gradients, the bias correction counts all steps, as in torch's `SparseAdam`.

    Args:
        params: The parameters, or groups of them. Besides the options below, a group may have a
            `"space"`, which is `"ball"` or `"lorentz"`, and that space's `"c"`.
        lr: The learning rate.
        betas: The decay rates of the momentum and of the variance, each at least 0 and below 1.
        eps: The number that is added to the square root of the variance.
        weight_decay: The factor of a penalty on all coordinates, whose gradient joins the loss's.
            On the hyperboloid that includes the time, which doubles the pull.
        capturable: Whether a step may be captured in a CUDA graph, after one ordinary step. `step`
            is then a tensor beside its parameter. Each replay reads `lr` afresh if that is a tensor
            on the same device, and keeps the other options as they were at the capture.

    Example:
        >>> import torch, hyperbolic
        >>> x = torch.zeros(2, requires_grad=True)
        >>> optimizer = hyperbolic.optim.RiemannianAdam([{"params": [x], "space": "ball"}], lr=0.1)
        >>> hyperbolic.dist(x, torch.tensor([0.5, 0.0])).backward()
        >>> optimizer.step()
        >>> x.detach()  # It has moved a distance of about 0.1 towards the other point.
        tensor([0.0500, 0.0000])
    """

    _required_options: ClassVar = {"betas"}
    _state_keys: ClassVar = {"step", "exp_avg", "exp_avg_sq"}
    _method = updates.Adam

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        capturable: bool = False,
    ) -> None:
        options = {"betas": betas, "eps": eps, "capturable": capturable}
        super().__init__(params, lr=lr, weight_decay=weight_decay, **options)

    def _check(self, group: Group) -> None:
        _check_range("eps", group["eps"])
        if len(group["betas"]) != 2:
            raise ValueError(f"betas must be two numbers, got {group['betas']}")
        for beta in group["betas"]:
            _check_range("each of betas", beta, below=1)


class RiemannianSGD(_Riemannian):
    """Riemannian SGD, whose momentum is carried along with the point by parallel transport.

    A parameter's state is its `momentum_buffer`, which is float32 for a parameter in half
    precision. As in torch, it starts as the first step's gradient, here the Riemannian one.

    Args:
        params: The parameters, or groups of them. Besides the options below, a group may have a
            `"space"`, which is `"ball"` or `"lorentz"`, and that space's `"c"`.
        lr: The learning rate.
        momentum: The decay rate of the momentum. At 0, none is kept.
        weight_decay: The factor of a penalty on all coordinates, whose gradient joins the loss's.
            On the hyperboloid that includes the time, which doubles the pull.
        dampening: The fraction of each gradient that is kept out of the momentum.
        nesterov: Whether to use Nesterov's momentum, which needs a `momentum` and no `dampening`.
        capturable: Whether a step may be captured in a CUDA graph, after one ordinary step. Each
            replay reads `lr` afresh if that is a tensor on the parameters' device, and keeps the
            other options as they were at the capture.

    Example:
        >>> import torch, hyperbolic
        >>> table = hyperbolic.nn.BallEmbedding(3, 2, sparse=True, init_radius=0)
        >>> optimizer = hyperbolic.optim.RiemannianSGD(table.parameters(), lr=0.1)
        >>> table(torch.tensor([1])).sum().backward()
        >>> optimizer.step()
        >>> table.weight.any(dim=1).tolist()  # Only the row that was looked up has moved.
        [False, True, False]
    """

    _required_options: ClassVar = {"momentum", "dampening"}
    _state_keys: ClassVar = {"momentum_buffer", "momentum_time"}
    _method = updates.Sgd

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor,
        momentum: float = 0,
        weight_decay: float = 0,
        *,
        dampening: float = 0,
        nesterov: bool = False,
        capturable: bool = False,
    ) -> None:
        options = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(params, lr=lr, weight_decay=weight_decay, capturable=capturable, **options)

    def _check(self, group: Group) -> None:
        for name in "momentum", "dampening":
            _check_range(name, group[name])
        if group["nesterov"] and (group["dampening"] or not group["momentum"]):
            raise ValueError("nesterov needs a momentum, and no dampening")
