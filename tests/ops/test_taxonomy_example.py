import sys

import pytest
import torch

import hyperbolic
from examples import taxonomy
from hyperbolic import probes
from tests.ops.samples import points

HIERARCHY = {"animal": [], "pet": [], "dog": ["animal", "pet"], "hot dog": ["dog"]}


@pytest.mark.parametrize(
    "text",
    [
        "dog,animal\ndog,pet\nhot dog,dog\n",
        "\ufeffchild;parent\r\ndog;animal\r\n\r\ndog;pet\r\nhot dog;dog\r\ndog;pet\r\n",
        "Our zoo\nid1\tid2\tweight\ndog\tanimal\t1\ndog\tpet\t1\nhot dog\tdog\t1\n",
        'Parent,Child\n,animal\nanimal,dog\npet,dog\ndog,"hot dog"\n',
        "animal,\ndog,animal\ndog,pet\nhot dog,dog\npet,pet\n",
    ],
)
def test_a_hierarchy_as_people_save_it(tmp_path, text):
    (tmp_path / "edges").write_bytes(text.encode())
    assert list(probes.read_hierarchy(tmp_path / "edges").items()) == list(HIERARCHY.items())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\nb,c\nc,a\n", "in a circle: . → . → . → ."),
        ("a b\nb c\n", "a comma or a tab"),
        ("a,b\n,b\n", "edges:2: the child has no name"),
        ("child,parent\na,a\n", "no node has a parent"),
    ],
)
def test_a_bad_hierarchy(tmp_path, text, message):
    (tmp_path / "edges").write_text(text)
    with pytest.raises(probes.InputError, match=message):
        probes.read_hierarchy(tmp_path / "edges")


def test_the_scores_are_those_of_a_sort():
    edges = taxonomy.closure({str(n): [str(n // 2)] * (n > 1) for n in range(1, 30)})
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
