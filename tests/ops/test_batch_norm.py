"""`nn.BatchNorm`: its accuracy against mpmath, its layouts, its running statistics and its errors.

The op under it also takes part in the whole op suite, through samples.py.
"""

import copy
import math
from functools import cache, partial

import pytest
import torch

import hyperbolic
from hyperbolic import lorentz, nn
from tests.ops import exact
from tests.ops import exact_hyperboloid as formulas
from tests.ops.placing import MODULES, WIDTH, Place, as_function, rows
from tests.ops.samples import GRADIENT_TOLERANCE, VALUE_TOLERANCE, assert_near, both_passes, points

in_both = pytest.mark.parametrize("geometry", MODULES)
EPS = 1e-5
_oracle = cache(lambda key: [])  # The back ends share their inputs, and so the slow answers.


def textbook(geometry, given, x, weight, bias, c):
    """`given` holds the running mean and then the running deviation, or is None in training."""
    batch = [formulas.from_ball(p, c) if geometry == "ball" else p for p in rows(x)]
    mean = given[:-1] if given else formulas.midpoint(batch, [1] * len(batch), c)
    deviation = (
        given[-1] if given else sum(formulas.dist(p, mean, c)[0] for p in batch) / len(batch)
    )
    results = []
    for point in batch:
        step = formulas.logmap0(formulas.gyroadd(exact.scaled(-1, mean), point, c), c)
        scaled = formulas.expmap0(exact.scaled(weight[0] / (deviation + EPS), step), c)
        out = formulas.gyroadd(bias, scaled, c)
        results += formulas.to_ball(out, c) if geometry == "ball" else out
    return results


def check(place, batch, weight, is_training=True):
    """`batch` holds points of the hyperboloid. In evaluation, the first is the running mean."""
    layer = nn.BatchNorm(WIDTH, space=place.geometry, momentum=1)
    layer.to(place.dtype).train(is_training)
    layer.running_mean.copy_(batch[0])
    statistics = [*layer.running_mean.tolist(), layer.running_deviation.item()]
    given = None if is_training else [*map(exact.mp.mpf, statistics)]
    bias = points(WIDTH, dtype=place.dtype, radius=0.8 * place.unit)
    tensors = [
        place.rounded(batch),
        bias.new_tensor([weight * place.unit]),
        bias,
        place.curvature(),
    ]
    grad = torch.randn(batch.shape, dtype=place.dtype)
    known = _oracle((place, is_training, grad.device, *(str(t.tolist()) for t in tensors)))
    if not known:
        known += exact.evaluate(partial(textbook, place.geometry, given), tensors, grad)
    value, *gradients = both_passes(as_function(layer), tensors, grad)
    # The layer magnifies the rounding of the mean and of the margins, as it does any displacement.
    scale = abs(tensors[1].item()) / layer.running_deviation.item()
    slack = place.slack * max(1, scale) if place.dtype == torch.float64 else 1
    assert_near(value, known[0], slack * VALUE_TOLERANCE[place.dtype])
    for found, right in zip(gradients[:-1], known[1:-1], strict=True):
        assert_near(found, right, slack * GRADIENT_TOLERANCE[place.dtype])
    # In the ball, c moves every point. As for a map, its gradient is measured against theirs.
    terms = known[1].norm() * tensors[0].abs().max() ** 3 if place.geometry == "ball" else None
    assert_near(gradients[-1], known[-1], slack * GRADIENT_TOLERANCE[place.dtype], terms)


def around(place, spread):
    centre = place.centre()
    return torch.stack([place.step(centre, spread, angle) for angle in (0.2, 1, 1.9, 3)])


PLACES = [(0, 1.5), (1, 0.02), (0.3, 10)]
PLACES += [pytest.param(*p, marks=pytest.mark.full) for p in [(1e-9, 1.5), (1e4, 3), (1, 13)]]


@in_both
@pytest.mark.parametrize(("c", "radius"), PLACES)
@pytest.mark.parametrize("is_training", [True, False], ids=["training", "evaluation"])
def test_accuracy(backend, geometry, dtype, c, radius, is_training):
    place = Place(geometry, dtype, c, radius)
    check(place, around(place, 0.8), 1.3, is_training)


