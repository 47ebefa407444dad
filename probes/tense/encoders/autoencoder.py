"""Recurrent sentence autoencoders. A batch holds sentences of one length, so none is padded."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hyperbolic.probes.store import Array
from hyperbolic.probes.tense.encoders.corpus import Corpus

CELLS = {"srn": nn.RNN, "lstm": nn.LSTM}
# Small inputs keep tanh nearly linear, so that a word does not wipe out those before it.
_INPUT_SCALES = {"srn": 0.1, "lstm": 0.3}
_LONGEST_MEMORY = 40  # in words, of an LSTM's unit at the start
_ROWS = 256  # at a time, outside training


def length_buckets(lengths: Array, size: int) -> Iterator[Array]:
    """Batches of up to `size` indices, each of one length, in the order given within a length."""
    for length in np.unique(lengths):
        (indices,) = np.nonzero(lengths == length)
        yield from np.array_split(indices, -(-len(indices) // size))


class Autoencoder(nn.Module):
    """The encoder reads backwards. Its last state is the sentence vector, and the decoder's first.

    Both take their words from one table, against which the decoder also scores the next word.
    """

    shares: Tensor

    def __init__(self, cell: str, corpus: Corpus, size: int) -> None:
        super().__init__()
        self.end = len(corpus.words)  # the number of the mark that follows a sentence
        self.embedding = nn.Embedding(self.end + 1, size, sparse=True)
        self.encoder = CELLS[cell](size, size, batch_first=True)
        self.decoder = CELLS[cell](size, size, batch_first=True)
        self.output = nn.Linear(size, size)
        self.input_scale = _INPUT_SCALES[cell]
        counts = torch.from_numpy(np.append(corpus.counts, len(corpus)) + 1)
        self.register_buffer("shares", (counts / counts.sum()).float(), persistent=False)

    @torch.no_grad()
    def start(self, word_vectors: Array) -> None:
        """Half of each word's vector stays random, so that like words can be told apart."""
        table, size = self.embedding.weight, self.embedding.embedding_dim
        known = functional.pad(torch.from_numpy(word_vectors), (0, 0, 0, 1))
        table.copy_(functional.normalize(functional.normalize(table) + known) * size**0.5)
        nn.init.eye_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        if isinstance(self.encoder, nn.LSTM):
            _spread_memories(self.encoder)
            _spread_memories(self.decoder)
        else:  # A rotation forgets nothing, and the decoder's turns it back.
            rotation = nn.init.orthogonal_(self.encoder.get_parameter("weight_hh_l0"))
            self.decoder.get_parameter("weight_hh_l0").copy_(rotation.T)

    def encode(self, sentences: Tensor) -> Tensor:
        """Turn word numbers (batch, length) into sentence vectors (batch, size)."""
        return self._encode(self.embedding(self._with_end(sentences)))

    @torch.no_grad()
    def sentence_vectors(self, sentences: Sequence[Sequence[int]]) -> Array:
        device = self.embedding.weight.device
        vectors = np.empty((len(sentences), self.embedding.embedding_dim), np.float32)
        for batch in length_buckets(np.array([len(s) for s in sentences]), _ROWS):
            words = torch.tensor([sentences[at] or [0] for at in batch], device=device)
            vectors[batch] = self.encode(words).cpu().numpy()
        return vectors

    def forward(self, sentences: Tensor) -> Tensor:
        """The mean loss per word, in a softmax over the words of this batch alone.

        They sample the vocabulary, so each counts by the inverse of its chance to be there.
        """
        words, places = self._with_end(sentences).unique(return_inverse=True)
        table, shares = self.embedding(words), self.shares[words]
        embedded = functional.embedding(places, table)
        queries = self._decode(self._encode(embedded), embedded[:, :-1])
        chances = -torch.expm1(places.numel() * torch.log1p(-shares))
        scores = functional.linear(queries, table, (shares / chances).log())
        return functional.cross_entropy(scores.flatten(0, 1), places.flatten())

    @torch.no_grad()
    def reconstruction(self, batches: Sequence[Tensor]) -> dict[str, float]:
        """Each word is chosen from the whole vocabulary, given the true words before it.

        The shuffled vectors come from other sentences, nearly always of the same length.
        """
        vectors = torch.cat([self.encode(words) for words in batches])
        truth, report = torch.cat([words.flatten() for words in batches]), dict[str, float]()
        for prefix, given in ("", vectors), ("shuffled_", vectors.roll(1, 0)):
            pairs = zip(given.split([len(words) for words in batches]), batches, strict=True)
            queries = torch.cat(
                [self._decode(v, self.embedding(words))[:, :-1].flatten(0, 1) for v, words in pairs]
            )
            right = loss = 0.0
            for rows, words in zip(queries.split(_ROWS), truth.split(_ROWS), strict=True):
                scores = functional.linear(rows, self.embedding.weight, self.shares.log())
                right += (scores.argmax(1) == words).sum().item()
                loss += functional.cross_entropy(scores, words, reduction="sum").item()
            report |= {f"{prefix}accuracy": right / len(truth), f"{prefix}loss": loss / len(truth)}
        return report

    def _with_end(self, sentences: Tensor) -> Tensor:
        return functional.pad(sentences, (0, 1), value=self.end)

    def _encode(self, embedded: Tensor) -> Tensor:
        states: Tensor = self.encoder(embedded.flip(1) * self.input_scale)[0]
        return states[:, -1]

    def _decode(self, vectors: Tensor, embedded: Tensor) -> Tensor:
        """(batch, length + 1, size): what to look for in the table, for each word and the end."""
        first, size = vectors[None].contiguous(), vectors.shape[1]
        # An LSTM's output gate starts half open, so its cell holds about twice what it shows.
        state = (first, 2 * first) if isinstance(self.decoder, nn.LSTM) else first
        later = self.decoder(embedded * self.input_scale, state)[0]
        states = functional.rms_norm(torch.cat([vectors[:, None], later], 1), [size])
        queries: Tensor = self.output(states) * (2 / size**0.5)
        return queries


def _spread_memories(lstm: nn.RNNBase) -> None:
    """Each unit starts with its own span of memory (after Tallec and Ollivier, 2018)."""
    nn.init.zeros_(lstm.get_parameter("bias_hh_l0"))
    admit, keep, _, _ = nn.init.zeros_(lstm.get_parameter("bias_ih_l0")).chunk(4)
    keep.uniform_(1, _LONGEST_MEMORY).log_()
    admit.copy_(-keep / 2)  # so that long memories are no louder than short ones
