"""Embeds a taxonomy so that each node's nearest points are its ancestors (Nickel and Kiela, 2017).

    python examples/taxonomy.py noun_edges.csv.gz --dim 10 --out nouns.txt

Each row of the table has a child and its parent. At --dim 2 the disc is drawn too, beside --out.
Read the points in float64, since they can lie too near the boundary for float32.
"""

import argparse
import io
import math
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor
from torch.nn.functional import embedding, normalize, softplus
from tqdm import trange

import hyperbolic
from hyperbolic import lorentz, probes
from hyperbolic.probes.errors import spelling
from hyperbolic.probes.store.atomic import write_together

BATCH, NEIGHBOURS, RATE, TEMPERATURE, LEAF_RADIUS = 256, 32, 0.2, 0.3, 8.0
BURN_IN_DIM, TURNING_RATE, RADIUS_RATE = 10, 0.3, 0.1


def closure(parents: dict[str, list[str]]) -> Tensor:
    """Return the pairs (2, K) of each node's number and each of its ancestors', sorted by node."""
    number, above = {name: at for at, name in enumerate(parents)}, list[set[int]]()
    for direct in parents.values():
        above.append(set().union(*(above[number[name]] | {number[name]} for name in direct)))
    return torch.tensor([(node, other) for node, found in enumerate(above) for other in found]).T


def initial_tangents(edges: Tensor, count: int, dim: int) -> Tensor:
    """Return a start in which relatives share a direction, and large subtrees lie near 0."""
    sizes = 1.0 + edges[1].bincount(minlength=count)[:, None]
    vectors = normalize(torch.randn(count, dim)) * sizes**0.25 * (sizes < max(count / 3, 2))
    directions = vectors.index_add(0, edges[0], vectors[edges[1]])
    if dim == 2:  # Random directions would cross, so each subtree gets a separate wedge.
        paths = torch.cat(
            [by_node(edges[0], edges[1], count, count), torch.arange(count)[:, None]], 1
        )
        angles = paths.sort().values.unique(dim=0, return_inverse=True)[1] * math.tau / count
        vectors = torch.stack([angles.cos(), angles.sin()], 1)
        directions = vectors.index_add(0, edges[1], vectors[edges[0]])
    return normalize(directions) * LEAF_RADIUS * (1 - sizes.log() / math.log(count + 1))


def ranking_loss(
    look_up: Callable[[Tensor], Tensor], nodes: Tensor, ancestors: Tensor, near: Tensor, c: float
) -> Tensor:
    """Return a batch's loss. `ancestors` has a row for each of its nodes, padded with -1.

    Each ancestor of a node competes with the batch's other nodes, their ancestors and the nodes
    in `near`. `look_up` gives the points of a list of nodes.
    """
    rows, places = (ancestors >= 0).nonzero().T
    wanted = nodes, ancestors[rows, places], near
    seen, columns = torch.cat(wanted).unique(return_inverse=True)
    itself, above, _ = columns.split([len(part) for part in wanted])
    y = look_up(seen)
    x = y.index_select(0, itself)
    # Neither a node itself nor one of its ancestors counts as a negative.
    related = torch.cat([torch.arange(len(x)), rows]), torch.cat([itself, above])
    wrong = lorentz.logsumexp(x, y, c=c, temperature=TEMPERATURE, exclude=torch.stack(related))
    right = lorentz.dist(x.index_select(0, rows), y.index_select(0, above), c=c)
    return softplus(wrong.index_select(0, rows) + right / TEMPERATURE).sum()


