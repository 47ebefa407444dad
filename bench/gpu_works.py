"""The works that users run on a GPU, and their rivals in plain PyTorch.

On the CPU, which only rehearses them, every count of points is cut down to a handful.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

import hyperbolic
from bench import attention as of_attention
from bench import baselines, hyperboloid, inputs
from bench.inputs import WIDTH, Function, Inputs
from hyperbolic import lorentz, probes

_REHEARSED_COUNT = 12
_MODEL_WIDTH = 768
_HEADS = 8


class Rival(NamedTuple):
    mode: str | None = None  # of torch.compile
    uses_tf32: bool = False
    is_euclidean: bool = False  # It then solves an easier problem, and is only a floor.

    def compile(self, function: Function) -> Function:
        torch.compiler.reset()
        compiled = torch.compile(function, mode=self.mode, fullgraph=True, dynamic=False)

        def call(*tensors: Tensor) -> Tensor:
            torch.compiler.cudagraph_mark_step_begin()
            return compiled(*tensors)

        return call


COMPILED = {
    "compiled": Rival(),
    "TF32": Rival(uses_tf32=True),
    "reduce-overhead": Rival("reduce-overhead"),
}
RIVALS = COMPILED | {"via SDPA": Rival(), "Euclidean": Rival(is_euclidean=True)}


class Prepared(NamedTuple):
    run: Callable[[], object]
    error: Callable[[], float]  # the worst relative error of a result, against float64
    can_be_captured: bool


class Work(NamedTuple):
    name: str
    prepare: Callable[[str, Rival | None], Prepared]  # for a device, and a rival or else our op
    rivals: Sequence[str] = tuple(COMPILED)


def _sized(count: int, device: str) -> int:
    return count if device == "cuda" else min(count, _REHEARSED_COUNT)


def _worst_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    errors = [(a - b).norm() / b.norm() for a, b in zip(found, expected, strict=True)]
    return torch.stack(errors).max().item()


def _passes(function: Function, tensors: Sequence[Tensor], has_backward: bool) -> list[Tensor]:
    out = function(*tensors)
    if not has_backward:
        return [out]
    return [out.detach(), *torch.autograd.grad(out, tensors, torch.ones_like(out))]


def _op(
    build: Callable[..., Inputs],
    counts: dict[str, int],
    device: str,
    rival: Rival | None,
    has_backward: bool = True,
) -> Prepared:
    """`build` takes the device, and as keywords the `counts`, which a rehearsal cuts down."""
    given = build(device=device, **{name: _sized(n, device) for name, n in counts.items()})
    function = rival.compile(given.plain) if rival else given.ours

    def passes(function: Function, tensors: Sequence[Tensor]) -> list[Tensor]:
        """New leaves tie no node of autograd to the stream of a call before a capture."""
        leaves = [tensor.detach().requires_grad_(has_backward) for tensor in tensors]
        return _passes(function, leaves, has_backward)

    run = partial(passes, function, given.tensors)

    def error() -> float:
        return _worst_error(run(), passes(given.plain, [t.double() for t in given.tensors]))

    return Prepared(run, error, can_be_captured=rival is None or rival.mode is None)


def tree_loss(sentences: int, words: int) -> Work:
    build = partial(inputs.loss, "tree_loss", width=WIDTH, data="float32")
    prepare = partial(_op, build, {"batch": sentences, "words": words})
    return Work(f"tree_loss {sentences}x{words}x{WIDTH}", prepare)


def tree_cross_entropy(sentences: int, words: int) -> Work:
    build = partial(inputs.tree_cross_entropy, has_baseline=True)
    prepare = partial(_op, build, {"batch": sentences, "words": words})
    return Work(f"tree_cross_entropy {sentences}x{words}x{WIDTH}", prepare)


def cdist(count: int, width: int) -> Work:
    build = partial(inputs.cdist, width=width, data="float32", batch=1)
    return Work(f"cdist {count}x{count}x{width}", partial(_op, build, {"count": count}))


def knn(queries: int, count: int) -> Work:
    counts = {"queries": queries, "count": count}
    prepare = partial(_op, partial(inputs.knn, k=10), counts, has_backward=False)
    return Work(f"knn {queries} in {count}", prepare)


def matvec(rows: int, width: int) -> Work:
    prepare = partial(_op, partial(inputs.row_op, "mobius_matvec", width), {"rows": rows})
    return Work(f"mobius_matvec {rows}x{width}", prepare)


def in_classes(width: int, classes: int, count: int, device: str) -> Inputs:
    """Points of one class are a twentieth as far apart as the classes, and so are close pairs."""
    spread = hyperboloid.contrastive(width, count, device)
    centres = inputs.points(classes, width, device=device)[torch.arange(count) % classes]
    x, y = lorentz.expmap0(2 * centres + inputs.points(2, count, width, device=device) / 10)
    return Inputs((x, y, spread.tensors[2]), spread.ours, spread.plain)


def cross_entropy(count: int, width: int, classes: int | None = None) -> Work:
    if classes is None:
        name, build = f"{count}x{count}x{width}", partial(hyperboloid.contrastive, width)
        return Work(f"cross_entropy {name}", partial(_op, build, {"count": count}))
    prepare = partial(_op, partial(in_classes, width), {"count": count, "classes": classes})
    return Work(f"cross_entropy, {classes} tight classes", prepare)


def _two_pair_ops(count: int, width: int, device: str, rival: Rival | None) -> Prepared:
    count = _sized(count, device)
    x, y = (inputs.points(count, width, device=device).requires_grad_() for _ in "xy")
    trees = inputs.random_trees([count]).to(device)

    def run() -> list[Tensor]:
        loss = _passes(partial(hyperbolic.tree_loss, trees=trees), [x], has_backward=True)
        return loss + _passes(hyperbolic.cdist, [x, y], has_backward=True)

    def error() -> float:
        with hyperbolic.use_backend("reference"):
            expected = run()
        return _worst_error(run(), expected)

    return Prepared(run, error, can_be_captured=True)


def pair_ops(count: int, width: int) -> Work:
    """A loss and a `cdist` in one, since "auto" has one limit for all ops over pairs."""
    name = f"tree_loss and cdist {count}x{count}x{width}"
    return Work(name, partial(_two_pair_ops, count, width), rivals=())


def _plain_probe_loss(
    p: Tensor, q: Tensor, vectors: Tensor, target: Tensor, weight: Tensor
) -> Tensor:
    x = baselines.mobius_matvec(q, baselines.expmap0(vectors @ p))
    return baselines.weighted_gram_loss(x, target, weight)


def _probe_step(device: str, rival: Rival | None) -> Prepared:
    """Our probe takes packed sentences. Its rival takes them padded, with stored path lengths."""
    lengths = torch.randint(3, _sized(40, device), (_sized(32, device),)).tolist()
    trees, longest = inputs.random_trees(lengths), max(lengths)
    padded = torch.randn(len(lengths), longest, _MODEL_WIDTH) / 10
    if rival is None:
        vectors = torch.cat([words[:n] for words, n in zip(padded, lengths, strict=True)])
        probe = probes.StructuralProbe(_MODEL_WIDTH, WIDTH).to(device)
        weights: list[Tensor] = list(probe.parameters())
        loss = partial(probe.loss, vectors.to(device), trees.to(device))

        def exact() -> list[Tensor]:
            with hyperbolic.use_backend("reference"):
                return _passes(lambda *_: loss(), weights, has_backward=True)

    else:
        target, weight = torch.zeros(2, len(lengths), longest, longest)
        for sentence, n in enumerate(lengths):
            target[sentence, :n, :n] = trees.path_lengths(sentence)
            weight[sentence, :n, :n] = 1 / (n * n * len(lengths))
        batch = [tensor.to(device) for tensor in (padded, target, weight)]
        shapes = (_MODEL_WIDTH, WIDTH), (WIDTH, WIDTH)
        weights = [torch.nn.Parameter(torch.rand(s, device=device) / 10 - 0.05) for s in shapes]
        loss = partial(rival.compile(_plain_probe_loss), *weights, *batch)

        def exact() -> list[Tensor]:
            doubles = [tensor.double() for tensor in weights]
            return _passes(
                lambda p, q: _plain_probe_loss(p, q, batch[0].double(), *batch[1:]), doubles, True
            )

    optimizer = torch.optim.AdamW(weights, fused=True)

    def step() -> None:
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    def error() -> float:
        expected = exact()
        return _worst_error(_passes(lambda *_: loss(), weights, has_backward=True), expected)

    return Prepared(step, error, can_be_captured=False)


def _adam(tensors: int, rows: int, width: int, device: str, rival: Rival | None) -> Prepared:
    """The rival is torch's fused Adam, which is Euclidean, and so only a floor."""
    starts = inputs.points(_sized(tensors, device), _sized(rows, device), width, device=device)
    grads = torch.randn_like(starts)

    def optimizer_of(points: Tensor, rate: float) -> torch.optim.Optimizer:
        tables = [table.clone() for table in points]
        for table, grad in zip(tables, grads.to(points), strict=True):
            table.grad = grad
        if rival:
            return torch.optim.Adam(tables, rate, fused=True)
        return hyperbolic.optim.RiemannianAdam([{"params": tables, "space": "ball"}], rate)

    def first_move(points: Tensor) -> list[Tensor]:
        optimizer = optimizer_of(points, 0.05)
        optimizer.step()
        return [torch.stack(optimizer.param_groups[0]["params"]) - points]

    def error() -> float:
        with hyperbolic.use_backend("reference"):
            expected = first_move(starts.double())
        return _worst_error(first_move(starts), expected)

    # At this rate, the points stay near their start however many steps are timed.
    return Prepared(optimizer_of(starts, 1e-5).step, error, can_be_captured=False)


