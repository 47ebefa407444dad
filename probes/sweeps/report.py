"""Builds the sections, tables and pictures of a sweep's HTML report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.report.page import Bullets, Part, Picture, Section, Table, report_files
from hyperbolic.probes.report.words import MOST_WORDS_SHOWN
from hyperbolic.probes.store.output_folder import OutputFolder
from hyperbolic.probes.structural.runs.folder import load_run
from hyperbolic.probes.structural.runs.pictures import example
from hyperbolic.probes.structural.scoring.intervals import RESAMPLES, Row
from hyperbolic.probes.structural.training.schedule import Overrides
from hyperbolic.probes.structural.user_classes import is_user_class
from hyperbolic.probes.sweeps import figures, findings
from hyperbolic.probes.sweeps.choice import BEST
from hyperbolic.probes.sweeps.glossary import glossary
from hyperbolic.probes.sweeps.tables import View, listed, model_names, treebank_name, views

_EXAMPLE_LENGTHS, _CODE_EXAMPLE_LENGTHS = (10, 20), (50, 300)
_USUAL_START = "as its tokenizer has it"

# Such a function returns the word vectors (words, width) that a setting reads on a split.
Vectors = Callable[[Row, str], Tensor]


def write_sweep_report(
    folder: Path,
    results: dict[str, Any],
    sentences: Mapping[str, Sequence[Sentence]],
    vectors: Vectors,
    formats: Sequence[str],
) -> None:
    """Write `report.html` into the folder, and each of its figures in the given formats."""
    config = results["config"]
    failed = Table("These runs failed. The same command tries them again.", results["failed"])
    sections = [
        Section("Findings", list(_findings(results))),
        Section("Failed runs", [failed] if failed.rows else []),
        Section("Terms", [Bullets(list(glossary(results)))]),
    ]
    for main, *others in views(results):
        name, shown = f"{_title(main.task)}, {main.loss} loss", sentences[main.split]
        sections += [
            Section(f"{name}: comparison", _comparison(main)),
            Section(f"{name}: settings", list(_settings(main))),
            Section(f"{name}: errors", _errors(main)),
            Section(f"{name}: sentences", list(_examples(main, folder, shown, vectors))),
        ]
        for view in others:
            parts = [Bullets(list(findings.of_view(view))), *_comparison(view)]
            sections.append(Section(f"{name}: {view.split_name}", parts))
    models = listed(model_names(config).values())
    title = f"Structural probes of {models} on {treebank_name(config)}"
    OutputFolder(folder).write(report_files(title, [*sections, _method(results)], formats))


def _title(task: str) -> str:
    return task if is_user_class(task) else task.capitalize()


def _findings(results: dict[str, Any]) -> Iterator[Part]:
    for task, sentences in results["findings"].items():
        if len(results["findings"]) > 1:
            yield f"The {task} task:"
        yield Bullets(sentences)
    faults = (warning.split(" is unsound: ") for warning in results["warnings"])
    rows = [{"run": run, "fault": fault} for run, fault in faults]
    caption = f"Unsound runs: {len({row['run'] for row in rows})} of {results['runs']}."
    yield Table(caption, rows, is_folded=True)


def _comparison(view: View) -> list[Part]:
    paired = "Each probe's score less that of the other, with paired intervals."
    by_rank = "The Poincaré probe at each rank, beside the others at its setting."
    return [
        _table(view, f"Scores on {view.split_name}, as means over seeds.", view.comparison()),
        _table(view, paired, view.differences()),
        Table("Across losses: each probe at its best under each loss.", view.between_losses()),
        _table(view, by_rank, view.by_rank()),
        _table(view, "The control task.", view.selectivity()),
        _table(view, "The online code of the training trees.", view.codelength()),
    ]


def _table(view: View, caption: str, rows: list[Row], is_folded: bool = False) -> Table:
    return Table(f"{caption} The loss is {view.loss}.", rows, is_folded)


def _settings(view: View) -> Iterator[Picture]:
    for axis in ("layer", "rank", "curvature"):
        if axis == "layer" or len(view.config[f"{axis}s"]) > 1:
            caption = (
                f"Scores on {view.split} by {axis}, with 95% intervals. "
                "A probe's other settings are those that were best on dev."
            )
            name = f"{view.file_prefix}-by-{axis}"
            yield Picture(name, caption, figures.along(axis, view))


def _errors(view: View) -> list[Part]:
    if not view.rows("breakdown"):
        return []
    caption = f"Each probe at its best setting, on {view.split}, by length in words."
    title = next(iter(view.metrics.values()))
    return [
        Picture(f"{view.file_prefix}-by-length", caption, figures.by_length(view)),
        _table(view, f"{title} by the length of the tree.", view.by_length(), True),
        _table(
            view, "The share of edges found, by the dependent's relation.", view.by_relation(), True
        ),
    ]


@torch.no_grad()
def _examples(
    view: View, folder: Path, sentences: Sequence[Sentence], vectors: Vectors
) -> Iterator[Part]:
    """Yield pictures of the best probe's output on example sentences, chosen by length alone."""
    best = view.compared[0]
    rows = [row for row in view.compared if (row["model"], row["role"]) == (best["model"], BEST)]
    is_code = sentences[0].is_code
    lengths = _CODE_EXAMPLE_LENGTHS if is_code else _EXAMPLE_LENGTHS
    where = ", except in the listings of code" if is_code else ""
    found = {w.start: (s, w) for s, w in (example(sentences, n) for n in lengths)}
    is_cut = any(len(sentence) > MOST_WORDS_SHOWN for sentence, _ in found.values())
    yield (
        f"The first {view.split} trees that are nearest to {listed(map(str, lengths))} "
        f"words, however well they went. The probe is {view.labels[best['setting']]}."
        + (f" Only the first {MOST_WORDS_SHOWN} words are drawn{where}." if is_cut else "")
    )
    probes = [load_run(folder / r["run"], probe=r["probe"], task=view.task).probe for r in rows]
    task = probes[0].get_task()

    def pictures(sentence: Sentence, words: slice) -> Iterator[Picture]:
        inputs = vectors(best, view.split)[words].float()
        yield from task.pictures(sentence, probes[0].answer(inputs).numpy())
        for row, probe in zip(rows, probes, strict=True):
            is_same_layer = row["layer"] == best["layer"]
            points = probe(inputs if is_same_layer else vectors(row, view.split)[words].float())
            if layout := task.layout(sentence, probe.space, points):
                whose = f" The probe is {view.labels[row['setting']]}."
                yield replace(layout, caption=layout.caption + whose)
                return

    for number, (sentence, words) in enumerate(found.values(), 1):
        for picture in pictures(sentence, words):
            yield replace(picture, name=f"{view.file_prefix}-sentence{number}{picture.name}")


