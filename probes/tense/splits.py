"""Splits sentences so that each group stays on one side, and sizes and classes are balanced."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hyperbolic.probes.store import Array


class Split(NamedTuple):
    """One seed's split. `is_train` covers all sentences, and the other arrays the test set."""

    seed: int
    is_train: Array
    truth: Array
    is_majority: Array  # True where the class is the training set's commonest.
    distractors: dict[str, Array]


def split_of(seed: int, is_train: Array, classes: Array, distractors: Mapping[str, Array]) -> Split:
    truth, majority = classes[~is_train], np.bincount(classes[is_train]).argmax()
    of_tests = {name: values[~is_train] for name, values in distractors.items()}
    return Split(seed, is_train, truth, truth == majority, of_tests)


def split_by_group(groups: Array, classes: Array, fractions: Sequence[float], seed: int) -> Array:
    """Return each sentence's part, where part i should get `fractions[i]` of every class.

    A few verb forms account for many of a language's sentences. So the groups are assigned roughly
    largest first, each to the part that it brings nearest to its targets, and the many small groups
    make up the difference.
    """
    group_of = np.unique(groups, return_inverse=True)[1]
    class_of = np.unique(classes, return_inverse=True)[1]
    counts = np.zeros((group_of.max() + 1, class_of.max() + 1))
    np.add.at(counts, (group_of, class_of), 1)
    targets = np.outer(fractions, counts.sum(0))
    lacking, part_of = targets.copy(), np.empty(len(counts), np.int64)
    jitter = np.random.default_rng(seed).uniform(1, 2, len(counts))
    for group in np.argsort(-counts.sum(1) * jitter):
        count = counts[group]
        part_of[group] = part = (count * (2 * lacking - count) / targets).sum(1).argmax()
        lacking[part] -= count
    parts: Array = part_of[group_of]
    return parts


def folds(groups: Array, classes: Array, count: int, seed: int) -> list[tuple[Array, Array]]:
    """Return the training and validation indices of each fold.

    A fold is left out if its training part would lack a class.
    """
    part = split_by_group(groups, classes, [1 / count] * count, seed)
    pairs = [(np.flatnonzero(part != at), np.flatnonzero(part == at)) for at in np.unique(part)]
    return [(fit, rest) for fit, rest in pairs if len(set(classes[fit])) == len(set(classes))]
