"""Reads probes that the code of Hewitt and Manning (2019) or Chen et al. (2021) has saved."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from hyperbolic.probes.errors import InputError, check_choice, option
from hyperbolic.probes.store.hashes import file_hash
from hyperbolic.probes.store.output_folder import OutputFolder
from hyperbolic.probes.store.paths import require_file
from hyperbolic.probes.store.provenance import versions
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.probes.classic import EUCLIDEAN, POINCARE, StructuralProbe
from hyperbolic.probes.structural.runs.folder import FORMAT, Run
from hyperbolic.probes.vectors.conventions import CONVENTIONS, HEWITT_MANNING
from hyperbolic.probes.vectors.encoder import Encoder
from hyperbolic.probes.vectors.encoding import Encoding
from hyperbolic.probes.vectors.model import ENCODER_VERSION

_KIND_BY_KEYS = {frozenset({"proj"}): EUCLIDEAN, frozenset({"proj", "trans", "ball.k"}): POINCARE}


def load_checkpoint(path: str | Path, task: str = defaults.TASK) -> StructuralProbe:
    """Read a published checkpoint as a probe.

    Args:
        path: A file from `torch.save` that holds `proj`, as Hewitt and Manning's do, or `proj`,
            `trans` and `ball.k`, as Chen et al.'s do.
        task: The task that the probe was trained on, which a checkpoint does not record.

    Returns:
        A Euclidean or a Poincaré probe on the CPU. It is in float64 if the checkpoint is, and
        otherwise in float32.

    Raises:
        InputError: If the file is missing or damaged, or holds other tensors.
    """
    weights = _read_tensors(Path(path))
    kind, projection = _KIND_BY_KEYS[frozenset(weights)], weights["proj"]
    if projection.ndim != 2:
        raise InputError(f"{path}: proj must be a matrix, but has shape {tuple(projection.shape)}")
    width, rank = projection.shape
    curvature, state = defaults.CURVATURE, {"projection": projection}
    if kind == POINCARE:
        transform, k = weights["trans"], weights["ball.k"]
        if transform.shape[1:] != (rank,):
            raise InputError(
                f"{path}: proj has {rank} columns, but trans has shape {tuple(transform.shape)}"
            )
        if k.numel() != 1 or k.item() >= 0:
            raise InputError(f"{path}: ball.k must be one negative number, got {k.tolist()}")
        # Chen et al.'s Q need not be square. Padding it with zeros changes no distance.
        size = max(transform.shape)
        state = {
            "projection": nn.functional.pad(projection, (0, size - rank)),
            "transform": nn.functional.pad(transform, (0, size - rank, 0, size - len(transform))),
        }
        rank, curvature = size, -float(k)
    probe = StructuralProbe(width, rank, kind, task, curvature=curvature)
    probe.to(torch.promote_types(projection.dtype, torch.float32)).load_state_dict(state)
    return probe


def import_checkpoint(
    path: str | Path,
    out: str | Path,
    *,
    model: str | None,
    layer: int,
    task: str = defaults.TASK,
    overwrite: bool = False,
    trust_remote_code: bool = False,
    trained_by: str | None = None,
) -> Run:
    """Make a run folder from a published checkpoint, for use with `evaluate` and `parse`.

    Args:
        path: The checkpoint, as for `load_checkpoint`.
        out: The run folder to write.
        model: The name or folder of the model that the probe was trained on. With None, `evaluate`
            needs `features`, and `parse` cannot use the run.
        layer: The layer that the probe was trained on. The embeddings are layer 0.
        task: The task that the probe was trained on.
        overwrite: Whether to replace the results that `out` already holds.
        trust_remote_code: Whether transformers may run code that comes with the model.
        trained_by: The code that encoded the probe's training text, so that new text is encoded in
            the same way. By default it is "chen" for a Poincaré probe, and "hewitt-manning" for a
            Euclidean one. "hyperbolic" is this package's encoding, and the default for a model that
            their code cannot run.

    Returns:
        The run, which has no epochs and no scores.

    Raises:
        InputError: If the checkpoint is invalid or does not fit the model, or `out` is in use.
    """
    OutputFolder(Path(out)).check(overwrite)
    probe = load_checkpoint(path, task)
    encoding = Encoding(trust_remote_code=trust_remote_code)
    encoder = None if model is None else Encoder(model, encoding=encoding)
    if encoder:
        encoder.check_layers([layer])
        probe.check_width(encoder.width)
    trained_by = _training_convention(probe, encoder, trained_by)
    config = {
        "model": encoder and encoder.name,
        "model_revision": encoder and encoder.revision,
        "encoding": CONVENTIONS[trained_by].changes(),  # No convention adds a start token.
        "trained_by": trained_by,
        "encoder_version": ENCODER_VERSION,
        "layer": layer,
        "probe": probe.kind,
        "task": task,
        "loss": probe.loss_name,
        "rank": probe.projection.shape[1],
        "curvature": probe.curvature,
        "checkpoint": {"path": str(Path(path).resolve()), "sha256": file_hash([Path(path)])},
        "versions": versions(),
        "note": None,
    }
    results = {"format": FORMAT, "config": config, "epochs": [], "dev": None, "test": None}
    run = Run(Path(out), probe, results | {"chain": {}})
    run.save()
    return run


def _training_convention(probe: StructuralProbe, encoder: Encoder | None, named: str | None) -> str:
    """Return the name of the code that trained a probe: the one given, or else the likeliest."""
    possible = [
        name
        for name, convention in CONVENTIONS.items()
        if not encoder or encoder.can_follow(convention)
    ]
    if named is None:
        return next(name for name in possible if name != HEWITT_MANNING or probe.kind == EUCLIDEAN)
    check_choice("trained_by", named, list(CONVENTIONS))
    if named not in possible:
        raise InputError(
            f"{option('trained_by', named)} encodes text for BERT, and this model lacks its "
            f"WordPiece tokenizer or its segments: choose {' or '.join(possible)}"
        )
    return named


def _read_tensors(path: Path) -> dict[str, Tensor]:
    """Load a checkpoint without running its code, and check its keys and its values."""
    require_file(path)
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The unpickler and the archive reader raise all kinds.
        raise InputError(
            f"{path} is damaged, or holds more than tensors ({type(error).__name__}): "
            "save the probe's state_dict()"
        ) from error
    if not isinstance(weights, Mapping) or frozenset(weights) not in _KIND_BY_KEYS:
        found = list(weights)[:8] if isinstance(weights, Mapping) else type(weights).__name__
        raise InputError(f"{path} must hold proj, or proj, trans and ball.k, but holds {found}")
    for name, value in weights.items():
        if not isinstance(value, Tensor) or not value.isfinite().all():
            raise InputError(f"{path}: {name} is not a tensor of finite numbers")
    return {name: value.detach() for name, value in weights.items()}
