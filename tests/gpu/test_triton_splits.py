"""Tests how much scratch memory the ops take for Triton's splits, on tensors with no memory."""

import pytest
import torch

from hyperbolic._core import backends
from hyperbolic._core.constants import tensor_of
from hyperbolic._ops import knn
from hyperbolic._ops.logsumexp import Logsumexp, Passes
from hyperbolic.kernels import tuning

pytest.importorskip("triton")

COUNT = 65536  # So many rows fill any device, and so need no split.
WIDE, ONE = torch.empty(1, COUNT, 128, device="meta"), tensor_of(1)


@pytest.fixture
def backend(monkeypatch):
    triton = backends.load("triton")
    monkeypatch.setattr(triton, "run", lambda kernel, **arguments: None)
    return triton


def test_a_large_search_of_wide_points_has_one_list_for_each_pass(backend):
    candidates = knn._candidates(backend, knn.Nearest(WIDE, WIDE, ONE, "ball", 10))
    assert candidates.shape == (1, COUNT, 2 * 10)


@pytest.mark.parametrize(("of_columns", "splits"), [(False, 1), (True, 64)])
def test_only_a_softmax_of_both_sides_is_split_for_the_windows(backend, of_columns, splits):
    passes = Passes(backend, Logsumexp(WIDE, WIDE, None, ONE, ONE, "ball", False))
    for statistics in passes.statistics(of_columns)[: 1 + of_columns]:
        assert statistics.shape == (1, 3 * 2 * splits, COUNT)


@pytest.mark.parametrize(("capability", "splits"), [((9, 0), 2), ((8, 0), 4)])
def test_narrow_tiles_make_no_longer_sums(capability, splits):
    from hyperbolic.kernels.triton.pairs.engine import count_splits
    from hyperbolic.kernels.triton.pairs.layouts import padded

    x = torch.empty(1, 4 * COUNT, 64, device="meta")
    assert count_splits(tuning.estimate(capability, 132), x, x, padded, 1, 0) == splits
