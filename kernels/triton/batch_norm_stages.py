"""What each stage of batch norm computes for one point. `ops/batch_norm.py` has the kernel.

These are the formulas of csrc/formulas/batch_norm.h, which explains them under the same names. With
⊕ for gyro-addition, a point x of the hyperboloid becomes

    z = -mean ⊕ x,    w = scale ⊗ z,    out = bias ⊕ w.

A stage answers with some linear combinations of the `Vectors`, and some numbers.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import margin_of
from hyperbolic.kernels.triton.geometries.hyperboloid import cosh_of
from hyperbolic.kernels.triton.rows.hyperboloid import asinh_scale, sinh_scale
from hyperbolic.kernels.triton.rows.radial import Radial
from hyperbolic.kernels.triton.rows.structs import Ball
from hyperbolic.kernels.triton.types import Tile


class Vectors(NamedTuple):
    """Either some elements of each vector, or the coefficients of a linear combination."""

    across: Tile  # the part of x across the mean's direction
    grad: Tile  # the gradient of the point's result
    mean: Tile
    bias: Tile
    pull: Tile  # what the mean's gradient adds to that of every z


class Dots(NamedTuple):
    """Each point's dot products, before any lift."""

    x_x: Tile
    x_mean: Tile
    grad_mean: Tile
    grad_bias: Tile
    across_across: Tile
    across_grad: Tile
    across_bias: Tile
    across_pull: Tile


class Batch(NamedTuple):
    """The numbers that all points share. `along` means a component in the mean's direction."""

    ball: Ball
    # These three are the mean's. One that is too short to have a direction has 0 for the first two.
    length: Tile
    per_length: Tile
    height: Tile
    bias_bias: Tile
    bias_height: Tile
    bias_along: Tile
    pull_along: Tile
    scale: Tile
    grad_distance: Tile  # what the deviation's gradient adds to that of each distance from the mean


class _Lifted(NamedTuple):
    """The point on the hyperboloid, which is `lift` times x."""

    lift: Tile
    height: Tile
    along: Tile
    across2: Tile


class _Centred(NamedTuple):
    """The centred point z. Its part across the mean's direction is that of the lifted point."""

    x: _Lifted
    along: Tile
    zz: Tile
    length: Tile
    per_length: Tile  # This is 0 at z = 0, where the distance has a kink.
    height: Tile
    log: Radial


class _Normalised(NamedTuple):
    """The result, which is to_ball (of_z z + of_bias bias). On the hyperboloid, to_ball is 1."""

    z: _Centred
    stretch: Tile  # w is the exponential map of stretch z.
    exp: Radial  # Its slope is the height of w.
    of_z: Tile
    bias_z: Tile
    of_bias: Tile
    to_ball: Tile


class _Gradients(NamedTuple):
    """The gradients that one point's result sends back, with the mean and the scale held fixed.

    Those of z and of the bias are combinations of grad, z and the bias.
    """

    z_of_grad: Tile
    z_of_z: Tile
    coupling: Tile  # the coefficient of the bias in z's gradient, and of z in the bias's
    bias_of_grad: Tile
    bias_of_bias: Tile
    z_along: Tile  # the component of z's gradient in the mean's direction
    scale: Tile
    c: Tile


class Answer(NamedTuple):
    """What a stage gives for each point. One that has none of a kind gives a placeholder."""

    vectors: tuple[Vectors, ...]
    numbers: tuple[Tile, ...]


@triton.jit
def _lifted(batch: Batch, dots: Dots, IS_BALL: tl.constexpr) -> _Lifted:
    lift = 2 / margin_of(batch.ball, dots.x_x).value if IS_BALL else tl.zeros_like(dots.x_x) + 1
    height = lift - 1 if IS_BALL else tl.sqrt(1 + batch.ball.c * dots.x_x)
    along = lift * dots.x_mean * batch.per_length
    return _Lifted(lift, height, along, lift * lift * dots.across_across)


@triton.jit
def _centred(batch: Batch, dots: Dots, IS_BALL: tl.constexpr) -> _Centred:
    x, m = _lifted(batch, dots, IS_BALL), batch.length
    # On the mean's side of the origin forth - back cancels, but forth² - back² factors.
    forth, back = x.along * batch.height, m * x.height
    per_sum = 1 / (forth + back)
    factored = (x.along - m) * ((x.along + m) * per_sum)
    factored -= batch.ball.c * m * (m * per_sum) * x.across2
    along = tl.where(x.along > 0, factored, forth - back)
    zz = x.across2 + along * along
    length = tl.sqrt(zz)
    per_length, log = tl.where(length == 0, 0.0, 1 / length), asinh_scale(length, batch.ball)
    return _Centred(x, along, zz, length, per_length, cosh_of(batch.ball.root_c * length), log)


