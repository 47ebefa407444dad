"""Predicts missing links with a graph network on the hyperboloid, and with the same in flat space.

    python examples/graph.py mammal_closure.csv

Each row of the table is a link, such as a WordNet noun and one of its ancestors. A tenth of the
links are hidden. The score is the chance that a hidden link is shorter than a false one (ROC AUC).
"""

import argparse
import sys
import time
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import softplus

from hyperbolic import lorentz, nn, probes

RATE, LAYERS = 0.02, 2


class GraphNetwork(torch.nn.Module):
    """Each layer moves a node's point, and takes it part of the way to its neighbours' midpoint."""

    def __init__(self, nodes: int, width: int, c: float) -> None:
        super().__init__()
        self.c, self.tangents = c, torch.nn.Parameter(0.1 * torch.randn(nodes, width))
        self.layers = torch.nn.ModuleList(
            nn.LorentzLinear(width, width, c=c) for _ in range(LAYERS)
        )

    def forward(self, neighbours: Tensor) -> Tensor:
        x = lorentz.expmap0(self.tangents, c=self.c)
        for layer in self.layers:
            x = lorentz.residual(x, lorentz.midpoint(layer(x), neighbours, c=self.c), c=self.c)
        return x


def read_links(path: Path) -> tuple[Tensor, int]:
    """Return the links (2, K) in a random order, and the number of nodes."""
    parents = probes.read_hierarchy(path)
    number = {name: at for at, name in enumerate(parents)}
    links = torch.tensor([(number[a], number[b]) for a in parents for b in parents[a]]).T
    return links[:, torch.randperm(links.shape[1])], len(number)


def false_links(links: Tensor, known: Tensor, nodes: int) -> Tensor:
    """Shuffle the links' ends, so that a node's degree tells nothing, and drop the known links."""
    i, j = links[0], links[1, torch.randperm(links.shape[1])]
    is_known = torch.isin(
        i * nodes + j, torch.cat([known, known.flip(0)], 1).T @ torch.tensor([nodes, 1])
    )
    return torch.stack([i, j])[:, ~is_known & (i != j)]


def train(links: Tensor, nodes: int, width: int, c: float, steps: int) -> Tensor:
    """Return the nodes' points, which are near each other where they are linked."""
    both_ways = torch.cat([links, links.flip(0)], 1)
    ones = torch.ones(both_ways.shape[1])
    neighbours = torch.sparse_coo_tensor(
        both_ways, ones, (nodes, nodes), check_invariants=True
    ).coalesce()
    network, radius = GraphNetwork(nodes, width, c), torch.nn.Parameter(torch.ones(()))
    optimizer = torch.optim.Adam([*network.parameters(), radius], RATE)
    for _ in range(steps):
        x = network(neighbours)
        true, false = (
            lorentz.indexed_dist(x, x, pairs, c=c)
            for pairs in (links, false_links(links, links, nodes))
        )
        optimizer.zero_grad()
        (softplus(true - radius).mean() + softplus(radius - false).mean()).backward()
        optimizer.step()
    return network(neighbours).detach()


def area_under_curve(true: Tensor, false: Tensor) -> float:
    """Return the chance that a true link is shorter than a false one. A tie counts half."""
    ascending = true.sort().values
    shorter = sum(torch.searchsorted(ascending, false, side=side) for side in ("left", "right"))
    return float(shorter.sum()) / (2 * len(true) * len(false))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("links", type=Path)
    parser.add_argument("--dim", type=int, default=8)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.dim < 1 or args.steps < 0:
        parser.error("--dim must be at least 1, and --steps at least 0")
    torch.manual_seed(args.seed)
    links, nodes = read_links(args.links)
    hidden, shown = links.tensor_split([links.shape[1] // 10], 1)
    false = false_links(hidden.repeat(1, 20), links, nodes)
    if not false.numel():
        parser.error(
            f"{links.shape[1]} links are too few to hide a tenth and compare it with false ones"
        )
    for name, c in ("hyperbolic", 1.0), ("flat", 0.0):
        torch.manual_seed(args.seed)
        start = time.perf_counter()
        x = train(shown, nodes, args.dim, c, args.steps)
        score = area_under_curve(
            *(lorentz.indexed_dist(x, x, pairs, c=c) for pairs in (hidden, false))
        )
        print(f"{name}: AUC {score:.3f} in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    try:
        main()
    except (probes.InputError, OSError) as error:
        sys.exit(str(error))
