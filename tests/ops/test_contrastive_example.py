import re
import sys

from examples import contrastive


def test_the_example_learns_to_match_pairs_inside_cones(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["contrastive.py"])
    contrastive.main()
    lines = dict(line.partition(":")[::2] for line in capsys.readouterr().out.splitlines())
    before, after = ([*map(float, re.findall(r"[\d.]+", lines[k]))] for k in ("before", "after"))
    (found, own, other, c, temperature), (*_, first_c, first_temperature) = after, before
    assert max(before[:2]) < 5
    assert min(found, own) > 70
    assert other < 20
    assert abs(c - first_c) > 0.1
    assert temperature < first_temperature / 2