@in_both
@pytest.mark.parametrize(("radius", "spread"), [(0.5, 1e-5), (10, 0.01), (3, 5)])
def test_tight_and_wide_batches_with_a_negative_weight(backend, geometry, radius, spread):
    place = Place(geometry, torch.float32, 1, radius)
    check(place, around(place, spread), -0.7)


def test_a_batch_at_radius_20(backend):
    place = Place("lorentz", torch.float32, 1, 20)
    check(place, around(place, 5), 1)


@in_both
def test_a_mean_at_exactly_the_origin(backend, geometry, dtype):
    x = torch.tensor([[1.0, 0, 0], [-1, 0, 0], [0, 0.5, 0.5], [0, -0.5, -0.5]], dtype=torch.float64)
    check(Place(geometry, dtype, 1, 1), x, 1)


def new_layer(features, geometry, **options):
    """A layer whose parameters are not those that it starts with."""
    layer = nn.BatchNorm(features, space=geometry, **options)
    with torch.no_grad():
        layer.weight.fill_(0.8)
        layer.bias.copy_(points(features))
    return layer


def all_results(layer, x, grad=None):
    x = x.detach().requires_grad_()
    out = layer(x)
    grad = (
        torch.linspace(-1, 2, out.numel()).cos().view(out.shape).to(out) if grad is None else grad
    )
    return [out.detach(), *torch.autograd.grad(out, [x, *layer.parameters()], grad)]


@in_both
@pytest.mark.parametrize("radius", [0, 0.3, 0.9999])
def test_equal_points_go_to_the_bias(backend, geometry, radius):
    x = points(5, radius=radius).repeat(7, 1)
    layer = new_layer(5, geometry, c=nn.Curvature())
    out, *gradients = all_results(layer, x if geometry == "ball" else lorentz.from_ball(x))
    bias = lorentz.to_ball(layer.bias) if geometry == "ball" else layer.bias
    assert_near(out, bias.detach().expand(7, 5), 1e-5)
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.full
def test_a_far_outlier_stays_inside_the_ball(backend):
    """Its distance is 400 deviations."""
    x = torch.zeros(800, 2)
    x[0, 0] = 0.5
    out, *gradients = all_results(new_layer(2, "ball", c=4 / 3), x)
    assert hyperbolic.dist0(out, c=4 / 3).isfinite().all()
    assert all(gradient.isfinite().all() for gradient in gradients)


LAYOUTS = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "channels first": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(3, 9, 5, 3), (2, 4, 8, 8)])
def test_images_keep_their_memory_format(kernel, layout, shape):
    x, grad = LAYOUTS[layout](torch.randn(shape)), torch.randn(shape)
    images = new_layer(shape[1], "lorentz", dim=1)
    flat = copy.deepcopy(images)
    flat.dim = -1
    found = all_results(images, x, grad)
    assert found[0].stride() == found[1].stride() == x.stride()
    with hyperbolic.use_backend("reference"):
        right = all_results(flat, *(t.movedim(1, -1).reshape(-1, shape[1]) for t in (x, grad)))
    found[:2] = [t.movedim(1, -1).reshape(-1, shape[1]) for t in found[:2]]
    for ours, expected in zip(found, right, strict=True):
        assert_near(ours, expected, 1e-5)


def test_the_threads_do_not_change_a_bit(threads):
    x, layer = torch.randn(5, 20, 300), new_layer(20, "lorentz", dim=1)
    threads(1)
    expected = all_results(layer, x)
    threads(3)
    assert all(map(torch.equal, all_results(layer, x), expected))


