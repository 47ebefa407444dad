"""What a sweep's report shows."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from hyperbolic.probes.features import Entry
from hyperbolic.probes.output_folder import OutputFolder
from hyperbolic.probes.pictures import example
from hyperbolic.probes.report import trees
from hyperbolic.probes.report.page import Picture, Section, Table, report_files
from hyperbolic.probes.runs import load_run
from hyperbolic.probes.sweeps import figures
from hyperbolic.probes.sweeps.analysis import BEST, RESAMPLES, Row
from hyperbolic.probes.sweeps.tables import View, views
from hyperbolic.probes.treebank import Sentence

_EXAMPLE_LENGTHS = 10, 20

Entries = Mapping[tuple[bool, int], Mapping[str, Entry]]


def write_sweep_report(
    folder: Path,
    results: dict[str, Any],
    sentences: Mapping[str, Sequence[Sentence]],
    entries: Entries,
    formats: Sequence[str],
) -> None:
    config = results["config"]
    failed = Table("These runs failed. The same command tries them again.", results["failed"])
    sections = [Section("Failed runs", [failed] if failed.rows else [])]
    for task in config["tasks"]:
        for main, *others in filter(None, [views(results, task)]):
            name, shown = task.capitalize(), sentences[main.split]
            sections += [
                Section(f"{name}: comparison", _comparison(main)),
                Section(f"{name}: settings", list(_settings(main))),
                Section(f"{name}: errors", _errors(main)),
                Section(f"{name}: sentences", list(_examples(main, folder, shown, entries))),
                *(Section(f"{name}: {view.split_name}", _comparison(view)) for view in others),
            ]
    title = f"Structural probes of {Path(config['model'] or 'own features').name}"
    OutputFolder(folder).write(report_files(title, [*sections, _method(results)], formats))


def _comparison(view: View) -> list[str | Table | Picture]:
    scores = "the mean over seeds, its 95% interval, and ± the seeds' standard deviation"
    return [
        Table(f"On {view.split_name}: {scores}.", view.comparison()),
        *view.clip_share(),
        Table("Differences, with paired 95% intervals.", view.differences()),
    ]


def _settings(view: View) -> Iterator[Picture]:
    best = [row for row in view.compared if row["role"] == BEST]
    for axis in ("layer", "rank", "curvature"):
        if axis == "layer" or len(view.config[f"{axis}s"]) > 1:
            caption = (
                f"Scores on {view.split} by {axis}, with 95% intervals. "
                "A probe's other settings are those that were best on dev."
            )
            figure = figures.along(axis, view.rows("summary"), best)
            yield Picture(f"{view.task}-by-{axis}", caption, figure)


def _errors(view: View) -> list[str | Table | Picture]:
    if not (rows := view.rows("breakdown")):
        return []
    caption = f"On {view.split}, by length in words."
    figure = figures.by_length(rows, view.compared, view.labels)
    return [
        Picture(f"{view.task}-by-length", caption, figure),
        Table("The share of edges found, by the dependent's relation.", view.by_relation(), True),
    ]


def _examples(
    view: View, folder: Path, sentences: Sequence[Sentence], entries: Entries
) -> Iterator[str | Picture]:
    best = view.compared[0]
    curved = next((row for row in view.compared if row["probe"] == "poincare"), None)
    yield (
        f"The first {view.split} sentences of about {' and '.join(map(str, _EXAMPLE_LENGTHS))} "
        f"words, however well they went. The probe is {view.labels[best['setting']]}."
    )

    def probe_and_vectors(row: Row, words: slice) -> tuple[Any, torch.Tensor]:
        vectors = entries[False, row["layer"]][view.split].read()[words]
        return load_run(folder / row["run"]).probe, vectors

    found = {
        words.start: (s, words) for s, words in (example(sentences, n) for n in _EXAMPLE_LENGTHS)
    }
    for number, (sentence, words) in enumerate(found.values(), 1):
        probe, vectors = probe_and_vectors(best, words)
        predicted = probe.answer(vectors).numpy()
        name, caption = f"{view.task}-sentence{number}", f"Sentence {sentence.id}."
        yield Picture(name, caption, trees.prediction(sentence, predicted))
        if view.task == "distance":
            maps = trees.heat_maps(sentence, predicted)
            yield Picture(f"{name}-distances", "Its path lengths.", maps)
        if view.task == "distance" and curved:
            probe, vectors = probe_and_vectors(curved, words)
            caption = (
                f"The sentence in the Poincaré disc ({view.labels[curved['setting']]}). Geodesics "
                "are blue for edges found, dashed for wrong ones, and grey for missed ones."
            )
            caption += " The layout only approximates the probe's distances." * (curved["rank"] > 2)
            disc = trees.disc(sentence, probe(vectors).detach(), probe.c)
            yield Picture(f"{name}-disc", caption, disc)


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
    settings = [
        {"setting": name, "value": ", ".join(map(str, v)) if isinstance(v, list) else v}
        for name, v in config.items()
        if name != "inputs"
    ]
    method = (
        f"{results['runs']} runs. Each probe's best setting is chosen on dev, by UUAS or root "
        f"accuracy. Intervals come from {RESAMPLES} resamples of the sentences, the same for every "
        "probe, and leave out the spread over seeds. results.csv has every run."
    )
    tables = Table("Treebanks.", files), Table("Settings.", settings, is_folded=True)
    return Section("Method", [method, *results["notes"], *tables])
