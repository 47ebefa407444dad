"""A user's probes and tasks go wherever ours do."""

import json
import sys
from typing import ClassVar

import numpy as np
import pytest
import torch

import hyperbolic
from examples.radial_basis import RadialBasisProbe
from hyperbolic import probes
from hyperbolic.probes.structural import spaces, user_classes
from tests.ops.samples import random_parents
from tests.probes.support import ONE_RUN, modification_times

RADIAL = "examples.radial_basis:RadialBasisProbe"
LINEAR = """
import torch
from hyperbolic import probes

class Linear(probes.Probe):
    def __init__(self, width, rank, curvature):
        super().__init__()
        self.space = probes.Ball(0)
        self.map = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(width, rank))

    def forward(self, vectors):
        return self.map(vectors)
"""


class Ends(probes.Task):
    """Positions from the origin, with two accuracies and no correlation."""

    metrics: ClassVar = {"first": "first word", "last": "last word"}

    def targets(self, tree):
        return torch.arange(len(tree.order))

    def predict(self, space, points):
        return space.squared_norms(points)

    def decode(self, predicted, counts):
        return np.stack([predicted.argmin(1), predicted.argmax(1)], 1)

    def judge(self, answers, parents, counts):
        return probes.Verdict(answers == [0, parents.shape[1] - 1], np.ones(len(answers)))


@pytest.fixture
def module(tmp_path, monkeypatch):
    """`mine.py`, in the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(LINEAR)
    yield tmp_path / "mine.py"
    forget()


def forget():
    sys.modules.pop("mine", None)
    user_classes.known_classes.pop("mine:Linear", None)


def test_the_example_is_the_published_formula():
    probe, h = RadialBasisProbe(10, 4).double(), torch.randn(7, 10).double()
    gaps = ((h[:, None] - h) @ probe.B).square().sum(-1)
    torch.testing.assert_close(probe.answer(h), 2 - 2 * torch.exp(-gaps / (2 * probe.sigma**2)))


@pytest.mark.parametrize("task", [probes.Distance, probes.Depth])
def test_a_space_and_a_task_that_define_the_least_agree_with_ours(task, monkeypatch):
    class Plain(probes.Space):
        squared_distances = probes.Ball(0.5).squared_distances

    class Same(task):
        pass

    monkeypatch.setattr(spaces, "_BLOCK_NUMBERS", 50)
    trees = hyperbolic.Trees([*random_parents(9), -1, *random_parents(4)], [9, 1, 4])
    x = (torch.rand(14, 3).double() / 2).requires_grad_()
    losses = Same().loss(Plain(), x, trees), task().loss(probes.Ball(0.5), x, trees)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, x) for loss in losses))
    assert np.array_equal(Same().chain_prediction(6), task().chain_prediction(6))


def test_the_example_trains_evaluates_and_parses(train, cli, evaluate, splits, tmp_path):
    results, run = train("--probe", RADIAL), tmp_path / "run"
    assert results["config"]["probe"] == RADIAL
    assert results["epochs"][1]["dev_loss"] < results["epochs"][0]["dev_loss"]
    assert evaluate(run, splits["test"], "--probe", RADIAL) == results["test"]
    train("--task", "depth", out="depth")
    parsed = cli("parse", run, "a cat", "--probe", RADIAL, "--depth", tmp_path / "depth")
    assert "\troot\t" in parsed


def test_a_sweep_compares_and_reports_them(small_sweep, tmp_path):
    ends, grid = f"{__name__}:Ends", ("--layers", 1, "--curvatures", "1,2", "--controls", "layer0")
    results = small_sweep("--probes", f"{RADIAL},poincare", "--tasks", f"distance,{ends}", *grid)
    assert (results["failed"], results["runs"]) == ([], 2 * (3 + 1))
    name = "distance-examples.radial_basis.RadialBasisProbe-layer1-rank4-seed0"
    assert (tmp_path / "out/runs" / name).is_dir()
    chain = next(r for r in results["summary"] if r["task"] == ends and not r["seeds"])
    assert (chain["first"], chain["last"]) == (1, 1)
    page = (tmp_path / "out/report.html").read_text()
    assert all(text in page for text in (RADIAL, "last word", "Poincaré disc"))


def test_a_folder_imports_nothing_unless_the_caller_names_it(module, train, cli, evaluate, splits):
    results = train("--probe", "mine:Linear")
    forget()
    for flags in (), ("--probe", "poincare"), ("--probe", RADIAL):
        message = cli("evaluate", "run", splits["test"], *flags, fails=True)
        assert message.endswith("pass --probe mine:Linear")
        assert "mine" not in sys.modules
    module.rename("moved.py")
    found = evaluate("run", splits["test"], "--probe", "moved:Linear")
    assert found == results["test"]


def test_dropout_repeats_with_the_seed(module, train):
    a, b = (train("--probe", "mine:Linear", out=out)["epochs"][-1]["dev_loss"] for out in "ab")
    assert a == b


def test_a_sweep_trains_an_edited_class_again(module, sweep, tmp_path):

    def stamps():
        sweep("--probes", "mine:Linear,euclidean", "--layers", 1, "--controls", "none")
        return list(modification_times(tmp_path / "out").values())

    first = stamps()
    assert stamps() == first
    module.write_text(LINEAR.replace("0.5", "0.25"))
    forget()
    assert [a == b for a, b in zip(stamps(), first, strict=True)] == [True, False]
    forget()
    sweep(*ONE_RUN, "--overwrite")
    assert len(list(tmp_path.glob("out/runs/*"))) == 1
    assert "mine" not in sys.modules


def test_a_class_that_cannot_be_imported_reaches_the_workers(
    splits, tiny_model, tmp_path, no_report
):

    class Local(RadialBasisProbe):
        pass

    class Broken(RadialBasisProbe):
        def forward(self, vectors):
            raise RuntimeError("my own bug")

    kinds = [Local, Broken, "euclidean"]
    grid = probes.Grid(str(tiny_model()), [1], kinds, ranks=[4], controls=[], epochs=1)
    results = probes.sweep(grid, splits, tmp_path / "out", workers=probes.Workers(processes=2))
    assert [run["error"] for run in results["failed"]] == ["RuntimeError: my own bug"]
    (run,) = tmp_path.glob("out/runs/*Local*seed0")
    expected = json.loads((run / "results.json").read_text())["test"]
    found = probes.evaluate(run, splits["test"], probe=Local)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("code", "name", "message"),
    [
        ("", "round", "must be one of poincare, euclidean, euclidean-clipped, lorentz, or your"),
        ("", "mine.py:Linear", "as package.module:Class"),
        ("", "absent:Linear", "No module named 'absent'"),
        ("", "mine:Other", "has no attribute 'Other'"),
        ("def (", "mine:Linear", "SyntaxError"),
        ("Linear = torch.nn.Linear", "mine:Linear", "be a subclass of hyperbolic.probes.Probe"),
        ("class Linear(probes.Probe): pass", "mine:Linear", "lacks forward"),
        ("Linear.__init__ = lambda s, *_: probes.Probe.__init__(s)", "mine:Linear", "`space`"),
    ],
)
def test_a_class_that_will_not_do(module, train, code, name, message):
    module.write_text(LINEAR + code)
    assert message in train("--probe", name, fails=True)
