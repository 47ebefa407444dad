"""Midpoints and the layers with a time coordinate, under torch's transforms and modes."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from hyperbolic import nn
from tests.ops.placing import MODULES, as_function
from tests.ops.samples import assert_near, both_passes, leaves, points

NAMES = [f"{op} {space}" for op in ("midpoint", "planes") for space in MODULES]
NAMES += ["linear lorentz"]
QUICK_TO_COMPILE = ["midpoint lorentz"]
for_each_op = pytest.mark.parametrize("name", NAMES)


def make_op(name, dtype=torch.float64):
    """A function of some tensors, of which c is the last, and those tensors."""
    kind, space = name.split()
    ops, x, bias = MODULES[space], points(3, 2), torch.randn(2)
    op, *tensors = {
        "midpoint": (lambda x, w, c: ops.midpoint(x, w, c=c), x, torch.rand(2, 3) + 0.1),
        "planes": (as_function(nn.HyperplaneClassifier(2, 2, space=space)), x, points(2, 2), bias),
        "linear": (as_function(nn.LorentzLinear(2, 2)), x, points(2, 3), bias),
    }[kind]
    return op, [*(tensor.to(dtype) for tensor in tensors), torch.tensor(0.8, dtype=torch.float64)]


def assert_all_near(found, expected, tolerance=1e-11):
    for a, b in zip(found, expected, strict=True):
        assert_near(a, b, tolerance)


@for_each_op
def test_first_and_second_derivatives(name):
    op, tensors = make_op(name)
    assert gradcheck(op, leaves(tensors), check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(op, leaves(tensors), fast_mode=True)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in QUICK_TO_COMPILE else pytest.mark.full) for n in NAMES],
)
def test_compile_as_one_graph(name):
    op, tensors = make_op(name)
    torch.compiler.reset()
    compiled = torch.compile(op, fullgraph=True, backend="aot_eager")
    assert_all_near(both_passes(compiled, tensors), both_passes(op, tensors))


@for_each_op
def test_vmap_over_each_input(name):
    op, tensors = make_op(name)
    for which, tensor in enumerate(tensors):
        stack = torch.stack([tensor, 0.5 * tensor])

        def one(value, which=which):
            return op(*tensors[:which], value, *tensors[which + 1 :]).square().sum()

        looped = [both_passes(one, [value], stack.new_ones(())) for value in stack]
        gradients, values = torch.vmap(torch.func.grad_and_value(one))(stack)
        assert_near(values, torch.stack([value for value, _ in looped]), 1e-11)
        assert_near(gradients, torch.stack([slope for _, slope in looped]), 1e-11, values.norm())


@for_each_op
def test_autocast_and_inference_mode_change_nothing(name):
    op, tensors = make_op(name, torch.float32)
    expected = both_passes(op, tensors)
    if name != "linear lorentz":  # Its product follows autocast.
        assert all(map(torch.equal, both_passes(torch.autocast("cpu")(op), tensors), expected))
    with torch.inference_mode():
        assert torch.equal(op(*tensors), expected[0])


@for_each_op
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(name, half):
    op, (*tensors, c) = make_op(name, half)
    found, wide = op(*tensors, c), op(*(tensor.float() for tensor in tensors), c)
    assert found.dtype == (half if name.startswith(("midpoint", "linear")) else torch.float32)
    assert torch.equal(found, wide.to(found.dtype))
    assert torch.equal(op(tensors[0], *(tensor.float() for tensor in tensors[1:]), c), found)


@for_each_op
def test_meta_tensors(name):
    op, real = make_op(name)
    tensors = leaves(tensor.to("meta") for tensor in real)
    out = op(*tensors)
    assert (out.shape, out.is_meta) == (op(*real).shape, True)
    assert [g.shape for g in torch.autograd.grad(out.sum(), tensors)] == [t.shape for t in real]
