"""Trains an autoencoder on a corpus, in stretches that are checkpointed and resume exactly."""

import math
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.tense.encoders.autoencoder import Autoencoder, length_buckets
from hyperbolic.probes.tense.encoders.corpus import Corpus
from hyperbolic.probes.tense.stages import cached, read_arrays, stage_path, write_arrays

_BATCH, _LEARNING_RATE, _CLIP = 64, 3e-3, 1.0
_STEPS_PER_CHECK, _PATIENCE, _MOST_HELD_OUT = 400, 3, 1000
_CLEAR_GAIN = 0.02  # in accuracy over shuffled vectors


def untrained(cell: str, corpus: Corpus, size: int, seed: int) -> Autoencoder:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Autoencoder(cell, len(corpus.words), size)


def trained(
    cell: str,
    corpus: Corpus,
    size: int,
    seed: int,
    epochs: int,
    minutes: float | None,
    device: torch.device,
) -> tuple[Autoencoder, dict[str, Any]]:
    """The weights that were best on held-out sentences, and a report of their reconstruction."""
    if len(corpus) < 20:
        raise InputError(f"an autoencoder needs 20 sentences or more; the corpus has {len(corpus)}")
    key = [corpus.fingerprint, cell, size, seed, epochs, minutes]
    training = _Training(untrained(cell, corpus, size, seed).to(device), corpus, seed)
    checkpoint = stage_path("checkpoint", key)
    arrays = cached(
        "autoencoder", key, lambda: training.run(checkpoint, f"{cell} {size}", epochs, minutes)
    )
    checkpoint.unlink(missing_ok=True)
    training.model.load_state_dict(_group(arrays, "best"))
    report = {name: value.item() for name, value in _group(arrays, "report").items()}
    report["uses_vector"] = report["accuracy"] - report["shuffled_accuracy"] >= _CLEAR_GAIN
    return training.model, report


def _group(arrays: dict[str, Array], group: str) -> dict[str, Tensor]:
    names = (name for name in arrays if name.startswith(f"{group}/"))
    return {name.removeprefix(f"{group}/"): torch.tensor(arrays[name]) for name in names}


def _named(group: str, values: dict[str, Any]) -> dict[str, Array]:
    return {
        f"{group}/{name}": np.array(value.numpy(force=True) if isinstance(value, Tensor) else value)
        for name, value in values.items()
    }