def adam(tensors: int, rows: int, width: int) -> Work:
    prepare = partial(_adam, tensors, rows, width)
    return Work(f"Adam on {tensors} of {rows}x{width}", prepare, rivals=("Euclidean",))


def _attention(
    queries: int, keys: int, score: str, is_clustered: bool, device: str, rival: Rival | None
) -> Prepared:
    """As many queries as keys are causal. Fewer are decoding, which has no backward pass."""
    is_causal, shape = queries == keys, (3, 1, _HEADS, _sized(keys, device), WIDTH)
    q, k, v = (of_attention.in_clusters(1, *shape) if is_clustered else torch.randn(shape)).to(
        device
    )
    tensors = q[..., :queries, :], k, v
    function: Callable[..., Tensor] = partial(lorentz.attention, score=score)
    if rival:
        function = scaled_dot_product_attention if rival.is_euclidean else of_attention.through_sdpa

    def passes(tensors: Sequence[Tensor]) -> list[Tensor]:
        leaves = [tensor.detach().requires_grad_(is_causal) for tensor in tensors]
        return _passes(partial(function, is_causal=is_causal), leaves, has_backward=is_causal)

    def error() -> float:
        with hyperbolic.use_backend("reference"):
            expected = passes([tensor.double() for tensor in tensors])
        return _worst_error(passes(tensors), expected)

    return Prepared(partial(passes, tensors), error, can_be_captured=True)


