"""The convolutions and the linear layers beside them: torch's arguments and modes, and hypll."""

import copy
import math
import pickle
import warnings
from functools import partial

import pytest
import torch
from torch.nn.functional import one_hot

import hyperbolic
from hyperbolic import nn
from hyperbolic._core import modes
from tests.ops.samples import assert_near, both_passes, points
from tests.support import from_the_docs

CONVOLUTIONS = [nn.PoincareConv2d, nn.LorentzConv2d]
LAYERS = [nn.PoincareLinear, nn.LorentzLinear, *CONVOLUTIONS]
FORMATS = [torch.contiguous_format, torch.channels_last]
for_each_convolution = pytest.mark.parametrize("kind", CONVOLUTIONS)
for_each_layer = pytest.mark.parametrize("kind", LAYERS)
ARGUMENTS = [
    {"kernel_size": 1},
    {"kernel_size": 3, "padding": 1, "bias": False},
    {"kernel_size": (2, 3), "stride": (2, 1), "padding": (3, 0)},
    {"kernel_size": (2, 4), "padding": "same", "dilation": (3, 1)},
    {"kernel_size": 3, "padding": "valid", "stride": 3, "groups": 2},
    {"kernel_size": 3, "padding": (1, 2), "padding_mode": "reflect"},
    {"kernel_size": 2, "padding": "same", "padding_mode": "circular"},
    {"kernel_size": 3, "padding": 2, "padding_mode": "replicate", "dilation": 2},
]


def images(batch, channels, height, width, dtype=torch.float32):
    return points(batch, height, width, channels, dtype=dtype).movedim(-1, 1).contiguous()


def randomised(layer):
    for name, parameter in layer.named_parameters():
        if name in {"bias", "time_weight"}:
            torch.nn.init.normal_(parameter, std=0.2)
    return layer


def small_layer(kind, **options):
    """Return a layer from 4 to 6 coordinates, and an input for it."""
    if kind in CONVOLUTIONS:
        return randomised(kind(4, 6, 3, padding=1, **options)), images(2, 4, 5, 3)
    return randomised(kind(4, 6, **options)), points(2, 5, 4)


def patches(x, arguments):
    """Return each patch's values, (batch, H, W, channels × kernel), as torch's layer finds them."""
    plain = torch.nn.Conv2d(4, 4, **arguments | {"groups": 1, "bias": False})
    count = plain.weight[0].numel()
    weight = one_hot(torch.arange(count)).to(x).view(count, *plain.weight.shape[1:])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using padding='same'")
        return torch.func.functional_call(plain, {"weight": weight}, x).movedim(1, -1)


def by_patches(layer, arguments, x):
    """Apply the linear layer of the same parameters to each joined patch."""
    weight, c = torch.block_diag(*layer.weight.flatten(1).chunk(layer.groups)), layer.c
    width = weight.shape[1]
    if isinstance(layer, nn.LorentzConv2d):
        linear, joined = nn.LorentzLinear(width, 6), patches(x, arguments)
        weight = torch.cat([layer.time_weight[:, None], weight], 1)
    else:
        beta = [math.gamma(n / 2) / math.gamma((n + 1) / 2) for n in (width, 4)]
        tangents = patches(hyperbolic.logmap0(x, c=c, dim=1), arguments) * beta[0] / beta[1]
        linear, joined = nn.PoincareLinear(width, 6), hyperbolic.expmap0(tangents, c=c)
    linear.curvature, parameters = c, {"weight": weight, "bias": layer.bias}
    return torch.func.functional_call(linear, parameters, joined).movedim(-1, 1)


def with_gradients(function, layer, x):
    x = x.detach().requires_grad_()
    out = function(x)
    grad = torch.linspace(-1, 2, out.numel()).view(out.shape).to(out)
    return [out, *torch.autograd.grad(out, [x, *layer.parameters()], grad)]


def assert_all_near(found, expected, tolerance):
    for a, b in zip(found, expected, strict=True):
        assert_near(a, b, tolerance)


