"""The works that `cliffs.py` times, each with its yardstick. Each takes any gradients."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize, pad

import hyperbolic
from bench import gpu_works, hyperboloid, inputs
from bench.inputs import WIDTH, Function, Inputs
from bench.measure import passes
from hyperbolic import lorentz

Call = Callable[[], object]
Calls = tuple[Call, Call]  # ours, and the yardstick


class Cliff(NamedTuple):
    name: str
    yardstick: str
    build: Callable[[str], Calls]  # for a device
    threads: int | None = None


def _checked(function: Function, tensors: Sequence[Tensor], exact: Function | None = None) -> Call:
    """Do as `passes` does, after comparing with `exact`, or else the same function, in float64."""
    run = passes(function, tensors)
    expected = passes(exact or function, [tensor.double() for tensor in tensors])()
    for found, right in zip(run(), expected, strict=True):
        assert (found - right).double().norm() <= 1e-4 * right.double().norm()
    return run


def _beside_compiled(build: Callable[[str], Inputs], device: str) -> Calls:
    given = build(device)
    compiled = torch.compile(given.plain, fullgraph=True, dynamic=False)
    return _checked(given.ours, given.tensors), passes(compiled, given.tensors)


def _in_a_cone(width: int, count: int, device: str) -> Inputs:
    """All points lie within 5° of each other, as the vectors of an untrained encoder do."""
    spread = hyperboloid.contrastive(width, count, device)
    axis, aside = normalize(torch.randn(width), dim=0), inputs.points(2, count, width, device="cpu")
    x, y = lorentz.expmap0(1.5 * (axis + math.tan(math.radians(2.5)) * aside)).to(device)
    return Inputs((x, y, spread.tensors[2]), spread.ours, spread.plain)


def _beside_spread(build: Callable[[int, int, str], Inputs], width: int, device: str) -> Calls:
    given, spread = build(width, 2048, device), hyperboloid.contrastive(width, 2048, device)
    return _checked(given.ours, given.tensors, given.plain), passes(spread.ours, spread.tensors)


def _shared_table(op: str, device: str) -> Calls:
    x, y = inputs.points(128, 8, WIDTH, device=device), inputs.points(30000, WIDTH, device=device)
    target = torch.randint(len(y), (8,), device=device)

    def function(x: Tensor, y: Tensor) -> Tensor:
        rows = torch.arange(x.shape[-2], device=device)
        by_name: dict[str, Callable[[], Tensor]] = {
            "cross_entropy": lambda: lorentz.cross_entropy(
                x, y, target[rows % 8].expand(x.shape[:-1])
            ),
            "logsumexp": lambda: lorentz.logsumexp(x, y),
            "knn": lambda: lorentz.knn(x, y, 10)[0],
            "ranks": lambda: lorentz.ranks(x, y, torch.stack([rows, target[rows % 8]])),
            "midpoint": lambda: lorentz.midpoint(y, x),
        }
        return by_name[op]()

    if op == "midpoint":
        x = torch.rand(128, 8, len(y), device=device)
    batched, flat = passes(function, [x, y]), passes(function, [x.flatten(0, 1), y])
    for found, right in zip(batched(), flat(), strict=True):
        torch.testing.assert_close(found.flatten(), right.flatten())
    return batched, flat


def _ranks_in_one_row(are_duplicates: bool, device: str) -> Calls:
    def of_count(count: int) -> Call:
        x, y = (inputs.points(n, WIDTH, device=device) for n in (1, count))
        y = y[:1].repeat(count, 1) if are_duplicates else y
        columns = torch.arange(count, device=device)
        run = partial(hyperbolic.ranks, x, y, torch.stack([0 * columns, columns]))
        by_distance = run()[hyperbolic.dist(x.double(), y.double()).argsort()]
        assert (by_distance == count).all() if are_duplicates else (by_distance > columns).all()
        return run

    return of_count(200_000), of_count(20_000)


def _one_query(dtype: torch.dtype, device: str) -> Calls:
    query, table = (inputs.points(count, 128, device=device) for count in (1, 500_000))
    stored = query.to(dtype), table.to(dtype)
    right = hyperbolic.cdist(*stored).topk(10, largest=False).values
    torch.testing.assert_close(hyperbolic.knn(*stored, 10)[0], right)
    if dtype == torch.float32:
        return partial(hyperbolic.knn, *stored, 10), lambda: (table @ query[0]).topk(10)
    return partial(hyperbolic.knn, *stored, 10), partial(hyperbolic.knn, query, table, 10)


def _adam(rows: int, width: int, device: str) -> Calls:
    """At this rate, the points stay near their start however many steps are timed."""
    starts = inputs.points(100, rows, width, device=device)
    grads, tables = torch.randn_like(starts), [[*starts.clone()] for _ in range(3)]
    for of_one in tables:
        for table, grad in zip(of_one, grads, strict=True):
            table.grad = grad
    ours, reference = (
        hyperbolic.optim.RiemannianAdam([{"params": of_one, "space": "ball"}], 1e-5)
        for of_one in tables[:2]
    )
    ours.step()
    with hyperbolic.use_backend("reference"):
        reference.step()
    torch.testing.assert_close(tables[0], tables[1], rtol=0, atol=1e-7)
    return ours.step, torch.optim.Adam(tables[2], 1e-5, fused=True).step


def _eight_points(device: str) -> Calls:
    given = hyperboloid.contrastive(WIDTH, 8, device)
    return _checked(given.ours, given.tensors, given.plain), passes(
        lorentz.cdist, given.tensors[:2]
    )


def _drop_in(method: str, device: str) -> Calls:
    import geoopt

    from hyperbolic.geoopt import Lorentz

    ours, theirs = Lorentz().to(device), geoopt.Lorentz().to(device)
    x, y, u = pad(inputs.points(3, 4096, WIDTH, device=device), (1, 0))
    x, y = theirs.expmap0(x), theirs.expmap0(y)
    u = u if method == "transp0" else theirs.proju(x, u)
    tensors = {"transp": (x, y, u), "logmap": (x, y)}.get(method, (x, u))
    calls = [passes(getattr(manifold, method), tensors) for manifold in (ours, theirs)]
    torch.testing.assert_close(calls[0]()[0], calls[1]()[0], rtol=1e-3, atol=1e-3)
    return calls[0], calls[1]


def _under_autocast(device: str) -> Calls:
    given, lowered = (
        hyperboloid.layer("LorentzLinear", 128, 100, 4096, device),
        torch.autocast(device, torch.bfloat16),
    )
    x, weight, bias = given.tensors
    plain = passes(lowered(linear), [x, weight[:, 1:].contiguous(), bias])
    return passes(lowered(given.ours), given.tensors), plain


def _cone_angles(device: str) -> Calls:
    def plain(x: Tensor, y: Tensor) -> Tensor:
        x_time, y_time = lorentz.time(x)[:, None], lorentz.time(y)
        cosh = x_time * y_time - x @ y.T
        return (
            (y_time - x_time * cosh) / (x.norm(dim=-1, keepdim=True) * (cosh**2 - 1).sqrt())
        ).acos()

    tensors = [*inputs.points(2, 512, 512, device=device)]
    return _checked(lorentz.cone_angles, tensors, plain), passes(plain, tensors)


def _indexed_dist(device: str) -> Calls:
    x, pairs = (
        inputs.points(82115, WIDTH, device=device),
        torch.randint(82115, (2, 500_000), device=device),
    )

    def gathered(x: Tensor) -> Tensor:
        return lorentz.dist(x.index_select(0, pairs[0]), x.index_select(0, pairs[1]))

    return _checked(lambda x: lorentz.indexed_dist(x, x, pairs), [x], gathered), passes(
        gathered, [x]
    )


def _in_100_classes(width: int, count: int, device: str) -> Inputs:
    return gpu_works.in_classes(width, 100, count, device)


_SENTENCES = (20, 32), (16, 128), (4, 512)
_COMPILED = {
    f"`tree_loss`, {batch}×{words}×{WIDTH}": partial(
        inputs.loss, "tree_loss", words, WIDTH, "float32", batch
    )
    for batch, words in _SENTENCES
} | {
    f"`tree_cross_entropy`, 20×32×{WIDTH}": partial(inputs.tree_cross_entropy, 32, True, 20),
    f"`midpoint`, 4×512×512×{WIDTH}": partial(hyperboloid.midpoint, 512, 4),
    **{
        f"`{name}`, 4096×100×128": partial(hyperboloid.layer, name, 128, 100, 4096)
        for name in ("HyperplaneClassifier", "LorentzLinear")
    },
}
CLIFFS = [
    *(
        Cliff(
            f"`cross_entropy`, 2048×2048×{width}, {data}",
            "spread points",
            partial(_beside_spread, build, width),
        )
        for data, build in (
            ("in a cone of 5°", _in_a_cone),
            ("in 100 tight classes", _in_100_classes),
        )
        for width in (WIDTH, 512)
    ),
    *(
        Cliff(
            f"`{op}`, 128×8 points and one table of 30,000",
            "1,024 points",
            partial(_shared_table, op),
        )
        for op in ("cross_entropy", "logsumexp", "knn", "ranks", "midpoint")
    ),
    Cliff(
        "`ranks`, 200,000 pairs in one row", "a tenth as many", partial(_ranks_in_one_row, False)
    ),
    Cliff("`ranks`, 200,000 duplicates", "a tenth as many", partial(_ranks_in_one_row, True)),
    Cliff("`knn`, 1×500000×128", "a product and `topk`", partial(_one_query, torch.float32)),
    Cliff("`knn`, 1×500000×128, bfloat16", "float32", partial(_one_query, torch.bfloat16)),
    *(
        Cliff(
            f"`RiemannianAdam`, 100 tensors of {rows}×{width}",
            "torch's fused Adam",
            partial(_adam, rows, width),
        )
        for rows, width in ((16, 16), (512, WIDTH))
    ),
    Cliff(f"`cross_entropy`, 8×8×{WIDTH}, on one thread", "`cdist`", _eight_points, threads=1),
    *(
        Cliff(f"drop-in `Lorentz.{method}`, 4096×65", "geoopt", partial(_drop_in, method))
        for method in ("transp0back", "transp0", "transp", "expmap", "logmap")
    ),
    *(
        Cliff(name, "compiled PyTorch", partial(_beside_compiled, build))
        for name, build in _COMPILED.items()
    ),
    Cliff("`LorentzLinear`, 4096×100×128, under bfloat16 autocast", "`Linear`", _under_autocast),
    Cliff("`cone_angles`, 512×512×512", "plain PyTorch", _cone_angles),
    Cliff(f"`indexed_dist`, 500,000 pairs of 82115×{WIDTH}", "gathering and `dist`", _indexed_dist),
]
