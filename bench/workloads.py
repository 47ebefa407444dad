"""The work that is timed: each op at a few shapes, with every implementation that computes it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import hyperbolic
from bench import baselines

Function = Callable[..., Tensor]
WIDTH = 64
# geoopt's broadcast holds a dozen arrays of this many elements.
GEOOPT_LIMIT = 4 * 512 * 512 * WIDTH


@dataclass
class Inputs:
    tensors: tuple[Tensor, ...]  # all get gradients
    ours: Function
    plain: Function
    geoopt: Callable[[Any], Function]  # from a PoincareBall
    euclidean: Function | None = None  # moves the same bytes, and computes something else


@dataclass(frozen=True)
class Workload:
    op: str
    shape: str
    build: Callable[[str], Inputs] = field(repr=False)
    has_geoopt: bool = True
    has_euclidean: bool = False
    # A variant of the usual float32 data: "float64" or "cluster".
    data: str = "float32"
    has_backward: bool = True
    backends: tuple[str, ...] = ()  # timed by name, beside "auto"

    @property
    def name(self) -> str:
        return f"{self.op}-{self.shape}-{self.data}"


def points(*shape: int, device: str, data: str = "float32") -> Tensor:
    """Directions are uniform and radii run from 0.3 to 0.9; a cluster is 1e-4 wide."""
    directions = torch.nn.functional.normalize(torch.randn(shape), dim=-1)
    x = directions * (0.3 + 0.6 * torch.rand(*shape[:-1], 1))
    if data == "cluster":
        x = 0.7 / shape[-1] ** 0.5 + 1e-4 * x
    return x.to(device, torch.float64 if data == "float64" else torch.float32)


def random_trees(lengths: list[int]) -> hyperbolic.Trees:
    parents = [
        (torch.rand(n) * torch.arange(n)).long() - (torch.arange(n) == 0).long() for n in lengths
    ]
    return hyperbolic.Trees(torch.cat(parents), lengths)


def _broadcast_dist(ball: Any, x: Tensor, y: Tensor) -> Tensor:
    distances: Tensor = ball.dist(x[..., :, None, :], y[..., None, :, :])
    return distances


def _loss(op: str, batch: int, words: int, width: int, data: str, device: str) -> Inputs:
    x = points(batch, words, width, device=device, data=data)
    trees = random_trees([words] * batch).to(device)
    target = torch.stack([trees.path_lengths(i) for i in range(batch)]).to(x.dtype)
    if op == "tree_loss":
        tensor, ours = x.flatten(0, 1), partial(hyperbolic.tree_loss, trees=trees)
    else:
        tensor, ours = x, partial(hyperbolic.pairwise_loss, target=target)

    def by_geoopt(ball: Any, x: Tensor) -> Tensor:
        x = x.view(batch, words, width)
        return baselines.l1_of_squares(_broadcast_dist(ball, x, x), target)

    return Inputs(
        (tensor,),
        ours,
        lambda x: baselines.gram_loss(x.view(batch, words, width), target),
        lambda ball: partial(by_geoopt, ball),
    )


def _cdist(batch: int, count: int, width: int, data: str, device: str) -> Inputs:
    x, y = (points(batch, count, width, device=device, data=data) for _ in "xy")
    return Inputs(
        (x, y),
        hyperbolic.cdist,
        baselines.gram_cdist,
        lambda ball: partial(_broadcast_dist, ball),
        lambda x, y: x.new_ones(batch, count, count),
    )


def _knn(queries: int, count: int, k: int, device: str) -> Inputs:
    return Inputs(
        (points(queries, WIDTH, device=device), points(count, WIDTH, device=device)),
        lambda x, y: hyperbolic.knn(x, y, k)[0],
        partial(baselines.gram_knn, k=k),
        lambda ball: lambda x, y: _broadcast_dist(ball, x, y).topk(k, largest=False).values,
    )


def _row_op(op: str, rows: int, width: int, device: str) -> Inputs:
    x, y = points(2, rows, width, device=device)
    tensors = {
        "expmap": (x, y / 4),
        "project": (1.5 * x,),
        "mobius_matvec": (points(width, width, device=device), x),
    }.get(op, (x, y) if op in {"dist", "logmap", "mobius_add"} else (x,))
    return Inputs(
        tuple(tensor.clone() for tensor in tensors),
        getattr(hyperbolic, op),
        getattr(baselines, op),
        lambda ball: getattr(ball, "projx" if op == "project" else op),
        EUCLIDEAN.get(op),
    )


def _through_the_class(build: Callable[[str], Inputs], device: str) -> Inputs:
    from hyperbolic.geoopt import PoincareBall

    inputs = build(device)
    return replace(inputs, ours=inputs.geoopt(PoincareBall()))


ROW_OPS = "expmap0", "logmap0", "project", "dist0", "expmap", "logmap", "mobius_add", "dist"
EUCLIDEAN: dict[str, Function] = {"expmap0": torch.tanh, "mobius_matvec": lambda m, x: x @ m.T}


def loss(op: str, batch: int, words: int, width: int = WIDTH, data: str = "float32") -> Workload:
    has_geoopt = batch * words**2 * width <= GEOOPT_LIMIT and (width, data) == (WIDTH, "float32")
    build = partial(_loss, op, batch, words, width, data)
    return Workload(op, f"{batch}x{words}x{width}", build, has_geoopt, data=data)


def cdist(batch: int, count: int, width: int = WIDTH, data: str = "float32") -> Workload:
    has_geoopt = batch * count**2 * width <= GEOOPT_LIMIT and data == "float32"
    build = partial(_cdist, batch, count, width, data)
    return Workload("cdist", f"{batch}x{count}x{count}x{width}", build, has_geoopt, data=data)


def row_op(op: str, rows: int, width: int) -> Workload:
    build = partial(_row_op, op, rows, width)
    return Workload(op, f"{rows}x{width}", build, has_euclidean=op in EUCLIDEAN)


def knn(queries: int, count: int, k: int = 10) -> Workload:
    build = partial(_knn, queries, count, k)
    shape = f"{queries}x{count}x{WIDTH}"
    return Workload(f"knn k={k} forward", shape, build, has_geoopt=False, has_backward=False)


def drop_in(workload: Workload, op: str) -> Workload:
    build = partial(_through_the_class, workload.build)
    return replace(workload, op=f"drop-in {op}", build=build, has_geoopt=True, has_euclidean=False)


def cpu_workloads() -> Iterator[Workload]:
    for batch, words in [(20, 32), (16, 128), (4, 512), (2, 2048)]:
        yield loss("tree_loss", batch, words)
        yield loss("pairwise_loss", batch, words)
    for width in (2, 10, 16):
        yield loss("tree_loss", 4, 512, width)
    for data in ("float64", "cluster"):
        yield loss("tree_loss", 4, 512, data=data)
    yield from (cdist(4, 512), cdist(4, 512, 768), cdist(4, 512, data="cluster"))
    yield from (row_op("expmap0", 65536, WIDTH), row_op("mobius_matvec", 65536, WIDTH))
    yield knn(1000, 82115)
    yield drop_in(cdist(1, 450, 128), "broadcast dist")
    for rows, width in (16384, 128), (32, 16):
        for op in (*ROW_OPS, "mobius_matvec"):
            yield drop_in(row_op(op, rows, width), op)


def gpu_workloads(
    shrink: int = 1, backends: tuple[str, ...] = ("triton", "cuda")
) -> Iterator[Workload]:
    def forward(workload: Workload) -> Workload:
        return replace(
            workload, op=f"{workload.op} forward", has_backward=False, has_euclidean=True
        )

    rows, count = 2**20 // shrink**2, 4096 // shrink
    for workload in (
        *(loss("tree_loss", b, max(n // shrink, 4)) for b, n in [(32, 32), (32, 512), (8, 4096)]),
        loss("pairwise_loss", 32, 512 // shrink),
        *(cdist(32, 512 // shrink), forward(cdist(8, count))),
        *(forward(row_op("expmap0", rows, WIDTH)), forward(row_op("mobius_matvec", rows, WIDTH))),
        *(row_op(op, rows, WIDTH) for op in ("expmap0", "expmap", "dist", "mobius_matvec")),
        knn(count, 16 * count),
    ):
        yield replace(workload, has_geoopt=False, backends=backends)


SUITES: dict[str, Callable[[], Iterator[Workload]]] = {
    "cpu": cpu_workloads,
    "gpu": gpu_workloads,
    "rehearsal": partial(gpu_workloads, 256, ("cpu",)),
}
