"""Reads the `results.json` of a run, a sweep or a tense study, and checks which of them it is."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.output_folder import RESULTS

RUN, SWEEP, TENSE_STUDY = "run", "sweep", "tense study"
MANIFEST = "sweep.json"
# Each kind of results is recognised by a key that only it has.
_KINDS = {"epochs": RUN, "compared": SWEEP, "encoders": TENSE_STUDY}


def read_results(folder: Path, kind: str, version: int, needed: Iterable[str]) -> dict[str, Any]:
    """Return a folder's results as they are stored. `upgrade.py` fills in what older ones lack.

    Args:
        folder: The folder that holds `results.json`.
        kind: The expected kind of results: `RUN`, `SWEEP` or `TENSE_STUDY`.
        version: The format that the caller reads.
        needed: The keys that must be present, with dots for nesting, such as "config.layer".

    Raises:
        InputError: If the file is missing or damaged, or is of another kind or format.
    """
    path, runs = folder / RESULTS, f": its runs are the folders in {folder / 'runs'}"
    if not path.is_file():
        if (folder / MANIFEST).exists():
            raise InputError(f"{folder} holds an unfinished sweep, not a {kind}{runs}")
        raise InputError(f"{folder} is not a {kind} folder: it has no {RESULTS}")
    try:
        results = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if (found := next((_KINDS[key] for key in _KINDS if key in results), kind)) != kind:
        raise InputError(f"{folder} holds a {found}, not a {kind}{runs if found == SWEEP else ''}")
    if results.get("format", version) != version:
        raise InputError(
            f"{folder} has format {results['format']}, and this version reads format {version}: "
            "upgrade hyperbolic"
        )
    for name in "format", *needed:
        within = results
        for key in name.split("."):
            if not isinstance(within, dict) or key not in within:
                raise InputError(f"{path} is damaged: {name} is missing")
            within = within[key]
    return results
