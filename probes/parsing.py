"""From text to dependency trees, by a trained distance probe."""

import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from conllu import Metadata, Token, TokenList
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order
from tqdm import tqdm

from hyperbolic.probes.devices import model_device
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.experiment import encoder_of
from hyperbolic.probes.metrics import check_length, shallowest_words, spanning_edges
from hyperbolic.probes.runs import Run, load_run
from hyperbolic.probes.storage import Array, text_bytes, write_bytes
from hyperbolic.probes.textfile import encoding_fault, read_lines
from hyperbolic.probes.treebank import Sentence, Word, read_treebank

_SENTENCES_PER_STEP, _MOST_DRAWN = 128, 30
_FILE_NAME = re.compile(r"\S+\.(txt|tok|conll[ux]?|gz|xz|bz2)|\.{0,2}/\S+", re.IGNORECASE)


def read_words(text_or_file: str, kind: str | None = None, lang: str = "en") -> list[list[str]]:
    """Sentences of words. `kind` is "text", "tokens" (a sentence a line) or "treebank".

    By default a file holds tokens, or a treebank if its name says so, and anything else is text.
    """
    if is_file := os.path.exists(text_or_file):  # noqa: PTH110 (Path would raise on a long text)
        kind = kind or ("treebank" if ".conll" in Path(text_or_file).name.lower() else None)
    elif _FILE_NAME.fullmatch(text_or_file) or kind == "treebank":
        raise InputError(f"{text_or_file}: no such file")
    if kind == "treebank":
        return [sentence.forms for sentence in read_treebank(text_or_file).sentences]
    name = text_or_file if is_file else "the text"
    literal = enumerate(unicodedata.normalize("NFC", text_or_file).splitlines(), 1)
    lines = _checked(read_lines(Path(name)) if is_file else literal, name)
    if kind == "text" or not (kind or is_file):
        from hyperbolic.probes.tense.tokens import Tokenizer

        tokenizer = Tokenizer(lang)
        sentences = [words for line in lines for words in tokenizer.sentences_as_written(line)]
    else:
        sentences = [words for line in lines if (words := line.split())]
        if not kind and (doubt := _doubt(sentences)):
            print(f"{name} is read as tokens; if it is {doubt}", file=sys.stderr)
    if not sentences:
        raise InputError(f"{name} has no words")
    return sentences


def parse(
    run_folder: str | Path,
    sentences: Sequence[Sequence[str]],
    *,
    depth: str | Path | None = None,
    device: str = "auto",
) -> list[Sentence]:
    """Each sentence's tree, rooted by the probe in the folder `depth`, or else at its centre."""
    for number, words in enumerate(sentences, 1):
        if isinstance(words, str):
            raise InputError("each sentence must be a list of words: `read_words` splits text")
        check_length(len(words), f"sentence {number}")
    chosen = model_device(device)
    distances = _predictions(_load(run_folder, "distance"), sentences, chosen)
    depths = None if depth is None else _predictions(_load(depth, "depth"), sentences, chosen)
    return [
        tree_of(str(number), words, next(distances), next(depths) if depths else None)
        for number, words in enumerate(tqdm(sentences, "parsing", unit="sentence", delay=2), 1)
    ]


def tree_of(name: str, forms: Sequence[str], distances: Array, depths: Array | None) -> Sentence:
    """The spanning tree that UUAS scores. Each punctuation mark hangs from its nearest word."""
    is_mark = np.array([all(unicodedata.category(c)[0] == "P" for c in form) for form in forms])
    counts = ~is_mark | is_mark.all()
    root = shallowest_words(distances[:, counts].sum(1) if depths is None else depths, counts)
    _, i, j = spanning_edges(distances[None], counts[None])
    graph = coo_array((np.ones(len(i)), (i, j)), shape=distances.shape).tocsr()
    parents = breadth_first_order(graph, int(root), directed=False)[1]
    parents[~counts] = np.where(counts, distances[~counts], np.inf).argmin(1)
    parents[root] = -1
    words = []
    for form, mark, parent in zip(forms, is_mark, parents.tolist(), strict=True):
        relation = "root" if parent < 0 else "punct" if mark else "dep"
        words.append(Word(form, "_", "PUNCT" if mark else "X", "_", {}, parent, relation))
    return Sentence(name, tuple(words))


def as_conllu(sentences: Iterable[Sentence]) -> str:
    def token(number: int, word: Word) -> Token:
        tags = {"lemma": word.lemma, "upos": word.upos, "xpos": word.xpos}
        link = {"head": word.parent + 1, "deprel": word.relation, "deps": None, "misc": None}
        return Token(id=number, form=word.form, **tags, feats=dict(word.features) or None, **link)

    return "".join(
        TokenList(
            [token(number, word) for number, word in enumerate(sentence.words, 1)],
            Metadata(sent_id=sentence.id, text=" ".join(sentence.forms)),
        ).serialize()
        for sentence in sentences
    )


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


def _doubt(sentences: Sequence[Sequence[str]]) -> str | None:
    """What else a file of tokens looks like. A pipe has no name that would tell."""
    if any(len(row) == 10 and row[0] == "1" and row[6].isdecimal() for row in sentences):
        return "a treebank, pass --input treebank"
    if any(re.fullmatch(r"\w{4,}[.!?]", words[-1]) for words in sentences):
        return "raw text, pass --input text"
    return None


def _checked(lines: Iterable[tuple[int, str]], name: str) -> Iterator[str]:
    for number, line in lines:
        if fault := encoding_fault(line):
            raise InputError(f"{name}:{number}: {fault}")
        yield line


def _load(folder: str | Path, task: str) -> Run:
    run = load_run(folder)
    if run.probe.task != task:
        raise InputError(f"{folder} holds a {run.probe.task} probe, where a {task} probe is needed")
    return run


def _predictions(
    run: Run, sentences: Sequence[Sequence[str]], device: torch.device
) -> Iterator[Array]:
    if (encoder := encoder_of(run, device)) is None:
        raise InputError(f"the probe in {run.folder} names no model that could encode text")
    layer = run.results["config"]["layer"]
    for start in range(0, len(sentences), _SENTENCES_PER_STEP):
        for vectors in encoder.encode(sentences[start : start + _SENTENCES_PER_STEP], [layer]):
            yield run.probe.answer(vectors[0]).numpy()
