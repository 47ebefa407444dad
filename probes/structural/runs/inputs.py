"""Reads the treebanks of a run, and pairs each split with the source of its word vectors."""

import copy
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from hyperbolic.probes.data import documents
from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.data.treebank import Treebank, read_reporting
from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store.hashes import content_hash
from hyperbolic.probes.store.paths import Paths, full_name, listed
from hyperbolic.probes.structural.runs.input_options import InputOptions
from hyperbolic.probes.structural.scoring.scores import check_length
from hyperbolic.probes.vectors.encoder import Encoder, Text
from hyperbolic.probes.vectors.features import Features, Source
from hyperbolic.probes.vectors.model import ENCODER_VERSION
from hyperbolic.probes.vectors.user_features import UserFeatures, UserSource

logger = logging.getLogger(__name__)


class Inputs:
    """The treebanks of a run, and the source of each split's word vectors.

    Args:
        files: The treebank file, or several, of each split.
        encoder: The model. It may be None if every split is in `user_features`.
        user_features: The user's word vectors for some splits, which then do not need the model.
        skip_invalid: Whether to skip malformed sentences, which are otherwise errors.
        options: How the text is encoded, and whether documents are joined.

    Attributes:
        treebanks: The files of each split, as they were read.
        sentences: The trees of each split, which are whole documents if those are joined.
        gold: The same trees as arrays.
        sources: The encoder or the user's vectors, for each split.
        spacing: The option of that name, with "auto" resolved by the training set.
    """

    def __init__(
        self,
        files: Mapping[str, Paths],
        encoder: Encoder | None,
        user_features: Mapping[str, Any] | None = None,
        skip_invalid: bool = False,
        options: InputOptions = InputOptions(),  # noqa: B008
    ) -> None:
        user_features = user_features or {}
        if unknown := user_features.keys() - files.keys():
            raise InputError(f"there are {min(unknown)} features, but no such treebank file")
        if (need_model := files.keys() - user_features.keys()) and encoder is None:
            raise InputError(f"give {option('model')}, or features for the {min(need_model)} file")
        self.encoder, self.skip_invalid, self.options = encoder, skip_invalid, options
        parts = {split: listed(paths) for split, paths in files.items()}
        if empty := [split for split, paths in parts.items() if not paths]:
            raise InputError(f"the {empty[0]} split has no files")
        distinct = dict.fromkeys(path for paths in parts.values() for path in paths)
        # A file that several splits name is read only once, since it may be a pipe.
        read = {path: _read(path, skip_invalid) for path in distinct}
        self.treebanks = {split: [read[path] for path in paths] for split, paths in parts.items()}
        _check_held_out(self.treebanks)
        self._read, self._documents = {}, {}
        for split, treebanks in self.treebanks.items():
            self._read[split] = [sentence for part in treebanks for sentence in part.sentences]
            self._documents[split] = [d for part in treebanks for d in _documents(part, options)]
        self.sentences = dict(self._read)
        for split, found in self._documents.items() if options.join_documents else ():
            self.sentences[split] = list(map(documents.joined, found))
        self.gold = {s: Gold(trees, options.join_documents) for s, trees in self.sentences.items()}
        self.sources: dict[str, Source] = {}
        for split, sentences in self._read.items():
            if split in user_features:
                given = user_features[split]
                features = given if isinstance(given, UserFeatures) else UserFeatures(given)
                self.sources[split] = UserSource(features, sentences, encoder)
            elif encoder is not None:
                for treebank in self.treebanks[split]:
                    treebank.check_text()
                self.sources[split] = encoder
        self.spacing, first = options.spacing, "train" if "train" in files else next(iter(files))
        if self.spacing == "auto":
            is_code = first in need_model and any(s.is_code for s in self._read[first])
            self.spacing = "written" if is_code else "spaces"
        widths = {split: source.width for split, source in self.sources.items() if user_features}
        if len(set(widths.values())) > 1:
            raise InputError(f"the splits' vectors differ in width: {widths}")

    def with_encoder(self, encoder: Encoder) -> "Inputs":
        """Return a copy that has the same treebanks, and takes all its vectors from `encoder`."""
        other = copy.copy(self)
        other.encoder, other.sources = encoder, dict.fromkeys(self.sources, encoder)
        return other

    def features(self, layers: Sequence[int]) -> dict[str, Features]:
        """Return each split's `Features`, which give its vectors at these layers."""
        return {
            split: Features(self._text(split), source, layers, self.options.cache_dtype)
            for split, source in self.sources.items()
        }

    def vectors(self, layer: int) -> dict[str, torch.Tensor]:
        """Return each split's word vectors (words, width) at one layer, in the order of `gold`."""
        return {
            split: self.gold[split].with_added_roots(part.read()[layer])
            for split, part in self.features([layer]).items()
        }

    def _text(self, split: str) -> Text:
        """Return a split's words in order, grouped into the sentences or documents to encode."""
        is_encoded = self.sources[split] is self.encoder
        is_by_document = is_encoded and self.options.context == "document"
        parts = self._documents[split] if is_by_document else [[s] for s in self._read[split]]
        return [documents.text(part, is_encoded and self.spacing == "written") for part in parts]

    def provenance(self) -> dict[str, Any]:
        """Return the entries of a run's `config` that identify its model and its input files."""
        inputs: dict[str, dict[str, Any]] = {}
        for split, treebanks in self.treebanks.items():
            parts = [{"path": full_name(part.path), "sha256": part.sha256} for part in treebanks]
            inputs[split] = dict(parts[0])
            if len(parts) > 1:
                together = content_hash([part.sha256 for part in treebanks])
                inputs[split] |= {"sha256": together, "parts": parts}
            inputs[split]["sentences"] = len(self._read[split])
            if self._documents[split]:
                inputs[split]["documents"] = len(self._documents[split])
            inputs[split]["skipped"] = sum(len(part.skipped) for part in treebanks)
            if isinstance(source := self.sources[split], UserSource):
                described = source.name, source.revision, source.layers.start
                names = "name", "revision", "first_layer"
                inputs[split]["features"] = dict(zip(names, described, strict=True))
        return {
            "model": self.encoder and self.encoder.name,
            "model_revision": self.encoder and self.encoder.revision,
            "encoding": self.encoder.variant if self.encoder else {},
            "encoder_version": ENCODER_VERSION,
            "spacing": self.spacing,
            "inputs": inputs,
            "skip_invalid": self.skip_invalid,
        }


