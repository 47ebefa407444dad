"""Sizes at which sums lose their digits, indices overflow, and a call outlasts one's patience."""

import sys

import pytest
import torch

import hyperbolic
from bench.measure import peak_mib
from examples.hierarchy import distortion, read_parents
from tests.ops.samples import random_parents
from tests.support import ROOT, run


def check_against_the_closed_form(parents):
    """Flat, and with every squared distance below 1, the L1 loss is a difference of two means."""
    count, trees = len(parents), hyperbolic.Trees(parents)
    below = [1] * (count + 1)
    for node in reversed(trees.order.tolist()):
        below[parents[node]] += below[node]
    mean_path = sum(2 * size * (count - size) for size in below[:count]) / count**2
    x = (0.24 * torch.nn.functional.normalize(torch.randn(count, 16))).requires_grad_()
    centred = x.detach().double() - x.detach().double().mean(0)

    losses = []

    def step():
        losses.append(hyperbolic.tree_loss(x, trees, c=0))
        losses[0].backward()

    assert not peak_mib(step) > 100
    expected = mean_path - 8 * centred.square().sum() / count
    assert losses[0].item() == pytest.approx(expected.item(), rel=1e-5)
    gradient = -16 * centred / count
    assert ((x.grad - gradient).norm(dim=1) / gradient.norm(dim=1)).max() < 1e-4


def test_the_loss_of_a_large_tree_is_exact_and_holds_no_matrix():
    check_against_the_closed_form(random_parents(12_000))


@pytest.mark.full
def test_so_is_that_of_wordnets_nouns(real_data):
    check_against_the_closed_form(read_parents(real_data / "wordnet/noun_tree.tsv.gz").tolist())


@pytest.mark.full
def test_indices_are_right_past_two_to_the_31():
    x = hyperbolic.expmap0(torch.randn(46_400, 2) / 2).requires_grad_()
    distances = hyperbolic.cdist(x)
    assert distances[:-2].numel() > 2**31
    expected = hyperbolic.cdist(x[-2:], x)
    torch.testing.assert_close(distances[-2:], expected)
    weights = distances.detach().zero_()  # in the same 8.6 GB
    weights[-2:] = 1
    found, wanted = (
        torch.autograd.grad(distances, x, weights),
        torch.autograd.grad(expected.sum(), x),
    )
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("sentences", "words"), [(1, 600_000), (20_000, 1000)])
def test_ctrl_c_ends_a_long_call(sentences, words):
    """Uninterrupted, it would outlast the second timer, which ends the process."""
    code = f"""
import signal, torch, hyperbolic
torch.set_num_threads(2)
x = (torch.rand({words}, 8) / 4).expand({sentences}, -1, -1)
target = torch.ones(1, 1, 1).expand({sentences}, {words}, {words})
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.5)
signal.setitimer(signal.ITIMER_PROF, 5)
try:
    hyperbolic.pairwise_loss(x, target)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run(sys.executable, "-c", code).stdout == "interrupted\n"


def test_the_hierarchy_example_finds_and_measures_an_embedding(tmp_path):
    chain, line = torch.arange(-1, 4), torch.arange(5.0)[:, None]
    stretched = hyperbolic.expmap0(0.6 * line)
    assert distortion(stretched, chain, chain + 1) == pytest.approx(0.2, abs=1e-4)
    (tmp_path / "tree.tsv").write_text(
        "parent\n" + "".join(f"{(n - 1) // 3}\n" for n in range(364))
    )
    printed = run(sys.executable, ROOT / "examples/hierarchy.py", tmp_path / "tree.tsv").stdout
    assert float(printed.split()[-1]) < 0.1
