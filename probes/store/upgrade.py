"""Brings the results that any release stored up to the form that this release writes.

The readers of run folders and of tense studies call these functions first, so no other code needs
to know that a key may be missing. When a release adds a key to a run's config, the value that older
runs imply goes into `_RUN_CONFIG`. Only the copy in memory changes, and never the stored file.

Caches are not upgraded: an entry in an older form is simply made again. For pickled probes, see
`structural/__init__.py`.
"""

from typing import Any

# These are the values that a run had if its config lacks the key.
_RUN_CONFIG = {
    "normalize": "none",
    "cache_dtype": "float32",
    "context": "sentence",
    "join_documents": False,
    "spacing": "spaces",
    "control_seed": None,
    "loss": None,  # `load_run` fills in the task's loss, which is "l1" for the distance task.
}
_LANGUAGES = {"en": "English", "es": "Spanish", "fr": "French", "it": "Italian", "de": "German"}


def upgrade_run(results: dict[str, Any]) -> dict[str, Any]:
    """Return a run's results with every key that loading and evaluating the run need.

    Args:
        results: The content of the run's `results.json`.

    Returns:
        A copy with the missing keys filled in. `ENCODER_VERSION` in `vectors/model.py` explains
        the versions of the encoder. A run that has no `checksums` opens unchecked.
    """
    config = results["config"]
    encoder: dict[str, Any] = {"encoding": {}, "encoder_version": 1 if "encoding" in config else 0}
    return {"checksums": {}} | results | {"config": _RUN_CONFIG | encoder | config}


def upgrade_tense_study(results: dict[str, Any]) -> dict[str, Any]:
    """Return a tense study's results with its language's name and a verdict on each probe.

    Args:
        results: The content of the study's `results.json`.

    Returns:
        A copy in which each entry of `summary` has `is_sound` and `warnings`.
    """
    lang = results["config"]["lang"]
    config = {"language": _LANGUAGES.get(lang, lang)} | results["config"]
    summary = [_with_verdict(entry, results["encoders"]) for entry in results["summary"]]
    return results | {"config": config, "summary": summary}


def _with_verdict(summary: dict[str, Any], runs: list[dict[str, Any]]) -> dict[str, Any]:
    """A study that stored no verdict averaged over all runs, so one failed run spoils a summary."""
    if "is_sound" in summary:
        return summary
    runs = [r for r in runs if (r["name"], r["probe"]) == (summary["name"], summary["probe"])]
    warnings = []
    if any(run["accuracy"] <= run["majority"] for run in runs):
        warnings.append("does not beat the majority")
    if not all(run["reconstruction"]["uses_vector"] for run in runs if "reconstruction" in run):
        warnings.append("reads an autoencoder that hardly uses its sentence vector")
    return summary | {"is_sound": not warnings, "warnings": warnings}
