"""Runs a whole tense study, from labelled sentences and a corpus to a folder of results."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from hyperbolic.probes.data import word2vec
from hyperbolic.probes.data.textfile import Limit
from hyperbolic.probes.data.tokens import DEFAULT_LANGUAGE, Tokenizer
from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.report.files import DEFAULT_FORMATS, check_formats
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.devices import AUTO, model_device
from hyperbolic.probes.store.hashes import file_hash
from hyperbolic.probes.store.output_folder import OutputFolder
from hyperbolic.probes.store.paths import Paths, copies_of_pipes, full_name, listed
from hyperbolic.probes.store.provenance import versions
from hyperbolic.probes.store.workers import Workers
from hyperbolic.probes.structural.runs.folder import WEIGHTS
from hyperbolic.probes.structural.runs.parsing import load_for
from hyperbolic.probes.tense import analysis, outputs
from hyperbolic.probes.tense.encoders import pooling
from hyperbolic.probes.tense.encoders.bags import import_gensim
from hyperbolic.probes.tense.encoders.corpus import LIMIT, Corpus, corpus_files, read_corpus
from hyperbolic.probes.tense.encoders.jobs import Encoders, open_models
from hyperbolic.probes.tense.labels.languages import Lang, Language, Perfect, language
from hyperbolic.probes.tense.labels.main_clause import label
from hyperbolic.probes.tense.probing import Probing
from hyperbolic.probes.tense.sentences import Record, TakesRecords, from_labelled
from hyperbolic.probes.tense.settings import BAGS, RECURRENT, TenseSettings
from hyperbolic.probes.tense.splits import Split, split_by_group, split_of
from hyperbolic.probes.tense.table import read_table

logger = logging.getLogger(__name__)

Sources = Sequence[tuple[Path, str]]  # files, each with its SHA-256
_TEST_SIZE = 0.3


def run(
    files: Paths,
    lang: Lang,
    out: str | Path,
    settings: TenseSettings | None = None,
    *,
    corpus: Paths = (),
    perfect: Perfect | None = None,
    workers: Workers | None = None,
    device: str = AUTO,
    figures: Sequence[str] = DEFAULT_FORMATS,
    skip_invalid: bool = False,
    overwrite: bool = False,
    note: str | None = None,
) -> dict[str, Any]:
    """Probe sentence vectors for main-clause tense, on the sentences of treebanks.

    Each stage is cached, so the same call resumes a study that was killed.

    Args:
        files: One or more treebank files. The study pools their sentences and splits them anew.
        lang: A code in `LANGUAGES`, the path of a language's TOML file, or a `Language`.
        out: The folder for the results and the report.
        settings: The encoders, probes and seeds. None means `TenseSettings()`.
        corpus: Files or folders of text, which the bags of words and the recurrent encoders need.
        perfect: Whether a perfect counts as `"past"`, or has the tense of its `"auxiliary"`. None
            leaves that to the language.
        workers: The processes or the cluster that run the jobs. By default this process runs them.
        device: The device of the neural encoders: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        figures: The formats of the separate figures: any of `"svg"`, `"pdf"` and `"png"`.
        skip_invalid: Whether to drop and count the sentences that are not trees, in place of
            failing.
        overwrite: Whether to replace the results that are already in `out`.
        note: A remark that is stored with the results and shown in their titles.

    Returns:
        The contents of `results.json`. `config` has the settings, `data` the counts and baselines,
        `encoders` an entry for each run, and `summary` one for each encoder and probe.

    Raises:
        InputError: An input is invalid, `out` is not empty, or a job failed.

    Example:
        >>> import tempfile
        >>> from hyperbolic import probes
        >>> from hyperbolic.probes import tense
        >>> def endings(sentences):
        ...     return [[sum(word.endswith("ed") for word in words)] for words in sentences]
        >>> settings = tense.TenseSettings(encoders=[endings], probes=["logistic"])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     files = probes.write_synthetic_treebank(folder, {"all": 200})
        ...     results = tense.run(files["all"], "en", f"{folder}/study", settings)
        >>> [(entry["name"], entry["probe"]) for entry in results["summary"]]
        [('endings', 'logistic')]
    """
    where = Path(out), workers, device, figures, overwrite
    study = _Study(settings or TenseSettings(), language(lang), listed(corpus), *where)
    labels = label(listed(files), study.language, perfect=perfect, skip_invalid=skip_invalid)
    study.left_out.update(labels.left_out)
    config = {"perfect": perfect or study.language.perfect, "skip_invalid": skip_invalid}
    sources = [(path, labels.sha256[path]) for path in listed(files)]
    return study.run(list(map(from_labelled, labels.sentences)), sources, config | {"note": note})


def probe_table(
    file: str | Path,
    out: str | Path,
    settings: TenseSettings | None = None,
    *,
    lang: Lang = DEFAULT_LANGUAGE,
    corpus: Paths = (),
    workers: Workers | None = None,
    device: str = AUTO,
    figures: Sequence[str] = DEFAULT_FORMATS,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Probe sentence vectors for any labels, which are read from a table of sentences.

    Args:
        file: A TSV or CSV file with the columns `label` and `sentence`, and optionally `split` and
            `group`. SentEval's layout is read too. Spaces separate a sentence's words.
        out: The folder for the results and the report.
        settings: The encoders, probes and seeds. None means `TenseSettings()`.
        lang: The language, given as for `run`. Here it only chooses the tokenizer.
        corpus: Files or folders of text, which the bags of words and the recurrent encoders need.
        workers: The processes or the cluster that run the jobs. By default this process runs them.
        device: The device of the neural encoders: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        figures: The formats of the separate figures: any of `"svg"`, `"pdf"` and `"png"`.
        overwrite: Whether to replace the results that are already in `out`.

    Returns:
        The contents of `results.json`, as from `run`. The only distractor is the sentence's length.

    Raises:
        InputError: An input is invalid, `out` is not empty, or a job failed.
    """
    where = Path(out), workers, device, figures, overwrite
    study = _Study(settings or TenseSettings(), language(lang), listed(corpus), *where)
    items, sha256 = read_table(file)
    return study.run(items, [(Path(file), sha256)], {"note": None})


