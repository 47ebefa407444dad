"""Triton's kernels for the last step of the Poincaré layers. `poincare_formulas.py` has the maths.

One kernel tabulates the planes. In the next, a program takes a tile of points, and sums over their
outputs. The forward pass ends there. The backward pass has a third kernel, in which a program
takes a chunk of the outputs, and sums over the tiles of one split.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.triton import channels, launch
from hyperbolic.kernels.triton import poincare_formulas as formulas
from hyperbolic.kernels.triton.channels import Channels, Points, load_wide, locate, points_of
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.poincare_formulas import Curvature, Input, Plane
from hyperbolic.kernels.triton.scalars import (
    SpaceArgument,
    decode,
    decode_float,
    encode,
    encode_float,
    space_argument,
)
from hyperbolic.kernels.triton.tiles import any_of
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile


class Inputs(NamedTuple):
    x: Pointer
    zz: Pointer
    weight_norm2: Pointer
    bias: Pointer
    planes: Pointer  # (outputs, 3) float64, with the fields of each `Plane`
    grad: Pointer  # This is None in the forward pass.


class _Sums(NamedTuple):
    """A point's dot products, where u is the derivative of w in zz, and its largest exponent."""

    ww: Tile
    gw: Tile
    gu: Tile
    wu: Tile
    largest: Tile


@triton.jit
def planes_kernel(
    inputs: Inputs, layout: Channels, given_space: SpaceArgument, CHUNK: tl.constexpr
) -> None:
    output = tl.program_id(0).to(tl.int64) * CHUNK + tl.arange(0, CHUNK)
    is_output, space = output < decode(layout.width), formulas.read_curvature(given_space)
    of = formulas.read_parameters(inputs.weight_norm2, inputs.bias, output, is_output, space)
    plane = formulas.plane_of(of)
    tl.store(inputs.planes + 3 * output, plane.gain, is_output)
    tl.store(inputs.planes + 3 * output + 1, plane.offset, is_output)
    tl.store(inputs.planes + 3 * output + 2, plane.power, is_output)


@triton.jit
def _read_plane(planes: Pointer, output: Tile, width: Tile) -> Plane:
    """Beyond the last output, the plane is all zeros, which gives the coordinate 0."""
    at, mask = planes + 3 * output, output < width
    return Plane(tl.load(at, mask, 0.0), tl.load(at + 1, mask, 0.0), tl.load(at + 2, mask, 0.0))


@triton.jit
def _take_sums(
    inputs: Inputs, points: Points, lifted: Input, shift: Tile, space: Curvature,
    HAS_ROWS: tl.constexpr, POINTS: tl.constexpr, CHUNK: tl.constexpr,
) -> _Sums:  # fmt: skip
    ww = tl.zeros((POINTS, CHUNK), tl.float64)
    gw, gu, wu, largest = ww, ww, ww, ww
    for first in range(0, points.width, CHUNK):
        output = first + tl.arange(0, CHUNK)[None, :]
        offsets, mask = locate(points, output, HAS_ROWS)
        product = load_wide(inputs.x + offsets, mask)
        plane = _read_plane(inputs.planes, output, points.width)
        at = formulas.coordinate(product, lifted, plane, shift, space)
        ww, largest = ww + at.w * at.w, tl.where(at.exponent > largest, at.exponent, largest)
        if inputs.grad is not None:
            g = load_wide(inputs.grad + offsets, mask)
            d_sinh = lifted.d_stretch * plane.gain * product + lifted.d_height * plane.offset
            u = at.w_slope * plane.power * (at.d_slope * d_sinh)
            gw, gu, wu = gw + g * at.w, gu + g * u, wu + at.w * u
    return _Sums(
        tl.sum(ww, 1)[:, None], tl.sum(gw, 1)[:, None], tl.sum(gu, 1)[:, None],
        tl.sum(wu, 1)[:, None], tl.max(largest, 1)[:, None],
    )  # fmt: skip


