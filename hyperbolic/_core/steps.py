"""One parameter's step of Riemannian Adam or SGD, on a state with geoopt's keys."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from hyperbolic import curvature
from hyperbolic._core import backends, checks
from hyperbolic._core.homes import Home
from hyperbolic._core.settings import settings
from hyperbolic.kernels.interface import Space, Step, StepRule, working_dtype

State = dict[str, Any]


class Arrays(NamedTuple):
    """What a step changes."""

    x: Tensor
    momentum: Tensor | None
    variance: Tensor | None = None
    momentum_time: Tensor | None = None


class Method(Protocol):
    def rule(self) -> StepRule: ...

    def step_in_flat_space(self, arrays: Arrays, grad: Tensor) -> None: ...


class _Adam(NamedTuple):
    lr: float
    beta1: float
    beta2: float
    eps: float
    weight_decay: float
    step: int

    def rule(self) -> StepRule:
        lr, beta1, beta2, eps, weight_decay, step = self
        rate, scale = lr / (1 - beta1**step), 1 / (1 - beta2**step)
        return StepRule(weight_decay, beta1, 1 - beta1, 0.0, rate, beta2, scale, eps)

    def step_in_flat_space(self, arrays: Arrays, grad: Tensor) -> None:
        x, momentum, variance, _ = arrays
        assert momentum is not None
        assert variance is not None
        options: dict[str, Any] = self._asdict()
        steps = [x.new_full((), options.pop("step") - 1, dtype=torch.float32)]
        options |= {"fused": x.is_cpu or x.is_cuda, "amsgrad": False, "maximize": False}
        adam([x], [grad], [momentum], [variance], [], steps, **options)


class _Sgd(NamedTuple):
    lr: float
    momentum: float
    dampening: float
    weight_decay: float
    nesterov: bool

    def rule(self) -> StepRule:
        lr, momentum, dampening, weight_decay, nesterov = self
        rates = (lr, lr * momentum) if nesterov else (0.0, lr)
        return StepRule(weight_decay, momentum, 1 - dampening if momentum else 1.0, *rates)

    def step_in_flat_space(self, arrays: Arrays, grad: Tensor) -> None:
        sgd([arrays.x], [grad], [arrays.momentum], foreach=False, maximize=False, **self._asdict())


def run_eagerly(take_steps: Callable[[], None]) -> None:
    """A step is one kernel already, and writes through addresses that a compiler cannot follow."""
    with torch.no_grad():
        (torch.compiler.disable(take_steps) if torch.compiler.is_compiling() else take_steps)()


def adam_step(x: Tensor, home: Home, group: dict[str, Any], state: State, *, narrow: bool) -> None:
    """A point has one variance. Unless `narrow`, each coordinate gets a copy, as in geoopt."""
    if not state:
        shape = (*x.shape[:-1], 1) if narrow and home.geometry else x.shape
        state["step"] = 0
        state["exp_avg"] = x.new_zeros(x.shape, dtype=working_dtype(x))
        state["exp_avg_sq"] = x.new_zeros(shape, dtype=working_dtype(x))
    state["step"] += 1
    numbers = group["lr"], *group["betas"], group["eps"], group.get("weight_decay", 0)
    method = _Adam._make((*map(float, numbers), int(state["step"])))
    _step(Arrays(x, state["exp_avg"], state["exp_avg_sq"]), home, method)


def sgd_step(x: Tensor, home: Home, group: dict[str, Any], state: State) -> None:
    """As in geoopt, the momentum starts as the Euclidean gradient."""
    numbers = group["lr"], group["momentum"], group["dampening"], group.get("weight_decay", 0)
    method = _Sgd._make((*map(float, numbers), group["nesterov"]))
    if not method.momentum:
        _step(Arrays(x, None), home, method)
        return
    if "momentum_buffer" not in state:
        assert x.grad is not None
        buffer = state["momentum_buffer"] = x.new_empty(x.shape, dtype=working_dtype(x))
        buffer.copy_(x.grad.to_dense())
        if home.geometry == "lorentz" and not home.has_time and home.c != 0:
            state["momentum_time"] = buffer.new_zeros(*x.shape[:-1], 1)
    _step(Arrays(x, state["momentum_buffer"], None, state.get("momentum_time")), home, method)


def _step(arrays: Arrays, home: Home, method: Method) -> None:
    x, grad, rows = arrays.x, arrays.x.grad, None
    assert grad is not None
    if grad.is_sparse and (x.ndim > 1 or not home.geometry):
        rows, grad = _rows_of(grad)
    dtype = working_dtype(x)
    grad = grad.to_dense().to(dtype).contiguous()
    if rows is not None and not (home.geometry and x.ndim == 2 and _are_ready(arrays, dtype)):
        taken = Arrays._make(a if a is None else a[rows] for a in arrays)
        _step_anywhere(taken, grad, None, home, method)
        for whole, part in zip(arrays, taken, strict=True):
            if whole is not None and part is not None:
                whole[rows] = part
    else:
        _step_anywhere(arrays, grad, rows, home, method)
    torch.autograd.graph.increment_version(x)  # so that a graph which holds the old x says so


def _rows_of(grad: Tensor) -> tuple[Tensor, Tensor]:
    """The rows that a sparse gradient has, and their values."""
    grad = grad.coalesce()
    rows = grad.indices()[0]
    if rows.is_cpu:
        checks.index_values("a row of a sparse gradient", rows, len(grad))
    if grad.sparse_dim() == 1:
        return rows, grad.values()
    rows = rows.unique_consecutive()
    return rows, grad.index_select(0, rows).to_dense()


def _are_ready(arrays: Arrays, dtype: torch.dtype) -> bool:
    return all(a is None or (a.dtype == dtype and a.is_contiguous()) for a in arrays)


def _step_anywhere(
    arrays: Arrays, grad: Tensor, rows: Tensor | None, home: Home, method: Method
) -> None:
    """Arrays that are strided, or in half precision, take their step in a copy."""
    ready = Arrays._make(a if a is None else a.to(grad.dtype).contiguous() for a in arrays)
    if home.geometry is None:
        method.step_in_flat_space(ready, grad)
    elif grad.numel():
        call = _call(ready, grad, rows, home, method.rule(), checks.clip_margin(None, arrays.x))
        backends.choose(settings.backend, grad.device).step(call)
    for given, used in zip(arrays, ready, strict=True):
        if given is not None and used is not None and used is not given:
            given.copy_(used)


def _as_rows(array: Tensor) -> Tensor:
    return array if array.ndim == 2 else array.view(math.prod(array.shape[:-1]), array.shape[-1])


def _call(
    arrays: Arrays, grad: Tensor, rows: Tensor | None, home: Home, rule: StepRule, eps: float
) -> Step:
    assert home.geometry is not None
    c = curvature.as_tensor(home.c, grad)
    if c.is_cpu:
        checks.curvature_value(c.item())
    x, momentum, variance, time = Arrays._make(a if a is None else _as_rows(a) for a in arrays)
    grad, space = _as_rows(grad), Space(c, eps, floored=True, geometry=home.geometry)
    call = Step(x, grad, rows, momentum, variance, space, rule, home.follows_geodesic)
    if not home.has_time:
        return call._replace(momentum_time=time)
    call = call._replace(x=x[:, 1:], x_time=x[:, :1], grad=grad[:, 1:], grad_time=grad[:, :1])
    if momentum is None:
        return call
    return call._replace(momentum=momentum[:, 1:], momentum_time=momentum[:, :1])
