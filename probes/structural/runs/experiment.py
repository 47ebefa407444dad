"""From treebank files and a model's name to a run folder, and from that to scores."""

from hyperbolic.probes.structural.tasks import CONTROL_TASK_NAME
from hyperbolic.probes.structural.runs.folder import FORMAT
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
from hyperbolic.probes.structural.training.examples import Examples
from hyperbolic.probes.structural.runs.inputs import Inputs
from hyperbolic.probes.structural.runs.inputs import check_splits
from hyperbolic.probes.structural.scoring.intervals import with_intervals
from hyperbolic.probes.structural.tasks import find_task
from hyperbolic.probes.structural.user_classes import source_hashes
from hyperbolic.probes.structural.runs.predictions import scores_and_table
from hyperbolic.probes.structural.runs.input_options import InputOptions
from hyperbolic.probes.structural.runs.input_options import stored_input_options
from hyperbolic.probes.structural.user_classes import Allowed
from hyperbolic.probes.structural.runs.folder import Run
from hyperbolic.probes.structural.runs.folder import load_run
from hyperbolic.probes.structural.scoring.scores import Metrics
from hyperbolic.probes.structural.scoring.scores import Scores
from hyperbolic.probes.structural.scoring.scores import score_chain
from hyperbolic.probes.structural.scoring.scores import score_probe
from hyperbolic.probes.structural.runs.settings import RunSettings
from hyperbolic.probes.structural.scoring.diagnostics import baseline_warnings
from hyperbolic.probes.structural.scoring.diagnostics import training_warnings
from hyperbolic.probes.structural.tasks import Task
from hyperbolic.probes.structural.training.loop import Training
from hyperbolic.probes.structural.training.loop import fit_together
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
    """Train a probe and write its run folder.

    `splits` maps "train", "dev" and perhaps "test" to a file, as `find_splits` does, or several.
    `features` maps splits to `UserFeatures`, or to just their `vectors`.
    `note` describes the data, in `results.json` and on the pictures.
    `other_files` are stored in the run folder too, by their names.
    """
    from hyperbolic.probes.structural.runs.pictures import draw_run

    folder = OutputFolder(Path(out))
    folder.check(overwrite)
    check_splits(splits)
    chosen = probe_device(device)
    encoder = open_model(settings.model, device, settings)
    inputs = Inputs(splits, encoder, features, skip_invalid, settings)
    gold, vectors = inputs.gold, inputs.vectors(settings.layer)
    config = asdict(settings) | inputs.provenance() | machine(chosen) | {"note": note}
    config["sources"] = source_hashes(settings.probe, settings.task)
    if encoder:
        encoder.release()

    (training,) = train_probes([settings], TrainingData([settings], gold, vectors, chosen))
    scores = score_splits(training, gold, vectors)
    # Only the probe knows which heads the seed drew for the control task.
    task = training.probe if settings.task == CONTROL_TASK_NAME else settings.task
    chain = {split: score_chain(gold[split], task) for split in scores}
    results = describe(training, config, scores)
    results["chain"] = {split: own.metrics() for split, own in chain.items()}
    results["warnings"] = [*training_warnings(results), *baseline_warnings(scores["dev"], chain["dev"])]
    for warning in results["warnings"]:
        logger.warning(f"warning: the run is unsound: {warning}")
    run, files = Run(folder.path, training.probe, results), dict(other_files or {})
    try:
        files |= draw_run(run, inputs.sentences["dev"], vectors["dev"])
    finally:  # A picture that fails must not cost the probe.
        folder.check(overwrite)  # Another run may have finished there meanwhile.
        run.save(files)
    return run


def open_model(name: str | None, device: str, options: InputOptions) -> Encoder | None:
    return None if name is None else Encoder(name, model_device(device), encoding=options)


class TrainingData:
    """What a group of probes is trained on."""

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
    group: Sequence[RunSettings], data: TrainingData, only: Tensor | None = None, quiet: bool = False
) -> list[Training]:
    """Probes with one seed and schedule, which share their batches: of all sentences, or `only`."""
    shared, width, device = group[0], data.train.vectors.shape[1], data.train.device
    with torch.random.fork_rng([device] * (device.type == "cuda")):  # for a probe with dropout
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
    if training.fault:
        raise InputError(training.fault)
    held_out = (split for split in gold if split != "train")
    return {s: score_probe(training.probe, vectors[s], gold[s]) for s in held_out}


def describe(
    training: Training, config: dict[str, Any], scores: Mapping[str, Scores]
) -> dict[str, Any]:
    """What `results.json` says of a trained probe."""
    epochs = [asdict(epoch) for epoch in training.history]
    config = config | {"width": training.probe.width, "recipe": recipe.VERSION}
    if training.probe.task == CONTROL_TASK_NAME:
        config["control_seed"] = training.probe.control_seed
    if training.probe.relations:
        config["relations"] = list(training.probe.relations)
    results = {"format": FORMAT, "config": config, "epochs": epochs, "dev": None, "test": None}
    results |= {"kept_epoch": training.kept_epoch, "start_similarity": training.start_similarity()}
    results["blind_loss"] = training.blind_loss if math.isfinite(training.blind_loss) else None
    return results | {split: own.metrics() for split, own in scores.items()}


def encoder_of(run: Run, device: torch.device, options: InputOptions) -> Encoder | None:
    """The very model that a probe was trained on, if it names one."""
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
    """Score a trained probe on a treebank file, with its own model or the `UserFeatures` given.

    `probe` and `task` are as for `load_run`. `predictions` names a CSV file for the probe's trees.

    Returns:
        Each metric, such as `uuas`, with the ends of its 95% interval over the sentences,
        `uuas_low` and `uuas_high`. Then the same for the left-to-right chain, as `chain_uuas`.
    """
    if predictions is not None:
        check_output_file(Path(predictions), overwrite)
    run, chosen = load_run(run_folder, probe=probe, task=task), probe_device(device)
    if predictions is not None and type(run.probe.get_task()).tree is Task.tree:
        raise InputError(f"a {run.probe.task} probe has no trees for {option('predictions')}")
    options = stored_input_options(run.results["config"], device_map, trust_remote_code)
    encoder = encoder_of(run, model_device(device), options)
    if encoder is None and features is None:
        raise InputError(f"the probe in {run_folder} names no model: give {option('features')}")
    own = None if features is None else {"test": features}
    inputs = Inputs({"test": file}, encoder, own, skip_invalid, options)
    vectors = inputs.vectors(run.results["config"]["layer"])["test"]
    loaded, gold = run.probe.to(chosen), inputs.gold["test"]
    if predictions is None:
        scores = score_probe(loaded, vectors, gold)
    else:
        scores, table = scores_and_table(loaded, vectors, inputs.sentences["test"], gold)
        write_bytes(Path(predictions), table)
    chain = with_intervals(score_chain(gold, loaded))
    return with_intervals(scores) | {f"chain_{name}": value for name, value in chain.items()}
