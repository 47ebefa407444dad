"""Tells a probe that failed to train from one that found little."""

from collections.abc import Mapping
from typing import Any

from hyperbolic.probes.structural.scores import Metrics

_STILL_FALLING = 0.01


def warnings_of(results: Mapping[str, Any], chain: Metrics) -> list[str]:
    """Why a run is unsound, if it is. `chain` has the baseline's metrics on dev."""
    warnings, (metric, baseline) = [], next(iter(chain.items()))
    if baseline is not None and (found := results["dev"][metric]) < baseline:
        warnings.append(f"its {metric} on dev, {found:.3f}, is below the chain's {baseline:.3f}")
    losses = [epoch["dev_loss"] for epoch in results["epochs"]]
    if len(losses) == 1:
        warnings.append("it stopped after one epoch, with no sign that its dev loss had settled")
    elif len(losses) == results["config"]["epochs"]:
        before, last = losses[-2:]
        if before - last > _STILL_FALLING * abs(before) > 0:
            warnings.append(
                f"it stopped at its last epoch, {len(losses)}, while its dev loss still fell by "
                f"{(before - last) / abs(before):.1%} an epoch"
            )
    return warnings