def attention(
    queries: int, keys: int, score: str = "lorentzian", is_clustered: bool = False
) -> Work:
    """Only the Lorentzian score has a route through torch's attention."""
    name = f"{_HEADS}x{keys}x{WIDTH}" if queries == keys else f"{queries} in {_HEADS}x{keys}"
    kind = ", cluster" if is_clustered else "" if score == "lorentzian" else f", {score}"
    rivals = ("via SDPA", "Euclidean") if score == "lorentzian" else ("Euclidean",)
    prepare = partial(_attention, queries, keys, score, is_clustered)
    return Work(f"attention {name}{kind}", prepare, rivals)


WORKS = [
    Work(f"probe's step, {_MODEL_WIDTH} to {WIDTH}", _probe_step),
    *(tree_loss(1, 1000), tree_loss(8, 4096), tree_cross_entropy(2, 2048)),
    *(cross_entropy(4096, 512), cross_entropy(4096, 512, classes=100)),
    *(knn(4096, 65536), knn(1, 65536)),
    *(attention(2048, 2048), attention(2048, 2048, "distance")),
    *(attention(2048, 2048, is_clustered=True), attention(1, 16384)),
    *(adam(1, 82115, 128), adam(100, 512, WIDTH)),
]
# The works on which `make gpu-tune` judges each group of settings.
FOR_TILES = [tree_loss(2, 4096), cdist(4096, WIDTH), cross_entropy(4096, 512), knn(2048, 32768)]
FOR_SPLITS = [tree_loss(1, 1000), *FOR_TILES]
FOR_MATVEC = [matvec(1 << 18, width) for width in (WIDTH, 128)]
FOR_ATTENTION = [attention(2048, 2048), attention(2048, 2048, "distance")]
FOR_CUDA_SPLITS = [knn(1, 65536), knn(256, 65536), knn(2048, 32768), cross_entropy(1024, WIDTH)]
