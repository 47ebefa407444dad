"""Takes a group's step of Riemannian Adam or SGD, on states that have geoopt's keys.

`hyperbolic.optim` and the geoopt drop-in both call this. It turns the group's options into a
`StepRule`, and starts each parameter's state. `arrays.py` checks the arrays, and `batches.py`
gathers them into few kernel calls.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from hyperbolic._core import memory
from hyperbolic._parameters import spaces
from hyperbolic._parameters.arrays import (
    State,
    checked_parameter,
    checked_state,
    new_state,
    traits_if_ready,
)
from hyperbolic._parameters.batches import Batches
from hyperbolic._parameters.spaces import Space
from hyperbolic.kernels.steps import StepRule

Group = dict[str, Any]


def is_capturing() -> bool:
    """Return whether a CUDA graph is being captured on the current stream."""
    return torch.cuda.is_available() and torch.cuda.is_current_stream_capturing()


def run_step(take_steps: Callable[[], None], closure: Callable[[], Any] | None) -> Any:
    """Evaluate the closure, if there is one, call `take_steps`, and return the closure's loss.

    `take_steps` is kept out of compiled graphs. It launches few kernels already, and those write
    through addresses that a compiler cannot follow.
    """

    def run() -> None:
        spaces.refresh_tables()
        take_steps()

    with torch.enable_grad():
        loss = None if closure is None else closure()
    with torch.no_grad():
        (torch.compiler.disable(run) if torch.compiler.is_compiling() else run)()
    return loss


def stored_count(count: float | Tensor, x: Tensor, is_capturable: bool) -> int | Tensor:
    """Return a count of steps as Adam's state holds it: a new tensor beside x, or a number."""
    if not is_capturable:
        return int(count)
    return torch.full((), int(count), dtype=torch.float32, device=x.device)


class Method(Batches, ABC):
    """One step of a group. In its `with` block, call `step` on each parameter with a gradient."""

    _options: ClassVar[tuple[str, ...]]  # A kernel takes these numbers of the group by value.

    def __init__(self, group: Group, *, as_geoopt: bool) -> None:
        is_capturable = bool(group.get("capturable")) and not as_geoopt
        super().__init__(group["lr"], is_capturable=is_capturable, as_geoopt=as_geoopt)

    @abstractmethod
    def step(self, x: Tensor, grad: Tensor, space: Space, state: State) -> None:
        """Check x, its gradient and its state, and add its step to the batches."""

    @classmethod
    @abstractmethod
    def has_started(cls, x: Tensor, group: Group, state: State) -> bool:
        """Return whether a capturable step finds all of its state, and so has none to create."""

    @classmethod
    def check_capture(cls, group: Group, states: dict[Tensor, State]) -> None:
        """Raise a `RuntimeError` unless each replay of this group's step would be a new step."""
        moved = [(x, x.grad) for x in group["params"] if x.grad is not None]
        numbers = [(name, group.get(name)) for name in cls._options]
        numbers += [("betas", beta) for beta in group.get("betas", ())]
        tensors, lr = [name for name, value in numbers if isinstance(value, Tensor)], group["lr"]
        if not group.get("capturable"):
            fault = "the graph would freeze its count and its rate: pass capturable=True"
        elif tensors:
            fault = f"the graph would freeze {tensors[0]}: only lr may be a tensor"
        elif any(x.is_cpu for x, _ in moved):
            fault = "a parameter is on the CPU, where no replay would move it"
        elif isinstance(lr, Tensor) and any(lr.device != x.device for x, _ in moved):
            fault = (
                f"lr is on {lr.device}, where no replay would read it: put it beside the parameters"
            )
        elif any(grad.layout != torch.strided for _, grad in moved):
            fault = "a gradient is sparse, and its number of rows changes from step to step"
        elif not all(cls.has_started(x, group, states.get(x, {})) for x, _ in moved):
            fault = "each replay would start the state afresh: take one step before the capture"
        else:
            return
        raise RuntimeError(f"this step cannot be captured in a CUDA graph, since {fault}")


