"""What a sweep's report shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.report.page import Picture, Section, Table, report_files
from hyperbolic.probes.store.output_folder import OutputFolder
from hyperbolic.probes.structural.names import as_file_name, find_task, is_users
from hyperbolic.probes.structural.pictures import example
from hyperbolic.probes.structural.runs import load_run
from hyperbolic.probes.sweeps import figures, intervals
from hyperbolic.probes.sweeps.jobs import Entries
from hyperbolic.probes.sweeps.tables import View, views

_EXAMPLE_LENGTHS = 10, 20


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
            name, shown = task if is_users(task) else task.capitalize(), sentences[main.split]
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
    for axis in ("layer", "rank", "curvature"):
        if axis == "layer" or len(view.config[f"{axis}s"]) > 1:
            caption = (
                f"Scores on {view.split} by {axis}, with 95% intervals. "
                "A probe's other settings are those that were best on dev."
            )
            yield Picture(
                f"{as_file_name(view.task)}-by-{axis}", caption, figures.along(axis, view)
            )


def _errors(view: View) -> list[str | Table | Picture]:
    if not view.rows("breakdown"):
        return []
    name, caption = f"{as_file_name(view.task)}-by-length", f"On {view.split}, by length in words."
    return [
        Picture(name, caption, figures.by_length(view)),
        Table("The share of edges found, by the dependent's relation.", view.by_relation(), True),
    ]


def _examples(
    view: View, folder: Path, sentences: Sequence[Sentence], entries: Entries
) -> Iterator[str | Picture]:
    task, rows = find_task(view.task), [row for row in view.compared if not row["untrained"]]
    yield (
        f"The first {view.split} sentences of about {' and '.join(map(str, _EXAMPLE_LENGTHS))} "
        f"words, however well they went. The probe is {view.labels[rows[0]['setting']]}."
    )
    probes = [load_run(folder / r["run"], probe=r["probe"], task=view.task).probe for r in rows]

    def pictures(sentence: Sentence, words: slice) -> Iterator[Picture]:
        for row, probe in zip(rows, probes, strict=True):
            vectors = entries[False, row["layer"]][view.split].read()[words]
            if probe is probes[0]:
                yield from task.pictures(sentence, probe.answer(vectors).numpy())
            if layout := task.layout(sentence, probe.space, probe(vectors).detach()):
                whose = f" The probe is {view.labels[row['setting']]}."
                yield replace(layout, caption=layout.caption + whose)
                return

    found = {w.start: (s, w) for s, w in (example(sentences, n) for n in _EXAMPLE_LENGTHS)}
    for number, (sentence, words) in enumerate(found.values(), 1):
        for picture in pictures(sentence, words):
            yield replace(picture, name=f"{as_file_name(view.task)}-sentence{number}{picture.name}")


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
        f"{results['runs']} runs. Each probe's best setting is chosen on dev, by the first "
        f"metric. Intervals come from {intervals.RESAMPLES} resamples of the sentences, the same "
        "for every probe, and leave out the spread over seeds. results.csv has every run."
    )
    tables = Table("Treebanks.", files), Table("Settings.", settings, is_folded=True)
    return Section("Method", [method, *results["notes"], *tables])
