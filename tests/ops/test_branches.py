"""Every named case, in every run of the suite. tests/gpu/faults.py shows what each one guards."""

import pytest

from tests.gpu import triton_cases
from tests.gpu.branches import CASES
from tests.ops.conftest import GPU_KERNELS


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("kernel", GPU_KERNELS, indirect=True)
def test_a_branch(kernel, name):
    CASES[name]()


@pytest.mark.parametrize("name", triton_cases.CASES)
@pytest.mark.parametrize("kernel", ["triton"], indirect=True)
def test_a_branch_of_triton_alone(kernel, name):
    triton_cases.CASES[name]()
