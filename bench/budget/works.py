"""The calls that are counted. All go through the public ops, in float32."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

import hyperbolic
from bench import gpu_works, hyperboloid, inputs
from bench.inputs import WIDTH

NEIGHBOURS, ROWS = 10, 4096
Call = Callable[[], object]
Op = Callable[..., Tensor]
Passes = Literal["forward", "backward", "both"]


class Work(NamedTuple):
    set_up: Callable[[], Call]  # For a backward pass, this runs the forward one.
    pairs: int  # ordered; for a row op or a step, its rows
    coordinates: int  # of its points
    sample: int = 4  # programs of a pass over pairs that are run
    # The Triton kernel of this name is counted on the zeros that a sample leaves, since its true
    # input would take too long to interpret. On those it takes its true path, or its longest.
    counted_on_zeros: str | None = None
    backends: tuple[str, ...] = ("triton", "cuda")  # These have kernels for it.


def passes_of(op: Op, tensors: list[Tensor], passes: Passes, shape: tuple[int, ...]) -> Call:
    """`shape` is the result's."""
    if passes == "forward":
        return partial(op, *tensors)
    leaves, grad = [tensor.detach().requires_grad_() for tensor in tensors], torch.randn(shape)
    if passes == "backward":
        return partial(torch.autograd.grad, op(*leaves), leaves, grad, retain_graph=True)
    return lambda: torch.autograd.grad(op(*leaves), leaves, grad)


def loss_of(x: Tensor, trees: hyperbolic.Trees, squared: bool = True) -> Call:
    return passes_of(partial(hyperbolic.tree_loss, trees=trees, squared=squared), [x], "both", ())


def _points(count: int, width: int = WIDTH) -> Tensor:
    return inputs.points(count, width, device="cpu")


def _tree_loss(batch: int, words: int) -> Call:
    return loss_of(_points(batch * words), inputs.random_trees([words] * batch))


def _tree_cross_entropy(batch: int, words: int, passes: Passes) -> Call:
    op = partial(hyperbolic.tree_cross_entropy, trees=inputs.random_trees([words] * batch))
    return passes_of(op, [_points(batch * words)], passes, ())


def _hierarchy_loss(nodes: int, is_trained: bool) -> Call:
    x, trees = inputs.trained_hierarchy(nodes)
    return loss_of(x if is_trained else _points(nodes), trees, squared=False)


def _cdist(count: int, width: int, passes: Passes, op: Op = hyperbolic.cdist) -> Call:
    sets = [_points(count, width), _points(count, width)]
    return passes_of(op, sets, passes, (count, count))


def _softmax(count: int, passes: Passes) -> Call:
    sets = [_points(count), _points(count)]
    op = partial(hyperbolic.lorentz.cross_entropy, temperature=0.07, symmetric=True)
    return passes_of(op, sets, passes, ())


def _contrastive(count: int, width: int, classes: int | None) -> Call:
    with hyperbolic.use_backend("cpu"):
        if classes is None:
            given = hyperboloid.contrastive(width, count, "cpu")
        else:
            given = gpu_works.in_classes(width, classes, count, "cpu")
    return passes_of(given.ours, list(given.tensors), "both", ())


def _attention(heads: int, queries: int, keys: int, score: str, passes: Passes) -> Call:
    """As many queries as keys are causal. No row of these points is taken again in float64."""
    q, k, v = (torch.randn(1, heads, count, WIDTH) / 4 for count in (queries, keys, keys))
    op = partial(hyperbolic.lorentz.attention, is_causal=queries == keys, score=score)
    return passes_of(op, [q, k, v], passes, q.shape)


def _adam(tensors: int, rows: int, width: int) -> Call:
    tables = [_points(rows, width) for _ in range(tensors)]
    for table in tables:
        table.grad = torch.randn_like(table)
    optimizer = hyperbolic.optim.RiemannianAdam([{"params": tables, "space": "ball"}], 1e-5)
    with hyperbolic.use_backend("cpu"):
        optimizer.step()  # Only the first step makes the state.
    return optimizer.step


def _knn(queries: int, count: int) -> Call:
    return partial(hyperbolic.knn, _points(queries), _points(count), NEIGHBOURS)


def _row_op(op: str, passes: Passes) -> Call:
    given = inputs.row_op(op, WIDTH, ROWS, "cpu")
    return passes_of(given.ours, list(given.tensors), passes, (ROWS, WIDTH))


def _lorentz_row_op(op: str, passes: Passes) -> Call:
    given = hyperboloid.row_op(op, WIDTH, ROWS, "cpu")
    shape = (ROWS,) if op == "dist" else (ROWS, WIDTH)
    return passes_of(given.ours, list(given.tensors), passes, shape)


def tree_loss(batch: int, words: int) -> Work:
    return Work(partial(_tree_loss, batch, words), batch * words**2, batch * words * WIDTH)


