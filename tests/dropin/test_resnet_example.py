"""Runs examples/resnet.py, with a narrower network so that it is quick."""

import re
import sys

from examples import resnet


def test_the_network_learns_the_digits_in_every_geometry(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["resnet.py", "--epochs", "6"])
    monkeypatch.setattr(resnet, "WIDTH", 32)
    monkeypatch.setattr(resnet, "BLOCKS", 1)
    resnet.main()
    found = dict(re.findall(r"(\w+): ([\d.]+)% .* ms a step", capsys.readouterr().out))
    assert list(found) == ["euclidean", "ball", "lorentz"]
    assert min(map(float, found.values())) > 70, found
