"""Reads the `results.json` of a run, a sweep or a tense study, and tells which it is."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.output_folder import RESULTS

RUN, SWEEP, TENSE_STUDY = "run", "sweep", "tense study"
MANIFEST = "sweep.json"
_KINDS = {"epochs": RUN, "compared": SWEEP, "encoders": TENSE_STUDY}  # by a key that only it has


def read_results(folder: Path, kind: str, version: int, needed: Iterable[str]) -> dict[str, Any]:
    """`needed` are the keys that the caller reads, such as "config.layer"."""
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
        raise InputError(f"{folder} holds a {found}, not a {kind}{runs * (found == SWEEP)}")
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
