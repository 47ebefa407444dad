"""The treebanks of an experiment, each with the source of its word vectors."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.data.treebank import Treebank, read_reporting
from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store.hashes import content_hash
from hyperbolic.probes.store.paths import Paths, full_name, listed
from hyperbolic.probes.structural.scores import check_length
from hyperbolic.probes.vectors.encoder import Encoder
from hyperbolic.probes.vectors.features import Features, Source
from hyperbolic.probes.vectors.own_features import OwnFeatures, OwnSource


class Inputs:
    """`files` maps each split to its treebank files. A split in `own` does not need the model."""

    def __init__(
        self,
        files: Mapping[str, Paths],
        encoder: Encoder | None,
        own: Mapping[str, Any] | None = None,
        skip_invalid: bool = False,
    ) -> None:
        own = own or {}
        if unknown := own.keys() - files.keys():
            raise InputError(f"there are {min(unknown)} features, but no such treebank file")
        if (bare := files.keys() - own.keys()) and encoder is None:
            raise InputError(f"give {option('model')}, or features for the {min(bare)} file")
        self.encoder, self.skip_invalid = encoder, skip_invalid
        parts = {split: listed(paths) for split, paths in files.items()}
        if empty := [split for split, paths in parts.items() if not paths]:
            raise InputError(f"the {empty[0]} split has no files")
        distinct = dict.fromkeys(path for paths in parts.values() for path in paths)
        read = {path: _read(path, skip_invalid) for path in distinct}  # A pipe reads only once.
        self.treebanks = {split: [read[path] for path in paths] for split, paths in parts.items()}
        self.sentences = {
            split: [sentence for part in treebanks for sentence in part.sentences]
            for split, treebanks in self.treebanks.items()
        }
        self.gold = {split: Gold(sentences) for split, sentences in self.sentences.items()}
        self.sources: dict[str, Source] = {}
        for split, sentences in self.sentences.items():
            if split in own:
                given = own[split]
                features = given if isinstance(given, OwnFeatures) else OwnFeatures(given)
                self.sources[split] = OwnSource(features, sentences, encoder)
            elif encoder is not None:
                for treebank in self.treebanks[split]:
                    treebank.check_text()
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
        for split, treebanks in self.treebanks.items():
            parts = [{"path": full_name(part.path), "sha256": part.sha256} for part in treebanks]
            inputs[split] = dict(parts[0])
            if len(parts) > 1:
                together = content_hash([part.sha256 for part in treebanks])
                inputs[split] |= {"sha256": together, "parts": parts}
            inputs[split]["sentences"] = len(self.sentences[split])
            inputs[split]["skipped"] = sum(len(part.skipped) for part in treebanks)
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


def _read(path: Path, skip_invalid: bool) -> Treebank:
    treebank = read_reporting(path, skip_invalid)
    longest = max(treebank.sentences, key=len)
    check_length(len(longest), f"{path}: sentence {longest.id}")
    return treebank


def check_splits(splits: Mapping[str, object]) -> None:
    if not {"train", "dev"} <= splits.keys() <= {"train", "dev", "test"}:
        raise InputError(f"the splits must be train, dev and perhaps test, got {', '.join(splits)}")
