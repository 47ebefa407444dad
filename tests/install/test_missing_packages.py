"""The ops with torch alone, as `pip install --no-deps .` leaves them; probes without gensim."""

import subprocess
import sys
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from hyperbolic.__main__ import main
from hyperbolic.probes import read_treebank, write_synthetic_treebank
from tests.support import ROOT, run


def link_with_requirements(need, site):
    package = distribution(need.name)
    for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        if not (site / top).exists():
            (site / top).symlink_to(package.locate_file(top))
    for further in map(Requirement, package.requires or ()):
        extras = ({"extra": extra} for extra in ("", *need.extras))
        if further.marker is None or any(map(further.marker.evaluate, extras)):
            link_with_requirements(further, site)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The working folder of a Python that sees no other packages."""
    folder = tmp_path_factory.mktemp("site")
    link_with_requirements(Requirement("torch"), folder)
    (folder / "hyperbolic").symlink_to(ROOT / "hyperbolic")
    return folder


PYTHON = sys.executable, "-S", "-E"


def test_the_ops_and_layers_need_only_torch(site):
    code = """
import importlib.util, torch, hyperbolic
assert not any(map(importlib.util.find_spec, ["scipy", "transformers", "conllu"]))
x = hyperbolic.nn.MobiusLinear(3, 2, tangent=True)(torch.randn(4, 3))
hyperbolic.tree_loss(x, hyperbolic.Trees([-1, 0, 0, 1])).backward()
"""
    run(*PYTHON, "-c", code, cwd=site)
    info = run(*PYTHON, "-m", "hyperbolic", "info", "--check", cwd=site).stdout
    assert "available; check passed" in info


def test_a_probe_command_says_what_is_missing(site):
    command = *PYTHON, "-m", "hyperbolic", "inspect", "a.conllu"
    done = subprocess.run(command, capture_output=True, text=True, cwd=site)
    assert done.returncode == 2
    assert "this command needs the package" in done.stderr.splitlines()[-1]


def test_only_the_bags_need_gensim(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gensim.models", None)
    monkeypatch.setenv("HYPERBOLIC_CACHE", str(tmp_path / "cache"))
    file = write_synthetic_treebank(tmp_path, {"train": 100})["train"]
    lines = (" ".join(sentence.forms) for sentence in read_treebank(file).sentences)
    (corpus := tmp_path / "corpus").write_text("\n".join(lines))
    command = f"tense run {file} --lang en --corpus {corpus} --dims 4 --probes logistic --encoders"
    assert main([*command.split(), "sum", "--out", str(tmp_path / "bag")]) == 2
    assert "the encoder sum needs gensim" in capsys.readouterr().err
    assert main([*command.split(), "untrained-lstm", "--out", str(tmp_path / "lstm")]) == 0
