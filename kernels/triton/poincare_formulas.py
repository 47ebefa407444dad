"""The formulas of the Poincaré layers' last step, in float64.

They follow csrc/formulas/poincare_output.h, which defines the symbols zz, d, v, w and g.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.reference import poincare_output as definition
from hyperbolic.kernels.triton.formulas import log1p
from hyperbolic.kernels.triton.scalars import SpaceArgument, read_space
from hyperbolic.kernels.triton.types import Pointer, Tile

_SHORTEST_ROW2 = tl.constexpr(definition.SHORTEST_ROW2)
_FARTHEST_PLANE = tl.constexpr(definition.FARTHEST_PLANE)
_LARGEST_EXPONENT = tl.constexpr(definition.LARGEST_EXPONENT)
_LONGEST_DISTANCE = tl.constexpr(definition.LONGEST_DISTANCE)
_SERIES_BELOW = tl.constexpr(2.0**-10)  # A function of a smaller square takes its series.


class Curvature(NamedTuple):
    """The last two fields are infinite at c = 0, where no formula selects them."""

    c: Tile
    root: Tile
    per_root: Tile
    half_per_c: Tile


class SinhRatio(NamedTuple):
    value: Tile  # sinh(z) / z
    slope: Tile  # its derivative in z²
    cosh: Tile


class Input(NamedTuple):
    """On the hyperboloid, the input has `stretch` times its coordinates, and this height."""

    stretch: Tile
    height: Tile
    d_stretch: Tile  # These two are derivatives in zz.
    d_height: Tile


class Plane(NamedTuple):
    """sinh(sqrt(c) d) / sqrt(c) is stretch × gain × product + height × offset."""

    gain: Tile
    offset: Tile
    power: Tile


class Parameters(NamedTuple):
    length: Tile  # of the weight's row
    bias: Tile
    ratio: SinhRatio  # of sqrt(c) times the plane's distance from the origin, which is 2 bias


class Coordinate(NamedTuple):
    """One output of one point, with the steps that lead to it."""

    sinh: Tile  # sinh(sqrt(c) d) / sqrt(c)
    d: Tile
    d_slope: Tile  # the derivative of d in `sinh`
    exponent: Tile  # sqrt(c) |v|, before the shift
    w: Tile
    w_slope: Tile  # the derivative of w in v


@triton.jit
def read_curvature(space: SpaceArgument) -> Curvature:
    c = read_space(space, 0).c
    return Curvature(c, tl.sqrt(c), 1 / tl.sqrt(c), 0.5 / c)


@triton.jit
def _with_sign(size: Tile, of: Tile) -> Tile:
    return tl.where(of < 0, -size, size)


@triton.jit
def _at_most(value: Tile, limit: Tile) -> Tile:
    """Return the smaller number. Unlike `tl.minimum`, this keeps a NaN."""
    return tl.where(value > limit, limit, value)


@triton.jit
def _ratio_series(square: Tile) -> Tile:
    return 1 + square * (1 / 6 + square * (1 / 120 + square * (1 / 5040)))


@triton.jit
def _slope_series(square: Tile) -> Tile:
    return 1 / 6 + square * (1 / 60 + square * (1 / 1680 + square * (1 / 90720)))


@triton.jit
def _sinh_cosh(z: Tile) -> tuple[Tile, Tile]:
    """For a small z, this sinh cancels, and the caller takes a series instead."""
    grown = tl.exp(z)
    left = 1 / grown
    return 0.5 * (grown - left), 0.5 * (grown + left)


@triton.jit
def _sinh_ratio(square: Tile) -> SinhRatio:
    z, is_small = tl.sqrt(square), square < _SERIES_BELOW
    sinh, cosh = _sinh_cosh(z)
    value = tl.where(is_small, _ratio_series(square), sinh / z)
    slope = tl.where(is_small, _slope_series(square), 0.5 * (cosh - value) / square)
    return SinhRatio(value, slope, cosh)


@triton.jit
def lift(zz: Tile, IS_TANGENT: tl.constexpr) -> Input:
    if IS_TANGENT:
        ratio = _sinh_ratio(4 * zz)
        lifted = Input(2 * ratio.value, ratio.cosh, 8 * ratio.slope, 2 * ratio.value)
    else:
        stretch = tl.where(zz < 1, 2 / (1 - zz), float("nan"))
        lifted = Input(stretch, stretch - 1, 0.5 * stretch * stretch, 0.5 * stretch * stretch)
    return lifted


@triton.jit
def read_parameters(
    weight_norm2: Pointer, bias: Pointer, output: Tile, is_output: Tile, space: Curvature
) -> Parameters:
    length = tl.sqrt(tl.load(weight_norm2 + output, is_output, 0.0) + _SHORTEST_ROW2)
    given = tl.zeros_like(length) if bias is None else tl.load(bias + output, is_output, 0.0)
    capped = _with_sign(_at_most(tl.abs(given), 0.5 * _FARTHEST_PLANE * space.per_root), given)
    return Parameters(length, capped, _sinh_ratio(4 * space.c * capped * capped))


@triton.jit
def plane_of(of: Parameters) -> Plane:
    return Plane(of.ratio.cosh / of.length, -2 * of.bias * of.ratio.value, 2 * of.length)


@triton.jit
def parameter_gradients(of: Parameters, grad: Plane, c: Tile) -> tuple[Tile, Tile, Tile]:
    """Return the gradients of the row's squared norm, of the bias and of c, from the plane's."""
    length, bias, ratio = of.length, of.bias, of.ratio
    of_cosh = grad.gain / length
    of_square = 2 * bias * ratio.value * of_cosh
    grad_norm2 = (grad.power - 0.5 * of_cosh * ratio.cosh / length) / length
    grad_c = bias * (of_square - 8 * bias * bias * ratio.slope * grad.offset)
    return grad_norm2, 2 * (c * of_square - grad.offset * ratio.cosh), grad_c


@triton.jit
def shift_for(largest: Tile) -> Tile:
    """Return what to subtract from all the exponents of a point, as in a softmax."""
    return tl.where(largest > _LARGEST_EXPONENT, largest - _LARGEST_EXPONENT, 0.0)


@triton.jit
def coordinate(
    product: Tile, lifted: Input, plane: Plane, shift: Tile, space: Curvature
) -> Coordinate:
    sinh = lifted.stretch * plane.gain * product + lifted.height * plane.offset
    q = space.root * tl.abs(sinh)
    cosh = tl.sqrt(1 + q * q)
    d = _with_sign(space.per_root * log1p(q + q * q / (1 + cosh)), sinh)
    d = tl.where(q < 2.0**-20, sinh - sinh * q * q * (1 / 6), d)

    v = plane.power * d
    t = _at_most(space.root * tl.abs(v), _LONGEST_DISTANCE)
    sinh_t, cosh_t = _sinh_cosh(tl.where(t < shift, 0.0, t - shift))
    w = _with_sign(space.per_root * sinh_t, v)
    w = tl.where(t * t < _SERIES_BELOW, v * _ratio_series(t * t), w)
    w_slope = tl.where((t >= shift) & (t < _LONGEST_DISTANCE), cosh_t, 0.0)
    return Coordinate(sinh, d, 1 / cosh, t, w, w_slope)


@triton.jit
def slopes_in_c(at: Coordinate, plane: Plane, space: Curvature) -> tuple[Tile, Tile]:
    """Return the derivatives in c of d, with `sinh` held fixed, and of w, with v held fixed."""
    sinh, v = at.sinh, plane.power * at.d
    qq, tt = space.c * sinh * sinh, space.c * v * v
    series = -1 / 6 + qq * (3 / 20 + qq * (-15 / 112 + qq * (35 / 288 - qq * (315 / 2816))))
    of_d, of_w = (sinh * at.d_slope - at.d), (v * at.w_slope - at.w)
    return (
        tl.where(qq < _SERIES_BELOW, sinh * sinh * sinh * series, of_d * space.half_per_c),
        tl.where(tt < _SERIES_BELOW, v * v * v * _slope_series(tt), of_w * space.half_per_c),
    )