def burn_in(ancestors: Tensor, dim: int, c: float, epochs: int) -> Tensor:
    """Return tangents that start in random directions, and are trained in polar coordinates.

    A Riemannian step hardly turns a point that is far out, whereas these steps turn it as fast at
    any radius. In few dimensions subtrees cannot pass each other, so they get more at first.
    """
    count, width = len(ancestors), max(dim, BURN_IN_DIM)
    directions = normalize(torch.randn(count, width, dtype=torch.float64)).requires_grad_()
    radii = torch.full((count, 1), LEAF_RADIUS, dtype=torch.float64, requires_grad=True)
    scales = torch.ones(width)

    def look_up(nodes: Tensor) -> Tensor:
        units = normalize(embedding(nodes, directions, sparse=True) * scales)
        return lorentz.expmap0(units * embedding(nodes, radii, sparse=True), c=c)

    # In flat space this is Adam with one second moment for each row. It has no momentum here,
    # because a leaf gets only one step in an epoch, and its last gradient is long out of date.
    groups = [{"params": [table], "space": "lorentz", "c": 0.0} for table in (directions, radii)]
    optimizer = hyperbolic.optim.RiemannianAdam(groups, RADIUS_RATE, (0.0, 0.99), eps=1e-15)
    for epoch in trange(epochs, desc="burn-in", unit="epoch"):
        optimizer.param_groups[0]["lr"] = TURNING_RATE * 0.1 ** (epoch / epochs)
        scales[dim:] = min(1, max(0, 2 - 3 * epoch / epochs))  # They fade in the middle third.
        for nodes in torch.randperm(count).split(BATCH):
            optimizer.zero_grad()
            ranking_loss(look_up, nodes, ancestors[nodes], nodes[:0], c).backward()
            optimizer.step()
        directions.detach().copy_(normalize(directions.detach()))
        radii.detach().clamp_(-2 * LEAF_RADIUS, 2 * LEAF_RADIUS)
    return (normalize(directions[:, :dim]) * radii).detach()


