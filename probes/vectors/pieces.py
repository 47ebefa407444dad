"""Splits words into subword pieces, and pools the pieces' vectors back into word vectors.

It also cuts a text that is too long for the model into overlapping windows.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic.probes.data.passages import Passage
from hyperbolic.probes.errors import InputError


class Window(NamedTuple):
    """The pieces `seen` go through the model together, and the vectors of `kept` are used."""

    seen: range
    kept: range


class Pieces(NamedTuple):
    """The `ids` that a model reads, and for each word the indices of the ids that it averages."""

    ids: list[int]
    of_word: Sequence[Sequence[int]]

    @classmethod
    def from_words(cls, words: Sequence[Sequence[int]]) -> "Pieces":
        """Concatenate the piece ids of each word."""
        ends = accumulate(map(len, words), initial=0)
        return cls(list(chain.from_iterable(words)), [range(*pair) for pair in pairwise(ends)])


def split_passage(tokenizer: Any, passage: Passage) -> Pieces:
    """Tokenise a text as it was written, and match the pieces to the words by their characters.

    A piece between the words, such as indentation or a comment, is read by the model but belongs
    to no word. A word that the tokenizer drops gets the unknown token.

    A run of one repeated piece of white space between words is read once. Some tokenizers spell
    indentation one space at a time, which would fill half of the model's window with spaces.
    """
    starts, ends = zip(*passage.spans, strict=True)
    # The space after the last word only separates this sentence from the next.
    text = passage.text[: max(len(passage.text.rstrip(" ")), ends[-1])]
    ids: list[int] = []
    of_word: list[list[int]] = []

    def reach(word: int) -> None:
        """Give the unknown token to each word before this one that has no piece."""
        while len(of_word) < word:
            of_word.append([len(ids)])
            ids.append(_unknown(tokenizer, text[slice(*passage.spans[len(of_word) - 1])]))

    for piece_ids, start, end in _tokenised(tokenizer, text):
        words = range(bisect_right(ends, start), bisect_left(starts, end) if start < end else 0)
        reach(words.start)
        of_word += ([] for _ in range(len(of_word), words.stop))
        if not words:
            if text[start:end].strip() or ids[-len(piece_ids) :] != piece_ids:
                ids += piece_ids
            continue
        parts = _cut(tokenizer, piece_ids, [text[starts[word] : end] for word in words[1:]])
        for word, part in zip(words, parts, strict=True):
            # A word that has no part of a piece shares the piece with the word before it.
            of_word[word] += range(len(ids), len(ids) + len(part)) or [len(ids) - 1]
            ids += part
    reach(len(passage))
    return Pieces(ids, of_word)


def _cut(tokenizer: Any, ids: list[int], endings: Sequence[str]) -> list[list[int]]:
    """Cut a piece that spans several words, such as `):`, so that no two words share a vector.

    Args:
        tokenizer: The tokenizer.
        ids: The piece's ids, as `_tokenised` gives them.
        endings: For each word after the first, the piece's text from the start of that word.

    Returns:
        The ids of each word's part. The first word gets the whole piece if the vocabulary does not
        spell it in the text's characters, as a byte-level vocabulary does not outside ASCII.
    """
    if endings and (token := tokenizer.convert_ids_to_tokens(ids[0]))[1:].endswith(endings[0]):
        cuts = [0, *(len(token) - len(ending) for ending in endings), len(token)]
        split = tokenizer.backend_tokenizer.model.tokenize
        parts = [[piece.id for piece in split(token[a:b])] for a, b in pairwise(cuts)]
        if len(ids) == 1 and all(parts):
            return parts
    return [ids, *([] for _ in endings)]


def split_words(tokenizer: Any, words: Sequence[str]) -> list[list[int]]:
    """Give each word its piece ids; a word that the tokenizer drops gets the unknown token.

    The words are tokenised as running text, so that byte-level tokenizers see their spaces.
    """
    word_ends = [end - 1 for end in accumulate(len(word) + 1 for word in words)]
    pieces: list[list[int]] = [[] for _ in words]
    for ids, _, end in _tokenised(tokenizer, " ".join(words)):
        # A piece belongs to the word where it ends. A bare space ends in the word after it.
        pieces[min(bisect_left(word_ends, end), len(words) - 1)] += ids
    return [ids or [_unknown(tokenizer, form)] for form, ids in zip(words, pieces, strict=True)]


def _tokenised(tokenizer: Any, text: str) -> Iterator[tuple[list[int], int, int]]:
    """Yield each piece's id and offsets. Text that spells a special token gets several ids."""
    specials = _special_tokens(tokenizer)
    encoded = tokenizer(
        text,
        add_special_tokens=False,
        return_offsets_mapping=True,
        split_special_tokens=True,
        verbose=False,
    )
    for piece, (start, end) in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True):
        is_spelled = piece in specials and specials[piece] in text[start:end]
        yield _as_text(tokenizer, specials[piece]) if is_spelled else [piece], start, end


def _unknown(tokenizer: Any, form: str) -> int:
    """Return the id that stands for a word which the tokenizer drops."""
    if tokenizer.unk_token_id is None:
        raise InputError(f"the tokenizer drops {form!r} and has no unknown token")
    return int(tokenizer.unk_token_id)


@lru_cache(maxsize=4)
def _special_tokens(tokenizer: Any) -> dict[int, str]:
    """Return the special tokens by id. One of a single character is also ordinary text."""
    added = tokenizer.added_tokens_decoder.items()
    return {number: t.content for number, t in added if t.special and t.content[1:]}


def _as_text(tokenizer: Any, token: str) -> list[int]:
    """Spell out a special token that a word holds, which a Unigram vocabulary would match whole."""
    split = tokenizer.backend_tokenizer.model.tokenize
    return [piece.id for part in (token[:1], token[1:]) for piece in split(part)]


def split_by_wordpiece(tokenizer: Any, words: Sequence[str]) -> list[list[int]]:
    """Give each word its piece ids from the vocabulary, without normalising or pre-tokenising."""
    split = tokenizer.backend_tokenizer.model.tokenize
    return [
        [piece.id for part in word.split() for piece in split(part)] or [tokenizer.unk_token_id]
        for word in words
    ]


def special_pieces(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Return the ids that the tokenizer puts before and after a sentence, like [CLS] and [SEP]."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    ids, is_special = encoded["input_ids"], encoded["special_tokens_mask"]
    return ids[: is_special.index(0)], ids[len(ids) - is_special[::-1].index(0) :]


def windows(pieces: int, size: int) -> list[Window]:
    """Cover `pieces` with half-overlapping windows, keeping each piece where it is most central."""
    if pieces <= size:
        return [Window(range(pieces), range(pieces))]
    starts = [*range(0, pieces - size, max(size // 2, 1)), pieces - size]
    cuts = [0, *((starts[i] + size + starts[i + 1]) // 2 for i in range(len(starts) - 1)), pieces]
    return [
        Window(range(start, start + size), range(cuts[i], cuts[i + 1]))
        for i, start in enumerate(starts)
    ]


def pool(states: Tensor, pieces_per_word: Sequence[int]) -> Tensor:
    """Average the pieces of each word, from (..., pieces, width) to (..., words, width)."""
    counts = torch.tensor(pieces_per_word)
    sums = states.new_zeros(*states.shape[:-2], len(counts), states.shape[-1])
    return sums.index_add_(-2, torch.repeat_interleave(counts), states) / counts[:, None]
