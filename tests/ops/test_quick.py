"""Every op once on each GPU back end, at the usual width, in every run of the suite."""

import pytest

from tests.ops.conftest import GPU_KERNELS, HAS_GPU
from tests.ops.samples import OPS, assert_matches_reference, make_op


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("kernel", GPU_KERNELS, indirect=True)
def test_an_op(kernel, name):
    assert_matches_reference(*make_op(name, 70 if HAS_GPU else 9, 64))
