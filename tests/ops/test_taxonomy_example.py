import errno
import os
import runpy
import sys
from contextvars import copy_context
from unittest.mock import Mock

import pytest
import torch

import hyperbolic
from examples import taxonomy
from hyperbolic import lorentz, probes
from tests.ops.samples import points


def binary_tree(count):
    return taxonomy.closure({str(n): [str(n // 2)] * (n > 1) for n in range(1, count + 1)})


def test_the_scores_are_those_of_a_sort():
    edges = binary_tree(29)
    ball, is_above = points(29, 3, dtype=torch.float64), torch.zeros(29, 29, dtype=torch.bool)
    is_above[edges[0], edges[1]] = True
    hits = is_above.gather(1, hyperbolic.cdist(ball).fill_diagonal_(torch.inf).argsort(1))
    precision = (hits.cumsum(1) / torch.arange(1, 30) * hits).sum(1) / hits.sum(1)
    expected = 1 + (~hits).cumsum(1)[hits].double().mean(), precision.nanmean()
    assert taxonomy.scores(ball, edges, 1.0) == pytest.approx(tuple(map(float, expected)))


def embed(monkeypatch, edges, out, options):
    """Runs the example in the disc. The header, names and points of the file that it writes."""
    monkeypatch.setattr(sys, "argv", f"taxonomy.py {edges} --dim 2 --out {out} {options}".split())
    taxonomy.main()
    header, *rows = map(str.split, out.read_text().splitlines())
    ball = torch.tensor([list(map(float, row[1:])) for row in rows], dtype=torch.float64)
    return header, [row[0] for row in rows], ball


def test_it_embeds_draws_and_overwrites_nothing(tmp_path, monkeypatch, capsys):
    edges, out = tmp_path / "edges.csv", tmp_path / "points.txt"
    edges.write_text("".join(f"node {n},node {(n - 1) // 3}\n" for n in range(1, 40)))
    header, names, ball = embed(monkeypatch, edges, out, "--epochs 300")
    assert (header, names[0]) == (["40", "2"], "node_0")
    rank, precision = taxonomy.scores(ball, taxonomy.closure(probes.read_hierarchy(edges)), 1.0)
    assert capsys.readouterr().out == f"mean rank {rank:.2f}, MAP {precision:.3f}\n"
    assert precision > 0.9
    assert (tmp_path / "points.txt.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit):
        taxonomy.main()


@pytest.mark.parametrize("c", [1, 100])
def test_a_crowded_disc_stays_finite(tmp_path, monkeypatch, c):
    edges, out = tmp_path / "edges.csv", tmp_path / "points.txt"
    edges.write_text("".join(f"{n},{(n - 1) // 2}\n" for n in range(1, 250)))
    _, _, ball = embed(monkeypatch, edges, out, f"--curvature {c} --epochs 1500")
    radii = hyperbolic.dist0(ball, c=c) * c**0.5
    assert 17 < radii.max() < 30  # beyond the reach of float32


def test_a_random_start_knows_nothing_of_the_hierarchy(tmp_path, monkeypatch):
    def start(branches):
        edges, out = tmp_path / f"{branches}.csv", tmp_path / f"{branches}.txt"
        edges.write_text("".join(f"{n},{(n - 1) // branches}\n" for n in range(1, 40)))
        return embed(monkeypatch, edges, out, "--start random --epochs 0")[2]

    assert torch.equal(start(2), start(5))


@pytest.mark.parametrize("dim", [5, 12])  # with and without the burn-in's extra dimensions
def test_a_random_start_finds_the_hierarchy(dim):
    torch.manual_seed(0)
    edges = binary_tree(250)
    ball = lorentz.to_ball(taxonomy.train(edges, 250, dim, 1.0, 200, "random"))
    rank, precision = taxonomy.scores(ball, edges, 1.0)
    assert rank < 1.2
    assert precision > 0.98


@pytest.mark.parametrize("c", [0.0, 1.0])
@pytest.mark.parametrize("count", [2, taxonomy.BATCH + 1])
def test_a_burn_in_stays_finite_where_a_node_has_no_negative(count, c):
    torch.manual_seed(0)
    assert taxonomy.train(binary_tree(count), count, 1, c, 6, "random").isfinite().all()


def exit_message(monkeypatch, edges, *options):
    """Runs the example as a script, in a context of its own, and expects it to stop."""
    arguments = [str(edges), "--out", str(edges.with_name("out")), "--dim", "2", "--epochs", "0"]
    monkeypatch.setattr(sys, "argv", ["taxonomy.py", *arguments, *options])
    with pytest.raises(SystemExit) as caught:
        copy_context().run(runpy.run_path, taxonomy.__file__, run_name="__main__")
    return str(caught.value)


def test_a_refusal_names_the_flag_that_reads_the_file(tmp_path, monkeypatch):
    (edges := tmp_path / "edges").write_text("tree,oak\ntree,elm\ntree,ash\n")
    assert "pass --columns 1,0, and if not" in exit_message(monkeypatch, edges)
    _, names, _ = embed(monkeypatch, edges, tmp_path / "out", "--epochs 0 --columns 1,0")
    assert names == ["tree", "oak", "elm", "ash"]


@pytest.mark.parametrize("files_that_fit", [0, 1])
def test_a_full_disk_is_one_message_and_leaves_no_file(tmp_path, monkeypatch, files_that_fit):
    (edges := tmp_path / "edges").write_text("oak,tree\nelm,tree\n")
    full = OSError(errno.ENOSPC, "No space left on device")
    monkeypatch.setattr(os, "fsync", Mock(side_effect=[None] * files_that_fit + [full]))
    assert "the disk is full" in exit_message(monkeypatch, edges)
    assert list(tmp_path.iterdir()) == [edges]
