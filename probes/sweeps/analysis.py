"""Which settings are best on dev, and how sure their scores and differences are.

Scores are averaged over seeds first. Every setting is then scored on the same resamples of the
sentences, so the interval of a difference is a paired one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from hyperbolic.probes.metrics import METRIC_NAMES, Scores, score_chain
from hyperbolic.probes.storage import Array
from hyperbolic.probes.sweeps.folder import Result
from hyperbolic.probes.sweeps.grid import Grid, Setting, Trial
from hyperbolic.probes.treebank import Sentence

RESAMPLES = 1000
BEST = "best on dev"
CHAIN = "left-to-right chain"
_MOST_RELATIONS = 200
_EDGE_LENGTHS = 1, 2, 3, 4, 5, 7, 11  # the lowest of each bin
_SENTENCE_LENGTHS = 1, 6, 11, 21, 31, 41, 61, 101, 501

Row = dict[str, Any]


def choose(grid: Grid, done: Mapping[Trial, Result], task: str) -> dict[Setting, str]:
    """The settings to compare, each with the reason. The first is the best of all.

    Only dev counts, and only the grid's own seeds: by UUAS or root accuracy, and then by loss.
    """

    def merit(setting: Setting) -> tuple[float, float]:
        runs = [done[t].results for seed in grid.seeds if (t := Trial(setting, seed)) in done]
        accuracy = np.mean([run["dev"][METRIC_NAMES[task][0]] or 0 for run in runs])
        loss = np.mean([min(epoch["dev_loss"] for epoch in run["epochs"]) for run in runs])
        return -float(accuracy), float(loss)

    tried = {trial.setting for trial in done if trial.seed in grid.seeds}
    ranked = sorted((s for s in grid.settings() if s.task == task and s in tried), key=merit)
    best: dict[str, Setting] = {}
    for setting in sorted(ranked, key=lambda s: s.probe not in grid.probes):
        best.setdefault(setting.probe, setting)
    chosen = dict.fromkeys(best.values(), BEST)
    if "poincare" in best:
        for probe in grid.all_probes:
            chosen.setdefault(best["poincare"].with_probe(probe), "at the Poincaré probe's best")
    return chosen


def mean_scores(scores: Sequence[Scores]) -> Scores:
    names = "found", "spearman", "edges"
    means: Row = {name: np.mean([getattr(own, name) for own in scores], 0) for name in names}
    return replace(scores[0], **means)


def resampled(scores: Scores) -> Array:
    """(1 + RESAMPLES, 2): both metrics on the sentences, and then on each resample. NaN is none."""
    random, count = np.random.default_rng(0), len(scores.lengths)
    draws = (random.integers(count, size=count) for _ in range(RESAMPLES))
    metrics = [scores.metrics(), *map(scores.metrics, draws)]
    return np.array([list(one.values()) for one in metrics], float)


def estimate(name: str, values: Array) -> Row:
    """From a value followed by its resamples: the value with its 95% interval."""
    resamples = values[1:][np.isfinite(values[1:])]
    is_known = np.isfinite(values[0]) and len(resamples)
    found = [values[0].item(), *np.quantile(resamples, [0.025, 0.975]).tolist()] if is_known else []
    return dict(zip((name, f"{name}_low", f"{name}_high"), found or [None] * 3, strict=True))


class Analysis:
    """Of one task on one split."""

    def __init__(
        self, done: Mapping[Trial, Result], task: str, split: str, sentences: Sequence[Sentence]
    ) -> None:
        self.task, self.split, self.sentences = task, split, sentences
        self.metrics = METRIC_NAMES[task]
        self._seeds: dict[Setting | None, dict[int, Scores]] = defaultdict(dict)
        for (setting, seed), result in sorted(done.items()):
            if setting.task == task:
                self._seeds[setting][seed] = result.scores[split]
        self._seeds[None] = {0: score_chain(sentences, task)}
        self._scores = {s: mean_scores(list(own.values())) for s, own in self._seeds.items()}
        self._resampled = {s: resampled(scores) for s, scores in self._scores.items()}

    def summary(self) -> Iterator[Row]:
        """A row per setting, and one for the chain."""
        for setting, seeds in self._seeds.items():
            row = self._row(setting=_name(setting)) | (setting._asdict() if setting else {})
            row["seeds"] = list(seeds) if setting else []
            by_seed = np.array([list(own.metrics().values()) for own in seeds.values()], float)
            for k, metric in enumerate(self.metrics):
                spread = by_seed[:, k].std(ddof=1).item() if len(seeds) > 1 else np.nan
                row |= estimate(metric, self._resampled[setting][:, k])
                row[f"{metric}_sd"] = None if np.isnan(spread) else spread
            yield row

    def differences(
        self, compared: Sequence[Setting], controls: Sequence[Setting]
    ) -> Iterator[Row]:
        """Between all that are compared, and from the best to each control and the chain."""
        others = [*controls, None] if compared else []
        for a, b in [*combinations(compared, 2), *((compared[0], other) for other in others)]:
            row, difference = (
                self._row(a=a.name, b=_name(b)),
                self._resampled[a] - self._resampled[b],
            )
            for k, metric in enumerate(self.metrics):
                row |= estimate(metric, difference[:, k])
            yield row

    def clip_share(self, compared: Sequence[Setting]) -> Iterator[Row]:
        """The share of the Poincaré probe's gain over the Euclidean that the clip alone gives.

        There is none unless the gain's interval lies above zero.
        """
        for best in (setting for setting in compared if setting.probe == "poincare"):
            trio = [best.with_probe(p) for p in ("poincare", "euclidean-clipped", "euclidean")]
            if all(setting in self._resampled for setting in trio):
                curved, clipped, flat = (self._resampled[setting] for setting in trio)
                gain, row = curved - flat, self._row(setting=best.name)
                for k, metric in enumerate(self.metrics):
                    is_gain = (estimate("gain", gain[:, k])["gain_low"] or 0) > 0
                    whole = np.where(is_gain & (gain[:, k] != 0), gain[:, k], np.nan)
                    row |= estimate(metric, (clipped - flat)[:, k] / whole)
                yield row

    def breakdown(self, settings: Sequence[Setting]) -> Iterator[Row]:
        """UUAS by relation, edge length and sentence length; root accuracy by the last."""
        words = [(at, w) for sentence in self.sentences for at, w in enumerate(sentence.words)]
        counts = np.isfinite(self._scores[None].edges)
        relations = np.array([word.relation for _, word in words], object)
        spans = np.array([abs(at - word.parent) for at, word in words])
        by_word = {
            "relation": [
                (name, counts & (relations == name))
                for name, _ in Counter(relations[counts]).most_common(_MOST_RELATIONS)
            ],
            "edge length": [(name, counts & mask) for name, mask in _bins(spans, _EDGE_LENGTHS)],
        }
        for setting in [*settings, None]:
            scores, row = self._scores[setting], self._row(setting=_name(setting))
            for by, groups in by_word.items():
                for value, mask in groups:
                    if n := int(mask.sum()):
                        accuracy = scores.edges[mask].mean(dtype=float).item()
                        yield row | {"by": by, "value": value, "n": n, "accuracy": accuracy}
            for value, mask in _bins(scores.lengths, _SENTENCE_LENGTHS):
                if n := int(scores.wanted[mask].sum()):
                    accuracy = scores.metrics(mask)[self.metrics[0]]
                    yield row | {
                        "by": "sentence length",
                        "value": value,
                        "n": n,
                        "accuracy": accuracy,
                    }

    def _row(self, **names: str) -> Row:
        return {"task": self.task, "split": self.split} | names


def _name(setting: Setting | None) -> str:
    return setting.name if setting else CHAIN


def _bins(values: Array, lowest: Sequence[int]) -> Iterator[tuple[str, Array]]:
    for low, end in pairwise(lowest):
        yield str(low) if end == low + 1 else f"{low}–{end - 1}", (low <= values) & (values < end)
    yield f"{lowest[-1]}+", values >= lowest[-1]