def _left_to_the_recipe(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the text to show for each training option that the user did not set."""
    return {field.name: "the recipe's" for field in fields(Overrides) if not config[field.name]}


def _method(results: dict[str, Any]) -> Section:
    config = results["config"]
    files = [
        {
            "split": split,
            "file": ", ".join(Path(part["path"]).name for part in file.get("parts", [file])),
            "sentences": file["sentences"],
            "skipped": file["skipped"],
            "SHA-256": file["sha256"][:16],
        }
        for split, file in config["inputs"].items()
    ]
    models = [
        {"model": about["model"], "revision": about["model_revision"][:16]}
        | {"dtype": about["encoding"].get("dtype", "float32")}
        | {"start token": "added" if "start_token" in about["encoding"] else _USUAL_START}
        for about in config["models"]
        if about["model"]
    ]
    settings = [
        {"setting": name, "value": ", ".join(map(str, v)) if isinstance(v, list) else v}
        for name, v in (config | _left_to_the_recipe(config)).items()
        if name not in {"inputs", "models", "model", "model_revision", "encoding"}
    ]
    method = (
        f"{results['runs']} runs. Settings are chosen on dev, by the first metric, for each loss. "
        f"Intervals come from {RESAMPLES} resamples of the trees, the same for every "
        "probe. With several seeds, each resample also has an error for their mean, from Student's "
        "t. Nothing is corrected for the number of comparisons. results.csv has every run."
    )
    parts = [method, *results["notes"], Table("Models.", models), Table("Treebanks.", files)]
    return Section("Method", [*parts, Table("Settings.", settings, is_folded=True)])
