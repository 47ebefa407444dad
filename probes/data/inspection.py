"""Counts what treebanks hold."""

import logging
from collections.abc import Sequence
from pathlib import Path

from hyperbolic.probes.data.treebank import read_reporting

logger = logging.getLogger(__name__)


def inspect(files: Sequence[str | Path], *, skip_invalid: bool = False) -> dict[str, int]:
    """Count what the files hold together; with `skip_invalid`, also the sentences `skipped`."""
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