@in_both
def test_the_running_statistics(geometry):
    ops, layer = MODULES[geometry], new_layer(3, geometry, c=0.7, momentum=0.25).double()
    x = 0.4 + points(9, 3, dtype=torch.float64) / 4
    mean = ops.midpoint(x, c=0.7)
    deviation = ops.dist(x, mean, c=0.7).mean()
    mean = lorentz.from_ball(mean, c=0.7) if geometry == "ball" else mean
    layer.running_mean.copy_(start := points(3, dtype=torch.float64))
    trained = layer(x)
    whole = lorentz.dist(start, mean, c=0.7)
    assert_near(lorentz.dist(start, layer.running_mean, c=0.7), 0.25 * whole, 1e-12)
    assert_near(lorentz.dist(mean, layer.running_mean, c=0.7), 0.75 * whole, 1e-12)
    assert_near(layer.running_deviation, 0.75 + 0.25 * deviation[None], 1e-12)

    layer.momentum = 1.0
    layer(x)
    state = copy.deepcopy(layer.state_dict())
    assert [*state] == ["weight", "bias", "running_mean", "running_deviation"]
    loaded = nn.BatchNorm(3, space=geometry, c=0.7).double().eval()
    loaded.load_state_dict(state)
    assert_near(loaded(x[0]), trained[0], 1e-12)
    assert loaded(x[:0]).shape == (0, 3)
    assert all(map(torch.equal, loaded.state_dict().values(), state.values()))

    layer.reset_running_stats()
    assert [t.tolist() for t in layer.buffers()] == [[0, 0, 0], [1]]
    assert layer.bias.any()
    loaded.reset_parameters()
    assert [t.tolist() for t in loaded.state_dict().values()] == [[1], [0, 0, 0], [0, 0, 0], [1]]


def test_the_state_stays_valid_when_c_grows():
    layer = new_layer(3, "ball", c=nn.Curvature(0.01), momentum=1)
    layer(4 + points(6, 3))
    with torch.no_grad():
        layer.curvature.isp_c.fill_(100)
    assert hyperbolic.dist0(layer.eval()(points(6, 3) / 10), c=layer.c).isfinite().all()


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(half):
    x, layer = torch.randn(6, 3).to(half), new_layer(3, "lorentz")
    with torch.autocast("cpu", half):
        found = layer(x)
    assert torch.equal(found, layer(x.float()).to(half))
    assert layer.running_mean.dtype == torch.float32
    assert layer.to(half)(x).dtype == half


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)]
)
def test_the_layer_compiles_as_one_graph(compiler):
    layer = new_layer(3, "ball", c=nn.Curvature(), dim=1)
    twin = copy.deepcopy(layer)
    torch.compiler.reset()
    compiled = torch.compile(twin, fullgraph=True, backend=compiler)
    x = LAYOUTS["channels last"](torch.rand(2, 3, 4, 5) / 2)
    for is_training in True, False:
        found = all_results(compiled.train(is_training), x)
        torch.testing.assert_close(found, all_results(layer.train(is_training), x))
        torch.testing.assert_close(twin.state_dict(), layer.state_dict())
        assert found[0].stride() == x.stride()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"features": 0}, ValueError, "features must be at least 1"),
        ({"space": "sphere"}, ValueError, "space must be one of ball, lorentz"),
        ({"momentum": 1.5}, ValueError, "momentum must be from 0 to 1"),
        ({"momentum": None}, TypeError, "momentum must be a number"),
        ({"eps": math.nan}, ValueError, "eps must be finite and >= 0"),
        ({"c": -1}, ValueError, "must be finite and >= 0"),
        ({"dim": 2}, IndexError, "dim must be from -2 to 1"),
        ({"dim": 0}, ValueError, r"x must have 3 features at dim 0, but has shape \(4, 3\)"),
        ({"x": torch.zeros(1, 3)}, ValueError, "training needs at least 2 points"),
        ({"x": torch.zeros(0, 3)}, ValueError, "training needs at least 2 points"),
        ({"x": torch.zeros(4, 3).double()}, TypeError, "the layer's weight has dtype"),
        ({"x": torch.zeros(4, 3).long()}, TypeError, "x has dtype torch.int64"),
    ],
)
def test_wrong_arguments(options, error, message):
    options = {"features": 3, "x": torch.zeros(4, 3)} | options
    x = options.pop("x")
    with pytest.raises(error, match=message):
        nn.BatchNorm(**options)(x)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_the_running_statistics_of_a_half_precision_layer_do_not_stall(half):
    layer, x = nn.BatchNorm(4, space="lorentz").to(half), (3 + torch.randn(64, 4) / 100).to(half)
    for _ in range(150):
        trained = layer(x)
    assert (layer.weight.dtype, layer.running_mean.dtype) == (half, torch.float32)
    assert_near(layer.eval()(x), trained, 1e-2)
