"""Probes of what a language model knows. Everything that a command does is a function here."""

from hyperbolic.probes.demonstration import Demo, demo
from hyperbolic.probes.encoder import Encoder
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.experiment import Settings, evaluate, inspect, train
from hyperbolic.probes.features import word_vectors
from hyperbolic.probes.metrics import Scores, score_chain, score_probe
from hyperbolic.probes.runs import Run, load_run
from hyperbolic.probes.structural import StructuralProbe
from hyperbolic.probes.synthetic import write_synthetic_treebank
from hyperbolic.probes.training import Epoch, Examples, fit
from hyperbolic.probes.treebank import Sentence, Treebank, Word, read_treebank
from hyperbolic.probes.ud import find_splits

__all__ = [
    "Demo",
    "Encoder",
    "Epoch",
    "Examples",
    "InputError",
    "Run",
    "Scores",
    "Sentence",
    "Settings",
    "StructuralProbe",
    "Treebank",
    "Word",
    "demo",
    "evaluate",
    "find_splits",
    "fit",
    "inspect",
    "load_run",
    "read_treebank",
    "score_chain",
    "score_probe",
    "train",
    "word_vectors",
    "write_synthetic_treebank",
]
