"""The work that is timed: each op at a few shapes, and the peers that it is timed beside."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

from bench import hyperboloid, inputs, layers
from bench.inputs import EUCLIDEAN, WIDTH, Inputs

# geoopt's broadcast holds a dozen arrays of this many elements.
GEOOPT_LIMIT = 4 * 512 * 512 * WIDTH
HUGE_PAIRS = 10**7  # The reference would take minutes over more.
ROW_OPS = "expmap0", "logmap0", "project", "dist0", "expmap", "logmap", "mobius_add", "dist"
PLAIN = "compiled", "eager"
PLOTTED_BATCH, PLOTTED_LENGTHS = 4, (8, 32, 128, 512, 2048, 4096)


@dataclass(frozen=True)
class Workload:
    op: str
    shape: str
    build: Callable[[int, str], Inputs] = field(repr=False)  # from `count` and a device
    count: int  # the first dimension, or for a hierarchy its nodes
    peers: tuple[str, ...]
    data: str = "float32"  # or a variant of it: "float64", "cluster", "chains", "uneven", "trained"
    has_backward: bool = True
    is_huge: bool = False

    @property
    def name(self) -> str:
        return f"{self.op}-{self.shape}-{self.data}"

    def beside(self, *peers: str) -> "Workload":
        return replace(self, peers=(*peers, *self.peers))


def loss(op: str, batch: int, words: int, width: int = WIDTH, data: str = "float32") -> Workload:
    has_geoopt = batch * words**2 * width <= GEOOPT_LIMIT and (width, data) == (WIDTH, "float32")
    build, peers = partial(inputs.loss, op, words, width, data), PLAIN + ("geoopt",) * has_geoopt
    is_huge = batch * words**2 > HUGE_PAIRS
    return Workload(op, f"{batch}x{words}x{width}", build, batch, peers, data, is_huge=is_huge)


def tree_cross_entropy(batch: int, words: int, peers: tuple[str, ...] = PLAIN) -> Workload:
    build, shape = (
        partial(inputs.tree_cross_entropy, words, bool(peers)),
        f"{batch}x{words}x{WIDTH}",
    )
    is_huge = batch * words**2 > HUGE_PAIRS
    return Workload("tree_cross_entropy", shape, build, batch, peers, is_huge=is_huge)


def uneven_loss(batch: int, longest: int) -> Workload:
    build = partial(inputs.uneven_loss, longest)
    return Workload("tree_loss", f"{batch}x{longest}x{WIDTH}", build, batch, PLAIN, "uneven")


def trained_loss(nodes: int) -> Workload:
    shape, is_huge = f"1x{nodes}x{WIDTH}", nodes**2 > HUGE_PAIRS
    return Workload(
        "tree_loss", shape, inputs.trained_loss, nodes, PLAIN, "trained", is_huge=is_huge
    )


def cdist(batch: int, count: int, width: int = WIDTH, data: str = "float32") -> Workload:
    has_geoopt = batch * count**2 * width <= GEOOPT_LIMIT and width >= WIDTH and data == "float32"
    build, peers = partial(inputs.cdist, count, width, data), PLAIN + ("geoopt",) * has_geoopt
    return Workload("cdist", f"{batch}x{count}x{count}x{width}", build, batch, peers, data)


def row_op(op: str, rows: int, width: int) -> Workload:
    build = partial(inputs.row_op, op, width)
    return Workload(op, f"{rows}x{width}", build, rows, (*PLAIN, "geoopt"))


def knn(queries: int, count: int, k: int = 10) -> Workload:
    build, shape = partial(inputs.knn, count, k), f"{queries}x{count}x{WIDTH}"
    return Workload(f"knn k={k} forward", shape, build, queries, PLAIN, has_backward=False)


def drop_in(workload: Workload, op: str) -> Workload:
    build = partial(inputs.through_the_class, workload.build)
    return replace(workload, op=f"drop-in {op}", build=build)


def cpu_workloads() -> Iterator[Workload]:
    for op in "tree_loss", "pairwise_loss":
        yield from (loss(op, 20, 32), loss(op, 16, 128))
        yield from (loss(op, 4, 512).beside("ten times"), loss(op, 2, 2048))
    yield loss("tree_loss", 1, 8192).beside("mm", "onednn", "one thread")
    yield from (loss("tree_loss", PLOTTED_BATCH, n) for n in PLOTTED_LENGTHS if n != 512)
    yield loss("tree_loss", 4, 512, data="chains").beside("keops")
    yield from (tree_cross_entropy(*shape) for shape in ((20, 32), (16, 128), (4, 512), (2, 2048)))
    yield tree_cross_entropy(1, 16384, peers=())
    yield from (uneven_loss(32, 1024), trained_loss(4096))
    yield from (cdist(4, 512).beside("ten times"), cdist(4, 512, 768), cdist(32, 32, 768))
    for make in partial(loss, "tree_loss", 4, 512), partial(cdist, 4, 512):
        yield from (make(width) for width in (2, 10, 16))
        yield from (make(data=data) for data in ("float64", "cluster"))
    yield from (row_op(op, 65536, WIDTH).beside("euclidean") for op in EUCLIDEAN)
    yield knn(1000, 82115).beside("faiss", "keops", "ten times")
    yield drop_in(cdist(1, 450, 128), "broadcast dist")
    for op in (*ROW_OPS, "mobius_matvec"):
        yield drop_in(row_op(op, 16384, 128), op).beside("ten times")
    yield from (drop_in(row_op(op, 32, 16), op) for op in (*ROW_OPS, "mobius_matvec"))


def contrastive(count: int, width: int, peers: tuple[str, ...]) -> Workload:
    build, shape = partial(hyperboloid.contrastive, width), f"{count}x{count}x{width}"
    return Workload("cross_entropy", shape, build, count, peers, is_huge=count**2 > HUGE_PAIRS)


def hyperboloid_workloads() -> Iterator[Workload]:
    yield from (contrastive(4096, width, ("compiled", "dot products")) for width in (128, 512))
    yield from (contrastive(count, 32, ()) for count in (16384, 65536))
    peers = "compiled", "ball"
    yield replace(cdist(4, 512), build=partial(hyperboloid.cdist, 512), peers=peers)
    yield replace(knn(1000, 82115), build=partial(hyperboloid.knn, 82115, 10), peers=peers)
    for batch, words in (20, 32), (4, 512):
        build = partial(hyperboloid.tree_loss, words)
        yield replace(loss("tree_loss", batch, words), build=build, peers=peers)
    for op, (rows, width) in product(("expmap0", "dist"), ((16384, 128), (65536, WIDTH))):
        build = partial(hyperboloid.row_op, op, width)
        yield replace(row_op(op, rows, width), build=build, peers=("compiled",))
    yield Workload(
        "midpoint", f"4x512x512x{WIDTH}", partial(hyperboloid.midpoint, 512), 4, ("compiled",)
    )
    yield Workload(
        "cone_energy", "4096x128", partial(hyperboloid.cone_energy, 128), 4096, ("compiled",)
    )
    for name in "HyperplaneClassifier", "LorentzLinear":
        build = partial(hyperboloid.layer, name, 128, 100)
        yield Workload(name, "4096x100x128", build, 4096, ("compiled",))


def layer_workloads() -> Iterator[Workload]:
    build = partial(layers.linear, 512)
    yield Workload("PoincareLinear", "4096x512x512", build, 4096, ("euclidean", "hypll"))
    of_images = [
        ("PoincareConv2d", partial(layers.convolution, "PoincareConv2d"), ("hypll",)),
        ("LorentzConv2d", partial(layers.convolution, "LorentzConv2d"), ()),
        ("BatchNorm, ball", partial(layers.batch_norm, "ball"), ("hypll's norm",)),
        ("BatchNorm, lorentz", partial(layers.batch_norm, "lorentz"), ()),
    ]
    for (op, make, peers), data in product(of_images, layers.FORMATS):
        build = partial(make, 64, 32, data)
        yield Workload(op, "16x64x32x32", build, 16, ("euclidean", *peers), data)
    for space in "ball", "lorentz":
        op, build = f"a step of the ResNet, {space}", partial(layers.resnet_step, space)
        yield Workload(op, "128x1x8x8", build, 128, ("euclidean",), has_backward=False)


SUITES = {"cpu": cpu_workloads, "hyperboloid": hyperboloid_workloads, "layers": layer_workloads}
