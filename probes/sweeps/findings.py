"""States what a sweep shows in plain sentences, none of which rests on an unsound run."""

from collections.abc import Iterator
from typing import Any

from hyperbolic.probes.report.numbers import with_interval
from hyperbolic.probes.structural.scoring.intervals import Row
from hyperbolic.probes.sweeps import clip
from hyperbolic.probes.sweeps.analysis import CHAIN
from hyperbolic.probes.sweeps.choice import BEST
from hyperbolic.probes.sweeps.tables import View, listed, treebank_name, views

_CONTROLS = {"layer 0": "the same probe on the embeddings, which know no context"}
_CONTROLS["untrained model"] = "the same probe on the model with random weights"


def findings(results: dict[str, Any]) -> dict[str, list[str]]:
    """Return each task's findings on the test set, or on dev if there is no test set.

    If a task has several losses, each sentence starts with the one that it is about.
    """
    found: dict[str, list[str]] = {}
    for view, *_ in views(results):
        prefix = f"With the {view.loss} loss: " if len(results["losses"][view.task]) > 1 else ""
        found.setdefault(view.task, []).extend(prefix + sentence for sentence in of_view(view))
    return found


def of_view(view: View) -> Iterator[str]:
    """Yield the findings of one view: for each model, between models, and against other losses."""
    models = dict.fromkeys(row["model"] for row in view.compared)
    bests = [next(row for row in view.compared if row["model"] == model) for model in models]
    for best in bests:
        yield from _model_findings(view, best)
    for other in bests[1:]:
        a, b = (view.models[row["model"]] for row in (bests[0], other))
        yield _comparison(view, bests[0], other["setting"], f"At its best, {a}", f"{b} at its own")
    for row in view.rows("between_losses"):
        subject = f"At its best ({view.labels[row['a']]}), this loss"
        yield _in_words(view, row, subject, f"the {row['b_loss']} loss at that probe's best")
    if all(len(view.summary[row["setting"]]["seeds"]) == 1 for row in view.compared):
        yield "Each probe has one seed, so no interval shows how much another would change."


def _model_findings(view: View, best: Row) -> Iterator[str]:
    """Yield the findings that compare a model's best probe with its other probes and controls."""
    (metric, title), *_ = view.metrics.items()
    model_rows = [row for row in view.compared if row["model"] == best["model"]]
    scores, model = view.summary[best["setting"]], view.models[best["model"]]
    data = view.split_name
    if not view.split.startswith("transfer"):
        data = f"the {view.split} set ({treebank_name(view.config)})"
    name = view.labels[best["setting"]].removeprefix(f"{model}, ") + f", {view.loss} loss"
    if not scores["is_sound"]:
        yield (
            f"No conclusion on {model}: its best probe on dev ({name}) is unsound "
            f"({scores['warnings'][0]})."
        )
        return
    known = (
        f"{t} {with_interval(scores, k)}" for k, t in view.metrics.items() if scores[k] is not None
    )
    reached = listed([*known] or ["no score"])
    yield f"On {data}, the best probe of {model} ({name}) reaches {reached}."
    yield _comparison(view, best, CHAIN, "It", f"the {CHAIN}")
    for row in model_rows[1:]:
        if row["role"] in _CONTROLS:
            yield _comparison(view, best, row["setting"], "It", _CONTROLS[row["role"]])
        elif row["role"] == BEST:
            other = view.labels[row["setting"]].partition(f"{row['probe']}, ")[2]
            other = f"the best {row['probe']} probe ({other})"
            yield _comparison(view, best, row["setting"], "It", other)
    settings = {row["setting"] for row in model_rows}
    shares = (row for row in view.rows("clip_share") if row["setting"] in settings)
    yield from (clip.in_words(row, metric, title) for row in shares)
    yield from _by_rank(view, best["model"])
    yield from _likelihood_findings(view, best["setting"])


def _comparison(view: View, a: Row, b: str, subject: str, other: str) -> str:
    """Return the sentence that compares setting `a`, called `subject`, with `b`, called `other`."""
    row = next(r for r in view.rows("differences") if (r["a"], r["b"]) == (a["setting"], b))
    return _in_words(view, row, subject, other)


def _in_words(view: View, row: Row, subject: str, other: str) -> str:
    """Return the sentence for a row of differences, whose sides are `subject` and `other`."""
    (metric, title), *_ = view.metrics.items()
    if not row["is_sound"] or row[metric] is None:
        faults = view.scores_of(row["a"])["warnings"] + view.scores_of(row["b"])["warnings"]
        cause = f"a run is unsound ({faults[0]})" if faults else "there is no score"
        return f"{subject} cannot be compared with {other}, since {cause}."
    verb = {1: "is better than", -1: "is worse than", 0: "does not clearly differ from"}
    gain = with_interval(row, metric, "+.3f")
    return f"{subject} {verb[_sign(row, metric)]} {other}: {gain} in {title}."


def _sign(row: Row, metric: str) -> int:
    """Return 1 or -1 if the interval lies above or below zero, and 0 if it contains zero."""
    return int(row[f"{metric}_low"] > 0) - int(row[f"{metric}_high"] < 0)


def _by_rank(view: View, model: str | None) -> Iterator[str]:
    """Yield the ranks at which the Poincaré probe is ahead of or behind each other probe."""
    metric = next(iter(view.metrics))
    rows = [r for r in view.rows("by_rank") if r["model"] == model and r["is_sound"] and r[metric]]
    for probe in dict.fromkeys(row["b_probe"] for row in rows):
        parts = []
        for sign, verdict in (1, "ahead"), (-1, "behind"), (0, "not clearly different"):
            alike = (r for r in rows if (r["b_probe"], _sign(r, metric)) == (probe, sign))
            if ranks := [str(row["rank"]) for row in alike]:
                parts.append(f"{verdict} at rank{'s' if len(ranks) > 1 else ''} {listed(ranks)}")
        yield f"Against the {probe} probe, the Poincaré probe is {'; '.join(parts)}."


def _likelihood_findings(view: View, setting: str) -> Iterator[str]:
    """Yield the findings on a setting's selectivity and code length."""
    for row in (row for row in view.rows("selectivity") if row["setting"] == setting):
        yield (
            f"The best probe gets {row['control_accuracy']:.1%} of the control task's heads, "
            f"so its selectivity is {with_interval(row, 'selectivity')}."
            if row["is_sound"]
            else "There is no selectivity, since the run on the control task is unsound."
        )
    for row in (row for row in view.rows("codelength") if row["setting"] == setting):
        yield (
            f"Its online code compresses the training trees {row['compression']:.2f} times."
            if row["is_sound"]
            else "There is no compression, since the run for the code length is unsound."
        )
