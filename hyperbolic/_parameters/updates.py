"""Takes one parameter's step of Riemannian Adam or SGD, on a state that has geoopt's keys.

`hyperbolic.optim` and the geoopt drop-in both call this. It checks the arrays, and turns the
optimiser's options into the `StepRule` of one kernel call. A Euclidean parameter gets torch's step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from hyperbolic import curvature
from hyperbolic._core import checks, memory
from hyperbolic._ops.rows import as_rows
from hyperbolic._ops.step import take_step
from hyperbolic._parameters import shards, spaces
from hyperbolic._parameters.spaces import Space
from hyperbolic.kernels.interface import CEILINGS, working_dtype
from hyperbolic.kernels.steps import Step, StepRule

Group = dict[str, Any]
State = dict[str, Any]

# At radius r, rounding moves a point of the hyperboloid sideways by up to sinh(r) times its dtype's
# precision, and turns that fraction of its momentum sideways too. Points stop at these margins,
# which are about 1 / sinh(r), so that the fraction stays below a sixteenth. float64 has a wider
# margin than that, since its steps have no wider dtype to be computed in.
_HYPERBOLOID_MARGINS = {
    torch.float64: 1e-12,
    torch.float32: 1e-6,
    torch.float16: 2**-7,
    torch.bfloat16: 2**-4,
}


class Arrays(NamedTuple):
    """The arrays that a step changes in place."""

    x: Tensor
    momentum: Tensor | None
    variance: Tensor | None = None
    momentum_time: Tensor | None = None


class _Adam(NamedTuple):
    """Adam's options, with the number of the step that is being taken."""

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
    """SGD's options, under the names that torch's `sgd` gives them."""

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


# Each gives a kernel its `rule`, and takes torch's step on a Euclidean parameter.
Method = _Adam | _Sgd


def run_step(take_steps: Callable[[], None], closure: Callable[[], Any] | None) -> Any:
    """Evaluate the closure, if there is one, call `take_steps`, and return the closure's loss.

    `take_steps` is kept out of compiled graphs. Each of its steps is one kernel already, and writes
    through addresses that a compiler cannot follow.
    """

    def run() -> None:
        if torch.cuda.is_available() and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "an optimiser's step cannot be captured in a CUDA graph, which would freeze its "
                "count and its rate: capture the forward and backward passes, and step after replay"
            )
        spaces.refresh_tables()
        take_steps()

    with torch.enable_grad():
        loss = None if closure is None else closure()
    with torch.no_grad():
        (torch.compiler.disable(run) if torch.compiler.is_compiling() else run)()
    return loss


def adam_step(x: Tensor, space: Space, group: Group, state: State, *, as_geoopt: bool) -> None:
    """Take a step of Adam on x, and update `state`.

    A point has one variance. With `as_geoopt`, the state holds a copy of it for each coordinate,
    and points stop where geoopt stops them.
    """
    local, grad = _checked_parameter(x, space)
    if not state:
        variances = x[..., :1] if space.geometry and not as_geoopt else x
        state.update(step=0, exp_avg=_zeros_like(x), exp_avg_sq=_zeros_like(variances))
    momentum = _checked_state(state, "exp_avg", x, local)
    variance = _checked_state(state, "exp_avg_sq", x, local, per_point=space.geometry is not None)
    numbers = group["lr"], *group["betas"], group["eps"], group.get("weight_decay", 0)
    method = _Adam._make((*map(float, numbers), int(state["step"]) + 1))
    _step(x, Arrays(local, momentum, variance), grad, space, method, as_geoopt)
    state["step"] += 1


def sgd_step(x: Tensor, space: Space, group: Group, state: State, *, as_geoopt: bool) -> None:
    """Take a step of SGD on x, and update `state`.

    As in torch, the momentum after the first step is that step's gradient, with no dampening. With
    `as_geoopt` it starts as the Euclidean gradient, and the first step adds to that.
    """
    local, grad = _checked_parameter(x, space)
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
        momentum = _checked_state(state, "momentum_buffer", x, local)
        # A stored state may hold the time coordinate of a momentum on the hyperboloid. Such a
        # momentum was started as geoopt starts it, and need not be tangent.
        if "momentum_time" in state:
            time = _checked_state(state, "momentum_time", x, local, per_point=True)
    _step(x, Arrays(local, momentum, None, time), grad, space, method, as_geoopt)


def _zeros_like(x: Tensor) -> Tensor:
    """Return zeros in the dtype of a state, which are sharded if x is."""
    return torch.zeros_like(x, dtype=working_dtype(x), memory_format=torch.contiguous_format)


def _checked_parameter(x: Tensor, space: Space) -> tuple[Tensor, Tensor]:
    """Return the part of x that this process steps, and the gradient of that part."""
    grad = x.grad
    assert grad is not None
    if x.dtype not in CEILINGS or x.layout != torch.strided:
        checks.tensor("a parameter", x, tuple(CEILINGS))
    if shards.is_sharded(x):
        shards.check_steppable(x, has_points=space.geometry is not None)
        x, grad = shards.local_part("a parameter", x, x), shards.local_gradient(x)
    memory.check_plain("a parameter", x)
    _check_matches("the gradient", grad, x)
    return x, grad