@for_each_convolution
@pytest.mark.parametrize("arguments", ARGUMENTS, ids=str)
@pytest.mark.parametrize("memory_format", FORMATS)
def test_a_convolution_is_the_linear_layer_of_each_patch(kind, arguments, memory_format):
    layer = randomised(kind(4, 6, **arguments, dtype=torch.float64, c=nn.Curvature(0.7).double()))
    x = images(2, 4, 7, 6, torch.float64).contiguous(memory_format=memory_format)
    found = with_gradients(layer, layer, x)
    assert_all_near(found, with_gradients(partial(by_patches, layer, arguments), layer, x), 1e-12)
    plain = torch.nn.Conv2d(4, 6, **arguments, dtype=torch.float64)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using padding='same'")
        assert found[0].stride() == plain(x).stride()


@for_each_convolution
def test_an_image_of_one_channel_keeps_the_default_format(kind):
    assert kind(1, 4, 3)(torch.rand(2, 1, 5, 5) / 2).is_contiguous()


@for_each_convolution
def test_one_image_and_no_images(kind):
    layer, x = small_layer(kind)
    assert_near(layer(x[1]), layer(x)[1], 1e-6)
    out, *gradients = with_gradients(layer, layer, x[:0])
    assert out.shape == (0, 6, 5, 3)
    assert not any(gradient.any() for gradient in gradients)


def test_flat_space():
    (ball, x), (lorentz, _) = (small_layer(kind, c=0) for kind in CONVOLUTIONS)
    expected = torch.conv2d(x, lorentz.weight, lorentz.bias + lorentz.time_weight, padding=1)
    assert_near(lorentz(x), expected, 1e-6)
    ball, x = small_layer(nn.PoincareLinear, c=0)
    assert_near(ball(x), 2 * (x @ ball.weight.T - ball.bias * ball.weight.norm(dim=-1)), 1e-6)


@pytest.mark.parametrize("kind", [nn.LorentzLinear, nn.LorentzConv2d])
def test_a_norm_whose_square_overflows_float32(kind):
    layer, x = small_layer(kind)
    expected = with_gradients(wide := copy.deepcopy(layer).double(), wide, 1e30 * x.double())
    assert_all_near(with_gradients(layer, layer, 1e30 * x), expected, 1e-5)


@for_each_layer
def test_a_new_layer_keeps_the_origin_and_much_of_the_spread(kind):
    layer = kind(64, 64, 3) if kind in CONVOLUTIONS else kind(64, 64)
    x = images(2, 64, 5, 5) if kind in CONVOLUTIONS else points(50, 64)
    assert not layer(0 * x).any()
    assert 0.25 < layer(x).std() / x.std() < 1.2


@pytest.mark.parametrize("kind", [nn.PoincareLinear, nn.PoincareConv2d])
def test_a_weight_of_zeros_can_learn(kind):
    layer, x = small_layer(kind, bias=False)
    torch.nn.init.zeros_(layer.weight)
    out, _, grad_weight = with_gradients(layer, layer, x)
    assert not out.any()
    assert 0.01 < grad_weight.abs().mean() < 100


@for_each_layer
def test_the_product_follows_autocast(kind):
    layer, x = small_layer(kind, c=nn.Curvature())
    expected = with_gradients(layer, layer, x)
    found = with_gradients(torch.autocast("cpu", torch.bfloat16)(layer.forward), layer, x)
    is_ball = kind in {nn.PoincareLinear, nn.PoincareConv2d}
    assert found[0].dtype == (torch.float32 if is_ball else torch.bfloat16)
    assert (found[0] - expected[0]).norm() > 1e-4 * expected[0].norm()
    for a, b in zip(found, expected, strict=True):
        assert_near(a, b, 0.03, scale=1)


@for_each_layer
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(kind, half):
    layer, x = small_layer(kind)
    found = layer.to(half)(x.to(half))
    assert torch.equal(found, layer.float()(x.to(half).float()).to(half))


