"""The reference for an optimiser's step, whose arguments `kernels/steps.py` describes.

Vectors are float64, and a number that belongs to a vector keeps the last dimension, as (..., 1).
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


def step(call: Step) -> None:
    """Take one step of Adam or SGD, and write the points and the state in place."""
    rows, rule, c = slice(None) if call.rows is None else call.rows, call.rule, call.c
    x, grad = call.x[rows].double(), call.grad.double()
    space = (_OnBall if call.geometry == "ball" else _OnHyperboloid)(x, c, call)
    momentum = torch.zeros_like(x) if call.momentum is None else call.momentum[rows].double()
    normal = x.new_zeros(())  # The momentum is a tangent vector plus this multiple of the point.
    if call.grad_time is not None:
        grad = grad + call.grad_time / _time(x, c) * x
    if call.momentum_time is not None:
        normal = _multiple_of_point(x, momentum, call.momentum_time[rows], c, call.x.dtype)

    gradient, variance = space.gradient(grad), None
    momentum = rule.momentum_decay * (momentum - normal * x) + rule.gradient_weight * gradient
    u = -(rule.gradient_rate * gradient + rule.momentum_rate * momentum)
    if call.variance is not None:
        previous, decay = call.variance[rows, :1].double(), rule.variance_decay
        variance = decay * previous + (1 - decay) * space.inner(gradient, gradient)
        u = u / ((rule.variance_scale * variance).sqrt() + rule.variance_eps)
    y, momentum = space.move(u, momentum)

    normal = rule.momentum_decay * normal
    for stored, value in (
        (call.x, y),
        (call.momentum, momentum + normal * x),
        (call.variance, variance),
        (call.x_time, _time(y, c)),
        (call.momentum_time, dot(y, momentum) / _time(y, c) + normal * _time(x, c)),
    ):
        if stored is not None and value is not None:
            stored[rows] = value.to(stored.dtype)