@dataclass
class _Study:
    """The steps that `run` and `probe_table` share. Creating it checks the options."""

    settings: TenseSettings
    language: Language
    corpus_paths: list[Path]
    out: Path
    workers: Workers | None
    device: str
    figures: Sequence[str]
    overwrite: bool
    left_out: Counter[str] = field(default_factory=Counter)
    places: Mapping[Path, Path] = field(default_factory=dict)  # Each input's readable copy.

    def __post_init__(self) -> None:
        check_formats(self.figures)
        self._check_folder()
        learners = [name for name in self.settings.encoders if name in BAGS + RECURRENT]
        if learners and not self.corpus_paths:
            raise InputError(f"the encoder {learners[0]} needs a corpus: give {option('corpus')}")
        if not self.settings.vectors and (bags := [name for name in learners if name in BAGS]):
            import_gensim(f"the encoder {bags[0]}")

    def _check_folder(self) -> None:
        OutputFolder(self.out).check(self.overwrite, ["figures"])

    def run(self, items: list[Record], sources: Sources, config: dict[str, Any]) -> dict[str, Any]:
        paths = [*self.corpus_paths, *listed(self.settings.vectors)]
        with copies_of_pipes(paths, LIMIT.bytes) as self.places:
            config = self.settings.as_json() | config | self._provenance(sources)
            return self._run(items, config | {"device": str(model_device(self.device))})

    def _run(self, items: list[Record], config: dict[str, Any]) -> dict[str, Any]:
        settings = self.settings
        models = open_models(settings)
        corpus, items, word_ids, data = self._read_corpus(self._distinct(items))
        names, classes = np.unique([item.label for item in items], return_inverse=True)
        groups = np.unique([item.group for item in items], return_inverse=True)[1]
        distractors = {d: np.array([i.distractors[d] for i in items]) for d in items[0].distractors}
        splits = {}
        for seed in settings.all_seeds:
            is_train = self._choose_training_set(items, groups, classes, names, seed)
            splits[seed] = split_of(seed, is_train, classes, distractors)
        data |= self._describe(classes, names, list(splits.values()))

        words = [list(item.words) for item in items]
        positions = pooling.positions(items, settings, self.device) if models else {}
        records = items if any(isinstance(e, TakesRecords) for e in settings.encoders) else []
        inputs = corpus, self.places, words, word_ids, splits, positions, records
        probing = Probing(Encoders(settings, models, *inputs, self.device), classes, groups)
        entries, summary = probing.run(self.workers)
        results = {"config": config, "data": data, "encoders": entries, "summary": summary}
        self._check_folder()  # Another run may have finished meanwhile.
        return outputs.write(self.out, results, items, list(splits.values()), self.figures)

    def _distinct(self, items: list[Record]) -> list[Record]:
        """Drop duplicate sentences, which treebanks have, unless a table gives the split."""
        if not items or items[0].is_train is not None:
            return items
        distinct = list({(item.words, item.label): item for item in items}.values())
        self.left_out += Counter(duplicate=len(items) - len(distinct))
        return distinct

    def _read_corpus(
        self, items: list[Record]
    ) -> tuple[Corpus | None, list[Record], list[list[int]], dict[str, Any]]:
        """Return the corpus, the sentences that it covers, their word ids, and its statistics."""
        if not self.corpus_paths or not items:
            return None, items, [], {"corpus": None}
        tokenizer, settings = Tokenizer(self.language.code, self.language.spelling), self.settings
        tokens = [tokenizer.words(item.words) for item in items]
        paths = [self.places[path] for path in self.corpus_paths]
        corpus = read_corpus(paths, self.language, settings.corpus_sentences)
        if len(corpus) == settings.corpus_sentences:
            logger.warning(f"only the corpus's first {len(corpus):,} sentences are used")
        corpus = corpus.limited(settings.vocabulary, {token for row in tokens for token in row})
        word_ids = [corpus.encode(row) for row in tokens]

        def is_covered(item: Record, row: list[int]) -> bool:
            if settings.known_words == "all":
                return all(row)
            # The dummy word "x" lets the tokenizer tell a clitic such as 's from a quotation mark.
            return not item.carrier or all(corpus.encode(tokenizer.words(["x", item.carrier])[1:]))

        kept = [at for at, item in enumerate(items) if is_covered(item, word_ids[at])]
        reason = "unknown word" if settings.known_words == "all" else "unknown carrier"
        self.left_out += Counter({reason: len(items) - len(kept)})
        if len(kept) < len(items):
            lacking = "one of their words" if settings.known_words == "all" else "their carrier"
            logger.warning(
                f"{len(items) - len(kept):,} of the {len(items):,} labelled sentences are left "
                f"out, because the corpus lacks {lacking}"
            )
        description = {
            "sentences": len(corpus),
            "tokens": len(corpus.tokens),
            "vocabulary": len(corpus.words) - 1,
            "unknown_token_share": float(corpus.counts[0] / len(corpus.tokens)),
            "probing_token_coverage": float(np.mean(np.concatenate(word_ids) != 0)),
            "probing_sentence_coverage": float(np.mean(list(map(all, word_ids)))),
        }
        items, word_ids = [items[at] for at in kept], [word_ids[at] for at in kept]
        return corpus, items, word_ids, {"corpus": description}

    def _choose_training_set(
        self, items: list[Record], groups: Array, classes: Array, names: Array, seed: int
    ) -> Array:
        if len(names) < 2:
            fault = f"a probe needs two labels, but {len(items)} sentences have {len(names)}"
            reasons = (f"{count} left out as {why}" for why, count in self.left_out.items())
            raise InputError("; ".join([fault, *reasons]))
        is_train: Array = np.array([item.is_train for item in items])
        if items[0].is_train is None:
            is_train = split_by_group(groups, classes, [1 - _TEST_SIZE, _TEST_SIZE], seed) == 0
        if missing := set(range(len(names))) - set(classes[is_train]):
            raise InputError(f"no training sentence has the label {names[min(missing)]}")
        if is_train.all():
            raise InputError(f"none of the {len(items)} sentences is left for the test set")
        return is_train

    def _describe(self, classes: Array, names: Array, splits: list[Split]) -> dict[str, Any]:
        """Return the counts of the first split, and the baselines as means over all splits."""
        data: dict[str, Any] = {"sentences": len(classes)}
        data["left_out"] = dict(self.left_out.most_common())
        data["labels"] = dict(zip(names.tolist(), np.bincount(classes).tolist(), strict=True))
        for side, among in ("train", splits[0].is_train), ("test", ~splits[0].is_train):
            data[side] = int(among.sum())
            if "past" in names:
                data[f"{side}_past_share"] = float((names[classes[among]] == "past").mean())
        data["test_share"] = data["test"] / len(classes)
        data["majority"] = fmean(split.is_majority.mean() for split in splits)
        if "conflicts" in splits[0].distractors:
            data["commonest_tense"] = fmean(
                analysis.commonest_tense_accuracy(s.distractors, s.is_majority) for s in splits
            )
        return data

    def _provenance(self, sentences: Sources) -> dict[str, Any]:
        """Return the language, the path and hash of every input, and the packages' versions."""

        def files(paths: Paths, limit: Limit) -> list[tuple[Path, list[Path]]]:
            return [(path, corpus_files([self.places[path]], limit)) for path in listed(paths)]

        found = {"corpus": files(self.corpus_paths, LIMIT)}  # All sizes are checked before a hash.
        found["vectors"] = files(self.settings.vectors, word2vec.LIMIT)
        inputs = {"sentences": sentences}
        inputs |= {name: [(p, file_hash(parts)) for p, parts in found[name]] for name in found}
        if (depth := self.settings.depth) and "predicted-root" in self.settings.pooling:
            weights = load_for(depth, ["depth"]).folder / WEIGHTS
            inputs["depth"] = [(Path(depth), file_hash([weights]))]
        if source := self.language.source:
            inputs["language"] = [(Path(source[0]), source[1])]
        return {
            "lang": self.language.code,
            "language": self.language.name,
            "inputs": {
                name: [{"path": full_name(path), "sha256": sha256} for path, sha256 in sources]
                for name, sources in inputs.items()
            },
            "versions": versions("gensim", "scikit-learn", "sacremoses"),
        }