@for_each_layer
def test_torchs_transforms(kind):
    layer, x = small_layer(kind, c=nn.Curvature())
    layer, x = layer.double(), x.double()
    expected = with_gradients(layer, layer, x)
    assert_all_near(with_gradients(torch.vmap(layer), layer, x), expected, 1e-12)
    direction = torch.randn_like(x)
    slope = torch.func.jvp(layer, (x,), (direction,))[1]
    assert_near(slope, (layer(x + 1e-6 * direction) - layer(x - 1e-6 * direction)) / 2e-6, 1e-7)
    assert torch.autograd.gradgradcheck(layer, [x.requires_grad_()], fast_mode=True)
    assert torch.equal(pickle.loads(pickle.dumps(layer))(x), expected[0])
    assert layer.to("meta")(x.to("meta")).shape == expected[0].shape


@for_each_layer
def test_the_capture_of_a_cuda_graph_takes_a_number_as_c(kind, monkeypatch):
    layer, x = small_layer(kind, c=0.8)
    monkeypatch.setattr(modes, "is_capturing", lambda device=None: True)
    assert layer.to("meta")(x.to("meta")).is_meta


@pytest.mark.full
@for_each_layer
@pytest.mark.parametrize("memory_format", FORMATS)
def test_compile_as_one_graph(kind, memory_format):
    layer, x = small_layer(kind, c=nn.Curvature())
    x = x.contiguous(memory_format=memory_format) if x.ndim == 4 else x
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_all_near(with_gradients(compiled, layer, x), with_gradients(layer, layer, x), 1e-5)


@for_each_convolution
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"groups": 3}, ValueError, "in_channels must be divisible by groups"),
        ({"padding": "same", "stride": 2}, ValueError, "not supported for strided"),
        ({"padding": "full"}, ValueError, "Invalid padding string"),
        ({"padding": -1}, ValueError, "padding must be one or two integers of at least 0"),
        ({"stride": (1, 1, 1)}, ValueError, "stride must be one or two integers"),
        ({"dilation": 0}, ValueError, "dilation must be one or two integers of at least 1"),
        ({"padding_mode": "origin"}, ValueError, "padding_mode must be one of"),
        ({"dtype": torch.complex64}, TypeError, "dtype must be a real floating-point type"),
        ({"out_channels": 0}, ValueError, "out_channels must be at least 1"),
        ({"c": -1}, ValueError, "must be finite and >= 0"),
    ],
)
def test_a_bad_argument_is_named(kind, options, error, message):
    with pytest.raises(error, match=message):
        kind(**{"in_channels": 4, "out_channels": 6, "kernel_size": 3} | options)


@for_each_convolution
@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (torch.zeros(2, 5, 5, 4), ValueError, r"\(batch, 4, height, width\).*got \(2, 5, 5, 4\)"),
        (torch.zeros(5, 4), ValueError, r"or \(4, height, width\), got \(5, 4\)"),
        (torch.zeros(4, 5, 2), ValueError, "width is 2 with the padding, but the kernel spans 3"),
        (torch.zeros(4, 5, 5).double(), TypeError, "weight has dtype torch.float32"),
        (torch.zeros(4, 5, 5).long(), TypeError, "x has dtype torch.int64"),
    ],
)
def test_a_bad_image_is_named(kind, x, error, message):
    with pytest.raises(error, match=message):
        kind(4, 6, 3)(x)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    ("name", "sizes", "options"),
    [
        ("HLinear", (4, 6), {}),
        ("HConvolution2d", (4, 6, 3), {"padding": 1}),
        ("HConvolution2d", (4, 3, (2, 3)), {"stride": 2}),
    ],
)
def test_hyplls_weights_give_its_outputs_and_gradients(name, sizes, options, bias):
    hypll_nn = pytest.importorskip("hypll.nn")
    from hypll.manifolds.poincare_ball import Curvature, PoincareBall
    from hypll.tensors import ManifoldTensor

    ball = PoincareBall(Curvature(0.3))
    theirs = randomised(getattr(hypll_nn, name)(*sizes, manifold=ball, bias=bias, **options))
    torch.nn.init.normal_((theirs.z if name == "HLinear" else theirs.weights).tensor, std=0.15)
    x = points(7, 4) if name == "HLinear" else images(2, 4, 6, 5)
    expected = both_passes(lambda x: theirs(ManifoldTensor(x, ball, man_dim=1)).tensor, [x])
    ours = from_the_docs("guides/layers.md", "from_hypll")(theirs)
    assert_all_near(both_passes(ours, [x]), expected, 1e-5)
