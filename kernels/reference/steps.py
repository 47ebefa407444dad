"""The reference for an optimiser's step, whose arguments `kernels/steps.py` describes.

Points and their vectors are float64, and a number that belongs to a vector keeps the last
dimension, as (..., 1). A Euclidean tensor is stepped in its own dtype.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels.reference import ball, hyperboloid
from hyperbolic.kernels.reference.ball import norm2
from hyperbolic.kernels.reference.hyperboloid import dot
from hyperbolic.kernels.steps import Step

# A stored momentum that is within this many rounding errors of being tangent counts as tangent.
_TANGENT_ULPS = 16


def ball_transport(x: Tensor, y: Tensor, v: Tensor, c: Tensor) -> Tensor:
    """Carry the tangent vector v from x to y by parallel transport.

    The result is gyr[y, -x] v times the ratio of the margins. It is written in terms of the gap
    y - x, so that no sum cancels.
    """
    gap, xx = y - x, norm2(x)
    gap2, xv, gap_v, x_gap = norm2(gap), dot(x, v), dot(gap, v), dot(x, gap)
    margin_x, margin_y = 1 - c * xx, 1 - c * norm2(y)
    turn = 2 * c / ball.inside(margin_x * margin_y + c * gap2, floored=True)
    of_x = turn * (gap_v * margin_x - c * xv * gap2)
    of_gap = turn * (c * (2 * x_gap * xv - xx * gap_v) - xv * margin_x)
    stretch = ball.inside(margin_y, floored=True) / ball.inside(margin_x, floored=True)
    return (v + of_x * x + of_gap * gap) * stretch


class _OnBall(NamedTuple):
    """The Riemannian operations at the points x of the ball."""

    x: Tensor
    c: Tensor
    call: Step

    @property
    def margin(self) -> Tensor:
        return ball.margin(self.x, self.c, floored=True)

    def gradient(self, grad: Tensor) -> Tensor:
        """Return the Riemannian gradient for a Euclidean one, with the weight decay."""
        return (grad + self.call.rule.weight_decay * self.x) * (self.margin / 2) ** 2

    def inner(self, u: Tensor, v: Tensor) -> Tensor:
        return dot(u, v) * (2 / self.margin) ** 2

    def move(self, u: Tensor, momentum: Tensor) -> tuple[Tensor, Tensor]:
        """Return where the step u takes x, and the momentum carried there."""
        x, c, y = self.x, self.c, self.x + u
        if self.call.follows_geodesic:
            step = ball.exp0(u / self.margin, c)
            y = ball.add(x, 1 - c * norm2(x), step, ball.exp0_margin(u / self.margin, c), c, True)
        y = ball.cap(y, c, 1 - self.call.eps)
        return y, ball_transport(x, y, momentum, c)


class _OnHyperboloid(NamedTuple):
    """The Riemannian operations at the points x of the hyperboloid, in space coordinates."""

    x: Tensor
    c: Tensor
    call: Step

    def gradient(self, grad: Tensor) -> Tensor:
        """Return the Riemannian gradient. The time decays too, which doubles the weight decay."""
        grad = grad + 2 * self.call.rule.weight_decay * self.x
        return grad + self.c * dot(self.x, grad) * self.x

    def inner(self, u: Tensor, v: Tensor) -> Tensor:
        length = ball.size(self.x).length
        ray = self.x / (length + (length == 0))
        u_along, v_along = dot(u, ray), dot(v, ray)
        across = dot(u - u_along * ray, v - v_along * ray)
        return across + u_along * v_along / (1 + self.c * norm2(self.x))

    def move(self, u: Tensor, momentum: Tensor) -> tuple[Tensor, Tensor]:
        """Return where the step u takes x, and the momentum there, or 0 if the point stops."""
        x, c = self.x, self.c
        y, z = hyperboloid.exp(x, u, c), (c * self.inner(u, u)).sqrt()
        half_tanh_ratio = torch.where(z < 1e-9, 0.5, (z / 2).tanh() / z)
        carried = momentum + c * half_tanh_ratio * self.inner(u, momentum) * (x + y)

        # A point stops where its image in the ball would be clipped, or farther out if it began
        # there.
        clip = c.new_full((), 1 - self.call.eps)
        limit = 2 * clip / ((1 - clip) * (1 + clip))
        max_length = torch.maximum(limit / c.sqrt(), ball.size(x).length)
        length = ball.size(y).length
        stops = length > max_length
        return torch.where(stops, y * (max_length / length), y), torch.where(stops, 0, carried)


def _time(x: Tensor, c: Tensor) -> Tensor:
    return (1 / c + norm2(x)).sqrt()


def _multiple_of_point(x: Tensor, v: Tensor, time: Tensor, c: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the multiple of x that the momentum (time, v) holds besides its tangent part.

    `Step` says why there may be one. What the rounding of `dtype` can explain counts as 0.
    """
    of_time = time * _time(x, c)
    excess, terms = of_time - dot(x, v), (of_time**2 + norm2(x) * norm2(v)).sqrt()
    return torch.where(excess.abs() > _TANGENT_ULPS * torch.finfo(dtype).eps * terms, c * excess, 0)


