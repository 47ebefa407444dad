"""Small helpers that the tests of the probes share."""

import csv
import json

from hyperbolic import probes

# A sweep with the first flags has one run for each layer, and with the second just one run.
FLAT = "--probes", "euclidean", "--controls", "none"
ONE_RUN = *FLAT, "--layers", 1


def row(id, form="w", head=0, upos="X", xpos="_"):
    return f"{id}\t{form}\t_\t{upos}\t{xpos}\t_\t{head}\tdep\t_\t_\n"


def sentence(parents, punctuation=()):
    """Return a tree whose words all differ, and whose relations are a, b and c in turn."""
    words = (
        probes.Word(f"w{at}", "_", "PUNCT" if at in punctuation else "X", "_", {}, -1, "_")
        for at in range(len(parents))
    )
    relations = ["abc"[at % 3] if parent >= 0 else "root" for at, parent in enumerate(parents)]
    return probes.Sentence("s", tuple(words)).with_tree(parents, relations)


def read_csv(path, **options):
    return list(csv.DictReader(path.read_text("utf-8").splitlines(keepends=True), **options))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def modification_times(sweep_folder):
    return {
        path: path.stat().st_mtime_ns for path in sorted(sweep_folder.glob("runs/*/results.json"))
    }
