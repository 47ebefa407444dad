"""Tells a probe that failed to train from one that found little."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hyperbolic.probes.structural.scoring.scores import Scores
from hyperbolic.probes.structural.tasks import find_task

# Each limit is about twice the most that was seen in runs that trained well.
MOST_START_SIMILARITY = 0.6
MOST_TIMES_THE_BLIND_LOSS = 3
MOST_LAST_FALL = 0.1
_STANDARD_ERRORS = 1.96  # This many make a 95% interval.


def training_warnings(results: Mapping[str, Any]) -> Iterator[str]:
    """Yield the signs in a run's `results.json` that its training failed, whatever it scored."""
    if (similarity := results["start_similarity"] or 0) > MOST_START_SIMILARITY:
        yield (
            f"its weights are still near their random start (a cosine of {similarity:.2f}), "
            "so it had too few steps, too low a rate or too wide a start"
        )
    blind, worst = results["blind_loss"] or 0, max(e["train_loss"] for e in results["epochs"])
    if worst > MOST_TIMES_THE_BLIND_LOSS * blind > 0:
        yield (
            f"its loss reached {worst / blind:,.0f} times that of a probe that sees no vectors, "
            "so it had too high a rate or too wide a start"
        )
    *earlier, last = (epoch["dev_loss"] for epoch in results["epochs"])
    if earlier and (best := min(earlier)) - last > MOST_LAST_FALL * abs(best) > 0:
        yield f"its dev loss still fell by {(best - last) / abs(best):.0%} in its last epoch"


def baseline_warnings(dev: Scores, chain: Scores) -> Iterator[str]:
    """Yield a fault unless the task's first metric on dev is clearly above the chain's."""
    metric = next(iter(find_task(dev.task).metrics))
    own, baseline = dev.metrics()[metric], chain.metrics()[metric]
    if own is None or baseline is None:
        return
    # Each sentence adds this much to the paired difference, beyond its share of the mean.
    leads = (dev.found - chain.found).reshape(len(dev.wanted), -1)[:, 0]
    error = np.linalg.norm(leads - (own - baseline) * dev.wanted) / dev.wanted.sum()
    if own < 1 and own - baseline <= _STANDARD_ERRORS * error:
        place = "below" if own < baseline else "not clearly above"
        yield f"its {metric} on dev, {own:.3f}, is {place} the chain's {baseline:.3f}"
