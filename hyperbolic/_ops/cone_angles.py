"""`cone_angles`: at each parent, the angle between the outward direction and each child.

Let θ be the angle between a parent and a child at the origin. On the hyperboloid, let their lengths
be L and R, and their heights g and h. Moving the parent to the origin, along its ray, takes the
child to the coordinates

    sideways = R sin θ,    outward = g R cos θ - L h.

So one float64 product of the unit vectors gives all the angles. It cannot resolve a θ near 0 or π,
and such an "exact" pair goes through the row op `cone_energy` instead. The pairs are taken a block
at a time in both passes, so the result is the only array with a number for every pair.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic._core import checks, modes
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._ops import arguments
from hyperbolic._ops.float64.matmul import matmul
from hyperbolic._ops.rows import ROWS_OP, Rows
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Geometry, Tensors, working_dtype
from hyperbolic.kernels.reference import cone_angles as reference
from hyperbolic.kernels.reference.parts import Computation

# The rounding of cos θ, divided by sin² θ, is the relative error of a pair that is not exact.
_LEAST_SQUARED_SINE = {torch.float32: 2.0**-24, torch.float64: 2.0**-8}
_RANGE = 2.0**130  # Lengths within this factor of 1 keep every product of the formulas in range.
# A block has about this many pairs, and a run of exact pairs this many coordinates. A CPU wants
# them in its cache, and a GPU wants few launches.
_BLOCK_ON_CPU, _BLOCK_ELSEWHERE = 1 << 15, 1 << 22


class ConeAngles(NamedTuple):
    """The result is (B, N, M)."""

    x: Tensor  # (B, N, D): the parents
    y: Tensor  # (B, M, D): the children
    c: Tensor  # 0-d or (B,)
    geometry: Geometry


class _Polar(NamedTuple):
    """Points by direction and length, in float64. Each number is (B, count, 1)."""

    direction: Tensor  # It is 0 for a point that is not in range.
    norm: Tensor  # of the point as it was given
    length: Tensor  # of the point on the hyperboloid
    height: Tensor
    is_in_range: Tensor  # If it is not, its numbers are placeholders, and all its pairs are exact.

    def part(self, items: slice, points: slice) -> "_Polar":
        return _Polar(*(values[items, points] for values in self))


def _polar(x: Tensor, c: Tensor, geometry: Geometry) -> _Polar:
    direction = x.to(torch.float64, copy=True)
    norm = torch.linalg.vector_norm(direction, dim=-1, keepdim=True)
    length = norm if geometry == "lorentz" else 2 * norm / (1 - c * norm * norm)
    is_in_range = (length > 1 / _RANGE) & (length < _RANGE) & (c >= 0) & (c < _RANGE)
    norm, length = torch.where(is_in_range, norm, 1), torch.where(is_in_range, length, 1)
    height = torch.where(is_in_range, 1 + c * length * length, 1).sqrt()
    direction.div_(norm).masked_fill_(~is_in_range, 0)
    return _Polar(direction, norm, length, height, is_in_range)


class _Block:
    """The terms of the formula for some parents and children. Each is (items, rows, columns)."""

    def __init__(self, parents: _Polar, children: _Polar, dtype: torch.dtype) -> None:
        self.L, self.g = parents.length, parents.height
        self.R, self.h = children.length.mT, children.height.mT
        cosine = matmul(parents.direction, children.direction.mT)
        is_in_range = parents.is_in_range & children.is_in_range.mT
        self.is_exact = (cosine.square() > 1 - _LEAST_SQUARED_SINE[dtype]) | ~is_in_range
        self.cosine = cosine.masked_fill_(self.is_exact, 0)
        self.versine = 1 - cosine
        self.sine = (self.versine * (1 + cosine)).sqrt_()
        forth, self.back = self.g * self.R, self.L * self.h
        # This is forth - back, in a form that does not cancel.
        self.radial = (self.R - self.L) * (self.R + self.L) / (forth + self.back)
        self.sideways, self.outward = self.R * self.sine, self.radial - forth * self.versine

    def angles(self) -> Tensor:
        return torch.atan2(self.sideways, self.outward)

    def gradients(self, grad: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return each pair's gradient in cos θ, in L, in R, and in c at fixed lengths."""
        sinh2 = self.sideways.square() + self.outward.square()  # of the pair's distance, over c
        weight = grad.masked_fill(self.is_exact, 0) / sinh2
        # This is minus the `outward` that the pair would have with its two points swapped.
        mirrored = self.radial + self.back * self.versine
        of_sideways = weight * self.sideways
        return (
            -weight * self.R * mirrored / self.sine,
            of_sideways * (1 + c * sinh2).sqrt_() / self.g,
            weight * self.sine * (-self.L / self.h),
            of_sideways * mirrored * (self.L / (2 * self.g)) * (self.R / self.h),
        )


