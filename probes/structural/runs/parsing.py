"""From words to dependency trees, by a trained distance or head probe."""

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from hyperbolic.probes.data import documents
from hyperbolic.probes.data.sentences import Sentence, Word, as_conllu
from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.atomic import text_bytes, write_bytes
from hyperbolic.probes.store.devices import AUTO, model_device
from hyperbolic.probes.structural.runs.experiment import encoder_of
from hyperbolic.probes.structural.tasks import BUILTIN_TASKS
from hyperbolic.probes.structural.user_classes import names_of
from hyperbolic.probes.structural.runs.input_options import InputOptions
from hyperbolic.probes.structural.runs.input_options import stored_input_options
from hyperbolic.probes.structural.user_classes import Allowed
from hyperbolic.probes.structural.runs.folder import Run
from hyperbolic.probes.structural.runs.folder import load_run
from hyperbolic.probes.structural.scoring.scores import check_length
from hyperbolic.probes.structural.probes.registry import BUILTIN_PROBES
from hyperbolic.probes.structural.tasks import Depth
from hyperbolic.probes.structural.tasks import Distance
from hyperbolic.probes.vectors.encoder import Encoder
from hyperbolic.probes.vectors.features import word_vectors

_UNITS_PER_STEP, _MOST_DRAWN = 128, 30


def parse(
    run_folder: str | Path,
    sentences: Sequence[Sequence[str] | Sentence],
    *,
    depth: str | Path | None = None,
    device: str = AUTO,
    probe: Allowed = (),
    task: Allowed = (),
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> list[Sentence]:
    """Each sentence's tree. A distance probe's has its root from the folder `depth`, if given.

    A `Sentence` keeps all but its heads and relations. `probe` and `task` are as for `load_run`.
    """
    for number, words in enumerate(sentences, 1):
        if isinstance(words, str):
            raise InputError("each sentence must be a list of words: `read_words` splits text")
        check_length(len(words), f"sentence {number}")
    given = [
        s if isinstance(s, Sentence) else untagged(str(n), s) for n, s in enumerate(sentences, 1)
    ]

    def predictions(run: Run) -> Iterator[Array]:
        options = stored_input_options(run.results["config"], device_map, trust_remote_code)
        return _predictions(run, given, device, options)

    run = load_for(run_folder, ["distance", "head"], probe, task)
    resolved_task = run.probe.get_task()
    shown = tqdm(given, "parsing", unit="sentence", delay=2)
    found = ((s, own, _counts(s.forms)) for s, own in zip(shown, predictions(run), strict=True))
    if depth is None:
        return [resolved_task.tree(*one) for one in found]
    if not isinstance(resolved_task, Distance):
        raise InputError(f"a head probe finds its own roots: leave {option('depth')} out")
    depths = predictions(load_for(depth, ["depth"], probe, task))
    return [resolved_task.tree(*one, next(depths)) for one in found]


def load_for(
    folder: str | Path, wanted: Sequence[str], probe: Allowed = (), task: Allowed = ()
) -> Run:
    """A run whose probe must have one of the tasks `wanted`."""
    # `parse` may open two runs, and a class that the caller names may be meant for the other.
    run = load_run(folder, probe=[*names_of(probe), *BUILTIN_PROBES], task=[*names_of(task), *BUILTIN_TASKS])
    if not isinstance(run.probe.get_task(), tuple(type(BUILTIN_TASKS[name]) for name in wanted)):
        needed = f"a {wanted[0]} probe is needed" + "".join(f", or a {n} probe" for n in wanted[1:])
        raise InputError(f"{folder} holds a {run.probe.task} probe, where {needed}")
    return run


def predicted_roots(
    depth: str | Path,
    sentences: Sequence[Sequence[str]],
    device: str = AUTO,
    also_layers: Sequence[int] = (),
    trust_remote_code: bool = False,
) -> list[int]:
    """Each sentence's shallowest word, by the probe in the folder `depth`.

    Its layer's vectors are cached, and in the same pass those of `also_layers`.
    """
    run = load_for(depth, ["depth"])
    layer = run.results["config"]["layer"]
    encoder = _encoder(run, device, stored_input_options(run.results["config"], None, trust_remote_code))
    packed = word_vectors(sentences, encoder, sorted({layer, *also_layers}))[layer]
    return [
        int(Depth().decode(run.probe.answer(own).numpy(), _counts(words)))
        for words, own in zip(sentences, packed.split(list(map(len, sentences))), strict=True)
    ]


def untagged(name: str, forms: Sequence[str]) -> Sentence:
    words = (
        Word(form, "_", "PUNCT" if _is_mark(form) else "X", "_", {}, -1, "_") for form in forms
    )
    return Sentence(name, tuple(words))


def save_trees(sentences: Sequence[Sentence], path: str | Path) -> None:
    """As a picture if the name ends in .svg, .pdf or .png, and otherwise as CoNLL-U."""
    from hyperbolic.probes.report import arcs, files, words

    if Path(path).suffix.lower().lstrip(".") not in files.FORMATS:
        write_bytes(Path(path), text_bytes(as_conllu(sentences)))
    elif len(sentences) > _MOST_DRAWN or max(map(len, sentences)) > words.MOST_WORDS_SHOWN:
        raise InputError(
            f"a picture holds {_MOST_DRAWN} sentences of {words.MOST_WORDS_SHOWN} words at most; "
            f"these are {len(sentences)}, of up to {max(map(len, sentences))}"
        )
    else:
        files.save_figure(arcs.parses(sentences), Path(path))


def _counts(forms: Sequence[str]) -> Array:
    return np.array([not _is_mark(form) for form in forms])


def _is_mark(form: str) -> bool:
    return all(unicodedata.category(character)[0] == "P" for character in form)




def _encoder(run: Run, device: str, options: InputOptions) -> Encoder:
    if (encoder := encoder_of(run, model_device(device), options)) is None:
        raise InputError(f"the probe in {run.folder} names no model that could encode text")
    return encoder


def _predictions(
    run: Run, sentences: Sequence[Sentence], device: str, options: InputOptions
) -> Iterator[Array]:
    encoder, layer = _encoder(run, device, options), run.results["config"]["layer"]
    is_by_document = options.context == "document"
    units = documents.documents(sentences) if is_by_document else [[s] for s in sentences]
    for start in range(0, len(units), _UNITS_PER_STEP):
        step = units[start : start + _UNITS_PER_STEP]
        encoded = encoder.encode(list(map(documents.forms, step)), [layer])
        for unit, (vectors,) in zip(step, encoded, strict=True):
            as_stored = vectors.to(getattr(torch, options.cache_dtype))
            for own in as_stored.split(list(map(len, unit))):
                yield run.probe.answer(own).numpy()
