"""Runs a whole sweep: first the grid, then the controls and extra seeds, then the report."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hyperbolic.probes.errors import InputError, check_count, option
from hyperbolic.probes.report.files import DEFAULT_FORMATS, check_formats
from hyperbolic.probes.store.devices import AUTO, probe_device
from hyperbolic.probes.store.disk import cache_folder, check_space, size_text
from hyperbolic.probes.store.hashes import content_hash
from hyperbolic.probes.store.paths import Paths
from hyperbolic.probes.store.workers import Workers
from hyperbolic.probes.structural import recipe
from hyperbolic.probes.structural.runs.experiment import open_model
from hyperbolic.probes.structural.runs.inputs import Inputs, check_splits
from hyperbolic.probes.structural.tasks import find_task
from hyperbolic.probes.structural.training.schedule import Overrides
from hyperbolic.probes.sweeps import results as tables
from hyperbolic.probes.sweeps.choice import best_by_rank, choose, with_best_starts
from hyperbolic.probes.sweeps.findings import findings
from hyperbolic.probes.sweeps.folder import FORMAT, Folder
from hyperbolic.probes.sweeps.grid import AXES, LIKELIHOOD_CONTROLS, Grid
from hyperbolic.probes.sweeps.points import FIRST_MODEL, GridPoint, LayerKey, Trial
from hyperbolic.probes.sweeps.report import write_sweep_report
from hyperbolic.probes.sweeps.runner import Runner
from hyperbolic.probes.sweeps.vector_cache import VectorCache
from hyperbolic.probes.vectors.encoder import Encoder
from hyperbolic.probes.vectors.features import Source
from hyperbolic.probes.vectors.user_features import UserSource

logger = logging.getLogger(__name__)

_REPORT_BYTES = 5_000_000


def sweep(
    grid: Grid,
    splits: Mapping[str, Paths],
    out: str | Path,
    *,
    transfer: Sequence[str | Path] = (),
    features: Mapping[str, Any] | None = None,
    workers: Workers | None = None,
    device: str = AUTO,
    figures: Sequence[str] = DEFAULT_FORMATS,
    skip_invalid: bool = False,
    overwrite: bool = False,
    cache_limit: int | None = None,
) -> dict[str, Any]:
    """Train a probe for every setting of a grid, run the controls, and write a report.

    The same call resumes a sweep that was stopped, and a call with more values on an axis extends
    it. A run that fails does not stop the others.

    Args:
        grid: The models, layers, probes and other values to try.
        splits: The treebank files of `"train"`, `"dev"` and optionally `"test"`, as `find_splits`
            returns them.
        out: The folder for the runs, the tables and `report.html`.
        transfer: Other treebank files, in any language, on which every run is scored too.
        features: Your word vectors by split, in place of the model's, as for `train`.
        workers: The processes or the cluster that train the probes. The default is one process for
            each core on the CPU, and one process on a GPU.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        figures: The formats of the separate figures: any of `"svg"`, `"pdf"` and `"png"`.
        skip_invalid: Whether to drop and count the sentences that are not trees, in place of
            failing.
        overwrite: Whether to replace results in `out` that this call cannot resume.
        cache_limit: The most bytes that the word vectors may add to the cache. If they need more
            than this, or than the disk has, a few layers are encoded at a time.

    Returns:
        The contents of `results.json`. `findings` has the conclusions as sentences, `summary` each
        setting's scores with intervals, and `failed` the runs that did not finish.

    Raises:
        InputError: An input is invalid, `out` holds other results, or every run failed.

    Example:
        This compares two ranks on random vectors, which stand in for a model's.

        >>> import tempfile
        >>> import torch
        >>> from hyperbolic import probes
        >>> grid = probes.Grid(None, [0], ["euclidean"], ranks=[2, 4], extra_seeds=[], epochs=1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     splits = probes.write_synthetic_treebank(folder, {"train": 20, "dev": 10})
        ...     features = {
        ...         split: [torch.randn(len(s), 8) for s in probes.read_treebank(file).sentences]
        ...         for split, file in splits.items()
        ...     }
        ...     out, workers = f"{folder}/sweep", probes.Workers()
        ...     results = probes.sweep(grid, splits, out, features=features, workers=workers)
        >>> results["runs"], results["failed"]
        (2, [])
    """
    folder, chosen = Folder(Path(out), overwrite, [*grid.probes, *grid.tasks]), probe_device(device)
    check_splits(splits)
    check_formats(figures)
    if cache_limit is not None:
        check_count("the cache limit", cache_limit)
    if features and len(grid.models) > 1:
        raise InputError(f"features are of one model: give {option('model')} once at most")
    files = {split: splits[split] for split in ("train", "dev", "test") if split in splits}
    files |= {f"transfer{number}": file for number, file in enumerate(transfer, 1)}
    encoders = {key: open_model(name, device, grid) for key, name in grid.models.items()}
    inputs = Inputs(files, encoders[FIRST_MODEL], features, skip_invalid, grid)
    study = _Study(grid, inputs, encoders)
    study.plan(folder.path, cache_limit)
    workers = workers or default_workers(chosen)
    # A cluster's workers may have other devices, so there each chooses for itself.
    where = workers, device if workers.scheduler else str(chosen)
    runner = Runner(
        study.grid, study.inputs.gold, study.provenance, study.vector_cache, folder, *where
    )
    with folder.claimed(study.basis(), study.axes()):
        results = study.run(runner)
        folder.save_results(results, tables.rows(runner, study.names))
        write_sweep_report(folder.path, results, study.inputs.sentences, study.vectors, figures)
    return results


def default_workers(device: torch.device) -> Workers:
    """Return one process for each core on the CPU, and one process on a GPU.

    A training step is so short that processes use the cores better than threads do.
    """
    return Workers(processes=torch.get_num_threads() if device.type == "cpu" else 1)


def _layers_of(source: Source) -> range:
    assert isinstance(source, Encoder | UserSource)
    return source.layers if isinstance(source, UserSource) else range(source.last_layer + 1)


class _Study:
    """Decides which runs a sweep needs, and has a `Runner` train them stage by stage."""

    def __init__(self, grid: Grid, inputs: Inputs, encoders: Mapping[str, Encoder | None]) -> None:
        self.inputs, wanted = inputs, grid.controls
        trained = {k: inputs.with_encoder(e) if k and e else inputs for k, e in encoders.items()}
        self.provenance = {key: data.provenance() for key, data in trained.items()}
        self.names = {key: about["model"] for key, about in self.provenance.items()}
        layers = {k: grid.layers or _layers_of(v.sources["train"]) for k, v in trained.items()}
        self.grid = replace(grid, layers=max(layers.values(), key=len))
        self.points = [p for p in self.grid.settings() if p.layer in layers[p.model]]

        sources = {(key, False): data for key, data in trained.items()}
        self.has_untrained = "untrained" in wanted and inputs.encoder is not None
        for key, encoder in encoders.items():
            if self.has_untrained and encoder:
                sources[key, True] = inputs.with_encoder(encoder.untrained())
        self.vector_cache = VectorCache(sources)
        has_layer0 = all(0 in _layers_of(source) for source in inputs.sources.values())
        self.layer0 = [
            LayerKey(key, False, 0) for key in encoders if "layer0" in wanted and has_layer0
        ]
        self.notes = []
        if "untrained" in wanted and not self.has_untrained:
            self.notes.append("There is no untrained control, because no model was named.")
        if "layer0" in wanted and not self.layer0:
            self.notes.append("There is no layer 0 control, because the features lack that layer.")
        if set(LIKELIHOOD_CONTROLS) & set(wanted) and not grid.has_likelihood:
            self.notes.append("There is no control task or code length, without the head task.")

    def plan(self, out: Path, cache_limit: int | None) -> None:
        """Log how much disk space the sweep needs, and raise an error if the disk lacks it."""
        grid, inputs = self.grid, self.inputs
        layer_keys = {point.layer_key for point in self.points}
        # The untrained model is read at each task's and loss's best layer, which is not known yet.
        later = [
            layer_key._replace(untrained=True) for layer_key in layer_keys if self.has_untrained
        ]
        bests = len(grid.objectives) * len(grid.models)
        cache = self.vector_cache.plan(layer_keys.union(self.layer0), later, bests, cache_limit)

        # This is a generous estimate of the output in bytes: each run's float32 weights, scores
        # and JSON, for the grid and then for the controls and the extra seeds.
        width, held_out = inputs.sources["train"].width, list(inputs.sentences.values())[1:]
        scores = sum(40 + 4 * len(sentence) for split in held_out for sentence in split)
        maps = 1 + grid.has_likelihood
        runs = [4 * maps * (p.rank + 32) * (width + p.rank) + scores + 20_000 for p in self.points]
        compared = bests * ((1 + len(grid.ranks)) * len(grid.all_probes) + 4)
        extra = compared * len(grid.all_seeds) * (2 * maps - 1)
        output = sum(runs) * len(grid.seeds) + max(runs) * extra + _REPORT_BYTES
        needs = f"The sweep needs up to {size_text(cache)} of disk space in {cache_folder()}, "
        needs += f"and {size_text(output)} in {out}."
        turns = [] if self.vector_cache.limit is None else ["Its layers take turns there."]
        level = logging.WARNING if self.notes else logging.INFO  # A note names a missing control.
        logger.log(level, " ".join([needs, *turns, *self.notes]))
        check_space(out, output)

    def basis(self) -> dict[str, Any]:
        """Return everything that the runs depend on, apart from the values on the grid's axes.

        Files are identified by their hashes, so they may move. An input option is included only if
        it differs from its default, so that adding an option leaves stored sweeps valid.
        """
        grid, first = self.grid, self.provenance[FIRST_MODEL]
        files = first["inputs"]
        basis = {field.name: getattr(grid, field.name) for field in fields(Overrides)} | {
            "recipe": recipe.VERSION,
            "encoder": first["encoder_version"],
            "model_weights": first["model_revision"],
            "treebanks": {split: file["sha256"] for split, file in files.items()},
            "features": {s: f["features"]["revision"] for s, f in files.items() if "features" in f},
        }
        names = "cache_dtype", "spacing", "context", "join_documents"
        options = {key: getattr(grid, key) for key in names}
        options = {name: value for name, value in options.items() if value != getattr(Grid, name)}
        return {**basis, **first["encoding"], **options}

    def axes(self) -> dict[str, list[Any]]:
        """Return the values on each axis, with a hash for every model after the first."""
        models = [
            f"{key} {content_hash([about['model_revision'], about['encoding']])[:16]}"
            for key, about in self.provenance.items()
            if key != FIRST_MODEL
        ]
        # A task's only loss is not a choice, so it is no value on the axis.
        losses = [loss for task, loss in self.grid.objectives if find_task(task).loss_names()[1:]]
        values = {axis: list(getattr(self.grid, axis) or ()) for axis in AXES}
        return values | {"losses": losses, "models": models}

    def run(self, runner: Runner) -> dict[str, Any]:
        """Train the grid, the controls and the extra seeds, and return the sweep's results."""
        grid = self.grid
        trials = [Trial(point, seed) for point in self.points for seed in grid.seeds]
        runner.run("grid", trials, self.layer0)
        compared = {task: choose(grid, runner.done, task) for task in grid.tasks}
        controls = {task: self._controls_for(list(compared[task])) for task in grid.tasks}
        starts = [s for roles in controls.values() for p in roles for s in grid.starts_of(p)]
        runner.run("controls", [Trial(point, seed) for point in starts for seed in grid.seeds])

        started_runs = with_best_starts(grid, runner.done)
        started = {trial.point for trial in started_runs}
        for task, roles in controls.items():
            controls[task] = {s: why for p, why in roles.items() if (s := p.as_started_in(started))}
        # The finalists are the points that the report compares. They are run with all seeds.
        finalists = [point for task in grid.tasks for point in (*compared[task], *controls[task])]
        finalists += [
            point._replace(control=control)
            for point in finalists
            for control in grid.controls
            if control in LIKELIHOOD_CONTROLS and find_task(point.task).has_likelihood
        ]
        finalists += [
            rival
            for task in grid.tasks
            for point in best_by_rank(grid, started_runs, compared[task])
            for probe in grid.all_probes
            if (rival := point.with_probe(probe).as_started_in(started))
        ]
        finalists = list(dict.fromkeys(finalists))
        runner.run("finalists", [Trial(p, seed) for p in finalists for seed in grid.all_seeds])

        described = "model", "model_revision", "encoding"
        models = [{name: about[name] for name in described} for about in self.provenance.values()]
        config = asdict(grid) | self.provenance[FIRST_MODEL] | {"models": models}
        config |= {"extra_seeds": grid.all_seeds[len(grid.seeds) :], "recipe": recipe.VERSION}
        config["losses"] = list(dict.fromkeys(loss for _, loss in grid.objectives))
        results = {"format": FORMAT, "config": config, "notes": self.notes}
        results |= tables.of_sweep(runner, self.names, self.inputs.sentences, compared, controls)
        as_stored: dict[str, Any] = json.loads(json.dumps(results))
        return as_stored | {"findings": findings(as_stored)}

    def vectors(self, row: Mapping[str, Any], split: str) -> Tensor:
        """Return the word vectors (words, width) that a setting of the results reads on a split."""
        model = next(key for key, name in self.names.items() if name == row["model"])
        layer_key = LayerKey(model, row["untrained"], row["layer"])
        (packed,) = (
            step[layer_key][split].read() for step in self.vector_cache.passes([layer_key], [split])
        )
        return self.inputs.gold[split].with_added_roots(packed)

    def _controls_for(self, compared: Sequence[GridPoint]) -> dict[GridPoint, str]:
        """Return the layer 0 and untrained controls of each contest's best point, with roles."""
        controls = {}
        for best in {point.contest: point for point in reversed(compared)}.values():
            if self.layer0 and not best._replace(layer=0).as_started_in(compared):
                controls[best._replace(layer=0)] = "layer 0"
            if self.has_untrained:
                controls[best._replace(untrained=True)] = "untrained model"
        return controls
