"""The last step of the Poincaré layers on every back end: exact values, and extreme inputs."""

from functools import partial

import pytest
import torch

import hyperbolic
from hyperbolic import nn
from hyperbolic._core import backends
from hyperbolic._ops.poincare_output import PoincareOutput, PoincareOutputOp
from hyperbolic.kernels.interface import CEILINGS
from tests.ops import exact
from tests.ops.conftest import CPU_LOADERS
from tests.ops.exact import mp
from tests.ops.placing import NEAR, Place, as_function, rows
from tests.ops.samples import GRADIENT_TOLERANCE, VALUE_TOLERANCE, assert_near, both_passes, points


def fully_connected(x, weight, bias, c):
    """Return the layer of Shimizu et al. (2021) in many digits, with the paper's formulas."""
    root = mp.sqrt(c or mp.mpf(10) ** -100)
    conformal, w = 2 / (1 - c * exact.dot(x, x)), []
    for z, r in zip(rows(weight, len(x)), bias, strict=True):
        along = conformal * root * exact.dot(x, z) / exact.norm(z)
        sinh = along * mp.cosh(2 * root * r) - (conformal - 1) * mp.sinh(2 * root * r)
        w.append(mp.re(mp.sinh(2 * exact.norm(z) * mp.asinh(sinh)) / root))
    return exact.scaled(1 / (1 + mp.sqrt(1 + c * exact.dot(w, w))), w)


def convolution(x, weight, bias, c):
    """Return the paper's convolution of an image of 3 channels and 2 pixels, which is one patch."""
    left, right = exact.logmap0(x[::2], c), exact.logmap0(x[1::2], c)
    joined = [value for pair in zip(left, right, strict=True) for value in pair]
    ratio = mp.beta(3, 0.5) / mp.beta(1.5, 0.5)
    return fully_connected(exact.expmap0(exact.scaled(ratio, joined), c), weight, bias, c)


LAYERS = {
    "linear": (partial(nn.PoincareLinear, 3, 2), fully_connected),
    "convolution": (partial(nn.PoincareConv2d, 3, 2, (1, 2)), convolution),
}


def layer_and_point(name, place):
    first, second = (place.rounded(place.centre()) for _ in range(2))
    x = first if name == "linear" else torch.stack([first, second], -1)[:, None]
    return LAYERS[name][0](), x


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("c", "radius"),
    [(0, 0.7), (1, 2), (0.3, 12), *(pytest.param(*at, marks=pytest.mark.full) for at in NEAR)],
)
def test_against_many_digits(backend, dtype, name, c, radius):
    place = Place("ball", dtype, c, radius)
    layer, x = layer_and_point(name, place)
    weight = layer.weight.detach().to(dtype)
    bias = place.unit * torch.tensor([0.3, -0.01], dtype=dtype)
    tensors = [x, weight, bias, place.curvature()]
    grad = torch.tensor([1, -0.6], dtype=dtype).view(2, *[1] * (x.ndim - 1))
    right, *right_gradients = exact.evaluate(LAYERS[name][1], tensors, grad)
    value, *gradients = both_passes(as_function(layer), tensors, grad)
    assert_near(value, right, place.slack * VALUE_TOLERANCE[dtype])
    for found, expected in zip(gradients, right_gradients, strict=True):
        assert_near(found, expected, place.slack * GRADIENT_TOLERANCE[dtype])


def test_a_result_whose_sinh_would_overflow_has_the_right_direction(backend):
    weight = torch.tensor([[900.0, 0], [900, 0.5], [-900, 0.2], [1, 2]], dtype=torch.float64)
    x, bias, c = weight.new_tensor([0.5, 0.3]), weight.new_zeros(4), weight.new_tensor(0.8)
    grad = weight.new_tensor([1, -0.6, 0.3, 2])
    right = exact.evaluate(fully_connected, [x, weight, bias, c], grad)
    found = both_passes(as_function(nn.PoincareLinear(2, 4)), [x, weight, bias, c], grad)
    assert right[0][:3].abs().min() > 0.3
    for a, b in zip(found, right, strict=True):
        assert_near(a, b, 1e-9)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("c", [1.0, pytest.param(1e-3, marks=pytest.mark.full)])
