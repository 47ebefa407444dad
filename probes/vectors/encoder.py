"""Word vectors from the hidden states of a Hugging Face model."""

import logging
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from hyperbolic.probes.errors import InputError, cause_of, option
from hyperbolic.probes.vectors import batching
from hyperbolic.probes.vectors.batching import Batching
from hyperbolic.probes.vectors.conventions import Convention
from hyperbolic.probes.vectors.layers import Call, Layers, find_layers, left_unchanged
from hyperbolic.probes.vectors.model import Model, quietly
from hyperbolic.probes.vectors.pieces import (
    pool,
    special_pieces,
    split_by_wordpiece,
    split_words,
    windows,
)
from hyperbolic.probes.vectors.products import fast_products

logger = logging.getLogger(__name__)

Text = Sequence[Sequence[str]]  # sentences of words


class Encoder(Model):
    """A model by hub name or folder. Its weights are loaded only when something is encoded."""

    convention = Convention()  # Only a probe that other people's code trained has another.

    def encode(self, sentences: Text, layers: Sequence[int]) -> list[Tensor]:
        """For each sentence, the mean of each word's pieces: (layers, words, width) on the CPU."""
        found = self.vectors_of(sentences, range(len(sentences)), layers)
        if len(widths := {rows.shape[1] for own in found[:1] for rows in own}) > 1:
            raise InputError(f"these layers differ in width, {sorted(widths)}: ask for them apart")
        return list(map(torch.stack, found))

    @torch.no_grad()
    @quietly()
    def vectors_of(
        self, text: Text, numbers: Sequence[int], layers: Sequence[int]
    ) -> list[list[Tensor]]:
        self.check_layers(layers)
        if not all(text[number] for number in numbers):
            raise InputError("a sentence has no words")
        before, after = self._special_pieces
        size = self._positions - len(before) - len(after)
        pieces_of = split_by_wordpiece if self.convention.wordpiece_alone else split_words
        split = [pieces_of(self._tokenizer, text[number]) for number in numbers]

        inputs: list[list[int]] = []
        kept: list[list[tuple[int, slice]]] = [[] for _ in split]  # of which input, which pieces
        for words, own in zip(split, kept, strict=True):
            ids = list(chain.from_iterable(words))
            for seen, keep in windows(len(ids), size):
                shift = len(before) - seen.start
                own.append((len(inputs), slice(keep.start + shift, keep.stop + shift)))
                inputs.append(before + ids[seen.start : seen.stop] + after)

        states: dict[int, list[Tensor]] = {}
        plan = self._batching(max(layers)) if len(inputs) > 1 else Batching()
        batch_size = batching.batch_pieces(self._input_device)
        for batch in plan.batches(list(map(len, inputs)), batch_size):
            hidden = self._states([inputs[i] for i in batch], layers)
            states |= {i: [layer[at] for layer in hidden] for at, i in enumerate(batch)}
        return [
            [
                pool(torch.cat([states[i][k][span] for i, span in own]), list(map(len, words)))
                for k in range(len(layers))
            ]
            for words, own in zip(split, kept, strict=True)
        ]

    def piece_counts(self, words: Sequence[str], is_running_text: bool) -> list[int]:
        """Per word. Hewitt and Manning's words are not running text: no mark is split off first."""
        pieces_of = split_words if is_running_text else split_by_wordpiece
        return list(map(len, pieces_of(self._tokenizer, words)))

    def can_follow(self, convention: Convention) -> bool:
        """Whether the model has the WordPiece tokenizer and the segments that it asks for."""
        is_wordpiece = type(self._tokenizer.backend_tokenizer.model).__name__ == "WordPiece"
        segments = getattr(self._text_config, "type_vocab_size", None) or 1
        return (is_wordpiece or not convention.wordpiece_alone) and convention.segment_id < segments

    @cached_property
    def variant(self) -> dict[str, Any]:
        """All beside the weights that changes the vectors. It needs no weights."""
        found = {"dtype": self.dtype, "start_token": self._spare_start, "code": self.code_hash}
        found = {name: value for name, value in found.items() if value not in {None, "float32"}}
        return found | self.convention.changes()

    @property
    def tolerance(self) -> float:
        """How far rounding alone may move a vector, with room to spare."""
        return 1e-3 if self.dtype == "float32" else 4e-2

    def release(self) -> None:
        super().release()
        for name in "_layers", "_batchings":
            vars(self).pop(name, None)

    @cached_property
    def _spare_start(self) -> int | None:
        """The token that goes first if the model turns out to be a decoder."""
        if self.encoding.start_token == "none" or self._config.is_encoder_decoder:
            return None
        if special_pieces(self._tokenizer)[0]:
            return None
        tokens = self._tokenizer.bos_token_id, self._tokenizer.eos_token_id
        return next((token for token in tokens if token is not None), None)

    @cached_property
    def _special_pieces(self) -> tuple[list[int], list[int]]:
        """A decoder parks a huge activation at its first position, where no word should be."""
        before, after = special_pieces(self._tokenizer)
        if before or self.encoding.start_token == "none" or not self._is_causal():
            return before, after
        if self._spare_start is None:
            logger.warning(f"{self.name} has no BOS or EOS token to start with")
            return before, after
        return [self._spare_start], after

    def _is_causal(self) -> bool:
        first, *rest = self._trial_pieces
        one, other = (self._states([[first, *own]], [1])[0][0, 0] for own in (rest[:4], rest[-4:]))
        # Not bit for bit: a mixture of experts rounds differently when later pieces go elsewhere.
        return batching.is_near(one, other, self.tolerance / 4)

    @cached_property
    def _trial_pieces(self) -> list[int]:
        """Made up, and the same each time."""
        count = min(batching.TRIAL_PIECES, self._positions)
        generator = torch.Generator().manual_seed(0)
        return torch.randint(len(self._tokenizer) // 2, (count,), generator=generator).tolist()

    @cached_property
    @torch.no_grad()
    @quietly()
    def _layers(self) -> Layers:
        return find_layers(self._model, self._call([self._trial_pieces[:8]]), self.last_layer)

    @cached_property
    def _batchings(self) -> dict[int, Batching]:
        return {}

    def _batching(self, layer: int) -> Batching:
        if layer not in self._batchings:
            self._batchings[layer] = batching.find_batching(
                lambda inputs: self._states(inputs, [layer])[0], self._trial_pieces, self.tolerance
            )
        return self._batchings[layer]

    def _states(self, inputs: Sequence[Sequence[int]], layers: Sequence[int]) -> list[Tensor]:
        """For each layer (inputs, pieces, width), in float32 on the CPU."""
        reader = Layers() if self.version == 0 and self._layers.is_shifted else self._layers
        if self.version < 2:
            reader = reader._replace(ends_with_output=False)
        states = [own.to("cpu", torch.float32) for own in reader.states(self._call(inputs), layers)]
        length = max(map(len, inputs))
        for layer, own in zip(layers, states, strict=True):
            if own.ndim != 3 or own.shape[1] < length:
                raise InputError(
                    f"layer {layer} of {self.name} has no vector for each piece, as when a model "
                    f"pools its positions: {length} pieces gave the shape {tuple(own.shape)}"
                )
            if self.dtype == "float16" and not own.isfinite().all():
                raise InputError(
                    f"layer {layer} of {self.name} overflows in float16: "
                    f"pass {option('dtype', 'bfloat16')}"
                )
        return [own[:, :length] for own in states]

    def _call(self, inputs: Sequence[Sequence[int]]) -> Call:
        model, rows = self._model, list(map(torch.tensor, inputs))
        ids = nn.utils.rnn.pad_sequence(rows, True)  # A tokenizer's own pad may have no embedding.
        mask = nn.utils.rnn.pad_sequence(list(map(torch.ones_like, rows)), True)
        ids, mask = ids.to(self._input_device), mask.to(self._input_device)

        tensors = {"input_ids": ids, "attention_mask": mask}
        if self.convention.segment_id:
            tensors["token_type_ids"] = torch.full_like(ids, self.convention.segment_id)

        def call(**options: bool) -> Any:
            try:
                with left_unchanged(model), fast_products():
                    return model(**tensors, **options)
            except Exception as error:  # Each architecture has its own.
                fault = f"{self.name} fails on {len(ids)} × {ids.shape[1]} pieces of text"
                raise InputError(f"{fault}: {cause_of(error)}") from error

        return call
