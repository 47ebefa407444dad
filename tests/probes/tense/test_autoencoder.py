import numpy as np
import pytest
import torch

from hyperbolic.probes.tense.encoders import autoencoder_training as training
from hyperbolic.probes.tense.encoders.corpus import Corpus

CPU = torch.device("cpu")


@pytest.fixture
def corpus():
    """Random words, so that only the sentence vector can tell the decoder what comes next."""
    random = np.random.default_rng(0)
    offsets = np.cumsum([0, *random.integers(3, 5, 2000)])
    return Corpus(list("?abcdef"), random.integers(1, 7, offsets[-1], np.int32), offsets)


@pytest.mark.parametrize("cell", ["srn", "lstm"])
def test_it_learns_to_use_its_vector(corpus, cell):
    model, report = training.trained(cell, corpus, 32, 0, 8, None, CPU)
    assert report["accuracy"] > 0.5 > 0.25 > report["shuffled_accuracy"]
    assert report["uses_vector"]
    sentences = [[1, 2, 3], [4], [3, 2, 1]]
    alone = np.concatenate([model.sentence_vectors([sentence]) for sentence in sentences])
    np.testing.assert_allclose(model.sentence_vectors(sentences), alone, atol=1e-6)


def test_one_that_has_had_no_time_is_inconclusive(corpus):
    report = training.trained("lstm", corpus, 8, 0, 8, 1e-9, CPU)[1]
    assert report["epochs"] < 0.1
    assert not report["uses_vector"]


def test_it_stops_early_without_gains(corpus, monkeypatch):
    monkeypatch.setattr(training, "_LEARNING_RATE", 0.0)
    assert training.trained("srn", corpus, 4, 0, 50, None, CPU)[1]["epochs"] == 4


def test_a_killed_run_resumes_to_the_same_weights(corpus, cache, monkeypatch):
    whole = training.trained("lstm", corpus, 8, 0, 3, None, CPU)[0].state_dict()
    monkeypatch.setenv("HYPERBOLIC_CACHE", str(cache / "other"))
    step, steps = training._Training._step, []

    def dying_step(self, number, batch):
        steps.append(number)
        if len(steps) == 40:
            raise KeyboardInterrupt
        step(self, number, batch)

    monkeypatch.setattr(training._Training, "_step", dying_step)
    with pytest.raises(KeyboardInterrupt):
        training.trained("lstm", corpus, 8, 0, 3, None, CPU)
    resumed = training.trained("lstm", corpus, 8, 0, 3, None, CPU)[0].state_dict()
    assert 0 < steps[40] < 40
    assert all(torch.equal(resumed[name], whole[name]) for name in whole)
