"""Scripts and pickles name the modules of earlier releases."""

import pickle
from importlib import import_module

import pytest

from hyperbolic import probes
from hyperbolic.probes import tense

RELEASED = {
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
    "tense.demonstration": "demo",
    "tense.figure": "draw_figure",
    "tense.labels": "DISTRACTORS Labelled Labels label label_sentence",
    "tense.languages": "LANGUAGES Language Rule",
    "tense.outputs": "load_results",
    "tense.settings": "PRESETS Settings",
    "tense.study": "probe_table run",
}


@pytest.mark.parametrize("old", RELEASED)
def test_a_name_imports_from_the_module_that_it_had(old):
    module, package = import_module(f"hyperbolic.probes.{old}"), tense if "tense" in old else probes
    for name in RELEASED[old].split():
        assert getattr(module, name) is getattr(package, name)


def test_a_pickled_sentence_of_an_earlier_release(splits):
    sentence = probes.read_treebank(splits["dev"]).sentences[0]
    del vars(sentence)["source"]
    stored = pickle.dumps(sentence, protocol=0).replace(b"data.sentences", b"treebank")
    assert b"treebank\n_Features" in stored
    assert probes.as_conllu([pickle.loads(stored)]) == probes.as_conllu([sentence])
