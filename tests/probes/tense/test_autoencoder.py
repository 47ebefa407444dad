import numpy as np
import pytest
import torch

from hyperbolic.probes.tense.encoders import autoencoder_training as training
from hyperbolic.probes.tense.encoders.autoencoder_training import Limits
from hyperbolic.probes.tense.encoders.corpus import Corpus
from hyperbolic.probes.tense.encoders.neighbours import word_vectors

CPU = torch.device("cpu")


@pytest.fixture
def corpus():
    """Random words, so that only the sentence vector can tell the decoder what comes next."""
    random = np.random.default_rng(0)
    offsets = np.cumsum([0, *random.integers(3, 5, 2000)])
    return Corpus(list("?abcdef"), random.integers(1, 7, offsets[-1], np.int32), offsets)


@pytest.mark.parametrize("cell", ["srn", "lstm"])
def test_it_learns_to_use_its_vector(corpus, cell):
    model, report = training.trained(cell, corpus, 32, 0, Limits(epochs=8), CPU)
    assert report["accuracy"] > 0.5 > 0.25 > report["shuffled_accuracy"]
    assert report["uses_vector"]
    sentences = [[1, 2, 3], [4], [3, 2, 1]]
    alone = np.concatenate([model.sentence_vectors([sentence]) for sentence in sentences])
    np.testing.assert_allclose(model.sentence_vectors(sentences), alone, atol=1e-6)


def test_one_that_has_had_no_time_is_inconclusive(corpus):
    report = training.trained("lstm", corpus, 8, 0, Limits(minutes=1e-9), CPU)[1]
    assert report["epochs"] < 0.1
    assert not report["uses_vector"]


def test_the_first_limit_ends_the_training(corpus, monkeypatch):
    def report(*limits):
        return training.trained("srn", corpus, 4, 0, Limits(*limits), CPU)[1]

    monkeypatch.setattr(training, "DEFAULT_STEPS", 9)
    assert (report()["steps"], report(20, 1)["steps"]) == (9, 20)
    assert report(None, 1)["epochs"] == report(1000, 1)["epochs"] == 1
    assert report(2 * report(None, 1)["steps"])["epochs"] == 2


def test_an_lstm_trains_in_float32_whatever_the_processor_has(corpus, cache, monkeypatch):
    def weights(has_bfloat16):
        monkeypatch.setenv("HYPERBOLIC_CACHE", str(cache / str(has_bfloat16)))
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bfloat16})
        return training.trained("lstm", corpus, 8, 0, Limits(10), CPU)[0].state_dict()

    torch.testing.assert_close(weights(True), weights(False), rtol=0, atol=0)


def test_mixed_precision_keeps_the_gradient(corpus):
    if not training._is_mixed_precision("srn", CPU):
        pytest.skip("this processor trains in float32")
    model = training.untrained("srn", corpus, 32, 0)
    words = torch.randint(7, (32, 40), generator=torch.Generator().manual_seed(0))

    def gradients(is_mixed):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            loss = model(words)
        return [g.to_dense() for g in torch.autograd.grad(loss, list(model.parameters()))]

    for mixed, exact in zip(gradients(True), gradients(False), strict=True):
        assert (mixed - exact).norm() < 0.1 * exact.norm()


def test_it_stops_early_without_gains(corpus, monkeypatch):
    monkeypatch.setitem(training._RATES, "srn", 0.0)
    monkeypatch.setattr(training, "_WORD_RATE", 0.0)
    assert training.trained("srn", corpus, 4, 0, Limits(), CPU)[1]["epochs"] == 4


def test_a_killed_run_resumes_to_the_same_weights(corpus, cache, monkeypatch):
    whole = training.trained("lstm", corpus, 8, 0, Limits(170), CPU)[0].state_dict()
    monkeypatch.setenv("HYPERBOLIC_CACHE", str(cache / "other"))
    step, steps = training._Training._step, []

    def dying_step(self, batch):
        steps.append(self.progress["steps"])
        if len(steps) == 80:
            raise KeyboardInterrupt
        step(self, batch)

    monkeypatch.setattr(training._Training, "_step", dying_step)
    with pytest.raises(KeyboardInterrupt):
        training.trained("lstm", corpus, 8, 0, Limits(170), CPU)
    resumed = training.trained("lstm", corpus, 8, 0, Limits(170), CPU)[0].state_dict()
    assert 0 < steps[80] < 80
    assert all(torch.equal(resumed[name], whole[name]) for name in whole)


def test_the_loss_is_the_whole_softmax_if_a_batch_has_every_word(corpus):
    model = training.untrained("lstm", corpus, 8, 0)
    words = torch.randint(7, (400, 50), generator=torch.Generator().manual_seed(0))
    queries = model._decode(model.encode(words), model.embedding(words))
    scores = queries @ model.embedding.weight.T + model.shares.log()
    whole = torch.nn.functional.cross_entropy(scores.mT, model._with_end(words))
    assert model(words).item() == pytest.approx(whole.item(), rel=0.01)


@pytest.mark.parametrize("size", [2, 30])
def test_words_with_like_neighbours_start_alike(size):
    """Words 1 and 2 come before 5, and 3 and 4 before 6. Word 0 never occurs."""
    first = np.random.default_rng(0).integers(1, 5, 4000, np.int32)
    tokens = np.stack([first, 5 + (first > 2), np.full_like(first, 7)], 1).astype(np.int32).ravel()
    vectors = word_vectors(Corpus(list("?abcdef."), tokens, np.arange(0, 12001, 3)), size, 0)
    assert vectors.shape == (8, size)
    assert min(vectors[1] @ vectors[2], vectors[3] @ vectors[4]) > vectors[1] @ vectors[3]
    assert not vectors[0].any()