def train(
    edges: Tensor, count: int, dim: int, c: float, epochs: int, start: str = "hierarchy"
) -> Tensor:
    """Return trained points of the hyperboloid, (count, dim).

    A random start spends the first half of the epochs on its burn-in.
    """
    table = hyperbolic.nn.LorentzEmbedding(count, dim, c=c, sparse=True, dtype=torch.float64)
    ancestors = by_node(edges[0], edges[1], count, -1)
    if start == "random":
        tangents = burn_in(ancestors, dim, c, epochs // 2)
        epochs -= epochs // 2
    else:
        tangents = initial_tangents(edges, count, dim)
    points = table.weight.detach().copy_(lorentz.expmap0(tangents, c=c))
    optimizer = hyperbolic.optim.RiemannianAdam(table.parameters(), RATE, (0.9, 0.99), eps=1e-15)
    steps = max(epochs, 1) * math.ceil(count / BATCH)
    schedule = torch.optim.lr_scheduler.LambdaLR(  # a warm-up, and a decay over the second half
        optimizer, lambda step: min(10 * (step + 1) / steps, 1, 2 - 2 * step / steps)
    )
    for epoch in trange(epochs, unit="epoch"):
        if epoch % 5 == 0:
            nearest = lorentz.knn(points, points, min(NEIGHBOURS, count), c=c)[1]
        for nodes in torch.randperm(count).split(BATCH):
            near = nearest[nodes].gather(1, torch.randint(len(nearest.T), (len(nodes), 2)))
            optimizer.zero_grad()
            ranking_loss(table, nodes, ancestors[nodes], near.flatten(), c).backward()
            optimizer.step()
            schedule.step()
    return points


def by_node(nodes: Tensor, values: Tensor, count: int, padding: float) -> Tensor:
    """Return a padded matrix with a row of values for each node. `nodes` must be sorted."""
    lengths = nodes.bincount(minlength=count)[:, None]
    is_there = torch.arange(int(lengths.max())) < lengths
    return values.new_full(is_there.shape, padding).masked_scatter(is_there, values)


def scores(ball: Tensor, edges: Tensor, c: float) -> tuple[float, float]:
    """Rank each ancestor among the non-ancestors. Return the mean rank, and the MAP over nodes."""
    excluded = torch.cat([edges, torch.arange(len(ball)).expand(2, -1)], 1)
    ranks = hyperbolic.ranks(ball, ball, edges, c=c, exclude=excluded).double()
    ascending = by_node(edges[0], ranks, len(ball), math.inf).sort().values
    found = torch.arange(1, ascending.shape[1] + 1)
    precision = (found / (ascending + found - 1)).sum(1) / ascending.isfinite().sum(1)
    return ranks.mean().item(), precision.nanmean().item()


def draw(ball: Tensor, edges: Tensor, names: list[str], c: float) -> bytes:
    """Return a PNG of the disc, centred on the top node, with a line to each node's parent."""
    sizes = edges[1].bincount(minlength=len(ball))
    ball = hyperbolic.mobius_add(-ball[sizes.argmax()], ball, c=c, eps=0)
    lowest = by_node(edges[0], edges[1], len(ball), -1).amax(1)  # Parents are numbered first.
    figure = Figure(figsize=(8, 8), layout="tight")
    axes = figure.add_subplot(aspect=1, xticks=[], yticks=[], frame_on=False)
    lines = torch.stack([ball, ball[lowest]], 1)[lowest >= 0]
    axes.add_collection(LineCollection(lines.tolist(), linewidths=0.3))
    axes.scatter(ball[:, 0], ball[:, 1], s=2, color="black")
    for node in sizes.argsort(descending=True)[:6]:
        axes.annotate(names[node], tuple(ball[node].tolist()), fontsize=8, parse_math=False)
    if c > 0:
        axes.add_patch(Circle((0, 0), c**-0.5, fill=False))
    figure.savefig(png := io.BytesIO(), format="png", dpi=200)
    return png.getvalue()


def two_columns(text: str) -> list[str | int]:
    """Parse the value of --columns, in which a number is a position and other text a heading."""
    return [int(part) if part.isdecimal() else part for part in map(str.strip, text.split(","))]


def as_flag(name: str, value: object) -> str:
    """Spell an argument of `read_hierarchy` as this script's flag, for its error messages."""
    cells = value if isinstance(value, tuple) else ()
    return f"--{name} {shlex.quote(','.join(map(str, cells)))}" if cells else f"--{name}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("edges", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="ball points, as word2vec text")
    parser.add_argument(
        "--columns", type=two_columns, metavar="CHILD,PARENT", help="headings, or numbers from 0"
    )
    parser.add_argument("--dim", type=int, default=10)
    parser.add_argument("--curvature", type=float, default=1.0, help="c; 0 is flat space")
    parser.add_argument("--epochs", type=int, help="by default 60, or 3,000 steps if that is more")
    parser.add_argument(
        "--start",
        choices=["hierarchy", "random"],
        default="hierarchy",
        help="where the initial points come from; by default the hierarchy",
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    c, picture = args.curvature, args.out.with_name(args.out.name + ".png")
    if args.dim < 1 or (args.epochs or 0) < 0 or not 0 <= c < math.inf:
        parser.error("--dim must be at least 1, and --epochs and --curvature at least 0")
    if not args.out.parent.is_dir() or args.out.exists() or (args.dim == 2 and picture.exists()):
        parser.error("--out, and at --dim 2 its .png, must be new files in a folder that exists")
    parents = probes.read_hierarchy(args.edges, columns=args.columns)
    names = [name.replace(" ", "_") for name in parents]  # The format has no room for a space.
    if len(set(names)) < len(names):
        parser.error("two names differ only in a space and an underscore")

    torch.manual_seed(args.seed)
    edges, count = closure(parents), len(parents)
    epochs = max(60, 3000 // math.ceil(count / BATCH)) if args.epochs is None else args.epochs
    unit = float(c > 0)  # Any other curvature is the same space at another scale.
    points = train(edges, count, args.dim, unit, epochs, args.start)
    ball = lorentz.to_ball(points, c=unit) / math.sqrt(c or 1)
    lines = (" ".join([name, *map(repr, x)]) for name, x in zip(names, ball.tolist(), strict=True))
    files = {args.out: "\n".join([f"{count} {args.dim}", *lines, ""]).encode()}
    write_together(files | ({picture: draw(ball, edges, names, c)} if args.dim == 2 else {}))
    print("mean rank {:.2f}, MAP {:.3f}".format(*scores(ball, edges, c)))


if __name__ == "__main__":
    spelling.set(as_flag)
    try:
        main()
    except (probes.InputError, OSError) as error:
        sys.exit(str(error))
