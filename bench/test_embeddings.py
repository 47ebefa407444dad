"""What training and scoring a large table of points costs: an optimiser's step, and `ranks`."""

import math
import os
from collections.abc import Callable
from pathlib import Path

import pytest
import torch

import hyperbolic
import hyperbolic.geoopt
from bench.conftest import TURNS, Measure
from examples import taxonomy
from hyperbolic import lorentz, probes
from hyperbolic.geoopt.importing import geoopt

NOUNS = 82_115


def adam_step(space: str, width: int, kind: str) -> Callable[[], object]:
    x = torch.randn(NOUNS, width) / (2 * width**0.5)
    if kind == "fused adam":
        optimiser = torch.optim.Adam([x], fused=True)
    elif kind == "hyperbolic":
        optimiser = hyperbolic.optim.RiemannianAdam([{"params": [x], "space": space}])
    else:
        module = geoopt if kind == "geoopt" else hyperbolic.geoopt
        manifold = module.PoincareBall() if space == "ball" else module.Lorentz()
        x = geoopt.ManifoldParameter(manifold.projx(x), manifold=manifold)
        optimiser = module.optim.RiemannianAdam([x])
    x.grad = torch.randn_like(x)
    optimiser.param_groups[0]["lr"] = 1e-5  # so that thousands of steps stay near the start
    optimiser.step()
    return optimiser.step


@pytest.mark.parametrize("kind", [*("hyperbolic", "fused adam", "drop-in") * TURNS, "geoopt"])
@pytest.mark.parametrize("width", [16, 128])
@pytest.mark.parametrize("space", ["ball", "lorentz"])
def test_adam(measure: Measure, space: str, width: int, kind: str) -> None:
    run = adam_step(space, width, kind)
    measure(run, f"Adam's step, {space}", f"{NOUNS}x{width}", "float32", kind, math.nan)


@pytest.fixture(scope="module")
def nouns() -> dict[str, list[str]]:
    if not (data := os.environ.get("HYPERBOLIC_TEST_DATA")):
        pytest.skip("HYPERBOLIC_TEST_DATA does not name a folder with wordnet/noun_edges.csv.gz")
    return probes.read_hierarchy(Path(data, "wordnet/noun_edges.csv.gz"))


@pytest.mark.benchmark(min_rounds=2)
@pytest.mark.parametrize("kind", ["hyperbolic", "tree loss"])
@pytest.mark.parametrize("data", ["random", "trained"])
def test_ranks(measure: Measure, nouns: dict[str, list[str]], data: str, kind: str) -> None:
    """Of all ancestors among the non-ancestors. Random points put half of those nearer."""
    torch.manual_seed(0)
    edges, count = taxonomy.closure(nouns), len(nouns)
    x = taxonomy.train(edges, count, 10, 1.0, 4) if data == "trained" else torch.randn(count, 10)
    x, number = lorentz.to_ball(x).float(), {name: at for at, name in enumerate(nouns)}
    kin = torch.cat([edges, torch.arange(count).expand(2, -1)], 1)
    trees = hyperbolic.Trees([number[own[0]] if own else -1 for own in nouns.values()])

    def run() -> object:
        if kind == "tree loss":
            return hyperbolic.tree_loss(x, trees)
        return hyperbolic.ranks(x, x, edges, exclude=kin)

    measure(run, "ranks", f"{count}x{count}x10", data, kind, math.nan)
