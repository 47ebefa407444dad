"""A probe's trees beside the treebank's, as a table with a row for each word."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.data.tables import csv_bytes
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.scoring.scores import Scores
from hyperbolic.probes.structural.scoring.scores import predictor
from hyperbolic.probes.structural.scoring.scores import score


def scores_and_table(
    probe: Probe, vectors: Tensor, sentences: Sequence[Sentence], gold: Gold
) -> tuple[Scores, bytes]:
    """The table is CSV, and holds the very trees that are scored."""
    task, predict, trees = probe.get_task(), predictor(probe, vectors), list(sentences)

    def keeping_trees(words: Array) -> Array:
        predicted, numbers = predict(words), gold.trees.offsets.numpy().searchsorted(words[:, 0])
        for number, places, own in zip(numbers, words, predicted, strict=True):
            if np.isfinite(own).all():  # Scoring names any other.
                trees[number] = task.tree(sentences[number], own, gold.counts[places])
        return predicted

    scores = score(gold, probe.task, task, keeping_trees)
    return scores, csv_bytes(
        {"sent_id": sentence.id, "id": number, "form": word.form}
        | {"gold_head": word.parent + 1, "gold_relation": word.relation}
        | {"predicted_head": found.parent + 1, "predicted_relation": found.relation}
        for sentence, tree in zip(sentences, trees, strict=True)
        for number, (word, found) in enumerate(zip(sentence.words, tree.words, strict=True), 1)
    )
