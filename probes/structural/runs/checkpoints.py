"""Probes trained with the code of Hewitt and Manning (2019), or of Chen et al. (2021)."""

from hyperbolic.probes.structural.runs.folder import FORMAT
from hyperbolic.probes.structural.runs.folder import Run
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
from hyperbolic.probes.structural.probes.classic import EUCLIDEAN
from hyperbolic.probes.structural.probes.classic import POINCARE
from hyperbolic.probes.structural.probes.classic import StructuralProbe
from hyperbolic.probes.vectors.conventions import CONVENTIONS, HEWITT_MANNING
from hyperbolic.probes.vectors.encoder import Encoder
from hyperbolic.probes.vectors.encoding import Encoding
from hyperbolic.probes.vectors.model import ENCODER_VERSION

_KINDS = {frozenset({"proj"}): EUCLIDEAN, frozenset({"proj", "trans", "ball.k"}): POINCARE}


def load_checkpoint(path: str | Path, task: str = defaults.TASK) -> StructuralProbe:
    """On the CPU, and in float64 if it was saved so. A checkpoint does not record its task."""
    weights = _tensors(Path(path))
    kind, projection = _KINDS[frozenset(weights)], weights["proj"]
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
        # Theirs may map to another size. Zeros make it square, and change no distance.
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
    """Make a run folder for `evaluate` and `parse`. `layer` counts the embeddings as 0.

    `trained_by` names the code that encoded the probe's training text, so that new text is encoded
    alike. By default that is "chen" for a Poincaré probe, and "hewitt-manning" for a Euclidean one.
    "hyperbolic" is this package's way, and the default for a model that their code cannot run.
    """
    OutputFolder(Path(out)).check(overwrite)
    probe = load_checkpoint(path, task)
    encoding = Encoding(trust_remote_code=trust_remote_code)
    encoder = None if model is None else Encoder(model, encoding=encoding)
    if encoder:
        encoder.check_layers([layer])
        probe.check_width(encoder.width)
    trained_by = _trainer_of(probe, encoder, trained_by)
    config = {
        "model": encoder and encoder.name,
        "model_revision": encoder and encoder.revision,
        "encoding": CONVENTIONS[trained_by].changes(),  # None of them has a start token.
        "trained_by": trained_by,
        "encoder_version": ENCODER_VERSION,
        "layer": layer,
        "probe": probe.kind,
        "task": task,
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


def _trainer_of(probe: StructuralProbe, encoder: Encoder | None, named: str | None) -> str:
    """Return the name of the code that trained a probe: the one given, or else the likeliest."""
    possible = [name for name, own in CONVENTIONS.items() if not encoder or encoder.can_follow(own)]
    if named is None:
        return next(name for name in possible if name != HEWITT_MANNING or probe.kind == EUCLIDEAN)
    check_choice("trained_by", named, list(CONVENTIONS))
    if named not in possible:
        raise InputError(
            f"{option('trained_by', named)} encodes text for BERT, and this model lacks its "
            f"WordPiece tokenizer or its segments: choose {' or '.join(possible)}"
        )
    return named


def _tensors(path: Path) -> dict[str, Tensor]:
    require_file(path)
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The unpickler and the archive reader raise all kinds.
        raise InputError(
            f"{path} is damaged, or holds more than tensors ({type(error).__name__}): "
            "save the probe's state_dict()"
        ) from error
    if not isinstance(weights, Mapping) or frozenset(weights) not in _KINDS:
        found = list(weights)[:8] if isinstance(weights, Mapping) else type(weights).__name__
        raise InputError(f"{path} must hold proj, or proj, trans and ball.k, but holds {found}")
    for name, value in weights.items():
        if not isinstance(value, Tensor) or not value.isfinite().all():
            raise InputError(f"{path}: {name} is not a tensor of finite numbers")
    return {name: value.detach() for name, value in weights.items()}
