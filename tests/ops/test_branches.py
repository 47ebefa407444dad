"""Runs the named cases of tests/gpu/branches/, which reach each branch of the GPU kernels.

This file is not sampled, so `make test` runs every named case on both GPU back ends. Under Triton's
interpreter it runs them in tests/gpu/test_triton_coverage.py, and does not repeat them here.
"""

import pytest
import torch

from hyperbolic.kernels import tuning
from tests.gpu import triton_cases
from tests.gpu.branches import ACROSS_TILES, CASES
from tests.ops.conftest import GPU_KERNELS, HAS_GPU

TRITON = pytest.param("triton", marks=() if HAS_GPU else pytest.mark.full)


@pytest.fixture(autouse=True)
def fresh_memory_holds_nan():
    """Make `torch.empty` fill its memory, so that an unwritten result cannot be right by chance."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("kernel", [TRITON, *GPU_KERNELS[1:]], indirect=True)
def test_a_branch(kernel, name):
    CASES[name]()


@pytest.mark.parametrize("name", triton_cases.CASES)
@pytest.mark.parametrize("kernel", [TRITON], indirect=True)
def test_a_branch_of_triton_alone(kernel, name):
    triton_cases.CASES[name]()


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        pytest.param(
            name, columns, marks=() if (name, columns) == ("ranks", 64) else pytest.mark.full
        )
        for name in ACROSS_TILES
        for columns in (16, 64)
    ],
)
@pytest.mark.parametrize("kernel", ["triton"], indirect=True)
def test_a_branch_with_other_tiles(kernel, name, columns):
    rows = tuning.estimate((8, 0), multiprocessors=108), tuning.Tuning(tile_columns=64)
    with tuning.override({row.tile_columns: row for row in rows}[columns]):
        CASES[name]()
