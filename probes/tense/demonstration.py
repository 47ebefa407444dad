"""Runs `hyperbolic tense demo`, a small study on sentences from the synthetic grammar."""

from pathlib import Path
from typing import Any

from hyperbolic.probes.data.synthetic import NOTE, cached_synthetic_treebank
from hyperbolic.probes.data.treebank import read_treebank
from hyperbolic.probes.store.atomic import text_bytes
from hyperbolic.probes.store.devices import AUTO
from hyperbolic.probes.store.output_folder import OutputFolder, new_run_folder
from hyperbolic.probes.tense.settings import BAGS, TenseSettings
from hyperbolic.probes.tense.study import run

SETTINGS = TenseSettings(
    (*BAGS, "lstm", "untrained-lstm"), dims=(20, 40, 60), recurrent_dims=(64,), epochs=6
)


def demo(
    out: str | Path | None = None, *, device: str = AUTO, overwrite: bool = False
) -> tuple[Path, dict[str, Any]]:
    """Run a small tense study on synthetic sentences, which needs no download.

    Args:
        out: The folder for the results. By default it is a new folder under `runs/`.
        device: The device of the recurrent encoders: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        overwrite: Whether to replace the results that are already in `out`.

    Returns:
        The folder, and the results as `run` returns them.
    """
    folder = new_run_folder("tense-demo") if out is None else Path(out)
    files = cached_synthetic_treebank({"probing": 3000, "text": 6000})
    corpus = files["text"].with_suffix(".txt")
    lines = (" ".join(s.forms) + "\n" for s in read_treebank(files["text"]).sentences)
    OutputFolder(corpus.parent).write({corpus.name: text_bytes("".join(lines))})
    options: dict[str, Any] = {"device": device, "overwrite": overwrite, "note": NOTE}
    return folder, run(files["probing"], "en", folder, SETTINGS, corpus=corpus, **options)
