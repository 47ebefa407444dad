"""One parameter's step of Riemannian Adam or SGD, on a state with geoopt's keys."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from hyperbolic import curvature
from hyperbolic._core import checks, memory
from hyperbolic._ops.step import take_step
from hyperbolic._parameters import homes, shards
from hyperbolic._parameters.homes import Home
from hyperbolic.kernels.interface import CEILINGS, working_dtype
from hyperbolic.kernels.steps import Step, StepRule

Group = dict[str, Any]
State = dict[str, Any]

# At radius r, rounding moves a point of the hyperboloid sideways by up to sinh(r) times its dtype's
# precision, and turns that share of its momentum sideways too. These margins, which are about
# 1 / sinh(r), keep the share to a sixteenth. float64 has a wider one, since its steps have no wider
# dtype to be computed in.
_HYPERBOLOID_MARGINS = {
    torch.float64: 1e-12,
    torch.float32: 1e-6,
    torch.float16: 2**-7,
    torch.bfloat16: 2**-4,
}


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
        lr, beta1, beta2, eps, weight_decay, step = self
        steps = [torch.scalar_tensor(step - 1, dtype=torch.float32, device=x.device)]
        adam(
            [x], [grad], [momentum], [variance], [], steps,
            lr=lr, beta1=beta1, beta2=beta2, eps=eps, weight_decay=weight_decay,
            fused=x.is_cpu or x.is_cuda, amsgrad=False, maximize=False,
        )  # fmt: skip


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

    def run() -> None:
        if torch.cuda.is_available() and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "an optimiser's step cannot be captured in a CUDA graph, which would freeze its "
                "count and its rate: capture the forward and backward passes, and step after replay"
            )
        homes.refresh()
        take_steps()

    with torch.no_grad():
        (torch.compiler.disable(run) if torch.compiler.is_compiling() else run)()


def adam_step(x: Tensor, home: Home, group: Group, state: State, *, as_geoopt: bool) -> None:
    """A point has one variance. In geoopt's state, each of its coordinates has a copy of that."""
    own, grad = _checked_parameter(x, home)
    if not state:
        variances = x[..., :1] if home.geometry and not as_geoopt else x
        state.update(step=0, exp_avg=_zeros_like(x), exp_avg_sq=_zeros_like(variances))
    momentum = _checked_state(state, "exp_avg", x, own)
    variance = _checked_state(state, "exp_avg_sq", x, own, by_point=home.geometry is not None)
    numbers = group["lr"], *group["betas"], group["eps"], group.get("weight_decay", 0)
    method = _Adam._make((*map(float, numbers), int(state["step"]) + 1))
    _step(x, Arrays(own, momentum, variance), grad, home, method, as_geoopt)
    state["step"] += 1


def sgd_step(x: Tensor, home: Home, group: Group, state: State, *, as_geoopt: bool) -> None:
    """As in torch, the momentum after the first step is that step's gradient, with no dampening.

    geoopt instead starts it as the Euclidean gradient, and adds the first step's to that.
    """
    own, grad = _checked_parameter(x, home)
    numbers = group["lr"], group["momentum"], group["dampening"], group.get("weight_decay", 0)
    method = _Sgd._make((*map(float, numbers), group["nesterov"]))
    momentum = time = None
    if method.momentum:
        if state.get("momentum_buffer") is None:
            state["momentum_buffer"] = _zeros_like(x)
            if as_geoopt:
                state["momentum_buffer"].copy_(grad.to_dense())
            else:
                method = method._replace(dampening=0.0)
        momentum = _checked_state(state, "momentum_buffer", x, own)
        if "momentum_time" in state:  # Earlier releases kept geoopt's start on the hyperboloid.
            time = _checked_state(state, "momentum_time", x, own, by_point=True)
    _step(x, Arrays(own, momentum, None, time), grad, home, method, as_geoopt)


def _zeros_like(x: Tensor) -> Tensor:
    """Return zeros in the dtype of a state, which are sharded if x is."""
    return torch.zeros_like(x, dtype=working_dtype(x), memory_format=torch.contiguous_format)


def _checked_parameter(x: Tensor, home: Home) -> tuple[Tensor, Tensor]:
    """Return the part of x that this process steps, and the gradient of that part."""
    grad = x.grad
    assert grad is not None
    if x.dtype not in CEILINGS or x.layout != torch.strided:
        checks.tensor("a parameter", x, tuple(CEILINGS))
    if shards.is_sharded(x):
        shards.check_steppable(x, has_points=home.geometry is not None)
        x, grad = shards.local_part("a parameter", x, x), shards.local_gradient(x)
    memory.check_plain("a parameter", x)
    _check_fit("the gradient", grad, x)
    return x, grad


