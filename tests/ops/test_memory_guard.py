"""No kernel gets a tensor whose elements are not in its own memory."""

import pytest
import torch

import hyperbolic
from hyperbolic.kernels.cpu import CpuBackend
from tests.ops.samples import points


def with_storage_of(size, skipped=0):
    """Return a function that copies a tensor to that far into a storage, which it then shrinks."""

    def spoil(x):
        copy = x.new_empty(skipped + x.numel())[skipped:].view(x.shape).copy_(x)
        copy.untyped_storage().resize_(size(copy.untyped_storage().nbytes()))
        return copy

    return spoil


SPOILERS = {
    "freed": with_storage_of(lambda _: 0),
    "a view of what was freed": with_storage_of(lambda _: 0, skipped=4),
    "one byte short": with_storage_of(lambda size: size - 1),
}


class Subclass(torch.nn.Parameter):
    pass


@pytest.mark.parametrize("spoil", SPOILERS)
@pytest.mark.parametrize("op", [hyperbolic.cdist, hyperbolic.dist, hyperbolic.lorentz.logsumexp])
def test_an_input_without_its_memory_is_refused(op, spoil):
    x, y = points(3, 4), points(3, 4)
    if op is not hyperbolic.dist:  # Without a batch it makes a view first, which torch refuses.
        x, y = x[None], y[None]
    y = SPOILERS[spoil](y)
    with pytest.raises(TypeError, match="no memory of its own"):
        op(x, y)


@pytest.mark.parametrize("form", [Subclass, torch.Tensor.t], ids=["subclass", "strided"])
def test_any_form_of_input_is_checked(form):
    x = form(points(4, 4))
    x.untyped_storage().resize_(60)
    with pytest.raises(TypeError, match="no memory of its own"):
        hyperbolic.dist0(x)


def test_an_input_that_is_freed_before_the_backward_pass_is_refused():
    x = points(3, 4).requires_grad_()
    loss = hyperbolic.cdist(x).sum()
    x.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match=r"backward pass of cdist.* no memory of its own"):
        loss.backward()


def test_the_bindings_refuse_a_null_address():
    freed = SPOILERS["freed"](points(1, 3, 4))
    with pytest.raises(ValueError, match="null address"):
        CpuBackend().run(
            "cdist", x=freed, y=None, c=1.0, geometry="ball", floored=False, squared=False,
            out=torch.empty(1, 3, 3), gaps=None,
        )  # fmt: skip
