"""Embeds a tree so that distances match path lengths, on all of its pairs at every step.

    python examples/hierarchy.py noun_tree.tsv.gz

The file is tab-separated, with a header. Each row has a `parent`: a row's number from 0, or -1.
"""

import argparse
import csv
import gzip
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

import hyperbolic

SAMPLED_PAIRS = 100_000


def read_parents(path: Path) -> Tensor:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file, restval="", delimiter="\t", quoting=csv.QUOTE_NONE)
        if "parent" not in (rows.fieldnames or ()):
            raise ValueError("it needs a tab-separated header with a column named parent")
        cells = [(rows.line_num, row["parent"].strip()) for row in rows]
    for line, cell in cells:
        if not cell.removeprefix("-").isdecimal():
            raise ValueError(f"the parent on line {line} is {cell!r}, but must be a row's number")
    if len(cells) < 2:
        raise ValueError("it needs the rows of at least two nodes")
    return torch.tensor([int(cell) for _, cell in cells])


def random_walks(
    parents: Tensor, depths: Tensor, width: int, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Return the initial tangent vectors, in which each node is a short step from its parent."""
    tangents = 0.15 * torch.nn.functional.normalize(torch.randn(len(parents), width, dtype=dtype))
    for depth in range(1, int(depths.max()) + 1):
        tangents[depths == depth] += tangents[parents[depths == depth]]
    return tangents


def as_points(tangents: Tensor) -> Tensor:
    return hyperbolic.expmap0(tangents, eps=1e-6)


def train(tangents: Tensor, trees: hyperbolic.Trees, steps: int) -> Iterator[float]:
    """Optimise `tangents` in place, and yield each step's loss."""
    # A node's gradient is about 1 / N, far below what Adam's usual epsilon expects.
    optimizer = torch.optim.Adam([tangents.requires_grad_()], lr=0.8, betas=(0.5, 0.9), eps=1e-15)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.02, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = hyperbolic.tree_loss(as_points(tangents), trees, squared=False)
        loss.backward()
        optimizer.step()
        schedule.step()
        yield loss.item()


def distortion(points: Tensor, parents: Tensor, depths: Tensor) -> float:
    """Return the mean of |distance - path length| / path length, over a sample of the pairs."""
    i, j = torch.randint(len(points), (2, SAMPLED_PAIRS))
    distances, paths = hyperbolic.dist(points[i], points[j]), torch.zeros(SAMPLED_PAIRS)
    while (is_apart := i != j).any():  # The deeper of the two climbs.
        paths += is_apart
        i_climbs = is_apart & (depths[i] >= depths[j])
        i, j = parents[i].where(i_climbs, i), parents[j].where(is_apart & ~i_climbs, j)
    return (distances / paths - 1)[paths > 0].abs().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tree", type=Path)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()
    if args.width < 1 or args.steps < 0:
        parser.error("--width must be at least 1, and --steps at least 0")
    torch.manual_seed(0)
    try:
        parents = read_parents(args.tree)
        trees = hyperbolic.Trees(parents)
    except (OSError, EOFError, ValueError, csv.Error) as error:
        sys.exit(f"{args.tree}: {getattr(error, 'strerror', None) or error}")
    tangents = random_walks(parents, trees.depths, args.width)
    for step, loss in enumerate(train(tangents, trees, args.steps), 1):
        print(f"step {step}: a distance is {loss:.3f} edges off", flush=True)
    points = as_points(tangents.detach())
    print(f"distortion {distortion(points, parents, trees.depths):.3f}")


if __name__ == "__main__":
    main()