def test_no_finite_input_overflows_or_leaves_the_ball(backend, name, c):
    sizes = torch.tensor([0, 1e-40, 1e-10, 1, 100, 1e15, 1e30])
    radii = torch.tensor([0, 1e-40, 1e-10, 0.5, 1 - 2**-22], dtype=torch.float64)[:, None]
    x = points(5, 3, radius=radii / c**0.5)
    if name == "convolution":
        x = torch.stack([x, x.roll(1, 1)], -1)[:, :, None]
    layer = LAYERS[name][0]()
    for of_weight, of_bias in [*zip(sizes, sizes, strict=True), (1, 1e30), (1e30, 1), (0, 1e30)]:
        parameters = of_weight * layer.weight.detach(), of_bias * torch.tensor([1, -0.7])
        results = both_passes(as_function(layer), [x, *parameters, torch.tensor(c).double()])
        assert all(result.isfinite().all() for result in results), (of_weight, of_bias)
        assert (c * results[0].double().square().sum(1) < 1).all()


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_stops_at_its_own_ceiling(backend, half):
    layer = nn.PoincareLinear(3, 5)
    torch.nn.init.constant_(layer.weight, 20)
    norms = layer(torch.full((3,), 0.5, dtype=half)).double().norm()
    assert 2 * CEILINGS[half] - 1 < norms < 1


def test_a_point_outside_the_ball_spoils_only_its_own_results(backend):
    x, layer = points(19, 3), nn.PoincareLinear(3, 5)
    x[2] = 1
    for result in both_passes(layer, [x]):
        assert result.isnan().any(1).nonzero().tolist() == [[2]]
    with hyperbolic.strict(), pytest.raises(ValueError, match=r"x\[2\] is not inside the ball"):
        layer(x)


def test_the_number_of_threads_changes_no_bit(threads):
    layer, x = nn.PoincareLinear(1, 70), points(700, 1)  # Each product is a single term.
    tensors, results = [x, layer.weight, torch.randn(70), torch.tensor(0.8)], []
    for count in 1, 3:
        threads(count)
        value, _, _, grad_bias, _ = both_passes(as_function(layer), tensors)
        results.append([value, grad_bias])
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("kernel", CPU_LOADERS, indirect=True)
@pytest.mark.parametrize("outputs", [1, 7, 150])
@pytest.mark.parametrize(
    ("of_weight", "of_bias", "c"), [(1, 0, 1), (1, 0.3, 0), (0.1, 1, 1), (3, 0.1, 0.3), (9, 0, 1)]
)
def test_float32_keeps_the_contract_for_each_point(kernel, outputs, of_weight, of_bias, c):
    """The points run from the origin to the boundary, so some splits are taken in float64."""
    radii = torch.linspace(0, 4, 384, dtype=torch.float64).tanh()[:, None]
    x, weight = points(384, 5, radius=radii), of_weight * points(outputs, 5, radius=0.5)
    zz, norm2 = c * x.double().square().sum(1, keepdim=True), weight.double().square().sum(1)
    tensors = [(x @ weight.T)[..., None], zz, norm2, of_bias * torch.randn(outputs)]
    call = PoincareOutput(*tensors, zz.new_tensor(c), False, CEILINGS[torch.float32])
    op, grad, needs = PoincareOutputOp(), torch.randn(384, outputs, 1), [True] * 5
    (value,) = op.forward(backends.load(kernel), call, needs)
    gradients, right = op.backward(backends.load(kernel), call, needs, grad, ()), op.reference(call)
    assert ((value - right.value()).norm(dim=1) <= 1e-5 * right.value().norm(dim=1)).all()
    for found, expected in zip(gradients, right.gradients(grad, needs), strict=True):
        assert_near(found, expected, 1e-4)
