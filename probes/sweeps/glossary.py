"""Explains a report's terms, for a reader who has nothing but the report."""

from collections.abc import Iterator
from typing import Any

from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.probes.classic import CLIP_RADIUS, CLIPPED, POINCARE
from hyperbolic.probes.structural.scoring.scores import SAMPLED_ROWS
from hyperbolic.probes.structural.tasks.losses import LOSSES

_METRICS = {
    "uuas": "UUAS is the share of the treebank's edges, without direction and without punctuation, "
    "that the minimum spanning tree of the probe's distances has.",
    "dspr": "DSpr is Spearman's correlation of the probe's squared distances with the path lengths "
    "in the treebank, over trees of 5 to 50 words.",
    "dspr_all": "DSpr (all) is that correlation over trees of every length, each weighted by its "
    f"words. In a tree of over 50 words it is taken from a fixed sample of {SAMPLED_ROWS} words.",
    "root": "Root accuracy is the share of sentences whose root is the word nearest to the origin.",
    "nspr": "NSpr is Spearman's correlation of the squared distances from the origin with the "
    "depths in the treebank, over trees of 5 to 50 words.",
    "nspr_all": "NSpr (all) is that correlation over trees of every length, each weighted by its "
    "words.",
    "uas": "UAS is the share of all words that get their right head.",
    "las": "LAS is the share of all words that get their right head and relation, without subtype.",
}
_PROBES = {
    "euclidean": "The euclidean probe is a linear map of a word's vector.",
    POINCARE: "The poincare probe maps a word's vector into the Poincaré ball. On the way it has a "
    f"clip, which shortens any vector longer than {CLIP_RADIUS:.1f} / √c to that length. So a gain "
    "over the euclidean probe may come from the curvature, or merely from the clip.",
    CLIPPED: "The euclidean-clipped probe has that clip in flat space.",
    "lorentz": "The lorentz probe has the curvature of the Poincaré ball, and no clip.",
}
_TABLES = {
    "selectivity": "Selectivity is UAS less the accuracy of the same probe on a control task, in "
    "which each word type hangs from the root, the first word or the last (Hewitt and Liang, "
    "2019). It is low for a probe that learns by rote.",
    "codelength": "Compression is the length of a uniform code for the training trees, divided by "
    "that of an online code, where each part is sent by a probe trained on the parts before it "
    "(Voita and Titov, 2020). It is high if the trees are easy to read from the vectors.",
}
_ALWAYS = (
    "The left-to-right chain is a baseline that hangs each word from the one before it.",
    "A run is unsound if it shows a sign of failed training: its weights stayed near their random "
    "start, its loss blew up or was still falling fast, or, unless it is a control, it is not "
    "clearly above the chain on dev. No finding rests on such a run.",
    "Square brackets hold a 95% interval. It covers the choice of sentences, and with several "
    "seeds their spread too. ± is the standard deviation over seeds.",
)


def glossary(results: dict[str, Any]) -> Iterator[str]:
    """Yield the definitions of the built-in terms that these results use."""
    metrics = {m for task, names in results["metrics"].items() for m in names if ":" not in task}
    probes = {row["probe"] for row in results["compared"]}
    tables = {name for name in _TABLES if results[name]}
    for meanings, used in (_METRICS, metrics), (_PROBES, probes), (_TABLES, tables):
        yield from (meaning for term, meaning in meanings.items() if term in used)
    yield from (LOSSES[name].meaning for name in results["config"]["losses"])
    if results["config"]["initial_scales"] != [defaults.INITIAL_SCALE]:
        yield (
            "The initial scale multiplies the size at which a probe's first map starts. Each "
            "setting is shown from the scale that was best on dev."
        )
    yield from _ALWAYS
