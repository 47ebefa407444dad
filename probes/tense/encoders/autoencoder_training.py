"""Trains an autoencoder on a corpus, with checkpoints from which it resumes exactly."""

import math
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.tense import stages
from hyperbolic.probes.tense.encoders.autoencoder import Autoencoder, length_buckets
from hyperbolic.probes.tense.encoders.corpus import LONGEST, SHORTEST, Corpus
from hyperbolic.probes.tense.encoders.neighbours import word_vectors
from hyperbolic.probes.tense.settings import DEFAULT_STEPS
from hyperbolic.probes.tense.stages import Arrays, group, named

_BATCH, _CLIP = 32, 1.0
_RATES = {"srn": 0.017, "lstm": 0.05}  # These are divided by the square root of the size.
_WORD_RATE = 0.01
# The learning rate warms up, and the sentences grow to full length, over these numbers of steps.
_WARMUP, _CURRICULUM_STEPS = 20, 2000
_CURRICULUM_EPOCHS = 5  # A small corpus needs its full sentences before the gains run out.
_STEPS_PER_CHECK, _PATIENCE, _MAX_HELD_OUT = 1000, 3, 1000
_CLEAR_GAIN = 0.02  # True vectors must beat shuffled ones by this much in accuracy.


class Limits(NamedTuple):
    """A training ends at the first of these limits, or after `DEFAULT_STEPS` if none is set."""

    steps: int | None = None
    epochs: int | None = None
    minutes: float | None = None


