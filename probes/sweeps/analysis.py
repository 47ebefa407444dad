"""Which points of the grid are best on dev, and the tables of their scores and differences."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, pairwise

import numpy as np

from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.names import find_task
from hyperbolic.probes.structural.scores import Scores, score_chain
from hyperbolic.probes.sweeps import clip
from hyperbolic.probes.sweeps.folder import Result
from hyperbolic.probes.sweeps.grid import Grid
from hyperbolic.probes.sweeps.intervals import Row, estimate, mean_scores, resampled
from hyperbolic.probes.sweeps.points import GridPoint, Trial

BEST = "best on dev"
CHAIN = "left-to-right chain"
_MOST_RELATIONS = 200
_EDGE_LENGTHS = 1, 2, 3, 4, 5, 7, 11  # the lowest of each bin
_SENTENCE_LENGTHS = 1, 6, 11, 21, 31, 41, 61, 101, 501


def choose(grid: Grid, done: Mapping[Trial, Result], task: str) -> dict[GridPoint, str]:
    """The points to compare, each with the reason. The first is the best of all.

    Only dev counts, and only the grid's own seeds: by the task's first metric, and then by loss.
    """
    metric = next(iter(find_task(task).metrics))

    def merit(point: GridPoint) -> tuple[float, float]:
        runs = [done[t].results for seed in grid.seeds if (t := Trial(point, seed)) in done]
        accuracy = np.mean([run["dev"][metric] or 0 for run in runs])
        loss = np.mean([min(epoch["dev_loss"] for epoch in run["epochs"]) for run in runs])
        return -float(accuracy), float(loss)

    tried = {trial.point for trial in done if trial.seed in grid.seeds}
    ranked = sorted((s for s in grid.settings() if s.task == task and s in tried), key=merit)
    best: dict[str, GridPoint] = {}
    for point in sorted(ranked, key=lambda s: s.probe not in grid.probes):
        best.setdefault(point.probe, point)
    chosen = dict.fromkeys(best.values(), BEST)
    return chosen | {
        p: why for p, why in clip.rivals(best, grid.all_probes).items() if p not in chosen
    }


class Analysis:
    """Of one task on one split."""

    def __init__(
        self, done: Mapping[Trial, Result], task: str, split: str, sentences: Sequence[Sentence]
    ) -> None:
        self.task, self.split, self.sentences = task, split, sentences
        self.metrics = list(find_task(task).metrics)
        self._seeds: dict[GridPoint | None, dict[int, Scores]] = defaultdict(dict)
        for (point, seed), result in sorted(done.items()):
            if point.task == task:
                self._seeds[point][seed] = result.scores[split]
        self._seeds[None] = {0: score_chain(sentences, task)}
        self._scores = {s: mean_scores(list(own.values())) for s, own in self._seeds.items()}
        self._resampled = {s: resampled(scores) for s, scores in self._scores.items()}

    def summary(self) -> Iterator[Row]:
        """A row per point, and one for the chain."""
        for point, seeds in self._seeds.items():
            row = self._row(setting=_name(point)) | (point._asdict() if point else {})
            row["seeds"] = list(seeds) if point else []
            by_seed = np.array([list(own.metrics().values()) for own in seeds.values()], float)
            for k, metric in enumerate(self.metrics):
                spread = by_seed[:, k].std(ddof=1).item() if len(seeds) > 1 else np.nan
                row |= estimate(metric, self._resampled[point][:, k])
                row[f"{metric}_sd"] = None if np.isnan(spread) else spread
            yield row

    def differences(
        self, compared: Sequence[GridPoint], controls: Sequence[GridPoint]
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

    def clip_share(self, compared: Sequence[GridPoint]) -> Iterator[Row]:
        return (self._row() | row for row in clip.shares(compared, self._resampled, self.metrics))

    def breakdown(self, points: Sequence[GridPoint]) -> Iterator[Row]:
        """The first metric by sentence length, and any edges by relation and by length."""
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
        for point in [*points, None]:
            scores, row = self._scores[point], self._row(setting=_name(point))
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


def _name(point: GridPoint | None) -> str:
    return point.name if point else CHAIN


def _bins(values: Array, lowest: Sequence[int]) -> Iterator[tuple[str, Array]]:
    for low, end in pairwise(lowest):
        yield str(low) if end == low + 1 else f"{low}–{end - 1}", (low <= values) & (values < end)
    yield f"{lowest[-1]}+", values >= lowest[-1]
