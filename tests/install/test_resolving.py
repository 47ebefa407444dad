"""Every way to install can be resolved, from wheels, on every Python. Nothing is installed."""

import re
import zipfile
from importlib.metadata import requires
from itertools import product

import pytest

from tests.support import ROOT, uv

PINS = ROOT / "constraints.txt"
TORCH = re.search(r"^torch==(\S+)", PINS.read_text(), re.MULTILINE)[1]
WAYS = {"pip install .": ["--extra", "geoopt"], "make": ["--extra", "dev", "--constraints", PINS]}
# Each case waits for the network. These try each build and way on the oldest and newest Python.
QUICK = {("3.10", "PyPI", "make"), ("3.10", "CPU", "pip install .")}
QUICK |= {("3.14", "PyPI", "pip install ."), ("3.14", "CPU", "make")}
CASES = [
    pytest.param(*case, marks=() if case in QUICK else pytest.mark.full)
    for case in product(["3.10", "3.11", "3.12", "3.13", "3.14"], ["PyPI", "CPU"], WAYS)
]


@pytest.fixture(scope="module")
def cpu_build(tmp_path_factory):
    """What a resolver sees of one: torch's requirements, less those for CUDA."""
    folder, version = tmp_path_factory.mktemp("wheels"), f"{TORCH}+cpu"
    needs = [need for need in requires("torch") if not re.match("cuda|nvidia|triton", need)]
    lines = ["Metadata-Version: 2.1", "Name: torch", f"Version: {version}"]
    lines += [f"Requires-Dist: {need}" for need in needs if "extra" not in need]
    with zipfile.ZipFile(folder / f"torch-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"torch-{version}.dist-info/METADATA", "\n".join(lines) + "\n")
    (folder / "cpu.txt").write_text(f"torch=={version}")
    return ["--find-links", folder, "--constraints", folder / "cpu.txt"]


@pytest.mark.parametrize(("python", "build", "way"), CASES)
def test_it_resolves(python, build, way, cpu_build):
    flags = ["--python-version", python, "--python-platform", "x86_64-manylinux_2_28"]
    flags += ["--only-binary", ":all:", "--no-header", "--no-annotate", *WAYS[way]]
    flags += cpu_build if build == "CPU" else []
    lines = uv("pip", "compile", "pyproject.toml", *flags, cwd=ROOT).stdout.splitlines()
    found = dict(line.split("==") for line in lines)
    assert found["torch"].endswith("+cpu") == (build == "CPU")
    assert ("triton" in found) == (build == "PyPI" or way == "make")
    assert ("gensim" in found) == (python != "3.14")
