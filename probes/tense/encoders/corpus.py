"""Reads the text that word vectors and autoencoders learn from, and stores it as word ids."""

import html
import json
import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice, pairwise
from pathlib import Path

import numpy as np
from tqdm import tqdm

from hyperbolic.probes.data.textfile import GB, Limit, open_input
from hyperbolic.probes.data.tokens import Tokenizer
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.hashes import array_hash, file_hash
from hyperbolic.probes.tense.labels.languages import Lang, Language, language
from hyperbolic.probes.tense.stages import Arrays, cached

LIMIT = Limit("a file of a corpus", 64 * GB)
SHORTEST, LONGEST = 5, 70
UNKNOWN = "<unk>"  # No real token equals this, because the tokenizer would split it.
_SAMPLE_LINES = 5
_JSON_LINE = re.compile(r'^\{\s*"', re.MULTILINE)  # as WikiExtractor writes
_ONE_JSON_VALUE = re.compile(r'\[\s*([\[{]\s*"|"([^"\\]|\\.)*"\s*(,|\]\s*$))|\{\s*\n\s*"')
_MARKUP = re.compile(r"<(\?xml|!doctype|html|mediawiki|page>)", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w{1,32};")
_IDS = re.compile(r"^(\S+\t){1,2}(?=\S[^\t]*$)")  # Leipzig's lines have one, and Tatoeba's two.
_READER_VERSION = 3  # It changes whenever the same files would give other words.


@dataclass(frozen=True)
class Corpus:
    """Tokenised text, in which sentence i has the word ids `tokens[offsets[i]:offsets[i + 1]]`.

    An id is an index into `words`, which starts with `UNKNOWN` and then descends by frequency.
    """

    words: list[str]
    tokens: Array
    offsets: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[list[str]]:
        for start, end in pairwise(self.offsets.tolist()):
            yield [self.words[number] for number in self.tokens[start:end].tolist()]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.tokens, minlength=len(self.words))

    @cached_property
    def fingerprint(self) -> str:
        return array_hash(self.tokens, self.offsets)

    def encode(self, tokens: Iterable[str]) -> list[int]:
        return [self.numbers.get(token, 0) for token in tokens]

    def limited(self, size: int, also: Iterable[str]) -> "Corpus":
        """Return the corpus with only its `size` commonest words and those of `also` as known."""
        kept = np.union1d(np.arange(min(size + 1, len(self.words))), [0, *self.encode(also)])
        renumber = np.zeros(len(self.words), np.int32)
        renumber[kept] = np.arange(len(kept))
        return Corpus([self.words[number] for number in kept], renumber[self.tokens], self.offsets)


def corpus_files(paths: Sequence[str | Path], limit: Limit = LIMIT) -> list[Path]:
    """Return the files in `paths`, with each folder replaced by the visible files below it.

    A file over the size limit is refused before anything reads or hashes it.
    """
    files = []
    for path in map(Path, paths):
        if not (found := sorted(_visible_files(path)) if path.is_dir() else [path]):
            raise InputError(f"the corpus folder {path} has no files")
        files += found
    for file in filter(Path.is_file, files):
        limit.check(file, file.stat().st_size)
    return files


def _visible_files(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(folder).parts):
            yield path


def read_corpus(paths: Sequence[str | Path], lang: Lang, most: int) -> Corpus:
    """Read the first `most` sentences of 5 to 70 tokens from plain text or WikiExtractor files."""
    files, definition = corpus_files(paths), language(lang)
    key = _READER_VERSION, file_hash(files), most, definition.code, *definition.spelling
    arrays = cached("corpus", key, lambda: _tokenise(files, definition, most))
    words = arrays["words"].tobytes().decode().split("\n")
    return Corpus(words, arrays["tokens"], arrays["offsets"])


def _tokenise(files: list[Path], definition: Language, most: int) -> Arrays:
    tokenizer = Tokenizer(definition.code, definition.spelling)
    word_ids = defaultdict[str, int](count().__next__)
    tokens, offsets = array("i"), array("q", [0])
    paragraphs = (_unescaped(paragraph) for file in files for paragraph in _paragraphs(file))
    sentences = (
        s for p in paragraphs for s in tokenizer.sentences(p) if SHORTEST <= len(s) <= LONGEST
    )
    for sentence in tqdm(islice(sentences, most), "reading the corpus", unit="sentence"):
        tokens.extend(map(word_ids.__getitem__, sentence))
        offsets.append(len(tokens))
    if not tokens:
        raise InputError(
            f"{files[0]}: the corpus has no sentence of {SHORTEST} to {LONGEST} tokens"
        )
    seen, as_read = list(word_ids), np.frombuffer(tokens, np.int32)
    by_count = np.argsort(-np.bincount(as_read), kind="stable")
    words = "\n".join([UNKNOWN, *(seen[number] for number in by_count)])
    return {
        "words": np.frombuffer(words.encode(), np.uint8),
        "tokens": (by_count.argsort().astype(np.int32) + 1)[as_read],
        "offsets": np.frombuffer(offsets, np.int64),
    }


def _unescaped(text: str) -> str:
    """Decode HTML entities, except those with no semicolon, as in a link's `&copy=1`."""
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _paragraphs(path: Path) -> Iterator[str]:
    """Yield a file's text without WikiExtractor's tags and titles, and without leading ids."""
    is_title = False
    with open_input(path, LIMIT) as file:
        start = "\n".join(line for _, line in islice(file.lines(), _SAMPLE_LINES)).strip()
        if _ONE_JSON_VALUE.match(start):
            raise InputError(f'{path} is JSON: write an object with a "text" on each line instead')
        if _MARKUP.match(start):
            raise InputError(
                f"{path} is XML or HTML, and a corpus is plain text: extract its text first, "
                "from a dump of Wikipedia with WikiExtractor"
            )
        is_json = bool(_JSON_LINE.search(start))
        for number, line in file.lines():
            if _JSON_LINE.match(line):
                yield from _text_of(line, f"{path}:{number}").splitlines()
            elif is_json and line.startswith(("//", "#")):
                continue
            elif re.fullmatch(r"1(\t[^\t]+){9}", line):
                raise InputError(f"{path}:{number}: this is a treebank, and a corpus is plain text")
            elif not (is_title or line.startswith(("<doc ", "</doc>"))):
                yield _IDS.sub("", line.rstrip())
            is_title = line.startswith("<doc ")


def _text_of(line: str, place: str) -> str:
    try:
        text = unicodedata.normalize("NFC", json.loads(line)["text"])
        text.encode()
    except UnicodeError as error:
        raise InputError(f"{place}: the text has half of a character: {error}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f'{place}: expected a JSON object with a "text"') from None
    return text
