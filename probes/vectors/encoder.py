"""Word vectors from the hidden states of a Hugging Face model."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.vectors.layers import find_blocks, hidden_states
from hyperbolic.probes.vectors.model import Model
from hyperbolic.probes.vectors.pieces import pool, special_pieces, split_words, windows

_BATCH_PIECES = 2048


class Encoder(Model):
    """A model by hub name or folder. Its weights are loaded only when something is encoded."""

    @torch.no_grad()
    def encode(self, sentences: Sequence[Sequence[str]], layers: Sequence[int]) -> list[Tensor]:
        """For each sentence, the mean of each word's pieces: (layers, words, width) on the CPU."""
        self.check_layers(layers)
        if not all(sentences):
            raise InputError("a sentence has no words")
        before, after = special_pieces(self._tokenizer)
        size = self._positions - len(before) - len(after)
        split = [split_words(self._tokenizer, words) for words in sentences]

        inputs: list[list[int]] = []
        kept: list[tuple[int, slice]] = []
        for sentence, words in enumerate(split):
            ids = [piece for word in words for piece in word]
            for seen, keep in windows(len(ids), size):
                inputs.append(before + ids[seen.start : seen.stop] + after)
                shift = len(before) - seen.start
                kept.append((sentence, slice(keep.start + shift, keep.stop + shift)))

        states: dict[int, Tensor] = {}
        by_length = sorted(range(len(inputs)), key=lambda i: -len(inputs[i]))
        for batch in _batches(by_length, lambda i: len(inputs[i])):
            hidden = self._hidden_states([inputs[i] for i in batch], layers)
            states.update(zip(batch, hidden.unbind(1), strict=True))

        parts: list[list[Tensor]] = [[] for _ in sentences]
        for i, (sentence, span) in enumerate(kept):
            parts[sentence].append(states[i][:, span])
        counts = ([len(pieces) for pieces in words] for words in split)
        return [pool(torch.cat(part, 1), n) for part, n in zip(parts, counts, strict=True)]

    def vectors_of(
        self, text: Sequence[Sequence[str]], numbers: Sequence[int], layers: Sequence[int]
    ) -> list[Tensor]:
        return self.encode([text[number] for number in numbers], layers)

    def piece_counts(self, words: Sequence[str], is_running_text: bool) -> list[int]:
        """Per word. Hewitt and Manning's words are not running text: no mark is split off first."""
        if is_running_text:
            return list(map(len, split_words(self._tokenizer, words)))
        split = self._tokenizer.backend_tokenizer.model.tokenize
        return [sum(len(split(part)) for part in word.split()) for word in words]

    def release(self) -> None:
        super().release()
        vars(self).pop("_blocks", None)

    @cached_property
    def _blocks(self) -> Sequence[nn.Module]:
        return find_blocks(self._model, self.last_layer, self.device)

    def _hidden_states(self, inputs: list[list[int]], layers: Sequence[int]) -> Tensor:
        """(layers, inputs, pieces, width). Padding goes on the right, where it moves nothing."""
        pad = partial(nn.utils.rnn.pad_sequence, batch_first=True)
        rows = [torch.tensor(ids) for ids in inputs]
        run = partial(
            self._model,
            input_ids=pad(rows, padding_value=self._tokenizer.pad_token_id or 0).to(self.device),
            attention_mask=pad([torch.ones_like(row) for row in rows]).to(self.device),
        )
        return hidden_states(run, self._blocks, layers).cpu()


def _batches(longest_first: list[int], length: Callable[[int], int]) -> Iterator[list[int]]:
    start = 0
    while start < len(longest_first):
        count = max(_BATCH_PIECES // length(longest_first[start]), 1)
        yield longest_first[start : start + count]
        start += count
