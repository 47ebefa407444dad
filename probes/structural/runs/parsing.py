"""Parses sentences into dependency trees with a trained distance probe or head probe."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from hyperbolic.probes.data import documents
from hyperbolic.probes.data.sentences import Sentence, as_conllu, is_punctuation, untagged
from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.atomic import text_bytes, write_bytes
from hyperbolic.probes.store.devices import AUTO, model_device
from hyperbolic.probes.structural.probes.registry import BUILTIN_PROBES
from hyperbolic.probes.structural.runs.experiment import encoder_of
from hyperbolic.probes.structural.runs.folder import Run, load_run
from hyperbolic.probes.structural.runs.input_options import InputOptions, stored_input_options
from hyperbolic.probes.structural.scoring.scores import check_length
from hyperbolic.probes.structural.tasks import BUILTIN_TASKS, Depth, Distance, Head
from hyperbolic.probes.structural.user_classes import Allowed, names_of
from hyperbolic.probes.vectors.encoder import Encoder
from hyperbolic.probes.vectors.features import word_vectors

# The model encodes this many sentences or documents per call, and a picture holds this many trees.
_TEXTS_PER_BATCH, _MAX_DRAWN = 128, 30
_OTHER_PICTURES = {"bmp", "eps", "gif", "jpeg", "jpg", "ps", "tif", "tiff", "webp"}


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
    """Predict the dependency tree of each sentence.

    Args:
        run_folder: The run folder of a distance probe or a head probe.
        sentences: The sentences, each as a list of words or as a `Sentence`. A `Sentence` keeps
            everything except its heads and relations.
        depth: The run folder of a depth probe, which chooses the roots of a distance probe's trees.
            By default the root is the word that is nearest to all the others.
        device: The device of the model: "auto", "cpu", "cuda" or "cuda:N".
        probe: The custom probe classes that the runs may import, as for `load_run`.
        task: The custom task classes that the runs may import, as for `load_run`.
        device_map: How transformers spreads the model over devices, such as "auto".
        trust_remote_code: Whether transformers may run code that comes with the model.

    Returns:
        The sentences with their predicted heads and relations.

    Raises:
        InputError: If a sentence is a string or is too long, or a run has the wrong task or names
            no model.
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
    progress = tqdm(given, "parsing", unit="sentence", delay=2)
    found = (
        (s, predicted, _is_scored(s))
        for s, predicted in zip(progress, predictions(run), strict=True)
    )
    if depth is None:
        return [resolved_task.tree(*arguments) for arguments in found]
    if not isinstance(resolved_task, Distance):
        raise InputError(f"a head probe finds its own roots: leave {option('depth')} out")
    depths = predictions(load_for(depth, ["depth"], probe, task))
    return [resolved_task.tree(*arguments, next(depths)) for arguments in found]


def load_for(
    folder: str | Path, wanted: Sequence[str], probe: Allowed = (), task: Allowed = ()
) -> Run:
    """Load a run, and raise `InputError` unless its task is, or extends, one of `wanted`."""
    # `parse` may open two runs, and a class that the caller names may be meant for the other.
    run = load_run(
        folder, probe=[*names_of(probe), *BUILTIN_PROBES], task=[*names_of(task), *BUILTIN_TASKS]
    )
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
    """Return the index of each sentence's shallowest word, by the probe in the folder `depth`.

    The vectors of the probe's layer are cached. Those of `also_layers` are cached in the same pass
    of the model, for a caller that will need them.
    """
    run = load_for(depth, ["depth"])
    layer = run.results["config"]["layer"]
    encoder = _encoder(
        run, device, stored_input_options(run.results["config"], None, trust_remote_code)
    )
    packed = word_vectors(sentences, encoder, sorted({layer, *also_layers}))[layer]
    return [
        int(Depth().decode(run.probe.answer(vectors).numpy(), _non_punctuation_mask(words)))
        for words, vectors in zip(sentences, packed.split(list(map(len, sentences))), strict=True)
    ]


def save_trees(sentences: Sequence[Sentence], path: str | Path) -> None:
    """Write trees to a file, as CoNLL-U or as a picture.

    Args:
        sentences: The trees, such as those that `parse` returns.
        path: The file to write. It is a picture if its name ends in .svg, .pdf or .png.

    Raises:
        InputError: If the name is that of another kind of picture, or if a picture would have over
            30 sentences, a sentence of over 60 words, or over 400 lines of code.
    """
    from hyperbolic.probes.report import arcs, files, listing, words

    check_picture_format(path)
    if Path(path).suffix.lower().lstrip(".") not in files.FORMATS:
        write_bytes(Path(path), text_bytes(as_conllu(sentences)))
    elif len(sentences) <= _MAX_DRAWN and any(sentence.is_code for sentence in sentences):
        files.save_figure(listing.parses(sentences), Path(path))
    elif len(sentences) > _MAX_DRAWN or max(map(len, sentences)) > words.MOST_WORDS_SHOWN:
        raise InputError(
            f"a picture holds {_MAX_DRAWN} sentences of {words.MOST_WORDS_SHOWN} words at most; "
            f"these are {len(sentences)}, of up to {max(map(len, sentences))}"
        )
    else:
        files.save_figure(arcs.parses(sentences), Path(path))


def check_picture_format(path: str | Path) -> None:
    """Refuse the name of a picture that cannot be drawn, so that no CoNLL-U is written there."""
    if Path(path).suffix.lower().lstrip(".") in _OTHER_PICTURES:
        raise InputError(f"{path} must end in .svg, .pdf or .png to hold a picture")


def _is_scored(sentence: Sentence) -> Array:
    """Mark the words that are not punctuation. In code the tags decide, as `.` is an operator."""
    if sentence.is_code:
        return np.array([not word.is_punctuation for word in sentence.words])
    return _non_punctuation_mask(sentence.forms)


def _non_punctuation_mask(forms: Sequence[str]) -> Array:
    return np.array([not is_punctuation(form) for form in forms])


def _encoder(run: Run, device: str, options: InputOptions) -> Encoder:
    if (encoder := encoder_of(run, model_device(device), options)) is None:
        raise InputError(f"the probe in {run.folder} names no model that could encode text")
    return encoder


def _predictions(
    run: Run, sentences: Sequence[Sentence], device: str, options: InputOptions
) -> Iterator[Array]:
    """Yield the probe's prediction for each sentence, encoding the text in batches."""
    encoder, layer = _encoder(run, device, options), run.results["config"]["layer"]
    task, is_by_document = run.probe.get_task(), options.context == "document"
    texts = documents.documents(sentences) if is_by_document else [[s] for s in sentences]
    for start in range(0, len(texts), _TEXTS_PER_BATCH):
        batch = texts[start : start + _TEXTS_PER_BATCH]
        is_as_written = options.spacing == "written"
        encoded = encoder.encode([documents.text(text, is_as_written) for text in batch], [layer])
        for text, (vectors,) in zip(batch, encoded, strict=True):
            # The vectors are rounded as the cache rounded those that the probe was trained on.
            as_stored = vectors.to(getattr(torch, options.cache_dtype))
            for rows in as_stored.split(list(map(len, text))):
                if options.join_documents and isinstance(task, Head):
                    # This probe has learned to attach a sentence's root to an added zero vector.
                    joined = run.probe.answer(torch.nn.functional.pad(rows, (0, 0, 0, 1)))
                    yield task.without_added_root(joined.numpy())
                else:
                    yield run.probe.answer(rows).numpy()
