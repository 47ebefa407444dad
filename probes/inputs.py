"""The treebanks of an experiment, each with the source of its word vectors."""

import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import hyperbolic
from hyperbolic.info import instruction_set
from hyperbolic.probes.encoder import Encoder
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.features import Features, Source
from hyperbolic.probes.metrics import check_length
from hyperbolic.probes.own_features import OwnFeatures, OwnSource
from hyperbolic.probes.storage import file_hash
from hyperbolic.probes.treebank import read_reporting


class Inputs:
    """`files` maps each split to a treebank. A split that is in `own` does not need the model."""

    def __init__(
        self,
        files: Mapping[str, str | Path],
        encoder: Encoder | None,
        own: Mapping[str, Any] | None = None,
        skip_invalid: bool = False,
    ) -> None:
        own = own or {}
        if unknown := own.keys() - files.keys():
            raise InputError(f"there are {min(unknown)} features, but no such treebank file")
        if (bare := files.keys() - own.keys()) and encoder is None:
            raise InputError(f"give --model, or features for the {min(bare)} file")
        self.encoder, self.skip_invalid = encoder, skip_invalid
        self.treebanks = {split: read_reporting(f, skip_invalid) for split, f in files.items()}
        self.sentences = {split: treebank.sentences for split, treebank in self.treebanks.items()}
        self.sources: dict[str, Source] = {}
        for split, sentences in self.sentences.items():
            longest = max(sentences, key=len)
            check_length(len(longest), f"{files[split]}: sentence {longest.id}")
            if split in own:
                given = own[split]
                features = given if isinstance(given, OwnFeatures) else OwnFeatures(given)
                self.sources[split] = OwnSource(features, sentences, encoder)
            elif encoder is not None:
                self.sources[split] = encoder
        widths = {split: source.width for split, source in self.sources.items() if own}
        if len(set(widths.values())) > 1:
            raise InputError(f"the splits' vectors differ in width: {widths}")

    def features(self, layers: Sequence[int], source: Source | None = None) -> dict[str, Features]:
        """For each split, from its own source unless one is given."""
        return {
            split: Features([s.forms for s in sentences], source or self.sources[split], layers)
            for split, sentences in self.sentences.items()
        }

    def vectors(self, layer: int) -> dict[str, torch.Tensor]:
        return {split: part.fill()[layer].read() for split, part in self.features([layer]).items()}

    def provenance(self) -> dict[str, Any]:
        inputs: dict[str, dict[str, Any]] = {}
        for split, treebank in self.treebanks.items():
            inputs[split] = {
                "path": str(treebank.path.resolve()),
                "sha256": file_hash([treebank.path]),
                "sentences": len(treebank.sentences),
                "skipped": len(treebank.skipped),
            }
            if isinstance(own := self.sources[split], OwnSource):
                described = own.name, own.revision, own.layers.start
                names = "name", "revision", "first_layer"
                inputs[split]["features"] = dict(zip(names, described, strict=True))
        return {
            "model": self.encoder and self.encoder.name,
            "model_revision": self.encoder and self.encoder.revision,
            "inputs": inputs,
            "skip_invalid": self.skip_invalid,
        }


def check_splits(splits: Mapping[str, object]) -> None:
    if not {"train", "dev"} <= splits.keys() <= {"train", "dev", "test"}:
        raise InputError(f"the splits must be train, dev and perhaps test, got {', '.join(splits)}")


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


def versions(*packages: str) -> dict[str, str]:
    own = {"hyperbolic": hyperbolic.__version__, "python": platform.python_version()}
    return own | {package: version(package) for package in ("torch", "transformers", *packages)}


def machine(device: torch.device) -> dict[str, Any]:
    return {
        "device": str(device),
        "threads": torch.get_num_threads(),
        "instruction_set": instruction_set(),
        "versions": versions("tokenizers"),
    }
