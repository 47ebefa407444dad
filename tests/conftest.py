"""Sets up what all tests share: Triton's interpreter, fixed seeds, and the folder of real data."""

import gc
import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.gpu import interpreter

# With tens of thousands of collected cases, each of Python's full collections takes half a second.
gc.set_threshold(50_000)

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")
    if find_spec("triton"):
        interpreter.install()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)  # The workers already fill the cores.


@pytest.fixture(autouse=True)
def seed():
    """Give each test the same random numbers, whichever tests ran before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    """Return the folder of real data sets, or skip the test if none is named."""
    if not os.environ.get("HYPERBOLIC_TEST_DATA"):
        pytest.skip("HYPERBOLIC_TEST_DATA does not name a folder of real data")
    return Path(os.environ["HYPERBOLIC_TEST_DATA"])
