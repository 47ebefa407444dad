"""From treebank files and a model's name to a run folder, and from that to scores."""

import hashlib
import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import hyperbolic
from hyperbolic.info import instruction_set
from hyperbolic.probes import runs
from hyperbolic.probes.encoder import Encoder
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.features import word_vectors
from hyperbolic.probes.metrics import Metrics, score_chain, score_probe
from hyperbolic.probes.runs import Run, check_output_folder, load_run
from hyperbolic.probes.structural import StructuralProbe, check_probe
from hyperbolic.probes.training import LEAST_LEARNING_RATE, Examples, fit
from hyperbolic.probes.treebank import Sentence, Treebank, read_reporting, summarise


@dataclass(frozen=True)
class Settings:
    """The choices that define a structural probe's run."""

    model: str
    layer: int
    probe: str = "poincare"
    task: str = "distance"
    rank: int = 64
    curvature: float = 1.0
    seed: int = 0
    epochs: int = 40
    batch_size: int = 32
    learning_rate: float = 1e-3

    def __post_init__(self) -> None:
        check_probe(self.probe, self.task, self.rank, self.curvature)
        for name, count in ("epochs", self.epochs), ("the batch size", self.batch_size):
            if count < 1:
                raise InputError(f"{name} must be at least 1, got {count}")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"the seed must be from 0 to 2^63 - 1, got {self.seed}")
        if not LEAST_LEARNING_RATE <= self.learning_rate < float("inf"):
            raise InputError(
                f"the learning rate must reach {LEAST_LEARNING_RATE}, got {self.learning_rate}"
            )


def choose_device(name: str) -> torch.device:
    """The name "auto" stands for a CUDA GPU if there is one, and else for the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise InputError(f"the device must be auto, cpu, cuda or cuda:N, got {name!r}")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"there is no device {name}: torch sees {torch.cuda.device_count()} GPUs")
    return torch.device(name)


def inspect(files: Sequence[str | Path], *, skip_invalid: bool = False) -> dict[str, int]:
    """Count what the files hold together; with `skip_invalid`, also the sentences `skipped`."""
    treebanks = [read_reporting(file, skip_invalid) for file in files]
    counts = summarise(sentence for treebank in treebanks for sentence in treebank.sentences)
    if skip_invalid:
        counts["skipped"] = sum(len(treebank.skipped) for treebank in treebanks)
    return counts


def train(
    settings: Settings,
    splits: dict[str, Path],
    out: str | Path,
    *,
    device: str = "auto",
    skip_invalid: bool = False,
    overwrite: bool = False,
    note: str | None = None,
) -> Run:
    """Train a probe and write its run folder.

    `splits` maps "train", "dev" and perhaps "test" to files, as `find_splits` gives them.
    `note` describes the data, in `results.json` and on the pictures.
    """
    from hyperbolic.probes.pictures import draw_run

    out = Path(out)
    check_output_folder(out, overwrite)
    if not {"train", "dev"} <= splits.keys() <= {"train", "dev", "test"}:
        raise InputError(f"the splits must be train, dev and perhaps test, got {', '.join(splits)}")
    chosen = choose_device(device)
    treebanks = {split: read_reporting(path, skip_invalid) for split, path in splits.items()}
    encoder = Encoder(settings.model, chosen)
    sentences = {split: treebank.sentences for split, treebank in treebanks.items()}
    vectors = {split: _vectors(sentences[split], encoder, settings.layer) for split in splits}
    config = asdict(settings) | _provenance(encoder, treebanks, chosen)
    config |= {"skip_invalid": skip_invalid, "note": note}
    del encoder  # and with it the model's weights

    generator = torch.Generator().manual_seed(settings.seed)
    probe = StructuralProbe(
        vectors["train"].shape[1],
        settings.rank,
        settings.probe,
        settings.task,
        curvature=settings.curvature,
        generator=generator,
    ).to(chosen)
    history = fit(
        probe,
        *(
            Examples(vectors[s], [t.parents for t in sentences[s]], chosen)
            for s in ("train", "dev")
        ),
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
        generator=generator,
    )

    results: dict[str, Any] = {"format": runs.FORMAT, "config": config}
    results |= {
        "epochs": [asdict(epoch) for epoch in history],
        "dev": None,
        "test": None,
        "chain": {},
    }
    for split in (split for split in ("dev", "test") if split in splits):
        results[split] = score_probe(probe, vectors[split], sentences[split]).metrics()
        results["chain"][split] = score_chain(sentences[split], settings.task).metrics()
    run = Run(out, probe, results)
    check_output_folder(out, overwrite)  # Another run may have finished there meanwhile.
    run.save()
    draw_run(run, sentences["dev"], vectors["dev"])
    return run


def evaluate(
    run_folder: str | Path, file: str | Path, *, device: str = "auto", skip_invalid: bool = False
) -> Metrics:
    """Score a trained probe on a treebank file, with the model revision that it was trained on."""
    run, chosen = load_run(run_folder), choose_device(device)
    config = run.results["config"]
    sentences = read_reporting(file, skip_invalid).sentences
    encoder = Encoder(config["model"], chosen, config["model_revision"])
    vectors = _vectors(sentences, encoder, config["layer"])
    return score_probe(run.probe.to(chosen), vectors, sentences).metrics()


def _vectors(sentences: Sequence[Sentence], encoder: Encoder, layer: int) -> Tensor:
    return word_vectors([sentence.forms for sentence in sentences], encoder, [layer])[layer]


def _provenance(
    encoder: Encoder, treebanks: dict[str, Treebank], device: torch.device
) -> dict[str, Any]:
    inputs = {
        split: {
            "path": str(treebank.path.resolve()),
            "sha256": hashlib.sha256(treebank.path.read_bytes()).hexdigest(),
            "sentences": len(treebank.sentences),
            "skipped": len(treebank.skipped),
        }
        for split, treebank in treebanks.items()
    }
    return {
        "model": encoder.name,
        "model_revision": encoder.revision,
        "inputs": inputs,
        "device": str(device),
        "threads": torch.get_num_threads(),
        "instruction_set": instruction_set(),
        "versions": {"hyperbolic": hyperbolic.__version__, "python": platform.python_version()}
        | {package: version(package) for package in ("torch", "transformers", "tokenizers")},
    }
