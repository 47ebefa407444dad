from importlib.metadata import version

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from hyperbolic.probes.tense import classifiers, regression


def objective(weights, features, is_positive, costs):
    scores = np.where(is_positive, 1, -1) * (weights @ features)
    return np.abs(weights).sum() + costs @ np.logaddexp(0, -scores)


@pytest.mark.parametrize("strength", [0.001, 0.03, 1.0, 10.0])
@pytest.mark.parametrize(("count", "width", "offset"), [(400, 20, 0), (60, 150, 0), (400, 20, 3)])
def test_it_finds_the_optimum_of_liblinear(count, width, offset, strength):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(count, width)) + random.normal(offset, 1, (count, 1))
    is_positive = vectors[:, 0] - vectors[:, 1] + random.normal(size=count) > 0.5
    is_used = random.random(count) < 0.9
    is_recent = tuple(map(int, version("scikit-learn").split(".")[:2])) >= (1, 8)
    l1 = {"l1_ratio": 1} if is_recent else {"penalty": "l1"}
    model = LogisticRegression(C=strength, solver="liblinear", tol=1e-3, random_state=0, **l1)
    model.fit(vectors[is_used], is_positive[is_used])
    problem = classifiers._features(vectors), is_positive, strength * is_used
    expected = objective(np.append(model.coef_, model.intercept_), *problem)
    for start in np.zeros(width + 1), random.normal(0, 0.3, width + 1):
        assert objective(regression.fit(*problem, start), *problem) <= 1.01 * expected


@pytest.mark.parametrize("signal", [0, 3])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_collinear_vectors_take_few_passes_over_the_sentences(signal, noise, monkeypatch):
    """They are like a full stop's vectors at layer 0, which vary smoothly with its position."""
    random = np.random.default_rng(0)
    positions = random.integers(3, 60, (1500, 1))
    vectors = np.sin(positions * random.uniform(0, 0.2, 100) + random.uniform(0, 6, 100))
    vectors = (vectors - vectors.mean(0)) / vectors.std(0) + random.normal(0, noise, vectors.shape)
    is_positive = signal * vectors[:, 0] + random.logistic(size=1500) > 0
    features, weights = classifiers._features(vectors), np.zeros(101)
    steps, newton_step = [], regression._newton_step
    monkeypatch.setattr(regression, "_newton_step", lambda *a: steps.append(1) or newton_step(*a))
    for strength in classifiers._STRENGTHS:
        weights = regression.fit(features, is_positive, np.full(1500, strength), weights)
    assert len(steps) <= 5 * len(classifiers._STRENGTHS)

    def violation(weights):
        slopes = strength * features @ (1 / (1 + np.exp(-weights @ features)) - is_positive)
        return regression._violations(weights, slopes).sum()

    assert violation(weights) <= 1e-3 * violation(0 * weights)


def test_the_probe_tells_three_classes_apart():
    random = np.random.default_rng(0)
    classes, groups = random.integers(0, 3, 600), np.arange(600)
    vectors = np.eye(3)[classes] + random.normal(0, 0.2, (600, 3))
    found = classifiers.predict("logistic", vectors, classes, groups, groups < 400, 0)
    assert (found["predicted"] == classes[400:]).mean() > 0.97


@pytest.mark.parametrize("commonest", [0, 1])
def test_a_probe_without_weights_gives_the_commonest_class(commonest, monkeypatch):
    monkeypatch.setattr(classifiers, "_STRENGTHS", [0.001])
    groups = np.arange(150)
    classes = np.where(groups % 3, commonest, 1 - commonest)
    found = classifiers.predict("logistic", np.ones((150, 2)), classes, groups, groups < 100, 0)
    assert set(found["predicted"]) == {commonest}
