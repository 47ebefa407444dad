"""From words to dependency trees, by a trained distance probe."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from hyperbolic.probes.data.sentences import Sentence, Word, as_conllu
from hyperbolic.probes.data.spanning import spanning_trees
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.atomic import text_bytes, write_bytes
from hyperbolic.probes.store.devices import AUTO, model_device
from hyperbolic.probes.structural.classic import PROBES
from hyperbolic.probes.structural.experiment import encoder_of
from hyperbolic.probes.structural.names import TASKS, Named, find_task
from hyperbolic.probes.structural.runs import Allowed, Run, load_run
from hyperbolic.probes.structural.scores import check_length
from hyperbolic.probes.structural.tree_tasks import Depth
from hyperbolic.probes.vectors.encoder import Encoder
from hyperbolic.probes.vectors.features import word_vectors

_SENTENCES_PER_STEP, _MOST_DRAWN = 128, 30


def parse(
    run_folder: str | Path,
    sentences: Sequence[Sequence[str] | Sentence],
    *,
    depth: str | Path | None = None,
    device: str = AUTO,
    probe: Allowed = (),
    task: Allowed = (),
) -> list[Sentence]:
    """Each sentence's tree, rooted by the probe in the folder `depth`, or else at its centre.

    A `Sentence` keeps all but its heads and relations. `probe` and `task` are as for `load_run`.
    """
    for number, words in enumerate(sentences, 1):
        if isinstance(words, str):
            raise InputError("each sentence must be a list of words: `read_words` splits text")
        check_length(len(words), f"sentence {number}")
    given = [
        s if isinstance(s, Sentence) else untagged(str(n), s) for n, s in enumerate(sentences, 1)
    ]

    def predictions(folder: str | Path, wanted: str) -> Iterator[Array]:
        run = load_for(folder, wanted, probe, task)
        return _predictions(run, [sentence.forms for sentence in given], model_device(device))

    distances = predictions(run_folder, "distance")
    depths = None if depth is None else predictions(depth, "depth")
    return [
        with_tree(sentence, next(distances), next(depths) if depths else None)
        for sentence in tqdm(given, "parsing", unit="sentence", delay=2)
    ]


def load_for(folder: str | Path, wanted: str, probe: Allowed = (), task: Allowed = ()) -> Run:
    """A run whose probe must have the task `wanted`."""
    run = load_run(folder, probe=_with(probe, *PROBES), task=_with(task, *TASKS))
    if not isinstance(find_task(found := run.probe.task), type(TASKS[wanted])):
        raise InputError(f"{folder} holds a {found} probe, where a {wanted} probe is needed")
    return run


def predicted_roots(
    depth: str | Path,
    sentences: Sequence[Sequence[str]],
    device: str = AUTO,
    also_layers: Sequence[int] = (),
) -> list[int]:
    """Each sentence's shallowest word, by the probe in the folder `depth`.

    Its layer's vectors are cached, and in the same pass those of `also_layers`.
    """
    run = load_for(depth, "depth")
    layer = run.results["config"]["layer"]
    encoder = _encoder(run, model_device(device))
    packed = word_vectors(sentences, encoder, sorted({layer, *also_layers}))[layer]
    return [
        int(Depth().decode(run.probe.answer(own).numpy(), ~np.array(list(map(_is_mark, words)))))
        for words, own in zip(sentences, packed.split(list(map(len, sentences))), strict=True)
    ]


def untagged(name: str, forms: Sequence[str]) -> Sentence:
    words = (
        Word(form, "_", "PUNCT" if _is_mark(form) else "X", "_", {}, -1, "_") for form in forms
    )
    return Sentence(name, tuple(words))


def with_tree(sentence: Sentence, distances: Array, depths: Array | None) -> Sentence:
    """The spanning tree that UUAS scores. Each punctuation mark hangs from its nearest word."""
    is_mark = np.array(list(map(_is_mark, sentence.forms)))
    counts = ~is_mark | is_mark.all()
    root = Depth().decode(distances.sum(1, where=counts) if depths is None else depths, counts)
    parents = spanning_trees(distances[None], counts[None], root[None])[0]
    for word in np.flatnonzero(~counts):
        parents[word] = np.where(counts, distances[word], np.inf).argmin()
    words = (
        word._replace(parent=parent, relation="root" if parent < 0 else "punct" if mark else "dep")
        for word, mark, parent in zip(sentence.words, is_mark, parents.tolist(), strict=True)
    )
    return replace(sentence, words=tuple(words))


def save_trees(sentences: Sequence[Sentence], path: str | Path) -> None:
    """As a picture if the name ends in .svg, .pdf or .png, and otherwise as CoNLL-U."""
    from hyperbolic.probes.report import files, trees

    if Path(path).suffix.lower().lstrip(".") not in files.FORMATS:
        write_bytes(Path(path), text_bytes(as_conllu(sentences)))
    elif len(sentences) > _MOST_DRAWN or max(map(len, sentences)) > trees.MOST_WORDS_SHOWN:
        raise InputError(
            f"a picture holds {_MOST_DRAWN} sentences of {trees.MOST_WORDS_SHOWN} words at most; "
            f"these are {len(sentences)}, of up to {max(map(len, sentences))}"
        )
    else:
        files.save_figure(trees.parses(sentences), Path(path))


def _is_mark(form: str) -> bool:
    return all(unicodedata.category(character)[0] == "P" for character in form)


def _with(given: Allowed, *ours: str) -> list[Named]:
    """A name may be meant for the other of the two runs."""
    return [*([given] if isinstance(given, str | type) else given), *ours]


def _encoder(run: Run, device: torch.device) -> Encoder:
    if (encoder := encoder_of(run, device)) is None:
        raise InputError(f"the probe in {run.folder} names no model that could encode text")
    return encoder


def _predictions(
    run: Run, sentences: Sequence[Sequence[str]], device: torch.device
) -> Iterator[Array]:
    encoder, layer = _encoder(run, device), run.results["config"]["layer"]
    for start in range(0, len(sentences), _SENTENCES_PER_STEP):
        for vectors in encoder.encode(sentences[start : start + _SENTENCES_PER_STEP], [layer]):
            yield run.probe.answer(vectors[0]).numpy()