@triton.jit
def points_kernel(
    inputs: Inputs, out: Pointer, grad_zz: Pointer, kept: Pointer, ceiling: Encoded,
    layout: Channels, given_space: SpaceArgument,
    IS_TANGENT: tl.constexpr, HAS_ROWS: tl.constexpr, POINTS: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    """Write `out`, or else `grad_zz` and the five numbers of each point that `kept` holds."""
    points = points_of(layout, tl.program_id(0).to(tl.int64), HAS_ROWS, POINTS)
    space = formulas.read_curvature(given_space)
    lifted = formulas.lift(tl.load(inputs.zz + points.index, points.is_point, 0.0), IS_TANGENT)

    # Few points need a shift, so the sums are first taken without one.
    shift = tl.zeros_like(lifted.height)
    sums = _take_sums(inputs, points, lifted, shift, space, HAS_ROWS, POINTS, CHUNK)
    shift = formulas.shift_for(sums.largest)
    if any_of(shift > 0):
        sums = _take_sums(inputs, points, lifted, shift, space, HAS_ROWS, POINTS, CHUNK)
    height = tl.sqrt(1 + space.c * sums.ww)
    scale = 1 / (1 + height)

    if inputs.grad is None:
        radius, limit = space.root * scale * tl.sqrt(sums.ww), decode_float(ceiling)
        scale *= tl.where(radius > limit, limit / radius, 1.0)
        for first in range(0, points.width, CHUNK):
            output = first + tl.arange(0, CHUNK)[None, :]
            offsets, mask = locate(points, output, HAS_ROWS)
            product = load_wide(inputs.x + offsets, mask)
            plane = _read_plane(inputs.planes, output, points.width)
            w = formulas.coordinate(product, lifted, plane, shift, space).w
            tl.store(out + offsets, (scale * w).to(out.dtype.element_ty), mask)
    else:  # The gradient of w is scale × g - c × of_w × w.
        of_w, row = sums.gw * scale * scale / height, kept + 5 * points.index
        slope = scale * sums.gu - space.c * of_w * sums.wu
        tl.store(grad_zz + points.index, slope, points.is_point)
        tl.store(row, lifted.stretch, points.is_point)
        tl.store(row + 1, lifted.height, points.is_point)
        tl.store(row + 2, shift, points.is_point)
        tl.store(row + 3, scale, points.is_point)
        tl.store(row + 4, of_w, points.is_point)


@triton.jit
def outputs_kernel(
    inputs: Inputs, kept: Pointer, grad_x: Pointer, sums: Pointer, given_splits: Encoded,
    layout: Channels, given_space: SpaceArgument,
    NEEDS_C: tl.constexpr, HAS_ROWS: tl.constexpr, POINTS: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    """Write `grad_x`, and one split's share of the parameters' gradients."""
    splits, tiles, width = decode(given_splits), decode(layout.tiles), decode(layout.width)
    program, space = tl.program_id(0).to(tl.int64), formulas.read_curvature(given_space)
    split, output = program % splits, program // splits * CHUNK + tl.arange(0, CHUNK)[None, :]
    plane = _read_plane(inputs.planes, output, width)

    of_gain = tl.zeros((POINTS, CHUNK), tl.float64)
    of_offset, of_power, of_c = of_gain, of_gain, of_gain
    for tile in range(tiles * split // splits, tiles * (split + 1) // splits):
        points = points_of(layout, tile, HAS_ROWS, POINTS)
        row, is_point = kept + 5 * points.index, points.is_point
        stretch, height = tl.load(row, is_point, 0.0), tl.load(row + 1, is_point, 0.0)
        shift = tl.load(row + 2, is_point, 0.0)
        of_g, of_w = tl.load(row + 3, is_point, 0.0), tl.load(row + 4, is_point, 0.0)
        offsets, mask = locate(points, output, HAS_ROWS)
        product, g = load_wide(inputs.x + offsets, mask), load_wide(inputs.grad + offsets, mask)
        lifted = Input(stretch, height, stretch, height)  # Its derivatives are not used.
        at = formulas.coordinate(product, lifted, plane, shift, space)

        grad_w = of_g * g - space.c * of_w * at.w
        grad_v = grad_w * at.w_slope
        grad_sinh = grad_v * plane.power * at.d_slope
        grad_product = grad_sinh * stretch * plane.gain
        tl.store(grad_x + offsets, grad_product.to(grad_x.dtype.element_ty), mask)
        of_gain += grad_sinh * stretch * product
        of_offset += grad_sinh * height
        of_power += grad_v * at.d
        if NEEDS_C:
            d_in_c, w_in_c = formulas.slopes_in_c(at, plane, space)
            of_c += grad_v * plane.power * d_in_c + grad_w * w_in_c - 0.5 * of_w * at.w * at.w

    is_output, to = output < width, sums + 3 * width * split + output
    of = formulas.read_parameters(inputs.weight_norm2, inputs.bias, output, is_output, space)
    grad = Plane(
        tl.sum(of_gain, 0)[None, :], tl.sum(of_offset, 0)[None, :], tl.sum(of_power, 0)[None, :]
    )
    grad_norm2, grad_bias, grad_c = formulas.parameter_gradients(of, grad, space.c)
    tl.store(to, grad_norm2, is_output)
    tl.store(to + width, grad_bias, is_output)
    tl.store(to + 2 * width, grad_c + tl.sum(of_c, 0)[None, :], is_output)


class _Call:
    """What the launches of one pass share. Creating it tabulates the planes."""

    def __init__(
        self, grad: Tensor | None, *,
        x: Tensor, zz: Tensor, weight_norm2: Tensor, bias: Tensor | None, c: float | Tensor,
    ) -> None:  # fmt: skip
        self.device, self.tuned = x.device, tuning.for_device(x.device)
        self.chunks = -(-x.shape[1] // self.tuned.layer_chunk)
        self.inputs = Inputs(x, zz, weight_norm2, bias, zz.new_empty(x.shape[1], 3), grad)
        self.layout, self.tiles, self.constants = channels.channels_of(x, self.tuned)
        self.space = space_argument(c, False)
        launch.run(
            planes_kernel, self.chunks, self.device, self.inputs, self.layout, self.space,
            self.tuned.layer_chunk, warps=1,
        )  # fmt: skip

    def run(self, kernel: Any, programs: int, *arguments: Any, flag: bool) -> None:
        """Launch a kernel over tiles. `flag` is its first constant."""
        launch.run(
            kernel, programs, self.device, self.inputs, *arguments, self.layout, self.space,
            flag, *self.constants, warps=self.tuned.layer_warps,
        )  # fmt: skip


@host_function
def poincare_output(
    *, out: Tensor, ceiling: float, tangent: bool, splits: int, **inputs: Any
) -> None:
    """Only the backward pass has a use for the splits."""
    call = _Call(None, **inputs)
    call.run(points_kernel, call.tiles, out, None, None, encode_float(ceiling), flag=tangent)


@host_function
def poincare_output_backward(
    *, grad: Tensor, grad_x: Tensor, grad_zz: Tensor, sums: Tensor, tangent: bool, needs_c: bool,
    splits: int, **inputs: Any,
) -> None:  # fmt: skip
    call = _Call(grad, **inputs)
    kept = grad.new_empty(len(grad_zz), 5, dtype=torch.float64)
    call.run(points_kernel, call.tiles, None, grad_zz, kept, None, flag=tangent)
    call.run(outputs_kernel, call.chunks * splits, kept, grad_x, sums, encode(splits), flag=needs_c)
