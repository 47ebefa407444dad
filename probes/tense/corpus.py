"""The text that word vectors and autoencoders learn from, streamed into word numbers."""

import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice, pairwise
from pathlib import Path

import numpy as np
from tqdm import tqdm

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.storage import Array, array_hash, file_hash
from hyperbolic.probes.tense.languages import language
from hyperbolic.probes.tense.stages import Arrays, cached
from hyperbolic.probes.tense.tokens import Tokenizer
from hyperbolic.probes.textfile import encoding_fault, read_lines

SHORTEST, LONGEST = 5, 70
UNKNOWN = "<unk>"  # which the tokenizer would have cut up


@dataclass(frozen=True)
class Corpus:
    """Sentence i is `tokens[offsets[i]:offsets[i + 1]]`. Words go by frequency, UNKNOWN first."""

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
        """With only the `size` commonest words, and those of `also` that it has."""
        kept = np.union1d(np.arange(min(size + 1, len(self.words))), [0, *self.encode(also)])
        renumber = np.zeros(len(self.words), np.int32)
        renumber[kept] = np.arange(len(kept))
        return Corpus([self.words[number] for number in kept], renumber[self.tokens], self.offsets)


def corpus_files(paths: Sequence[str | Path]) -> list[Path]:
    """A folder stands for all files in it and below it."""
    files = []
    for path in map(Path, paths):
        found = sorted(p for p in path.rglob("[!.]*") if p.is_file()) if path.is_dir() else [path]
        if not found:
            raise InputError(f"the corpus folder {path} has no files")
        files += found
    return files


def read_corpus(paths: Sequence[str | Path], lang: str, most: int = 1_000_000) -> Corpus:
    """The first `most` sentences of 5 to 70 tokens in plain text or WikiExtractor's output."""
    files, table = corpus_files(paths), language(lang)
    key = file_hash(files), most, lang, table.before_moses, table.after_moses, table.contractions
    arrays = cached("corpus", key, lambda: _tokenise(files, lang, most))
    return Corpus(
        arrays["words"].tobytes().decode().split("\n"), arrays["tokens"], arrays["offsets"]
    )


def _tokenise(files: list[Path], lang: str, most: int) -> Arrays:
    tokenizer, numbers = Tokenizer(lang), defaultdict[str, int](count().__next__)
    tokens, offsets = array("i"), array("q", [0])
    paragraphs = (paragraph for file in files for paragraph in _paragraphs(file))
    sentences = (
        s for p in paragraphs for s in tokenizer.sentences(p) if SHORTEST <= len(s) <= LONGEST
    )
    for sentence in tqdm(islice(sentences, most), "reading the corpus", unit="sentence"):
        tokens.extend(map(numbers.__getitem__, sentence))
        offsets.append(len(tokens))
    if not tokens:
        raise InputError(
            f"{files[0]}: the corpus has no sentence of {SHORTEST} to {LONGEST} tokens"
        )
    seen, as_read = list(numbers), np.frombuffer(tokens, np.int32)
    by_count = np.argsort(-np.bincount(as_read), kind="stable")
    words = "\n".join([UNKNOWN, *(seen[number] for number in by_count)])
    return {
        "words": np.frombuffer(words.encode(), np.uint8),
        "tokens": (by_count.argsort().astype(np.int32) + 1)[as_read],
        "offsets": np.frombuffer(offsets, np.int64),
    }


def _paragraphs(path: Path) -> Iterator[str]:
    is_title = False
    for number, line in read_lines(path):
        if fault := encoding_fault(line):
            raise InputError(f"{path}:{number}: {fault}")
        if line.startswith('{"'):  # WikiExtractor's --json
            try:
                yield from json.loads(line)["text"].splitlines()
            except (ValueError, KeyError, AttributeError):
                raise InputError(f'{path}:{number}: expected a JSON object with a "text"') from None
        elif not (is_title or line.startswith(("<doc ", "</doc>"))):
            yield line
        is_title = line.startswith("<doc ")