class _Arrays(NamedTuple):
    """One tensor's items of the lists in `Step`."""

    x: Tensor
    grad: Tensor
    momentum: Tensor | None
    variance: Tensor | None
    momentum_time: Tensor | None
    counts: int | Tensor


def _direction(
    call: Step, count: int | Tensor, gradient: Tensor, momentum: Tensor, variance: Tensor | None
) -> Tensor:
    """Return the vector to move by, given the new momentum and variance."""
    rule = call.rule
    if variance is not None:
        number = (count.double() if isinstance(count, Tensor) else count) + 1
        size = variance.sqrt() / (1 - rule.variance_decay**number) ** 0.5 + rule.variance_eps
        gradient, momentum = gradient / size, momentum / (1 - rule.momentum_decay**number) / size
    u = -(rule.gradient_rate * gradient + rule.momentum_rate * momentum)
    return u if call.lr is None else u * call.lr


def _step_elements(call: Step, arrays: _Arrays) -> None:
    (x, gradient, momentum, variance, _, count), rule = arrays, call.rule
    if rule.weight_decay:
        gradient = gradient + rule.weight_decay * x
    if momentum is not None:
        momentum.mul_(rule.momentum_decay).add_(gradient, alpha=rule.gradient_weight)
    if variance is not None:
        variance.mul_(rule.variance_decay).addcmul_(
            gradient, gradient, value=1 - rule.variance_decay
        )
    x += _direction(call, count, gradient, gradient if momentum is None else momentum, variance)


def _step_points(call: Step, arrays: _Arrays) -> None:
    rows, rule = ... if call.rows is None else call.rows, call.rule
    points, grad, momenta, variances, momentum_time, count = arrays
    x_time = grad_time = None
    if call.has_time:
        x_time, points, grad_time, grad = (
            points[..., :1],
            points[..., 1:],
            grad[..., :1],
            grad[..., 1:],
        )
        if momenta is not None:
            momentum_time, momenta = momenta[..., :1], momenta[..., 1:]

    x, grad = points[rows].double(), grad.double()
    c = call.c if isinstance(call.c, Tensor) else x.new_full((), call.c)
    space = (_OnBall if call.geometry == "ball" else _OnHyperboloid)(x, c, call)
    momentum = torch.zeros_like(x) if momenta is None else momenta[rows].double()
    normal = x.new_zeros(())  # The momentum is a tangent vector plus this multiple of the point.
    if grad_time is not None:
        grad = grad + grad_time / _time(x, c) * x
    if momentum_time is not None:
        normal = _multiple_of_point(x, momentum, momentum_time[rows], c, points.dtype)

    gradient, variance = space.gradient(grad), None
    momentum = rule.momentum_decay * (momentum - normal * x) + rule.gradient_weight * gradient
    if variances is not None:
        previous, decay = variances[rows][..., :1].double(), rule.variance_decay
        variance = decay * previous + (1 - decay) * space.inner(gradient, gradient)
    y, momentum = space.move(_direction(call, count, gradient, momentum, variance), momentum)

    normal = rule.momentum_decay * normal
    for stored, value in (
        (points, y),
        (momenta, momentum + normal * x),
        (variances, variance),
        (x_time, _time(y, c)),
        (momentum_time, dot(y, momentum) / _time(y, c) + normal * _time(x, c)),
    ):
        if stored is not None and value is not None:
            stored[rows] = value.to(stored.dtype)


def step(call: Step) -> None:
    """Take one step of Adam or SGD on each tensor, and write it and its state in place."""
    lists = [getattr(call, name) or [None] * len(call.x) for name in _Arrays._fields]
    for arrays in map(_Arrays, *lists):
        (_step_elements if call.geometry == "euclidean" else _step_points)(call, arrays)
