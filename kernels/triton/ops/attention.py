"""`lorentz.attention`: the launches of the kernels in `attention/`, and their scratch memory.

csrc/ops/attention.h gives the arguments.
"""

from typing import Any

import torch
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.attention import backward, forward, prepare, retakes, structs
from hyperbolic.kernels.triton.attention.structs import Mask, Plan, Points, Problem
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.scalars import encode, scalar, space_argument

_BLOCK = structs.BLOCK.value
_LISTED_AT_ONCE = 1024
_ZERO, _ONE = encode(0), encode(1)
_NO_MASK = Mask(None, _ZERO, _ZERO, _ZERO, _ONE, _ONE)
_NO_MARGINS = retakes.Margins(None, None, _ZERO, _ZERO, _ZERO)


def _parts(count: int, size: int) -> int:
    """Return how many parts of this size hold `count` things. Points of no width still have one."""
    return max(-(-count // size), 1)


def _located(points: Tensor) -> tuple[Tensor, int, int]:
    """Return the first three fields of `Points`. A cache or a transposed batch is not copied."""
    width, (item_stride, point_stride, stride) = max(points.shape[2], 1), points.stride()
    is_odd = stride != 1 or item_stride % width or point_stride % width or points.data_ptr() % 16
    if is_odd:
        points, item_stride, point_stride = points.contiguous(), points.shape[1] * width, width
    return points, encode(item_stride // width), encode(point_stride // width)


class Pass:
    """A forward or a backward pass. Making one launches the kernel that prepares its points."""

    def __init__(
        self, results: tuple[Tensor | None, ...], *, x: Tensor, k: Tensor, v: Tensor,
        mask: Tensor | None, mask_run: int, scale: float | Tensor, c: float | Tensor, score: str,
        is_causal: bool, slack: int,
    ) -> None:  # fmt: skip
        (self.items, self.rows, width), (self.groups, self.keys, value_width) = x.shape, v.shape
        self.device, self.tuned = x.device, tuning.for_device(x.device)
        self.is_single = x.dtype != torch.float64
        self.seen_keys = min(self.rows, self.keys) if is_causal else self.keys
        tuned, widest = self.tuned, max(width, value_width)
        self.chunk = launch.block_size(widest, 16, tuned.attention_chunk)
        self.fast = Plan(
            width, value_width, self.chunk, is_wide=widest > self.chunk,
            is_distance=score == "distance", has_dense_mask=mask is None or mask.stride(2) == 1,
            is_exact=False, own=_BLOCK, others=tuned.attention_columns,
            stages=tuned.attention_stages, run=tuned.attention_run,
            gives_float64=not self.is_single, root_width=max(width, structs.LEAST_WIDTH) ** 0.5,
            slack=slack,
        )  # fmt: skip
        self.exact = self.fast._replace(
            is_exact=True, own=tuned.exact_attention_rows, others=tuned.exact_attention_columns,
            stages=1,
        )  # fmt: skip
        masks = _NO_MASK
        if mask is not None:
            masks = Mask(mask, *map(encode, (*mask.stride(), len(mask), mask_run)))
        self.problem = Problem(
            self.points(x), self.points(k), self.points(v), masks, scalar(scale),
            space_argument(c, floored=False), encode(1 if is_causal else self.keys), retakes=None,
        )  # fmt: skip
        # Our own arrays are all aligned, so only the caller's can tell two binaries apart.
        self._kind = launch.kind_of(self.problem, results)
        query_blocks = self.items * _parts(self.rows, _BLOCK)
        programs = query_blocks + self.groups * _parts(self.keys, _BLOCK)
        plan = self.fast if self.is_single else self.exact
        self._launch(prepare.attention_prepare_kernel, programs, encode(query_blocks), plan)

    def empty(self, *shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def points(self, given: Tensor) -> Points:
        """Return the points with room for their halves and attributes."""
        groups, count, width = given.shape
        padded = _parts(count, _BLOCK) * _BLOCK
        shape, halves, singles = (self.items, structs.ATTRIBUTES.value, padded), None, None
        if self.is_single:
            padded_width = _parts(width, self.chunk) * self.chunk
            halves = self.empty(groups, padded, 2, padded_width, dtype=torch.float16)
            singles = self.empty(*shape, dtype=torch.float32)
        sizes = encode(count), encode(self.items // groups)
        return Points(*_located(given), *sizes, halves, singles, self.empty(*shape))

    def _launch(self, kernel: Any, programs: int, *arguments: Any, warps: int = 4) -> None:
        launch.run(
            kernel, programs, self.device, self.problem, *arguments, warps=warps, kind=self._kind
        )

    def _over_rows(self, kernel: Any, *arguments: Any) -> None:
        self._launch(kernel, self.items * _parts(self.rows, _BLOCK), *arguments)

    def _over_pairs(self, kernel: Any, programs: int, *arguments: Any) -> None:
        tuned, plan = self.tuned, arguments[-1]
        warps = tuned.exact_attention_warps if plan.is_exact else tuned.attention_warps
        self._launch(kernel, programs, *arguments, warps=warps)

    def list_retakes(self, statistics: Tensor, margins: retakes.Margins = _NO_MARGINS) -> None:
        """From now on, launches take only the rows that float32 could not."""
        lists = self.empty(self.items, 2 * self.rows + 1, dtype=torch.int32)
        self.problem = self.problem._replace(retakes=lists)
        self._launch(
            retakes.attention_list_kernel, self.items, statistics, margins, _LISTED_AT_ONCE
        )

    def forward(
        self, plan: Plan, out: Tensor, copy: Tensor | None, statistics: Tensor | None,
        totals: Tensor | None = None,
    ) -> None:  # fmt: skip
        """The keys are split if one tile holds an item's rows, as when decoding from a cache."""
        length = plan.run if self.rows <= _BLOCK else self.keys
        splits, chunks = _parts(self.seen_keys, length), _parts(plan.value_width, plan.chunk)
        shape = self.items, splits, self.rows
        dtype = torch.float64 if plan.is_exact else torch.float32
        partials = forward.Partials(
            self.empty(*shape, plan.value_width, dtype=dtype),
            self.empty(*shape, forward.NUMBERS.value, dtype=dtype), encode(splits), encode(length),
        )  # fmt: skip
        programs = self.items * _parts(self.rows, plan.own) * splits * chunks
        self._over_pairs(forward.attention_sums_kernel, programs, partials, encode(chunks), plan)
        results = out, copy, statistics, totals
        self._over_rows(forward.attention_midpoints_kernel, partials, *results, plan)

    def backward(
        self, plan: Plan, seeds: Points, grad: Points, gradients: backward.Gradients,
        *results: Tensor | None,
    ) -> retakes.Margins:  # fmt: skip
        """`results` are the midpoints, statistics and totals. Float32 needs no totals."""
        self._over_rows(backward.attention_seeds_kernel, seeds, grad, *results, plan)
        chunks = _parts(plan.width, plan.chunk)
        key_chunks = max(chunks, _parts(plan.value_width, plan.chunk))
        over_queries = self.items * _parts(self.rows, plan.own) * chunks
        over_keys = self.groups * _parts(self.keys, plan.own) * key_chunks
        margins = _NO_MARGINS
        if not plan.is_exact:
            counts = over_queries, over_queries // self.groups, over_keys // self.groups
            margins = retakes.Margins(
                self.empty(retakes.MARGINS.value, over_queries), self.empty(over_keys),
                *map(encode, counts),
            )  # fmt: skip
        shared = seeds, gradients, margins
        self._over_pairs(
            backward.attention_queries_kernel, over_queries, *shared, encode(chunks), plan
        )
        self._over_pairs(
            backward.attention_keys_kernel, over_keys, *shared, encode(key_chunks), plan
        )
        return margins


@host_function
def attention(
    *, out: Tensor, midpoints: Tensor | None, statistics: Tensor | None, **call: Any
) -> None:
    work = Pass((out, midpoints, statistics), **call)
    if not work.is_single:
        work.forward(work.exact, out, midpoints, statistics)
        return
    if statistics is None:
        statistics = out.new_empty(work.items, work.rows, 2)
    work.forward(work.fast, out, midpoints, statistics)
    work.list_retakes(statistics)
    work.forward(work.exact, out, midpoints, None)  # The backward pass needs the -1 to stay.


@host_function
def attention_backward(
    *, grad: Tensor, midpoints: Tensor, statistics: Tensor, grad_x: Tensor, grad_k: Tensor,
    grad_v: Tensor, grad_mask: Tensor | None, grad_scale: Tensor | None, grad_c: Tensor | None,
    **call: Any,
) -> None:  # fmt: skip
    located, midpoints, statistics = _located(grad), midpoints.contiguous(), statistics.contiguous()
    written = grad_x, grad_k, grad_v, grad_mask
    work = Pass((located[0], midpoints, statistics, *written, grad_scale, grad_c), **call)
    seeds = work.points(work.empty(*grad.shape))
    incoming = Points(*located, *seeds[3:])
    by_row = [t if t is None else work.empty(work.items, work.rows) for t in (grad_scale, grad_c)]
    gradients = backward.Gradients(*written, *by_row)
    if work.is_single:
        fast = work.fast._replace(others=work.tuned.attention_backward_columns)
        margins = work.backward(fast, seeds, incoming, gradients, midpoints, statistics, None)
        work.list_retakes(statistics, margins)
    midpoints, statistics = work.empty(*midpoints.shape), work.empty(*statistics.shape)
    totals = work.empty(work.items, work.rows)
    work.forward(work.exact, midpoints, None, statistics, totals)
    work.backward(work.exact, seeds, incoming, gradients, midpoints, statistics, totals)
    for of_rows, of_items in zip(by_row, (grad_scale, grad_c), strict=True):
        if of_rows is not None:
            torch.sum(of_rows, 1, out=of_items)