@triton.jit
def _normalised(batch: Batch, dots: Dots, IS_BALL: tl.constexpr) -> _Normalised:
    z = _centred(batch, dots, IS_BALL)
    stretch = batch.scale * z.log.scale
    exp = sinh_scale(tl.abs(stretch) * z.length, batch.ball)
    of_z, bias_z = stretch * exp.scale, z.x.lift * dots.across_bias + z.along * batch.bias_along
    product = batch.ball.c * of_z * bias_z
    of_bias = exp.slope + product / (1 + batch.bias_height)
    to_ball = 1 / (1 + batch.bias_height * exp.slope + product) if IS_BALL else z.x.lift
    return _Normalised(z, stretch, exp, of_z, bias_z, of_bias, to_ball)


@triton.jit
def _gradients(batch: Batch, dots: Dots, out: _Normalised, IS_BALL: tl.constexpr) -> _Gradients:
    z, c, per_rise = out.z, batch.ball.c, 1 / (1 + batch.bias_height)
    grad_along, bias_w = dots.grad_mean * batch.per_length, out.of_z * out.bias_z
    with_z = out.to_ball * (z.x.lift * dots.across_grad + z.along * grad_along)
    with_bias, grad_height = out.to_ball * dots.grad_bias, tl.zeros_like(with_z)
    if IS_BALL:
        grad_height = -(out.of_z * with_z + out.of_bias * with_bias) * out.to_ball

    # This part goes back through bias ⊕ w. `grad_product` is the gradient of c bias·w.
    grad_product = with_bias * per_rise + grad_height
    grad_w_height = with_bias + grad_height * batch.bias_height
    grad_bias_height = grad_height * out.exp.slope - with_bias * c * bias_w * per_rise * per_rise
    coupling, grad_bias_c = c * grad_product * out.of_z, grad_bias_height / batch.bias_height

    # This part goes back through w. `step2` is the squared length of stretch z.
    grad_of_z = with_z + c * grad_product * out.bias_z
    grad_exp, step2 = grad_of_z * out.stretch, out.stretch * out.stretch * z.zz
    grad_c_step2 = 0.5 * grad_w_height * out.exp.scale
    grad_step2 = grad_exp * out.exp.d_norm2 + c * grad_c_step2
    grad_stretch = grad_of_z * out.exp.scale + 2 * grad_step2 * out.stretch * z.zz
    grad_log = grad_stretch * batch.scale
    z_of_grad = out.to_ball * out.of_z
    z_of_z = 2 * (grad_step2 * out.stretch * out.stretch + grad_log * z.log.d_norm2)
    grad_c = grad_product * bias_w + 0.5 * grad_bias_c * batch.bias_bias
    return _Gradients(
        z_of_grad=z_of_grad,
        z_of_z=z_of_z,
        coupling=coupling,
        bias_of_grad=out.to_ball * out.of_bias,
        bias_of_bias=c * grad_bias_c,
        z_along=z_of_grad * grad_along + z_of_z * z.along + coupling * batch.bias_along,
        scale=grad_stretch * z.log.scale,
        c=grad_c + grad_exp * out.exp.d_c + grad_c_step2 * step2 + grad_log * z.log.d_c,
    )


@triton.jit
def _without_grad(across: Tile, mean: Tile, bias: Tile) -> Vectors:
    return Vectors(across, tl.zeros_like(across), mean, bias, tl.zeros_like(across))


@triton.jit
def _only_across(across: Tile) -> Vectors:
    return _without_grad(across, tl.zeros_like(across), tl.zeros_like(across))


@triton.jit
def direction(batch: Batch, dots: Dots, IS_BALL: tl.constexpr) -> Answer:
    """Give the lifted point, whose sum has the mean's direction. With no mean, `across` is x."""
    lift = _lifted(batch, dots, IS_BALL).lift
    return Answer((_only_across(lift),), (lift,))


@triton.jit
def light_cone(batch: Batch, dots: Dots, IS_BALL: tl.constexpr) -> Answer:
    """Give the numbers height ± sqrt(c) along, without cancellation.

    The product of their sums is the squared Minkowski norm of the points' sum.
    """
    x = _lifted(batch, dots, IS_BALL)
    large = x.height + batch.ball.root_c * tl.abs(x.along)
    small, is_ahead = (1 + batch.ball.c * x.across2) / large, x.along > 0
    numbers = tl.where(is_ahead, large, small), tl.where(is_ahead, small, large)
    return Answer((_only_across(large),), numbers)


