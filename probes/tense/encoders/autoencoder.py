"""Defines the recurrent sentence autoencoders.

A batch holds sentences of one length, so it needs no padding.
"""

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
_LONGEST_MEMORY = 40  # An LSTM's unit starts with a memory of at most about this many words.
_CHUNK = 256  # This many rows are processed at a time outside training.


def length_buckets(lengths: Array, size: int) -> Iterator[Array]:
    """Yield batches of up to `size` indices of equal length, keeping their order in a length."""
    for length in np.unique(lengths):
        (indices,) = np.nonzero(lengths == length)
        yield from np.array_split(indices, -(-len(indices) // size))


class Autoencoder(nn.Module):
    """An encoder that reads a sentence backwards, and a decoder that reconstructs it.

    The encoder's last state is the sentence vector, and is also the decoder's first state. Both
    share one embedding table, against which the decoder also scores the next word.
    """

    shares: Tensor  # the relative frequency of each word and of the end token

    def __init__(self, cell: str, corpus: Corpus, size: int) -> None:
        super().__init__()
        self.end = len(corpus.words)  # the id of the end-of-sentence token
        self.embedding = nn.Embedding(self.end + 1, size, sparse=True)
        self.encoder = CELLS[cell](size, size, batch_first=True)
        self.decoder = CELLS[cell](size, size, batch_first=True)
        self.output = nn.Linear(size, size)
        self.input_scale = _INPUT_SCALES[cell]
        counts = torch.from_numpy(np.append(corpus.counts, len(corpus)) + 1)
        self.register_buffer("shares", (counts / counts.sum()).float(), persistent=False)

    @torch.no_grad()
    def start(self, word_vectors: Array) -> None:
        """Initialise the weights, given pretrained word vectors (words, size).

        Half of each word's embedding stays random, so that similar words can be told apart.
        """
        table, size = self.embedding.weight, self.embedding.embedding_dim
        known = functional.pad(torch.from_numpy(word_vectors), (0, 0, 0, 1))
        table.copy_(functional.normalize(functional.normalize(table) + known) * size**0.5)
        nn.init.eye_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        if isinstance(self.encoder, nn.LSTM):
            _chrono_initialise(self.encoder)
            _chrono_initialise(self.decoder)
        else:  # A rotation forgets nothing, and the decoder starts with its inverse.
            rotation = nn.init.orthogonal_(self.encoder.get_parameter("weight_hh_l0"))
            self.decoder.get_parameter("weight_hh_l0").copy_(rotation.T)

    def encode(self, sentences: Tensor) -> Tensor:
        """Turn word ids (batch, length) into sentence vectors (batch, size)."""
        return self._encode(self.embedding(self._with_end(sentences)))

    @torch.no_grad()
    def sentence_vectors(self, sentences: Sequence[Sequence[int]]) -> Array:
        """Turn lists of word ids, of any lengths, into vectors (sentences, size)."""
        device = self.embedding.weight.device
        vectors = np.empty((len(sentences), self.embedding.embedding_dim), np.float32)
        for batch in length_buckets(np.array([len(s) for s in sentences]), _CHUNK):
            words = torch.tensor([sentences[at] or [0] for at in batch], device=device)
            vectors[batch] = self.encode(words).cpu().numpy()
        return vectors

    def forward(self, sentences: Tensor) -> Tensor:
        """Return the mean loss per word, by a sampled softmax over the words of this batch.

        Each word is weighted by the inverse of its probability of occurring in a batch.
        """
        words, inverse = self._with_end(sentences).unique(return_inverse=True)
        table, frequencies = self.embedding(words), self.shares[words]
        embedded = functional.embedding(inverse, table)
        queries = self._decode(self._encode(embedded), embedded[:, :-1])
        inclusion = -torch.expm1(inverse.numel() * torch.log1p(-frequencies))
        scores = functional.linear(queries, table, (frequencies / inclusion).log())
        return functional.cross_entropy(scores.flatten(0, 1), inverse.flatten())

    @torch.no_grad()
    def reconstruction(self, batches: Sequence[Tensor]) -> dict[str, float]:
        """Return the accuracy and loss of reconstruction, from true and from shuffled vectors.

        Each word is predicted from the whole vocabulary, given the true words before it. The
        shuffled vectors come from other sentences, nearly always of the same length.
        """
        vectors = torch.cat([self.encode(words) for words in batches])
        truth, report = torch.cat([words.flatten() for words in batches]), dict[str, float]()
        for prefix, given in ("", vectors), ("shuffled_", vectors.roll(1, 0)):
            pairs = zip(given.split([len(words) for words in batches]), batches, strict=True)
            queries = torch.cat(
                [self._decode(v, self.embedding(words))[:, :-1].flatten(0, 1) for v, words in pairs]
            )
            right = loss = 0.0
            for rows, words in zip(queries.split(_CHUNK), truth.split(_CHUNK), strict=True):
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
        """Return queries (batch, length + 1, size) that score each word and the end token."""
        first, size = vectors[None].contiguous(), vectors.shape[1]
        # An LSTM's output gate starts half open, so its cell is about twice its hidden state.
        state = (first, 2 * first) if isinstance(self.decoder, nn.LSTM) else first
        later = self.decoder(embedded * self.input_scale, state)[0]
        states = functional.rms_norm(torch.cat([vectors[:, None], later], 1), [size])
        queries: Tensor = self.output(states) * (2 / size**0.5)
        return queries


def _chrono_initialise(lstm: nn.RNNBase) -> None:
    """Give each unit a random span of memory, after Tallec and Ollivier (2018)."""
    nn.init.zeros_(lstm.get_parameter("bias_hh_l0"))
    input_gate, forget_gate, _, _ = nn.init.zeros_(lstm.get_parameter("bias_ih_l0")).chunk(4)
    forget_gate.uniform_(1, _LONGEST_MEMORY).log_()
    input_gate.copy_(-forget_gate / 2)  # This keeps long memories as small as short ones.
