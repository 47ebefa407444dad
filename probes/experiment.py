"""From treebank files and a model's name to a run folder, and from that to scores."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hyperbolic.probes import runs
from hyperbolic.probes.devices import model_device, probe_device
from hyperbolic.probes.encoder import Encoder
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.inputs import Inputs, Paths, check_splits, machine
from hyperbolic.probes.metrics import Metrics, Scores, score_chain, score_probe
from hyperbolic.probes.output_folder import OutputFolder
from hyperbolic.probes.runs import Run, load_run
from hyperbolic.probes.structural import StructuralProbe, check_probe
from hyperbolic.probes.training import LEAST_LEARNING_RATE, Examples, Training, fit_together
from hyperbolic.probes.treebank import Sentence, read_reporting, summarise


@dataclass(frozen=True)
class Settings:
    """The choices that define a structural probe's run. Own features need no `model`."""

    model: str | None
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


def inspect(files: Sequence[str | Path], *, skip_invalid: bool = False) -> dict[str, int]:
    """Count what the files hold together; with `skip_invalid`, also the sentences `skipped`."""
    treebanks = [read_reporting(file, skip_invalid) for file in files]
    counts = summarise(sentence for treebank in treebanks for sentence in treebank.sentences)
    if skip_invalid:
        counts["skipped"] = sum(len(treebank.skipped) for treebank in treebanks)
    return counts


def train(
    settings: Settings,
    splits: Mapping[str, Paths],
    out: str | Path,
    *,
    features: Mapping[str, Any] | None = None,
    device: str = "auto",
    skip_invalid: bool = False,
    overwrite: bool = False,
    note: str | None = None,
    other_files: Mapping[str, bytes] | None = None,
) -> Run:
    """Train a probe and write its run folder.

    `splits` maps "train", "dev" and perhaps "test" to a file, as `find_splits` does, or several.
    `features` maps splits to `OwnFeatures`, or to just their `vectors`.
    `note` describes the data, in `results.json` and on the pictures.
    `other_files` are stored in the run folder too, by their names.
    """
    from hyperbolic.probes.pictures import draw_run

    folder, names = OutputFolder(Path(out)), (*runs.FILES, *runs.PICTURES)
    folder.check(names, overwrite)
    check_splits(splits)
    chosen = probe_device(device)
    encoder = None if settings.model is None else Encoder(settings.model, model_device(device))
    inputs = Inputs(splits, encoder, features, skip_invalid)
    sentences, vectors = inputs.sentences, inputs.vectors(settings.layer)
    config = asdict(settings) | inputs.provenance() | machine(chosen) | {"note": note}
    if encoder:
        encoder.release()

    (training,) = train_probes([settings], sentences, vectors, chosen)
    results = describe(training, config, score_splits(training, sentences, vectors))
    results["chain"] = {
        split: score_chain(sentences[split], settings.task).metrics()
        for split in splits
        if split != "train"
    }
    run, files = Run(folder.path, training.probe, results), dict(other_files or {})
    try:
        files |= draw_run(run, sentences["dev"], vectors["dev"])
    finally:  # A picture that fails must not cost the probe.
        folder.check(names, overwrite)  # Another run may have finished there meanwhile.
        run.save(files)
    return run


def train_probes(
    group: Sequence[Settings],
    sentences: Mapping[str, Sequence[Sentence]],
    vectors: Mapping[str, Tensor],
    device: torch.device,
    quiet: bool = False,
) -> list[Training]:
    """Probes that differ only in kind, task, rank and curvature, and so share their batches."""
    shared, width = group[0], vectors["train"].shape[1]

    def probe(own: Settings) -> StructuralProbe:
        start = torch.Generator().manual_seed(own.seed)
        options: dict[str, Any] = {"curvature": own.curvature, "generator": start}
        return StructuralProbe(width, own.rank, own.probe, own.task, **options).to(device)

    return fit_together(
        list(map(probe, group)),
        *(
            Examples(vectors[split], [sentence.parents for sentence in sentences[split]], device)
            for split in ("train", "dev")
        ),
        epochs=shared.epochs,
        batch_size=shared.batch_size,
        learning_rate=shared.learning_rate,
        generator=torch.Generator().manual_seed(shared.seed),
        quiet=quiet,
    )


def score_splits(
    training: Training, sentences: Mapping[str, Sequence[Sentence]], vectors: Mapping[str, Tensor]
) -> dict[str, Scores]:
    if training.fault:
        raise InputError(training.fault)
    held_out = (split for split in sentences if split != "train")
    return {s: score_probe(training.probe, vectors[s], sentences[s]) for s in held_out}


def describe(
    training: Training, config: dict[str, Any], scores: Mapping[str, Scores]
) -> dict[str, Any]:
    """What `results.json` says of a trained probe."""
    epochs = [asdict(epoch) for epoch in training.history]
    results = {"format": runs.FORMAT, "config": config, "epochs": epochs, "dev": None, "test": None}
    return results | {split: own.metrics() for split, own in scores.items()}


def encoder_of(run: Run, device: torch.device) -> Encoder | None:
    """The very model that a probe was trained on, if it names one."""
    config = run.results["config"]
    if config["model"] is None:
        return None
    encoder = Encoder(config["model"], device, config["model_revision"])
    return encoder.untrained() if config.get("untrained") else encoder


def evaluate(
    run_folder: str | Path,
    file: str | Path,
    *,
    features: Any = None,
    device: str = "auto",
    skip_invalid: bool = False,
) -> Metrics:
    """Score a trained probe on a treebank file, with its own model or the `OwnFeatures` given."""
    run, chosen = load_run(run_folder), probe_device(device)
    encoder = encoder_of(run, model_device(device))
    if encoder is None and features is None:
        raise InputError(f"the probe in {run_folder} names no model: give --features")
    own = None if features is None else {"test": features}
    inputs = Inputs({"test": file}, encoder, own, skip_invalid)
    vectors = inputs.vectors(run.results["config"]["layer"])["test"]
    return score_probe(run.probe.to(chosen), vectors, inputs.sentences["test"]).metrics()