def _block_size(x: Tensor) -> int:
    return _BLOCK_ON_CPU if x.is_cpu else _BLOCK_ELSEWHERE


def _blocks(call: ConeAngles) -> Iterator[tuple[slice, slice, slice]]:
    """Cut the pairs into slices of the batch, the rows and the columns, as square as they allow."""
    (batch, rows, _), columns, size = call.x.shape, call.y.shape[1], _block_size(call.x)
    across = max(min(columns, max(int(size**0.5), size // max(rows, 1))), 1)
    down = max(min(rows, size // across), 1)
    steps = max(size // (down * across), 1), down, across
    spans = [
        [slice(start, start + step) for start in range(0, count, step)]
        for count, step in zip((batch, rows, columns), steps, strict=True)
    ]
    return product(spans[0], spans[1], spans[2])


def _exact_runs(
    call: ConeAngles, is_exact: Tensor, block: tuple[slice, slice, slice]
) -> Iterator[tuple[tuple[Tensor, ...], Rows]]:
    """Yield the indices (item, row, column) of some exact pairs, and the call of their row op.

    A CUDA graph cannot hold a count that depends on the points, so there every pair is listed.
    """
    if modes.is_capturing(is_exact.device):
        ranges = [torch.arange(size, device=is_exact.device) for size in is_exact.shape]
        places = torch.cartesian_prod(*ranges)
    else:
        places = is_exact.nonzero()
    step = max(8 * _block_size(call.x) // max(call.x.shape[2], 1), 1)
    for start in range(0, len(places), step):
        within = places[start : start + step].unbind(1)
        b, i, j = (at + span.start for at, span in zip(within, block, strict=True))
        c = call.c[b] if call.c.ndim else call.c
        points = call.x[b, i].double(), call.y[b, j].double()
        yield (b, i, j), Rows(*points, c, None, "cone_energy", True, call.geometry)


def _prepared(call: ConeAngles) -> tuple[Tensor, _Polar, _Polar]:
    """Return c as (B, 1, 1), the parents and the children."""
    c = call.x.new_zeros(len(call.x), 1, 1, dtype=torch.float64)
    c += call.c[:, None, None] if call.c.ndim else call.c
    return c, _polar(call.x, c, call.geometry), _polar(call.y, c, call.geometry)


class _Sums:
    """The gradients of one side's directions and lengths, and of its points from exact pairs."""

    def __init__(self, points: _Polar, is_needed: bool) -> None:
        self.points, self.of_length = points, torch.zeros_like(points.length)
        self.along = torch.zeros_like(points.length)  # a direction's product with its gradient
        self.total = torch.zeros_like(points.direction) if is_needed else None

    def add(
        self, at: tuple[slice, slice], of_cosines: Tensor, cosines: Tensor, others: _Polar,
        of_length: Tensor,
    ) -> None:  # fmt: skip
        """Add a block, in which this side's points are the rows."""
        self.of_length[at] += of_length.sum(-1, keepdim=True)
        if self.total is not None:
            self.total[at].addcdiv_(matmul(of_cosines, others.direction), self.points.norm[at])
            self.along[at] += (of_cosines * cosines).sum(-1, keepdim=True)

    def finish(self, geometry: Geometry) -> tuple[Tensor | None, Tensor]:
        """Return the gradient of the points, and what their lengths add to that of c, (B,)."""
        direction, norm, length, height, _ = self.points
        of_norm, of_c = self.of_length, torch.zeros_like(length)
        if geometry == "ball":  # There the length is 2 norm / (1 - c norm²).
            of_norm, of_c = of_norm * height * length / norm, of_norm * length * length * norm / 2
        if self.total is not None:
            self.total.addcmul_(direction, of_norm - self.along / norm)
        return self.total, of_c.sum((1, 2))


class ConeAnglesOp(Op[ConeAngles]):
    name, call = "cone_angles", ConeAngles
    differentiable = batched = "x", "y", "c"

    def reference(self, call: ConeAngles) -> Computation:
        return reference.cone_angles(*call)

    def allocate(self, call: ConeAngles, needs: Needs) -> tuple[Tensor]:
        shape = *call.x.shape[:2], call.y.shape[1]
        return (call.x.new_empty(shape, dtype=working_dtype(call.x)),)

    def forward(self, backend: Backend, call: ConeAngles, needs: Needs) -> Tensors:
        (out,), (_, parents, children) = self.allocate(call, needs), _prepared(call)
        for at in _blocks(call):
            items, rows, columns = at
            block = _Block(parents.part(items, rows), children.part(items, columns), out.dtype)
            out[at] = block.angles()
            for places, run in _exact_runs(call, block.is_exact, at):
                out[places] = ROWS_OP.forward(backend, run, needs)[0][:, 0].to(out.dtype)
        return (out,)

    def backward(
        self, backend: Backend, call: ConeAngles, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        c, parents, children = _prepared(call)
        of_x, of_y, grad_c = (
            _Sums(parents, needs[0]),
            _Sums(children, needs[1]),
            c.new_zeros(len(c)),
        )
        for at in _blocks(call):
            items, rows, columns = at
            x, y = parents.part(items, rows), children.part(items, columns)
            block = _Block(x, y, working_dtype(call.x))
            of_cosines, of_parents, of_children, of_c = block.gradients(grad[at], c[items])
            of_x.add((items, rows), of_cosines, block.cosine, y, of_parents)
            of_y.add((items, columns), of_cosines.mT, block.cosine.mT, x, of_children.mT)
            grad_c[items] += of_c.sum((1, 2))
            for (b, i, j), run in _exact_runs(call, block.is_exact, at):
                incoming = grad[b, i, j].double()
                if modes.is_capturing(b.device):  # The other pairs have been added above.
                    incoming *= block.is_exact[b - items.start, i - rows.start, j - columns.start]
                per_pair = run._replace(c=c[b, 0, 0]) if needs[2] else run
                parts = ROWS_OP.backward(backend, per_pair, needs, incoming[:, None], ())
                totals = of_x.total, of_y.total, grad_c
                for total, places, part in zip(totals, ((b, i), (b, j), (b,)), parts, strict=True):
                    if total is not None and part is not None:
                        # In float64 this adds in a fixed order, on a CPU and on a GPU.
                        total.index_put_(places, part, accumulate=True)
        (grad_x, c_of_x), (grad_y, c_of_y) = of_x.finish(call.geometry), of_y.finish(call.geometry)
        return (
            grad_x,
            grad_y,
            arguments.c_gradient(grad_c + c_of_x + c_of_y if needs[2] else None, call.c),
        )


_cone_angles = register(ConeAnglesOp())


def all_angles(parents: Tensor, children: Tensor, c: CurvatureLike, geometry: Geometry) -> Tensor:
    """Check the arguments of `cone_angles`, and return its result."""
    checks.points("parents", parents, "(..., N, D)")
    checks.points("children", children, "(..., M, D)")
    checks.alike("children", children, parents)
    checks.same_width("children", children, parents)
    if one := arguments.folded(parents, children, c, geometry):
        return one.folding.unfold(all_angles(one.x, one.y, one.c, geometry))
    batch, x, y, c = arguments.flat_batch(parents, children, c, geometry)
    out = _cone_angles(ConeAngles(x, y, c, geometry))
    return out.view(*batch, *out.shape[1:])
