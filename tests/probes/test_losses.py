"""The distance task's two losses: in a probe, in a run folder and as an axis of a sweep."""

import json
import math
import pickle

import pytest
import torch

import hyperbolic
from examples.radial_basis import RadialBasisProbe
from hyperbolic import probes
from hyperbolic.probes.structural import recipe, spaces
from hyperbolic.probes.structural.scoring.diagnostics import training_warnings
from hyperbolic.probes.structural.tasks.losses import LOSSES, softmax_loss
from hyperbolic.probes.structural.training.loop import Training
from hyperbolic.probes.structural.training.schedule import Overrides, Schedule
from tests.ops.samples import random_parents
from tests.probes.support import edit_json, read_csv, sentence

TEMPERATURE = "softmax_log_temperature"


class Plain(probes.Space):
    squared_distances = probes.Ball(0.5).squared_distances


class Doubled(probes.Distance):
    def targets(self, tree):
        return 2 * tree.path_lengths()


class Squared(probes.Distance):
    def loss(self, space, points, trees):
        return super().loss(space, points, trees) ** 2


def forest(*lengths):
    return hyperbolic.Trees([p for n in lengths for p in random_parents(n)], lengths)


def examples():
    return probes.Examples(torch.randn(21, 8), forest(9, 4, 8))


@pytest.mark.parametrize(
    ("build", "ops"),
    [(probes.StructuralProbe, hyperbolic), (probes.LorentzProbe, hyperbolic.lorentz)],
)
def test_a_probes_loss_is_the_op_at_its_temperature(build, ops):
    probe, vectors, trees = build(8, 4), torch.randn(13, 8), forest(9, 4)
    assert probe.get_parameter(TEMPERATURE).exp() == recipe.TEMPERATURE
    probe.get_parameter(TEMPERATURE).data.fill_(math.log(0.3))
    options = {"temperature": 0.3, "sharpness": recipe.SHARPNESS}
    expected = ops.tree_cross_entropy(probe(vectors), trees, **options)
    torch.testing.assert_close(probe.loss(vectors, trees), expected)
    probe = build(8, 4, loss="l1")
    assert list(probe.state_dict()) == ["projection", "transform"]
    assert probe.loss(vectors, trees) == ops.tree_loss(probe(vectors), trees)


@pytest.mark.parametrize("sharpness", [0, 2, math.inf])
@pytest.mark.parametrize("block", [50, 10**6])
def test_a_custom_space_gets_the_same_softmax(monkeypatch, sharpness, block):
    monkeypatch.setattr(recipe, "SHARPNESS", sharpness)
    monkeypatch.setattr(spaces, "_BLOCK_NUMBERS", block)
    trees, x = forest(9, 1, 2, 4), (torch.rand(16, 3).double() / 2).requires_grad_()
    temperature = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    losses = [softmax_loss(s, x, trees, temperature) for s in (Plain(), probes.Ball(0.5))]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, (x, temperature)) for loss in losses))


@pytest.mark.parametrize("sharpness", [0, 2, math.inf])
def test_the_softmaxs_floor_is_the_entropy_of_its_target(monkeypatch, sharpness):
    monkeypatch.setattr(recipe, "SHARPNESS", sharpness)
    trees, total = forest(30, 1, 2, 7), 0
    for paths in map(trees.path_lengths, (0, 2, 3)):
        weights = torch.where(paths > 0, math.exp(-sharpness) ** (paths - 1).double(), 0)
        total += torch.special.entr(weights / weights.sum(1, keepdim=True)).sum(1).mean().item()
    assert LOSSES["softmax"].floor(trees) == pytest.approx(total / 4)
    assert LOSSES["l1"].floor(trees) == 0


def test_a_long_tree_gets_its_sharper_target_in_any_batch(monkeypatch):
    monkeypatch.setattr(recipe, "LONG_TREE_SHARPNESS", {4: 2, 8: 3})
    trees, x = forest(3, 9, 8, 1, 7), torch.rand(28, 3).double() / 2
    alone = [
        hyperbolic.tree_cross_entropy(points, tree, c=0.5, sharpness=sharpness)
        for points, tree, sharpness in zip(
            x.split(trees.lengths), trees.split(1), [1.75, 3, 3, 1.75, 2], strict=True
        )
    ]
    for space in Plain(), probes.Ball(0.5):
        torch.testing.assert_close(softmax_loss(space, x, trees, 1.0), sum(alone) / 5)
    floors = [LOSSES["softmax"].floor(tree) for tree in trees.split(1)]
    assert LOSSES["softmax"].floor(trees) == pytest.approx(sum(floors) / 5)
    monkeypatch.setattr(recipe, "LONG_TREE_SHARPNESS", {})
    assert LOSSES["softmax"].floor(trees.split(1)[1]) > floors[1]


def test_overfitting_and_a_falling_loss_are_measured_from_the_floor():
    train = examples()
    training = Training(
        probes.StructuralProbe(8, 4), train.sample(), Schedule(train, Overrides()), 9
    )
    for loss in 11, 10, 10.06:
        training.record(probes.Epoch(0, 1, loss, 0))
    training.finish()
    assert training.kept_epoch == 2
    epochs = [{"train_loss": loss, "dev_loss": loss} for loss in (10, 9.8)]
    results = {"epochs": epochs, "start_similarity": None, "blind_loss": 12, "dev_loss_floor": 9}
    assert ["fell by 20%" in warning for warning in training_warnings(results)] == [True]