def tree_cross_entropy(batch: int, words: int, passes: Passes) -> Work:
    set_up = partial(_tree_cross_entropy, batch, words, passes)
    return Work(set_up, batch * words**2, batch * words * WIDTH)


def hierarchy_loss(nodes: int, is_trained: bool) -> Work:
    """Some rows of a trained hierarchy have far more close pairs than others."""
    set_up = partial(_hierarchy_loss, nodes, is_trained)
    return Work(set_up, nodes**2, nodes * WIDTH, sample=16 if is_trained else 4)


def cdist(count: int, width: int, passes: Passes, op: Op = hyperbolic.cdist) -> Work:
    return Work(partial(_cdist, count, width, passes, op), count**2, 2 * count * width)


def softmax(count: int, passes: Passes) -> Work:
    return Work(partial(_softmax, count, passes), count**2, 2 * count * WIDTH)


def contrastive(count: int, width: int, classes: int | None = None) -> Work:
    """The symmetric loss and its gradients, with a learned temperature in float32."""
    return Work(partial(_contrastive, count, width, classes), count**2, 2 * count * width)


def attention(heads: int, queries: int, keys: int, score: str, passes: Passes) -> Work:
    """Only the pairs that a causal mask leaves are counted."""
    pairs = heads * (keys * (keys + 1) // 2 if queries == keys else queries * keys)
    set_up = partial(_attention, heads, queries, keys, score, passes)
    coordinates = heads * (queries + 2 * keys) * WIDTH
    work = Work(set_up, pairs, coordinates, counted_on_zeros="attention_list_kernel")
    return work._replace(backends=("triton",))


def adam(tensors: int, rows: int, width: int) -> Work:
    return Work(partial(_adam, tensors, rows, width), tensors * rows, tensors * rows * width)


def lorentz_row_op(op: str, passes: Passes) -> Work:
    return Work(partial(_lorentz_row_op, op, passes), ROWS, ROWS * WIDTH)


def knn(queries: int, count: int) -> Work:
    return Work(partial(_knn, queries, count), queries * count, (queries + count) * WIDTH)


def row_op(op: str, passes: Passes) -> Work:
    return Work(partial(_row_op, op, passes), ROWS, ROWS * WIDTH)


WORKS = {
    "tree_loss 8x4096x64": tree_loss(8, 4096),
    "cdist forward 4096x4096x64": cdist(4096, WIDTH, "forward"),
    "cdist backward 4096x4096x64": cdist(4096, WIDTH, "backward"),
    "knn 4096x65536x64": knn(4096, 65536)._replace(counted_on_zeros="nearest_first_kernel"),
    "tree_loss 1x2048x64": tree_loss(1, 2048),
    "tree_loss 32x512x64": tree_loss(32, 512),
    "knn 1x65536x64": knn(1, 65536),
    "cdist forward 512x512x768": cdist(512, 768, "forward"),
    "cdist backward 512x512x768": cdist(512, 768, "backward"),
    "tree_loss 1x4096x64 trained": hierarchy_loss(4096, is_trained=True),
    "tree_loss 1x4096x64 untrained": hierarchy_loss(4096, is_trained=False),
    "expmap0 forward": row_op("expmap0", "forward"),
    "expmap backward": row_op("expmap", "backward"),
    "tree_loss 4x32x64": tree_loss(4, 32),
    "cdist forward and backward 64x64x64": cdist(64, WIDTH, "both"),
    "lorentz.cdist backward 4096x4096x64": cdist(4096, WIDTH, "backward", hyperbolic.lorentz.cdist),
    "lorentz.cross_entropy forward 4096x4096x64": softmax(4096, "forward"),
    "lorentz.cross_entropy backward 4096x4096x64": softmax(4096, "backward"),
    "lorentz.expmap0 forward": lorentz_row_op("expmap0", "forward"),
    "lorentz.dist backward": lorentz_row_op("dist", "backward"),
    "tree_cross_entropy backward 1x4096x64": tree_cross_entropy(1, 4096, "backward"),
    "tree_cross_entropy 2x2048x64": tree_cross_entropy(2, 2048, "both"),
    "lorentz.cross_entropy 4096x4096x512": contrastive(4096, 512),
    "lorentz.cross_entropy 4096x4096x512 tight classes": contrastive(4096, 512, classes=100),
    "attention forward 8x2048x64 causal": attention(8, 2048, 2048, "lorentzian", "forward"),
    "attention backward 8x2048x64 causal": attention(8, 2048, 2048, "lorentzian", "backward"),
    "attention forward 8x2048x64 causal distance": attention(8, 2048, 2048, "distance", "forward"),
    "attention forward 8x1x16384x64": attention(8, 1, 16384, "lorentzian", "forward"),
    "Adam 1x82115x128": adam(1, 82115, 128),
    "Adam 100x512x64": adam(100, 512, WIDTH),
}
