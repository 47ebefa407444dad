"""The compiled modules refuse a call whose named arguments are wrong, and say which one is."""

import pytest
import torch

from hyperbolic.kernels.cpu import CpuBackend
from tests.native.emulated_cuda import EmulatedCudaBackend

ABSENT = object()


@pytest.mark.parametrize("backend", [CpuBackend, EmulatedCudaBackend])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"squared": ABSENT}, "cdist: squared is missing"),
        ({"square": True}, "cdist: square is not an argument"),
        ({"out": None}, "out must not be None"),
        ({"out": 1.0}, "out must be a tensor"),
        ({"out": torch.empty(2, 3, 4)}, "out has the wrong shape"),
        ({"out": torch.empty(2, 3, 3).double()}, "out has the wrong dtype"),
        ({"out": torch.empty(2, 3, 3).mT}, "out has a strided last dimension"),
        ({"out": torch.empty(2, 3, 3, device="meta")}, "tensors on cpu and on meta"),
        ({"c": torch.ones(3).double()}, "c has the wrong shape"),
        ({"geometry": "sphere"}, "geometry is unknown"),
        ({"op": "dist"}, "cdist dist ball: there is no such kernel"),
    ],
)
def test_a_wrong_argument_is_named(backend, changes, message):
    call = {"x": torch.zeros(2, 3, 4), "y": None, "c": 1.0, "geometry": "ball", "gaps": None}
    call |= {"floored": False, "squared": False, "out": torch.empty(2, 3, 3)} | changes
    with pytest.raises(ValueError, match=message):
        backend().run("cdist", **{name: v for name, v in call.items() if v is not ABSENT})
