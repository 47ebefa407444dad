"""Probes of what a language model knows. Everything that a command does is a function here.

A name's module loads on first use, so training on your own vectors needs no treebank reader, and
`hyperbolic info` starts at once.
"""

from typing import TYPE_CHECKING

from hyperbolic.probes._lazy import load_on_first_use

if TYPE_CHECKING:
    from hyperbolic.probes.cache import CacheEntry, clear_cache, list_cache
    from hyperbolic.probes.checkpoints import import_checkpoint, load_checkpoint
    from hyperbolic.probes.demonstration import Demo, demo
    from hyperbolic.probes.encoder import Encoder
    from hyperbolic.probes.errors import InputError
    from hyperbolic.probes.experiment import Settings, evaluate, inspect, train
    from hyperbolic.probes.features import word_vectors
    from hyperbolic.probes.metrics import Scores, score_chain, score_probe
    from hyperbolic.probes.own_features import OwnFeatures
    from hyperbolic.probes.parsing import as_conllu, parse, read_words, save_trees
    from hyperbolic.probes.runs import Run, load_run
    from hyperbolic.probes.structural import StructuralProbe
    from hyperbolic.probes.sweeps.grid import Grid
    from hyperbolic.probes.sweeps.study import sweep
    from hyperbolic.probes.synthetic import write_synthetic_treebank
    from hyperbolic.probes.training import Epoch, Examples, fit
    from hyperbolic.probes.treebank import Sentence, Treebank, Word, read_treebank
    from hyperbolic.probes.ud import find_splits
    from hyperbolic.probes.workers import Workers

__all__, __getattr__ = load_on_first_use(
    __name__,
    {
        "cache": "CacheEntry clear_cache list_cache",
        "checkpoints": "import_checkpoint load_checkpoint",
        "demonstration": "Demo demo",
        "encoder": "Encoder",
        "errors": "InputError",
        "experiment": "Settings evaluate inspect train",
        "features": "word_vectors",
        "metrics": "Scores score_chain score_probe",
        "own_features": "OwnFeatures",
        "parsing": "as_conllu parse read_words save_trees",
        "runs": "Run load_run",
        "structural": "StructuralProbe",
        "sweeps.grid": "Grid",
        "sweeps.study": "sweep",
        "synthetic": "write_synthetic_treebank",
        "training": "Epoch Examples fit",
        "treebank": "Sentence Treebank Word read_treebank",
        "ud": "find_splits",
        "workers": "Workers",
    },
)