def _read(path: Path, skip_invalid: bool) -> Treebank:
    """Read a treebank file, and check that no sentence is too long to score."""
    treebank = read_reporting(path, skip_invalid)
    longest = max(treebank.sentences, key=len)
    check_length(len(longest), f"{path}: sentence {longest.id}")
    return treebank


def _check_held_out(treebanks: Mapping[str, Sequence[Treebank]]) -> None:
    """Refuse a file that is both trained on and scored, as a wide shell pattern may cause.

    A split that is exactly the training set is a request for the scores on that set.
    """
    trained_on = {part.sha256 for part in treebanks.get("train", ())}
    for split in "dev", "test":
        parts = treebanks.get(split, ())
        if not (shared := [part.path for part in parts if part.sha256 in trained_on]):
            continue
        fault = (
            f"{shared[0]} is also in the training set, so the {split} scores are not those of "
            "held-out sentences"
        )
        if {part.sha256 for part in parts} != trained_on:
            raise InputError(f"{fault}: leave it out of one of the two splits")
        logger.warning(fault)


def _documents(treebank: Treebank, options: InputOptions) -> list[documents.Document]:
    """Return a treebank's documents, or an empty list if the options do not use documents."""
    if not options.join_documents and options.context == "sentence":
        return []
    if all(sentence.new_document is None for sentence in treebank.sentences):
        flag = ("join_documents", True) if options.join_documents else ("context", "document")
        raise InputError(f"{treebank.path} has no `# newdoc` comments, which {option(*flag)} needs")
    found = documents.documents(treebank.sentences, str(treebank.path))
    for document in found if options.join_documents else ():
        name = f"{treebank.path}: the document of sentence {document[0].id}, with its root,"
        check_length(1 + sum(map(len, document)), name)
    return found


def check_splits(splits: Mapping[str, object]) -> None:
    """Raise `InputError` unless the splits are "train", "dev" and optionally "test"."""
    if not isinstance(splits, Mapping):
        raise InputError(
            f"the splits must map train and dev to their files, got {splits!r}: "
            "`find_splits` finds those of a treebank"
        )
    if not {"train", "dev"} <= splits.keys() <= {"train", "dev", "test"}:
        raise InputError(f"the splits must be train, dev and perhaps test, got {', '.join(splits)}")
