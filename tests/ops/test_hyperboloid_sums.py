"""`gyroadd` and `residual`: their accuracy against mpmath out to radius 20, and their arguments."""

import math

import pytest
import torch

import hyperbolic
from hyperbolic import lorentz
from tests.ops import exact_hyperboloid as formulas
from tests.ops.placing import of_every_size
from tests.ops.samples import assert_near, both_passes, points
from tests.ops.test_hyperboloid import CURVATURES, KINDS, RADII, check, height, norm2, pair

# `make test` takes these places, and `make test-full` every curvature at every radius.
QUICK = (0, 0.7), (0.3, 20)
at_each_place = pytest.mark.parametrize(
    ("c", "radius"),
    [
        pytest.param(c, radius, marks=() if (c, radius) in QUICK else pytest.mark.full)
        for c in CURVATURES
        for radius in RADII
    ],
)


@at_each_place
@pytest.mark.parametrize("kind", KINDS)
def test_gyroadd(backend, dtype, c, radius, kind):
    """The pairs of most kinds are close, so that with one of them negated the terms cancel."""
    x, y = pair(radius, kind, c, dtype)
    terms = norm2([x, y]) / height([x, y], c) ** 2
    for inputs in [-x, y], [y, -x], [x, y]:
        check(lambda x, y, c: lorentz.gyroadd(x, y, c=c), formulas.gyroadd, inputs, c, terms, 1)


@at_each_place
@pytest.mark.parametrize("kind", KINDS)
def test_residual(backend, dtype, c, radius, kind):
    x, y = pair(radius, kind, c, dtype)
    terms = norm2([x, y]) / height([x, y], c) ** 2
    for inputs, weight in ([x, y], 0.3), ([y, x], 40.0):

        def formula(x, y, c, weight=weight):
            return formulas.residual(x, y, [weight], c)

        check(
            lambda x, y, c, w=weight: lorentz.residual(x, y, w, c=c), formula, inputs, c, terms, 1
        )


@at_each_place
@pytest.mark.parametrize("kind", ["anywhere", "a step aside", "nearly on a ray"])
def test_the_gradient_of_the_weight(backend, dtype, c, radius, kind):
    """Its error is measured against the result, as that of a midpoint's weights is."""
    inputs = [*pair(radius, kind, c, dtype), torch.tensor([0.75], dtype=dtype)]
    size = lorentz.residual(*inputs, c=c).double().norm().item()
    terms = norm2(inputs[:2]) / height(inputs[:2], c) ** 2

    def ours(x, y, weight, c):
        return lorentz.residual(x, y, weight, c=c)

    check(ours, formulas.residual, inputs, c, terms, size)


def test_gyroadd_is_mobius_add():
    x, y = points(2, 5, 3, dtype=torch.float64)
    found = lorentz.to_ball(lorentz.gyroadd(lorentz.from_ball(x), lorentz.from_ball(y)))
    assert_near(found, hyperbolic.mobius_add(x, y), 1e-12)


@pytest.mark.parametrize("radius", [0, 0.5, 1e8])
def test_a_point_and_its_opposite_give_exactly_the_origin(backend, dtype, radius):
    x = points(5, 3, dtype=dtype, radius=radius)
    assert not lorentz.gyroadd(-x, x, c=0.7).any()


@pytest.mark.parametrize("c", [0, 1])
@pytest.mark.parametrize("op", [lorentz.gyroadd, lorentz.residual])
def test_no_finite_point_gives_nan(backend, dtype, c, op):
    x = of_every_size(dtype).double().clamp(-1e75, 1e75).to(dtype)
    pairs = [v.clone() for v in torch.broadcast_tensors(x[:, None], x[None])]
    tensors = [*pairs, torch.tensor(c, dtype=torch.float64)]
    found = both_passes(lambda x, y, c: op(x, y, c=c), tensors)
    assert not any(result.isnan().any() for result in found)


@pytest.mark.parametrize("shape", [(), (5,), (2, 1), (2, 5), (2, 1, 5), (1, 1, 5)])
def test_the_weight_broadcasts_over_the_points(kernel, shape):
    """The coordinates are in the middle, and the weight may have that dimension or not."""

    def by_midpoint(x, y, weight):
        each = (weight.squeeze(1) if weight.ndim == 3 else weight).expand(2, 5)
        weights = torch.stack([torch.ones_like(each), each], -1)[..., None, :]
        both = torch.stack([x.mT, y.mT.expand(2, 5, 3)], -2)
        with hyperbolic.use_backend("reference"):
            return lorentz.midpoint(both, weights)[..., 0, :].mT

    tensors = [torch.randn(2, 3, 5), torch.randn(3, 5), torch.rand(shape)]
    found = both_passes(lambda *inputs: lorentz.residual(*inputs, dim=1), tensors)
    for ours, right in zip(found, both_passes(by_midpoint, tensors), strict=True):
        assert_near(ours, right, 1e-5)


def test_a_weight_of_zero_gives_x(backend):
    x, y = 50 * points(2, 4, 3)
    assert torch.equal(lorentz.residual(x, y, 0), x)


@pytest.mark.full
def test_a_number_as_the_weight_compiles():
    x, y = points(2, 4, 3)
    compiled = torch.compile(lorentz.residual, fullgraph=True, backend="aot_eager")
    for weight in 0.5, 2.0:
        assert torch.equal(compiled(x, y, weight), lorentz.residual(x, y, weight))


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"weight": -0.5}, ValueError, "weight must be finite and >= 0, got -0.5"),
        ({"weight": math.inf}, ValueError, "weight must be finite and >= 0"),
        ({"weight": torch.tensor(math.nan)}, ValueError, "weight must be finite and >= 0"),
        ({"weight": torch.tensor([1.0, 1, -2, 1])}, ValueError, "got -2"),
        ({"weight": torch.ones(3)}, ValueError, r"broadcast to the batch shape \(4,\)"),
        ({"weight": torch.ones(4, 3)}, ValueError, r"broadcast to the batch shape \(4,\)"),
        ({"weight": "1"}, TypeError, "weight must be a number or a tensor"),
        ({"y": torch.zeros(4, 2)}, ValueError, "last dimensions must match"),
        ({"y": torch.zeros(5, 3)}, ValueError, "do not broadcast"),
        ({"y": torch.zeros(4, 3).double()}, TypeError, "y has dtype torch.float64"),
        ({"dim": 2}, IndexError, "dim must be from -2 to 1"),
    ],
)
def test_wrong_arguments(wrong, error, message):
    with pytest.raises(error, match=message):
        lorentz.residual(**{"x": torch.zeros(4, 3), "y": torch.zeros(4, 3)} | wrong)


@pytest.mark.parametrize("op", [lorentz.gyroadd, lorentz.residual])
def test_a_wrong_width_along_another_dim_is_told_in_the_callers_shapes(op):
    with pytest.raises(ValueError, match=r"x has shape \(2, 4, 3, 3\) and y has shape \(4,\)"):
        op(torch.zeros(2, 4, 3, 3), torch.ones(4), dim=1)