def _checked_state(
    state: State, key: str, x: Tensor, own: Tensor, by_point: bool = False
) -> Tensor:
    """Return the part of an array of the state that goes with `own`, this process's part of x."""
    array: Tensor = state[key]
    if array.layout != torch.strided:
        raise TypeError(f"{key} must be a dense tensor")
    if own is not x:
        _check_shape(key, array, x, by_point)
        array = shards.local_part(key, array, x)
    _check_fit(key, array, own, by_point)
    return array


def _check_fit(name: str, array: Tensor, x: Tensor, by_point: bool = False) -> None:
    _check_shape(name, array, x, by_point)
    if array.device != x.device:
        raise ValueError(f"{name} is on {array.device}, but its parameter is on {x.device}")
    if array.layout == torch.strided:
        memory.check_plain(name, array)


def _check_shape(name: str, array: Tensor, x: Tensor, by_point: bool) -> None:
    """With `by_point`, one number for each point will do."""
    if array.shape != x.shape and not (by_point and array.shape == (*x.shape[:-1], 1)):
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but its parameter has {tuple(x.shape)}: "
            "it was made for another parameter, or for one in another space"
        )


def _clip_margin(x: Tensor, home: Home, as_geoopt: bool) -> float:
    """Return the `eps` at which points stop. `Step` says what it means on the hyperboloid."""
    if home.geometry == "lorentz":
        return 0.0 if as_geoopt else _HYPERBOLOID_MARGINS[x.dtype]
    if as_geoopt:
        return checks.clip_margin(None, x)
    return max(checks.PROJECTION_MARGIN, 1 - CEILINGS[x.dtype])


def _step(
    parameter: Tensor, arrays: Arrays, grad: Tensor, home: Home, method: Method, as_geoopt: bool
) -> None:
    x, rows = arrays.x, None
    if grad.is_sparse and (x.ndim > 1 or not home.geometry):
        rows, grad = _rows_of(grad)
    dtype, eps = working_dtype(x), _clip_margin(x, home, as_geoopt)
    grad = _made_ready(grad if grad.layout == torch.strided else grad.to_dense(), dtype)
    is_ready = all(a is None or _is_ready(a, dtype) for a in arrays)
    if is_ready and (rows is None or (home.geometry and x.ndim == 2)):
        _step_in_place(arrays, grad, rows, home, method, eps)
    else:  # Arrays that are strided, negated or in half precision take their step in a copy.
        at = ... if rows is None else rows
        copies = Arrays._make(a if a is None else _made_ready(a[at], dtype) for a in arrays)
        _step_in_place(copies, grad, None, home, method, eps)
        for whole, copy in zip(arrays, copies, strict=True):
            if whole is not None and copy is not None:
                whole[at] = copy if rows is None else copy.to(whole.dtype)
    torch.autograd.graph.increment_version(parameter)  # so that a graph with the old x says so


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


def _is_ready(array: Tensor, dtype: torch.dtype) -> bool:
    return array.dtype == dtype and array.is_contiguous() and not array.is_neg()


def _made_ready(array: Tensor, dtype: torch.dtype) -> Tensor:
    return array if _is_ready(array, dtype) else array.resolve_neg().to(dtype).contiguous()


def _step_in_place(
    arrays: Arrays, grad: Tensor, rows: Tensor | None, home: Home, method: Method, eps: float
) -> None:
    if home.geometry is None:
        method.step_in_flat_space(arrays, grad)
    elif grad.numel():
        take_step(_call(arrays, grad, rows, home, method.rule(), eps))


def _as_rows(array: Tensor) -> Tensor:
    return array.view(math.prod(array.shape[:-1]), array.shape[-1])


def _call(
    arrays: Arrays, grad: Tensor, rows: Tensor | None, home: Home, rule: StepRule, eps: float
) -> Step:
    assert home.geometry is not None
    c = curvature.as_tensor(home.c, grad)
    if type(home.c) is not float:
        memory.check_plain("the curvature c", c)
        c = c.resolve_neg()
    if c.is_cpu:
        checks.curvature_value(c.item())
    if grad.ndim != 2:
        arrays, grad = Arrays._make(a if a is None else _as_rows(a) for a in arrays), _as_rows(grad)
    x, momentum, variance, time = arrays
    options = home.geometry, eps, rule, home.follows_geodesic
    call = Step(x, grad, rows, momentum, variance, c, *options)
    if not home.has_time:
        return call if time is None else call._replace(momentum_time=time)
    call = call._replace(x=x[:, 1:], x_time=x[:, :1], grad=grad[:, 1:], grad_time=grad[:, :1])
    if momentum is None:
        return call
    return call._replace(momentum=momentum[:, 1:], momentum_time=momentum[:, :1])