class Adam(Method):
    """A step of Adam. A point has one variance, which geoopt repeats for each coordinate."""

    _options = "eps", "weight_decay"

    def __init__(self, group: Group, *, as_geoopt: bool) -> None:
        super().__init__(group, as_geoopt=as_geoopt)
        numbers = *group["betas"], group["eps"], group.get("weight_decay", 0)
        beta1, beta2, eps, weight_decay = map(float, numbers)
        self._rule = StepRule(weight_decay, beta1, 1 - beta1, 0.0, 1.0, beta2, eps)

    @classmethod
    def has_started(cls, x: Tensor, group: Group, state: State) -> bool:
        return _is_count_beside(state.get("step"), x)

    def step(self, x: Tensor, grad: Tensor, space: Space, state: State) -> None:
        has_points, local = space.geometry is not None, x
        momentum, variance = state.get("exp_avg"), state.get("exp_avg_sq")
        traits = None
        if momentum is not None and variance is not None:
            traits = traits_if_ready(
                x, (grad, momentum, variance), variance if has_points else None
            )
        if traits is None:
            local, grad = checked_parameter(x, grad, has_points)
            if not state:
                variances = x[..., :1] if has_points and not self._as_geoopt else x
                state.update(step=0, exp_avg=new_state(x), exp_avg_sq=new_state(variances))
            momentum = checked_state(state, "exp_avg", x, local)
            variance = checked_state(state, "exp_avg_sq", x, local, has_points)
        count = state["step"]
        if self._is_capturable and _is_count_beside(count, local):
            memory.check_plain("step", count)
        elif self._is_capturable or type(count) is not int:
            state["step"] = stored_count(count, local, self._is_capturable)
        self.add(x, (local, grad, momentum, variance, None), traits, space, self._rule, state)


def _is_count_beside(count: object, x: Tensor) -> bool:
    """Return whether a kernel that steps x can read this count from memory."""
    if not isinstance(count, Tensor):
        return False
    return count.dtype == torch.float32 and not count.ndim and count.device == x.device


class Sgd(Method):
    """A step of SGD.

    As in torch, the momentum after the first step is that step's gradient, with no dampening. With
    `as_geoopt` it starts as the Euclidean gradient, and the first step adds to that.
    """

    _options = "momentum", "dampening", "weight_decay"

    def __init__(self, group: Group, *, as_geoopt: bool) -> None:
        super().__init__(group, as_geoopt=as_geoopt)
        numbers = group["momentum"], group["dampening"], group.get("weight_decay", 0)
        momentum, dampening, weight_decay = map(float, numbers)
        rates = (1.0, momentum) if group["nesterov"] else (0.0, 1.0)
        self._rule = StepRule(weight_decay, momentum, 1 - dampening if momentum else 1.0, *rates)

    @classmethod
    def has_started(cls, x: Tensor, group: Group, state: State) -> bool:
        return not group["momentum"] or state.get("momentum_buffer") is not None

    def step(self, x: Tensor, grad: Tensor, space: Space, state: State) -> None:
        rule, time = self._rule, None
        momentum = state.get("momentum_buffer") if rule.momentum_decay else None
        is_usual = (
            momentum is not None or not rule.momentum_decay
        ) and "momentum_time" not in state
        others = (grad,) if momentum is None else (grad, momentum)
        if is_usual and (traits := traits_if_ready(x, others)):
            self.add(x, (x, grad, momentum, None, None), traits, space, rule, None)
            return
        local, grad = checked_parameter(x, grad, space.geometry is not None)
        if rule.momentum_decay:
            if momentum is None:
                state["momentum_buffer"] = new_state(x)
                if self._as_geoopt:
                    state["momentum_buffer"].copy_(grad.to_dense())
                else:
                    rule = rule._replace(gradient_weight=1.0)
            momentum = checked_state(state, "momentum_buffer", x, local)
            # A stored state may hold the time coordinate of a momentum on the hyperboloid. Such a
            # momentum was started as geoopt starts it, and need not be tangent.
            if "momentum_time" in state and space.geometry and not space.has_time:
                time = checked_state(state, "momentum_time", x, local, per_point=True)
        self.add(x, (local, grad, momentum, None, time), None, space, rule, None)