@pytest.mark.parametrize("build", [probes.StructuralProbe, RadialBasisProbe])
def test_fit_learns_a_temperature_and_stored_weights_say_which_loss_they_had(build):
    train = examples()
    for loss, expected in (None, "softmax"), ("l1", "l1"):
        probes.fit(fitted := build(8, 4), train, train, loss=loss, epochs=2)
        (loaded := build(8, 4)).load_state_dict(state := fitted.state_dict())
        assert fitted.loss_name == loaded.loss_name == expected
        assert bool(state.get(TEMPERATURE, 0)) == (expected == "softmax")
        assert loaded.loss(*train.sample()) == fitted.loss(*train.sample())
    del fitted._chosen_loss
    assert pickle.loads(pickle.dumps(fitted)).loss_name == "l1"


def test_a_diverged_temperature_is_a_failed_training():
    train = probes.Examples(torch.full((9, 8), torch.nan), forest(5, 4))
    with pytest.raises(probes.InputError, match="the loss is not finite"):
        probes.fit(probes.StructuralProbe(8, 4), train, train)


@pytest.mark.parametrize(
    ("task", "loss"),
    [("depth", "l1"), ("head", "likelihood"), (Doubled, "l1"), (Squared, "custom")],
)
def test_another_task_has_only_its_own_loss(task, loss):
    probe = probes.RunSettings(None, 0, task=task).new_probe(8)
    assert probe.loss_name == loss
    assert not any(TEMPERATURE in name for name in probe.state_dict())
    with pytest.raises(probes.InputError, match=f"does not apply to .* whose loss is {loss}"):
        probes.RunSettings(None, 0, task=task, loss="softmax")
    with pytest.raises(probes.InputError, match=f"none of the sweep's tasks, which take {loss}"):
        probes.Grid(None, tasks=[task], losses=["softmax"])


def test_a_run_names_its_loss_and_one_that_does_not_means_l1(train, evaluate, splits, tmp_path):
    results = train()
    stored = probes.load_run(tmp_path / "run").probe.get_parameter(TEMPERATURE).exp().item()
    assert (results["config"]["loss"], results["temperature"]) == ("softmax", stored)
    assert 0 < results["dev_loss_floor"] < results["epochs"][-1]["dev_loss"]
    results = train("--loss", "l1", out="old")
    assert (results["config"].pop("loss"), results["temperature"]) == ("l1", None)
    edit_json(tmp_path / "old/results.json", config=results["config"])
    assert probes.load_run(tmp_path / "old").results["config"]["loss"] == "l1"
    assert evaluate(tmp_path / "old", splits["test"]) == results["test"]
    assert "--loss l2 does not apply" in train("--loss", "l2", out="bad", fails=True)


def test_a_heat_map_is_rescaled_only_under_the_softmax():
    tree = sentence([-1, 0, 1, 1, 0])
    paths = hyperbolic.Trees(tree.parents).path_lengths().numpy()
    predicted = (0.1 * paths + 7) * (paths > 0)
    for loss, expected in ("softmax", paths), ("l1", predicted):
        *_, maps = probes.StructuralProbe(8, loss=loss).get_task().pictures(tree, predicted)
        assert maps.figure.axes[1].images[0].get_array().data == pytest.approx(expected)
        assert ("no fixed scale" in maps.caption) == (loss == "softmax")


def test_a_sweep_keeps_its_losses_apart(small_sweep, tmp_path):
    flags = "--layers", 1, "--tasks", "distance,depth", "--controls", "clipped,layer0"
    results, out = small_sweep(*flags, "--losses", "softmax,l1"), tmp_path / "out"
    assert results["losses"] == {"distance": ["softmax", "l1"], "depth": ["l1"]}
    assert results["runs"] == 3 * (3 + 1)
    for run in read_csv(out / "results.csv"):
        config = json.loads((out / "runs" / run["run"] / "results.json").read_text())["config"]
        assert config["loss"] == run["loss"]
    loss_of = {row["setting"]: row["loss"] for row in results["summary"]}
    for row in results["differences"]:
        assert {loss_of[row["a"]], loss_of[row["b"]]} - {None} == {row["loss"]}
    for row in *results["clip_share"], *results["breakdown"]:
        assert row["loss"] == loss_of[row["setting"]]
    across = [(loss_of[row["a"]], loss_of[row["b"]]) for row in results["between_losses"]]
    assert across == [("softmax", "l1")] * 3 * 2
    controls = [row["loss"] for row in results["compared"] if row["role"] == "layer 0"]
    assert sorted(controls) == ["l1", "l1", "softmax"]
    starts = {text.partition(":")[0] for text in results["findings"]["distance"]}
    assert starts == {"With the softmax loss", "With the l1 loss"}
    page = (out / "report.html").read_text()
    assert all(text in page for text in ("Distance, l1 loss", "Across losses", "The softmax loss"))
    assert "l1 loss" in (out / "figures/distance-l1-by-layer.svg").read_text()
    assert "more losses" in small_sweep(*flags, "--losses", "l1", fails=True)