def untrained(cell: str, corpus: Corpus, size: int, seed: int) -> Autoencoder:
    """Return an initialised autoencoder, without touching the global random state."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = Autoencoder(cell, corpus, size)
        model.start(word_vectors(corpus, size, seed))
    return model


def trained(
    cell: str, corpus: Corpus, size: int, seed: int, limits: Limits, device: torch.device
) -> tuple[Autoencoder, dict[str, Any]]:
    """Return the autoencoder that was best on held-out sentences, and its reconstruction scores.

    The result is cached, and an interrupted training resumes from its checkpoint.
    """
    if len(corpus) < 20:
        raise InputError(f"an autoencoder needs 20 sentences or more; the corpus has {len(corpus)}")
    limits = limits if any(limits) else Limits(DEFAULT_STEPS)
    key = corpus.fingerprint, cell, size, seed, limits._asdict(), _is_mixed_precision(cell, device)
    checkpoint = stages.stage_path("checkpoint", key)

    def train() -> Arrays:
        start = untrained(cell, corpus, size, seed).to(device)
        return _Training(start, cell, corpus, seed, limits).run(checkpoint)

    with torch.random.fork_rng(devices=[]):  # A new module draws weights, which are replaced.
        model, arrays = Autoencoder(cell, corpus, size), stages.cached("autoencoder", key, train)
    model.load_state_dict(group(arrays, "best"))
    checkpoint.unlink(missing_ok=True)
    report = {name: value.item() for name, value in group(arrays, "report").items()}
    report["uses_vector"] = report["accuracy"] - report["shuffled_accuracy"] >= _CLEAR_GAIN
    return model, report | {"reads_backwards": True}


def _is_mixed_precision(cell: str, device: torch.device) -> bool:
    """Return whether to train in bfloat16, which an SRN does on a CPU that is fast at it.

    An LSTM never does, because its vectors then show a probe less of the tense.
    """
    has_instructions = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    has_library = torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
    return cell == "srn" and device.type == "cpu" and has_instructions and has_library


class _Training:
    """The state of one autoencoder's training, all of which a checkpoint restores."""

    def __init__(
        self, model: Autoencoder, cell: str, corpus: Corpus, seed: int, limits: Limits
    ) -> None:
        self.model, self.corpus, self.seed = model, corpus, seed
        table, size = model.embedding.weight, model.embedding.embedding_dim
        self.name, self.rates = f"{cell} {size}", (_RATES[cell] / size**0.5, _WORD_RATE)
        self.is_mixed_precision = _is_mixed_precision(cell, table.device)
        self.matrices = [parameter for parameter in model.parameters() if parameter is not table]
        # A step touches a few hundred of the table's rows, and only those are updated.
        self.optimizers = (
            torch.optim.Adam(self.matrices, fused=True),
            torch.optim.SparseAdam([table]),
        )
        self.lengths = np.diff(corpus.offsets)
        order = np.random.default_rng(seed).permutation(len(corpus))
        self.held_out, self.train = np.split(order, [min(len(corpus) // 10, _MAX_HELD_OUT)])
        self.per_epoch = sum(1 for _ in length_buckets(self.lengths[self.train], _BATCH))
        self.max_steps = min(limits.steps or math.inf, (limits.epochs or math.inf) * self.per_epoch)
        self.max_seconds = 60 * (limits.minutes or math.inf)
        self.curriculum_steps = min(_CURRICULUM_STEPS, _CURRICULUM_EPOCHS * self.per_epoch)
        # "loss" is the best held-out loss, "misses" counts the validations since then, and
        # "halvings" counts how often the learning rate was halved.
        self.progress = {"steps": 0, "seconds": 0.0, "loss": math.inf, "misses": 0, "halvings": 0}
        self.best: Arrays = {}

    @property
    def spent(self) -> float:
        """The fraction of the steps or of the time that has been used, whichever is larger."""
        progress = self.progress
        return max(progress["steps"] / self.max_steps, progress["seconds"] / self.max_seconds)

    def run(self, checkpoint: Path) -> Arrays:
        """Train to the end, and return the best weights with a report.

        A validation without a gain halves the learning rate, and `_PATIENCE` of them in a row end
        the training.
        """
        if (arrays := stages.read_arrays(checkpoint)) is not None:
            self._restore(arrays)
        progress = self.progress
        batches = islice(self._batches(), int(progress["steps"]), None)
        with tqdm(None, self.name, self.max_steps, initial=progress["steps"], unit="step") as bar:
            start = time.monotonic() - progress["seconds"]
            while self.spent < 1 and progress["misses"] < _PATIENCE:
                for batch in islice(batches, min(_STEPS_PER_CHECK, self.per_epoch)):
                    self._step(batch)
                    bar.update()
                    progress["seconds"] = time.monotonic() - start
                    if self.spent >= 1:
                        break
                self._validate()
                stages.write_arrays(checkpoint, self._state())
                bar.set_postfix(held_out_loss=f"{progress['loss']:.3f}")
        self.model.load_state_dict(group(self.best, "best"))
        report = {name: progress[name] for name in ("steps", "seconds")}
        report["epochs"] = progress["steps"] / self.per_epoch
        return self.best | named("report", report | self.model.reconstruction(self._held_out()))

    def _batches(self) -> Iterator[Array]:
        for epoch in count():
            random = np.random.default_rng([self.seed, epoch])
            order = random.permutation(self.train)
            batches = [order[batch] for batch in length_buckets(self.lengths[order], _BATCH)]
            yield from (batches[at] for at in random.permutation(len(batches)))

    def _words(self, sentences: Array) -> Tensor:
        """Return the word ids (batch, length) of the sentences with these indices."""
        positions = self.corpus.offsets[sentences, None] + np.arange(self.lengths[sentences[0]])
        words = torch.from_numpy(self.corpus.tokens[positions])
        return words.long().to(self.model.embedding.weight.device)

    def _held_out(self) -> list[Tensor]:
        batches = length_buckets(self.lengths[self.held_out], _BATCH)
        return [self._words(self.held_out[batch]) for batch in batches]

    def _step(self, batch: Array) -> None:
        """Take one optimiser step.

        Early steps truncate the sentences. The learning rates warm up, and fall to zero over the
        second half of the training.
        """
        steps, spent = self.progress["steps"], self.spent
        longest = SHORTEST + int(LONGEST * max(steps / self.curriculum_steps, 2 * spent))
        factor = min((steps + 1) / _WARMUP, 1, 2 * (1 - spent)) / 2 ** self.progress["halvings"]
        with torch.autocast("cpu", torch.bfloat16, enabled=self.is_mixed_precision):
            loss = self.model(self._words(batch)[:, :longest])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.matrices, _CLIP)
        for optimizer, rate in zip(self.optimizers, self.rates, strict=True):
            optimizer.param_groups[0]["lr"] = rate * factor
            optimizer.step()
            optimizer.zero_grad()
        self.progress["steps"] += 1

    @torch.no_grad()
    def _validate(self) -> None:
        batches = self._held_out()
        sizes = [words.numel() + len(words) for words in batches]
        loss = float(np.average([self.model(words).item() for words in batches], weights=sizes))
        if not math.isfinite(loss):
            raise InputError("the autoencoder's loss is not finite: try another seed or size")
        if loss < self.progress["loss"]:
            self.progress |= {"loss": loss, "misses": 0}
            self.best = named("best", self.model.state_dict())
        else:
            self.progress["misses"] += 1
            self.progress["halvings"] += 1

    def _state(self) -> Arrays:
        arrays = self.best | named("model", self.model.state_dict())
        for number, optimizer in enumerate(self.optimizers):
            for at, moments in optimizer.state_dict()["state"].items():
                arrays |= named(f"adam{number}.{at}", moments)
        return arrays | named("progress", self.progress)

    def _restore(self, arrays: Arrays) -> None:
        self.best = named("best", group(arrays, "best"))
        self.model.load_state_dict(group(arrays, "model"))
        self.progress = {name: value.item() for name, value in group(arrays, "progress").items()}
        for number, optimizer in enumerate(self.optimizers):
            (settings,) = optimizer.state_dict()["param_groups"]
            moments = {at: group(arrays, f"adam{number}.{at}") for at in settings["params"]}
            optimizer.load_state_dict({"state": moments, "param_groups": [settings]})
        (words,) = self.optimizers[1].state.values()
        words["step"] = int(words["step"])  # SparseAdam counts in a plain number.
