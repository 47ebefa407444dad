"""Distinguishes a probe whose training failed from one whose vectors hold little syntax.

A run that gets any of these warnings is called unsound. See docs/guides/training.md.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hyperbolic.probes.structural.scoring.scores import Scores
from hyperbolic.probes.structural.tasks import find_task

# Each threshold is about twice the largest value that was seen in runs that trained well.
MAX_START_SIMILARITY = 0.6  # This bounds the cosine between a weight and its initial value.
MAX_LOSS_OVER_BASELINE = 3  # The baseline is the loss on all-zero vectors, `blind_loss`.
# This bounds the dev loss's fall in the last epoch, as a fraction of its excess over its floor.
MAX_FINAL_IMPROVEMENT = 0.1
_STANDARD_ERRORS = 1.96  # A 95% interval extends this many standard errors to each side.


def training_warnings(results: Mapping[str, Any]) -> Iterator[str]:
    """Yield the signs in a run's `results.json` that its training failed, whatever it scored."""
    if (similarity := results["start_similarity"] or 0) > MAX_START_SIMILARITY:
        yield (
            f"its weights are still near their random start (a cosine of {similarity:.2f}), "
            "so it had too few steps, too low a rate or too wide a start"
        )
    baseline, worst = results["blind_loss"] or 0, max(e["train_loss"] for e in results["epochs"])
    if worst > MAX_LOSS_OVER_BASELINE * baseline > 0:
        yield (
            f"its loss reached {worst / baseline:,.0f} times that of a probe that sees no vectors, "
            "so it had too high a rate or too wide a start"
        )
    floor = results.get("dev_loss_floor", 0)
    *earlier, last = (epoch["dev_loss"] - floor for epoch in results["epochs"])
    if earlier and (best := min(earlier)) - last > MAX_FINAL_IMPROVEMENT * abs(best) > 0:
        fall = f"{(best - last) / abs(best):.0%}{' of its excess over its floor' if floor else ''}"
        yield f"its dev loss still fell by {fall} in its last epoch"


def baseline_warnings(dev: Scores, chain: Scores) -> Iterator[str]:
    """Yield a warning unless the task's first metric on dev is clearly above the chain's."""
    metric = next(iter(find_task(dev.task).metrics))
    score, baseline = dev.metrics()[metric], chain.metrics()[metric]
    if score is None or baseline is None:
        return
    # The difference of the two accuracies is a ratio of sums over the sentences. Its standard error
    # comes from each sentence's residual: its difference, less what the pooled one predicts for it.
    differences = (dev.found - chain.found).reshape(len(dev.wanted), -1)[:, 0]
    error = np.linalg.norm(differences - (score - baseline) * dev.wanted) / dev.wanted.sum()
    if score < 1 and score - baseline <= _STANDARD_ERRORS * error:
        comparison = "below" if score < baseline else "not clearly above"
        yield f"its {metric} on dev, {score:.3f}, is {comparison} the chain's {baseline:.3f}"
