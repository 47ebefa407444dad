"""Writes a probe's trees beside the gold trees, as a table with a row for each word."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.data.tables import csv_bytes
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.scoring.scores import Scores, predictor, score


def scores_and_table(
    probe: Probe, vectors: Tensor, sentences: Sequence[Sentence], gold: Gold
) -> tuple[Scores, bytes]:
    """Score a probe, and return the scores with a CSV table of the trees that were scored."""
    task, predict, trees = probe.get_task(), predictor(probe, vectors), list(sentences)

    def predict_and_keep_trees(words: Array) -> Array:
        predicted, indices = predict(words), gold.trees.offsets.numpy().searchsorted(words[:, 0])
        for number, word_indices, prediction in zip(indices, words, predicted, strict=True):
            if np.isfinite(prediction).all():  # Otherwise `score` raises an error.
                trees[number] = task.tree(sentences[number], prediction, gold.counts[word_indices])
        return predicted

    scores = score(gold, probe.task, task, predict_and_keep_trees)
    return scores, csv_bytes(
        {"sent_id": sentence.id, "id": number, "form": word.form}
        | {"gold_head": word.parent + 1, "gold_relation": word.relation}
        | {"predicted_head": found.parent + 1, "predicted_relation": found.relation}
        for sentence, tree in zip(sentences, trees, strict=True)
        for number, (word, found) in enumerate(zip(sentence.words, tree.words, strict=True), 1)
    )
