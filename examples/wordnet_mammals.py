"""Poincaré embeddings of a hierarchy (Nickel and Kiela, 2017), written for plain geoopt.

    python examples/wordnet_mammals.py mammal_closure.csv                        # geoopt
    python -m hyperbolic.geoopt examples/wordnet_mammals.py mammal_closure.csv   # our kernels

The file is plain CSV. It has a header, then a noun and one of its ancestors on each line.

The first command needs a torch older than 2.16, because geoopt 0.5.1 calls `torch.jit.script`.
"""

import argparse
import csv
import sys
import time
from pathlib import Path

import geoopt
import torch
from torch import Tensor

WIDTH, BATCH, NEGATIVES = 10, 256, 50


def read_edges(path: Path) -> Tensor:
    """Return the pairs (K, 2) of a noun's number and its ancestor's."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = [row[:2] for row in csv.reader(file) if row][1:]
    if not rows or min(map(len, rows)) < 2:
        raise ValueError("it needs a header, and then two names with a comma on each line")
    number = {name: i for i, name in enumerate(sorted({name for row in rows for name in row}))}
    return torch.tensor([[number[name] for name in row] for row in rows])


def mean_average_precision(distances: Tensor, is_ancestor: Tensor) -> float:
    """Return how well each noun's nearest points pick out its ancestors, from 0 to 1."""
    hits = is_ancestor.gather(1, distances.fill_diagonal_(torch.inf).argsort(1))
    precision = hits.cumsum(1) / torch.arange(1, len(hits) + 1)
    return ((precision * hits).sum(1) / hits.sum(1)).nanmean().item()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("closure", type=Path)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.epochs < 0:
        parser.error("--epochs must be at least 0")
    torch.manual_seed(args.seed)
    try:
        edges = read_edges(args.closure)
    except UnicodeError:
        sys.exit(f"{args.closure}: it must be UTF-8 text that is not compressed")
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"{args.closure}: {getattr(error, 'strerror', None) or error}")
    nouns = int(edges.max()) + 1
    is_ancestor = torch.zeros(nouns, nouns, dtype=torch.bool)
    is_ancestor[edges[:, 0], edges[:, 1]] = True

    ball = geoopt.PoincareBall()
    points = geoopt.ManifoldParameter(1e-3 * torch.randn(nouns, WIDTH), manifold=ball)
    optimizer = geoopt.optim.RiemannianAdam([points], lr=0.03)
    start = time.perf_counter()
    for _ in range(args.epochs):
        for batch in edges[torch.randperm(len(edges))].split(BATCH):
            noun, others = batch[:, :1], torch.randint(nouns, (len(batch), NEGATIVES))
            candidates = torch.nn.functional.embedding(torch.cat([batch[:, 1:], others], 1), points)
            scores = -ball.dist(points[noun], candidates)
            scores[:, 1:].masked_fill_(is_ancestor[noun, others] | (others == noun), -torch.inf)
            optimizer.zero_grad()
            (-scores.log_softmax(1)[:, 0].mean()).backward()
            optimizer.step()
    with torch.no_grad():
        score = mean_average_precision(ball.dist(points[:, None], points[None]), is_ancestor)
    print(f"mean average precision {score:.3f} in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
