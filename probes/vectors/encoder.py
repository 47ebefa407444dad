"""Computes word vectors from the hidden states of a Hugging Face model.

`model.py` loads the model, and `features.py` caches the vectors that are made here.
"""

import logging
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from hyperbolic.probes.data.passages import Passage
from hyperbolic.probes.errors import InputError, cause_of, option
from hyperbolic.probes.vectors import batching
from hyperbolic.probes.vectors.batching import Batching
from hyperbolic.probes.vectors.conventions import Convention
from hyperbolic.probes.vectors.encoding import BERT_WINDOW
from hyperbolic.probes.vectors.layers import Call, Layers, find_layers, left_unchanged
from hyperbolic.probes.vectors.model import Model, quietly
from hyperbolic.probes.vectors.pieces import (
    Pieces,
    pool,
    special_pieces,
    split_by_wordpiece,
    split_passage,
    split_words,
    windows,
)
from hyperbolic.probes.vectors.products import fast_products

logger = logging.getLogger(__name__)

# A text is a sequence of sentences. Each is a sequence of words, which the model reads with spaces
# between them, or a passage, which the model reads as it was written.
Text = Sequence[Sequence[str] | Passage]


class Encoder(Model):
    """A Hugging Face model that turns sentences into one vector for each word and layer.

    The weights are loaded only when something is encoded. Layer 0 is the embeddings, and layer k is
    the output of k blocks. To cache the vectors, pass the encoder to `word_vectors`.

    Args:
        model: A model's folder, or its name on the hub. A name may end in `@REVISION`, which is a
            branch, a tag or a commit.
        device: The device on which the model runs.
        revision: The `revision` of an earlier encoder, to get exactly the same weights again.
        encoding: The options for loading the model and making its vectors.

    Raises:
        InputError: If the model cannot be found, or a folder's files do not match `revision`.
    """

    convention = Convention()  # Only an imported checkpoint sets a different convention.

    def encode(self, sentences: Text, layers: Sequence[int]) -> list[Tensor]:
        """Encode sentences without the cache. A word's vector is the mean over its subword pieces.

        Args:
            sentences: The words of each sentence, which are joined by spaces. Give a `Sentence`'s
                `passage` instead to encode its text as it was written.
            layers: The layers to return, which must have the same width.

        Returns:
            A float32 tensor (layers, words, width) on the CPU for each sentence.

        Raises:
            InputError: If a layer does not exist, or a sentence has no words.
        """
        found = self.vectors_of(sentences, range(len(sentences)), layers)
        if len(widths := {rows.shape[1] for first in found[:1] for rows in first}) > 1:
            raise InputError(f"these layers differ in width, {sorted(widths)}: ask for them apart")
        return list(map(torch.stack, found))

    @torch.no_grad()
    @quietly()
    def vectors_of(
        self, text: Text, numbers: Sequence[int], layers: Sequence[int]
    ) -> list[list[Tensor]]:
        """Encode some sentences of a text. The cache calls this for the sentences that it lacks.

        Args:
            text: The words or the passage of each sentence.
            numbers: The indices of the sentences to encode.
            layers: The layers to return, which may differ in width.

        Returns:
            For each of these sentences, a list with a float32 tensor (words, width) for each layer.
        """
        self.check_layers(layers)
        if not all(text[number] for number in numbers):
            raise InputError("a sentence has no words")
        before, after = self._special_pieces
        size = self._window - len(before) - len(after)
        split = [self._split(text[number]) for number in numbers]

        inputs: list[list[int]] = []
        # For each sentence, `rows` lists the inputs that cover it, and the positions in each input
        # of the pieces that its words average.
        rows: list[list[tuple[int, list[int]]]] = [[] for _ in split]
        for (ids, of_word), parts in zip(split, rows, strict=True):
            used = list(chain.from_iterable(of_word))  # These indices never fall.
            for seen, kept in windows(len(ids), size):
                # A window that lies within a long comment has no such piece, and is not run.
                if here := used[bisect_left(used, kept.start) : bisect_left(used, kept.stop)]:
                    parts.append((len(inputs), [at + len(before) - seen.start for at in here]))
                    inputs.append(before + ids[seen.start : seen.stop] + after)

        states: dict[int, list[Tensor]] = {}
        positions = dict(chain.from_iterable(rows))
        plan = self._batching(max(layers)) if len(inputs) > 1 else Batching()
        batch_size = batching.batch_pieces(self._input_device)
        for batch in plan.batches(list(map(len, inputs)), batch_size):
            hidden = self._states([inputs[i] for i in batch], layers)
            states |= {i: [h[at, positions[i]] for h in hidden] for at, i in enumerate(batch)}
        return [
            [
                pool(torch.cat([states[i][k] for i, _ in parts]), list(map(len, pieces.of_word)))
                for k in range(len(layers))
            ]
            for pieces, parts in zip(split, rows, strict=True)
        ]

    def _split(self, sentence: Sequence[str] | Passage) -> Pieces:
        if isinstance(sentence, Passage):
            return split_passage(self._tokenizer, sentence)
        pieces_of = split_by_wordpiece if self.convention.wordpiece_alone else split_words
        return Pieces.from_words(pieces_of(self._tokenizer, sentence))

    def piece_counts(self, words: Sequence[str], is_running_text: bool) -> list[int]:
        """Count the subword pieces of each word in a sentence.

        Args:
            words: The sentence's words.
            is_running_text: Whether to tokenise them as running text. If false, WordPiece gets each
                word whole, with its punctuation attached, as in Hewitt and Manning's code.

        Returns:
            The number of pieces of each word.
        """
        pieces_of = split_words if is_running_text else split_by_wordpiece
        return list(map(len, pieces_of(self._tokenizer, words)))

    def can_follow(self, convention: Convention) -> bool:
        """Check whether this model can be fed words in the way that other people's code fed them.

        Args:
            convention: How that code tokenised words, and which segment id it gave them.

        Returns:
            Whether the model has the tokenizer and the segment embedding that this needs.
        """
        is_wordpiece = type(self._tokenizer.backend_tokenizer.model).__name__ == "WordPiece"
        segments = getattr(self._text_config, "type_vocab_size", None) or 1
        return (is_wordpiece or not convention.wordpiece_alone) and convention.segment_id < segments

    @cached_property
    def variant(self) -> dict[str, Any]:
        """The settings besides the weights that change the vectors, for the cache's key.

        Settings at their defaults are left out. Computing this does not load the weights.
        """
        found = {"dtype": self.dtype, "start_token": self._start_token, "code": self.code_hash}
        found["window"] = self.encoding.window
        found = {name: value for name, value in found.items() if value not in {None, "float32"}}
        return found | self.convention.changes()

    @property
    def tolerance(self) -> float:
        """A generous bound on the relative error that rounding alone causes in a vector."""
        return 1e-3 if self.dtype == "float32" else 4e-2

    def release(self) -> None:
        """Free the weights. They are loaded again when they are next needed."""
        super().release()
        for name in "_layers", "_batchings":
            vars(self).pop(name, None)

    @property
    def _window(self) -> int:
        """The most pieces in one input, including the special tokens.

        Earlier runs, and probes that other code trained, keep BERT's longest window.
        """
        if (asked := self.encoding.window) is None:
            is_bert = self._text_config.model_type == "bert"
            is_limited = is_bert and self.version > 2 and self.convention == Convention()
            return min(self._positions, BERT_WINDOW) if is_limited else self._positions
        if asked > self._positions:
            raise InputError(
                f"{self.name} reads at most {self._positions} pieces at once, "
                f"so it cannot take {option('window', asked)}"
            )
        return asked

    @cached_property
    def _start_token(self) -> int | None:
        """The id of the token to put first if the model turns out to be a decoder, or None."""
        if self.encoding.start_token == "none" or self._config.is_encoder_decoder:
            return None
        if special_pieces(self._tokenizer)[0]:
            return None
        tokens = self._tokenizer.bos_token_id, self._tokenizer.eos_token_id
        return next((token for token in tokens if token is not None), None)

    @cached_property
    def _special_pieces(self) -> tuple[list[int], list[int]]:
        """The ids that go before and after each input.

        A decoder has a huge activation at its first position, so a start token keeps words off it.
        """
        before, after = special_pieces(self._tokenizer)
        if before or self.encoding.start_token == "none" or not self._is_causal():
            return before, after
        if self._start_token is None:
            logger.warning(f"{self.name} has no BOS or EOS token to start with")
            return before, after
        return [self._start_token], after

    def _is_causal(self) -> bool:
        """Return whether the state at the first position is independent of the later pieces."""
        first, *rest = self._trial_pieces
        one, other = (self._states([[first, *end]], [1])[0][0, 0] for end in (rest[:4], rest[-4:]))
        # The two need not be equal bit for bit, because a mixture of experts rounds differently
        # when later pieces are routed to other experts.
        return batching.is_near(one, other, self.tolerance / 4)

    @cached_property
    def _trial_pieces(self) -> list[int]:
        """Random piece ids for testing how the model behaves. They are the same each time."""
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
        """Return the batching that leaves this layer's vectors unchanged, testing it once."""
        if layer not in self._batchings:
            self._batchings[layer] = batching.find_batching(
                lambda inputs: self._states(inputs, [layer])[0], self._trial_pieces, self.tolerance
            )
        return self._batchings[layer]

    def _states(self, inputs: Sequence[Sequence[int]], layers: Sequence[int]) -> list[Tensor]:
        """Run one batch, and return each layer as a float32 CPU tensor (inputs, pieces, width)."""
        reader = Layers() if self.version == 0 and self._layers.is_shifted else self._layers
        if self.version < 2:
            reader = reader._replace(ends_with_output=False)
        states = [h.to("cpu", torch.float32) for h in reader.states(self._call(inputs), layers)]
        length = max(map(len, inputs))
        for layer, state in zip(layers, states, strict=True):
            if state.ndim != 3 or state.shape[1] < length:
                raise InputError(
                    f"layer {layer} of {self.name} has no vector for each piece, as when a model "
                    f"pools its positions: {length} pieces gave the shape {tuple(state.shape)}"
                )
            if self.dtype == "float16" and not state.isfinite().all():
                raise InputError(
                    f"layer {layer} of {self.name} overflows in float16: "
                    f"pass {option('dtype', 'bfloat16')}"
                )
        return [state[:, :length] for state in states]

    def _call(self, inputs: Sequence[Sequence[int]]) -> Call:
        """Pad the inputs into a batch, and return a function that runs the model on it."""
        model, rows = self._model, list(map(torch.tensor, inputs))
        # The padding is id 0, because the tokenizer's padding token may have no embedding.
        ids = nn.utils.rnn.pad_sequence(rows, True)
        mask = nn.utils.rnn.pad_sequence(list(map(torch.ones_like, rows)), True)
        ids, mask = ids.to(self._input_device), mask.to(self._input_device)

        tensors = {"input_ids": ids}
        if self._takes_mask:
            tensors["attention_mask"] = mask
        if self.convention.segment_id:
            tensors["token_type_ids"] = torch.full_like(ids, self.convention.segment_id)

        def call(**options: bool) -> Any:
            try:
                with left_unchanged(model), fast_products():
                    return model(**tensors, **options)
            except Exception as error:  # Each architecture raises different types.
                fault = f"{self.name} fails on {len(ids)} × {ids.shape[1]} pieces of text"
                raise InputError(f"{fault}: {cause_of(error)}") from error

        return call
