import re
import sys

import pytest
import torch

from examples import graph


def test_the_area_counts_a_tie_as_half():
    assert graph.area_under_curve(torch.tensor([1.0, 2]), torch.tensor([2.0, 3])) == 3.5 / 4


def test_no_false_link_is_a_known_one():
    links = torch.randint(12, (2, 40))
    false = {*map(tuple, graph.false_links(links.repeat(1, 9), links, 12).T.tolist())}
    assert false
    assert not false & {*map(tuple, torch.cat([links, links.flip(0)], 1).T.tolist())}


def test_it_predicts_the_ancestors_in_a_binary_tree(tmp_path, monkeypatch, capsys):
    table = tmp_path / "closure.csv"
    rows = [f"{n},{n >> up}\n" for n in range(2, 128) for up in range(1, n.bit_length())]
    table.write_text("child,parent\n" + "".join(rows))
    monkeypatch.setattr(sys, "argv", ["graph.py", str(table), "--steps", "80"])
    graph.main()
    scores = re.findall(r"(hyperbolic|flat): AUC ([\d.]+) in", capsys.readouterr().out)
    assert [name for name, score in scores if float(score) > 0.8] == ["hyperbolic", "flat"]

    table.write_text("oak,tree\nelm,tree\n")
    with pytest.raises(SystemExit):
        graph.main()
    assert "too few" in capsys.readouterr().err