class _Training:
    def __init__(self, model: Autoencoder, corpus: Corpus, seed: int) -> None:
        self.model, self.corpus, self.seed = model, corpus, seed
        self.optimizer = torch.optim.Adam(model.parameters(), _LEARNING_RATE, fused=True)
        # The embedding's few rows of gradient add into these. A new table a step costs a third.
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter)
        self.lengths = np.diff(corpus.offsets)
        order = np.random.default_rng(seed).permutation(len(corpus))
        self.held_out, self.train = np.split(order, [min(len(corpus) // 10, _MOST_HELD_OUT)])
        self.progress = {"steps": 0, "seconds": 0.0, "loss": math.inf, "misses": 0}
        self.best: dict[str, Array] = {}

    def run(
        self, checkpoint: Path, name: str, epochs: int, minutes: float | None
    ) -> dict[str, Array]:
        """A check without a gain halves the rate, and `_PATIENCE` in a row end the run."""
        if (arrays := read_arrays(checkpoint)) is not None:
            self._restore(arrays)
        progress, limit = self.progress, 60 * (minutes or math.inf)
        per_epoch = sum(1 for _ in length_buckets(self.lengths[self.train], _BATCH))
        batches = islice(enumerate(self._batches(epochs)), int(progress["steps"]), None)
        with tqdm(
            desc=name, total=epochs * per_epoch, initial=progress["steps"], unit="step"
        ) as bar:
            while (
                progress["steps"] < epochs * per_epoch
                and progress["misses"] < _PATIENCE
                and progress["seconds"] < limit
            ):
                start = time.monotonic() - progress["seconds"]
                for step, batch in islice(batches, min(_STEPS_PER_CHECK, per_epoch)):
                    self._step(step, batch)
                    bar.update()
                    if time.monotonic() - start >= limit:
                        break
                self._check()
                progress["seconds"] = time.monotonic() - start
                write_arrays(checkpoint, self._state())
                bar.set_postfix(held_out_loss=f"{progress['loss']:.3f}")
        self.model.load_state_dict(_group(self.best, "best"))
        report = {"epochs": progress["steps"] / per_epoch, "seconds": progress["seconds"]}
        return self.best | _named("report", report | self._reconstruction())

    def _batches(self, epochs: int) -> Iterator[Array]:
        for epoch in range(epochs):
            random = np.random.default_rng([self.seed, epoch])
            order = random.permutation(self.train)
            batches = [order[batch] for batch in length_buckets(self.lengths[order], _BATCH)]
            yield from (batches[at] for at in random.permutation(len(batches)))

    def _words(self, sentences: Array) -> Tensor:
        positions = self.corpus.offsets[sentences, None] + np.arange(self.lengths[sentences[0]])
        return (
            torch.from_numpy(self.corpus.tokens[positions])
            .long()
            .to(self.model.embedding.weight.device)
        )

    def _held_out_batches(self) -> list[Tensor]:
        batches = length_buckets(self.lengths[self.held_out], _BATCH)
        return [self._words(self.held_out[batch]) for batch in batches]

    def _step(self, step: int, batch: Array) -> None:
        self.model(self._words(batch), torch.Generator().manual_seed(self.seed ^ step)).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), _CLIP)
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)
        self.progress["steps"] += 1

    @torch.no_grad()
    def _check(self) -> None:
        batches = self._held_out_batches()
        sizes = [words.numel() + len(words) for words in batches]
        loss = float(np.average([self.model(words).item() for words in batches], weights=sizes))
        if not math.isfinite(loss):
            raise InputError("the autoencoder's loss is not finite: try another seed or size")
        if loss < self.progress["loss"]:
            self.progress |= {"loss": loss, "misses": 0}
            self.best = _named("best", self.model.state_dict())
        else:
            self.progress["misses"] += 1
            self.optimizer.param_groups[0]["lr"] /= 2

    @torch.no_grad()
    def _reconstruction(self) -> dict[str, float]:
        """Held-out words, each predicted from the true ones before it and a sentence's vector.

        The shuffled vectors come from other sentences, nearly always of the same length.
        """
        batches = self._held_out_batches()
        vectors = torch.cat([self.model.encode(words) for words in batches])
        report = {}
        for prefix, given in ("", vectors), ("shuffled_", vectors.roll(1, 0)):
            right, losses = [], []
            for words, own in zip(batches, given.split([len(b) for b in batches]), strict=True):
                states, classes = self.model.decode(own, words)
                right.append((self.model.output.predict(states) == classes)[classes != 0])
                losses.append(-self.model.output(states, classes).output[classes != 0])
            report[f"{prefix}accuracy"] = torch.cat(right).double().mean().item()
            report[f"{prefix}loss"] = torch.cat(losses).mean().item()
        return report

    def _state(self) -> dict[str, Array]:
        rate = {"lr": self.optimizer.param_groups[0]["lr"]}
        arrays = self.best | _named("model", self.model.state_dict())
        for at, moments in self.optimizer.state_dict()["state"].items():
            arrays |= _named(f"adam{at}", moments)
        return arrays | _named("progress", self.progress | rate)

    def _restore(self, arrays: dict[str, Array]) -> None:
        self.best = _named("best", _group(arrays, "best"))
        self.model.load_state_dict(_group(arrays, "model"))
        self.progress = {name: value.item() for name, value in _group(arrays, "progress").items()}
        (settings,) = self.optimizer.state_dict()["param_groups"]
        moments = {at: found for at in settings["params"] if (found := _group(arrays, f"adam{at}"))}
        settings["lr"] = self.progress.pop("lr")
        self.optimizer.load_state_dict({"state": moments, "param_groups": [settings]})
