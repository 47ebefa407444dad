"""Whether a probe has learnt anything. One that has not supports no conclusion."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from hyperbolic.probes.store import Array
from hyperbolic.probes.tense.splits import Split

_ONE_CLASS = "gives one class to every test sentence"
_NO_GAIN = "does not beat the majority"
_NO_CLEAR_GAIN = "does not beat the majority by more than chance"
_UNUSED_VECTOR = "reads an autoencoder that hardly uses its sentence vector"
_LEVEL = 0.05

Entry = dict[str, Any]


def warnings_of(predicted: Array, split: Split, details: Entry) -> list[str]:
    """The gain is judged by a sign test, on the sentences where one of the two alone is right."""
    is_right, is_majority = predicted == split.truth, split.is_majority
    won, lost = int((is_right & ~is_majority).sum()), int((~is_right & is_majority).sum())
    found = [_ONE_CLASS] if len(np.unique(predicted)) == 1 else []
    if won <= lost:
        found.append(_NO_GAIN)
    elif stats.binom.sf(won - 1, won + lost, 0.5) > _LEVEL:
        found.append(_NO_CLEAR_GAIN)
    if "reconstruction" in details and not details["reconstruction"]["uses_vector"]:
        found.append(_UNUSED_VECTOR)
    return found


def verdict(warnings_by_run: Sequence[list[str]]) -> Entry:
    """Of one encoder and probe, over its sizes and seeds."""
    runs = len(warnings_by_run)
    counts = Counter(warning for own in warnings_by_run for warning in own)
    return {
        "is_sound": not all(warnings_by_run),
        "warnings": [w if n == runs else f"{w} in {n} of {runs} runs" for w, n in counts.items()],
    }
