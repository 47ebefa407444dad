"""Implements `train`, which writes a run folder, and `evaluate`, which scores one.

A sweep uses the same steps to train and score its probes.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store.atomic import write_bytes
from hyperbolic.probes.store.devices import AUTO, model_device, probe_device
from hyperbolic.probes.store.output_folder import OutputFolder, check_output_file
from hyperbolic.probes.store.paths import Paths
from hyperbolic.probes.store.provenance import machine, versions
from hyperbolic.probes.structural import recipe
from hyperbolic.probes.structural.probes.base import LOG_TEMPERATURE
from hyperbolic.probes.structural.runs.folder import FORMAT, Run, load_run
from hyperbolic.probes.structural.runs.input_options import InputOptions, stored_input_options
from hyperbolic.probes.structural.runs.inputs import Inputs, check_splits
from hyperbolic.probes.structural.runs.predictions import scores_and_table
from hyperbolic.probes.structural.runs.settings import RunSettings
from hyperbolic.probes.structural.scoring.diagnostics import baseline_warnings, training_warnings
from hyperbolic.probes.structural.scoring.intervals import with_intervals
from hyperbolic.probes.structural.scoring.scores import Metrics, Scores, score_chain, score_probe
from hyperbolic.probes.structural.tasks import CONTROL_TASK_NAME, Task, find_task
from hyperbolic.probes.structural.training.examples import Examples
from hyperbolic.probes.structural.training.loop import Training, fit_together
from hyperbolic.probes.structural.user_classes import Allowed, source_hashes
from hyperbolic.probes.vectors.conventions import Convention
from hyperbolic.probes.vectors.encoder import Encoder

logger = logging.getLogger(__name__)


def train(
    settings: RunSettings,
    splits: Mapping[str, Paths],
    out: str | Path,
    *,
    features: Mapping[str, Any] | None = None,
    device: str = AUTO,
    skip_invalid: bool = False,
    overwrite: bool = False,
    note: str | None = None,
    other_files: Mapping[str, bytes] | None = None,
) -> Run:
    """Train a probe, score it, and write its run folder.

    Args:
        settings: The model, the layer, the probe and the task.
        splits: The treebank file, or several, for "train", "dev" and optionally "test".
            `find_splits` returns such a mapping.
        out: The run folder to write.
        features: Word vectors to use in place of the model's, by split. Each value is a
            `UserFeatures`, or anything that its `vectors` can be.
        device: "auto", "cpu", "cuda" or "cuda:N".
        skip_invalid: Whether to skip a treebank's malformed sentences, which are otherwise errors.
        overwrite: Whether to replace the results that `out` already holds.
        note: A description of the data, for `results.json` and the pictures.
        other_files: The contents of further files to store in the run folder, by their names.

    Returns:
        The run, with the trained probe and the content of `results.json`.

    Raises:
        InputError: If an input is invalid, `out` is in use, or the loss is not finite.

    Example:
        >>> import tempfile
        >>> import torch
        >>> from hyperbolic import probes
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     splits = probes.write_synthetic_treebank(folder, {"train": 20, "dev": 5})
        ...     features = {
        ...         split: [torch.eye(len(s), 64) for s in probes.read_treebank(file).sentences]
        ...         for split, file in splits.items()
        ...     }
        ...     settings = probes.RunSettings(model=None, layer=0, rank=4, epochs=2)
        ...     run = probes.train(settings, splits, f"{folder}/run", features=features)
        >>> list(run.results["dev"])
        ['uuas', 'dspr', 'dspr_all']
    """
    from hyperbolic.probes.structural.runs.pictures import draw_run

    folder = OutputFolder(Path(out))
    folder.check(overwrite)
    check_splits(splits)
    torch_device = probe_device(device)
    encoder = open_model(settings.model, device, settings)
    inputs = Inputs(splits, encoder, features, skip_invalid, settings)
    gold, vectors = inputs.gold, inputs.vectors(settings.layer)
    config = asdict(settings) | inputs.provenance() | machine(torch_device) | {"note": note}
    config["sources"] = source_hashes(settings.probe, settings.task)
    if encoder:
        encoder.release()

    (training,) = train_probes([settings], TrainingData([settings], gold, vectors, torch_device))
    scores = score_splits(training, gold, vectors)
    # Only the probe knows which heads the seed drew for the control task.
    task = training.probe if settings.task == CONTROL_TASK_NAME else settings.task
    chain = {split: score_chain(gold[split], task) for split in scores}
    results = describe(training, config, scores)
    results["chain"] = {split: baseline.metrics() for split, baseline in chain.items()}
    results["chain_by_length"] = {split: baseline.by_length() for split, baseline in chain.items()}
    results["warnings"] = [
        *training_warnings(results),
        *baseline_warnings(scores["dev"], chain["dev"]),
    ]
    for warning in results["warnings"]:
        logger.warning(f"warning: the run is unsound: {warning}")
    run, files = Run(folder.path, training.probe, results), dict(other_files or {})
    try:
        files |= draw_run(run, inputs.sentences["dev"], vectors["dev"])
    finally:  # The trained probe is saved even if drawing fails.
        folder.check(overwrite)  # Another run may have finished there meanwhile.
        run.save(files)
    return run


def open_model(name: str | None, device: str, options: InputOptions) -> Encoder | None:
    """Return the encoder of the model `name`, or None if the run has no model."""
    return None if name is None else Encoder(name, model_device(device), encoding=options)


class TrainingData:
    """The examples on which a group of probes is trained.

    Attributes:
        relations: The training set's relations, or none if no probe of the group predicts any.
        train: The training examples.
        dev: The dev examples.
    """

    def __init__(
        self,
        group: Sequence[RunSettings],
        gold: Mapping[str, Gold],
        vectors: Mapping[str, Tensor],
        device: torch.device,
    ) -> None:
        is_labelled = any(find_task(settings.task).has_likelihood for settings in group)
        self.relations = gold["train"].relations() if is_labelled else []
        self.train, self.dev = (
            Examples(vectors[split], gold[split].trees_for(self.relations), device)
            for split in ("train", "dev")
        )


def train_probes(
    group: Sequence[RunSettings],
    data: TrainingData,
    only: Tensor | None = None,
    quiet: bool = False,
) -> list[Training]:
    """Build and train probes that have the same seed and schedule, and so share their batches.

    `only` restricts the training set to the sentences with those indices. `quiet` hides the
    progress bar.
    """
    shared, width, device = group[0], data.train.vectors.shape[1], data.train.device
    # A custom probe may use dropout, so the global generators are seeded, and restored afterwards.
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(shared.seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(shared.seed)
        return fit_together(
            [settings.new_probe(width, data.relations).to(device) for settings in group],
            data.train if only is None else data.train.only(only),
            data.dev,
            shared,
            torch.Generator().manual_seed(shared.seed),
            quiet,
        )


def score_splits(
    training: Training, gold: Mapping[str, Gold], vectors: Mapping[str, Tensor]
) -> dict[str, Scores]:
    """Score a probe on every split but "train". Raise `InputError` if its training failed."""
    if training.fault:
        raise InputError(training.fault)
    held_out = (split for split in gold if split != "train")
    return {s: score_probe(training.probe, vectors[s], gold[s]) for s in held_out}


def describe(
    training: Training, config: dict[str, Any], scores: Mapping[str, Scores]
) -> dict[str, Any]:
    """Return the entries of `results.json` that describe a trained probe and its scores."""
    epochs = [asdict(epoch) for epoch in training.history]
    config = config | {"width": training.probe.width, "recipe": recipe.VERSION}
    config["loss"] = training.probe.loss_name
    if training.probe.task == CONTROL_TASK_NAME:
        config["control_seed"] = training.probe.control_seed
    if training.probe.relations:
        config["relations"] = list(training.probe.relations)
    results = {"format": FORMAT, "config": config, "epochs": epochs, "dev": None, "test": None}
    results |= {"kept_epoch": training.kept_epoch, "start_similarity": training.start_similarity()}
    results["blind_loss"] = training.blind_loss if math.isfinite(training.blind_loss) else None
    results["dev_loss_floor"] = training.dev_loss_floor
    log_temperature = getattr(training.probe, LOG_TEMPERATURE, None)
    results["temperature"] = None if log_temperature is None else log_temperature.exp().item()
    results["by_length"] = {split: scored.by_length() for split, scored in scores.items()}
    return results | {split: scored.metrics() for split, scored in scores.items()}


def encoder_of(run: Run, device: torch.device, options: InputOptions) -> Encoder | None:
    """Return the encoder that a run was trained with, or None if the run names no model."""
    config = run.results["config"]
    if config["model"] is None:
        return None
    stored = config["encoding"]
    convention = Convention(**{name: stored[name] for name in Convention._fields if name in stored})
    encoder = Encoder(config["model"], device, config["model_revision"], options)
    encoder.convention, encoder.version = convention, config["encoder_version"]
    if not config.get("untrained"):
        return encoder
    if (made_by := config["versions"]["transformers"]) != versions()["transformers"]:
        logger.warning(
            f"warning: transformers {made_by} drew this run's untrained model. This version may "
            "draw other weights, on which the probe would score less"
        )
    return encoder.untrained()


def evaluate(
    run_folder: str | Path,
    file: str | Path,
    *,
    features: Any = None,
    device: str = AUTO,
    skip_invalid: bool = False,
    probe: Allowed = (),
    task: Allowed = (),
    predictions: str | Path | None = None,
    overwrite: bool = False,
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> Metrics:
    """Score a trained probe on a treebank file.

    Args:
        run_folder: The folder that `train`, `sweep` or `import_checkpoint` wrote for the probe.
        file: The treebank file.
        features: Word vectors to use in place of the run's model, as a `UserFeatures` or anything
            that its `vectors` can be.
        device: "auto", "cpu", "cuda" or "cuda:N".
        skip_invalid: Whether to skip malformed sentences, which are otherwise errors.
        probe: The custom probe classes that the run may import, as for `load_run`.
        task: The custom task classes that the run may import, as for `load_run`.
        predictions: A CSV file to write, with each word's gold and predicted head and relation.
        overwrite: Whether to replace the file `predictions` if it exists.
        device_map: How transformers spreads the model over devices, such as "auto".
        trust_remote_code: Whether transformers may run code that comes with the model.

    Returns:
        Each metric, such as `uuas`, with the ends of its 95% interval over the sentences, such as
        `uuas_low` and `uuas_high`. The chain baseline's follow, as `chain_uuas` and so on.

    Raises:
        InputError: If the run or the file is invalid, or there is neither a model nor `features`.
    """
    if predictions is not None:
        check_output_file(Path(predictions), overwrite)
    run, torch_device = load_run(run_folder, probe=probe, task=task), probe_device(device)
    if predictions is not None and type(run.probe.get_task()).tree is Task.tree:
        raise InputError(f"a {run.probe.task} probe has no trees for {option('predictions')}")
    options = stored_input_options(run.results["config"], device_map, trust_remote_code)
    encoder = encoder_of(run, model_device(device), options)
    if encoder is None and features is None:
        raise InputError(f"the probe in {run_folder} names no model: give {option('features')}")
    by_split = None if features is None else {"test": features}
    inputs = Inputs({"test": file}, encoder, by_split, skip_invalid, options)
    vectors = inputs.vectors(run.results["config"]["layer"])["test"]
    loaded, gold = run.probe.to(torch_device), inputs.gold["test"]
    if predictions is None:
        scores = score_probe(loaded, vectors, gold)
    else:
        scores, table = scores_and_table(loaded, vectors, inputs.sentences["test"], gold)
        write_bytes(Path(predictions), table)
    chain = with_intervals(score_chain(gold, loaded))
    return with_intervals(scores) | {f"chain_{name}": value for name, value in chain.items()}
