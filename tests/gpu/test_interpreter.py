"""Tests the suite's check of addresses, and the kernels under the interpreter that users get."""

import pytest
import torch

from tests.ops.samples import OPS
from tests.support import run_python

triton = pytest.importorskip("triton")
tl = triton.language

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU needs no interpreter")


@triton.jit
def copy(source, target, count):
    at = tl.arange(0, 8)
    tl.store(target + at, tl.load(source + at, at < count), at < count)


def test_masked_addresses_may_lie_anywhere():
    source, target = torch.arange(5.0), torch.zeros(5)
    copy[(1,)](source, target, 5)
    assert torch.equal(source, target)


@pytest.mark.parametrize(("readable", "writable"), [(4, 5), (5, 4)])
def test_one_element_too_many_is_refused(readable, writable):
    target = torch.zeros(8)
    with pytest.raises(triton.TritonError, match="leaves the tensors"):
        copy[(1,)](torch.ones(8)[:readable], target[:writable], 5)
    assert not target.any()


@pytest.mark.parametrize(
    "names", [["cdist", "lorentz_attention"], pytest.param(OPS, marks=pytest.mark.full)]
)
def test_the_ops_run_without_the_suites_changes_to_the_interpreter(names):
    code = f"""
from tests.ops.samples import assert_matches_reference, make_op, torch
torch.manual_seed(0)
for name in {names}:
    assert_matches_reference(*make_op(name))
"""
    run_python(code, HYPERBOLIC_BACKEND="triton")
