import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import hyperbolic
from hyperbolic.kernels.reference import pairs
from tests.ops.samples import OPS, PAIR_OPS, assert_near, both_passes, leaves, make_op, points


def small_op(name):
    op, tensors = make_op(name, 3, 2, torch.float64)
    return op, leaves([*tensors, torch.tensor(0.8, dtype=torch.float64)])


@pytest.mark.parametrize("name", OPS)
@pytest.mark.slow_on_triton(where=lambda name, **_: name not in {"cdist", "matvec", "dist"})
def test_first_derivatives(backend, name):
    assert gradcheck(*small_op(name), fast_mode=True, check_forward_ad=True)


@pytest.mark.slow_per_op
@pytest.mark.parametrize("name", OPS)
@pytest.mark.slow_on_triton(where=lambda name, **_: "attention" in name)
def test_second_derivatives(backend, name):
    assert gradgradcheck(*small_op(name), fast_mode=True)


@pytest.mark.slow_per_op
@pytest.mark.parametrize("name", OPS)
def test_every_entry_of_the_jacobian_and_hessian(name):
    assert gradcheck(*small_op(name), check_batched_grad=True)
    assert gradgradcheck(*small_op(name), check_fwd_over_rev=True, fast_mode=True)


def test_third_derivatives():
    op, inputs = small_op("cdist")

    def gradient(*inputs):
        return torch.autograd.grad(op(*inputs).square().sum(), inputs, create_graph=True)

    assert gradgradcheck(gradient, inputs, fast_mode=True)


def test_second_derivatives_at_the_origin_and_between_equal_points():
    origin, x = torch.zeros(1, 2, dtype=torch.float64), points(1, 2, dtype=torch.float64)
    assert gradgradcheck(hyperbolic.expmap0, leaves([origin]))
    assert gradgradcheck(hyperbolic.expmap, leaves([origin, origin]))
    assert gradgradcheck(hyperbolic.mobius_matvec, leaves([x, origin]))
    assert gradgradcheck(lambda x, y: hyperbolic.cdist(x, y, squared=True), leaves([x, x.clone()]))


@pytest.mark.parametrize("name", PAIR_OPS)
def test_the_reference_gives_the_same_in_parts(name, monkeypatch):
    op, tensors = make_op(name, 6, 3, torch.float64)
    tensors.append(torch.tensor(0.8, dtype=torch.float64))

    def gradient_norm(*inputs):
        gradients = torch.autograd.grad(op(*inputs).square().sum(), inputs, create_graph=True)
        return sum(gradient.square().sum() for gradient in gradients)

    with hyperbolic.use_backend("reference"):
        whole = both_passes(gradient_norm, tensors)
        monkeypatch.setattr(pairs, "PART_ELEMENTS", 40)
        for found, right in zip(both_passes(gradient_norm, tensors), whole, strict=True):
            assert_near(found, right, 1e-12)


def test_changing_an_input_before_backward_is_an_error():
    x = points(4, 3).requires_grad_() * 1
    out = hyperbolic.cdist(x)
    x.mul_(0.5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@pytest.mark.parametrize("name", OPS)
def test_a_result_may_be_changed_in_place(name):
    op, inputs = small_op(name)
    expected = both_passes(lambda *inputs: 2 * op(*inputs), inputs)
    assert all(map(torch.equal, both_passes(lambda *inputs: op(*inputs).mul_(2), inputs), expected))
