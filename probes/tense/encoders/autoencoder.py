"""Recurrent sentence autoencoders. A batch holds sentences of one length, so none is padded."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hyperbolic.probes.store import Array

CELLS = {"srn": nn.RNN, "lstm": nn.LSTM}
_CUTOFFS = (1000, 6000, 24000)  # of the adaptive softmax; words are numbered by falling frequency
_WORD_DROPOUT = 0.5
_ENCODING_BATCH = 256


def length_buckets(lengths: Array, size: int) -> Iterator[Array]:
    """Batches of up to `size` indices, each of one length, in the order given within a length."""
    for length in np.unique(lengths):
        (indices,) = np.nonzero(lengths == length)
        yield from np.array_split(indices, -(-len(indices) // size))


class Autoencoder(nn.Module):
    """The encoder's last hidden state is the sentence vector; the decoder gets it at every step."""

    def __init__(self, cell: str, words: int, size: int) -> None:
        super().__init__()
        self.end = words  # also the decoder's first input, and what stands for a dropped word
        self.embedding = nn.Embedding(words + 1, size, sparse=True)
        self.encoder = CELLS[cell](size, size, batch_first=True)
        self.decoder = CELLS[cell](2 * size, size, batch_first=True)
        cutoffs = [cutoff for cutoff in _CUTOFFS if cutoff < words] or [words]
        shrink = min(2.0, size ** (1 / (len(cutoffs) + 1)))
        self.output = nn.AdaptiveLogSoftmaxWithLoss(
            size, words + 1, cutoffs, shrink, head_bias=True
        )
        for name, parameter in self.encoder.named_parameters():  # a start that forgets slowly
            if cell == "lstm" and name == "bias_hh_l0":
                nn.init.constant_(parameter[size : 2 * size], 2)
            elif cell == "srn" and name.startswith("weight"):
                nn.init.orthogonal_(parameter, 1 if "hh" in name else 0.1)

    def encode(self, sentences: Tensor) -> Tensor:
        """(batch, length) -> (batch, size)."""
        states: Tensor = self.encoder(self.embedding(sentences))[0]
        return states[:, -1]

    def decode(
        self, vectors: Tensor, sentences: Tensor, dropout: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """The decoder's states given the true previous words, and the classes to predict.

        Hiding previous words in training keeps the decoder from being a mere language model.
        """
        previous = nn.functional.pad(sentences, (1, 0), value=self.end)
        if dropout is not None:
            is_hidden = torch.rand(previous.shape, generator=dropout) < _WORD_DROPOUT
            previous = previous.masked_fill(is_hidden.to(previous.device), self.end)
        context = vectors[:, None].expand(-1, previous.shape[1], -1)
        states = self.decoder(torch.cat([self.embedding(previous), context], -1))[0]
        # Class 0 is the end, which is common, and so belongs in the softmax's head.
        return states.flatten(0, 1), nn.functional.pad(sentences + 1, (0, 1)).flatten()

    def forward(self, sentences: Tensor, dropout: torch.Generator | None = None) -> Tensor:
        """The mean loss per word."""
        loss: Tensor = self.output(*self.decode(self.encode(sentences), sentences, dropout)).loss
        return loss

    @torch.no_grad()
    def sentence_vectors(self, sentences: Sequence[Sequence[int]]) -> Array:
        device = self.embedding.weight.device
        vectors = np.empty((len(sentences), self.embedding.embedding_dim), np.float32)
        for batch in length_buckets(np.array([len(s) for s in sentences]), _ENCODING_BATCH):
            words = torch.tensor([sentences[at] or [0] for at in batch], device=device)
            vectors[batch] = self.encode(words).cpu().numpy()
        return vectors