@triton.jit
def deviation(batch: Batch, dots: Dots, IS_BALL: tl.constexpr) -> Answer:
    """Give the distance from the mean."""
    z = _centred(batch, dots, IS_BALL)
    return Answer((_only_across(z.length),), (z.length * z.log.scale,))


@triton.jit
def normalise(batch: Batch, dots: Dots, IS_BALL: tl.constexpr) -> Answer:
    """Give the result."""
    out = _normalised(batch, dots, IS_BALL)
    factor = out.to_ball
    if IS_BALL:  # The result must stay inside the ball once it is rounded.
        radius, ceiling = tl.sqrt(1 - 2 * out.to_ball), batch.ball.ceiling
        factor *= tl.where(radius > ceiling, ceiling / radius, 1.0)
    of_z = factor * out.of_z
    of_mean = of_z * out.z.along * batch.per_length
    return Answer((_without_grad(of_z * out.z.x.lift, of_mean, factor * out.of_bias),), (factor,))


@triton.jit
def shared_gradients(batch: Batch, dots: Dots, IS_BALL: tl.constexpr) -> Answer:
    """Give what the gradients of the shared inputs need.

    The vectors are the bias's gradient, the mean's gradient once it is carried to the origin, and
    the direction of z. The numbers are the scale's gradient and the height of z.
    """
    out = _normalised(batch, dots, IS_BALL)
    grad, z = _gradients(batch, dots, out, IS_BALL), out.z
    lift, z_mean, nothing = z.x.lift, z.along * batch.per_length, tl.zeros_like(z.along)
    # A sideways step of the mean moves z back by `drag` times as much, and also turns it.
    per_rise = 1 / (1 + batch.height)
    drag = (z.x.height + z.height) * per_rise
    turn = batch.ball.c * batch.length * per_rise * grad.z_along
    along = grad.z_along * (drag - z.height) - drag * grad.z_of_z * z.along
    of_bias = Vectors(
        grad.coupling * lift, grad.bias_of_grad, grad.coupling * z_mean, grad.bias_of_bias, nothing
    )
    of_mean = Vectors(
        across=(turn - drag * grad.z_of_z) * lift,
        grad=-drag * grad.z_of_grad,
        mean=along * batch.per_length,
        bias=-drag * grad.coupling,
        pull=nothing,
    )
    of_direction = _without_grad(z.per_length * lift, z.per_length * z_mean, nothing)
    return Answer((of_bias, of_mean, of_direction), (grad.scale, z.height))


@triton.jit
def point_gradients(batch: Batch, dots: Dots, IS_BALL: tl.constexpr) -> Answer:
    """Give the point's gradient, and its part of the gradient of c."""
    out = _normalised(batch, dots, IS_BALL)
    grad, z, x, c = _gradients(batch, dots, out, IS_BALL), out.z, out.z.x, batch.ball.c
    # The statistics add to the gradient of z.
    outward = batch.grad_distance * z.per_length / z.height
    of_z, z_along = grad.z_of_z + outward, grad.z_along + outward * z.along + batch.pull_along

    # The gradient of the lifted point differs from that of z in these two parts.
    per_height = z_along / x.height
    of_across, x_along = of_z - c * batch.length * per_height, z.height * per_height
    along_in_c = -0.5 * batch.length * (x.across2 + x.along * (z.along / batch.height))
    grad_c = grad.c + batch.grad_distance * z.length * z.log.d_c + per_height * along_in_c

    # `grad_margin` is minus the gradient of the ball's margin, divided by half the lift.
    grad_margin = tl.zeros_like(of_z)
    if IS_BALL:
        with_across = grad.z_of_grad * dots.across_grad + grad.coupling * dots.across_bias
        with_across = x.lift * (with_across + dots.across_pull)
        grad_margin = with_across + of_across * x.across2 + x_along * x.along
    of_mean = x.lift * (of_z * z.along - z_along + x_along) + c * grad_margin * x.along
    of_x = Vectors(
        across=x.lift * (x.lift * of_across + c * grad_margin),
        grad=x.lift * grad.z_of_grad,
        mean=of_mean * batch.per_length,
        bias=x.lift * grad.coupling,
        pull=x.lift,
    )
    return Answer((of_x,), (grad_c + 0.5 * grad_margin * x.lift * dots.x_x,))
