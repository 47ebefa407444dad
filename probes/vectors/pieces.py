"""Splits words into subword pieces, and pools the pieces' vectors back into word vectors.

It also cuts a text that is too long for the model into overlapping windows.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic.probes.errors import InputError


class Window(NamedTuple):
    """The pieces `seen` go through the model together, and the vectors of `kept` are used."""

    seen: range
    kept: range


def split_words(tokenizer: Any, words: Sequence[str]) -> list[list[int]]:
    """Give each word its piece ids; a word that the tokenizer drops gets the unknown token.

    The words are tokenised as running text, so that byte-level tokenizers see their spaces.
    """
    text, specials = " ".join(words), _special_tokens(tokenizer)
    encoded = tokenizer(
        text,
        add_special_tokens=False,
        return_offsets_mapping=True,
        split_special_tokens=True,
        verbose=False,
    )
    word_ends = [end - 1 for end in accumulate(len(word) + 1 for word in words)]
    pieces: list[list[int]] = [[] for _ in words]
    for piece, (start, end) in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True):
        # A piece belongs to the word where it ends. A bare space ends in the word after it.
        word = min(bisect_left(word_ends, end), len(words) - 1)
        is_spelled = piece in specials and specials[piece] in text[start:end]
        pieces[word] += _as_text(tokenizer, specials[piece]) if is_spelled else [piece]
    for form, word_pieces in zip(words, pieces, strict=True):
        if not word_pieces:
            if tokenizer.unk_token_id is None:
                raise InputError(f"the tokenizer drops {form!r} and has no unknown token")
            word_pieces.append(tokenizer.unk_token_id)
    return pieces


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
