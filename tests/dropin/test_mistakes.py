"""Tests that a newcomer's mistakes get a clear message from the examples, the layers and trees."""

import gzip
import sys
from importlib import import_module

import pytest
import torch

from hyperbolic import Trees, nn
from hyperbolic.geoopt.__main__ import main as run_patched

EXAMPLES = "contrastive graph hierarchy resnet taxonomy transformer wordnet_mammals"


@pytest.fixture
def stop(monkeypatch, capsys):
    """Return a function that runs an example which must exit, and returns all that it says."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [f"{name}.py", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            import_module(f"examples.{name}").main()
        return "".join([*capsys.readouterr(), str(stopped.value.code)])

    return run


@pytest.mark.parametrize("name", EXAMPLES.split())
def test_an_examples_help_shows_its_command_on_a_line_of_its_own(stop, name):
    assert f"\n    python examples/{name}.py" in stop(name, "--help")


@pytest.mark.parametrize(
    "line",
    [
        "contrastive --width 0",
        "graph links.csv --dim 0",
        "hierarchy tree.tsv --steps -1",
        "resnet --epochs 0",
        "wordnet_mammals closure.csv --epochs -1",
    ],
)
def test_an_example_refuses_a_size_out_of_range(stop, line):
    assert "at least" in stop(*line.split())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("hierarchy", None, "No such file"),
        ("hierarchy", b"", "a column named parent"),
        ("hierarchy", b"child,parent\noak,tree\n", "a column named parent"),
        ("hierarchy", b"child\tparent\noak\ttree\n", "line 2 is 'tree'"),
        ("hierarchy", b"index\tparent\n0\t-1\n1\n", "line 3 is ''"),
        ("hierarchy", b"parent\n-1\n", "at least two nodes"),
        ("hierarchy", b"parent\n-1\n-1\n", "a second root"),
        ("wordnet_mammals", None, "No such file"),
        ("wordnet_mammals", b"", "two names with a comma"),
        ("wordnet_mammals", b"child\tparent\noak\ttree\n", "two names with a comma"),
        pytest.param("wordnet_mammals", gzip.compress(b"a,b\n"), "not compressed", id="gzip"),
    ],
)
def test_an_example_says_what_is_wrong_with_its_file(stop, tmp_path, name, content, message):
    table = tmp_path / "table"
    if content is not None:
        table.write_bytes(content)
    said = stop(name, table)
    assert said.startswith(f"{table}: ")
    assert message in said


def test_the_runner_of_geoopt_scripts_has_a_help(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["hyperbolic.geoopt", "--help"])
    assert run_patched() == 0
    assert "With --report" in capsys.readouterr().out


@pytest.mark.parametrize(
    "layer",
    [
        nn.MobiusLinear,
        nn.PoincareLinear,
        nn.LorentzLinear,
        nn.PrototypeClassifier,
        nn.HyperplaneClassifier,
    ],
)
def test_a_layer_describes_a_wrong_input_in_its_own_terms(layer):
    with pytest.raises(ValueError, match=r"x must have shape \(\.\.\., 9\), got \(2, 6, 8\)"):
        layer(9, 4)(torch.zeros(2, 6, 8))
    with pytest.raises(TypeError, match=r"the layer's weight has dtype torch\.float32"):
        layer(8, 4)(torch.zeros(6, 8, dtype=torch.float64))


def test_trees_name_a_wrong_index_or_size():
    trees = Trees([-1, -1, -1], [1, 1, 1])
    with pytest.raises(IndexError, match="no sentence 3: the batch has 3"):
        trees.path_lengths(3)
    with pytest.raises(TypeError, match="an integer or a list, got Tensor"):
        trees.split(torch.tensor([1, 2]))