def _checked_state(
    state: State, key: str, x: Tensor, local: Tensor, per_point: bool = False
) -> Tensor:
    """Return this process's part of `state[key]`, which goes with `local`, its part of x."""
    array: Tensor = state[key]
    if array.layout != torch.strided:
        raise TypeError(f"{key} must be a dense tensor")
    if local is not x:
        _check_shape(key, array, x, per_point)
        array = shards.local_part(key, array, x)
    _check_matches(key, array, local, per_point)
    return array


def _check_matches(name: str, array: Tensor, x: Tensor, per_point: bool = False) -> None:
    """Check that an array has the shape and the device of x, and memory for all its elements."""
    _check_shape(name, array, x, per_point)
    if array.device != x.device:
        raise ValueError(f"{name} is on {array.device}, but its parameter is on {x.device}")
    if array.layout == torch.strided:
        memory.check_plain(name, array)


def _check_shape(name: str, array: Tensor, x: Tensor, per_point: bool) -> None:
    """Check that an array has the shape of x, or with `per_point` one number for each point."""
    if array.shape != x.shape and not (per_point and array.shape == (*x.shape[:-1], 1)):
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but its parameter has {tuple(x.shape)}: "
            "it was made for another parameter, or for one in another space"
        )


def _clip_margin(x: Tensor, space: Space, as_geoopt: bool) -> float:
    """Return the `eps` at which points stop. `Step` says what it means on the hyperboloid."""
    if space.geometry == "lorentz":
        return 0.0 if as_geoopt else _HYPERBOLOID_MARGINS[x.dtype]
    if as_geoopt:
        return checks.clip_margin(None, x)
    return max(checks.PROJECTION_MARGIN, 1 - CEILINGS[x.dtype])


def _step(
    parameter: Tensor, arrays: Arrays, grad: Tensor, space: Space, method: Method, as_geoopt: bool
) -> None:
    """Step the arrays, in any dtype and layout. A sparse gradient moves only its rows."""
    x, rows = arrays.x, None
    if grad.is_sparse and (x.ndim > 1 or not space.geometry):
        rows, grad = _rows_of(grad)
    dtype, eps = working_dtype(x), _clip_margin(x, space, as_geoopt)
    grad = _for_kernel(grad if grad.layout == torch.strided else grad.to_dense(), dtype)
    all_suit = all(a is None or _suits_kernel(a, dtype) for a in arrays)
    if all_suit and (rows is None or (space.geometry and x.ndim == 2)):
        _step_in_place(arrays, grad, rows, space, method, eps)
    else:  # Arrays that are strided, negated or in half precision take their step in a copy.
        at = ... if rows is None else rows
        copies = Arrays._make(a if a is None else _for_kernel(a[at], dtype) for a in arrays)
        _step_in_place(copies, grad, None, space, method, eps)
        for whole, copy in zip(arrays, copies, strict=True):
            if whole is not None and copy is not None:
                whole[at] = copy if rows is None else copy.to(whole.dtype)
    torch.autograd.graph.increment_version(parameter)  # Autograd then notices that x has changed.


def _rows_of(grad: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices of the rows that a sparse gradient has, and their dense values."""
    grad = grad.coalesce()
    rows = grad.indices()[0]
    if rows.is_cpu:
        checks.index_values("a row of a sparse gradient", rows, len(grad))
    if grad.sparse_dim() == 1:
        return rows, grad.values()
    rows = rows.unique_consecutive()
    return rows, grad.index_select(0, rows).to_dense()


def _suits_kernel(array: Tensor, dtype: torch.dtype) -> bool:
    return array.dtype == dtype and array.is_contiguous() and not array.is_neg()


def _for_kernel(array: Tensor, dtype: torch.dtype) -> Tensor:
    return array if _suits_kernel(array, dtype) else array.resolve_neg().to(dtype).contiguous()


def _step_in_place(
    arrays: Arrays, grad: Tensor, rows: Tensor | None, space: Space, method: Method, eps: float
) -> None:
    if space.geometry is None:
        method.step_in_flat_space(arrays, grad)
    elif grad.numel():
        take_step(_kernel_call(arrays, grad, rows, space, method.rule(), eps))


def _kernel_call(
    arrays: Arrays, grad: Tensor, rows: Tensor | None, space: Space, rule: StepRule, eps: float
) -> Step:
    """Return the kernel's arguments: matrices, with any time coordinate split off as a view."""
    assert space.geometry is not None
    c = curvature.as_tensor(space.c, grad)
    if type(space.c) is not float:
        memory.check_plain("the curvature c", c)
        c = c.resolve_neg()
    if c.is_cpu:
        checks.curvature_value(c.item())
    if grad.ndim != 2:
        arrays, grad = Arrays._make(a if a is None else as_rows(a) for a in arrays), as_rows(grad)
    x, momentum, variance, time = arrays
    options = space.geometry, eps, rule, space.follows_geodesic
    call = Step(x, grad, rows, momentum, variance, c, *options)
    if not space.has_time:
        return call if time is None else call._replace(momentum_time=time)
    call = call._replace(x=x[:, 1:], x_time=x[:, :1], grad=grad[:, 1:], grad_time=grad[:, :1])
    if momentum is None:
        return call
    return call._replace(momentum=momentum[:, 1:], momentum_time=momentum[:, :1])
