"""Counts the sentences and words of treebanks, for the command `hyperbolic inspect`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from hyperbolic.probes.data.treebank import read_reporting

logger = logging.getLogger(__name__)


def inspect(files: Sequence[str | Path], *, skip_invalid: bool = False) -> dict[str, int]:
    """Check treebank files, and count what they hold together.

    Args:
        files: The paths of CoNLL-U, CoNLL-U Plus or CoNLL-X files.
        skip_invalid: Whether to drop the sentences that are not valid trees, instead of raising.

    Returns:
        The numbers of `sentences` and `words`, the length of the `longest` sentence, and
        `edge_length_sum`, which adds up how many positions each word is from its parent. With
        `skip_invalid`, `skipped` is the number of dropped sentences.

    Raises:
        InputError: If a file cannot be read or is invalid.
    """
    treebanks = [read_reporting(file, skip_invalid) for file in files]
    for treebank in treebanks:
        if not treebank.has_text():
            logger.warning(f"{treebank.path} has no text: every FORM is an underscore")
    trees = [sentence.parents for treebank in treebanks for sentence in treebank.sentences]
    edges = ((word, parent) for tree in trees for word, parent in enumerate(tree) if parent >= 0)
    counts = {
        "sentences": len(trees),
        "words": sum(map(len, trees)),
        "longest": max(map(len, trees), default=0),
        "edge_length_sum": sum(abs(word - parent) for word, parent in edges),
    }
    if skip_invalid:
        counts["skipped"] = sum(len(treebank.skipped) for treebank in treebanks)
    return counts
