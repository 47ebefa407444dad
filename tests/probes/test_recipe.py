"""The one recipe: what it makes of the data, what overrides it, and how a failure is told."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import hyperbolic
from hyperbolic import probes
from hyperbolic.probes.structural.probes.classic import CLIP_RADIUS
from hyperbolic.probes.structural.probes.registry import BUILTIN_PROBES
from hyperbolic.probes.structural.scoring.diagnostics import baseline_warnings, training_warnings
from hyperbolic.probes.structural.training.examples import sizes_by_words
from hyperbolic.probes.structural.training.loop import Training, mean_losses
from hyperbolic.probes.structural.training.schedule import Overrides, Schedule
from tests.ops.samples import random_parents

WIDTH = 24


class TwoLayers(probes.Probe):
    def __init__(self, width, rank):
        super().__init__()
        self.space = probes.Ball(0)
        self.first, self.second = nn.Linear(width, 32), nn.Linear(32, rank)

    def forward(self, vectors):
        return self.second(self.first(vectors).relu())


class Diagonal(probes.Probe):
    def __init__(self, width, rank):
        super().__init__()
        self.space, self.weight = probes.Ball(0), nn.Parameter(torch.ones(width))

    def forward(self, vectors):
        return vectors * self.weight


def tree_vectors(trees):
    """A coordinate for each edge, which is 1 below that edge, and as many that are noise."""
    rows = []
    for parents in trees:
        rows.append(own := torch.eye(len(parents), WIDTH))
        for word in hyperbolic.Trees(parents).order[1:].tolist():
            own[word] += own[parents[word]]
        own[:, WIDTH // 2 :] = torch.randn(len(parents), WIDTH // 2)
    return torch.cat(rows)


def examples(count=40, scale=1.0):
    torch.manual_seed(count)
    trees = [random_parents(4 + number % 9) for number in range(count)]
    return probes.Examples(scale * tree_vectors(trees), trees)


def started(probe, train, **overrides):
    return Training(probe, train.sample(), Schedule(train, Overrides(**overrides)))


@given(st.lists(st.integers(0, 300), min_size=1, max_size=60).filter(any), st.integers(1, 600))
def test_batches_count_words(lengths, words):
    sizes = sizes_by_words(lengths, words)
    assert sum(sizes) == len(lengths)
    assert min(sizes) > 0
    for batch in np.split(lengths, np.cumsum(sizes)[:-1]):
        assert batch.sum() <= words + batch.max()
    assert len(sizes) <= -(-sum(lengths) // words)


@pytest.mark.parametrize(
    ("sentences", "length", "epochs", "steps"),
    [(4000, 16, 8, 125), (32, 1000, 16, 32), (40, 4000, 13, 40), (100, 16, 18, 28), (1, 3, 20, 25)],
)
def test_the_schedule_is_fixed_by_the_words(sentences, length, epochs, steps):
    train = probes.Examples(torch.zeros(sentences * length, 1), [range(-1, length - 1)] * sentences)
    plans = list(Schedule(train, Overrides()).plans(None))
    assert [len(plan.sizes) for plan in plans] == [steps] * epochs
    assert all(len(set(plan.order.bincount().tolist())) == 1 for plan in plans)
    shares = [share for plan in plans for share in plan.lr_multipliers]
    times = (np.arange(len(shares)) + 0.5) / len(shares)
    assert shares == pytest.approx(np.interp(times, [0, 0.05, 1], [0, 1, 0]))


def test_the_options_override_it():
    train, probe = examples(), probes.StructuralProbe(WIDTH, 16)
    plans = Schedule(train, Overrides(epochs=3, batch_size=16)).plans(None)
    assert [plan.sizes for plan in plans] == [[16, 16, 8]] * 3
    groups = started(probe, train, learning_rate=0.25).optimizer.param_groups
    assert [group["peak"] for group in groups] == [0.25, 0.25, 0.25]


@pytest.mark.parametrize("kind", [*BUILTIN_PROBES, TwoLayers, Diagonal])
@pytest.mark.parametrize("normalize", ["none", "rms"])
def test_the_length_of_the_vectors_does_not_matter(kind, normalize):
    def losses(scale):
        settings = probes.RunSettings(None, 0, kind, rank=16, normalize=normalize)
        train = examples(scale=scale)
        history = probes.fit(settings.new_probe(WIDTH), train, train, epochs=4, batch_size=8)
        return [epoch.dev_loss for epoch in history]

    usual = losses(1)
    assert usual[-1] < usual[0]
    for scale in 2**-14, 2**12:
        assert losses(scale) == pytest.approx(usual, rel=2e-3)


@pytest.mark.parametrize("task", ["head", "depth"])
def test_nor_does_it_for_the_other_tasks(splits, tmp_path, monkeypatch, task):
    monkeypatch.setattr("hyperbolic.probes.structural.runs.pictures.draw_run", lambda *_: {})
    files = dict.fromkeys(("train", "dev"), splits["dev"])
    vectors = tree_vectors([s.parents for s in probes.read_treebank(splits["dev"]).sentences])

    def loss(scale):
        settings = probes.RunSettings(None, 0, task=task, rank=16, epochs=8)
        own = dict.fromkeys(files, scale * vectors)
        run = probes.train(settings, files, tmp_path / str(scale), features=own)
        return run.results["epochs"][-1]["dev_loss"]

    assert loss(2**10) == pytest.approx(loss(1), rel=2e-3)


@pytest.mark.parametrize("curvature", [1, 0.04])
@pytest.mark.parametrize(("rank", "share"), [(4, 0.25), (8, 0.25), (9, 1), (64, 1)])
def test_the_start_follows_the_rank_and_the_clip_and_not_a_few_huge_vectors(rank, share, curvature):
    probe, train = probes.StructuralProbe(WIDTH, rank, curvature=curvature), examples(scale=50)
    train.vectors[::50] *= 1000
    started(probe, train)
    length = (train.vectors @ probe.projection).norm(dim=1).median().item()
    assert length == pytest.approx(share * CLIP_RADIUS / curvature**0.5, rel=0.02)


def test_a_few_huge_vectors_are_served_at_four_times_the_median():
    clean = examples(600)
    vectors = clean.vectors.clone()
    vectors[1000::1000] *= 1000
    vectors[7] = 0
    given, lengths = vectors.clone(), vectors.norm(dim=1)
    ((served, _),) = probes.Examples(vectors, clean.trees).batches(torch.arange(600), [600])
    expected = given.clone()
    expected[1000::1000] *= 4 * lengths[lengths > 0].median() / lengths[1000::1000, None]
    torch.testing.assert_close(served, expected)
    assert torch.equal(vectors, given)


def test_fit_goes_on_from_weights_that_were_trained_or_loaded():
    train, fitted = examples(), probes.StructuralProbe(WIDTH, 16)
    probes.fit(fitted, train, train, epochs=2)
    loaded, old_pickle = probes.StructuralProbe(WIDTH, 16), copy.deepcopy(fitted)
    loaded.load_state_dict(fitted.state_dict())
    del old_pickle.is_trained
    for probe in pickle.loads(pickle.dumps(fitted)), loaded, old_pickle:
        probes.fit(probe, examples(scale=100), train, epochs=1, learning_rate=1e-12)
        torch.testing.assert_close(probe.projection, fitted.projection)


@pytest.mark.parametrize(
    ("kind", "task", "module"),
    [("poincare", "depth", ""), ("euclidean", "head", ".classic"), ("lorentz", "head", ".classic")],
)
def test_a_probe_that_a_release_pickled_still_loads(kind, task, module):
    probe = probes.RunSettings(None, 0, kind, task, normalize="rms").new_probe(WIDTH)
    stored, vectors = pickle.dumps(probe, protocol=2), torch.randn(3, WIDTH)
    released = {"classic": module, "lorentz": ".lorentz", "head": ".head_probe", "base": ".probe"}
    for name, path in released.items():
        stored = stored.replace(f"structural.probes.{name}".encode(), f"structural{path}".encode())
    assert b"structural.probes" not in stored
    assert torch.equal(pickle.loads(stored).answer(vectors), probe.answer(vectors))


def test_a_probe_states_its_own_start_and_rates():
    class Own(TwoLayers):
        def scale_start(self, vectors):
            self.first.weight.fill_(len(vectors))

        def learning_rates(self, vectors):
            return rates

    probe, train, rates = Own(WIDTH, 4), examples(), {"second.bias": probes.Rate(0.5, decay=1)}
    stated, others = started(probe, train).optimizer.param_groups
    assert (probe.first.weight == len(train.vectors)).all()
    assert (stated["params"], stated["peak"]) == ([probe.second.bias], 0.5)
    assert stated["weight_decay"] * 0.5 * 25 == pytest.approx(1)
    assert (len(others["params"]), others["peak"], others["weight_decay"]) == (3, 3e-3, 0)
    for rates, message in ({"third": probes.Rate(1)}, "'third'"), ({"first.bias": 1}, "Rate"):  # noqa: B007
        with pytest.raises(probes.InputError, match=message):
            probes.fit(probe, train, train)


def test_a_probe_that_normalises_its_points_keeps_its_start():
    class Bounded(Diagonal):
        def forward(self, vectors):
            return 0.1 * nn.functional.normalize(super().forward(vectors), dim=-1)

    started(probe := Bounded(WIDTH, 4), examples())
    assert torch.equal(probe.weight, torch.ones(WIDTH))


@pytest.mark.parametrize(("last", "kept"), [(1.04, 3), (1.06, 2)])
def test_the_last_weights_stay_unless_they_have_clearly_overfitted(last, kept):
    training = started(probe := probes.StructuralProbe(WIDTH, 4), examples())
    for number, loss in enumerate([2, 1, last], 1):
        probe.projection.data.fill_(number)
        training.record(probes.Epoch(0, 1, loss, 0))
    training.finish()
    assert training.kept_epoch == probe.projection[0, 0] == kept


def test_every_seed_reaches_the_same_loss():
    def loss(seed):
        probe = probes.RunSettings(None, 0, rank=16, seed=seed).new_probe(WIDTH)
        probes.fit(probe, train, dev, generator=torch.Generator().manual_seed(seed))
        return mean_losses([probe], dev)[0]

    train, dev = examples(300), examples(100)
    assert loss(41) == pytest.approx(loss(0), rel=0.03)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({}, None),
        ({"learning_rate": 1e-3}, "near their random start"),
        ({"initial_scale": 20}, "times that of a probe that sees no vectors"),
    ],
)
def test_a_run_that_failed_to_train_says_so(splits, tmp_path, caplog, monkeypatch, options, fault):
    monkeypatch.setattr("hyperbolic.probes.structural.runs.pictures.draw_run", lambda *_: {})
    own = {
        split: tree_vectors([s.parents for s in probes.read_treebank(file).sentences]) / 10
        for split, file in splits.items()
    }
    settings = probes.RunSettings(None, 0, "euclidean", **options)
    warnings = probes.train(settings, splits, tmp_path / "run", features=own).results["warnings"]
    if fault:
        assert any(fault in warning for warning in warnings)
        assert f"unsound: {warnings[0]}" in caplog.text
    else:
        assert warnings == []


@pytest.mark.parametrize(("losses", "count"), [([3], 0), ([3, 2, 1.9], 0), ([3, 2, 1.7], 1)])
def test_a_loss_that_still_falls_fast_is_a_fault(losses, count):
    epochs = [{"train_loss": loss, "dev_loss": loss} for loss in losses]
    faults = training_warnings({"epochs": epochs, "start_similarity": None, "blind_loss": 3})
    assert list(faults) == ["its dev loss still fell by 15% in its last epoch"] * count


@pytest.mark.parametrize(
    ("lead", "fault"), [(-0.1, "is below"), (0.008, "not clearly above"), (0.03, None)]
)
def test_a_run_near_the_chain_is_unsound(lead, fault):
    ones = np.ones(400)
    chain = probes.Scores("distance", np.full(400, 11), 4 * ones, 10 * ones, ones, ones)
    swings = np.tile([-2, 2], 200)  # They give the difference a standard error of 0.01.
    faults = list(baseline_warnings(replace(chain, found=chain.found + swings + 10 * lead), chain))
    assert [fault in text for text in faults] == ([True] if fault else [])


def test_examples_with_no_words_are_refused():
    empty = probes.Examples(torch.zeros(0, WIDTH), [])
    with pytest.raises(probes.InputError, match="the dev examples have no words"):
        probes.fit(probes.StructuralProbe(WIDTH, 4), examples(), empty)
