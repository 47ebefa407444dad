"""Decides whether a probe has learnt anything. A probe that has not is called unsound."""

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
_SIGNIFICANCE_LEVEL = 0.05

Entry = dict[str, Any]


def warnings_of(predicted: Array, split: Split, details: Entry) -> list[str]:
    """Return the reasons why one run is unsound, or an empty list if it is sound.

    The gain over the majority baseline is judged by a sign test, on the sentences where exactly one
    of the probe and the baseline is right.
    """
    is_right, is_majority = predicted == split.truth, split.is_majority
    won, lost = int((is_right & ~is_majority).sum()), int((~is_right & is_majority).sum())
    found = [_ONE_CLASS] if len(np.unique(predicted)) == 1 else []
    if won <= lost:
        found.append(_NO_GAIN)
    elif stats.binom.sf(won - 1, won + lost, 0.5) > _SIGNIFICANCE_LEVEL:
        found.append(_NO_CLEAR_GAIN)
    if "reconstruction" in details and not details["reconstruction"]["uses_vector"]:
        found.append(_UNUSED_VECTOR)
    return found


def verdict(warnings_by_run: Sequence[list[str]]) -> Entry:
    """Summarise the warnings of one encoder and probe over its sizes and seeds.

    The pair counts as sound if at least one of its runs has no warning.
    """
    runs = len(warnings_by_run)
    counts = Counter(warning for warnings in warnings_by_run for warning in warnings)
    return {
        "is_sound": not all(warnings_by_run),
        "warnings": [w if n == runs else f"{w} in {n} of {runs} runs" for w, n in counts.items()],
    }
