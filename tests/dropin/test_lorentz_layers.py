"""Compares `HyperplaneClassifier` and `LorentzLinear` with exact values."""

from functools import partial

import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

import hyperbolic
from hyperbolic import lorentz, nn
from tests.ops import exact
from tests.ops.exact import mp
from tests.ops.placing import MODULES, NEAR, Place, as_function, lifted, of_every_size, rows
from tests.ops.samples import GRADIENT_TOLERANCE, VALUE_TOLERANCE, assert_near, both_passes, points

in_both = pytest.mark.parametrize("space", MODULES)
in_each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def distances_to_planes(space, x, weight, bias, c):
    """Return the exact signed distances, by the ball's formula of Ganea et al. (2018)."""
    if space == "lorentz":
        x = exact.scaled(1 / (1 + lifted(x, c, space)[1]), x)
    result = []
    for row, of_origin in zip(rows(weight), bias, strict=True):
        normal = exact.scaled(1 / exact.norm(row), row)
        moved = exact.mobius_add(exact.expmap0(exact.scaled(of_origin / 2, normal), c), x, c)
        sinh = 2 * exact.dot(moved, normal) / (1 - c * exact.dot(moved, moved))
        result.append(mp.re(mp.asinh(mp.sqrt(c) * sinh) / mp.sqrt(c)) if c else sinh)
    return result


def affine_map(x, weight, bias, c):
    whole = [lifted(x, c, "lorentz")[1], *x]
    return [
        exact.dot(row, whole) + b for row, b in zip(rows(weight, len(whole)), bias, strict=True)
    ]


def check(place, layer, formula, tensors, terms_of_c=None):
    tensors = [*tensors, place.curvature()]
    grad = torch.tensor([1, -0.6], dtype=place.dtype)
    right, *right_gradients = exact.evaluate(formula, tensors, grad)
    with_fixed_c = both_passes(lambda *t: as_function(layer)(*t, tensors[3]), tensors[:3], grad)
    scales = [None, None, None, terms_of_c]
    for value, *gradients in both_passes(as_function(layer), tensors, grad), with_fixed_c:
        assert_near(value, right, place.slack * VALUE_TOLERANCE[place.dtype])
        for found, expected, scale in zip(gradients, right_gradients, scales, strict=False):
            assert_near(found, expected, place.slack * GRADIENT_TOLERANCE[place.dtype], scale)


@in_both
@in_each_dtype
@pytest.mark.parametrize(("c", "radius"), [*NEAR, (0.3, 12), (1, 20)])
@pytest.mark.parametrize("offset", [0, 0.3, 9])
def test_logits_are_signed_distances(space, dtype, c, radius, offset):
    place = Place(space, dtype, c, min(radius, 15) if space == "ball" else radius)
    x, weight = place.rounded(place.centre()), torch.randn(2, 3, dtype=dtype)
    bias = offset * place.unit * torch.tensor([1, -0.7], dtype=dtype)
    layer = nn.HyperplaneClassifier(3, 2, space=space)
    # Near the origin a logit is the bias at any c: the terms of sinh and its inverse cancel.
    terms_of_c = offset * min(offset, 1) ** 2 * place.unit**3 if radius < 1 else None
    check(place, layer, partial(distances_to_planes, space), [x, weight, bias], terms_of_c)


def test_times_twice_the_rows_lengths_the_logits_are_those_of_shimizu_et_al():
    c, x = 0.7, points(5, 3, dtype=torch.float64)
    head = nn.HyperplaneClassifier(3, 4, c=c).double()
    torch.nn.init.normal_(head.bias)
    z, r, root = head.weight, -head.bias / 2, c**0.5
    conformal, length = 2 / (1 - c * x.square().sum(-1, keepdim=True)), z.norm(dim=-1)
    along = conformal * root * (x @ z.T) / length
    sinh = along * (2 * root * r).cosh() - (conformal - 1) * (2 * root * r).sinh()
    assert_near(head(x) * 2 * head.weight.norm(dim=-1), 2 * length / root * sinh.asinh(), 1e-12)


@in_both
def test_a_float32_point_next_to_a_far_plane(space):
    place, weight = Place(space, torch.float32, 1, 8), torch.randn(1, 3).repeat(2, 1)
    x = place.rounded(lorentz.expmap0(8 * normalize(weight[0].double(), dim=0)))
    layer = nn.HyperplaneClassifier(3, 2, space=space)
    tensors = [x, weight, torch.tensor([-7.999, -8.002])]
    check(place, layer, partial(distances_to_planes, space), tensors)


@in_each_dtype
@pytest.mark.parametrize(("c", "radius"), [*NEAR, (1, 20)])
def test_the_linear_layer_maps_time_and_space(dtype, c, radius):
    place = Place("lorentz", dtype, c, radius)
    parameters = torch.randn(2, 4, dtype=dtype), torch.randn(2, dtype=dtype)
    check(place, nn.LorentzLinear(3, 2), affine_map, [place.rounded(place.centre()), *parameters])


@pytest.mark.parametrize("bias", [False, True])
def test_a_new_linear_layer_keeps_the_origin(bias):
    assert torch.equal(nn.LorentzLinear(3, 2, bias)(torch.zeros(4, 3)), torch.zeros(4, 2))


@in_each_dtype
def test_no_finite_point_gives_a_logit_of_nan(dtype):
    op = as_function(nn.HyperplaneClassifier(3, 3, space="lorentz"))
    tensors = [of_every_size(dtype), torch.randn(3, 3), torch.tensor([0, 5, -20]), torch.ones(())]
    *tensors, c = (t.to(dtype) for t in tensors)
    results = both_passes(op, [*tensors, c]) + both_passes(lambda *t: op(*t, c), tensors)
    assert all(v.isfinite().all() for v in results)


@in_both
def test_a_classifier_of_zeros_can_learn(space):
    head, x = nn.HyperplaneClassifier(3, 2, space=space), points(6, 3)
    torch.nn.init.zeros_(head.weight)
    cross_entropy(logits := head(x), torch.arange(6) % 2).backward()
    assert not logits.any()
    assert (head.weight.grad.abs() > 0).all()


def test_a_point_outside_the_ball_gives_nan():
    head, x = nn.HyperplaneClassifier(2, 1), torch.tensor([[0.1, 0.2], [0.75, 1.0]])
    assert head(x).isnan().tolist() == [[False], [True]]
    with hyperbolic.strict(), pytest.raises(ValueError, match=r"x\[1\] is not inside the ball"):
        head(x)


@pytest.mark.parametrize("layer", [nn.HyperplaneClassifier, nn.LorentzLinear, nn.PoincareLinear])
@pytest.mark.parametrize("batch", [(), (0,), (2, 5)])
def test_any_batch_shape(layer, batch):
    assert layer(3, 4)(points(*batch, 3)).shape == (*batch, 4)
