"""Computes the tables of a task's scores and differences, and marks their unsound rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.structural.scoring import intervals
from hyperbolic.probes.structural.scoring.intervals import Row, estimate
from hyperbolic.probes.structural.scoring.scores import LENGTH_BINS, Scores, bins, score_chain
from hyperbolic.probes.structural.tasks import find_task
from hyperbolic.probes.sweeps import clip
from hyperbolic.probes.sweeps.folder import Result
from hyperbolic.probes.sweeps.points import CODELENGTH, CONTROL_TASK, GridPoint, Trial

CHAIN = "left-to-right chain"
_MAX_RELATIONS = 200
_EDGE_LENGTHS = 1, 2, 3, 4, 5, 7, 11  # These are the lowest values of the bins.


class Analysis:
    """The statistics of one task on one split.

    In place of a grid point, None stands for the baseline, which is the left-to-right chain.
    """

    def __init__(
        self, done: Mapping[Trial, Result], task: str, split: str, sentences: Sequence[Sentence]
    ) -> None:
        self.task, self.split, self.sentences = task, split, sentences
        self.metrics = list(find_task(task).metrics)
        self._runs: dict[GridPoint | None, dict[int, Result]] = defaultdict(dict)
        for (point, seed), result in sorted(done.items()):
            if point.task == task:
                self._runs[point][seed] = result
        self._runs[None] = {0: Result({}, {split: score_chain(sentences, task)})}
        resample = intervals.resampled_with
        self._resampled = {p: resample(self._seeds(p), _name(p)) for p in self._runs}

    def summary(self) -> Iterator[Row]:
        """Yield a row of scores for each grid point, and one for the chain."""
        for point in (point for point in self._runs if not (point and point.control)):
            row = self._row(point, setting=_name(point)) | (point.row() if point else {})
            row["seeds"] = list(self._runs[point]) if point else []
            for k, spread in enumerate(intervals.spread_over(self._seeds(point)).tolist()):
                row |= estimate(self.metrics[k], self._resampled[point][:, k])
                row[f"{self.metrics[k]}_sd"] = None if np.isnan(spread) else spread
            yield row | {"is_sound": self._are_sound(point), "warnings": self._warnings(point)}

    def differences(
        self, compared: Sequence[GridPoint], controls: Sequence[GridPoint]
    ) -> Iterator[Row]:
        """Yield the paired differences that the report shows, each between runs of one loss.

        Within a model, every two compared points are paired, and the best is also paired with its
        controls and the chain. Then the models' best points are paired with one another.
        """
        bests = list({point.contest: point for point in reversed(compared)}.values())
        bests.sort(key=compared.index)
        for best in bests:
            main = [point for point in compared if point.contest == best.contest]
            checks = [point for point in controls if point.contest == best.contest]
            yield from (self._difference(a, b) for a, b in combinations(main, 2))
            yield from (self._difference(best, other) for other in (*checks, None))
        yield from (self._difference(a, b) for a, b in combinations(bests, 2) if a.loss == b.loss)

    def between_losses(self, bests: Sequence[GridPoint]) -> Iterator[Row]:
        """Yield the difference between a probe's best point under one loss and under another."""
        for a, b in combinations(bests, 2):
            if (a.model, a.probe) == (b.model, b.probe):
                yield self._difference(a, b) | {"b_loss": b.loss}

    def against_other_probes(
        self, points: Sequence[GridPoint], probes: Sequence[str]
    ) -> Iterator[Row]:
        """Yield the difference between each point and each other probe at the same setting."""
        for point in points:
            for probe in (probe for probe in probes if probe != point.probe):
                if other := point.with_probe(probe).as_started_in(self._runs):
                    where = {"model": point.model, "rank": point.rank, "layer": point.layer}
                    yield self._difference(point, other) | where | {"b_probe": probe}

    def clip_share(self, compared: Sequence[GridPoint]) -> Iterator[Row]:
        """Yield the fraction of each compared Poincaré probe's gain that clipping alone gives."""
        shares = clip.shares(compared, self._resampled, self.metrics, self._are_sound)
        return (self._row(None) | row for row in shares)

    def selectivity(self, points: Sequence[GridPoint]) -> Iterator[Row]:
        """Yield each point's first metric minus the same probe's accuracy on the control task."""
        for point in points:
            if (control := point._replace(control=CONTROL_TASK)) in self._runs:
                real, memorised = self._resampled[point][:, 0], self._resampled[control][:, 0]
                row = self._row(point, setting=point.name)
                row["is_sound"] = self._are_sound(point, control)
                row |= estimate("control_accuracy", memorised)
                yield row | estimate("selectivity", real - memorised)

    def codelength(self, points: Sequence[GridPoint]) -> Iterator[Row]:
        """Yield each point's online code length, as a mean over seeds.

        The code is that of the training sentences, so it does not depend on the split.
        """
        for point in points:
            if (control := point._replace(control=CODELENGTH)) in self._runs:
                codes = [run.results[CODELENGTH] for run in self._runs[control].values()]
                row: Row = {"task": self.task, "loss": point.loss, "setting": point.name}
                row |= {name: float(np.mean([code[name] for code in codes])) for name in codes[0]}
                spread = np.std([c["compression"] for c in codes], ddof=1) if codes[1:] else None
                yield row | {"compression_sd": spread, "is_sound": self._are_sound(control)}

    def breakdown(self, points: Sequence[GridPoint]) -> Iterator[Row]:
        """Yield the metrics by sentence length, and edge accuracy by relation and length."""
        words = [(at, w) for sentence in self.sentences for at, w in enumerate(sentence.words)]
        scored = np.isfinite(self._seeds(None)[0].edges)
        relations = np.array([word.relation for _, word in words], object)
        spans = np.array([abs(at - word.parent) * (word.parent >= 0) for at, word in words])
        by_word = {
            "relation": [
                (name, scored & (relations == name))
                for name, _ in Counter(relations[scored]).most_common(_MAX_RELATIONS)
            ],
            "edge length": [(name, scored & mask) for name, mask in bins(spans, _EDGE_LENGTHS)],
        }
        for point in [*points, None]:
            scores = intervals.mean_scores(self._seeds(point))
            row = self._row(point, setting=_name(point))
            for by, groups in by_word.items():
                for value, mask in groups:
                    if n := int(mask.sum()):
                        accuracy = scores.edges[mask].mean(dtype=float).item()
                        yield row | {"by": by, "value": value, "n": n, "accuracy": accuracy}
            for value, mask in bins(scores.lengths, LENGTH_BINS):
                if n := int(scores.wanted[mask].sum()):
                    (_, accuracy), *others = scores.metrics(mask).items()
                    found = {"by": "sentence length", "value": value, "n": n, "accuracy": accuracy}
                    yield row | found | {k: v for k, v in others if k not in row | found}

    def _difference(self, a: GridPoint, b: GridPoint | None) -> Row:
        row = self._row(a, a=a.name, b=_name(b)) | {"is_sound": self._are_sound(a, b)}
        for k, values in enumerate((self._resampled[a] - self._resampled[b]).T):
            row |= estimate(self.metrics[k], values)
        return row

    def _seeds(self, point: GridPoint | None) -> list[Scores]:
        """Return the scores of each of the point's seeds on this split."""
        return [run.scores[self.split] for run in self._runs[point].values()]

    def _warnings(self, point: GridPoint | None) -> list[str]:
        runs = self._runs[point].items()
        return [f"seed {n}: {text}" for n, run in runs for text in run.results.get("warnings", ())]

    def _are_sound(self, *points: GridPoint | None) -> bool:
        return not any(map(self._warnings, points))

    def _row(self, point: GridPoint | None, **names: str) -> Row:
        """Return the columns that start a row about a point. The chain has no loss."""
        loss = point.loss if point else None
        return {"task": self.task, "loss": loss, "split": self.split} | names


def _name(point: GridPoint | None) -> str:
    return point.name if point else CHAIN
